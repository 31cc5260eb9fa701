package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/chapd/chapd/log/jwk"
	"github.com/chapd/chapd/rpc/client"
)

// A scenario is a row of the table of appends.
type scenario struct {
	name                         string
	clients, workspaces, servers int
	signed                       bool
	waiters                      int
}

var scenarios = []scenario{
	{name: "64 clients, one workspace", clients: 64, workspaces: 1, servers: 1},
	{name: "64 clients, 1,000 workspaces", clients: 64, workspaces: 1000, servers: 1},
	{name: "One client", clients: 1, workspaces: 1, servers: 1},
	{name: "64 clients, one workspace, 1,000 waiters", clients: 64, workspaces: 1, servers: 1, waiters: 1000},
	{name: "64 clients, one workspace, every call signed", clients: 64, workspaces: 1, servers: 1, signed: true},
	{name: "64 clients, one workspace, two servers", clients: 64, workspaces: 1, servers: 2},
}

// appends runs the baseline just before each run of a scenario, and takes the
// median of the pairs' ratios: a shared machine's speed changes by the minute.
func (r *rig) appends(ctx context.Context, p plan) error {
	fmt.Println("| Appends | Calls a second | pgbench | Ratio (least to most) | Median | 99th percentile | Server's peak memory |\n|---|---|---|---|---|---|---|")
	for i, s := range scenarios {
		var rates, baselines, ratios, memories []float64
		var p50, p99 []time.Duration
		for round := range p.rounds {
			var baseline float64
			f, memory, err := r.play(ctx, s, fmt.Sprintf("round%d-%d", round, i), p.duration, func() (err error) {
				baseline, err = r.baseline(ctx, s.clients, p.duration)
				return err
			})
			if err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
			rates, baselines, ratios = append(rates, f.rate), append(baselines, baseline), append(ratios, f.rate/baseline)
			memories, p50, p99 = append(memories, memory), append(p50, f.p50), append(p99, f.p99)
		}
		fmt.Printf("| %s | %.0f | %.0f | %s | %s | %s | %.0f MB |\n", s.name, median(rates), median(baselines), spread(ratios),
			ms(median(p50)), ms(median(p99)), slices.Max(memories))
	}
	return nil
}

// play runs a scenario on new servers and new workspaces, and calls ready once they are set up.
func (r *rig) play(ctx context.Context, s scenario, prefix string, duration time.Duration, ready func() error) (_ figures, megabytes float64, _ error) {
	l := load{clients: s.clients, duration: duration}
	for range s.servers {
		server, err := r.serve(ctx)
		if err != nil {
			return figures{}, 0, err
		}
		defer func() { megabytes = max(megabytes, server.stop()) }()
		l.servers = append(l.servers, server.address)
	}
	for i := range s.workspaces {
		l.workspaces = append(l.workspaces, fmt.Sprintf("%s-%d", prefix, i))
	}
	if s.signed {
		l.key = new(jwk.Generate())
	}
	if err := l.open(); err != nil {
		return figures{}, 0, err
	}
	if err := ready(); err != nil {
		return figures{}, 0, err
	}
	stillWaiting, err := l.startWaiters(ctx, s.waiters)
	if err != nil {
		return figures{}, 0, err
	}
	before, miscount := r.entries(ctx)
	f, err := l.run(ctx)
	left := stillWaiting()
	after, failure := r.entries(ctx)
	if err = errors.Join(err, miscount, failure); err == nil && (left != s.waiters || after-before != f.calls) {
		err = fmt.Errorf("%d calls made %d entries, and %d of %d waiters waited throughout", f.calls, after-before, left, s.waiters)
	}
	return f, 0, err
}

// startWaiters opens reviews in the load's first workspace and waits on each.
// The function that it returns ends the waits, and counts those that had no answer.
func (l load) startWaiters(ctx context.Context, count int) (finish func() int, _ error) {
	var conns []net.Conn
	finish = func() (waiting int) {
		var mu sync.Mutex
		var checks sync.WaitGroup
		for _, conn := range conns {
			checks.Go(func() {
				defer conn.Close()
				_ = conn.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
				if answer, err := io.ReadAll(conn); len(answer) == 0 && errors.Is(err, os.ErrDeadlineExceeded) {
					mu.Lock()
					defer mu.Unlock()
					waiting++
				}
			})
		}
		checks.Wait()
		return waiting
	}
	if count == 0 {
		return finish, nil
	}
	if _, err := (load{servers: l.servers, workspaces: l.workspaces[:1], clients: 16, cycles: int64(count), leaveOpen: true}).run(ctx); err != nil {
		return nil, err
	}
	reader := client.Client{Server: "http://" + l.servers[0], Workspace: l.workspaces[0]}
	for review, err := range reader.Reviews(ctx, "", "") {
		var conn net.Conn
		if err == nil {
			conn, err = net.Dial("tcp", l.servers[0])
		}
		if err == nil {
			conns = append(conns, conn)
			_, err = fmt.Fprintf(conn, "GET /workspaces/%s/api/tasks/%s?wait=5m HTTP/1.1\r\nHost: %s\r\n\r\n", reader.Workspace, review.TaskID, l.servers[0])
		}
		if err != nil {
			return nil, err
		}
	}
	time.Sleep(time.Second) // for each to read its task and settle
	return finish, nil
}
