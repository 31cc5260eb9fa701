package audit

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/proof"
)

// Trust names those whose signatures make a checkpoint good.
type Trust struct {
	LogKey *proof.Verifier
	// Witnesses must have cosigned: as many as Quorum, or all of them if that is 0.
	Witnesses []proof.Witness
	Quorum    int
	// Until, unless it is zero, is when LogKey stops being trusted. From then on a
	// checkpoint is good only if the witnesses cosigned it before that.
	Until time.Time
}

// Validate refuses a trust that could check nothing, or that nothing could satisfy.
func (t Trust) Validate() error {
	if t.LogKey == nil {
		return errors.New("a checkpoint or a proof can be checked only with the log's key")
	}
	if distinct := len(distinctWitnesses(t.Witnesses)); t.Quorum < 0 || t.Quorum > distinct {
		return fmt.Errorf("the quorum is %d, and there are %d different witnesses", t.Quorum, distinct)
	}
	return nil
}

// distinctWitnesses leaves out each witness that has the name or the key of an earlier one.
func distinctWitnesses(witnesses []proof.Witness) (distinct []proof.Witness) {
	for i, w := range witnesses {
		if !slices.ContainsFunc(witnesses[:i], w.Same) {
			distinct = append(distinct, w)
		}
	}
	return distinct
}

// Retired reports whether the log key is no longer trusted.
func (t Trust) Retired() bool { return !t.Until.IsZero() && time.Now().After(t.Until) }

// Check judges the cosignatures and the date of a checkpoint that the log key has
// signed. arrived is the time of the last entry that it is to prove.
func (t Trust) Check(signed string, arrived time.Time) error {
	if !t.Until.IsZero() && arrived.After(t.Until) {
		return fmt.Errorf("the log key is not trusted after %s, and it signs an entry that arrived at %s",
			log.FormatTime(t.Until), log.FormatTime(arrived))
	}
	if t.Retired() && len(t.Witnesses) == 0 {
		return fmt.Errorf("the log key is not trusted after %s, and the checkpoint is %w by a witness "+
			"that could show it to be older", log.FormatTime(t.Until), proof.ErrNotCosigned)
	}
	// A bad cosignature outweighs a missing one, whichever witness comes first.
	var cosigners []proof.Witness
	var missing error
	for _, w := range t.Witnesses {
		switch at, err := w.Cosigned(signed); {
		case errors.Is(err, proof.ErrNotCosigned):
			missing = cmp.Or(missing, err)
		case err != nil:
			return err
		case !t.Until.IsZero() && at.After(t.Until):
			missing = cmp.Or(missing,
				fmt.Errorf("the checkpoint is %w by %s before %s, when trust in the log key ended",
					proof.ErrNotCosigned, w.Name(), log.FormatTime(t.Until)))
		default:
			cosigners = append(cosigners, w)
		}
	}
	if count := len(distinctWitnesses(cosigners)); count < t.Quorum {
		return fmt.Errorf("%d of the %d witnesses that it needs count: %w",
			count, t.Quorum, cmp.Or(missing, proof.ErrNotCosigned))
	} else if t.Quorum > 0 {
		return nil
	}
	return missing
}

// An Anchor is a signed checkpoint that an export must begin with.
type Anchor struct {
	Checkpoint string
	Trust
}

// Cosignatures tells when each witness saw a checkpoint that it has cosigned.
func (t Trust) Cosignatures(signed string) (text string) {
	for _, w := range t.Witnesses {
		if at, err := w.Cosigned(signed); err == nil {
			text += fmt.Sprintf("; %s cosigned it at %s", w.Name(), log.FormatTime(at))
		}
	}
	return text
}

// LeaveOpen lists what a checkpoint that holds does not establish.
func (t Trust) LeaveOpen(f *Findings, c proof.Checkpoint) {
	f.LeaveOpen(c.Imported(),
		"when the entries arrived: the log is an imported archive, and its signer did not witness those times")
	f.LeaveOpen(len(t.Witnesses) == 0, "that the operator has signed no other history: no witness was required")
}

// anchorCheck rebuilds the Merkle tree that a checkpoint signs.
type anchorCheck struct {
	Anchor
	signed proof.Checkpoint
	fault  error
	tree   proof.Tree
	stored []byte
	// arrived is the time of the last entry in the tree.
	arrived time.Time
}

func (c *anchorCheck) add(e log.Entry, link log.Hash) {
	if c.tree.Size() < c.signed.Size {
		c.stored = c.tree.Append(c.stored[:0], e, link)
		c.arrived = e.Arrived
	}
}

func (c *anchorCheck) finish(workspace string) Check {
	const name = "checkpoint"
	switch {
	case c.fault != nil:
		return Faulted(name, c.fault)
	case workspace != "" && workspace != c.signed.Workspace():
		return Fails.Check(name, "it is a checkpoint of workspace %q, and the log is that of %q",
			c.signed.Workspace(), workspace)
	case c.tree.Size() < c.signed.Size:
		return Fails.Check(name, "the log has been cut: it has %d entries, and the checkpoint signs %d",
			c.tree.Size(), c.signed.Size)
	case c.tree.Root() != c.signed.Root:
		return Fails.Check(name, "the first %d entries are not those that were signed: the log was rebuilt, "+
			"or a call, an arrival time or a result was altered", c.signed.Size)
	}
	// Witnesses come last, so that a missing one does not hide a false log.
	if err := c.Check(c.Checkpoint, c.arrived); err != nil {
		return Faulted(name, err)
	}
	return Holds.Check(name, "%s signs the first %d entries, with their times and results%s",
		c.signed.Origin, c.signed.Size, c.Cosignatures(c.Checkpoint))
}
