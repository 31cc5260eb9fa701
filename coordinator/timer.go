package coordinator

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/repeat"
)

const (
	timerInterval = 250 * time.Millisecond
	maxTimers     = 200 // in a round
	// Timers in flight, in a shard and in one workspace.
	timerSlots = 64
	timerShare = 8
)

// timers sends the calls of one shard's records that are due: [rules.Timer] gives the call for each
// kind of record. Every server does so, and the rules accept only the first call.
type timers struct {
	store   *store.Store
	shard   int
	now     func() time.Time
	write   func(*rules.Call) error
	slots   *semaphore.Weighted
	sending sync.WaitGroup
	// busy holds the workspaces whose timers are being sent, or that could not be written to just now.
	busy sync.Map
}

func (c *Coordinator) newTimers(shard int) *timers {
	slots := semaphore.NewWeighted(timerSlots)
	return &timers{store: c.store, shard: shard, now: c.config.Now, write: c.writeOnce, slots: slots}
}

func (t *timers) run(ctx context.Context) {
	repeat.Every(ctx, timerInterval, "sending timers", t.round)
	t.sending.Wait()
}

// round starts on what is due and waits for none of it, so that a workspace
// which is locked or frozen holds up no other.
func (t *timers) round(ctx context.Context) error {
	var busy []string
	for workspace := range t.busy.Range {
		busy = append(busy, workspace.(string))
	}
	due, err := t.store.Due(ctx, t.shard, t.now(), busy, maxTimers)
	for workspace, records := range due {
		t.busy.Store(workspace, true)
		t.sending.Go(func() {
			defer t.busy.Delete(workspace)
			t.sendAll(ctx, workspace, records)
		})
	}
	return err
}

// sendAll stops at the first fault. What it did not send is still due.
func (t *timers) sendAll(ctx context.Context, workspace string, records []rules.Record) {
	sending, untilFault := errgroup.WithContext(ctx)
	sending.SetLimit(timerShare)
	for _, record := range records {
		sending.Go(func() error { return t.send(untilFault, workspace, record) })
	}
	if err := sending.Wait(); err != nil && ctx.Err() == nil {
		slog.Warn("a timer was not sent; trying again", "workspace", workspace, "error", err)
		repeat.Sleep(ctx, t.store.Timeout())
	}
}

func (t *timers) send(ctx context.Context, workspace string, record rules.Record) error {
	if err := t.slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer t.slots.Release(1)
	ctx, cancel := t.store.WithDeadline(ctx)
	defer cancel()
	call, err := rules.Timer(t.store.State(ctx, workspace), workspace, record)
	if err != nil {
		return err
	}
	return t.write(call)
}
