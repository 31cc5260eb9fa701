package main

type verifyApprovalCommand struct{}
