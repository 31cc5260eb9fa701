package gate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/rules/patch"
	"github.com/chapd/chapd/evidence/internal/round"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/rpc/client"
)

// An approval is one that the gate has checked for itself.
type approval struct {
	// action is what may run: the draft, or what a reviewer made of it.
	action    *action
	edited    bool
	approvers []string
	decision  log.Entry
}

var (
	errOutsiders = errors.New("its rule is met only with the vote of")
	errReopened  = errors.New("the review was opened again")
)

// confirm works out from a task's entries what its reviewers allowed. The task's
// view only told the gate when to look.
func (h *Held) confirm(ctx context.Context, task *chap.TaskView) (*approval, error) {
	ctx, stop := context.WithTimeout(ctx, stepLimit)
	defer stop()
	c := &h.gate.config
	workspace, err := c.Client.Describe(ctx)
	if err != nil {
		return nil, err
	}
	outcome, err := c.readRound(ctx, workspace, h.TaskID)
	if err != nil {
		return nil, err
	}
	err = c.checkRound(workspace, outcome, log.Digest(h.action.canonical))
	if errors.Is(err, errOutsiders) && task.Review != nil && task.Claim == nil {
		// The gate's own reviewers may yet approve.
		if failure := h.request(ctx, h.TaskID, task.Review.Round+1, h.deadline(task)); !isPermanent(failure) {
			return nil, cmp.Or(failure, errReopened)
		}
	}
	if err == nil && (task.Kind != h.action.tool || task.CreatedBy != c.Client.As) {
		err = errors.New("the gate did not create it for this tool")
	}
	if err != nil {
		c.Logger.Warn("an approval does not count", "task", h.TaskID, "error", err)
		return nil, ended(reasonUntrusted, "the approval of task %s does not count: %w", h.TaskID, err)
	}
	last := outcome.Votes[len(outcome.Votes)-1]
	approved := &approval{action: h.action, approvers: outcome.Approvers(), decision: last}
	if approved.edited = last.Method() == "decide.override"; approved.edited {
		if approved.action, err = c.applyEdit(h.action, last.Param("diff")); err != nil {
			return nil, ended(reasonBadEdit, "%s edited it, but %w", last.From(), err)
		}
	}
	return approved, nil
}

func (c *Config) applyEdit(draft *action, diff []byte) (*action, error) {
	output, err := patch.Apply(draft.canonical, diff)
	if err != nil {
		return nil, err
	}
	edited, err := draft.edited(output)
	if err != nil {
		return nil, err
	}
	if permitted, err := c.Policy.permits(c.Client.As, edited, true); !permitted {
		return nil, cmp.Or(err, errNotPermitted)
	}
	return edited, nil
}

// readRound returns the round of the task's last decision. An entry that names
// another workspace or task is passed over, however well it is signed.
func (c *Config) readRound(ctx context.Context, workspace *chap.Descriptor, taskID string) (round.Outcome, error) {
	tracker, last := round.New(workspace.ReviewRule), new(round.Decision)
	awaited := c.awaited(workspace)
	for _, uri := range c.Reviewers {
		if !slices.Contains(awaited, uri) {
			tracker.Removed(uri) // one task's entries do not show it
		}
	}
	for e, err := range c.Client.Entries(ctx, client.EntryFilter{TaskID: taskID}) {
		if err != nil {
			return round.Outcome{}, err
		}
		if e.StringParam("workspace") == c.Client.Workspace && e.StringParam("task_id") == taskID {
			last = cmp.Or(tracker.Add(e), last)
		}
	}
	return last.Outcome(), nil
}

func (c *Config) checkRound(workspace *chap.Descriptor, o round.Outcome, draft log.Hash) error {
	switch {
	case workspace.Rules > rules.Version:
		return fmt.Errorf("the workspace has version %d of the rules, and this gate knows up to %d: use a newer chapd",
			workspace.Rules, rules.Version)
	case o.Status == round.NotMet || len(o.Votes) == 0:
		return errors.New(o.Reason)
	case o.Draft != draft:
		return errors.New("what was reviewed is another draft")
	case o.Request.From() != c.Client.As:
		return fmt.Errorf("the review was opened by %s, not by the gate", o.Request.From())
	}
	votes, outsiders := o.Votes, []string(nil)
	if len(c.Reviewers) > 0 {
		votes, outsiders = ownVotes(o.Votes, c.people(workspace))
	} else if rawjson.Get(votes[len(votes)-1].Result, "review", "requirements") == nil {
		return errors.New("it was not reviewed under a policy, and the gate has no reviewer of its own")
	}
	var approvers []string
	for _, vote := range votes {
		if err := c.checkSignature(vote, draft); err != nil {
			return fmt.Errorf("%s %w", vote.From(), err)
		}
		approvers = append(approvers, vote.From())
	}
	// Over the gate's own reviewers, which also settles a round whose reviewers
	// the entries do not show.
	for _, rule := range []chap.Rule{o.Rule, cmp.Or(c.Rule, o.Rule)} {
		switch {
		case rule.Met(c.awaited(workspace), approvers):
		case len(outsiders) > 0:
			return fmt.Errorf("%w %s, who is not one of the gate's reviewers", errOutsiders, outsiders[0])
		default:
			return fmt.Errorf("the rule %q is not met", rule)
		}
	}
	return nil
}

// ownVotes returns the votes of some people, and who cast the others.
func ownVotes(all []log.Entry, people []string) (votes []log.Entry, outsiders []string) {
	for _, vote := range all {
		if slices.Contains(people, vote.From()) {
			votes = append(votes, vote)
		} else {
			outsiders = append(outsiders, vote.From())
		}
	}
	return votes, outsiders
}

// awaited returns the reviewers, less those who are no longer members. With pinned
// keys it returns them all, or the coordinator could drop one by its word alone.
func (c *Config) awaited(workspace *chap.Descriptor) []string {
	return slices.DeleteFunc(slices.Clone(c.Reviewers), func(uri string) bool {
		return !isGroup(uri) && !workspace.HasMember(uri) && len(c.ReviewerKeys) == 0
	})
}

func (c *Config) checkSignature(vote log.Entry, draft log.Hash) error {
	if len(c.ReviewerKeys) == 0 {
		return nil
	}
	signature, err := log.ParseSignature(vote.Open(vote.Envelope()))
	if err != nil {
		return fmt.Errorf("did not sign the decision: %w", err)
	}
	// Without the digest, a signature says nothing of what the reviewer was shown.
	if vote.StringParam("approved_artefact_digest") != draft.String() {
		return errors.New("signed a decision that does not name the draft's digest")
	}
	for _, key := range c.ReviewerKeys[vote.From()] {
		if key.ValidAt(time.Now()) && key.Signed(signature) {
			return nil
		}
	}
	return errors.New("did not sign with a pinned key that is in force")
}
