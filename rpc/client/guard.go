package client

import (
	"context"
	"errors"
	"log/slog"

	"github.com/go-json-experiment/json"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/log/number"
)

// A guardedCall is the content of a guarded function's draft.
type guardedCall[A any] struct {
	Tool      string `json:"tool"`
	Arguments *A     `json:"arguments"`
}

// Guard has one call of fn reviewed, claims the approval, runs fn with the approved arguments, and reports how
// that went. The draft's Kind names fn, and its Content becomes {tool, arguments}. Of all the calls with one Key,
// at most one runs. Reviewers may edit the arguments, so long as they still decode as an A.
func Guard[A, R any](ctx context.Context, c *Client, d Draft, arguments A, fn func(context.Context, A) (R, error),
) (none R, _ error) {
	if d.Kind == "" {
		return none, errors.New("the draft's Kind must name the guarded function")
	}
	d.Content = guardedCall[A]{d.Kind, &arguments}
	approval, err := c.Review(ctx, d)
	if err != nil {
		return none, err
	}
	approved, err := approvedArguments[A](approval, d.Kind)
	if err != nil {
		task, failure := c.awaitTask(ctx, approval.TaskID)
		if failure != nil {
			return none, errors.Join(err, failure)
		}
		return none, noDecision(task, "the edit cannot be used: "+err.Error())
	}
	if err := c.Claim(ctx, approval); err != nil {
		return none, err
	}
	outcome := chap.OutcomeFailed
	defer func() { c.reportOutcome(ctx, approval.TaskID, outcome) }()
	result, err := fn(ctx, *approved)
	if err == nil {
		outcome = chap.OutcomeSucceeded
	}
	return result, err
}

func approvedArguments[A any](approval *Approval, tool string) (*A, error) {
	content, err := number.Unwrap(approval.Content)
	if err != nil {
		return nil, err
	}
	var call guardedCall[A]
	if err := json.Unmarshal(content, &call, json.RejectUnknownMembers(true)); err != nil {
		return nil, err
	}
	if call.Tool != tool || call.Arguments == nil {
		return nil, errors.New("it is no longer a call of " + tool + " with arguments")
	}
	return call.Arguments, nil
}

// reportOutcome only logs a failure, which must not make the caller think that its function failed.
func (c *Client) reportOutcome(ctx context.Context, taskID, outcome string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawLimit)
	defer cancel()
	if err := c.Write(ctx, "approval.report", object{"task_id": taskID, "outcome": outcome}, nil); err != nil {
		slog.Warn("reporting a guarded call's outcome failed", "task", taskID, "error", err)
	}
}
