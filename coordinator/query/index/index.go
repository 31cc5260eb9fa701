// Package index keeps the search index: each task's rounds of review, and the words by which it is found.
//
// The index follows the log, so a commit does no work for it. A search first brings it up to the
// head, and so sees every write that was acknowledged before the search began.
package index

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/chapd/chapd/coordinator/internal/follow"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/internal/repeat"
)

const (
	stepLimit    = time.Minute
	pollInterval = time.Second
	// While the server has committed within busyWindow, a step that no search
	// waits for is followed by a rest of busyRest times its own length.
	busyWindow = 100 * time.Millisecond
	busyRest   = 12
	// catchUpLimit is how long a search waits for the index.
	catchUpLimit = 20 * time.Second
)

// An Index is safe for concurrent use, also by several servers.
type Index struct {
	store *store.Store
	// Steps and searches each get at most half of the processors, and take turns in order of arrival.
	stepping, searching *semaphore.Weighted
	steps               singleflight.Group
	lastCommit          atomic.Int64
}

// New returns the index of a store.
func New(s *store.Store) *Index {
	slots := int64(min(max(runtime.GOMAXPROCS(0)/2, 1), 3))
	return &Index{store: s, stepping: semaphore.NewWeighted(slots), searching: semaphore.NewWeighted(slots)}
}

// Committed tells the index that the server is writing, so that it gives way.
func (x *Index) Committed() { x.lastCommit.Store(time.Now().UnixNano()) }

// Run follows every log until ctx ends.
func (x *Index) Run(ctx context.Context) {
	repeat.Every(ctx, pollInterval, "indexing", x.follow)
}

// follow takes steps until no log is far ahead, and gives way to writes.
func (x *Index) follow(ctx context.Context) error {
	return follow.Logs(ctx, x.store, x.store.Unindexed, func(ctx context.Context, c store.Cursor) (int64, error) {
		start := time.Now()
		c, err := x.step(ctx, c.Workspace)
		if time.Since(time.Unix(0, x.lastCommit.Load())) < busyWindow {
			repeat.Sleep(ctx, min(busyRest*time.Since(start), time.Minute))
		}
		return c.Next, err
	})
}

// CatchUp returns once the index holds every entry that the log has now. If that takes long, as it
// may just after an upgrade or an import, the error is [errs.Overloaded]: a part must not pass for the whole.
func (x *Index) CatchUp(ctx context.Context, workspace string) (size int64, _ error) {
	cursor, err := x.store.IndexCursor(ctx, workspace)
	size = cursor.Size
	for start := time.Now(); err == nil && cursor.Next < min(size, cursor.Size); {
		if time.Since(start) > catchUpLimit {
			return 0, errs.New(errs.Overloaded, "the search index holds %d%% of this log so far: ask again",
				100*cursor.Next/size)
		}
		cursor, err = x.step(ctx, workspace)
	}
	return size, err
}

// step indexes some more of a log, or joins the step that is under way, and returns the cursor after it.
func (x *Index) step(ctx context.Context, workspace string) (store.Cursor, error) {
	done := x.steps.DoChan(workspace, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stepLimit)
		defer cancel()
		if err := x.stepping.Acquire(ctx, 1); err != nil {
			return store.Cursor{}, errs.Overloaded
		}
		defer x.stepping.Release(1)
		return x.advance(ctx, workspace)
	})
	select {
	case step := <-done:
		return step.Val.(store.Cursor), step.Err
	case <-ctx.Done():
		return store.Cursor{}, ctx.Err()
	}
}

func (x *Index) advance(ctx context.Context, workspace string) (store.Cursor, error) {
	step, err := x.prepare(ctx, workspace)
	cursor := step.From
	if err != nil || cursor.Next >= cursor.Size {
		return cursor, err
	}
	saved, err := x.store.SaveIndexStep(ctx, workspace, step)
	if saved {
		cursor.Next = step.Next
	} else {
		repeat.Sleep(ctx, 10*time.Millisecond) // another server or an erasure came first
	}
	return cursor, err
}

// prepare reads the next entries, and works out what they add to the index.
func (x *Index) prepare(ctx context.Context, workspace string) (step store.IndexStep, err error) {
	ctx, cancel := x.store.WithDeadline(ctx)
	defer cancel()
	if step.From, err = x.store.IndexCursor(ctx, workspace); err != nil {
		return step, err
	}
	entries, next, err := follow.Read(ctx, x.store, step.From)
	if err != nil {
		return step, err
	}
	step.Next = next
	var calls []*call
	var taskIDs []string
	for _, e := range entries {
		step.Arrived = e.Arrived
		if c, ok := callOf(e); ok {
			calls, taskIDs = append(calls, c), append(taskIDs, c.changed)
		}
	}
	slices.Sort(taskIDs)
	latest, err := x.Latest(ctx, workspace, slices.Compact(taskIDs))
	if err != nil {
		return step, err
	}
	b := newBuilder(workspace, latest)
	for _, c := range calls {
		b.add(c)
	}
	step.Rounds, step.Keys, err = b.rows()
	return step, err
}

// Latest returns the latest round of each task that the index has, in the order given.
func (x *Index) Latest(ctx context.Context, workspace string, taskIDs []string) ([]*Round, error) {
	if len(taskIDs) == 0 {
		return nil, nil
	}
	return decodeRounds(x.store.LatestRounds(ctx, workspace, taskIDs))
}

func decodeRounds(stored [][]byte, err error) ([]*Round, error) {
	rounds := make([]*Round, len(stored))
	for i, data := range stored {
		rounds[i] = new(Round)
		err = errors.Join(err, json.Unmarshal(data, rounds[i]))
	}
	return rounds, err
}
