package gate

import (
	"context"
	"log/slog"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/log/jwk"
)

// join makes the agent a member, and says early what would otherwise show only at
// the first review, or when that times out.
func (g *Gate) join() {
	c, logger := g.config.Client, g.config.Logger
	identity, err := c.WhoAmI(g.open)
	if tokens := c.Token != "" && identity.Role != "anyone"; !tokens && len(g.config.ReviewerKeys) == 0 {
		logger.Warn("with neither tokens nor pinned keys, anyone who reaches the server can pose as a reviewer")
	}
	if identity.Role == "admin" {
		logger.Warn("the gate holds the admin token, which can act for any reviewer: give it a participant's token")
	}
	var workspace *chap.Descriptor
	if err == nil {
		workspace, err = c.Join(g.open)
	}
	if err == nil {
		g.config.warnOfMismatch(workspace)
	} else if g.open.Err() == nil {
		logger.Warn("calls that need review are denied until the gate can join the workspace", "error", err)
	}
}

// warnOfMismatch only warns, since the workspace can change while the gate runs.
func (c *Config) warnOfMismatch(workspace *chap.Descriptor) {
	logger := c.Logger.With("workspace", c.Client.Workspace)
	people := c.people(workspace)
	if len(c.Reviewers) == 0 && !workspace.HasPolicy() {
		logger.Warn("the gate has no reviewer and the workspace has no policy, so no held call can run")
	}
	for _, rule := range slices.Compact([]chap.Rule{workspace.ReviewRule, c.Rule}) {
		if rule != "" && len(c.Reviewers) > 0 && !rule.Met(c.Reviewers, people) {
			logger.Warn("the rule needs more reviewers than the gate has, so no held call can run", "rule", rule)
		}
	}
	members := map[string]chap.MemberView{}
	for _, member := range workspace.Members {
		members[member.URI] = member
	}
	for _, uri := range c.Reviewers {
		if isGroup(uri) && !workspace.HasGroup(uri) {
			logger.Warn("the workspace has no such group, so no held call can run: see chapd group set",
				"reviewer", uri)
		}
	}
	for _, uri := range people {
		if _, joined := members[uri]; !joined {
			logger.Warn("a reviewer has not joined the workspace: check both names", "reviewer", uri)
		}
		if len(c.ReviewerKeys) > 0 && len(c.ReviewerKeys[uri]) == 0 {
			logger.Warn("a member of a group has no pinned key, so their approval would deny the call", "reviewer", uri)
		}
	}
	isOwnKey := func(raw jsontext.Value) bool {
		key, err := jwk.Parse(raw)
		return err == nil && key.Thumbprint() == c.Client.Key.Public().Thumbprint()
	}
	if keys := members[c.Client.As].JWKS; keys != nil && slices.ContainsFunc(keys.Keys, isOwnKey) {
		return
	}
	level := slog.LevelInfo // the token says who called
	if workspace.Advertises("security-signed") {
		level = slog.LevelWarn
	}
	logger.Log(context.Background(), level, "the agent is a member without the gate's key, "+
		"so the log cannot verify the gate's calls", "agent", c.Client.As)
}
