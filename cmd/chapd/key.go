package main

import (
	"github.com/chapd/chapd/log/jwk"
)

type keyCommand struct {
	New    keyNewCommand    `cmd:"" help:"Write a new private Ed25519 JWK, and print the public one."`
	Public keyPublicCommand `cmd:"" help:"Print the public JWK of a private key."`
}

type keyNewCommand struct {
	File string `arg:"" help:"Where to write the private key. It must not exist yet."`
}

func (c *keyNewCommand) Run() error {
	if c.File == "-" {
		return mistake("a private key is never printed; name a file for it")
	}
	key := jwk.Generate()
	if err := key.WriteNew(c.File); err != nil {
		return err
	}
	return printJSON(key.Public())
}

type keyPublicCommand struct {
	File string `arg:"" help:"The private key, or - for standard input."`
}

func (c *keyPublicCommand) Run() error {
	key, err := jwk.ReadPrivate(c.File)
	if err != nil {
		return err
	}
	return printJSON(key.Public())
}
