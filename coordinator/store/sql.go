package store

import (
	"cmp"
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A querier is a shard, or a transaction in one.
type querier interface {
	SendBatch(context.Context, *pgx.Batch) pgx.BatchResults
}

// exec returns the number of rows that a statement affected.
func exec(ctx context.Context, db querier, sql string, args ...any) (rows int64, _ error) {
	var batch pgx.Batch
	batch.Queue(sql, args...).Exec(func(tag pgconn.CommandTag) error {
		rows = tag.RowsAffected()
		return nil
	})
	err := db.SendBatch(ctx, &batch).Close()
	return rows, err
}

// queryRow returns a row whose Scan runs the query.
func queryRow(ctx context.Context, db querier, sql string, args ...any) pgx.Row {
	return rowFunc(func(into ...any) error {
		var batch pgx.Batch
		var scanErr error // kept from pgx, which would forget the statement's description for a mere ErrNoRows
		batch.Queue(sql, args...).QueryRow(func(row pgx.Row) error {
			scanErr = row.Scan(into...)
			return nil
		})
		if err := db.SendBatch(ctx, &batch).Close(); err != nil {
			return err
		}
		return scanErr
	})
}

type rowFunc func(into ...any) error

func (f rowFunc) Scan(into ...any) error { return f(into...) }

// collect returns the rows of a query.
func collect[T any](ctx context.Context, db querier, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	var batch pgx.Batch
	all := []T{}
	queueQuery(&batch, appendTo(&all, scan), sql, args...)
	err := db.SendBatch(ctx, &batch).Close()
	return all, err
}

// collectAll returns the rows of a query on each shard in turn. With an error, it still
// returns those of the other shards, if only some are out of reach.
func collectAll[T any](ctx context.Context, s *Store, scan pgx.RowToFunc[T], sql string, args ...any,
) (all []T, failure error) {
	for _, db := range s.shards {
		rows, err := collect(ctx, db, scan, sql, args...)
		if err != nil && !shardDown(err) {
			return nil, err
		}
		all, failure = append(all, rows...), cmp.Or(failure, err)
	}
	return all, failure
}

// queryByIndex calls each for every row of a query that must walk an index in order.
// Left to itself, a planner whose statistics lag behind a growing table sorts
// the whole remainder of the log for every page.
func queryByIndex(ctx context.Context, db querier, each func(pgx.Rows) error, sql string, args ...any) error {
	var batch pgx.Batch
	batch.Queue(`SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
		set_config('enable_sort', 'off', true), set_config('jit', 'off', true)`)
	queueQuery(&batch, each, sql, args...)
	return db.SendBatch(ctx, &batch).Close()
}

// queueQuery adds a query to a batch. each is called for every row once the batch is sent.
func queueQuery(batch *pgx.Batch, each func(pgx.Rows) error, sql string, args ...any) {
	batch.Queue(sql, args...).Query(func(rows pgx.Rows) error {
		for rows.Next() {
			if err := each(rows); err != nil {
				return err
			}
		}
		return rows.Err()
	})
}

// collectByIndex is [collect] for a query that must walk an index, as in [queryByIndex].
func collectByIndex[T any](ctx context.Context, db querier, scan pgx.RowToFunc[T], sql string, args ...any,
) (all []T, _ error) {
	err := queryByIndex(ctx, db, appendTo(&all, scan), sql, args...)
	return all, err
}

func appendTo[T any](all *[]T, scan pgx.RowToFunc[T]) func(pgx.Rows) error {
	return func(row pgx.Rows) error {
		item, err := scan(row)
		*all = append(*all, item)
		return err
	}
}
