package main

type verifyReceiptsCommand struct{}
