package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/rpc/client"
)

const maxAmount = 100_000

var note = strings.Repeat("Parcel arrived damaged; photos attached. ", 8)

// serial makes the id of every call and workspace, and the draft of every cycle, differ.
var serial atomic.Int64

// A load is a run of review cycles. A cycle is three logged calls: task.create,
// review.request with a draft of about 400 bytes, and decide.approve with its digest.
type load struct {
	// servers are host:port; the clients are spread over them.
	servers []string
	teams   []team
	clients int
	// socket makes all clients share one WebSocket for each token, on the first server.
	socket bool
	// The run ends after duration or after cycles, whichever is set.
	duration time.Duration
	cycles   int64
	// leaveOpen leaves the decision out.
	leaveOpen bool
}

type figures struct {
	calls           int
	rate            float64 // calls a second
	p50, p99, worst time.Duration
	// The processor time that a call took in the server and in PostgreSQL, and then in both to be indexed.
	serverTime, databaseTime, indexTime time.Duration
}

func (l load) run(ctx context.Context) (figures, error) {
	var begun atomic.Int64
	shared := &sockets{server: l.servers[0]}
	defer shared.close()
	group, ctx := errgroup.WithContext(ctx)
	callers, start := make([]*caller, l.clients), time.Now()
	for i := range callers {
		own := &connection{server: l.servers[i%len(l.servers)]}
		c := &caller{exchange: own.exchange}
		if l.socket {
			c.exchange = shared.exchange
		}
		callers[i] = c
		group.Go(func() error {
			defer own.close()
			for n := begun.Add(1); n <= l.cycles || time.Since(start) < l.duration; n = begun.Add(1) {
				if err := cmp.Or(ctx.Err(), c.cycle(l.teams[int(n)%len(l.teams)], l.leaveOpen)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return figures{}, err
	}
	elapsed := time.Since(start)
	var all []time.Duration
	for _, c := range callers {
		all = append(all, c.latencies...)
	}
	return summarise(all, elapsed), nil
}

func summarise(latencies []time.Duration, elapsed time.Duration) figures {
	slices.Sort(latencies)
	n := len(latencies)
	return figures{
		calls: n, rate: float64(n) / elapsed.Seconds(),
		p50: latencies[n/2], p99: latencies[n*99/100], worst: latencies[n-1],
	}
}

// A caller makes one call at a time.
type caller struct {
	exchange  func(token string, call []byte) (answer []byte, _ error)
	latencies []time.Duration
}

func (c *caller) cycle(t team, leaveOpen bool) error {
	n := serial.Add(1)
	created, err := c.call(t.agent, "task.create", `"assignee":"%s","kind":"refund","input":{"order":"%d"}`, agent, n)
	if err != nil {
		return err
	}
	taskID, to := rawjson.Get(created, "task_id"), `"to":["`+reviewer+`"],`
	if t.hasPolicy {
		to = ""
	}
	// The draft's keys are out of order, so the server has to canonicalise it.
	_, err = c.call(t.agent, "review.request",
		`%s"task_id":%s,"artefact":{"order":"%d","note":"%s","action":"refund","amount_minor":%d}`,
		to, taskID, n, note, n%maxAmount)
	if err != nil || leaveOpen {
		return err
	}
	draft := fmt.Appendf(nil, `{"action":"refund","amount_minor":%d,"note":"%s","order":"%d"}`, n%maxAmount, note, n)
	decided, err := c.call(t.reviewer, "decide.approve",
		`"task_id":%s,"comment":"Within policy.","approved_artefact_digest":"sha256:%x"`, taskID, sha256.Sum256(draft))
	if err == nil && string(rawjson.Get(decided, "state")) != `"completed"` {
		return fmt.Errorf("decide.approve did not complete the task: %s", decided)
	}
	return err
}

// call returns the call's result.
func (c *caller) call(from *client.Client, method, params string, args ...any) (_ []byte, err error) {
	const opening = `{"jsonrpc":"2.0","id":"call-%d","method":"%s","params":{"workspace":"%s","from":"%s",`
	body := fmt.Appendf(make([]byte, 0, 1024), opening, serial.Add(1), method, from.Workspace, from.As)
	body = append(fmt.Appendf(body, params, args...), "}}"...)
	if from.Key != nil {
		if body, err = log.Canonical(body); err == nil {
			body, err = log.Sign(body, from.Key.ID, from.Key.Key)
		}
		if err != nil {
			return nil, err
		}
	}
	start := time.Now()
	answer, err := c.exchange(from.Token, body)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", method, err)
	}
	c.latencies = append(c.latencies, time.Since(start))
	result := rawjson.Get(answer, "result")
	if result == nil {
		return nil, fmt.Errorf("%s: %.300s", method, answer)
	}
	return result, nil
}
