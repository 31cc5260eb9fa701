package store

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// SegmentSize is the schema's. A search reads the tasks that so many entries created at a time.
	SegmentSize = 16384
	// KeyBits is the size of a key of the search index. The bits above it hold the segment.
	KeyBits = 44
)

// IndexCursor returns the search index's cursor in a workspace.
func (s *Store) IndexCursor(ctx context.Context, workspace string) (Cursor, error) {
	c := Cursor{Workspace: workspace}
	err := queryRow(ctx, s.shard(workspace), `SELECT coalesce(next_seq, 0), size, coalesce(version, 0)
		FROM workspaces LEFT JOIN index_cursors USING (workspace) WHERE workspace = $1`,
		workspace).Scan(&c.Next, &c.Size, &c.version)
	if errors.Is(err, pgx.ErrNoRows) {
		return c, nil
	}
	return c, err
}

// Unindexed returns those of the search index's cursors that are behind their logs.
func (s *Store) Unindexed(ctx context.Context) ([]Cursor, error) {
	return collectAll(ctx, s, pgx.RowToStructByNameLax[Cursor], `SELECT workspace, coalesce(next_seq, 0) AS next, size
		FROM workspaces LEFT JOIN index_cursors USING (workspace) WHERE coalesce(next_seq, 0) < size`)
}

// A TaskRef names a task in the search index. Seq is the entry that created it.
type TaskRef struct {
	Seq int64
	ID  string
}

// A RoundRow is a round of review in the search index.
type RoundRow struct {
	Task  TaskRef
	Round int
	At    time.Time
	Data  []byte
}

// A KeysRow is some of the keys by which a task is found.
type KeysRow struct {
	Task TaskRef
	// Seq, if they can be erased, is an entry whose erasure takes them all.
	Seq  *int64
	Keys []int64
}

// An IndexStep adds entries to the search index.
type IndexStep struct {
	// From is the cursor as it stood before the entries were read. They end before Next.
	From Cursor
	Next int64
	// Arrived is the time of the last of them.
	Arrived time.Time
	Rounds  []RoundRow
	Keys    []KeysRow
}

// The last entry must still be there, since a failover may have replaced what was read.
const saveIndexStep = `WITH moved AS (
		INSERT INTO index_cursors SELECT @workspace, @next, @version::bigint + 1 WHERE NOT EXISTS (
			SELECT FROM entries WHERE workspace = @workspace AND seq = @next::bigint - 1 AND arrived <> @arrived
		) AND (SELECT size FROM workspaces WHERE workspace = @workspace) >= @next
		ON CONFLICT (workspace) DO UPDATE SET next_seq = excluded.next_seq, version = excluded.version
		WHERE index_cursors.version = @version RETURNING workspace
	), saved_rounds AS (
		INSERT INTO rounds SELECT workspace, r.* FROM moved, unnest(
			@round_ids::text[], @rounds::integer[], @round_tasks::bigint[], @times::timestamptz[], @data::bytea[]) AS r
		ON CONFLICT (workspace, task_id, round) DO UPDATE SET at = excluded.at, data = excluded.data
	), saved_keys AS (
		INSERT INTO task_keys SELECT workspace, id, task, seq, (@keys::bigint[])[first:last] FROM moved, unnest(
			@key_ids::text[], @key_tasks::bigint[], @seqs::bigint[], @firsts::integer[], @lasts::integer[]
		) AS k (id, task, seq, first, last)
	) SELECT count(*) > 0 FROM moved`

// SaveIndexStep saves all of a step, or nothing if another step or an erasure has come since its cursor was read.
func (s *Store) SaveIndexStep(ctx context.Context, workspace string, step IndexStep) (saved bool, _ error) {
	var keys []int64
	var firsts, lasts []int
	for _, row := range step.Keys {
		firsts = append(firsts, len(keys)+1)
		for _, key := range row.Keys {
			keys = append(keys, row.Task.Seq/SegmentSize<<KeyBits|key)
		}
		lasts = append(lasts, len(keys))
	}
	args := pgx.NamedArgs{
		"workspace": workspace, "next": step.Next, "version": step.From.version, "arrived": timeOrNull(step.Arrived),

		"round_ids":   mapped(step.Rounds, func(r RoundRow) string { return indexed(r.Task.ID) }),
		"rounds":      mapped(step.Rounds, func(r RoundRow) int { return r.Round }),
		"round_tasks": mapped(step.Rounds, func(r RoundRow) int64 { return r.Task.Seq }),
		"times":       mapped(step.Rounds, func(r RoundRow) time.Time { return r.At }),
		"data":        mapped(step.Rounds, func(r RoundRow) []byte { return r.Data }),

		"key_ids":   mapped(step.Keys, func(r KeysRow) string { return indexed(r.Task.ID) }),
		"key_tasks": mapped(step.Keys, func(r KeysRow) int64 { return r.Task.Seq }),
		"seqs":      mapped(step.Keys, func(r KeysRow) *int64 { return r.Seq }),
		"keys":      keys, "firsts": firsts, "lasts": lasts,
	}
	var batch pgx.Batch
	// A step that a crash loses is lost with its cursor, and is done again.
	batch.Queue(`SELECT set_config('synchronous_commit', 'off', true), set_config('jit', 'off', true)`)
	queueQuery(&batch, func(row pgx.Rows) error { return row.Scan(&saved) }, saveIndexStep, args)
	err := s.shard(workspace).SendBatch(ctx, &batch).Close()
	return saved && err == nil, err
}

