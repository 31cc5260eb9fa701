package store

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
)

// This file fills the table of notices from the logs, and lets operators and people manage it.

// AddDestination starts a new destination at the heads of the logs, so that it is not told of the past.
func (s *Store) AddDestination(ctx context.Context, id string) error {
	for _, db := range s.shards {
		// Citus refuses the two statements as one.
		err := db.commit(ctx, func(tx pgx.Tx) error {
			added, err := exec(ctx, tx, `INSERT INTO webhooks VALUES ($1) ON CONFLICT DO NOTHING`, id)
			if err != nil || added == 0 {
				return err
			}
			_, err = exec(ctx, tx, `INSERT INTO webhook_cursors (workspace, webhook, next_seq)
				SELECT workspace, $1, size FROM workspaces`, id)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// PauseDestination holds back all that is for a destination until a time or, if it is gone, until it is resumed.
func (s *Store) PauseDestination(ctx context.Context, id string, until time.Time, gone bool) error {
	return s.execAll(ctx, `UPDATE webhooks SET paused_until = greatest(paused_until, $2), gone = gone OR $3
		WHERE id = $1`, id, until, gone)
}

// ResumeDestinations undoes [Store.PauseDestination].
func (s *Store) ResumeDestinations(ctx context.Context, ids []string) error {
	return s.execAll(ctx, `UPDATE webhooks SET paused_until = 'epoch', gone = false WHERE id = ANY ($1)`, ids)
}

func (s *Store) execAll(ctx context.Context, sql string, args ...any) error {
	for _, db := range s.shards {
		if _, err := exec(ctx, db, sql, args...); err != nil {
			return err
		}
	}
	return nil
}

// A Cursor is how far the search index, or some destinations of notices, have come in a workspace's log.
type Cursor struct {
	Workspace    string
	Destinations []string
	// Next is the first entry that has not been taken in, and Size the number in the log.
	Next, Size int64
	version    int64
}

// Cursors returns those of the destinations' cursors that are behind their logs.
func (s *Store) Cursors(ctx context.Context, destinations []string) ([]Cursor, error) {
	return collectAll(ctx, s, pgx.RowToStructByPos[Cursor], `
		SELECT w.workspace, array_agg(d.id ORDER BY d.id), coalesce(c.next_seq, 0), w.size
		FROM workspaces w CROSS JOIN webhooks d
			LEFT JOIN webhook_cursors c ON (c.workspace, c.webhook) = (w.workspace, d.id)
		WHERE d.id = ANY ($1) AND NOT d.gone AND coalesce(c.next_seq, 0) < w.size
		GROUP BY 1, 3, 4`, destinations)
}

// A Notice is one thing to tell one recipient. Its Body must hold none of a task's content.
type Notice struct {
	ID, Destination, Recipient, TaskID string
	Seq                                int64
	Type                               string
	Due                                time.Time
	// Once keeps the notice after it is sent, so that another with its ID is ignored.
	Once bool
	Body []byte
}

var errCursorMoved = errors.New("another server moved the cursor")

// Advance moves a cursor to next and adds the notices of the entries between, or does nothing if another
// server has done so. It first forgets each task's Once notices from before the seq that ended gives.
func (s *Store) Advance(ctx context.Context, c Cursor, next int64, ended map[string]int64, notices []Notice) error {
	tasks := slices.Collect(maps.Keys(ended))
	seqs := mapped(tasks, func(task string) int64 { return ended[task] })
	err := s.shard(c.Workspace).commit(ctx, func(tx pgx.Tx) error {
		if c.Next == 0 { // the cursors may not exist yet
			_, err := exec(ctx, tx, `INSERT INTO webhook_cursors (workspace, webhook)
				SELECT $1, unnest($2::text[]) ON CONFLICT DO NOTHING`, c.Workspace, c.Destinations)
			if err != nil {
				return err
			}
		}
		moved, err := exec(ctx, tx, `
			UPDATE webhook_cursors SET next_seq = $4 WHERE workspace = $1 AND webhook = ANY ($2) AND next_seq = $3`,
			c.Workspace, c.Destinations, c.Next, next)
		if err != nil {
			return err
		}
		if moved < int64(len(c.Destinations)) {
			return errCursorMoved
		}
		var batch pgx.Batch
		batch.Queue(`DELETE FROM notices n USING unnest($3::text[], $4::bigint[]) AS ended (task_id, seq)
			WHERE workspace = $1 AND destination = ANY ($2) AND once
				AND n.task_id = ended.task_id AND n.seq < ended.seq`,
			c.Workspace, c.Destinations, tasks, seqs)
		for some := range slices.Chunk(notices, 5000) {
			queueNotices(&batch, c.Workspace, some)
		}
		return tx.SendBatch(ctx, &batch).Close()
	})
	if errors.Is(err, errCursorMoved) {
		return nil
	}
	return err
}

func queueNotices(batch *pgx.Batch, workspace string, notices []Notice) {
	destinations := mapped(notices, func(n Notice) string { return n.Destination })
	recipients := mapped(notices, func(n Notice) string { return n.Recipient })
	batch.Queue(`INSERT INTO notices (workspace, `+noticeColumns+`)
		SELECT $1, * FROM unnest($2::text[], $3::text[], $4::text[], $5::text[], $6::bigint[], $7::text[],
			$8::timestamptz[], $9::boolean[], $10::bytea[])
		ON CONFLICT DO NOTHING`, workspace, noticeIDs(notices), destinations, recipients,
		mapped(notices, func(n Notice) string { return n.TaskID }),
		mapped(notices, func(n Notice) int64 { return n.Seq }),
		mapped(notices, func(n Notice) string { return n.Type }),
		mapped(notices, func(n Notice) time.Time { return n.Due }),
		mapped(notices, func(n Notice) bool { return n.Once }),
		mapped(notices, func(n Notice) []byte { return n.Body }))
	batch.Queue(`INSERT INTO notice_queues (workspace, destination, recipient)
		SELECT DISTINCT $1, * FROM unnest($2::text[], $3::text[]) ON CONFLICT DO NOTHING`,
		workspace, destinations, recipients)
}

const noticeColumns = `id, destination, recipient, task_id, seq, type, due, once, body`

// A NoticeFilter selects the notices for its Destinations that match each other field that is set.
type NoticeFilter struct {
	Destinations  []string
	Workspace, ID string
}

const (
	ofDestinations = `destination = ANY ($1) AND $2 IN ('', workspace)`
	setAside       = ofDestinations + ` AND $3 IN ('', id) AND state = 'set_aside'`
)

// FailedNotices returns the first notices that are set aside.
func (s *Store) FailedNotices(ctx context.Context, f NoticeFilter, limit int) ([]chap.FailedNotice, error) {
	failed, err := collectAll(ctx, s, pgx.RowToStructByPos[chap.FailedNotice], `
		SELECT id, destination, workspace, recipient, task_id, seq, type, error FROM notices
		WHERE `+setAside+` ORDER BY workspace, seq LIMIT $4`, f.Destinations, f.Workspace, f.ID, limit)
	slices.SortStableFunc(failed, func(a, b chap.FailedNotice) int { return cmp.Compare(a.Workspace, b.Workspace) })
	return failed[:min(len(failed), limit)], err
}

// ResendNotices queues again the notices that are set aside, and counts them. Their queues stop backing off.
func (s *Store) ResendNotices(ctx context.Context, f NoticeFilter) (int, error) {
	ids, err := collectAll(ctx, s, pgx.RowTo[string],
		`UPDATE notices SET state = 'queued', error = '' WHERE `+setAside+` RETURNING id`,
		f.Destinations, f.Workspace, f.ID)
	if err != nil {
		return 0, err
	}
	return len(ids), s.execAll(ctx, `UPDATE notice_queues SET not_until = 'epoch'
		WHERE `+ofDestinations+` AND holder = 0 AND error <> ''`, f.Destinations, f.Workspace)
}

// DiscardNotices gives up the notices that are set aside, and counts them.
func (s *Store) DiscardNotices(ctx context.Context, f NoticeFilter) (int, error) {
	ids, err := collectAll(ctx, s, pgx.RowTo[string],
		`DELETE FROM notices WHERE `+setAside+` RETURNING id`, f.Destinations, f.Workspace, f.ID)
	return len(ids), err
}

// A Backlog is what a destination has yet to get.
type Backlog struct {
	Destination       string
	Waiting, SetAside int
	// Oldest is when the oldest of those that wait fell due, or nil.
	Oldest *time.Time
	Gone   bool
	// Error is the latest failure of a queue that has not recovered.
	Error string
}

// Backlogs returns the backlog of each destination, in one workspace or, with none, in all.
func (s *Store) Backlogs(ctx context.Context, f NoticeFilter, now time.Time) (map[string]Backlog, error) {
	parts, err := collectAll(ctx, s, pgx.RowToStructByPos[Backlog], `
		SELECT d.id, queued.count,
			(SELECT count(*) FROM notices WHERE destination = d.id AND $2 IN ('', workspace) AND state = 'set_aside'),
			queued.oldest, d.gone,
			coalesce((SELECT error FROM notice_queues WHERE destination = d.id AND $2 IN ('', workspace) AND error <> ''
				ORDER BY not_until DESC LIMIT 1), '')
		FROM webhooks d, LATERAL (SELECT count(*), min(due) AS oldest FROM notices
			WHERE destination = d.id AND $2 IN ('', workspace) AND state = 'queued' AND due <= $3) queued
		WHERE d.id = ANY ($1)`, f.Destinations, f.Workspace, now)
	backlogs := map[string]Backlog{}
	for _, b := range parts {
		other := backlogs[b.Destination]
		b.Waiting, b.SetAside = b.Waiting+other.Waiting, b.SetAside+other.SetAside
		b.Gone, b.Error = b.Gone || other.Gone, cmp.Or(b.Error, other.Error)
		if b.Oldest == nil || other.Oldest != nil && other.Oldest.Before(*b.Oldest) {
			b.Oldest = other.Oldest
		}
		backlogs[b.Destination] = b
	}
	return backlogs, err
}

// Muted returns the types of notice that a person has turned off in a workspace.
func (s *Store) Muted(ctx context.Context, workspace, participant string) ([]string, error) {
	return collect(ctx, s.shard(workspace), pgx.RowTo[string],
		`SELECT unnest(muted) FROM notice_choices WHERE workspace = $1 AND participant = $2`, workspace, participant)
}

// SetMuted replaces what [Store.Muted] returns.
func (s *Store) SetMuted(ctx context.Context, workspace, participant string, types []string) error {
	return s.shard(workspace).execDurably(ctx, `INSERT INTO notice_choices VALUES ($1, $2, $3)
		ON CONFLICT (workspace, participant) DO UPDATE SET muted = $3`,
		workspace, participant, append([]string{}, types...))
}

// A ReviewQueue sums up a workspace's open reviews.
type ReviewQueue struct {
	Workspace string
	Open      int
	Oldest    time.Time
}

// ReviewQueues returns one for each workspace that has an open review.
func (s *Store) ReviewQueues(ctx context.Context) ([]ReviewQueue, error) {
	return collectAll(ctx, s, pgx.RowToStructByPos[ReviewQueue], `
		SELECT workspace, open, arrived FROM (
			SELECT workspace, count(*) AS open, min(queued) AS seq FROM records
			WHERE kind = $1 AND queued <> 0 GROUP BY 1
		) queues JOIN entries USING (workspace, seq)`, rules.KindTask)
}
