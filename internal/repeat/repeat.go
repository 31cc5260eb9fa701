// Package repeat has chapd's two loops: one that retries, and one that runs a job on a schedule.
package repeat

import (
	"context"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// While calls try again, after growing pauses of up to a quarter of a second, while it fails with
// an error that passing accepts. It gives up after limit or when ctx ends, and returns the last error.
func While(ctx context.Context, limit time.Duration, passing func(error) bool, try func() error) (last error) {
	pauses := &backoff.ExponentialBackOff{
		InitialInterval: time.Millisecond, Multiplier: 2, MaxInterval: 250 * time.Millisecond,
	}
	_, _ = backoff.Retry(ctx, func() (struct{}, error) {
		if last = try(); last != nil && passing(last) {
			return struct{}{}, last
		}
		return struct{}{}, nil
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(limit))
	return last
}

// Every runs a job with a pause before each run, until ctx ends. It logs when the job starts to fail.
func Every(ctx context.Context, pause time.Duration, name string, job func(context.Context) error) {
	for failing := false; Sleep(ctx, pause); {
		err := job(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			slog.Warn(name+" failed; trying again", "error", err)
		}
		failing = err != nil
	}
}

// Backoff returns the pause after some failures in a row: a second after the first, and doubling up to a limit.
func Backoff(failures int, limit time.Duration) time.Duration {
	return min(time.Second<<min(failures-1, 16), limit)
}

// Sleep waits for the pause, and returns false if ctx ends first.
func Sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pause):
		return true
	}
}
