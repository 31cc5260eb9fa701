package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
)

// A Position is a place in a [List].
type Position struct {
	Seq int64
	// Due is set, in Unix microseconds, among the deadlines of a list that is sorted by them.
	Due *int64
}

// An Order says which records a [List] has, and how they are sorted.
type Order int

// The orders.
const (
	ByQueue    Order = iota // those that wait for a person, by the time since when they have
	ByDeadline              // the same, by deadline, and then those that have none; never reversed
	ByState                 // those in one of the list's States, by creation
	Asked                   // all whispers or deliberations, by creation
	Answered                // those of them that no longer wait
)

// A List is some of a workspace's records of one kind.
type List struct {
	Kind    string
	Order   Order
	Reverse bool
	States  []string
	// Mark, if set, passes over records that lack these bytes.
	Mark []byte
	// Reader, if set, passes over most tasks that do not concern that participant.
	Reader string
}

// Position returns a record's place in the list.
func (l List) Position(r rules.Record) Position {
	switch {
	case l.Order == ByDeadline && !r.Deadline.IsZero():
		return Position{r.Queued, new(r.Deadline.UnixMicro())}
	case l.Order == ByDeadline, l.Order == ByQueue:
		return Position{Seq: r.Queued}
	}
	return Position{Seq: r.Created}
}

// A task's record names everyone whom it concerns, unless version 1 of the rules left out its creator.
const selectListed = `SELECT id, state, created, queued, deadline, data FROM records
	WHERE workspace = @workspace AND kind = @kind AND (@mark::bytea IS NULL OR position(@mark IN data) > 0)
	AND (@reader::bytea IS NULL OR position(@reader IN data) > 0 OR position('"creator":' IN data) = 0)`

// Asked spells out the kinds, so that the planner can use their index.
var listQueries = map[Order]string{
	ByQueue: selectListed + ` AND queued <> 0 AND queued > @seq ORDER BY queued ASC LIMIT @limit`,
	ByState: `SELECT r.* FROM unnest(@states::text[]) AS wanted, LATERAL (` + selectListed + `
			AND state <> '' AND state = wanted AND created > @seq ORDER BY created ASC LIMIT @limit
		) r ORDER BY created ASC LIMIT @limit`,
	Asked: selectListed + ` AND kind IN ('whisper', 'deliberation')
		AND created > @seq ORDER BY created ASC LIMIT @limit`,
	Answered: selectListed + ` AND kind IN ('whisper', 'deliberation') AND queued = 0
		AND created > @seq ORDER BY created ASC LIMIT @limit`,
	ByDeadline: `(` + selectListed + ` AND queued <> 0 AND deadline IS NOT NULL AND (deadline, queued) > (@due, @seq)
			ORDER BY deadline, queued LIMIT @limit)
		UNION ALL (` + selectListed + ` AND queued <> 0 AND deadline IS NULL AND queued > @undated
			ORDER BY queued LIMIT @limit)
		LIMIT @limit`,
}

// reversed turns a query that walks forwards from @seq into one that walks back.
var reversed = strings.NewReplacer("> @seq", "< @seq", " ASC", " DESC")

// List returns the first records of a list that lie past a position. The start is at Seq -1, or in
// reverse beyond any seq.
func (s *Store) List(ctx context.Context, workspace string, l List, past Position, limit int) ([]rules.Record, error) {
	return s.State(ctx, workspace).list(l, past, limit)
}

// List implements [rules.State].
func (s State) List(kind string, states []string, limit int) ([]rules.Record, error) {
	return s.list(List{Kind: kind, Order: ByState, States: states}, Position{Seq: -1}, limit)
}

func (s State) list(l List, past Position, limit int) ([]rules.Record, error) {
	args := pgx.NamedArgs{
		"workspace": s.workspace, "kind": l.Kind, "states": l.States, "mark": l.Mark,
		"seq": past.Seq, "undated": -1, "limit": limit,
	}
	if l.Reader != "" {
		args["reader"] = rawjson.Quote(l.Reader)
	}
	switch {
	case past.Due != nil:
		args["due"] = time.UnixMicro(*past.Due)
	case past.Seq < 0:
		args["due"] = pgtype.Timestamptz{InfinityModifier: pgtype.NegativeInfinity, Valid: true}
	default: // beyond every deadline
		args["undated"] = past.Seq
	}
	sql := listQueries[l.Order]
	if l.Reverse {
		sql = reversed.Replace(sql)
	}
	records, err := collectByIndex(s.ctx, s.db, func(row pgx.CollectableRow) (r rules.Record, _ error) {
		var id []byte
		var due pgtype.Timestamptz
		err := row.Scan(&id, &r.State, &r.Created, &r.Queued, &due, &r.Data)
		r.Key, r.Deadline = rules.Key{Kind: l.Kind, ID: string(id)}, due.Time
		return r, err
	}, sql, args)
	if err != nil {
		return nil, fmt.Errorf("listing records: %w", err)
	}
	return records, nil
}

// OpenReviews counts a workspace's tasks that are under review.
func (s *Store) OpenReviews(ctx context.Context, workspace string) (open int64, _ error) {
	const sql = `SELECT count(*) FROM records WHERE workspace = $1 AND kind = $2 AND queued <> 0`
	scan := func(row pgx.Rows) error { return row.Scan(&open) }
	err := queryByIndex(ctx, s.shard(workspace), scan, sql, workspace, rules.KindTask)
	return open, err
}

// A Summary is a workspace in a list of them.
type Summary struct {
	ID       string `json:"id"`
	Size     int64  `json:"audit_count"`
	Imported bool   `json:"imported"`
}

func scanSummary(row pgx.CollectableRow) (s Summary, _ error) {
	var data []byte
	err := row.Scan(&s.ID, &s.Size, &data)
	// Unreadable settings must not hide the other workspaces.
	var settings rules.Workspace
	s.Imported = json.Unmarshal(data, &settings) == nil && settings.Imported
	return s, err
}

// Workspaces lists workspaces in order of id, from the first after a given id. With only, it lists that one alone.
func (s *Store) Workspaces(ctx context.Context, only, after string, limit int) ([]Summary, error) {
	list, err := collectAll(ctx, s, scanSummary, `SELECT workspace, size, settings FROM workspaces
		WHERE ($1 = '' OR workspace = $1) AND workspace > $2 ORDER BY workspace LIMIT $3`, only, after, limit)
	slices.SortFunc(list, func(a, b Summary) int { return strings.Compare(a.ID, b.ID) })
	return list[:min(limit, len(list))], err
}

// Sizes returns the number of entries in each workspace that is a key of wanted, and exists.
func (s *Store) Sizes(ctx context.Context, wanted map[string]int64) (map[string]int64, error) {
	const sql = `SELECT workspace, size, NULL::bytea FROM workspaces WHERE workspace = ANY ($1)`
	found, err := collectAll(ctx, s, scanSummary, sql, slices.Collect(maps.Keys(wanted)))
	sizes := map[string]int64{}
	for _, summary := range found {
		sizes[summary.ID] = summary.Size
	}
	return sizes, err
}

// FindEntry returns the entry that a user names, or [errs.NotFound]. It outlasts a short outage.
func (s *Store) FindEntry(ctx context.Context, workspace string, seq int64) (log.Entry, error) {
	e, err := Retry(ctx, func() (log.Entry, error) { return s.Entry(ctx, workspace, seq) })
	if errors.Is(err, ErrNoEntry) {
		return e, errs.New(errs.NotFound, "workspace %q has no entry audit/%d", workspace, seq)
	}
	return e, err
}
