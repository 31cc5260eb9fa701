package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/proof"
)

// indexed stands a digest in for a name that PostgreSQL could not store or index.
func indexed(name string) string {
	if len(name) > 256 || strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r == '\uFFFD' }) {
		return "\x01" + log.Digest([]byte(name)).String()
	}
	return name
}

const entryColumns = `seq, arrived, envelope, prev_hash, result, openings`

// withOpenings adds the column openings to entries named e, of the workspace $1.
const withOpenings = ` LEFT JOIN LATERAL (
	SELECT data AS openings FROM openings WHERE workspace = $1 AND seq = e.seq LIMIT 1
) o ON true`

// scanEntry leaves a prev_hash that is no hash, and an infinite time, for the chain and the tree to find.
func scanEntry(rows pgx.Rows, e *log.Entry, record, result, openings any, more ...any) error {
	var prev pgtype.DriverBytes
	var arrived pgtype.Timestamptz
	err := rows.Scan(append([]any{&e.Seq, &arrived, record, &prev, result, openings}, more...)...)
	if e.Arrived = arrived.Time; e.Prev.UnmarshalText(prev) != nil {
		e.Prev = log.Digest(prev)
	}
	return err
}

// ErrNoEntry is wrapped by the error for a seq that the log does not have.
var ErrNoEntry = errors.New("no such entry")

// Entry returns one entry.
func (s *Store) Entry(ctx context.Context, workspace string, seq int64) (log.Entry, error) {
	return entry(ctx, s.shard(workspace), workspace, seq)
}

func entry(ctx context.Context, db querier, workspace string, seq int64) (log.Entry, error) {
	entries, err := some(ctx, db, workspace, []int64{seq})
	if err != nil {
		return log.Entry{}, err
	}
	if len(entries) == 0 {
		return log.Entry{}, fmt.Errorf("%w: audit/%d", ErrNoEntry, seq)
	}
	return entries[0], nil
}

// some returns the first of the named entries in the order given, as many as fit in a page.
// It probes for each entry: for seq = ANY (…) in order, PostgreSQL before 17 walks the log from its start.
func some(ctx context.Context, db querier, workspace string, seqs []int64) ([]log.Entry, error) {
	entries, _, err := page(ctx, db, `unnest($2::bigint[]) WITH ORDINALITY AS wanted (at, n),
		LATERAL (SELECT * FROM entries WHERE workspace = $1 AND seq = at LIMIT 1) e`+withOpenings,
		"n", len(seqs), workspace, seqs)
	return entries, err
}

// Scan streams the entries from ≤ seq < to, each with its stored Merkle hashes.
// It holds a connection throughout, so visit must not wait for anything, and
// what visit is given is valid only until it returns.
func (s *Store) Scan(ctx context.Context, workspace string, from, to int64, visit func(log.Entry, []byte)) error {
	var e log.Entry
	var record, result, openings, hashes pgtype.DriverBytes
	return queryByIndex(ctx, s.shard(workspace), func(rows pgx.Rows) error {
		err := scanEntry(rows, &e, &record, &result, &openings, &hashes)
		e.Record, e.Result, e.Openings = record, result, openings
		if err == nil {
			visit(e, hashes)
		}
		return err
	}, `SELECT `+entryColumns+`, hashes FROM entries e`+withOpenings+`
		WHERE workspace = $1 AND seq >= $2 AND seq < $3 ORDER BY seq`, workspace, from, to)
}

// ErrNoHash is wrapped by the error for a Merkle hash that the rows should hold and do not.
var ErrNoHash = errors.New("a Merkle hash is missing from the log")

// Hashes returns a reader of a workspace's Merkle hashes. A whole proof costs one query.
func (s *Store) Hashes(ctx context.Context, workspace string) tlog.HashReader {
	return hashReader(ctx, s.shard(workspace), workspace)
}

func hashReader(ctx context.Context, db querier, workspace string) tlog.HashReader {
	return tlog.HashReaderFunc(func(indexes []int64) ([]tlog.Hash, error) {
		seqs, offsets := make([]int64, len(indexes)), make([]int, len(indexes))
		for i, index := range indexes {
			seqs[i], offsets[i] = proof.Locate(index)
		}
		stored := map[int64][]byte{}
		err := queryByIndex(ctx, db, func(rows pgx.Rows) error {
			var seq int64
			var hashes []byte
			err := rows.Scan(&seq, &hashes)
			stored[seq] = slices.Clip(hashes)
			return err
		}, `SELECT seq, hashes FROM entries WHERE workspace = $1 AND seq = ANY ($2)`, workspace, seqs)
		if err != nil {
			return nil, err
		}
		hashes := make([]tlog.Hash, len(indexes))
		for i, seq := range seqs {
			if len(stored[seq]) < offsets[i]+tlog.HashSize {
				return nil, fmt.Errorf("%w at seq %d", ErrNoHash, seq)
			}
			hashes[i] = tlog.Hash(stored[seq][offsets[i]:])
		}
		return hashes, nil
	})
}
