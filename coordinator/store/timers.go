package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
)

// Due returns up to limit of a shard's records that are due, by workspace, with Kind and
// Data set. Workspaces take turns to fill the limit, and those in skip are left out.
func (s *Store) Due(ctx context.Context, shard int, now time.Time, skip []string, limit int,
) (map[string][]rules.Record, error) {
	ctx, cancel := s.WithDeadline(ctx)
	defer cancel()
	due := map[string][]rules.Record{}
	err := queryByIndex(ctx, s.shards[shard], func(row pgx.Rows) error {
		var workspace string
		var record rules.Record
		if err := row.Scan(&workspace, &record.Kind, &record.Data); err != nil {
			return err
		}
		due[workspace] = append(due[workspace], record)
		return nil
	}, `WITH due AS MATERIALIZED (
			SELECT workspace, kind, data, due FROM records WHERE due <= $1 AND workspace <> ALL ($2)
		)
		SELECT workspace, kind, data FROM due
		ORDER BY row_number() OVER (PARTITION BY workspace ORDER BY due) LIMIT $3`,
		now, append([]string{}, skip...), limit) // a nil array would be NULL
	return due, err
}

// WithOpenReviews returns the workspaces that may have a review open.
func (s *Store) WithOpenReviews(ctx context.Context) ([]string, error) {
	return collectAll(ctx, s, pgx.RowTo[string], `SELECT workspace FROM workspaces w WHERE EXISTS (
		SELECT FROM records r WHERE r.workspace = w.workspace AND kind = $1 AND state <> '' AND state IN ($2, $3)
	)`, rules.KindTask, chap.StateReviewRequested, chap.StatePaused)
}
