package client

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/chapd/chapd/chap"
)

// A Team is who starts a workspace, by their URIs.
type Team struct {
	Admin     string   `json:"admin"`
	Agents    []string `json:"agents,omitempty"`
	Reviewers []string `json:"reviewers,omitempty"`
}

// Init starts the client's workspace, closed to all but the team. It needs the
// admin token.
func (c *Client) Init(ctx context.Context, team Team) (*chap.NewWorkspace, error) {
	return exchange[chap.NewWorkspace](ctx, c, http.MethodPost, "/workspaces", struct {
		Workspace string `json:"workspace"`
		Team
	}{c.Workspace, team})
}

// Invite lets a participant join, and returns a client for it. If this client
// has a token, so has that one. The role may be empty.
func (c *Client) Invite(ctx context.Context, uri, role string) (*Client, error) {
	kind, _, _ := strings.Cut(uri, ":")
	err := c.Write(ctx, "workspace.invite", struct {
		URI  string `json:"uri"`
		Type string `json:"type"`
		Role string `json:"role,omitzero"`
	}{uri, kind, role}, nil)
	if err != nil {
		return nil, err
	}
	invited := &Client{Server: c.Server, Workspace: c.Workspace, As: uri, HTTP: c.HTTP}
	if c.Token == "" {
		return invited, nil
	}
	token, err := c.CreateToken(ctx, chap.Token{Participant: uri})
	if err != nil {
		return nil, fmt.Errorf("%s is invited, but has no token: %w", uri, err)
	}
	invited.Token = token.Secret
	return invited, nil
}

// Recover accepts that a restore took the end of the workspace's log, which voids its tokens,
// votes and unclaimed approvals. It needs the admin token, and force unless the workspace is frozen.
func (c *Client) Recover(ctx context.Context, reason string, force bool) (*chap.Recovery, error) {
	return fetch[chap.Recovery](ctx, c, http.MethodPost, "/recover", map[string]any{"reason": reason, "force": force})
}

// WorkspaceLink returns the address of the workspace at the review desk.
func (c *Client) WorkspaceLink() string { return c.server() + "/#/w/" + url.PathEscape(c.Workspace) }

// DeskLink returns the address at which a person can review a task.
func (c *Client) DeskLink(taskID string) string {
	return c.WorkspaceLink() + "/tasks/" + url.PathEscape(taskID)
}
