package gate

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/sourcegraph/jsonrpc2"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/repeat"
	"github.com/chapd/chapd/rpc/client"
)

const (
	maxWaiting = 256
	// grace is how long a caller waits for a request that should not be cut short.
	grace = 2 * time.Second
	// stepLimit bounds the checking and claiming of an approval, and retryPause spaces the attempts.
	stepLimit  = 8 * time.Second
	retryPause = 200 * time.Millisecond
)

// A Pending says that a call did not run because its review is still open.
type Pending struct {
	TaskID string
	// Link opens the review in the desk.
	Link string
}

func (p *Pending) Error() string {
	return fmt.Sprintf("Pending approval: this call waits for a person, who can review it at %s . "+
		"Make exactly the same call again to go on waiting: it runs once, when it is approved. "+
		"Do not change the arguments, or do the same thing in another way.", p.Link)
}

// Resume waits for the review, until [Config.Hold] has passed since the call was made. If the call
// may run, Resume calls tool once, after the receipt is on disk, and returns its error, which is
// reported as the outcome of an approval. Otherwise it returns a [*Denial], or a [*Pending] if
// the time is up or ctx has ended. Of equal calls that share a review, only one runs.
func (h *Held) Resume(ctx context.Context, tool Tool) error {
	return h.pendingReceipt(ctx, h.resume(ctx, h.gate.config.Hold, tool))
}

// Await is like [Held.Resume], but waits for as long as the review is open, or until ctx ends.
func (h *Held) Await(ctx context.Context, tool Tool) error {
	err := h.resume(ctx, h.gate.config.Timeout, tool)
	if h.isPending(err) && ctx.Err() == nil {
		return h.withdraw(h.timedOut())
	}
	return h.pendingReceipt(ctx, err)
}

// ErrWithdrawn is the cause with which to cancel a context in order to withdraw its review,
// unless an equal call still waits for that. Any other cause leaves the review open.
var ErrWithdrawn = errors.New("the caller withdrew it")

// isPending is false for a tool's error, though the tool may have a gate of its own.
func (h *Held) isPending(err error) bool {
	pending, ok := errors.AsType[*Pending](err)
	return ok && pending.TaskID == h.TaskID
}

// pendingReceipt records the end of a wait that came to no decision.
func (h *Held) pendingReceipt(ctx context.Context, err error) error {
	if !h.isPending(err) {
		return err
	}
	if cause := context.Cause(ctx); h.withdraws || errors.Is(cause, ErrWithdrawn) {
		return h.withdraw(cancelled(cause))
	}
	_, _ = h.gate.receipt(h.action, false, reasonPending) // the review stands without it
	return err
}

func (h *Held) resume(ctx context.Context, limit time.Duration, tool Tool) error {
	g := h.gate
	if h.TaskID == "" {
		if _, err := g.receipt(h.action, true, reasonPermitted); err != nil {
			return noEvidence(err)
		}
		return tool(ctx, Grant{Arguments: h.action.arguments})
	}
	pending := &Pending{h.TaskID, g.config.Client.DeskLink(h.TaskID)}
	select {
	case g.waiting <- struct{}{}:
		defer func() { <-g.waiting }()
	default:
		return g.deny(h.action, denied(reasonUnavailable, "%d calls wait for review, which is the limit", maxWaiting))
	}
	waiters := g.folder.waitLock(h.key)
	defer waiters.Close()
	if err := waiters.RLock(); err != nil {
		return g.deny(h.action, noEvidence(err))
	}

	waiting, stop := context.WithDeadline(ctx, h.since.Add(limit))
	defer stop()
	for ctx.Err() == nil {
		spent, err := h.try(ctx, waiting)
		if isPermanent(err) {
			err = denied(reasonUnavailable, "reading task %s: %w", h.TaskID, err)
		}
		if denial, ok := errors.AsType[*Denial](err); ok {
			return h.deny(denial)
		} else if err == nil {
			return spent.run(ctx, tool)
		} else if waiting.Err() != nil {
			break
		}
		repeat.Sleep(waiting, retryPause)
	}
	return pending
}

