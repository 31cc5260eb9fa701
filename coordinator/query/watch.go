package query

import (
	"context"
	"sync"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
)

const (
	pollInterval = 150 * time.Millisecond
	// ownCommitLag is how long a lane may take to tell of a commit that a poll has seen.
	ownCommitLag = 15 * time.Millisecond
)

// anyEntry is the topic of those who wait for the log to grow. Other topics are task ids.
const anyEntry = ""

// A watcher wakes those who wait, and none of them holds a connection. It hears
// of this server's commits from the lanes, and of other servers' by polling the
// heads: NOTIFY would serialise commits, and does not pass through a pooler.
type watcher struct {
	mu         sync.Mutex
	workspaces map[string]*watched
}

type watched struct {
	// size is how much of the log the waiters have been told of.
	size int64
	// This server alone took the log from ownFrom to ownTo.
	ownFrom, ownTo int64
	topics         map[string]map[chan struct{}]bool
}

// told notes that the waiters know of the log up to size, and so of this
// server's commits that follow it.
func (w *watched) told(size int64) {
	if w.size = max(w.size, size); w.size >= w.ownFrom {
		w.size = max(w.size, w.ownTo)
	}
}

func (w *watched) wake(topic string) {
	for waiter := range w.topics[topic] {
		select {
		case waiter <- struct{}{}:
		default:
		}
	}
}

// subscribe returns a channel that gets a token whenever the topic may have
// changed. Subscribe first and then read, or a change between the two is lost.
func (w *watcher) subscribe(workspace, topic string) (_ <-chan struct{}, cancel func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.workspaces[workspace] == nil {
		w.workspaces[workspace] = &watched{size: -1, topics: map[string]map[chan struct{}]bool{}}
	}
	topics, waiter := w.workspaces[workspace].topics, make(chan struct{}, 1)
	if topics[topic] == nil {
		topics[topic] = map[chan struct{}]bool{}
	}
	topics[topic][waiter] = true
	return waiter, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if delete(topics[topic], waiter); len(topics[topic]) == 0 {
			delete(topics, topic)
		}
		if len(topics) == 0 {
			delete(w.workspaces, workspace)
		}
	}
}

// with calls use if anybody waits on the workspace.
func (w *watcher) with(workspace string, use func(*watched)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if watched := w.workspaces[workspace]; watched != nil {
		use(watched)
	}
}

// Committed tells of a commit by this server, which took the log from one size to another.
func (r *Reader) Committed(workspace string, from, to int64, changed map[rules.Key]rules.Record) {
	r.index.Committed()
	r.watcher.with(workspace, func(watched *watched) {
		if watched.ownTo != from {
			watched.ownFrom = from
		}
		watched.ownTo = to
		watched.told(watched.size)
		watched.wake(anyEntry)
		for key := range changed {
			if key.Kind == rules.KindTask {
				watched.wake(key.ID)
			}
		}
	})
}

// poll costs one query, and a second if another server has appended.
func (r *Reader) poll(ctx context.Context) error {
	ctx, cancel := r.store.WithDeadline(ctx)
	defer cancel()
	sizes, failure := r.watchedSizes(ctx) // after an error, those of the other shards
	time.Sleep(ownCommitLag)
	w := &r.watcher
	var keys []store.Key
	for id, size := range sizes {
		w.with(id, func(watched *watched) {
			if size > watched.size {
				for topic := range watched.topics {
					keys = append(keys, store.Key{Workspace: id, Key: store.TaskKey(topic)})
				}
			}
		})
	}
	found, err := r.store.Records(ctx, keys)
	if err != nil {
		return err
	}
	for i, task := range found {
		w.with(keys[i].Workspace, func(watched *watched) {
			watched.told(sizes[keys[i].Workspace])
			// A paused task's review may have expired, and anyEntry, which is no task, has no state.
			if task.State != chap.StateReviewRequested {
				watched.wake(task.ID)
			}
		})
	}
	return failure
}

func (r *Reader) watchedSizes(ctx context.Context) (map[string]int64, error) {
	r.watcher.mu.Lock()
	known := map[string]int64{}
	for id, watched := range r.watcher.workspaces {
		known[id] = watched.size
	}
	r.watcher.mu.Unlock()
	if len(known) == 0 {
		return nil, nil
	}
	sizes, err := r.store.Sizes(ctx, known)
	for id, size := range sizes {
		if size < known[id] { // a failover took the log back
			r.watcher.with(id, func(w *watched) { *w = watched{size: -1, topics: w.topics} })
		}
	}
	return sizes, err
}

// Watch returns a channel that gets a token whenever the workspace's log may
// have grown, on any server.
func (r *Reader) Watch(workspace string) (_ <-chan struct{}, cancel func()) {
	return r.watcher.subscribe(workspace, anyEntry)
}

// AwaitTask reads a task until it is decided, or once more when giveUp is closed.
func (r *Reader) AwaitTask(workspace, id string, read func() (*chap.TaskView, error), giveUp <-chan struct{},
) (*chap.TaskView, error) {
	changed, cancel := r.watcher.subscribe(workspace, id)
	defer cancel()
	for {
		if task, err := read(); err != nil || !task.Undecided() {
			return task, err
		}
		select {
		case <-changed:
		case <-giveUp:
			return read()
		}
	}
}
