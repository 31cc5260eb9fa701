package gate

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/gofrs/flock"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/evidence/trace"
	"github.com/chapd/chapd/internal/durable"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/rpc/client"
)

const noRepeat = "Do not repeat it, unless you mean it to happen twice"

// A spending is an approval that was claimed and recorded, and whose call must now run.
type spending struct {
	*Held
	approved *approval
	lock     *flock.Flock
}

// spend takes the call's lock, which it keeps on success, and commits to the run.
func (h *Held) spend(ctx, waiting context.Context, approved *approval) (*spending, error) {
	s := &spending{h, approved, h.gate.folder.callLock(h.key)}
	free, err := s.lock.TryLock()
	if err != nil {
		return nil, noEvidence(err)
	}
	if !free {
		_, err = s.lock.TryLockContext(waiting, lockPause)
	}
	if err == nil {
		err = s.commit(ctx)
	} else if exists(h.gate.folder.staged(run{h.key, h.TaskID})) {
		// To be told that it is pending would have the agent make it again.
		err = denied(ReasonDuplicate, "an equal call is running under the approval of task %s. %s", h.TaskID, noRepeat)
	}
	if err != nil {
		_ = s.lock.Close()
		return nil, err
	}
	return s, nil
}

// commit writes all that it can before it claims the approval. If it fails or is killed
// before the record is staged, the next equal call repeats the claim and goes on. After
// that the approval is spent, and the call runs now or never.
func (s *spending) commit(ctx context.Context) error {
	f, id := s.gate.folder, s.TaskID
	state, err := f.readState(s.key)
	if err != nil {
		return noEvidence(err)
	}
	runs, err := f.runs()
	if err != nil {
		return noEvidence(err)
	}
	// Not even the coordinator can have this folder spend one task's approval twice.
	started := slices.ContainsFunc(runs, func(r run) bool { return r.taskID == id }) || exists(f.record(id))
	if state.Task != id || started {
		return s.duplicate(ctx)
	}
	if state.Claim == "" && exists(f.action(id)) {
		return ended(reasonNoEvidence, "%s exists, so the approval may have been spent", f.action(id))
	}
	state.Claim = cmp.Or(state.Claim, rand.Text())
	if err = s.prepare(state); err != nil {
		err = noEvidence(err)
	} else {
		err = s.claimAndRecord(ctx, state.Claim)
	}
	if err != nil {
		_ = os.Remove(f.action(id)) // the next attempt writes it again
	}
	return err
}

