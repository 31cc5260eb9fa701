package log

import (
	"errors"
	"fmt"
)

// ErrUnchained is the cause of a [Break] at an entry with no prev_hash, which a
// coordinator writes while its chain is off.
var ErrUnchained = errors.New("the entry has no prev_hash: it was logged with the chain off")

// A Break is a place where a log does not hold together.
type Break struct {
	Seq   int64
	Cause error
}

func (b *Break) Error() string { return fmt.Sprintf("seq %d: %v", b.Seq, b.Cause) }
func (b *Break) Unwrap() error { return b.Cause }

// A Chain replays a log from its first entry, in constant memory. The zero
// Chain is empty and ready.
type Chain struct {
	size int64
	head Hash
}

// Size returns the number of entries added.
func (c *Chain) Size() int64 { return c.size }

// Head returns the link of the last entry added.
func (c *Chain) Head() Hash { return c.head }

// Add replays the next entry, and returns a [*Break] if it does not follow the
// one before. Either way the chain goes on from this entry, so one altered
// entry is one finding.
func (c *Chain) Add(e Entry) error {
	position, head := c.size, c.head
	c.size, c.head = position+1, e.Link()
	switch {
	case e.flaw != nil:
		return &Break{position, e.flaw}
	case e.Seq != position:
		return &Break{position, fmt.Errorf("missing or out of order: the entry in its place has seq %d", e.Seq)}
	case e.Prev != head && position == 0:
		return &Break{position, errors.New("prev_hash mismatch: a chain starts from the zero hash")}
	case e.Prev != head:
		return &Break{position, fmt.Errorf("prev_hash mismatch: this entry or seq %d was altered", position-1)}
	}
	return nil
}

// CheckHead returns a [*Break] at the last entry unless the replay ends in head.
func (c *Chain) CheckHead(head Hash) error {
	if c.head == head {
		return nil
	}
	return &Break{max(c.size-1, 0), errors.New("chain_head mismatch: replay does not match stored head")}
}
