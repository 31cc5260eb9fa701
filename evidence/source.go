package evidence

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/chapd/chapd/evidence/audit"
	"github.com/chapd/chapd/evidence/internal/keyring"
	"github.com/chapd/chapd/evidence/internal/round"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/proof"
	"github.com/chapd/chapd/rpc/client"
)

// A Source is where references are resolved: [FromExport], [FromProofs] or
// [FetchProofs]. Nothing is ever fetched from an address that a record names.
type Source interface {
	// resolve returns a citation for every seq, whether it has that entry or not.
	resolve(ctx context.Context, seqs []int64) (map[int64]*citation, error)
}

// A citation is what a source knows about one entry.
type citation struct {
	// entry is nil if there is none, and missing then says so.
	entry     *log.Entry
	missing   string
	workspace string
	// findings are about the source itself. The first check is that of step 4.
	findings audit.Findings
	// review is nil unless the entry is an accepted decision.
	review *round.Outcome
	// keys is nil for a proof, which shows no key history.
	keys *keyring.Ring
}

// FromExport resolves references in an export in UTF-8, which is read once, from
// a file or from [client.Client.Export]. It makes every check of
// [VerifyLog]. anchor may be nil.
func FromExport(export io.Reader, anchor *audit.Anchor) Source { return exportSource{export, anchor} }

type exportSource struct {
	export io.Reader
	anchor *audit.Anchor
}

func (x exportSource) resolve(ctx context.Context, seqs []int64) (map[int64]*citation, error) {
	cited := map[int64]*citation{}
	for _, seq := range seqs {
		cited[seq] = &citation{missing: fmt.Sprintf("the log has no entry with seq %d", seq)}
	}
	report, err := audit.Verify(ctx, x.export, x.anchor, func(e log.Entry) error {
		if c := cited[e.Seq]; c != nil && c.entry == nil {
			c.entry = new(e)
		}
		return nil
	}, seqs...)
	if err != nil {
		return nil, err
	}
	if report.Unchained {
		// TRACE replays from the first entry, and makes no allowance for a chain that was off.
		report.Checks[0].Outcome = audit.Fails
	}
	// The check of the cited review takes its place.
	report.Checks = slices.DeleteFunc(report.Checks, func(c audit.Check) bool { return c.Name == audit.ClaimsCheck })
	for seq, c := range cited {
		c.workspace, c.keys = report.Workspace, report.Keys
		c.findings.Add(report.Checks...)
		c.findings.NotEstablished = report.NotEstablished
		last := seq
		if decision := report.Decisions[seq]; decision != nil {
			c.review = new(decision.Outcome())
			for _, vote := range c.review.Votes {
				last = max(last, vote.Seq)
			}
		}
		if x.anchor != nil && c.findings.Outcome == audit.Holds && c.entry != nil && last >= report.Covered {
			c.findings.Add(audit.CannotTell.Check("coverage",
				"seq %d came after the checkpoint, and is not covered by it", last))
		}
	}
	return cited, nil
}

// FromProofs resolves references among inclusion proofs, offline.
func FromProofs(trust audit.Trust, proofs ...proof.Inclusion) Source {
	return proofSource{trust: trust, given: proofs}
}

// FetchProofs resolves each reference by asking a server for its inclusion proof.
// It also reads the entries of the decision's task, to see who wrote the draft.
func FetchProofs(trust audit.Trust, server *client.Client) Source {
	return proofSource{trust: trust, server: server}
}

type proofSource struct {
	trust  audit.Trust
	given  []proof.Inclusion
	server *client.Client // or nil
}

// get returns a proof, or else says why there is none.
func (x proofSource) get(ctx context.Context, seq int64) (_ *proof.Inclusion, missing string, _ error) {
	if x.server == nil {
		if i := slices.IndexFunc(x.given, func(p proof.Inclusion) bool { return p.Entry.Seq == seq }); i >= 0 {
			return &x.given[i], "", nil
		}
		return nil, fmt.Sprintf("no proof is given for seq %d", seq), nil
	}
	p, err := x.server.Proof(ctx, seq)
	switch {
	case client.HasStatus(err, http.StatusNotFound):
		return nil, fmt.Sprintf("the resolver has no proof for seq %d: %v", seq, err), nil
	case err == nil && p.Entry.Seq != seq:
		return nil, fmt.Sprintf("asked for seq %d, the resolver gave a proof for seq %d", seq, p.Entry.Seq), nil
	}
	return p, "", err
}

// dropAuthors takes away an approval that rests on an author's vote. The task's
// entries are not proved, so they can give nothing.
func (x proofSource) dropAuthors(ctx context.Context, c *citation) error {
	if x.server == nil || c.review == nil || c.review.Status != round.Met || c.findings.Outcome != audit.Holds {
		return nil
	}
	tracker := round.New(c.review.Rule)
	filter := client.EntryFilter{TaskID: c.entry.StringParam("task_id")}
	for e, err := range x.server.Entries(ctx, filter) {
		if client.HasStatus(err, http.StatusNotFound) {
			return nil // a resolver may hold proofs alone
		} else if err != nil {
			return fmt.Errorf("reading the entries of the decision's task: %w", err)
		}
		if decision := tracker.Add(e); decision != nil && e.Seq == c.entry.Seq {
			c.review.DropAuthors(decision)
			break
		}
	}
	return nil
}

func (x proofSource) resolve(ctx context.Context, seqs []int64) (map[int64]*citation, error) {
	if err := x.trust.Validate(); err != nil {
		return nil, err
	}
	cited := map[int64]*citation{}
	for _, seq := range seqs {
		p, missing, err := x.get(ctx, seq)
		if err != nil {
			return nil, err
		}
		if p != nil {
			cited[seq] = x.cite(*p)
			if err := x.dropAuthors(ctx, cited[seq]); err != nil {
				return nil, err
			}
			continue
		}
		// A proof whose seq was edited is false, not merely beside the point.
		cited[seq] = &citation{missing: missing}
		for _, other := range x.given {
			if c := x.cite(other); c.findings.Outcome == audit.Fails && !slices.Contains(seqs, other.Entry.Seq) {
				cited[seq].findings = c.findings
			}
		}
	}
	return cited, nil
}

func (x proofSource) cite(p proof.Inclusion) *citation {
	c := &citation{entry: &p.Entry, review: round.FromResult(p.Entry)}
	signed, err := p.Verify(x.trust.LogKey)
	if err == nil {
		err = x.trust.Check(p.Checkpoint, p.Entry.Arrived)
	}
	if err != nil {
		c.findings.Add(audit.Faulted("proof", err))
		return c
	}
	c.workspace = signed.Workspace()
	c.findings.Add(audit.Holds.Check("proof", "%s signs the entry, with its time and result, in a log of %d%s",
		signed.Origin, signed.Size, x.trust.Cosignatures(p.Checkpoint)))
	x.trust.LeaveOpen(&c.findings, signed)
	word := "the operator's signed word"
	if signed.Imported() {
		word = "the word of whoever imported the archive"
	}
	c.findings.LeaveOpen(true, "that the rest of the log bears out the result: "+
		"the rules, the groups and the other votes are "+word)
	c.findings.LeaveOpen(true, "that no approver wrote the draft, and that no recovery voided the approval: "+
		"only the whole log shows that")
	return c
}
