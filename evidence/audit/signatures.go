package audit

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/chapd/chapd/evidence/internal/keyring"
	"github.com/chapd/chapd/log"
)

// Signatures counts a log's entries by what became of their signatures.
type Signatures struct {
	// Verified ones are by a key that was in force for the sender.
	Verified int64 `json:"verified"`
	// Unverified ones do not verify, and were not required.
	Unverified int64 `json:"unverified"`
	// Bad ones were required, and are missing or false.
	Bad int64 `json:"bad"`
	// Unsupported ones were required, and are of a kind that chapd cannot check.
	Unsupported int64 `json:"unsupported"`
	// Erased ones name a key in force, and are over content that is gone.
	Erased int64 `json:"erased,omitzero"`
}

// maxVerifying bounds the signatures that are being verified, and so the entries that are held for that.
const maxVerifying = 64

// signatureCheck follows the keys in order, and does the arithmetic on every core.
type signatureCheck struct {
	ring      keyring.Ring
	verifying errgroup.Group

	mu                         sync.Mutex
	counts                     Signatures
	firstBad, firstUnsupported *log.Break
}

func (c *signatureCheck) add(e log.Entry) {
	c.ring.Add(e)
	if signer := c.ring.Signer(e); signer.Required || signer.Signed() {
		seq := e.Seq
		c.verifying.Go(func() error {
			c.count(seq, signer.Required, signer.Verify())
			return nil
		})
	}
}

func (c *signatureCheck) count(seq int64, required bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	keep := func(count *int64, first **log.Break) {
		if *count++; *first == nil || seq < (*first).Seq {
			*first = &log.Break{Seq: seq, Cause: fmt.Errorf("the workspace required a signature, but %w", err)}
		}
	}
	switch {
	case err == nil:
		c.counts.Verified++
	case errors.Is(err, keyring.ErrErased):
		c.counts.Erased++
	case !required:
		c.counts.Unverified++
	case errors.Is(err, errors.ErrUnsupported):
		keep(&c.counts.Unsupported, &c.firstUnsupported)
	default:
		keep(&c.counts.Bad, &c.firstBad)
	}
}

func (c *signatureCheck) finish() Check {
	const name = "signatures"
	_ = c.verifying.Wait() // a false signature is counted, not returned
	switch n := c.counts; {
	case n.Bad > 0:
		return Faulted(name, fmt.Errorf("%w (%d in all)", c.firstBad, n.Bad))
	case n.Unsupported > 0:
		return Faulted(name, fmt.Errorf("%w (%d in all)", c.firstUnsupported, n.Unsupported))
	case n.Verified == 0 && n.Unverified == 0 && n.Erased > 0:
		return Skipped.Check(name, "every signature is over content that is gone")
	case n.Verified == 0 && n.Unverified == 0:
		return Skipped.Check(name, "no call is signed, and none had to be")
	case n.Verified == 0:
		return Skipped.Check(name, "%d unverified, which the workspace did not require", n.Unverified)
	case n.Unverified > 0:
		return Holds.Check(name,
			"%d verified against the key in force; %d unverified, which the workspace did not require",
			n.Verified, n.Unverified)
	}
	return Holds.Check(name, "%d verified against the key in force", c.counts.Verified)
}
