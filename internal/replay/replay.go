// Package replay runs a whole log through the rules, with no database. The
// state goes to a temporary file, and only its index stays in memory.
package replay

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"time"
	"unique"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/log"
)

// A Replay is the state of one workspace, rebuilt entry by entry. It is a [rules.State].
type Replay struct {
	workspace    string
	head         rules.Head
	firstRefusal *log.Break

	file    *os.File
	writer  *bufio.Writer
	size    int64
	entries []int64 // offsets in file
	records map[string]map[string]place
	lists   map[listName]*list
}

type place struct {
	offset, created int64
	state           unique.Handle[string]
}

// New starts the replay of a log that chapd made.
func New() (*Replay, error) {
	file, err := os.CreateTemp("", "chapd-replay-")
	if err != nil {
		return nil, err
	}
	r := &Replay{file: file, writer: bufio.NewWriterSize(file, 256<<10), records: map[string]map[string]place{}, lists: map[listName]*list{}}
	// An export's defaults may follow its entries, so Finish judges this.
	r.head.Workspace.Defaults.LogRefusals = true
	return r, os.Remove(file.Name())
}

// Close frees the temporary file.
func (r *Replay) Close() error { return r.file.Close() }

// Add replays the next entry. It returns a [*log.Break] if the rules would not
// have made it; the state is then no longer the log's, so the replay must end.
// Any other error is this machine's.
func (r *Replay) Add(e log.Entry) error {
	outcome, workspace, err := rules.Reapply(r, r.head, r.workspace, e)
	if errors.Is(err, rules.ErrDeparture) {
		return &log.Break{Seq: r.head.Size, Cause: err}
	} else if err != nil {
		return err
	}
	if e.Refused() && r.firstRefusal == nil {
		r.firstRefusal = &log.Break{Seq: e.Seq, Cause: fmt.Errorf("%w: this workspace does not log refusals", rules.ErrDeparture)}
	}
	r.workspace = workspace
	return r.Keep(outcome)
}

// Keep takes on the changes of a call that the rules have run on this state.
func (r *Replay) Keep(outcome rules.Outcome) error {
	e := outcome.Entry
	if e == nil {
		return nil
	}
	r.head = outcome.Head
	r.entries = append(r.entries, r.write(binary.BigEndian.AppendUint64(nil, uint64(e.Arrived.UnixMilli()))))
	r.write(e.Record)
	r.write(e.Result)
	for _, record := range outcome.Records {
		if r.records[record.Kind] == nil {
			r.records[record.Kind] = map[string]place{}
		}
		if old, ok := r.records[record.Kind][record.ID]; ok && old.state.Value() != "" {
			r.list(record.Kind, old.state.Value()).remove(item{old.created, record.ID})
		}
		if record.State != "" {
			r.list(record.Kind, record.State).add(item{record.Created, record.ID})
		}
		r.records[record.Kind][record.ID] = place{r.write(record.Data), record.Created, unique.Make(record.State)}
	}
	_, err := r.writer.Write(nil) // a bufio.Writer keeps its first error
	return err
}

// Finish holds the replay against the export's header.
func (r *Replay) Finish(workspace string, defaults log.Defaults) error {
	w := &r.head.Workspace
	w.Defaults = defaults
	if workspace != r.workspace {
		return &log.Break{Cause: fmt.Errorf("the entries are those of workspace %q, not %q", r.workspace, workspace)}
	}
	if r.firstRefusal != nil && !*cmp.Or(w.LogRefusals, &defaults.LogRefusals) {
		return r.firstRefusal
	}
	return nil
}

// Head returns where the workspace stands.
func (r *Replay) Head() rules.Head { return r.head }

// Keys yields the key of every record, in no order.
func (r *Replay) Keys() iter.Seq[rules.Key] {
	return func(yield func(rules.Key) bool) {
		for kind, places := range r.records {
			for id := range places {
				if !yield(rules.Key{Kind: kind, ID: id}) {
					return
				}
			}
		}
	}
}

// Record implements [rules.State].
func (r *Replay) Record(key rules.Key) ([]byte, error) {
	at, ok := r.records[key.Kind][key.ID]
	if !ok {
		return nil, nil
	}
	return r.read(&at.offset)
}

// List implements [rules.State].
func (r *Replay) List(kind string, states []string, limit int) (records []rules.Record, err error) {
	for _, state := range states {
		for _, it := range r.list(kind, state).first(limit) {
			records = append(records, rules.Record{Key: rules.Key{Kind: kind, ID: it.id}, State: state, Created: it.created})
		}
	}
	slices.SortFunc(records, func(a, b rules.Record) int { return cmp.Compare(a.Created, b.Created) })
	records = records[:min(limit, len(records))]
	for i := range records {
		if records[i].Data, err = r.Record(records[i].Key); err != nil {
			return nil, err
		}
	}
	return records, nil
}

// Entry implements [rules.State]. The rules have no use for an entry's Prev.
func (r *Replay) Entry(seq int64) (log.Entry, error) {
	if seq < 0 || seq >= int64(len(r.entries)) {
		return log.Entry{}, fmt.Errorf("the replay has no entry %d", seq)
	}
	offset := r.entries[seq]
	var parts [3][]byte
	for i := range parts {
		var err error
		if parts[i], err = r.read(&offset); err != nil {
			return log.Entry{}, err
		}
	}
	return log.Entry{Seq: seq, Arrived: time.UnixMilli(int64(binary.BigEndian.Uint64(parts[0]))).UTC(), Record: parts[1], Result: parts[2]}, nil
}

// write appends data behind its length, and returns where that starts.
func (r *Replay) write(data []byte) int64 {
	offset := r.size
	_, _ = r.writer.Write(binary.BigEndian.AppendUint32(r.writer.AvailableBuffer(), uint32(len(data))))
	_, _ = r.writer.Write(data)
	r.size += 4 + int64(len(data))
	return offset
}

// read returns what write put at offset, and moves offset past it.
func (r *Replay) read(offset *int64) ([]byte, error) {
	var length [4]byte
	if err := r.readAt(length[:], *offset); err != nil {
		return nil, err
	}
	data := make([]byte, binary.BigEndian.Uint32(length[:]))
	err := r.readAt(data, *offset+4)
	*offset += 4 + int64(len(data))
	return data, err
}

func (r *Replay) readAt(data []byte, offset int64) error {
	if offset+int64(len(data)) > r.size-int64(r.writer.Buffered()) {
		if err := r.writer.Flush(); err != nil {
			return err
		}
	}
	_, err := r.file.ReadAt(data, offset)
	return err
}
