package main

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/log/jwk"
	"github.com/chapd/chapd/rpc/client"
)

const (
	agent    = "agent:refund-bot"
	reviewer = "human:reviewer@example.org"
)

type object = map[string]any

// A team is a workspace's agent and reviewer, each with a token.
type team struct {
	agent, reviewer *client.Client
	// hasPolicy leaves the choice of reviewers to the workspace.
	hasPolicy bool
}

// A founder starts the workspace of a client that has the admin token.
type founder func(ctx context.Context, admin *client.Client) (team, error)

// found starts new workspaces on a server.
func (s *server) found(ctx context.Context, count int, start founder) ([]team, error) {
	teams := make([]team, count)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i := range teams {
		admin := &client.Client{Server: s.url(), Workspace: fmt.Sprint("w", serial.Add(1)), Token: adminToken}
		group.Go(func() (err error) {
			teams[i], err = start(ctx, admin)
			return err
		})
	}
	return teams, group.Wait()
}

func plainTeam(ctx context.Context, admin *client.Client) (team, error) {
	return createTeam(ctx, admin, nil, "control/1.0")
}

func signingTeam(ctx context.Context, admin *client.Client) (team, error) {
	return createTeam(ctx, admin, new(jwk.Generate()), "security-signed/1.0")
}

func createTeam(ctx context.Context, admin *client.Client, key *jwk.PrivateKey, profile string) (team, error) {
	profiles := []string{"core/1.0", "review/1.0", "audit-scitt/1.0", profile}
	if err := admin.Write(ctx, "workspace.create", object{"profiles": profiles}, nil); err != nil {
		return team{}, err
	}
	var members []*client.Client
	for _, uri := range []string{agent, reviewer} {
		token, err := admin.CreateToken(ctx, chap.Token{Participant: uri})
		if err != nil {
			return team{}, err
		}
		member := &client.Client{Server: admin.Server, Workspace: admin.Workspace, As: uri}
		member.Token, member.Key = token.Secret, key
		if _, err := member.Join(ctx); err != nil {
			return team{}, err
		}
		members = append(members, member)
	}
	return team{agent: members[0], reviewer: members[1]}, nil
}

// initTeam starts a workspace as chapd init does.
func initTeam(ctx context.Context, admin *client.Client) (team, error) {
	created, err := admin.Init(ctx, client.Team{Admin: reviewer, Agents: []string{agent}})
	if err != nil {
		return team{}, err
	}
	as := func(uri string) *client.Client {
		return &client.Client{Server: admin.Server, Workspace: admin.Workspace, As: uri, Token: created.Tokens[uri]}
	}
	return team{as(agent), as(reviewer), true}, nil
}

// policyTeam has 1,000 people in 20 groups, and 50 rules. Each draft of the load matches one.
func policyTeam(ctx context.Context, admin *client.Client) (team, error) {
	const groups, groupSize, rules = 20, 50, 50
	t, err := plainTeam(ctx, admin)
	t.hasPolicy, admin.As = true, "service:coordinator"
	for i := range groups {
		members := []string{reviewer}
		for j := range groupSize {
			members = append(members, fmt.Sprintf("human:person-%d-%d@example.org", i, j))
		}
		group := object{"group": fmt.Sprint("group:team-", i), "members": members}
		err = errors.Join(err, admin.Write(ctx, "workspace.set_group", group, nil))
	}
	var policy []object
	for i := range rules {
		const when = `context.kind == "refund" && context.draft.amount_minor >= %d && context.draft.amount_minor < %d`
		policy = append(policy, object{
			"name":      fmt.Sprint("band ", i),
			"when":      fmt.Sprintf(when, i*maxAmount/rules, (i+1)*maxAmount/rules),
			"reviewers": []string{fmt.Sprint("group:team-", i%groups)},
		})
	}
	return t, errors.Join(err, admin.Write(ctx, "workspace.set_policy", object{"policy": object{"rules": policy}}, nil))
}
