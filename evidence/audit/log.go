package audit

import (
	"cmp"
	"context"
	"io"
	"slices"

	"github.com/chapd/chapd/evidence/internal/keyring"
	"github.com/chapd/chapd/evidence/internal/round"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
)

// A Report says whether an export holds. Its checks are named chain, rules,
// signatures and, given an anchor, checkpoint. Two more are listed only if they
// fail: times and claims.
type Report struct {
	Workspace string `json:"workspace"`
	// Entries counts refused calls too.
	Entries  int64 `json:"entries"`
	Refusals int64 `json:"refusals"`
	// Head is where the replay of the chain ended.
	Head log.Hash `json:"chain_head"`
	// Covered counts the entries, from the first, that a checkpoint vouches for.
	Covered    int64      `json:"covered"`
	Signatures Signatures `json:"signatures"`
	// Erased counts the accepted entries whose content has been erased.
	Erased int64 `json:"erased,omitzero"`
	Findings

	Header log.Header `json:"-"`
	// Unchained is whether the log starts with entries that have no prev_hash.
	Unchained bool `json:"-"`
	// Keys is the history of the members' keys.
	Keys *keyring.Ring `json:"-"`
	// Decisions holds the cited entries that are accepted decisions, by seq.
	Decisions map[int64]*round.Decision `json:"-"`
}

// Verify reads an export in UTF-8, once, and shows each entry to visit. anchor may
// be nil. The report holds the decisions whose seqs are cited. An error means that
// nothing was decided: the export could not be read, its version is unknown, ctx
// ended, or visit returned it.
func Verify(
	ctx context.Context, export io.Reader, anchor *Anchor, visit func(log.Entry) error, cited ...int64,
) (*Report, error) {
	a := NewAuditor()
	defer a.Close()
	a.cited = cited
	if anchor != nil {
		if err := anchor.Validate(); err != nil {
			return nil, err
		}
		a.anchor = &anchorCheck{Anchor: *anchor}
		a.anchor.signed, a.anchor.fault = anchor.LogKey.Open(anchor.Checkpoint)
	}
	header, err := log.ReadExport(export, func(e log.Entry) error {
		if err := cmp.Or(ctx.Err(), a.Add(e)); err != nil {
			return err
		}
		return visit(e)
	})
	if err != nil {
		return nil, err
	}
	return a.Report(header)
}

// An Auditor checks a log as it grows.
type Auditor struct {
	chain      chainCheck
	rules      rulesCheck
	signatures signatureCheck
	claims     claimsCheck
	erased     erasedCheck
	anchor     *anchorCheck // or nil
	refusals   int64

	rounds    *round.Tracker // or nil
	cited     []int64
	decisions map[int64]*round.Decision
}

// NewAuditor returns the auditor of an empty log.
func NewAuditor() *Auditor {
	a := &Auditor{rounds: round.New(""), decisions: map[int64]*round.Decision{}}
	a.signatures.verifying.SetLimit(maxVerifying)
	return a
}

// Close ends the auditor's replay, and frees its temporary file.
func (a *Auditor) Close() { a.rules.close() }

// Add takes the next entry. An error means that nothing can be decided.
func (a *Auditor) Add(e log.Entry) error {
	if e.Refused() {
		a.refusals++
	}
	a.chain.add(e)
	if e.Record != nil { // or the chain has reported it as malformed
		a.signatures.add(e)
		a.erased.add(e, &a.signatures.ring)
	}
	if a.anchor != nil {
		a.anchor.add(e, a.chain.chain.Head())
	}
	a.follow(e)
	if a.chain.first == nil { // the rules need an unbroken log
		return a.rules.add(e)
	}
	return nil
}

// follow keeps the second opinion on each review. A log that starts under version 2
// of the rules needs it only for what is cited: its replay refuses an author's vote.
func (a *Auditor) follow(e log.Entry) {
	if a.chain.chain.Size() == 1 && a.cited == nil && rawjson.Get(e.Result, "rules") != nil {
		a.rounds = nil
	}
	if a.rounds == nil {
		return
	}
	decision := a.rounds.Add(e)
	a.claims.add(e, decision)
	if decision != nil && slices.Contains(a.cited, e.Seq) && a.decisions[e.Seq] == nil {
		a.decisions[e.Seq] = decision
	}
}

// Report judges the entries so far, as an export with that header. An error is as that of [Auditor.Add].
func (a *Auditor) Report(header log.Header) (*Report, error) {
	if err := a.rules.wait(); err != nil {
		return nil, err
	}
	signatures := a.signatures.finish()
	r := &Report{
		Workspace: header.Workspace, Entries: a.chain.chain.Size(), Refusals: a.refusals, Head: a.chain.chain.Head(),
		Signatures: a.signatures.counts, Header: header, Unchained: a.chain.unchained > 0, Keys: &a.signatures.ring,
		Decisions: a.decisions,
	}
	chain := a.chain.finish(header.ChainHead)
	replayed := a.rules.finish(header, chain.Outcome == Fails)
	r.Add(chain, replayed, signatures)
	if chain.Outcome != Fails && a.chain.wentBack != nil {
		r.Add(Faulted("times", a.chain.wentBack))
	}
	a.addCheckpoint(r)
	if r.Outcome != Fails { // what false evidence says of a review is not worth repeating
		a.claims.finish(&r.Findings)
		a.erased.finish(r)
	}
	r.LeaveOpen(replayed.Outcome == Skipped, "that a coordinator should have accepted these calls")
	return r, nil
}

// addCheckpoint adds the check against the anchor, or says what is lost without one.
func (a *Auditor) addCheckpoint(r *Report) {
	var checkpoint Check
	if a.anchor != nil {
		checkpoint = a.anchor.finish(r.Workspace)
		r.Add(checkpoint)
	}
	if checkpoint.Outcome != Holds {
		r.LeaveOpen(true, "that the log was not cut short or rebuilt, or when its entries arrived: "+
			"only a signed checkpoint shows that")
		return
	}
	r.Covered = a.anchor.signed.Size
	a.anchor.LeaveOpen(&r.Findings, a.anchor.signed)
}
