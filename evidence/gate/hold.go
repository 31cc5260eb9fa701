package gate

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/rpc/client"
)

// openLimit bounds the opening of a review. One that is cut short is taken up by the next equal call.
const openLimit = 20 * time.Second

// A Held is a call that the policy permits, or that is under review. The review
// is in the log: dropping a Held loses nothing, and an equal call finds it again.
type Held struct {
	// TaskID is that of the review. It is empty if the call needs none.
	TaskID string

	gate   *Gate
	call   Call
	action *action
	// key is the same for equal calls that may share a review.
	key   string
	since time.Time
	// withdraws is set if a context that ends withdraws the review, whatever its cause.
	withdraws bool
}

// Hold judges a call. If it needs review, Hold joins the review of an equal call
// or opens one, and does not wait for it. Its error is a [*Denial].
func (g *Gate) Hold(ctx context.Context, call Call) (*Held, error) {
	a, err := newAction(call.Tool, call.Arguments)
	if err != nil {
		return nil, g.Deny(call.Tool, err)
	}
	h := &Held{gate: g, call: call, action: a, since: time.Now()}
	c := &g.config
	switch verdict, err := c.Policy.judge(c.Client.As, a); {
	case err != nil:
		return nil, g.deny(a, &Denial{Reason: reasonPolicyError, cause: err})
	case verdict == Deny:
		return nil, g.deny(a, &Denial{Reason: reasonPolicyBlock, cause: errNotPermitted})
	case verdict == Permit:
		return h, nil
	}
	h.key = hash(c.Client.Workspace, c.Client.As, c.Target, call.Dir, string(a.canonical),
		strings.Join(c.Reviewers, " "), string(c.Rule))
	call.tell("")
	if denial := h.join(ctx); denial != nil {
		return nil, g.deny(a, denial)
	}
	c.Logger.Info("held for review", "tool", a.tool, "task", h.TaskID)
	call.tell(h.TaskID)
	return h, nil
}

func hash(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:])
}

// join sets TaskID. Nobody is asked to approve a call that could not be recorded.
func (h *Held) join(ctx context.Context) *Denial {
	g := h.gate
	if err := g.receipts.Probe(); err != nil {
		return noEvidence(err)
	}
	g.publishAbandoned()
	state, err := g.folder.readState(h.key)
	if err != nil {
		return noEvidence(err)
	}
	if h.TaskID = state.Task; h.TaskID != "" {
		return nil
	}
	if exists(g.folder.staged(run{h.key, state.Previous})) {
		h.TaskID = state.Previous // an equal call is running
		return nil
	}

	opening, release := withGrace(ctx)
	defer release()
	opening, stop := context.WithTimeout(opening, openLimit)
	defer stop()
	switch err := h.open(opening); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return cancelled(context.Cause(ctx))
	case errors.As(err, new(*fs.PathError)):
		return noEvidence(err)
	default:
		return denied(reasonUnavailable, "it needs review, which failed: %w", err)
	}
}

// open finds the call's review in the log, or opens it. The tasks of one call form a list:
// each is created under an idempotency key that is made from the call and the task before.
// So gates that race, crash or have lost their folder all come to the same task.
func (h *Held) open(ctx context.Context) error {
	g := h.gate
	lock := g.folder.callLock(h.key)
	defer lock.Close()
	if _, err := lock.TryLockContext(ctx, lockPause); err != nil {
		return err
	}
	state, err := g.folder.readState(h.key)
	if err != nil {
		return err
	}
	var workspace *chap.Descriptor
	if state.Task == "" {
		if workspace, err = g.config.Client.Join(ctx); err != nil {
			return err
		}
		if len(g.config.Reviewers) == 0 && !workspace.HasPolicy() {
			return errNoReviewers
		}
	}
	for state.Task == "" {
		id, live, err := h.openAfter(ctx, workspace, state.Previous)
		if err != nil {
			return err
		}
		if live {
			state.Task = id
		} else {
			state.Previous = id
		}
		if err := g.folder.writeState(h.key, state); err != nil {
			return err
		}
	}
	h.TaskID = state.Task
	return nil
}

