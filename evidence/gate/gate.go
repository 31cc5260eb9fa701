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
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/evidence/acta"
	"github.com/chapd/chapd/log"
)

// A Gate decides tool calls. It is safe for concurrent use.
type Gate struct {
	config   Config
	receipts *acta.Chain
	folder   folder
	waiting  chan struct{} // a slot for each call that waits for a review

	// open ends with Close. The writes that outlive a call run under it.
	open       context.Context
	shut       context.CancelFunc
	background sync.WaitGroup
}

// Open starts a gate. It does not wait for the coordinator, which only calls
// that need review depend on.
func Open(config Config) (*Gate, error) {
	config.Reviewers = slices.Compact(slices.Sorted(slices.Values(config.Reviewers)))
	if err := config.check(); err != nil {
		return nil, err
	}
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	config.Hold = cmp.Or(config.Hold, defaultHold)
	config.Session = cmp.Or(config.Session, "ses_"+rand.Text())
	config.Logger = cmp.Or(config.Logger, slog.Default())
	g := &Gate{config: config, folder: folder(config.EvidenceDir), waiting: make(chan struct{}, maxWaiting)}
	if _, err := g.signRecord(); err != nil {
		return nil, fmt.Errorf("these settings make no valid record: %w", err)
	}
	var err error
	if g.receipts, err = acta.Open(config.EvidenceDir, *config.Client.Key); err != nil {
		return nil, err
	}
	g.receipts.Revision = config.ActaRevision
	if err := g.folder.create(); err != nil {
		return nil, err
	}
	g.publishAbandoned()
	config.Logger.Info("the gate is open", "session", config.Session, "policy_digest", config.Policy.digest)
	g.open, g.shut = context.WithCancel(context.Background())
	g.background.Go(g.join)
	return g, nil
}

// Close ends what the gate does in the background. Every call must have returned.
func (g *Gate) Close() error {
	g.shut()
	g.background.Wait()
	return nil
}

// A Call is what an agent asks for.
type Call struct {
	Tool string
	// Arguments is a JSON object. Nothing, or null, stands for {}.
	Arguments jsontext.Value
	// Held, if set, is told when the call is held for review, before the
	// coordinator is asked, and again with the task's id once it has one.
	Held func(taskID string)
	// Dir is the folder in which the call would run, if that bears on what it does.
	// Reviewers see it, and calls in different folders are not equal.
	Dir string
	// Ticket is set if the [Tool] only hands the call to another program. The run then
	// goes on until [Gate.Finish] is given the same ticket.
	Ticket string
}

func (c *Call) tell(taskID string) {
	if c.Held != nil {
		c.Held(taskID)
	}
}

// A Tool runs a call with the arguments of its grant.
type Tool = func(context.Context, Grant) error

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

// EditNote tells an agent that a reviewer changed its call.
func (g Grant) EditNote() string {
	return fmt.Sprintf("chapd gate: %s edited this call. It ran with the arguments %s",
		strings.Join(g.Approvers, ", "), g.Arguments)
}

// ErrOutcomeUnknown is for a tool to return, or wrap, when it cannot tell
// whether its call took effect. No outcome is then reported.
var ErrOutcomeUnknown = errors.New("the call's outcome is unknown")

// Run is [Gate.Hold] and then [Held.Await]: it returns tool's error if the call ran,
// and otherwise a [*Denial]. If ctx ends during a review, the review is withdrawn.
func (g *Gate) Run(ctx context.Context, call Call, tool Tool) error {
	h, err := g.Hold(ctx, call)
	if err != nil {
		return err
	}
	h.withdraws = true
	return h.Await(ctx, tool)
}

// Deny records the denial of a call that is too malformed to give to [Gate.Run],
// and returns it as a [*Denial].
func (g *Gate) Deny(tool string, cause error) error {
	a := &action{tool: cmp.Or(tool[:min(len(tool), maxToolName)], "(none)")}
	return g.deny(a, &Denial{Reason: reasonMalformed, cause: cause})
}

func (g *Gate) deny(a *action, denial *Denial) error {
	g.config.Logger.Info("denied", "tool", a.tool, "reason", denial.Reason)
	_, _ = g.receipt(a, false, denial.Reason) // a denial stands without its receipt
	return denial
}

func (g *Gate) receipt(a *action, allow bool, reason string) (log.Hash, error) {
	head, err := g.receipts.Append(acta.Decision{
		Tool: a.tool, Allow: allow, Held: reason == reasonPending, Reason: reason, Call: a.canonical,
		Policy: g.config.Policy.digest, Session: g.config.Session,
	})
	if err != nil {
		g.config.Logger.Error("no call runs without a receipt", "error", err)
	}
	return head, err
}
