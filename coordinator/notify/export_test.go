package notify

import (
	"context"
	"errors"
	"sync"
	"time"
)

// Inert is for tests.
var Inert = inert

// SetTimes replaces the clock, the limit on one attempt and the length of a lease.
func (n *Notifier) SetTimes(now func() time.Time, timeout, lease time.Duration) {
	n.now, n.timeout, n.lease = now, timeout, lease
}

// Timeout returns the limit on one attempt.
func (n *Notifier) Timeout() time.Duration { return n.timeout }

// Follow makes the notices of every log, and sends none.
func (n *Notifier) Follow(ctx context.Context) error { return n.follow(ctx) }

// Step does what [Notifier.Run] would do, until no queue is ready.
func (n *Notifier) Step(ctx context.Context) error {
	if err := n.follow(ctx); err != nil {
		return err
	}
	for range 1000 {
		ready, err := n.store.ReadyQueues(ctx, n.ids, n.now(), 1)
		if err != nil || len(ready) == 0 {
			return err
		}
		var running sync.WaitGroup
		err = n.dispatch(ctx, &running)
		if running.Wait(); err != nil {
			return err
		}
	}
	return errors.New("a queue is always ready")
}
