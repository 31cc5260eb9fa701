package main

type mcpCommand struct{}
