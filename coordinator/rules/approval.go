package rules

import "github.com/chapd/chapd/chap"

// A claim spends an approval.
type claim struct {
	Claimant string `json:"claimant"`
	At       millis `json:"at"`
	Outcome  string `json:"outcome"`
}

const voidedReason = "the approval is void, since it may have been spent in a part of the log that was " +
	"lost: submit the draft again"

// voided reports whether a recovery has taken a task's approval away.
func (r *reader) voided(t *task) bool {
	return t.State == chap.StateCompleted && t.Review != nil && t.Claim == nil &&
		t.Review.DecidedSeq < r.ws.RecoveredSeq
}

// erasedUnclaimed reports whether an erasure came after a task's latest round, and before any claim.
func (t *task) erasedUnclaimed() bool {
	return t.Review != nil && t.Claim == nil && t.Review.DraftSeq < t.ErasedSeq
}

// approvedByPeople reports whether people were enough to complete a task's
// review. One that completed under version 1 is judged by the rules in force.
func (r *reader) approvedByPeople(t *task) bool {
	if t.Review.Approvers != nil {
		return t.Review.ByPeople
	}
	return t.Claim != nil || r.tally(t).ofPeople().met()
}

type claimParams struct {
	taskParams
	ActionDigest name `json:"action_digest"`
}

func claimApproval(s *step, t *task, p *claimParams) (any, error) {
	r := t.Review
	switch {
	case r != nil && r.Assignee != s.call.From:
		return nil, forbidden("only %s, the assignee when this review opened, may claim its approval", r.Assignee)
	case t.erasedUnclaimed():
		return nil, chap.Refuse(chap.CodeNotReviewable,
			"the task's content has been erased, so nothing of it can be claimed: submit a new task")
	case s.voided(t):
		return nil, chap.Refuse(chap.CodeNotReviewable, "%s", voidedReason)
	case r == nil || t.State != chap.StateCompleted || !s.approvedByPeople(t):
		return nil, chap.Refuse(chap.CodeNotReviewable,
			"the task is %s, and has no approval by people that meets its review's rule", t.State)
	}
	if err := matchDigest("action_digest is not the digest of the approved output: run exactly what was approved",
		p.ActionDigest, r.outputDigest()); err != nil {
		return nil, err
	}
	if t.Claim != nil {
		return nil, chap.Refuse(chap.CodeClaimed, "this approval was claimed at %s (outcome: %s): to act again, "+
			"submit a new task", t.Claim.At, t.Claim.Outcome)
	}
	t.Claim = &claim{s.call.From, s.now, chap.OutcomeUnknown}
	s.move(t, t.State)
	s.reference = new(s.entry(r.DecidedSeq).Reference(""))
	return fields{"claimed": true}, nil
}

type reportParams struct {
	taskParams
	Outcome name `json:"outcome"`
}

func reportOutcome(s *step, t *task, p *reportParams) (any, error) {
	switch {
	case p.Outcome != chap.OutcomeSucceeded && p.Outcome != chap.OutcomeFailed:
		return nil, invalid("outcome is %q; it must be succeeded or failed", p.Outcome)
	case t.Claim == nil:
		return nil, chap.Refuse(chap.CodeNotReviewable,
			"the task's approval has not been claimed: send approval.claim before acting")
	case t.Claim.Claimant != s.call.From:
		return nil, forbidden("only %s, who claimed the approval, may report its outcome", t.Claim.Claimant)
	case t.Claim.Outcome != chap.OutcomeUnknown:
		return nil, chap.Refuse(chap.CodeClaimed, "the outcome has been reported already: %s", t.Claim.Outcome)
	}
	t.Claim.Outcome = string(p.Outcome)
	s.move(t, t.State)
	return fields{"outcome": p.Outcome, "reported": true}, nil
}