// taskInput tells reviewers about a call. It is not part of what they approve.
type taskInput struct {
	Gate struct {
		Reviewers []string `json:"reviewers"`
	} `json:"gate"`
	RepeatOf string `json:"repeat_of,omitzero"`
	Dir      string `json:"cwd,omitzero"`
}

// openAfter returns the task that follows previous, and whether its review can still be used.
func (h *Held) openAfter(ctx context.Context, workspace *chap.Descriptor, previous string) (string, bool, error) {
	c := &h.gate.config
	input := taskInput{RepeatOf: previous, Dir: h.call.Dir}
	input.Gate.Reviewers = c.Reviewers
	var created struct {
		ID       string `json:"task_id"`
		Replayed bool   `json:"replayed"`
	}
	err := c.Client.Write(ctx, "task.create", map[string]any{
		"kind": h.action.tool, "input": input, "assignee": c.Client.As,
		"idempotency_key": h.idempotencyKey("create", previous),
	}, &created)
	if err != nil {
		return "", false, err
	}
	id := created.ID
	if created.Replayed {
		task, err := c.Client.Task(ctx, id)
		if err != nil {
			return "", false, err
		}
		if task.State != chap.StateCreated {
			unspent := task.State == chap.StateCompleted && task.Claim == nil && task.ErasedAt == "" && !h.lapsed(task)
			return id, task.Review != nil && (task.Undecided() || unspent), nil
		}
	}
	if workspace.ReviewsByMode() {
		return id, true, c.Client.Write(ctx, "task.complete", map[string]any{
			"task_id": id, "output": jsontext.Value(h.action.canonical),
			"idempotency_key": h.idempotencyKey("complete", id),
		}, nil)
	}
	return id, true, h.request(ctx, id, 1, time.Now().Add(c.Timeout))
}

// request opens a round, unless another gate has just opened it.
func (h *Held) request(ctx context.Context, id string, round int, deadline time.Time) error {
	c := &h.gate.config
	err := c.Client.Write(ctx, "review.request", struct {
		TaskID    string         `json:"task_id"`
		Artefact  jsontext.Value `json:"artefact"`
		To        []string       `json:"to,omitempty"`
		OnlyNamed bool           `json:"only_named,omitzero"`
		Rule      chap.Rule      `json:"rule,omitzero"`
		Deadline  time.Time      `json:"deadline"`
		Key       string         `json:"idempotency_key"`
	}{
		id, h.action.canonical, c.Reviewers, len(c.Reviewers) > 0, c.Rule,
		deadline.UTC().Truncate(time.Millisecond), h.idempotencyKey(fmt.Sprint("round ", round), id),
	}, nil)
	if isRefusal(err) { // the other gate's deadline was not the same
		if task, _ := c.Client.Task(ctx, id); task != nil && task.Review != nil && task.Review.Round >= round {
			return nil
		}
	}
	return err
}

// idempotencyKey is keyed, since it goes into the log and the gate's target may hold a secret.
func (h *Held) idempotencyKey(step, taskID string) string {
	mac := hmac.New(sha256.New, h.gate.config.Client.Key.Key.Seed())
	mac.Write([]byte(hash("chapd gate", h.key, step, taskID)))
	return hex.EncodeToString(mac.Sum(nil))
}

// lapsed reports whether a task was approved too long before this call was made.
func (h *Held) lapsed(task *chap.TaskView) bool {
	if task.Review == nil || len(task.Review.Decisions) == 0 {
		return false
	}
	approved, err := time.Parse(time.RFC3339, task.Review.Decisions[len(task.Review.Decisions)-1].TS)
	return err != nil || h.since.Sub(approved) > h.gate.config.Timeout
}

func isRefusal(err error) bool { return errors.As(err, new(*client.Refusal)) }
