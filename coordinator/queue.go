package coordinator

import (
	"slices"
	"sync"
	"time"
)

const (
	maxQueueCalls = 1024
	maxQueueBytes = 24 << 20
	maxBatchCalls = 256
	maxBatchBytes = 1 << 20
)

// A queue holds the jobs that wait for a lane, in order of arrival.
type queue struct {
	mu     sync.Mutex
	jobs   []*Job
	bytes  int
	closed bool
	// paused holds workspaces that somebody else has locked, and when to try them again.
	paused map[string]time.Time
	wake   chan struct{}
}

func newQueue() *queue {
	return &queue{paused: map[string]time.Time{}, wake: make(chan struct{}, 1)}
}

// add reports whether there was room. A locked workspace may fill only half of
// the queue, so that it cannot shut the others out.
func (q *queue) add(j *Job) bool {
	q.mu.Lock()
	share := 1
	if _, locked := q.paused[j.call.Workspace]; locked {
		share = 2
	}
	room := !q.closed && len(q.jobs) < maxQueueCalls/share && q.bytes < maxQueueBytes/share
	if room {
		q.jobs = append(q.jobs, j)
		q.bytes += len(j.call.Envelope)
	}
	q.mu.Unlock()
	signal(q.wake)
	return room
}

// putBack returns jobs to the front.
func (q *queue) putBack(jobs []*Job) {
	if len(jobs) == 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.jobs = slices.Insert(q.jobs, 0, jobs...)
	for _, j := range jobs {
		q.bytes += len(j.call.Envelope)
	}
}

// remove takes out the jobs of a workspace.
func (q *queue) remove(workspace string) (removed []*Job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.jobs = slices.DeleteFunc(q.jobs, func(j *Job) bool {
		if j.call.Workspace != workspace {
			return false
		}
		removed = append(removed, j)
		q.bytes -= len(j.call.Envelope)
		return true
	})
	return removed
}

func (q *queue) pause(workspace string, pause time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.paused[workspace] = time.Now().Add(pause)
}

// take returns all the jobs that are waiting and fit in a batch. It waits for
// one, and returns nil once the queue is closed and empty.
func (q *queue) take() []*Job {
	for {
		batch, left, closed := q.takeReady(nil, func(string) bool { return true })
		switch {
		case len(batch) > 0 || (closed && left == 0):
			return batch
		case left == 0:
			<-q.wake
		default:
			select {
			case <-q.wake:
			case <-time.After(lockedPause):
			}
		}
	}
}

// takeReady adds to a batch the jobs of the wanted workspaces that are waiting and fit.
func (q *queue) takeReady(batch []*Job, wanted func(workspace string) bool) (_ []*Job, left int, closed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now, bytes, full := time.Now(), 0, false
	fill := func(j *Job, count int) {
		bytes += len(j.call.Envelope)
		full = j.alone || count == maxBatchCalls || bytes >= maxBatchBytes
	}
	for i, j := range batch {
		fill(j, i+1)
	}
	for workspace, until := range q.paused {
		if now.Sub(until) > time.Second {
			delete(q.paused, workspace)
		}
	}
	q.jobs = slices.DeleteFunc(q.jobs, func(j *Job) bool {
		if full || !wanted(j.call.Workspace) || now.Before(q.paused[j.call.Workspace]) {
			return false
		}
		if j.alone && len(batch) > 0 {
			full = true
			return false
		}
		batch = append(batch, j)
		fill(j, len(batch))
		q.bytes -= len(j.call.Envelope)
		return true
	})
	return batch, len(q.jobs), q.closed
}

func (q *queue) depth() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.jobs)
}

func (q *queue) close() {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	signal(q.wake)
}

// signal leaves a token in a channel of capacity 1.
func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
