package evidence

import (
	"context"
	"io"

	"github.com/chapd/chapd/log"
)

// A LogReport says whether an export holds. Its checks are named chain, rules,
// signatures and, given an anchor, checkpoint.
type LogReport struct {
	Workspace string `json:"workspace"`
	// Entries counts refused calls too.
	Entries  int64 `json:"entries"`
	Refusals int64 `json:"refusals"`
	// Head is where the replay of the chain ended.
	Head log.Hash `json:"chain_head"`
	// Covered counts the entries, from the first, that a checkpoint vouches for.
	Covered    int64      `json:"covered"`
	Signatures Signatures `json:"signatures"`
	Findings
}

// VerifyLog reads an export in UTF-8, once. anchor may be nil. An error means that
// nothing was decided: the export could not be read, or ctx ended.
func VerifyLog(ctx context.Context, export io.Reader, anchor *Anchor) (*LogReport, error) {
	var (
		report LogReport
		rules  rulesCheck
	)
	defer rules.close()
	s, err := scanExport(ctx, export, anchor, func(e log.Entry, chainBroken bool) error {
		if e.Refused() {
			report.Refusals++
		}
		if chainBroken {
			return nil
		}
		return rules.add(e)
	})
	if err != nil {
		return nil, err
	}
	report.Workspace, report.Entries, report.Head = s.header.Workspace, s.size, s.head
	report.Covered, report.Signatures = s.covered, s.signatures.counts
	replayed := rules.finish(s.header, s.chain.Outcome == Fails)
	report.add(s.chain, replayed, s.signatures.finish())
	s.addCheckpoint(&report.Findings)
	if s.covered > 0 && s.covered < s.size {
		report.note("seq %d to %d came after the checkpoint, and are not covered by it", s.covered, s.size-1)
	}
	report.leaveOpen(s.covered > 0, "that nothing was cut or altered after the entries that the checkpoint covers")
	report.leaveOpen(replayed.Outcome == Skipped, "that a coordinator should have accepted these calls")
	report.leaveOpen(report.Signatures.Verified == 0, "who sent the calls: no signature vouches for them")
	report.leaveOpen(report.Signatures.Verified > 0, "who sent the unsigned calls, or who holds the keys: a join is not signed")
	return &report, nil
}

// A scan is what every pass over an export finds.
type scan struct {
	header        log.Header
	size, covered int64
	head          log.Hash
	chain         Check
	// unchained is whether the log starts with entries that have no prev_hash.
	unchained  bool
	checkpoint Check
	signatures *signatureCheck
	anchor     *anchorCheck // or nil
}

func scanExport(ctx context.Context, export io.Reader, anchor *Anchor, visit func(e log.Entry, chainBroken bool) error) (_ *scan, err error) {
	s := &scan{}
	if anchor != nil {
		if s.anchor, err = newAnchorCheck(*anchor); err != nil {
			return nil, err
		}
	}
	var chain chainCheck
	s.signatures = newSignatureCheck()
	s.header, err = log.ReadExport(export, func(e log.Entry) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		chain.add(e)
		if e.Record != nil { // or the chain has reported it as malformed
			s.signatures.add(e)
		}
		if s.anchor != nil {
			s.anchor.add(e, chain.chain.Head())
		}
		return visit(e, chain.first != nil)
	})
	s.signatures.wait()
	if err != nil {
		return nil, err
	}
	s.size, s.head, s.chain = chain.chain.Size(), chain.chain.Head(), chain.finish(s.header.ChainHead)
	s.unchained = chain.unchained > 0
	if s.anchor != nil {
		if s.checkpoint = s.anchor.finish(s.header.Workspace); s.checkpoint.Outcome == Holds {
			s.covered = s.anchor.signed.Size
		}
	}
	return s, nil
}

// addCheckpoint adds the check against the anchor, or says what is lost without one.
func (s *scan) addCheckpoint(f *Findings) {
	if s.anchor != nil {
		f.add(s.checkpoint)
	}
	if s.checkpoint.Outcome == Holds {
		s.anchor.leaveOpen(f, s.anchor.signed)
	} else {
		f.leaveOpen(true, "that the log was not cut short or rebuilt, or when its entries arrived: only a signed checkpoint shows that")
	}
}
