package store

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
)

// A Usage is a number of bytes that a participant has stored.
type Usage struct {
	Workspace, Participant string
	Bytes                  int64
}

// AddUsages adds to the totals of a day, which starts at midnight UTC. Each participant may appear once.
func (s *Store) AddUsages(ctx context.Context, day time.Time, usages []Usage) (failure error) {
	byShard := map[int][]Usage{}
	for _, u := range usages {
		shard := s.ShardOf(u.Workspace)
		byShard[shard] = append(byShard[shard], u)
	}
	// The order keeps two servers from a deadlock.
	const sql = `INSERT INTO daily_bytes AS d (day, workspace, participant, bytes)
		SELECT $1::date, * FROM unnest($2::text[], $3::text[], $4::bigint[]) ORDER BY 2, 3
		ON CONFLICT (workspace, participant) DO UPDATE
		SET day = excluded.day, bytes = excluded.bytes + CASE WHEN d.day = excluded.day THEN d.bytes ELSE 0 END
		WHERE d.day <= excluded.day`
	for shard, usages := range byShard {
		workspaces := mapped(usages, func(u Usage) string { return u.Workspace })
		participants := mapped(usages, func(u Usage) string { return u.Participant })
		bytes := mapped(usages, func(u Usage) int64 { return u.Bytes })
		_, err := exec(ctx, s.shards[shard], sql, day.UTC(), workspaces, participants, bytes)
		failure = errors.Join(failure, err)
	}
	return failure
}

// UsagesFrom returns the totals of a day that have reached a number of megabytes.
func (s *Store) UsagesFrom(ctx context.Context, day time.Time, megabytes int64) ([]Usage, error) {
	const sql = `SELECT workspace, participant, bytes FROM daily_bytes WHERE day = $1 AND bytes / 1000000 >= $2`
	return collectAll(ctx, s, pgx.RowToStructByPos[Usage], sql, day.UTC(), megabytes)
}
