package gate

import (
	"errors"
	"fmt"
)

// The reasons in receipts.
const (
	reasonPermitted = "policy_permit"
	reasonApproved  = "approved"
	reasonEdited    = "approved_with_edits"

	reasonMalformed   = "malformed_call"
	reasonPolicyBlock = "policy_block"
	reasonPolicyError = "policy_error"
	reasonUnavailable = "review_unavailable"
	reasonRejected    = "review_rejected"
	reasonTimeout     = "review_timeout"
	reasonCancelled   = "call_cancelled"
	reasonUntrusted   = "approval_invalid"
	reasonBadEdit     = "edit_refused"
	reasonUnclaimed   = "claim_failed"
	reasonNoEvidence  = "evidence_unwritable"
	reasonPending     = "review_pending"
)

// ReasonDuplicate is the reason of a call that did not run because an equal one,
// whose review it shared, has run.
const ReasonDuplicate = "duplicate_call"

// A Denial says why a call did not run, in words that are meant for the agent.
type Denial struct {
	// Reason is the code in the receipt, such as "policy_block" or
	// "review_rejected". docs/gate.md lists them.
	Reason string
	cause  error
	// final is set if the call's review is of no more use.
	final bool
}

func (d *Denial) Error() string { return "the call did not run: " + d.cause.Error() }
func (d *Denial) Unwrap() error { return d.cause }

// Explain words, for the agent, the [*Denial] or [*Pending] of a call that did not run.
func Explain(err error) string {
	if pending, ok := errors.AsType[*Pending](err); ok {
		return pending.Error()
	}
	return "chapd gate: " + err.Error()
}

// denied returns a denial whose cause is formatted as by [fmt.Errorf].
func denied(reason, format string, args ...any) *Denial {
	return &Denial{Reason: reason, cause: fmt.Errorf(format, args...)}
}

// ended is like denied, for a denial that uses up the review.
func ended(reason, format string, args ...any) *Denial {
	denial := denied(reason, format, args...)
	denial.final = true
	return denial
}

func noEvidence(cause error) *Denial { return &Denial{Reason: reasonNoEvidence, cause: cause} }

func cancelled(cause error) *Denial { return denied(reasonCancelled, "it was cancelled: %w", cause) }
