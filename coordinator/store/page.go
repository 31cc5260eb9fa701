package store

import (
	"context"
	"fmt"
	"iter"

	"github.com/jackc/pgx/v5"

	"github.com/chapd/chapd/log"
)

// A page ends with the entry that reaches either of these.
const (
	pageRows  = 500
	pageBytes = 256 << 10
)

// Entries yields the entries that match, in order of seq or in reverse. It reads
// a page at a time, so a slow consumer holds only a page of memory.
func (s *Store) Entries(ctx context.Context, workspace string, f log.Filter, reverse bool) iter.Seq2[log.Entry, error] {
	return s.EntriesKept(ctx, workspace, f, reverse, nil)
}

// EntriesKept is [Store.Entries], but yields of each page only what keep, if it is set, returns.
func (s *Store) EntriesKept(ctx context.Context, workspace string, f log.Filter, reverse bool,
	keep func(page []log.Entry) ([]log.Entry, error),
) iter.Seq2[log.Entry, error] {
	db, order := s.shard(workspace), "seq"
	if reverse {
		order = "seq DESC"
	}
	return func(yield func(log.Entry, error) bool) {
		for span, err := range spans(ctx, db, workspace, f, reverse) {
			for more := true; err == nil && more && span.FromSeq < span.ToSeq; {
				var entries []log.Entry
				where, args := conditions(workspace, span)
				entries, more, err = page(ctx, db, "entries e"+withOpenings+" WHERE "+where, order, pageRows, args...)
				if err != nil || len(entries) == 0 {
					break
				}
				last := entries[len(entries)-1].Seq
				span = beyond(span, last, last+1, reverse)
				if keep != nil {
					entries, err = keep(entries)
				}
				for _, e := range entries {
					if !yield(e, nil) {
						return
					}
				}
			}
			if err != nil {
				yield(log.Entry{}, fmt.Errorf("reading entries: %w", err))
				return
			}
		}
	}
}

// beyond returns what is left of a filter's range once from ≤ seq < to has been read.
func beyond(f log.Filter, from, to int64, reverse bool) log.Filter {
	if reverse {
		f.ToSeq = from
	} else {
		f.FromSeq = to
	}
	return f
}

func conditions(workspace string, f log.Filter) (where string, args []any) {
	where, args = `workspace = $1 AND seq >= $2 AND seq < $3`, []any{workspace, f.FromSeq, f.ToSeq}
	add := func(condition string, arg any) {
		args = append(args, arg)
		where += " AND " + fmt.Sprintf(condition, len(args))
	}
	if f.TaskID != "" {
		add("task_id = $%d", indexed(f.TaskID))
	}
	if f.From != "" {
		add("sender = $%d", indexed(f.From))
	}
	if f.Method != "" {
		add("method = $%d", indexed(f.Method))
	}
	if f.Outcome != "" {
		add("refused = $%d", f.Outcome == "refused")
	}
	if !f.Since.IsZero() {
		add("arrived >= $%d", f.Since)
	}
	if !f.Until.IsZero() {
		add("arrived < $%d", f.Until)
	}
	return where, args
}

// page lets PostgreSQL cut the page by size, which it knows without fetching the values.
func page(ctx context.Context, db querier, source, order string, limit int, args ...any,
) (entries []log.Entry, full bool, err error) {
	size := 0
	err = queryByIndex(ctx, db, func(rows pgx.Rows) error {
		var e log.Entry
		err := scanEntry(rows, &e, &e.Record, &e.Result, &e.Openings)
		entries = append(entries, e)
		size += len(e.Record) + len(e.Result) + len(e.Openings)
		return err
	}, fmt.Sprintf(`
		SELECT %[1]s FROM (
			SELECT *, sum(length(envelope) + coalesce(length(result), 0) + coalesce(length(openings), 0))
				OVER (ORDER BY %[3]s ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
			FROM %[2]s ORDER BY %[3]s LIMIT %[4]d
		) page WHERE coalesce(before, 0) < %[5]d ORDER BY %[3]s`,
		entryColumns, source, order, limit, pageBytes), args...)
	return entries, len(entries) == limit || size >= pageBytes, err
}
