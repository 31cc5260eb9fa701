package replay

import (
	"hash/maphash"
	"iter"
	"slices"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/internal/cache"
)

// recordsBudget bounds the bytes of the changed records, and half those of the cached ones.
const recordsBudget = 1 << 20

// records holds a workspace's records. A change waits in memory, so a task whose
// calls come close together is written, indexed and listed only once.
type records struct {
	spool *spool
	// changed holds the records that wait, places says where, and changedBytes is their cost.
	changed      []rules.Record
	places       map[rules.Key]int
	changedBytes int

	// The rest is by offset in the spool, which leaves the garbage collector no pointer to follow.
	index  map[fingerprint]int64
	seeds  [2]maphash.Seed
	lists  map[listName]*list
	cached *cache.Cache[int64, rules.Record]
}

func newRecords(spool *spool) records {
	return records{
		spool:  spool,
		places: map[rules.Key]int{},
		index:  map[fingerprint]int64{},
		seeds:  [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		lists:  map[listName]*list{},
		cached: cache.New[int64, rules.Record](recordsBudget),
	}
}

// A fingerprint stands for a record's key in the index, at a fraction of its
// size. The seeds are random, so no log can be made to hold two keys that collide.
type fingerprint [2]uint64

func (r *records) fingerprint(key rules.Key) fingerprint {
	return fingerprint{maphash.Comparable(r.seeds[0], key), maphash.Comparable(r.seeds[1], key)}
}

func cost(record rules.Record) int { return len(record.Data) + 200 }

func (r *records) put(record rules.Record) error {
	if place, ok := r.places[record.Key]; ok {
		r.changedBytes -= cost(r.changed[place])
		r.changed[place] = record
	} else {
		r.places[record.Key] = len(r.changed)
		r.changed = append(r.changed, record)
	}
	r.changedBytes += cost(record)
	if r.changedBytes > recordsBudget {
		return r.flush()
	}
	return nil
}

// flush writes the changed records, and brings the index and the lists up to date.
func (r *records) flush() error {
	for _, record := range r.changed {
		if err := r.write(record); err != nil {
			return err
		}
		delete(r.places, record.Key)
	}
	clear(r.changed)
	r.changed, r.changedBytes = r.changed[:0], 0
	return nil
}

func (r *records) write(record rules.Record) error {
	key := r.fingerprint(record.Key)
	if offset, ok := r.index[key]; ok {
		old, err := r.read(offset)
		if err != nil {
			return err
		}
		if old.State != "" {
			r.list(old.Kind, old.State).remove(item{old.Created, offset})
		}
	}
	offset, err := r.spool.write(record.Created,
		[]byte(record.Kind), []byte(record.ID), []byte(record.State), record.Data)
	if err != nil {
		return err
	}
	r.index[key] = offset
	if record.State != "" {
		r.list(record.Kind, record.State).add(item{record.Created, offset})
	}
	return nil
}

func (r *records) read(offset int64) (rules.Record, error) {
	if record, ok := r.cached.Get(offset); ok {
		return record, nil
	}
	var parts [4][]byte
	created, err := r.spool.read(offset, parts[:])
	if err != nil {
		return rules.Record{}, err
	}
	key := rules.Key{Kind: string(parts[0]), ID: string(parts[1])}
	record := rules.Record{Key: key, State: string(parts[2]), Created: created, Data: parts[3]}
	r.cached.Put(offset, record, cost(record))
	return record, nil
}

// Record implements [rules.State].
func (r *records) Record(key rules.Key) ([]byte, error) {
	if place, ok := r.places[key]; ok {
		return r.changed[place].Data, nil
	}
	offset, ok := r.index[r.fingerprint(key)]
	if !ok {
		return nil, nil
	}
	record, err := r.read(offset)
	return record.Data, err
}

// List implements [rules.State].
func (r *records) List(kind string, states []string, limit int) ([]rules.Record, error) {
	if err := r.flush(); err != nil {
		return nil, err
	}
	var items []item
	for _, state := range states {
		items = append(items, r.list(kind, state).first(limit)...)
	}
	slices.SortFunc(items, item.compare)
	var listed []rules.Record
	for _, it := range items[:min(limit, len(items))] {
		record, err := r.read(it.offset)
		if err != nil {
			return nil, err
		}
		listed = append(listed, record)
	}
	return listed, nil
}

// Keys yields the key of every record, in no order. One that cannot be read is the zero Key.
func (r *records) Keys() iter.Seq[rules.Key] {
	return func(yield func(rules.Key) bool) {
		if r.flush() != nil {
			yield(rules.Key{})
			return
		}
		for _, offset := range r.index {
			if record, _ := r.read(offset); !yield(record.Key) {
				return
			}
		}
	}
}
