// Package follow reads the logs behind their commits, for the work that derives from them: notices and the
// search index. Each kind of work has cursors of its own, so that a slow one holds up no other.
package follow

import (
	"cmp"
	"context"
	"fmt"

	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/log"
)

// A turn ends with the entry that reaches either of these.
const (
	turnEntries = 1000
	turnBytes   = 1 << 20
)

// Logs gives each cursor that is behind its log a turn, until a pass leaves none far behind. turn must store its
// work together with the cursor, and return where that stands. A workspace that fails holds up no other.
func Logs(ctx context.Context, s *store.Store, behind func(context.Context) ([]store.Cursor, error),
	turn func(context.Context, store.Cursor) (next int64, _ error),
) (failure error) {
	for more := true; more; {
		limited, cancel := s.WithDeadline(ctx)
		cursors, err := behind(limited) // if a shard is down, those of the others
		cancel()
		more, failure = false, cmp.Or(failure, err)
		down := map[int]bool{} // each of such a shard's workspaces would take as long to fail
		for _, c := range cursors {
			shard := s.ShardOf(c.Workspace)
			if down[shard] {
				continue
			}
			next, err := turn(ctx, c)
			down[shard] = store.Unreachable(err)
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if err != nil {
				failure = cmp.Or(failure, fmt.Errorf("workspace %q: %w", c.Workspace, err))
			}
			more = more || err == nil && next < c.Size
		}
	}
	return failure
}

// Read returns the entries of a cursor's turn, and the seq that follows them.
func Read(ctx context.Context, s *store.Store, c store.Cursor) (entries []log.Entry, next int64, _ error) {
	size, turn := 0, log.Filter{FromSeq: c.Next, ToSeq: min(c.Size, c.Next+turnEntries)}
	for e, err := range s.Entries(ctx, c.Workspace, turn, false) {
		if err != nil {
			return nil, 0, err
		}
		entries = append(entries, e)
		if size += len(e.Record) + len(e.Result) + len(e.Openings); size >= turnBytes {
			return entries, e.Seq + 1, nil
		}
	}
	return entries, turn.ToSeq, nil
}
