package store

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// A Queue holds one recipient's notices of one workspace. A server sends from it only under a lease.
type Queue struct {
	Workspace, Destination, Recipient string
	// NotUntil is when it can next be leased.
	NotUntil time.Time
	// Failures counts the attempts that have failed in a row, and Rejections those that blamed the notice.
	Failures, Rejections int
	Error                string

	holder int64
}

// ErrLeaseLost means that another server holds the queue.
var ErrLeaseLost = errors.New("another server has taken over")

const inQueue = `(workspace, destination, recipient) = ($1, $2, $3)`

// ReadyQueues returns the free queues that have a notice due, those that have waited longest first.
// It returns at least limit for each destination that has so many.
func (s *Store) ReadyQueues(ctx context.Context, destinations []string, now time.Time, limit int) ([]Queue, error) {
	queues, err := collectAll(ctx, s, pgx.RowToStructByNameLax[Queue], `
		SELECT workspace, destination, recipient, not_until FROM (
			SELECT q.*, row_number() OVER (PARTITION BY destination ORDER BY not_until) AS place
			FROM notice_queues q JOIN webhooks d ON d.id = q.destination
			WHERE d.id = ANY ($1) AND NOT d.gone AND d.paused_until <= $2 AND q.not_until <= $2 AND EXISTS (
				SELECT FROM notices n WHERE state = 'queued' AND due <= $2
					AND (n.workspace, n.destination, n.recipient) = (q.workspace, q.destination, q.recipient))
		) ready WHERE place <= $3`, destinations, now, limit)
	slices.SortFunc(queues, func(a, b Queue) int { return a.NotUntil.Compare(b.NotUntil) })
	return queues, err
}

// LeaseQueue takes a queue that is free at now and reads its counts, or fails with [ErrLeaseLost].
func (s *Store) LeaseQueue(ctx context.Context, q *Queue, now, until time.Time) error {
	q.holder = rand.Int64() | 1
	err := queryRow(ctx, s.shard(q.Workspace), `UPDATE notice_queues SET holder = $4, not_until = $6
		WHERE `+inQueue+` AND not_until <= $5 RETURNING failures, rejections, error`,
		q.Workspace, q.Destination, q.Recipient, q.holder, now, until).Scan(&q.Failures, &q.Rejections, &q.Error)
	if errors.Is(err, pgx.ErrNoRows) {
		return ErrLeaseLost
	}
	return err
}

// RenewLease extends a lease, or fails with [ErrLeaseLost].
func (s *Store) RenewLease(ctx context.Context, q Queue, until time.Time) error {
	held, err := exec(ctx, s.shard(q.Workspace), `UPDATE notice_queues SET not_until = $5
		WHERE `+inQueue+` AND holder = $4`, q.Workspace, q.Destination, q.Recipient, q.holder, until)
	if err == nil && held == 0 {
		return ErrLeaseLost
	}
	return err
}

// ReleaseQueue ends a lease, and stores the queue's NotUntil, counts and Error.
func (s *Store) ReleaseQueue(ctx context.Context, q Queue) error {
	_, err := exec(ctx, s.shard(q.Workspace), `
		UPDATE notice_queues SET holder = 0, not_until = $5, failures = $6, rejections = $7, error = $8
		WHERE `+inQueue+` AND holder = $4`,
		q.Workspace, q.Destination, q.Recipient, q.holder, q.NotUntil, q.Failures, q.Rejections, q.Error)
	return err
}

// DueNotices returns the first of a queue's notices that are due.
func (s *Store) DueNotices(ctx context.Context, q Queue, now time.Time, limit int) ([]Notice, error) {
	return collect(ctx, s.shard(q.Workspace), pgx.RowToStructByPos[Notice], `SELECT `+noticeColumns+` FROM notices
		WHERE `+inQueue+` AND state = 'queued' AND due <= $4 ORDER BY due, seq LIMIT $5`,
		q.Workspace, q.Destination, q.Recipient, now, limit)
}

// NoticesSent takes notices off their queue.
func (s *Store) NoticesSent(ctx context.Context, workspace string, notices []Notice) error {
	_, err := exec(ctx, s.shard(workspace), `
		WITH kept AS (UPDATE notices SET state = 'sent' WHERE workspace = $1 AND id = ANY ($2) AND once)
		DELETE FROM notices WHERE workspace = $1 AND id = ANY ($2) AND NOT once`, workspace, noticeIDs(notices))
	return err
}

// DropNotices deletes notices, so that they can be made again.
func (s *Store) DropNotices(ctx context.Context, workspace string, notices []Notice) error {
	_, err := exec(ctx, s.shard(workspace), `DELETE FROM notices WHERE workspace = $1 AND id = ANY ($2)`,
		workspace, noticeIDs(notices))
	return err
}

// SetNoticesAside takes notices off their queue until [Store.ResendNotices].
func (s *Store) SetNoticesAside(ctx context.Context, workspace string, notices []Notice, cause string) error {
	_, err := exec(ctx, s.shard(workspace), `UPDATE notices SET state = 'set_aside', error = $3
		WHERE workspace = $1 AND id = ANY ($2)`, workspace, noticeIDs(notices), cause)
	return err
}

func noticeIDs(notices []Notice) []string {
	return mapped(notices, func(n Notice) string { return n.ID })
}