func (s *spending) prepare(state callState) error {
	f, a := s.gate.folder, s.approved.action
	if err := f.writeState(s.key, state); err != nil {
		return err
	}
	if err := os.Remove(f.action(s.TaskID)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := durable.WriteNew(f.action(s.TaskID), append(a.around(a.arguments), '\n')); err != nil {
		return err
	}
	return s.gate.receipts.Probe()
}

func (s *spending) claimAndRecord(ctx context.Context, key string) error {
	g := s.gate
	reference, err := s.claim(ctx, key)
	if err != nil {
		return err
	}
	reason := reasonApproved
	if s.approved.edited {
		reason = reasonEdited
	}
	head, err := g.receipt(s.approved.action, true, reason)
	if err != nil {
		return noEvidence(err)
	}
	record, err := g.signRecord(reference, g.receipts.Reference(head))
	if err == nil {
		err = durable.WriteNew(g.folder.staged(s.asRun()), append(record, '\n'))
	}
	if err == nil {
		err = g.folder.writeState(s.key, callState{Previous: s.TaskID})
	}
	if err != nil {
		_ = os.Remove(g.folder.staged(s.asRun())) // if it stays, the approval is spent
		return noEvidence(err)
	}
	return nil
}

func (s *spending) claim(ctx context.Context, key string) (log.Reference, error) {
	ctx, stop := context.WithTimeout(ctx, stepLimit)
	defer stop()
	var result struct {
		Reference log.Reference `json:"reference"`
	}
	err := s.gate.config.Client.Write(ctx, "approval.claim", map[string]any{
		"task_id": s.TaskID, "action_digest": log.Digest(s.approved.action.canonical), "idempotency_key": key,
	}, &result)
	claimed := result.Reference
	if isPermanent(err) {
		denial := denied(reasonUnclaimed, "the approval of task %s could not be claimed: %w", s.TaskID, err)
		denial.final = client.Refused(err, chap.CodeClaimed)
		return claimed, denial
	} else if err != nil {
		return claimed, err
	}
	checked := s.approved.decision.Reference(claimed.Resolver)
	checked.Retention = claimed.Retention
	if claimed != checked || claimed.Resolver == "" {
		s.gate.report(s.TaskID, chap.OutcomeFailed)
		return claimed, ended(reasonUntrusted, "the claim cites another decision than the one that the gate checked")
	}
	return claimed, nil
}

// duplicate is the denial of a call whose review an equal call has used up.
func (s *spending) duplicate(ctx context.Context) *Denial {
	ctx, stop := context.WithTimeout(ctx, grace)
	defer stop()
	outcome := chap.OutcomeUnknown
	if task, err := s.gate.config.Client.Task(ctx, s.TaskID); err == nil && task.Claim == nil {
		return ended(reasonCancelled, "an equal call has withdrawn task %s", s.TaskID)
	} else if err == nil {
		outcome = task.Claim.Outcome
	}
	return ended(ReasonDuplicate, "an equal call has just run under the approval of task %s (outcome: %s). %s",
		s.TaskID, outcome, noRepeat)
}

func (s *spending) asRun() run {
	if s.call.Ticket != "" {
		return run{ticketPrefix + hash(s.call.Ticket), s.TaskID}
	}
	return run{s.key, s.TaskID}
}

func (s *spending) run(ctx context.Context, tool Tool) error {
	defer s.lock.Close()
	f := s.gate.folder
	err := tool(ctx, Grant{
		Arguments: s.approved.action.arguments, TaskID: s.TaskID,
		Approvers: s.approved.approvers, Edited: s.approved.edited,
		Record: f.record(s.TaskID), Action: f.action(s.TaskID),
	})
	if s.call.Ticket == "" || err != nil {
		s.gate.finish(s.asRun(), err)
	}
	return err
}

// Finish ends the run that some gate on this folder started for a [Call.Ticket].
// outcome is what a [Tool] would have returned. A call that needed no approval has no run.
func (g *Gate) Finish(ticket string, outcome error) error {
	runs, err := g.folder.runs()
	for _, r := range runs {
		if r.owner == ticketPrefix+hash(ticket) {
			g.finish(r, outcome)
		}
	}
	return err
}

// finish publishes the record first, since that needs no coordinator.
func (g *Gate) finish(r run, result error) {
	outcome := chap.OutcomeSucceeded
	if errors.Is(result, ErrOutcomeUnknown) {
		outcome = chap.OutcomeUnknown
	} else if result != nil {
		outcome = chap.OutcomeFailed
	}
	if err := g.folder.publish(r); err != nil {
		g.config.Logger.Error("a record stays in running/ for now", "task", r.taskID, "error", err)
	} else {
		g.config.Logger.Info("ran under an approval", "outcome", outcome, "record", g.folder.record(r.taskID))
	}
	if outcome != chap.OutcomeUnknown {
		g.report(r.taskID, outcome)
	}
}

func (g *Gate) publishAbandoned() {
	if err := g.folder.publishAbandoned(); err != nil {
		g.config.Logger.Error("a record stays in running/ for now", "error", err)
	}
}

func (g *Gate) report(taskID, outcome string) {
	g.send("report the outcome", taskID, func(ctx context.Context) error {
		return g.config.Client.Write(ctx, "approval.report", map[string]any{"task_id": taskID, "outcome": outcome}, nil)
	})
}

func (g *Gate) signRecord(references ...log.Reference) ([]byte, error) {
	c := &g.config
	return trace.Sign(trace.Execution{
		Subject: c.Subject, Provider: c.Provider, Model: c.Model, DataClass: c.DataClass,
		Policy: c.Policy.digest, References: references,
	}, *c.Client.Key)
}
