// Package evidence checks a CHAP log, and the approvals in it that a TRACE record
// cites, without trusting the server that kept it. It reads the logs of CHAP
// 0.2.13 and 0.3 coordinators as well as chapd's, and needs no database.
//
// Reports quote the evidence, so escape their text before showing it.
package evidence

import (
	"context"
	"io"

	"github.com/chapd/chapd/evidence/audit"
	"github.com/chapd/chapd/log"
)

// Holds is the outcome of a report whose evidence can be acted on. Package audit has the others.
const Holds = audit.Holds

// VerifyLog reads an export in UTF-8, once. anchor may be nil. An error means that
// nothing was decided: the export could not be read, or ctx ended.
func VerifyLog(ctx context.Context, export io.Reader, anchor *audit.Anchor) (*audit.Report, error) {
	r, err := audit.Verify(ctx, export, anchor, func(log.Entry) error { return nil })
	if err != nil {
		return nil, err
	}
	if r.Covered > 0 && r.Covered < r.Entries {
		r.Note("seq %d to %d came after the checkpoint, and are not covered by it", r.Covered, r.Entries-1)
	}
	r.LeaveOpen(r.Covered > 0, "that nothing was cut or altered after the entries that the checkpoint covers")
	r.LeaveOpen(r.Signatures.Verified == 0, "who sent the calls: no signature vouches for them")
	r.LeaveOpen(r.Signatures.Verified > 0, "who sent the unsigned calls, or who holds the keys: a join is not signed")
	return r, nil
}
