package gate

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/log/jwk"
	"github.com/chapd/chapd/rpc/client"
)

const (
	defaultTimeout = 24 * time.Hour
	// defaultHold leaves time to answer before an MCP client gives up, at 60 seconds.
	defaultHold = 50 * time.Second
)

var errNoReviewers = errors.New("nobody could review it: give the gate a reviewer, or the workspace a policy")

// Config describes a gate. Client, Policy and EvidenceDir are required.
type Config struct {
	// Client needs Workspace, As and Key. The key also signs receipts and records.
	Client *client.Client
	Policy *Policy
	// Reviewers are those whose decisions count: people, as "human:" URIs, and the
	// workspace's groups, as "group:" URIs. The workspace's policy, if it has one, must
	// be met as well, and then Reviewers may be empty.
	Reviewers []string
	// Rule is what their approvals must meet. The workspace's rule always applies.
	Rule chap.Rule
	// ReviewerKeys, unless empty, holds the keys of every person whose vote is to count. An
	// approval then counts only if its reviewer signed it, and it names the draft's digest.
	ReviewerKeys map[string]jwk.Set
	// Timeout is how long a review stays open, and how long its approval can then be
	// used. The default is 24 hours.
	Timeout time.Duration
	// Hold is how long [Held.Resume] waits. The default is 50 seconds.
	Hold time.Duration
	// Target tells apart servers whose tools have the same names. An approval for one
	// is never spent on another.
	Target string
	// EvidenceDir gets receipts.jsonl, records/ and actions/. Any number of gates can share it.
	EvidenceDir string
	// ActaRevision is that of receipts: 2, the default, or 3.
	ActaRevision int
	// Session goes into each receipt. The default is random.
	Session string
	// Subject, Provider, Model and DataClass go into each record, as in package trace.
	Subject, Provider, Model, DataClass string
	// Logger defaults to [slog.Default]. It is never given a call's arguments.
	Logger *slog.Logger
}

func (c *Config) check() error {
	switch {
	case c.Client == nil || c.Client.Workspace == "" || c.Client.Key == nil:
		return errors.New("a gate needs a client with a workspace and a key")
	case c.Policy == nil || c.EvidenceDir == "":
		return errors.New("a gate needs a policy and an evidence folder")
	case chap.CheckParticipant(c.Client.As) != nil:
		return fmt.Errorf(`%q is not a participant's URI, such as "agent:refund-bot"`, c.Client.As)
	case c.Timeout < 0 || c.Hold < 0:
		return errors.New("the timeout or the hold is negative")
	case !slices.Contains([]int{0, 2, 3}, c.ActaRevision):
		return errors.New("receipts follow revision 2 or 3 of Acta")
	case c.Rule.Check() != nil:
		return c.Rule.Check()
	case c.Rule == chap.AllApprove && !slices.ContainsFunc(c.Reviewers, chap.IsHuman):
		return errors.New("all_approve waits for the reviewers who are named, so name one, or use quorum:<n>")
	case c.Rule != "" && c.namesEveryone() && !c.Rule.Met(c.Reviewers, c.Reviewers):
		return fmt.Errorf("rule %s needs more reviewers than the %d given", c.Rule, len(c.Reviewers))
	}
	for _, uri := range c.Reviewers {
		if isGroup(uri) {
			continue
		}
		if !c.isOtherPerson(uri) {
			return fmt.Errorf("reviewer %q must be a person other than the caller, or a group: "+
				`such as "human:ann@example.org" or "group:finance"`, uri)
		}
		if len(c.ReviewerKeys) > 0 && len(c.ReviewerKeys[uri]) == 0 {
			return fmt.Errorf("reviewer %s has no pinned key: pin keys for every reviewer, or for none", uri)
		}
	}
	return c.checkKeys()
}

func (c *Config) checkKeys() error {
	owners := map[string]string{c.Client.Key.Public().Thumbprint(): c.Client.As}
	for uri, keys := range c.ReviewerKeys {
		if !c.isOtherPerson(uri) || (c.namesEveryone() && !slices.Contains(c.Reviewers, uri)) {
			return fmt.Errorf("a key is pinned for %q, who is not a reviewer", uri)
		}
		if !slices.ContainsFunc(keys, jwk.Key.SignsCalls) {
			return fmt.Errorf("no key pinned for %s is an Ed25519 key or a passkey, which sign decisions", uri)
		}
		for _, key := range keys {
			if owner := cmp.Or(owners[key.Thumbprint()], uri); owner != uri {
				return fmt.Errorf("%s and %s have the same key, so one could decide for the other", owner, uri)
			}
			owners[key.Thumbprint()] = uri
		}
	}
	return nil
}

func (c *Config) isOtherPerson(uri string) bool {
	return chap.CheckParticipant(uri) == nil && chap.IsHuman(uri) && uri != c.Client.As
}

// namesEveryone reports whether the gate knows its reviewers without asking the workspace.
func (c *Config) namesEveryone() bool {
	return len(c.Reviewers) > 0 && !slices.ContainsFunc(c.Reviewers, isGroup)
}

// people returns the reviewers, with each group replaced by the people who are in it now.
func (c *Config) people(workspace *chap.Descriptor) []string {
	uris := slices.Clone(c.Reviewers)
	for _, group := range workspace.Groups {
		if slices.Contains(c.Reviewers, group.Group) {
			uris = append(uris, group.Members...)
		}
	}
	uris = slices.DeleteFunc(uris, func(uri string) bool { return !c.isOtherPerson(uri) })
	slices.Sort(uris)
	return slices.Compact(uris)
}

func isGroup(uri string) bool { return chap.IsGroup(uri) && uri != "group:" }
