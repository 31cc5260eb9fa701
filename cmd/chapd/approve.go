package main

type approveCommand struct{}
