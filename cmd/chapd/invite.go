package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/rpc/client"
)

type inviteCommand struct {
	Person  string        `arg:"" help:"Their address, such as bob@example.org, or their URI."`
	Role    string        `env:"-" help:"Their role, such as admin (default: participant)."`
	Subject string        `env:"-" placeholder:"SUB" help:"Admit this subject of the provider, whatever its address."`
	Link    bool          `env:"-" help:"Print a link that works once, even though the server has a provider."`
	Expires time.Duration `env:"-" default:"168h" help:"How long the link is good for."`
	adminFlags
}

func (c *inviteCommand) Run(ctx context.Context) error {
	uri := c.Person
	if !strings.Contains(uri, ":") {
		uri = "human:" + strings.ToLower(strings.TrimSpace(uri))
	}
	if !chap.IsHuman(uri) || chap.CheckParticipant(uri) != nil {
		return mistake("%q is not a person such as bob@example.org: add an agent with chapd member add", c.Person)
	}
	admin, workspace, err := c.describe(ctx)
	if err != nil {
		return err
	}
	login, err := admin.LoginURL(ctx)
	if err != nil {
		return err
	}
	if workspace.HasMember(uri) && !c.Link {
		return fmt.Errorf("%s is a member already: for a lost token, give --link with the admin token", uri)
	}
	if !workspace.HasMember(uri) {
		invitation := map[string]any{"uri": uri, "type": "human", "role": c.Role, "oidc_sub": c.Subject}
		if err := admin.Write(ctx, "workspace.invite", invitation, nil); err != nil {
			return err
		}
	}
	if login != "" && !c.Link {
		tell("Invited %s. They join when they sign in at:", uri)
		return say(strings.TrimSuffix(login, "auth/login") + "#/w/" + admin.Workspace)
	}
	link, err := admin.CreateLink(ctx, client.Link{Participant: uri, Expires: time.Now().Add(c.Expires)})
	if err != nil {
		return err
	}
	tell("Send %s this link. It works once, until %s:", uri, link.Expires.Local().Format(time.DateTime))
	return say(link.URL)
}

type admitCommand struct {
	Domain        []string `env:"-" help:"Admit every verified address in this domain; repeat it for several."`
	ProviderGroup []string `env:"-" sep:"none" placeholder:"NAME" help:"Admit this provider's group; repeatable."`
	None          bool     `env:"-" help:"Admit only those who are invited."`
	adminFlags
}

func (*admitCommand) Help() string {
	return "This replaces the domains and groups that were admitted before."
}

func (c *admitCommand) Run(ctx context.Context) error {
	admitted := slices.Concat(c.Domain, c.ProviderGroup)
	if c.None == (len(admitted) > 0) {
		return mistake("give --domain or --provider-group, or else --none")
	}
	done := "Signing in admits " + strings.Join(append(admitted, "those who are invited."), ", ")
	return c.changeSignIn(ctx, done, func(s *chap.SignInSettings) {
		s.Domains, s.ProviderGroups = c.Domain, c.ProviderGroup
	})
}

type linkGroupCommand struct {
	Group         string `arg:"" help:"The workspace's group, such as finance."`
	ProviderGroup string `arg:"" optional:"" help:"The provider's group to follow. With none, the link ends."`
	adminFlags
}

func (c *linkGroupCommand) Run(ctx context.Context) error {
	group := "group:" + strings.TrimPrefix(c.Group, "group:")
	done := group + " follows the provider's " + c.ProviderGroup + ", from each person's next sign-in."
	if c.ProviderGroup == "" {
		done = group + " follows no group of the provider."
	}
	return c.changeSignIn(ctx, done, func(s *chap.SignInSettings) {
		if s.LinkedGroups[group] = c.ProviderGroup; c.ProviderGroup == "" {
			delete(s.LinkedGroups, group)
		}
	})
}

func (f *adminFlags) changeSignIn(ctx context.Context, done string, edit func(*chap.SignInSettings)) error {
	_, workspace, err := f.describe(ctx)
	if err != nil {
		return err
	}
	s := cmp.Or(workspace.SignIn, &chap.SignInSettings{})
	if s.LinkedGroups == nil {
		s.LinkedGroups = map[string]string{}
	}
	edit(s)
	params := map[string]any{"domains": s.Domains, "provider_groups": s.ProviderGroups, "linked_groups": s.LinkedGroups}
	return f.change(ctx, "workspace.set_sign_in", params, done)
}
