package store

import (
	"context"
	"slices"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/log"
)

// A CachedState is a [State] for one piece of work, in one goroutine. It fetches a record
// once, and with an entry as many as fit in a page of those that will be wanted next.
type CachedState struct {
	State
	// Upcoming, if set, lists the entries that are likely to be asked for, in that order.
	Upcoming func() []int64

	records map[rules.Key][]byte
	entries map[int64]log.Entry
}

// CachedState returns the state of a workspace. Its methods use ctx.
func (s *Store) CachedState(ctx context.Context, workspace string) *CachedState {
	return &CachedState{State: s.State(ctx, workspace), records: map[rules.Key][]byte{}, entries: map[int64]log.Entry{}}
}

// Tasks is [Store.Records] for some of the workspace's tasks.
func (s State) Tasks(ids []string) ([]rules.Record, error) {
	return records(s.ctx, s.db, mapped(ids, func(id string) Key { return Key{s.workspace, TaskKey(id)} }))
}

// TaskKey returns the key of a task's record.
func TaskKey(id string) rules.Key { return rules.Key{Kind: rules.KindTask, ID: id} }

// KeepTasks fetches tasks in one query. No others are kept, since a search may pass over any number.
func (c *CachedState) KeepTasks(ids []string) error {
	tasks, err := c.Tasks(slices.Compact(slices.Sorted(slices.Values(ids))))
	for _, task := range tasks {
		c.records[task.Key] = task.Data
	}
	return err
}

// Record implements [rules.State].
func (c *CachedState) Record(key rules.Key) ([]byte, error) {
	if data, ok := c.records[key]; ok {
		return data, nil
	}
	data, err := c.State.Record(key)
	if err == nil && key.Kind != rules.KindTask {
		c.records[key] = data
	}
	return data, err
}

// Entry implements [rules.State].
func (c *CachedState) Entry(seq int64) (log.Entry, error) {
	if _, ok := c.entries[seq]; !ok && c.Upcoming != nil && slices.Contains(c.Upcoming(), seq) {
		seqs := c.Upcoming()
		page, err := some(c.ctx, c.db, c.workspace, seqs[slices.Index(seqs, seq):])
		if err != nil {
			return log.Entry{}, err
		}
		clear(c.entries)
		for _, e := range page {
			c.entries[e.Seq] = e
		}
	}
	if e, ok := c.entries[seq]; ok {
		return e, nil
	}
	return c.State.Entry(seq)
}
