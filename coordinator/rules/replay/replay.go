// Package replay runs a whole log through the rules, with no database. The
// state goes to a temporary file, and only its index stays in memory.
package replay

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"time"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/log"
)

// ErrMissingOpening is the cause of a break that [Replay.Finish] finds.
var ErrMissingOpening = errors.New("its content is missing, and the log holds no erasure of it")

// A Replay is the state of one workspace, rebuilt entry by entry. It is a [rules.State].
type Replay struct {
	workspace    string
	head         rules.Head
	firstRefusal *log.Break
	// unexplained has a bit for each entry that lacks its openings, until an erasure names it.
	unexplained big.Int

	records
	entries []int64 // offsets in the spool
}

// New starts the replay of a log that chapd made.
func New() (*Replay, error) {
	spool, err := newSpool()
	if err != nil {
		return nil, err
	}
	r := &Replay{records: newRecords(spool)}
	// An export's defaults may follow its entries, so Finish judges this.
	r.head.Workspace.Defaults.LogRefusals = true
	return r, nil
}

// Close frees the temporary file.
func (r *Replay) Close() error { return r.spool.file.Close() }

// Add replays the next entry. It returns a [*log.Break] if the rules would not
// have made it; the state is then no longer the log's, so the replay must end.
// Any other error is this machine's.
func (r *Replay) Add(e log.Entry) error { return r.AddPrepared(rules.Prepare(e)) }

// AddPrepared is [Replay.Add] for an entry that has been prepared.
func (r *Replay) AddPrepared(logged rules.Logged) error {
	e := logged.Entry()
	outcome, workspace, err := logged.Reapply(r, r.head, r.workspace)
	if errors.Is(err, rules.ErrDeparture) {
		return &log.Break{Seq: r.head.Size, Cause: err}
	} else if err != nil {
		return err
	}
	if e.Refused() && r.firstRefusal == nil {
		r.firstRefusal = &log.Break{
			Seq: e.Seq, Cause: fmt.Errorf("%w: this workspace does not log refusals", rules.ErrDeparture),
		}
	}
	if outcome.Blind && !e.Refused() {
		r.unexplained.SetBit(&r.unexplained, int(r.head.Size), 1)
	}
	if outcome.Erased != nil {
		for _, seq := range outcome.Erased.Seqs {
			r.unexplained.SetBit(&r.unexplained, int(seq), 0)
		}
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
	offset, err := r.spool.write(e.Arrived.UnixMilli(), e.Record, e.Result, e.Openings)
	if err != nil {
		return err
	}
	r.entries = append(r.entries, offset)
	for _, record := range outcome.Records {
		if err := r.put(record); err != nil {
			return err
		}
	}
	return nil
}

// Finish holds the replay against the export's header.
func (r *Replay) Finish(workspace string, defaults log.Defaults) error {
	w := &r.head.Workspace
	w.Defaults = defaults
	if workspace != r.workspace {
		return &log.Break{Cause: fmt.Errorf("the entries are those of workspace %q, not %q", r.workspace, workspace)}
	}
	if r.unexplained.Sign() != 0 {
		return &log.Break{Seq: int64(r.unexplained.TrailingZeroBits()), Cause: ErrMissingOpening}
	}
	if r.firstRefusal != nil && !*cmp.Or(w.LogRefusals, &defaults.LogRefusals) {
		return r.firstRefusal
	}
	return nil
}

// Head returns where the workspace stands.
func (r *Replay) Head() rules.Head { return r.head }

// Entry implements [rules.State]. The rules have no use for an entry's Prev.
func (r *Replay) Entry(seq int64) (log.Entry, error) {
	if seq < 0 || seq >= int64(len(r.entries)) {
		return log.Entry{}, fmt.Errorf("the replay has no entry %d", seq)
	}
	var parts [3][]byte
	arrived, err := r.spool.read(r.entries[seq], parts[:])
	e := log.Entry{Seq: seq, Arrived: time.UnixMilli(arrived).UTC(), Record: parts[0], Result: parts[1]}
	if len(parts[2]) > 0 {
		e.Openings = parts[2]
	}
	return e, err
}
