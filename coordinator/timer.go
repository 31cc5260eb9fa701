package coordinator

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/log/store"
)

const (
	timerInterval = 250 * time.Millisecond
	maxTimers     = 200 // at a time
)

// sendTimers sends the calls of records that are due. Every server does, and
// the rules accept only the first.
func (c *Coordinator) sendTimers(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, attemptLimit)
	defer cancel()
	type timer struct {
		workspace string
		record    rules.Record
	}
	var timers []timer
	// A few from each workspace, so that one which cannot be written to starves no other.
	err := store.Query(ctx, c.pool, func(rows pgx.Rows) error {
		var t timer
		err := rows.Scan(&t.workspace, &t.record.Kind, &t.record.Data)
		timers = append(timers, t)
		return err
	}, `WITH ripe AS MATERIALIZED (SELECT workspace, kind, data, due FROM records WHERE due <= $1)
		SELECT workspace, kind, data FROM ripe ORDER BY row_number() OVER (PARTITION BY workspace ORDER BY due) LIMIT $2`, time.Now(), maxTimers)
	var sending sync.WaitGroup
	defer sending.Wait()
	inFlight := make(chan struct{}, 16)
	for _, t := range timers {
		call, failure := rules.Timer(stored{ctx, c.pool, t.workspace}, t.workspace, t.record)
		if err = errors.Join(err, failure); failure == nil {
			inFlight <- struct{}{}
			sending.Go(func() {
				_, _ = c.Write(call) // refused if another server was first, and still due if it failed
				<-inFlight
			})
		}
	}
	return err
}
