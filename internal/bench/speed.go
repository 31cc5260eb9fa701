package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/chapd/chapd/rpc/client"
)

// A comparison is a row of the table of speed.
type comparison struct {
	name, title       string
	subject, baseline contestant
	// slowDisk adds 2 ms to each flush of PostgreSQL's log.
	slowDisk bool
}

// A contestant starts what it needs, which lasts until ctx ends, and returns a way to time it.
type contestant interface {
	start(ctx context.Context, r *rig) (timed, error)
}

type timed func(time.Duration) (figures, error)

var plain = chapd{clients: 64}

var comparisons = []comparison{
	{"socket", "128 calls at once on WebSockets, to `pgbench`", chapd{clients: 128, socket: true}, pgbench{64}, false},
	{"http", "64 HTTP clients, to `pgbench`", plain, pgbench{64}, false},
	{"tessera", "64 HTTP clients, to Tessera", plain, tessera{}, false},
	{"workspaces", "The same over 1,000 workspaces, to `pgbench`", chapd{clients: 64, teams: 1000}, pgbench{64}, false},
	{"slow-disk", "64 HTTP clients and 2 ms on each commit, to `pgbench`", plain, pgbench{64}, true},
	{"one", "One client, to `pgbench` with one", chapd{clients: 1}, pgbench{1}, false},
	{"init", "A workspace from `chapd init`, to a plain one", chapd{clients: 64, found: initTeam}, plain, false},
	{"policy", "50 rules, 1,000 people in groups, to no policy", chapd{clients: 64, found: policyTeam}, plain, false},
	{"signed", "Every call signed, to none", chapd{clients: 64, found: signingTeam}, plain, false},
	{"waiters", "1,000 waiters, to none", chapd{clients: 64, waiters: 1000}, plain, false},
	{"two-servers", "Two servers on one workspace, to one", chapd{clients: 64, servers: 2}, plain, false},
}

func (r *rig) speed(ctx context.Context, p plan) error {
	t := table{columns: []string{
		"Speed", "Calls a second", "Baseline", "Ratio (least to most)", "Median", "99th percentile",
		"CPU a call: chapd, PostgreSQL, the index afterwards",
	}}
	for _, c := range comparisons {
		if !p.wants("speed", c.name) {
			continue
		}
		compare := func(ctx context.Context, own *rig) error { return own.compare(ctx, p, c, &t) }
		if err := r.apart(ctx, c.name, compare); err != nil {
			return err
		}
	}
	return nil
}

// compare runs the baseline just before each run of the subject, and takes the
// median of the pairs' ratios: a shared machine's speed changes by the minute.
// The first pair only warms caches, and makes the files that PostgreSQL's log then reuses.
func (r *rig) compare(ctx context.Context, p plan, c comparison, t *table) error {
	if c.slowDisk {
		// The delay comes before a flush, and commits that arrive meanwhile share it, as they would on a slow disk.
		const delay = "ALTER DATABASE %s SET commit_delay = 2000; ALTER DATABASE %[1]s SET commit_siblings = 0"
		if err := r.sql(ctx, fmt.Sprintf(delay, r.name)); err != nil {
			return err
		}
	}
	baselineRig := r
	if _, indexes := c.baseline.(chapd); indexes { // on one database, the idle server would index the other's log
		own, err := r.another(ctx)
		if err != nil {
			return err
		}
		defer own.close()
		baselineRig = own
	}
	baseline, err := c.baseline.start(ctx, baselineRig)
	if err != nil {
		return err
	}
	subject, err := c.subject.start(ctx, r)
	if err != nil {
		return err
	}
	var runs []figures
	var baselines, ratios []float64
	for round := range 1 + p.rounds {
		base, err := baseline(p.duration)
		if err != nil {
			return err
		}
		f, err := subject(p.duration)
		if err != nil {
			return err
		}
		if round > 0 {
			runs, baselines, ratios = append(runs, f), append(baselines, base.rate), append(ratios, f.rate/base.rate)
		}
		if err := r.sql(ctx, "CHECKPOINT"); err != nil {
			return err
		}
	}
	t.row("%s | %.0f | %.0f | %s | %s | %s | %d µs, %d µs, %d µs", c.title,
		medianBy(runs, func(f figures) float64 { return f.rate }), median(baselines), spread(ratios),
		ms(medianBy(runs, func(f figures) time.Duration { return f.p50 })),
		ms(medianBy(runs, func(f figures) time.Duration { return f.p99 })),
		medianBy(runs, func(f figures) int64 { return f.serverTime.Microseconds() }),
		medianBy(runs, func(f figures) int64 { return f.databaseTime.Microseconds() }),
		medianBy(runs, func(f figures) int64 { return f.indexTime.Microseconds() }))
	return nil
}

// chapd defaults to one server and one plain workspace.
type chapd struct {
	clients, servers, teams, waiters int
	socket                           bool
	found                            founder
}

