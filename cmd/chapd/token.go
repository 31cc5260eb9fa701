package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/store"
)

type tokenCommand struct {
	Create createTokenCommand `cmd:"" help:"Make a token and print it, this once."`
	List   listTokensCommand  `cmd:"" help:"List a workspace's tokens."`
	Revoke revokeTokenCommand `cmd:"" help:"End a token, on every server within seconds."`
}

type createTokenCommand struct {
	Participant string         `placeholder:"URI" help:"The one participant that the token speaks as."`
	Auditor     bool           `help:"Make a token that only reads."`
	ReadAll     bool           `env:"-" help:"Let an agent read the whole workspace, and not its own tasks alone."`
	Expires     *time.Duration `placeholder:"720h" help:"How long it lasts, in h, m or s (default: until revoked)."`
	JSON        bool           `help:"Print the token's id and times too."`
	adminFlags
}

func (c *createTokenCommand) Run(ctx context.Context) error {
	if c.Auditor == (c.Participant != "") {
		return mistake("give either --participant URI or --auditor")
	}
	if c.Expires != nil && *c.Expires <= 0 {
		return mistake("--expires must be more than 0: leave it out for a token that lasts")
	}
	admin, err := c.admin(ctx)
	if err != nil {
		return err
	}
	wanted := chap.Token{Participant: c.Participant, Auditor: c.Auditor, ReadAll: c.ReadAll}
	if c.Expires != nil {
		wanted.Expires = time.Now().Add(*c.Expires)
	}
	token, err := admin.CreateToken(ctx, wanted)
	if err != nil {
		return err
	}
	if c.JSON {
		return printJSON(token)
	}
	return say(token.Secret)
}

type listTokensCommand struct {
	JSON bool `help:"Print a JSON object for each token."`
	adminFlags
}

func (c *listTokensCommand) Run(ctx context.Context) error {
	admin, err := c.admin(ctx)
	if err != nil {
		return err
	}
	list, err := admin.Tokens(ctx)
	if err != nil {
		return err
	}
	return printList(list, c.JSON, []string{"ID", "FOR", "CREATED", "STATUS"}, func(token chap.Token) []string {
		return []string{token.ID, holderOf(token), token.Created.Format(time.RFC3339), statusOfToken(token)}
	})
}

func holderOf(token chap.Token) string {
	holder := cmp.Or(token.Participant, "an auditor")
	if token.Kind != "" {
		holder += " (" + token.Kind + ")"
	}
	if token.ReadAll {
		holder += " (reads all)"
	}
	return holder
}

func statusOfToken(token chap.Token) string {
	switch {
	case !token.Revoked.IsZero():
		return "revoked " + token.Revoked.Format(time.RFC3339)
	case token.Expires.IsZero():
		return "in force"
	case token.Expires.Before(time.Now()):
		return "expired " + token.Expires.Format(time.RFC3339)
	}
	return "in force until " + token.Expires.Format(time.RFC3339)
}

type revokeTokenCommand struct {
	ID string `arg:"" help:"The token's id, from chapd token list, or the token itself."`
	adminFlags
}

func (c *revokeTokenCommand) Run(ctx context.Context) error {
	// Only the id is sent, since proxies log paths.
	id := store.TokenID(strings.TrimSpace(c.ID))
	if id == "" {
		return mistake("give the token to revoke, or its id from chapd token list")
	}
	admin, err := c.admin(ctx)
	if err != nil {
		return err
	}
	token, err := admin.RevokeToken(ctx, id)
	if err != nil {
		return err
	}
	return say(fmt.Sprintf("Revoked token %s, which was for %s.", token.ID, holderOf(*token)))
}
