package main

type overrideCommand struct{}