// try waits for a decision and spends the approval. After an error that is
// no [*Denial] nothing is lost, and it can be tried again.
func (h *Held) try(ctx, waiting context.Context) (*spending, error) {
	task, err := h.decision(ctx, waiting)
	if client.HasStatus(err, http.StatusNotFound) {
		return nil, ended(reasonUnavailable, "the coordinator no longer has its review, task %s", h.TaskID)
	} else if err != nil {
		return nil, err
	}
	switch {
	case task.Review != nil && task.Review.Outcome == chap.ReviewExpired:
		return nil, h.timedOut()
	case task.State != chap.StateCompleted, task.Review != nil && task.Review.Outcome == chap.ReviewWithdrawn:
		// The server's word is enough for a no.
		_, err := new(client.Draft).Outcome(task)
		return nil, ended(reasonRejected, "%w", err)
	case task.ErasedAt != "":
		return nil, ended(reasonRejected, "task %s was erased", h.TaskID)
	case h.lapsed(task):
		return nil, ended(reasonTimeout, "task %s was approved more than %v ago. To ask again, make the call again",
			h.TaskID, h.gate.config.Timeout)
	}
	approved, err := h.confirm(ctx, task)
	if err != nil {
		return nil, err
	}
	return h.spend(ctx, waiting, approved)
}

// decision returns the task once it is decided. It looks once even if the wait is over.
func (h *Held) decision(ctx, waiting context.Context) (*chap.TaskView, error) {
	c := h.gate.config.Client
	looking, stop := context.WithTimeout(ctx, stepLimit)
	defer stop()
	task, err := c.Task(looking, h.TaskID)
	if err != nil || !task.Undecided() {
		return task, err
	}
	// The coordinator does not expire a review that the workspace's mode opened, nor any under rules 1.
	overdue := h.deadline(task).Add(grace)
	if time.Now().After(overdue) {
		h.sendWithdrawal()
		return nil, h.timedOut()
	}
	waiting, stop = context.WithDeadline(waiting, overdue)
	defer stop()
	return c.Wait(waiting, h.TaskID)
}

func (h *Held) deadline(task *chap.TaskView) time.Time {
	if task.Review != nil {
		if deadline, err := time.Parse(time.RFC3339, task.Review.Deadline); err == nil {
			return deadline
		}
		if requested, err := time.Parse(time.RFC3339, task.Review.RequestedAt); err == nil {
			return requested.Add(h.gate.config.Timeout)
		}
	}
	return h.since.Add(h.gate.config.Timeout)
}

// isPermanent reports an error that waiting will not cure, such as a revoked token.
func isPermanent(err error) bool {
	if errors.As(err, new(*Denial)) {
		return false // it says so itself
	}
	if failure, ok := errors.AsType[*client.HTTPError](err); ok {
		return failure.Status < 500 && failure.Status != http.StatusTooManyRequests
	}
	return isRefusal(err) && !client.Refused(err, jsonrpc2.CodeInternalError)
}

func (h *Held) timedOut() *Denial {
	return ended(reasonTimeout, "no decision came before the deadline of task %s", h.TaskID)
}

// deny tells of a denial. If that ends the review, the next equal call opens a new one.
func (h *Held) deny(denial *Denial) error {
	if denial.final {
		if err := h.forget(); err != nil {
			h.gate.config.Logger.Warn("the next equal call will be told the same", "task", h.TaskID, "error", err)
		}
	}
	return h.gate.deny(h.action, denial)
}

func (h *Held) forget() error {
	f := h.gate.folder
	if state, err := f.readState(h.key); err != nil || state.Task != h.TaskID {
		return err
	}
	ctx, stop := context.WithTimeout(context.Background(), grace)
	defer stop()
	lock := f.callLock(h.key)
	defer lock.Close()
	if _, err := lock.TryLockContext(ctx, lockPause); err != nil {
		return err
	}
	if state, err := f.readState(h.key); err != nil || state.Task != h.TaskID {
		return err
	}
	return f.writeState(h.key, callState{Previous: h.TaskID})
}

// withdraw ends the review, unless an equal call still waits for it.
func (h *Held) withdraw(denial *Denial) error {
	waiters := h.gate.folder.waitLock(h.key)
	last, _ := waiters.TryLock()
	_ = waiters.Close()
	denial.final = last
	err := h.deny(denial)
	if last {
		h.sendWithdrawal()
	}
	return err
}

func (h *Held) sendWithdrawal() {
	h.gate.send("withdraw the review", h.TaskID, func(ctx context.Context) error {
		return h.gate.config.Client.Withdraw(ctx, h.TaskID)
	})
}

// withGrace returns a context that ends a little after ctx. A write that is cut
// short may still take effect, and then nobody would undo it.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return longer, func() { stop(); cancel() }
}

// send tells the coordinator something that no answer to the agent depends on.
// If that takes long it goes on in the background, until the gate closes.
func (g *Gate) send(what, taskID string, write func(context.Context) error) {
	done := make(chan struct{})
	g.background.Go(func() {
		defer close(done)
		if err := write(g.open); err != nil {
			g.config.Logger.Warn("could not "+what, "task", taskID, "error", err)
		}
	})
	select {
	case <-done:
	case <-time.After(grace):
	}
}
