package audit

import (
	"cmp"
	"errors"
	"time"

	"github.com/chapd/chapd/log"
)

// chainCheck replays a hash chain that may have been turned on late, or never.
type chainCheck struct {
	chain log.Chain
	// unchained counts the entries at the start that have no prev_hash.
	unchained int64
	first     error
	arrived   time.Time
	// wentBack is the first entry that arrived before the one ahead of it.
	wentBack *log.Break
}

func (c *chainCheck) add(e log.Entry) {
	position := c.chain.Size()
	err := c.chain.Add(e)
	if c.wentBack == nil && position > 0 && e.Arrived.Before(c.arrived) {
		c.wentBack = &log.Break{Seq: position, Cause: errors.New("it arrived before the entry ahead of it")}
	}
	c.arrived = e.Arrived
	if position == c.unchained && e.Seq == position {
		e.Seq = 0 // if the chain is on here, it starts here
		start, _ := errors.AsType[*log.Break](new(log.Chain).Add(e))
		switch {
		case start == nil:
			return
		case errors.Is(start, log.ErrUnchained):
			c.unchained++
			return
		}
		err = &log.Break{Seq: position, Cause: start.Cause}
	}
	c.first = cmp.Or(c.first, err)
}

func (c *chainCheck) finish(head *log.Hash) Check {
	const name = "chain"
	size := c.chain.Size()
	if c.first == nil && head != nil && (c.unchained < size || *head != log.Hash{}) {
		c.first = c.chain.CheckHead(*head)
	}
	switch {
	case c.first != nil:
		return Faulted(name, c.first)
	case size == 0:
		return CannotTell.Check(name, "the log has no entries")
	case c.unchained == size:
		return CannotTell.Check(name, "the log was kept with its chain off, so nothing shows that it is unaltered")
	case c.unchained > 0:
		return CannotTell.Check(name,
			"the chain starts at seq %d, so nothing shows that the entries before it are unaltered", c.unchained)
	case head == nil:
		return CannotTell.Check(name, "the export has no chain_head to hold the replay against")
	}
	return Holds.Check(name, "seq 0 to %d replay to the exported head, %s", size-1, head)
}
