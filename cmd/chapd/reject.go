package main

type rejectCommand struct{}
