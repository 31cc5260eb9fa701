package main

type callCommand struct{}
