package main

type verifyLogCommand struct{}
