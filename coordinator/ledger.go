package coordinator

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/internal/database"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/proof"
)

// itemCost is about what a cached value costs beyond its bytes.
const itemCost = 160

// A ledger is one workspace within a batch: a [rules.State] that lays the
// batch's changes over what the lane remembers, over what is stored.
type ledger struct {
	stored
	batch *batch
	// base is the head before the batch, and head the one after its calls so far.
	base    head
	head    rules.Head
	tree    *proof.Tree
	entries []log.Entry
	changed map[rules.Key]rules.Record
	// busy is set if somebody else holds the head row, and frozen if the log may not grow.
	busy   bool
	frozen error
}

type cachedList struct {
	query   string
	records []rules.Record
}

// noting passes an error on, and fails the whole batch if it is the database's.
func (w *ledger) noting(err error) error {
	if w.batch.fault == nil && (database.Code(err) != "" || database.Unreachable(err)) {
		w.batch.fault = err
	}
	return err
}

func (w *ledger) remember(key rules.Key, data []byte) {
	w.batch.lane.records.Put(recordKey{w.base.epoch, key}, data, len(key.ID)+len(data)+itemCost)
}

func (w *ledger) Record(key rules.Key) ([]byte, error) {
	if record, ok := w.changed[key]; ok {
		return record.Data, nil
	}
	if data, ok := w.batch.lane.records.Get(recordKey{w.base.epoch, key}); ok {
		return data, nil
	}
	data, err := w.stored.Record(key)
	if err == nil {
		w.remember(key, data)
	}
	return data, w.noting(err)
}

func (w *ledger) List(kind string, states []string, limit int) ([]rules.Record, error) {
	var fresh []rules.Record
	for _, record := range w.changed {
		if record.Kind == kind {
			fresh = append(fresh, record)
		}
	}
	// Each changed record may take a stored one out of the list.
	old, err := w.storedList(kind, states, limit+len(fresh))
	records := slices.Concat(
		slices.DeleteFunc(slices.Clone(old), func(r rules.Record) bool { return w.changed[r.Key].Data != nil }),
		slices.DeleteFunc(fresh, func(r rules.Record) bool { return !slices.Contains(states, r.State) }))
	slices.SortFunc(records, func(a, b rules.Record) int { return cmp.Compare(a.Created, b.Created) })
	return records[:min(limit, len(records))], w.noting(err)
}

func (w *ledger) storedList(kind string, states []string, limit int) ([]rules.Record, error) {
	lists, key, query := w.batch.lane.lists, recordKey{w.base.epoch, rules.Key{Kind: kind}}, fmt.Sprint(states, limit)
	if list, _ := lists.Get(key); list.query == query {
		return list.records, nil
	}
	records, err := w.stored.List(kind, states, limit)
	if err == nil {
		cost := itemCost
		for _, record := range records {
			cost += len(record.Data) + itemCost
		}
		lists.Put(key, cachedList{query, records}, cost)
	}
	return records, err
}

func (w *ledger) Entry(seq int64) (log.Entry, error) {
	if i := seq - w.base.Size; 0 <= i && i < int64(len(w.entries)) {
		return w.entries[i], nil
	}
	entry, err := w.stored.Entry(seq)
	return entry, w.noting(err)
}

// apply runs one call, and takes on its changes.
func (w *ledger) apply(call *rules.Call, now time.Time) (rules.Outcome, error) {
	if w.frozen != nil {
		return rules.Outcome{}, w.frozen
	}
	outcome, err := applySafely(w, w.head, call, now)
	if err != nil || outcome.Entry == nil {
		return outcome, err
	}
	if w.tree == nil {
		tree, err := w.base.tree()
		if err != nil {
			return rules.Outcome{}, err
		}
		w.tree, w.changed = &tree, map[rules.Key]rules.Record{}
	}
	entry := *outcome.Entry
	w.head, w.entries = outcome.Head, append(w.entries, entry)
	w.batch.change.addEntry(w.workspace, entry, w.tree.Append(nil, entry, w.head.Link), call.Method, call.From, outcome.TaskID)
	for _, record := range outcome.Records {
		w.changed[record.Key] = record
	}
	return outcome, nil
}

// final returns the head as it is once the batch has committed.
func (w *ledger) final() head {
	h := w.base
	if len(w.entries) > 0 {
		h.Head, h.edge, h.batch = w.head, w.tree.Edge(), w.batch.change.id
	}
	return h
}

// commit makes the batch's changes known to the lane and to whoever waits for them.
func (w *ledger) commit() {
	l := w.batch.lane
	l.heads.Put(w.workspace, w.final(), 1)
	for key, record := range w.changed {
		w.remember(key, record.Data)
		l.lists.Delete(recordKey{w.base.epoch, rules.Key{Kind: key.Kind}})
	}
	if len(w.entries) > 0 {
		l.watcher.appended(w.workspace, w.base.Size, w.head.Size, w.changed)
	}
}
