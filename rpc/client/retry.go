package client

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/sourcegraph/jsonrpc2"
)

const (
	// restartLimit is how long a write waits for a server that is restarting.
	restartLimit = time.Minute
	// attemptLimit ends an attempt on a connection that has gone silent.
	attemptLimit = 45 * time.Second
	firstPause   = 50 * time.Millisecond
	longestPause = 2 * time.Second
	forever      = 0
)

type unreachableError struct{ cause error }

func (e *unreachableError) Error() string { return "cannot reach the server: " + e.cause.Error() }
func (e *unreachableError) Unwrap() error { return e.cause }

// transient reports whether the same request may fare better later.
func transient(err error) bool {
	if failure, ok := errors.AsType[*HTTPError](err); ok {
		// A daily limit is not worth waiting out.
		brief := failure.RetryAfter <= restartLimit
		return (failure.Status == http.StatusTooManyRequests && brief) || failure.Status >= 500
	}
	_, unreachable := errors.AsType[*unreachableError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return (unreachable && !untrusted) || Refused(err, jsonrpc2.CodeInternalError)
}

// Retry repeats attempt while the server is down or busy, until ctx ends. Each
// attempt has 45 seconds.
func Retry(ctx context.Context, attempt func(context.Context) error) error {
	return retry(ctx, forever, attempt)
}

// persist is retry for an attempt that returns a value.
func persist[T any](ctx context.Context, limit time.Duration, attempt func(context.Context) (T, error)) (T, error) {
	var value T
	err := retry(ctx, limit, func(ctx context.Context) (err error) {
		value, err = attempt(ctx)
		return err
	})
	return value, err
}

// retry repeats attempt while it fails in a transient way, for up to limit.
func retry(ctx context.Context, limit time.Duration, attempt func(context.Context) error) error {
	pauses := &backoff.ExponentialBackOff{
		InitialInterval: firstPause, MaxInterval: longestPause, Multiplier: 2, RandomizationFactor: 0.3,
	}
	var last error
	interrupted := false
	_, err := backoff.Retry(ctx, func() (any, error) {
		bounded, cancel := context.WithTimeout(ctx, attemptLimit)
		defer cancel()
		began := time.Now()
		if last = attempt(bounded); !transient(last) {
			return nil, nil
		}
		if time.Since(began) > longestPause {
			pauses.Reset() // a quiet stream that ended is no reason to back off
		}
		interrupted = ctx.Err() != nil
		return nil, last
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(limit))
	switch {
	case interrupted:
		return ended(ctx) // the server is not to blame
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("%w; the last attempt: %w", ended(ctx), last)
	}
	return last
}

// ended returns an error that is ctx's, and tells its cause.
func ended(ctx context.Context) error { return endedError{context.Cause(ctx), ctx.Err()} }

type endedError struct{ cause, kind error }

func (e endedError) Error() string   { return e.cause.Error() }
func (e endedError) Unwrap() []error { return []error{e.cause, e.kind} }

// Write is like [Client.Call] for a call that changes something, and goes on
// trying for a minute while the server is down or busy. The call takes effect
// at most once: unless params has an idempotency_key it gets a random one,
// which is kept only in memory.
func (c *Client) Write(ctx context.Context, method string, params, result any) error {
	members, err := paramsOf(params)
	if err != nil {
		return err
	}
	// The server knows a repeated rotation by its content, even from another process. A random key would hide it.
	if method != "participant.rotate_key" {
		setDefault(members, "idempotency_key", rand.Text())
	}
	return retry(ctx, restartLimit, func(ctx context.Context) error {
		return c.Call(ctx, method, members, result)
	})
}
