package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

// A filled server has a database to itself, with one workspace.
type filled struct {
	*rig
	server *server
	team   team
	load   load
}

// largeLog makes a large log in one long run. It then measures it, and one a tenth of its size.
func (r *rig) largeLog(ctx context.Context, p plan) error {
	if !p.wants("long", "large") {
		return nil
	}
	big, err := r.newLog(ctx)
	if err != nil {
		return err
	}
	defer big.close()
	if err := big.longRun(ctx, p.entries); err != nil || !slices.Contains(p.rows, "large") {
		return err
	}
	small, err := r.newLog(ctx)
	if err != nil {
		return err
	}
	defer small.close()
	if _, err := small.append(ctx, p.entries/10); err != nil {
		return err
	}
	if err := errors.Join(small.settle(ctx), big.settle(ctx)); err != nil {
		return err
	}
	if err := growth(ctx, p, small, big); err != nil {
		return err
	}
	big.load.leaveOpen = true
	if _, err := big.append(ctx, p.entries/100*3); err != nil {
		return err
	}
	if err := big.settle(ctx); err != nil {
		return err
	}
	t := &table{columns: []string{fmt.Sprintf("At %d entries and %d open reviews", p.entries, p.entries/100), "Result"}}
	for _, part := range []func(context.Context, plan, *table) error{big.verifyChain, big.reads, big.verifyOffline} {
		if err := part(ctx, p, t); err != nil {
			return err
		}
	}
	t.row("The server's peak memory, through all of the above | %.0f MB", peak(big.server.process))
	return nil
}

func (r *rig) newLog(ctx context.Context) (*filled, error) {
	own, err := r.another(ctx)
	if err != nil {
		return nil, err
	}
	s, err := own.serve(ctx, unlimited...)
	if err != nil {
		return nil, err
	}
	teams, err := s.found(ctx, 1, plainTeam)
	if err != nil {
		own.close()
		return nil, err
	}
	return &filled{own, s, teams[0], load{servers: []string{s.address}, teams: teams, clients: 64}}, nil
}

func (f *filled) append(ctx context.Context, calls int64) (figures, error) {
	f.load.cycles = calls/3 + 1
	return f.measure(ctx, f.load)
}

// settle makes sure that no figure pays for the writing before it.
func (f *filled) settle(ctx context.Context) error {
	_, err := f.awaitIndex(ctx)
	return errors.Join(err, f.sql(ctx, "CHECKPOINT"))
}

// longRun reports each tenth of the run, with the checkpoints and vacuums that PostgreSQL has begun so far.
func (f *filled) longRun(ctx context.Context, calls int64) error {
	const (
		redo    = `SELECT (redo_lsn - '0/0')::bigint FROM pg_control_checkpoint()`
		vacuums = `SELECT coalesce(sum(autovacuum_count), 0) FROM pg_stat_user_tables`
	)
	t := table{columns: []string{
		"A long run, by tenths", "Calls a second", "Median", "99th percentile", "Slowest", "A checkpoint ended",
		"Tables vacuumed so far",
	}}
	lastRedo, err := f.count(ctx, redo)
	if err != nil {
		return err
	}
	start := time.Now()
	for range 10 {
		part, err := f.append(ctx, calls/10)
		nowRedo, redoErr := f.count(ctx, redo)
		vacuumed, vacuumErr := f.count(ctx, vacuums)
		if err := errors.Join(err, redoErr, vacuumErr); err != nil {
			return err
		}
		t.row("Until %.0f s | %.0f | %s | %s | %s | %t | %d", time.Since(start).Seconds(), part.rate,
			ms(part.p50), ms(part.p99), ms(part.worst), nowRedo != lastRedo, vacuumed)
		lastRedo = nowRedo
	}
	return nil
}

// read makes a request as the reviewer: a GET of a route, or else a call.
func (f *filled) read(ctx context.Context, w io.Writer, route, method, params string) (time.Duration, error) {
	call := ""
	if method != "" {
		const format = `{"jsonrpc":"2.0","id":1,"method":%q,"params":{"workspace":%q%s}}`
		route, call = "/chap", fmt.Sprintf(format, method, f.team.agent.Workspace, params)
	}
	return f.server.fetch(ctx, w, f.team.reviewer.Token, f.team.path(route), call)
}

