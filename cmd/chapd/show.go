package main

type showCommand struct{}
