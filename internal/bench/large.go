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
	"time"

	"github.com/chapd/chapd/rpc/client"
)

const (
	large = "large"
	route = "/workspaces/" + large
)

// largeLog measures a large log, and one a tenth of its size in a database of its own.
func (r *rig) largeLog(ctx context.Context, p plan) error {
	small, err := r.fill(ctx, "small", p.entries/10)
	if err != nil {
		return err
	}
	big, err := r.fill(ctx, "big", p.entries)
	if err != nil {
		small.stop()
		return err
	}
	export := filepath.Join(r.dir, "export.json")
	err = growth(ctx, p, small, big)
	if small.stop(); err == nil {
		err = big.rig.reads(ctx, p, big.server, export)
	}
	if memory := big.stop(); err == nil {
		fmt.Printf("| Server's peak memory, through all of the above | %.0f MB |\n", memory)
		err = r.verifyOffline(ctx, export)
	}
	return err
}

// A filled server has a database to itself, with one workspace.
type filled struct {
	*server
	rig     *rig
	load    load
	entries int64
}

func (r *rig) fill(ctx context.Context, name string, entries int64) (*filled, error) {
	own, err := r.another(ctx, name)
	if err != nil {
		return nil, err
	}
	s, err := own.serve(ctx)
	if err != nil {
		return nil, err
	}
	l := load{servers: []string{s.address}, workspaces: []string{large}, clients: 64, cycles: entries/3 + 1}
	if err = l.open(); err == nil {
		_, err = l.run(ctx)
	}
	if err == nil {
		err = r.sql(ctx, "CHECKPOINT") // so that no figure pays for the writing that came before it
	}
	if err != nil {
		s.stop()
		return nil, err
	}
	return &filled{s, own, l, entries}, nil
}

func describe(ctx context.Context, s *server) (entries, tasks int64, _ error) {
	d, err := (&client.Client{Server: "http://" + s.address, Workspace: large}).Describe(ctx)
	if err != nil {
		return 0, 0, err
	}
	return d.AuditCount, d.TaskCount, nil
}

// growth takes turns between the two logs, and leaves open reviews in the large one.
func growth(ctx context.Context, p plan, small, big *filled) error {
	var rates, latencies [2][]float64
	var rateRatios, latencyRatios []float64
	for round := range p.rounds {
		for i, f := range []*filled{small, big} {
			latency, err := medianOf(1000, func() (time.Duration, error) {
				return f.fetch(ctx, io.Discard, fmt.Sprintf("%s/audit/%d", route, rand.Int64N(f.entries)), "")
			})
			f.load.cycles = p.entries / 400
			appended, failure := f.load.run(ctx)
			if err = errors.Join(err, failure); err != nil {
				return err
			}
			rates[i], latencies[i] = append(rates[i], appended.rate), append(latencies[i], latency.Seconds()*1000)
		}
		rateRatios = append(rateRatios, rates[1][round]/rates[0][round])
		latencyRatios = append(latencyRatios, latencies[1][round]/latencies[0][round])
	}
	fmt.Printf("\n| Growth | From %d entries | From %d | Ratio (least to most) |\n|---|---|---|---|\n", small.entries, big.entries)
	fmt.Printf("| Calls a second | %.0f | %.0f | %s |\n", median(rates[0]), median(rates[1]), spread(rateRatios))
	fmt.Printf("| `audit/<seq>`, median | %.2f ms | %.2f ms | %s |\n", median(latencies[0]), median(latencies[1]), spread(latencyRatios))
	big.load.cycles, big.load.leaveOpen = p.entries/100, true
	_, err := big.load.run(ctx)
	return err
}

func call(method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":{"workspace":%q%s}}`, method, large, params)
}

func (r *rig) reads(ctx context.Context, p plan, s *server, export string) error {
	entries, tasks, err := describe(ctx, s)
	if err != nil {
		return err
	}
	fmt.Printf("\n| At %d entries and %d tasks, %d of them open | Result |\n|---|---|\n", entries, tasks, p.entries/100)
	var verifies, copies []time.Duration
	var ratios []float64
	for round := range p.rounds {
		start := time.Now()
		err := r.sql(ctx, `\copy (SELECT seq, arrived, envelope, prev_hash FROM entries WHERE workspace = '`+large+`') TO '/dev/null'`)
		copies = append(copies, time.Since(start))
		verify, failure := s.fetch(ctx, io.Discard, "/chap", call("audit.verify_chain", ""))
		if verifies = append(verifies, verify); err != nil || failure != nil {
			return errors.Join(err, failure)
		}
		ratios = append(ratios, verify.Seconds()/copies[round].Seconds())
	}
	fmt.Printf("| `audit.verify_chain` | %.2f s, against %.2f s for `\\copy`: %s |\n", median(verifies).Seconds(), median(copies).Seconds(), spread(ratios))

	var task string
	for oldest, err := range (&client.Client{Server: "http://" + s.address, Workspace: large}).Reviews(ctx, "", "") {
		if task = oldest.TaskID; err != nil {
			return err
		}
		break
	}
	for _, read := range []struct{ name, path, call string }{
		{"`audit.read` by task", "/chap", call("audit.read", fmt.Sprintf(`,"filter":{"task_id":%q}`, task))},
		{"`audit.read` by a rare method", "/chap", call("audit.read", `,"filter":{"method":"participant.join"}`)},
		{"`audit.read` by a sender with no entries", "/chap", call("audit.read", `,"filter":{"from":"human:nobody"}`)},
		{"`audit.read` by the reviewer, a third of the log", "/chap", call("audit.read", fmt.Sprintf(`,"filter":{"from":%q}`, reviewer))},
		{"A proof", route + "/audit/12/proof", ""},
		{"The inbox, first 100 drafts", route + "/api/reviews?reviewer=" + reviewer, ""},
		{"A search of the inbox that finds nothing", route + "/api/reviews?q=nowhere", ""},
		{"The newest 100 tasks", route + "/api/tasks", ""},
	} {
		var size counter
		took, err := medianOf(p.rounds, func() (time.Duration, error) {
			size = 0
			return s.fetch(ctx, &size, read.path, read.call)
		})
		if err != nil {
			return err
		}
		fmt.Printf("| %s | %s, %d bytes |\n", read.name, ms(took), size)
	}
	file, err := os.Create(export)
	if err != nil {
		return err
	}
	var size counter
	took, err := s.fetch(ctx, io.MultiWriter(file, &size), route+"/audit", "")
	fmt.Printf("| The export | %.1f s, %d MB |\n", took.Seconds(), size/1e6)
	return errors.Join(err, file.Close())
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

func (r *rig) verifyOffline(ctx context.Context, export string) error {
	var output bytes.Buffer
	verifier, start := exec.CommandContext(ctx, r.binary, "verify", "log", export), time.Now()
	verifier.Stdout, verifier.Stderr = &output, &output
	if err := verifier.Start(); err != nil {
		return err
	}
	memory, err := wait(verifier)
	if err != nil {
		return fmt.Errorf("chapd verify log: %w\n%s", err, &output)
	}
	fmt.Printf("| `chapd verify log` on the export, rules replayed | %.1f s, %.0f MB of memory |\n", time.Since(start).Seconds(), memory)
	return nil
}
