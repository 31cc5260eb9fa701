package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/chapd/chapd/chap"
)

type memberCommand struct {
	Add     addMemberCommand    `cmd:"" help:"Add a person or an agent, and print their token, this once."`
	Invite  inviteCommand       `cmd:"" help:"Invite a person, who joins by signing in or by a link."`
	Admit   admitCommand        `cmd:"" help:"Say which domains and provider's groups may join by signing in."`
	Remove  removeMemberCommand `cmd:"" help:"End a membership, with its groups, keys, tokens and open votes."`
	SetRole setRoleCommand      `cmd:"" help:"Change a member's role, as to appoint an admin."`
	List    listMembersCommand  `cmd:"" help:"List a workspace's members."`
}

type addMemberCommand struct {
	URI  string `arg:"" help:"Who joins, such as human:bob@example.org or agent:refund-bot."`
	Role string `env:"-" help:"Their role, such as admin (default: participant)."`
	JSON bool   `help:"Print {workspace, uri, token}."`
	adminFlags
}

func (c *addMemberCommand) Run(ctx context.Context) error {
	if err := chap.CheckParticipant(c.URI); err != nil {
		return mistake("%q is not a URI such as human:bob@example.org or agent:refund-bot", c.URI)
	}
	admin, workspace, err := c.describe(ctx)
	if err != nil {
		return err
	}
	if workspace.HasMember(c.URI) {
		return fmt.Errorf("%s is a member already: see chapd token create, and chapd member set-role", c.URI)
	}
	newcomer, err := admin.Invite(ctx, c.URI, c.Role)
	if err != nil {
		return err
	}
	// The token comes first, so that a failed join does not lose it.
	if c.JSON {
		err = printJSON(struct {
			Workspace string `json:"workspace"`
			URI       string `json:"uri"`
			Token     string `json:"token,omitzero"`
		}{admin.Workspace, c.URI, newcomer.Token})
	} else if newcomer.Token != "" {
		err = say(newcomer.Token)
	}
	if err != nil {
		return err
	}
	if mustSign(workspace, c.URI) {
		tell("Invited %s. They join at their first command with a --key of their own.", c.URI)
		return nil
	}
	if _, err := newcomer.Join(ctx); err != nil {
		return fmt.Errorf("%s is invited, but could not join yet: %w", c.URI, err)
	}
	tell("Added %s to workspace %s.", c.URI, admin.Workspace)
	return nil
}

func mustSign(workspace *chap.Descriptor, uri string) bool {
	return workspace.Advertises("security-signed") && (workspace.SignaturePolicy != "humans" || !chap.IsAgent(uri))
}

type removeMemberCommand struct {
	URI string `arg:"" help:"The member."`
	adminFlags
}

func (c *removeMemberCommand) Run(ctx context.Context) error {
	return c.change(ctx, "workspace.remove_member", map[string]any{"uri": c.URI}, "Removed "+c.URI+".")
}

type setRoleCommand struct {
	URI  string `arg:"" help:"The member."`
	Role string `arg:"" help:"The new role: admin, or any other, such as participant."`
	adminFlags
}

func (c *setRoleCommand) Run(ctx context.Context) error {
	done := c.URI + " has the role " + c.Role + "."
	return c.change(ctx, "workspace.set_role", map[string]any{"uri": c.URI, "role": c.Role}, done)
}

type listMembersCommand struct {
	JSON bool `help:"Print a JSON object for each member."`
	adminFlags
}

func (c *listMembersCommand) Run(ctx context.Context) error {
	_, workspace, err := c.describe(ctx)
	if err != nil {
		return err
	}
	groups := map[string][]string{}
	for _, group := range workspace.Groups {
		for _, uri := range group.Members {
			groups[uri] = append(groups[uri], group.Group)
		}
	}
	heading := []string{"MEMBER", "ROLE", "JOINED", "GROUPS"}
	return printList(workspace.Members, c.JSON, heading, func(member chap.MemberView) []string {
		if member.Paused {
			member.Role += " (paused)"
		}
		return []string{member.URI, member.Role, member.Joined, strings.Join(groups[member.URI], ", ")}
	})
}
