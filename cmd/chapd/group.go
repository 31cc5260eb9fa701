package main

import (
	"context"
	"strings"

	"github.com/chapd/chapd/chap"
)

type groupCommand struct {
	Set  setGroupCommand   `cmd:"" help:"Say who is in a group, replacing those who were."`
	Link linkGroupCommand  `cmd:"" help:"Have a group follow one of the OpenID provider's."`
	List listGroupsCommand `cmd:"" help:"List a workspace's groups."`
}

type setGroupCommand struct {
	Group   string   `arg:"" help:"The group, such as finance or group:finance."`
	Members []string `arg:"" optional:"" help:"Its people, joined or not. With none, the group is deleted."`
	adminFlags
}

func (c *setGroupCommand) Run(ctx context.Context) error {
	group := "group:" + strings.TrimPrefix(c.Group, "group:")
	done := group + " is now " + strings.Join(c.Members, ", ") + "."
	if len(c.Members) == 0 {
		done = "Deleted " + group + "."
	}
	return c.change(ctx, "workspace.set_group", map[string]any{"group": group, "members": c.Members}, done)
}

type listGroupsCommand struct {
	JSON bool `help:"Print a JSON object for each group."`
	adminFlags
}

func (c *listGroupsCommand) Run(ctx context.Context) error {
	_, workspace, err := c.describe(ctx)
	if err != nil {
		return err
	}
	return printList(workspace.Groups, c.JSON, []string{"GROUP", "MEMBERS"}, func(group chap.GroupView) []string {
		return []string{group.Group, strings.Join(group.Members, ", ")}
	})
}
