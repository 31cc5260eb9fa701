package main

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/chapd/chapd/cmd/chapd/internal/plain"
	"github.com/chapd/chapd/rpc/client"
)

// The flags that name members are not read from the environment, where
// CHAPD_REVIEWER says whom an agent asks.
type initCommand struct {
	ID       string   `arg:"" name:"workspace" help:"The new workspace's id, such as refunds."`
	Admin    string   `required:"" env:"-" placeholder:"URI" help:"Who manages it, such as human:ann@example.org."`
	Agent    []string `env:"-" placeholder:"URI" help:"An agent, such as agent:refund-bot; repeat it for several."`
	Reviewer []string `env:"-" placeholder:"URI" help:"Another person who reviews; repeat it for several."`
	JSON     bool     `help:"Print {workspace, tokens: {URI: token}}."`
	adminFlags
}

func (*initCommand) Help() string {
	return "The workspace is by invitation, and every decision in it names its draft's digest. " +
		"The admin and the reviewers are in group:reviewers. Each member's token is printed this once."
}

func (c *initCommand) Run(ctx context.Context) error {
	operator, err := c.operator(ctx)
	if err != nil {
		return err
	}
	operator.Workspace = c.ID
	created, err := operator.Init(ctx, client.Team{Admin: c.Admin, Agents: c.Agent, Reviewers: c.Reviewer})
	if err != nil {
		return err
	}
	if c.JSON {
		return printJSON(created)
	}
	fmt.Println(plain.Line("Workspace " + created.Workspace + " is ready: " + operator.WorkspaceLink()))
	if len(created.Tokens) == 0 {
		return nil
	}
	table := newTable()
	fmt.Fprintln(table, "\nMEMBER\tTOKEN")
	for _, uri := range slices.Sorted(maps.Keys(created.Tokens)) {
		printRow(table, uri, created.Tokens[uri])
	}
	fmt.Fprintln(table, "\nEach token is shown this once. Sign in at the desk with it, or set CHAPD_TOKEN.")
	return table.Flush()
}
