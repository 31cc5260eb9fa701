package main

type gateCommand struct{}
