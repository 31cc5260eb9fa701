// Package gate runs a tool call only if a Cedar policy permits it, or permits it
// once people have approved. An approval is checked from the log's entries and
// spent once. Every decision leaves a signed Acta receipt, and every call that
// ran under an approval a signed TRACE record.
//
// Package proxy puts a gate in front of an MCP server.
package gate

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/evidence/acta"
	"github.com/chapd/chapd/internal/durable"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/jwk"
	"github.com/chapd/chapd/rpc/client"
)

const (
	defaultTimeout = 15 * time.Minute
	maxHeld        = 256
)

// Config describes a gate. Client, Policy, Reviewers and EvidenceDir are required.
type Config struct {
	// Client needs Workspace, As and Key. The key also signs receipts and records.
	Client *client.Client
	Policy *Policy
	// Reviewers are the people whose decisions count, as "human:" URIs.
	Reviewers []string
	// Rule is what their approvals must meet. The workspace's rule always applies.
	Rule rules.Rule
	// ReviewerKeys, unless empty, holds the keys of every reviewer. An approval
	// then counts only if its reviewer signed it, and it names the draft's digest.
	ReviewerKeys map[string]jwk.Set
	// Timeout is how long a call waits for a decision. The default is 15 minutes.
	Timeout time.Duration
	// EvidenceDir gets receipts.jsonl, records/ and actions/. One gate at a time can use it.
	EvidenceDir string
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
	case c.Policy == nil || c.EvidenceDir == "" || len(c.Reviewers) == 0:
		return errors.New("a gate needs a policy, an evidence folder and a reviewer")
	case rules.CheckParticipant(c.Client.As) != nil:
		return fmt.Errorf(`%q is not a participant's URI, such as "agent:refund-bot"`, c.Client.As)
	case c.Timeout < 0:
		return errors.New("the timeout is negative")
	case c.Rule != "" && !c.Rule.Valid():
		return fmt.Errorf("rule %q is not any_one_approves, all_approve or quorum:<n>", c.Rule)
	case c.Rule != "" && !c.Rule.Met(c.Reviewers, c.Reviewers):
		return fmt.Errorf("rule %s needs more reviewers than the %d given", c.Rule, len(c.Reviewers))
	}
	for _, uri := range c.Reviewers {
		if rules.CheckParticipant(uri) != nil || !rules.IsHuman(uri) || uri == c.Client.As {
			return fmt.Errorf(`reviewer %q must be a person other than the caller, such as "human:ann@example.org"`, uri)
		}
		if len(c.ReviewerKeys) > 0 && len(c.ReviewerKeys[uri]) == 0 {
			return fmt.Errorf("reviewer %s has no pinned key: pin keys for every reviewer, or for none", uri)
		}
	}
	owners := map[string]string{c.Client.Key.Public().Thumbprint(): c.Client.As}
	for uri, keys := range c.ReviewerKeys {
		if !slices.Contains(c.Reviewers, uri) {
			return fmt.Errorf("a key is pinned for %q, who is not a reviewer", uri)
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

// A Gate decides tool calls. It is safe for concurrent use.
type Gate struct {
	config   Config
	receipts *acta.Chain
	held     chan struct{} // a slot for each call under review

	// open ends with Close. The errands that outlive a call run under it.
	open    context.Context
	shut    context.CancelFunc
	errands sync.WaitGroup
}

// Open starts a gate. It does not wait for the coordinator, which only calls
// that need review depend on.
func Open(config Config) (*Gate, error) {
	config.Reviewers = slices.Compact(slices.Sorted(slices.Values(config.Reviewers)))
	if err := config.check(); err != nil {
		return nil, err
	}
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	config.Session = cmp.Or(config.Session, "ses_"+rand.Text())
	config.Logger = cmp.Or(config.Logger, slog.Default())
	g := &Gate{config: config, held: make(chan struct{}, maxHeld)}
	if _, err := g.signRecord(); err != nil {
		return nil, fmt.Errorf("these settings make no valid record: %w", err)
	}
	var err error
	if g.receipts, err = acta.Open(config.EvidenceDir, *config.Client.Key); err != nil {
		return nil, err
	}
	if err := cmp.Or(
		os.MkdirAll(filepath.Join(config.EvidenceDir, recordsDir), 0o700),
		os.MkdirAll(filepath.Join(config.EvidenceDir, actionsDir), 0o700),
		durable.SyncDir(config.EvidenceDir),
	); err != nil {
		return nil, errors.Join(err, g.receipts.Close())
	}
	config.Logger.Info("the gate is open", "session", config.Session, "policy_digest", config.Policy.digest)
	g.open, g.shut = context.WithCancel(context.Background())
	g.errands.Go(g.greet)
	return g, nil
}

// greet joins the workspace, and says early what would otherwise show only at
// the first review.
func (g *Gate) greet() {
	c, logger := g.config.Client, g.config.Logger
	identity, err := c.WhoAmI(g.open)
	if tokens := c.Token != "" && identity.Role != "anyone"; !tokens && len(g.config.ReviewerKeys) == 0 {
		logger.Warn("with neither tokens nor pinned keys, anyone who reaches the server can pose as a reviewer")
	}
	if identity.Role == "admin" {
		logger.Warn("the gate holds the admin token, which can act for any reviewer: give it a participant's token")
	}
	if err == nil {
		_, err = c.Join(g.open)
	}
	if err != nil && g.open.Err() == nil {
		logger.Warn("calls that need review are denied until the coordinator answers", "error", err)
	}
}

// Close releases the evidence folder. Every [Gate.Run] must have returned.
func (g *Gate) Close() error {
	g.shut()
	g.errands.Wait()
	return g.receipts.Close()
}

// A Call is what an agent asks for.
type Call struct {
	Tool string
	// Arguments is a JSON object. Nothing, or null, stands for {}.
	Arguments jsontext.Value
	// Held, if set, is told when the call is held for review, before the
	// coordinator is asked, and again with the task's id once it has one.
	Held func(taskID string)
}

// A Grant is the permission to run a call, once.
type Grant struct {
	// Arguments are those that the policy saw. Run the tool with these, and never
	// with the call's own.
	Arguments jsontext.Value
	// The rest is set only for a call that people approved.
	TaskID    string
	Approvers []string
	Edited    bool
	// Record is the file that will hold the TRACE record, and Action the one that
	// holds the call, for chapd verify approval --action.
	Record, Action string
}

// ErrOutcomeUnknown is for a tool to return, or wrap, when it cannot tell
// whether its call took effect. No outcome is then reported.
var ErrOutcomeUnknown = errors.New("the call's outcome is unknown")

// Run decides a call, and waits for its review if it needs one. If the call may
// run, Run calls tool once, after the receipt is on disk, and returns its error,
// which is reported as the outcome of an approval. Otherwise it returns a
// [*Denial]. If ctx ends during a review, the review is withdrawn.
func (g *Gate) Run(ctx context.Context, call Call, tool func(context.Context, Grant) error) error {
	a, err := newAction(call.Tool, call.Arguments)
	if err != nil {
		return g.Deny(call.Tool, err)
	}
	permitted, err := g.config.Policy.permits(g.config.Client.As, a, false)
	switch {
	case err != nil:
		return g.deny(a, &Denial{reasonPolicyError, err})
	case permitted:
		if _, denial := g.allow(a, reasonPermitted); denial != nil {
			return denial
		}
		return tool(ctx, Grant{Arguments: a.arguments})
	}
	if denial := g.checkPolicyOnceApproved(a); denial != nil {
		return g.deny(a, denial)
	}
	approved, denial := g.review(ctx, a, call.Held)
	if denial != nil {
		return g.deny(a, denial)
	}
	return g.spend(ctx, approved, tool)
}

func (g *Gate) checkPolicyOnceApproved(a *action) *Denial {
	switch permitted, err := g.config.Policy.permits(g.config.Client.As, a, true); {
	case err != nil:
		return &Denial{reasonPolicyError, err}
	case !permitted:
		return &Denial{reasonPolicyBlock, errors.New("the policy does not permit it")}
	}
	return nil
}

// Deny records the denial of a call that is too malformed to give to [Gate.Run],
// and returns it as a [*Denial].
func (g *Gate) Deny(tool string, cause error) error {
	return g.deny(&action{tool: cmp.Or(tool[:min(len(tool), maxToolName)], "(none)")}, &Denial{reasonMalformed, cause})
}

func (g *Gate) allow(a *action, reason string) (head log.Hash, _ *Denial) {
	head, err := g.receipt(a, true, reason)
	if err != nil {
		return head, &Denial{reasonNoEvidence, err}
	}
	return head, nil
}

func (g *Gate) deny(a *action, denial *Denial) error {
	g.config.Logger.Info("denied", "tool", a.tool, "reason", denial.Reason)
	_, _ = g.receipt(a, false, denial.Reason) // a denial stands without its receipt
	return denial
}

func (g *Gate) receipt(a *action, allow bool, reason string) (log.Hash, error) {
	head, err := g.receipts.Append(acta.Decision{
		Tool: a.tool, Allow: allow, Reason: reason, Call: a.canonical,
		Policy: g.config.Policy.digest, Session: g.config.Session,
	})
	if err != nil {
		g.config.Logger.Error("no call runs without a receipt", "error", err)
	}
	return head, err
}