func (c chapd) start(ctx context.Context, r *rig) (timed, error) {
	l := load{clients: c.clients, socket: c.socket}
	var s *server
	var err error
	for range max(c.servers, 1) {
		if s, err = r.serve(ctx, unlimited...); err != nil {
			return nil, err
		}
		l.servers = append(l.servers, s.address)
	}
	if c.found == nil {
		c.found = plainTeam
	}
	if l.teams, err = s.found(ctx, max(c.teams, 1), c.found); err != nil {
		return nil, err
	}
	waiters, err := l.startWaiters(ctx, c.waiters)
	if err != nil {
		return nil, err
	}
	return func(duration time.Duration) (figures, error) {
		l.duration = duration
		f, err := r.measure(ctx, l)
		if err != nil {
			return f, err
		}
		indexTime, err := r.awaitIndex(ctx)
		f.indexTime = indexTime / time.Duration(f.calls)
		return f, errors.Join(err, checkWaiting(waiters))
	}, nil
}

// measure runs a load, checks that each call made one entry, and adds the processor time.
func (r *rig) measure(ctx context.Context, l load) (figures, error) {
	before, err := r.entries(ctx)
	if err != nil {
		return figures{}, err
	}
	serverBefore, databaseBefore := r.serverTime(), r.databaseTime()
	f, err := l.run(ctx)
	if err != nil {
		return figures{}, err
	}
	f.serverTime = (r.serverTime() - serverBefore) / time.Duration(f.calls)
	f.databaseTime = (r.databaseTime() - databaseBefore) / time.Duration(f.calls)
	after, err := r.entries(ctx)
	if err == nil && after-before != f.calls {
		err = fmt.Errorf("%d calls made %d entries", f.calls, after-before)
	}
	return f, err
}

// awaitIndex waits until the search index has caught up, so that it slows no later run. It returns the
// processor time that this took, in the servers and in PostgreSQL.
func (r *rig) awaitIndex(ctx context.Context) (time.Duration, error) {
	const behind = `SELECT count(*) FROM workspaces LEFT JOIN index_cursors USING (workspace)
		WHERE coalesce(next_seq, 0) < size`
	before := r.serverTime() + r.databaseTime()
	for {
		time.Sleep(time.Second)
		if left, err := r.count(ctx, behind); left == 0 || err != nil {
			return r.serverTime() + r.databaseTime() - before, err
		}
	}
}

// startWaiters opens reviews in the load's first workspace, and waits on each until ctx ends.
func (l load) startWaiters(ctx context.Context, count int) (waiters []net.Conn, _ error) {
	if count == 0 {
		return nil, nil
	}
	l.cycles, l.leaveOpen = int64(count), true
	if _, err := l.run(ctx); err != nil {
		return nil, err
	}
	t := l.teams[0]
	for review, err := range t.reviewer.Reviews(ctx, "", "") {
		if err != nil {
			return nil, err
		}
		conns, err := hold(ctx, l.servers[0], 1, t.wait(review.TaskID))
		if err != nil {
			return nil, err
		}
		waiters = append(waiters, conns...)
	}
	time.Sleep(time.Second) // for each to read its task and settle
	return waiters, nil
}

// wait returns the agent's request to wait for a task.
func (t team) wait(taskID string) string {
	return get(t.path("/api/tasks/"+taskID+"?wait=5m"), t.agent.Token)
}

func (t team) path(route string) string { return "/workspaces/" + t.agent.Workspace + route }

func checkWaiting(waiters []net.Conn) error {
	var checks errgroup.Group
	for _, conn := range waiters {
		checks.Go(func() error {
			_ = conn.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
			if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
				return errors.New("a waiter did not wait throughout")
			}
			return nil
		})
	}
	return checks.Wait()
}

// pgbench makes bare 420-byte INSERTs, a transaction each.
type pgbench struct{ clients int }

func (p pgbench) start(ctx context.Context, r *rig) (timed, error) {
	return func(duration time.Duration) (figures, error) {
		rate, err := r.baseline(ctx, p.clients, duration)
		return figures{rate: rate}, err
	}, nil
}

// tessera takes the same load as a plain workspace, at the best of several batch sizes.
type tessera struct{}

func (tessera) start(ctx context.Context, r *rig) (best timed, _ error) {
	binary := filepath.Join(r.dir, "tessera-binary")
	if err := build(ctx, "internal/bench/testdata/tessera", binary); err != nil {
		return nil, err
	}
	as := func(uri string) *client.Client { return &client.Client{Workspace: "w", As: uri, Token: adminToken} }
	var bestRate float64
	for _, size := range []int{16, 32, 48, 64} {
		batch := strconv.Itoa(size)
		s, err := r.launch(ctx, binary, "--batch", batch, "--dir", filepath.Join(r.dir, "tessera-"+batch))
		if err != nil {
			return nil, err
		}
		run := func(duration time.Duration) (figures, error) {
			teams := []team{{agent: as(agent), reviewer: as(reviewer)}}
			return load{servers: []string{s.address}, teams: teams, clients: plain.clients, duration: duration}.run(ctx)
		}
		rate, err := medianOf(3, func() (float64, error) {
			f, err := run(time.Second)
			return f.rate, err
		})
		if err != nil {
			return nil, err
		}
		if rate > bestRate {
			best, bestRate = run, rate
		}
	}
	return best, nil
}
