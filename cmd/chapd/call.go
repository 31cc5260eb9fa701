package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/cmd/chapd/internal/plain"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/internal/textfile"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/rpc/client"
)

type callCommand struct {
	Method string `arg:"" help:"A CHAP method, such as workspace.create."`
	Params string `arg:"" optional:"" default:"{}" help:"A JSON object, @FILE, or - for standard input."`
	JSON   bool   `help:"Print the result on one line."`
	clientFlags
}

func (*callCommand) Help() string {
	return "--workspace and --as fill in workspace and from. A join gets its type, and the public half of --key."
}

func (c *callCommand) Run() error {
	ctx := context.Background()
	params, err := c.params()
	if err != nil {
		return exitError{exitUnknown, err}
	}
	caller, err := c.client(ctx)
	if err != nil {
		return err
	}
	if c.Method == "participant.join" {
		if params, err = introduce(params, caller); err != nil {
			return err
		}
	}
	out := jsontext.NewEncoder(plainWriter{}, jsontext.WithIndent("  "))
	if c.JSON {
		out = jsontext.NewEncoder(plainWriter{})
	}
	err = caller.Stream(ctx, c.Method, jsontext.Value(params), out)
	if refusal, ok := errors.AsType[*client.Refusal](err); ok && refusal.Data != nil {
		err = fmt.Errorf("%w\n%s", err, refusal.Data)
	}
	return err
}

// plainWriter prints JSON as [printJSON] does. An encoder writes whole tokens,
// so no character is split between writes.
type plainWriter struct{}

func (plainWriter) Write(p []byte) (int, error) {
	_, err := os.Stdout.WriteString(plain.Lines(string(p)))
	return len(p), err
}

func (c *callCommand) params() (params []byte, err error) {
	params = []byte(c.Params)
	if file, ok := strings.CutPrefix(c.Params, "@"); ok || file == "-" {
		if params, err = textfile.Read(file, 4*chap.MaxCallBytes); err != nil {
			return nil, err
		}
	} else if strings.HasSuffix(file, ".json") {
		return nil, fmt.Errorf("params must be a JSON object; to read it from a file, write @%s", file)
	}
	if params, err = log.Canonical(params); err != nil {
		return nil, fmt.Errorf("params: %w (code -32602)", err)
	}
	if params[0] != '{' {
		return nil, errors.New("params must be a JSON object")
	}
	return params, nil
}

// introduce adds to a join's params what the flags already say.
func introduce(params []byte, caller *client.Client) ([]byte, error) {
	kind, _, ok := strings.Cut(caller.As, ":")
	if ok && rawjson.Get(params, "type") == nil && rawjson.Get(params, "from") == nil {
		params = rawjson.With(params, "type", rawjson.Quote(kind))
	}
	if caller.Key == nil || rawjson.Get(params, "jwks") != nil {
		return params, nil
	}
	public, err := caller.Key.Public().MarshalJSON()
	return rawjson.With(params, "jwks", fmt.Appendf(nil, `{"keys":[%s]}`, public)), err
}
