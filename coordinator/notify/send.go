package notify

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/repeat"
)

const (
	// A destination is sent from this many queues at once.
	webhookQueues = 64
	mailQueues    = 4
	slackQueues   = 1
	// turnTime is how long a webhook's queue may go on before others have their turn.
	turnTime = 100 * time.Millisecond
	// stopGrace lets a message that is on its way when the server stops arrive, and be noted.
	stopGrace     = 2 * time.Second
	maxBackoff    = 5 * time.Minute
	maxRetryAfter = 24 * time.Hour

	// How often a notice is tried if the destination blames it, or may be failing because of it.
	triesIfRejected = 3
	triesIfSuspect  = 20
)

// A refusal is a destination's answer that is not success. After any other error, sending is tried for good.
type refusal struct {
	error
	// tries is how many such answers set the notice aside, or 0 if the notice is not to blame.
	tries      int
	retryAfter time.Duration
	gone       bool
}

// dispatch starts to send from the queues that are ready, as far as their destinations have room.
func (n *Notifier) dispatch(ctx context.Context, running *sync.WaitGroup) error {
	ready, cancel := n.store.WithDeadline(ctx)
	defer cancel()
	queues, err := n.store.ReadyQueues(ready, n.ids, n.now(), webhookQueues)
	for _, q := range queues {
		d := n.destination(q.Destination)
		if len(d.sending) == cap(d.sending) {
			continue
		}
		if err := n.store.LeaseQueue(ready, &q, n.now(), n.now().Add(n.lease)); errors.Is(err, store.ErrLeaseLost) {
			continue
		} else if err != nil {
			return err
		}
		d.sending <- struct{}{}
		running.Go(func() {
			n.serve(ctx, d, q)
			<-d.sending
			n.wakeSender()
		})
	}
	return err
}

// serve takes one turn at a leased queue, and gives it back.
func (n *Notifier) serve(server context.Context, d *destination, q store.Queue) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(server))
	defer context.AfterFunc(server, func() { time.AfterFunc(stopGrace, cancel) })()
	go func(q store.Queue) {
		defer cancel() // another server may be sending by now
		for repeat.Sleep(ctx, n.lease/3) && n.renew(ctx, q) == nil {
		}
	}(q)
	send := n.sendMessage
	if d.webhook != nil {
		send = n.sendEvents
	}
	q.NotUntil = n.now()
	failed, err := send(ctx, d, &q)
	interrupted := ctx.Err() != nil
	cancel()

	ending, stop := n.store.WithDeadline(context.WithoutCancel(server))
	defer stop()
	if err != nil && !interrupted {
		n.fail(ending, d, &q, failed, err)
	}
	_ = n.store.ReleaseQueue(ending, q) // if it fails, the lease runs out
}

func (n *Notifier) renew(ctx context.Context, q store.Queue) error {
	ctx, cancel := context.WithTimeout(ctx, n.lease/2)
	defer cancel()
	return n.store.RenewLease(ctx, q, n.now().Add(n.lease))
}

// sendEvents sends a webhook its events one by one. With an error it returns the one that failed.
func (n *Notifier) sendEvents(ctx context.Context, d *destination, q *store.Queue) ([]store.Notice, error) {
	start := time.Now()
	events, err := n.store.DueNotices(ctx, *q, n.now(), 100)
	for i, event := range events {
		if i > 0 && time.Since(start) > turnTime {
			break
		}
		post := func(ctx context.Context) error { return d.webhook.send(ctx, event.Body, n.now()) }
		if err := n.attempt(ctx, d, q, events[i:i+1], post); err != nil {
			return events[i : i+1], err
		}
	}
	return nil, err
}

// sendMessage sends all that is due as one message, and leaves what comes soon after it for a digest.
func (n *Notifier) sendMessage(ctx context.Context, d *destination, q *store.Queue) ([]store.Notice, error) {
	m, err := n.compose(ctx, d, *q)
	if err != nil || len(m.notices) == 0 {
		return nil, err
	}
	send := func(ctx context.Context) error { return d.channel.send(ctx, q.Recipient, m) }
	if err := n.attempt(ctx, d, q, m.notices, send); err != nil {
		return m.notices, err
	}
	q.NotUntil = n.now().Add(n.config.DigestInterval)
	return nil, nil
}

// attempt sends notices and notes that. A crash between the two sends them again.
func (n *Notifier) attempt(ctx context.Context, d *destination, q *store.Queue, notices []store.Notice,
	send func(context.Context) error,
) error {
	late := fmt.Errorf("it did not answer within %v", n.timeout)
	sending, cancel := context.WithTimeoutCause(ctx, n.timeout, late)
	defer cancel()
	if err := send(sending); err != nil {
		if sending.Err() != nil {
			return context.Cause(sending)
		}
		return err
	}
	n.metrics.sent.WithLabelValues(d.name).Inc()
	q.Failures, q.Rejections, q.Error = 0, 0, ""
	// Any failure is worth another try here, since giving up sends them again.
	return repeat.While(ctx, n.lease/3, store.Failed, func() error {
		return n.store.NoticesSent(ctx, q.Workspace, notices)
	})
}

// fail decides when a queue is tried again, and whether without the notices that failed.
func (n *Notifier) fail(ctx context.Context, d *destination, q *store.Queue, failed []store.Notice, cause error) {
	n.metrics.failures.WithLabelValues(d.name).Inc()
	answer, _ := errors.AsType[refusal](cause)
	q.Failures++
	pause := max(repeat.Backoff(q.Failures, maxBackoff), answer.retryAfter)
	q.NotUntil, q.Error = n.now().Add(pause), oneLine(cause.Error(), 300)
	if answer.tries > 0 {
		q.Rejections++
	}
	logger := slog.With("destination", d.name, "workspace", q.Workspace)
	if len(failed) > 0 {
		logger = logger.With("seq", failed[0].Seq)
	}
	var err error
	switch {
	case answer.gone:
		logger.Warn("a webhook says that it is gone, and gets nothing until chapd notices resend")
		err = n.store.PauseDestination(ctx, d.id, n.now(), true)
	case answer.tries > 0 && q.Rejections >= answer.tries:
		logger.Warn("a notice was set aside: see chapd notices list", "error", q.Error)
		err = n.store.SetNoticesAside(ctx, q.Workspace, failed, q.Error)
		q.NotUntil, q.Failures, q.Rejections, q.Error = n.now().Add(answer.retryAfter), 0, 0, ""
	default:
		logger.Warn("a notice was not delivered", "retry_in", pause, "error", q.Error)
		if answer.retryAfter > 0 {
			err = n.store.PauseDestination(ctx, d.id, n.now().Add(answer.retryAfter), false)
		}
	}
	if err != nil {
		logger.Warn("noting a notice's failure failed", "error", err)
	}
}
