package main

type inboxCommand struct{}