// growth takes turns between the two logs.
func growth(ctx context.Context, p plan, small, big *filled) error {
	var rates, latencies [2][]float64
	var rateRatios, latencyRatios []float64
	sizes := []int64{p.entries / 10, p.entries}
	for round := range p.rounds {
		for i, f := range []*filled{small, big} {
			latency, err := medianOf(500, func() (time.Duration, error) {
				return f.read(ctx, io.Discard, fmt.Sprint("/audit/", rand.Int64N(sizes[i])), "", "")
			})
			appended, failure := f.append(ctx, p.entries/100)
			if err = errors.Join(err, failure, f.settle(ctx)); err != nil {
				return err
			}
			rates[i], latencies[i] = append(rates[i], appended.rate), append(latencies[i], latency.Seconds()*1000)
		}
		rateRatios = append(rateRatios, rates[1][round]/rates[0][round])
		latencyRatios = append(latencyRatios, latencies[1][round]/latencies[0][round])
	}
	t := table{columns: []string{
		"Growth", fmt.Sprintf("From %d entries", sizes[0]), fmt.Sprint("From ", sizes[1]), "Ratio (least to most)",
	}}
	t.row("Calls a second | %.0f | %.0f | %s", median(rates[0]), median(rates[1]), spread(rateRatios))
	t.row("`audit/<seq>`, median | %.2f ms | %.2f ms | %s", median(latencies[0]), median(latencies[1]),
		spread(latencyRatios))
	return nil
}

func (f *filled) verifyChain(ctx context.Context, p plan, t *table) error {
	var verifies, copies, ratios []float64
	for round := range p.rounds {
		start := time.Now()
		const copyAll = `\copy (SELECT seq, arrived, envelope, prev_hash FROM entries) TO '/dev/null'`
		if err := f.sql(ctx, copyAll); err != nil {
			return err
		}
		copies = append(copies, time.Since(start).Seconds())
		took, err := f.read(ctx, io.Discard, "", "audit.verify_chain", "")
		if err != nil {
			return err
		}
		verifies, ratios = append(verifies, took.Seconds()), append(ratios, took.Seconds()/copies[round])
	}
	t.row("`audit.verify_chain` | %.2f s, against %.2f s for `\\copy`: %s", median(verifies), median(copies),
		spread(ratios))
	return nil
}

func (f *filled) reads(ctx context.Context, p plan, t *table) error {
	var taskID string
	for oldest, err := range f.team.reviewer.Reviews(ctx, "", "") {
		if err != nil {
			return err
		}
		taskID = oldest.TaskID
		break
	}
	filter := func(name, value string) string { return fmt.Sprintf(`,"filter":{%q:%q}`, name, value) }
	for _, read := range []struct{ title, route, method, params string }{
		{"`audit.read` by task", "", "audit.read", filter("task_id", taskID)},
		{"`audit.read` by a rare method", "", "audit.read", filter("method", "participant.join")},
		{"`audit.read` by a sender with no entries", "", "audit.read", filter("from", "human:nobody")},
		{"`audit.read` by the reviewer, a third of the log", "", "audit.read", filter("from", reviewer)},
		{"A proof", "/audit/12/proof", "", ""},
		{"The inbox, first 100 drafts", "/api/reviews?reviewer=" + reviewer, "", ""},
		{"A search of the inbox that finds nothing", "/api/reviews?q=nowhere", "", ""},
		{"The newest 100 tasks", "/api/tasks", "", ""},
	} {
		var size counter
		took, err := medianOf(p.rounds, func() (time.Duration, error) {
			size = 0
			return f.read(ctx, &size, read.route, read.method, read.params)
		})
		if err != nil {
			return err
		}
		t.row("%s | %s, %d bytes", read.title, ms(took), size)
	}
	return nil
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

func (f *filled) verifyOffline(ctx context.Context, _ plan, t *table) error {
	file, err := os.Create(filepath.Join(f.dir, "export.json"))
	if err != nil {
		return err
	}
	var size counter
	exporting, err := f.read(ctx, io.MultiWriter(file, &size), "/audit", "", "")
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	t.row("The export | %.1f s, %d MB", exporting.Seconds(), size/1e6)
	var output bytes.Buffer
	verifier, start := exec.CommandContext(ctx, f.binary, "verify", "log", file.Name()), time.Now()
	verifier.Stdout, verifier.Stderr = &output, &output
	if err := verifier.Start(); err != nil {
		return err
	}
	memory, err := wait(verifier)
	if err != nil {
		return fmt.Errorf("chapd verify log: %w\n%s", err, &output)
	}
	took := time.Since(start).Seconds()
	t.row("`chapd verify log` on the export, rules replayed | %.1f s, %.2f times the export's own; %.0f MB of memory",
		took, took/exporting.Seconds(), memory)
	return nil
}
