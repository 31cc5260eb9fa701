package main

import (
	"context"
	"fmt"
	"os"

	"github.com/go-json-experiment/json"

	"github.com/chapd/chapd/internal/plain"
	"github.com/chapd/chapd/log/jwk"
	"github.com/chapd/chapd/rpc/client"
)

// clientFlags are the flags of every command that talks to a server.
type clientFlags struct {
	Server    string `default:"http://127.0.0.1:8080" placeholder:"URL" help:"The server."`
	Token     string `help:"An access token. A participant's also gives --workspace and --as."`
	Workspace string `short:"w" placeholder:"ID" help:"The workspace."`
	As        string `placeholder:"URI" help:"Who is calling, such as human:ann@example.org or agent:refund-bot."`
	Key       string `placeholder:"FILE" help:"Sign calls with this private JWK (see: chapd key new)."`
}

// client returns a client that may have no workspace and no participant.
func (f *clientFlags) client(ctx context.Context) (*client.Client, error) {
	c := &client.Client{Server: f.Server, Token: f.Token, Workspace: f.Workspace, As: f.As}
	if f.Key != "" {
		key, err := jwk.ReadPrivate(f.Key)
		if err != nil {
			return nil, err
		}
		c.Key = &key
	}
	if c.Token == "" || (c.Workspace != "" && c.As != "") {
		return c, nil
	}
	identity, err := c.WhoAmI(ctx)
	if c.Workspace == "" {
		c.Workspace = identity.Workspace
	}
	if c.As == "" {
		c.As = identity.Participant
	}
	return c, err
}

// reader returns a client that has a workspace.
func (f *clientFlags) reader(ctx context.Context) (*client.Client, error) {
	c, err := f.client(ctx)
	if err == nil && c.Workspace == "" {
		err = mistake("name the workspace with --workspace or CHAPD_WORKSPACE")
	}
	return c, err
}

// participant returns a client that has a workspace and a participant.
func (f *clientFlags) participant(ctx context.Context) (*client.Client, error) {
	c, err := f.reader(ctx)
	if err == nil && c.As == "" {
		err = mistake("say who you are with --as or CHAPD_AS, such as human:ann@example.org")
	}
	return c, err
}

// printJSON prints a value on one line, with nothing in it that a terminal would obey.
func printJSON(value any) error {
	data, err := json.Marshal(value)
	if err == nil {
		_, err = fmt.Fprintln(os.Stdout, plain.Lines(string(data)))
	}
	return err
}
