package audit

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/rules/replay"
	"github.com/chapd/chapd/log"
)

// A batch goes to the replay once it has this many entries, or bytes.
const (
	batchEntries = 256
	batchBytes   = 256 << 10
)

// rulesCheck runs a log that chapd made through the rules again, in a goroutine of
// its own, since that is most of the work. An export's header may follow its
// entries, so the first entry's result is what starts it.
type rulesCheck struct {
	started bool
	origin  originCheck
	batch   []rules.Logged
	bytes   int

	replay  *replay.Replay
	batches chan []rules.Logged
	pending sync.WaitGroup
	// ended holds the first error, after which nothing is replayed. A departure from the rules is a [*log.Break].
	ended atomic.Pointer[error]
}

// add returns an error only if nothing can be decided.
func (c *rulesCheck) add(e log.Entry) (err error) {
	first := !c.started
	c.started = true
	if first && e.Result != nil {
		if c.replay, err = replay.New(); err != nil {
			return fmt.Errorf("replaying the rules needs a temporary file: %w", err)
		}
		c.batches = make(chan []rules.Logged, 2)
		go c.run()
	}
	switch {
	case c.ended.Load() != nil:
		return c.failure()
	case c.replay != nil:
		c.batch, c.bytes = append(c.batch, rules.Prepare(e)), c.bytes+len(e.Record)+len(e.Result)+len(e.Openings)
		if len(c.batch) == batchEntries || c.bytes >= batchBytes {
			c.send()
		}
	case e.Result != nil:
		c.end(&log.Break{Cause: fmt.Errorf("it has no result, though seq %d has one", e.Seq)})
	default:
		c.origin.add(e)
	}
	return nil
}

func (c *rulesCheck) send() {
	c.pending.Add(1)
	c.batches <- c.batch
	c.batch, c.bytes = make([]rules.Logged, 0, batchEntries), 0
}

func (c *rulesCheck) run() {
	for batch := range c.batches {
		for i := 0; i < len(batch) && c.ended.Load() == nil; i++ {
			if err := c.replay.AddPrepared(batch[i]); err != nil {
				c.end(err)
			}
		}
		c.pending.Done()
	}
}

func (c *rulesCheck) end(err error) { c.ended.Store(&err) }

// failure returns what ended the replay, unless that is the log's fault.
func (c *rulesCheck) failure() error {
	if err := c.ended.Load(); err != nil && !errors.As(*err, new(*log.Break)) {
		return *err
	}
	return nil
}

// wait returns once every entry has been replayed. Its error is as that of add.
func (c *rulesCheck) wait() error {
	if len(c.batch) > 0 {
		c.send()
	}
	c.pending.Wait()
	return c.failure()
}

func (c *rulesCheck) close() {
	if c.replay != nil {
		close(c.batches)
		c.pending.Wait()
		_ = c.replay.Close() // nothing in the file is needed any more
	}
}

func (c *rulesCheck) finish(header log.Header, chainBroken bool) Check {
	const name = "rules"
	switch {
	case c.ended.Load() != nil:
		return Faulted(name, *c.ended.Load())
	case chainBroken || !c.started:
		return Skipped.Check(name, "the rules were not replayed: they need an unbroken log")
	case c.replay == nil && c.origin.isChapd(header):
		return CannotTell.Check(name, "chapd made this log, but its results were taken out: export it again")
	case c.replay == nil:
		return Skipped.Check(name,
			"the rules were not replayed: the entries have no results, so this is not the log of a chapd workspace")
	}
	defaults := cmp.Or(header.Defaults, &log.Defaults{LogRefusals: true})
	if err := c.replay.Finish(header.Workspace, *defaults); err != nil {
		return Faulted(name, err)
	}
	return Holds.Check(name, "chapd's rules make every entry and every result again")
}