func mapped[From, To any](from []From, convert func(From) To) []To {
	to := make([]To, len(from))
	for i, item := range from {
		to[i] = convert(item)
	}
	return to
}

// queueForgetText deletes all that the search index holds of the content of some entries. It belongs in the
// commit that erases them. The cursor comes first: a step that is being saved is then waited for and deleted
// too, and one that has only read the entries is refused.
func queueForgetText(batch *pgx.Batch, workspace string, seqs []int64) {
	batch.Queue(`INSERT INTO index_cursors VALUES ($1, 0, 1)
		ON CONFLICT (workspace) DO UPDATE SET version = index_cursors.version + 1`, workspace)
	batch.Queue(`DELETE FROM task_keys WHERE workspace = $1 AND seq = ANY ($2)`, workspace, seqs)
}

// A Search selects the tasks that have each key, and a round at a time in the range. A zero time is no limit.
type Search struct {
	Keys         []int64
	Since, Until time.Time
}

func (q Search) args(workspace string) pgx.NamedArgs {
	return pgx.NamedArgs{
		"workspace": workspace, "keys": q.Keys, "since": timeOrNull(q.Since), "until": timeOrNull(q.Until),
		"dated": len(q.Keys) == 0 || !q.Since.IsZero() || !q.Until.IsZero(),
	}
}

// The parts of a search within a segment. The numbers are KeyBits and SegmentSize.
const (
	withKey = `task_keys WHERE keys @> ARRAY[segment << 44 | key] AND workspace = @workspace`
	inRange = `rounds WHERE workspace = @workspace AND task_seq / 16384 = segment
		AND at >= coalesce(@since::timestamptz, '-infinity') AND at < coalesce(@until::timestamptz, 'infinity')`
)

// search runs a query that must use the search index, whatever the planner's statistics say.
func (s *Store) search(ctx context.Context, workspace string, each func(pgx.Rows) error, sql string, args ...any,
) error {
	var batch pgx.Batch
	batch.Queue(`SELECT set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true),
		set_config('max_parallel_workers_per_gather', '0', true)`)
	queueQuery(&batch, each, sql, args...)
	return s.shard(workspace).SendBatch(ctx, &batch).Close()
}

// NextSegment returns the first segment that may hold a match, going from one to another in either direction, or -1.
func (s *Store) NextSegment(ctx context.Context, workspace string, q Search, from, to int64) (int64, error) {
	args := q.args(workspace)
	args["from"], args["to"], args["step"] = from, to, 1
	if to < from {
		args["step"] = -1
	}
	segment := int64(-1)
	err := s.search(ctx, workspace, func(row pgx.Rows) error { return row.Scan(&segment) }, `
		SELECT segment FROM generate_series(@from::bigint, @to::bigint, @step::bigint) AS segment
		WHERE (NOT @dated OR (SELECT true FROM `+inRange+` ORDER BY at LIMIT 1)) AND (
			SELECT true FROM unnest(@keys::bigint[]) AS key WHERE (SELECT true FROM `+withKey+` LIMIT 1) IS NULL LIMIT 1
		) IS NULL LIMIT 1`, args)
	return segment, err
}

// Matches returns the tasks of a segment that a search selects, oldest first.
func (s *Store) Matches(ctx context.Context, workspace string, q Search, segment int64) (tasks []TaskRef, _ error) {
	args := q.args(workspace)
	args["segment"], args["parts"] = segment, len(q.Keys)
	if args["dated"] == true {
		args["parts"] = len(q.Keys) + 1
	}
	err := s.search(ctx, workspace, appendTo(&tasks, pgx.RowToStructByPos[TaskRef]), `
		SELECT task_seq, task_id FROM (VALUES (@segment::bigint)) AS s (segment), LATERAL (
			SELECT t.* FROM unnest(@keys::bigint[]) AS key,
				LATERAL (SELECT DISTINCT task_seq, task_id FROM `+withKey+`) t
			UNION ALL (SELECT DISTINCT task_seq, task_id FROM `+inRange+` AND @dated)
		) parts GROUP BY task_seq, task_id HAVING count(*) = @parts ORDER BY task_seq`, args)
	return tasks, err
}

// Rounds returns the data of the first rounds of some tasks, in the order given. Of the
// first task it leaves out those up to a round. The tasks are as [Store.Matches] gave them.
func (s *Store) Rounds(ctx context.Context, workspace string, tasks []TaskRef, after, limit int) ([][]byte, error) {
	return collectByIndex(ctx, s.shard(workspace), pgx.RowTo[[]byte], `
		SELECT data FROM unnest($2::text[]) WITH ORDINALITY AS wanted (id, n), LATERAL (
			SELECT data FROM rounds WHERE workspace = $1 AND task_id = id AND round > CASE n WHEN 1 THEN $3 ELSE 0 END
			ORDER BY round LIMIT $4
		) r ORDER BY n LIMIT $4`, workspace, mapped(tasks, func(t TaskRef) string { return t.ID }), after, limit)
}

// LatestRounds returns the data of the latest round of each task that the index has.
func (s *Store) LatestRounds(ctx context.Context, workspace string, taskIDs []string) ([][]byte, error) {
	return collectByIndex(ctx, s.shard(workspace), pgx.RowTo[[]byte], `
		SELECT data FROM unnest($2::text[]) WITH ORDINALITY AS wanted (id, n), LATERAL (
			SELECT data FROM rounds WHERE workspace = $1 AND task_id = id ORDER BY round DESC LIMIT 1
		) r ORDER BY n`, workspace, mapped(taskIDs, indexed))
}
