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

// largeLog measures one workspace at a tenth of its size and at the whole, on one server.
func (r *rig) largeLog(ctx context.Context, p plan) error {
	if err := r.sql(ctx, `DROP SCHEMA public CASCADE; CREATE SCHEMA public`); err != nil {
		return err
	}
	s, err := r.serve(ctx)
	if err != nil {
		return err
	}
	export := filepath.Join(r.dir, "export.json")
	err = r.growth(ctx, p, s)
	if err == nil {
		err = r.reads(ctx, p, s, export)
	}
	if memory := s.stop(); err == nil {
		fmt.Printf("| Server's peak memory, through all of the above | %.0f MB |\n", memory)
		err = r.verifyOffline(ctx, export)
	}
	return err
}

func describe(ctx context.Context, s *server) (entries, tasks int64, _ error) {
	d, err := (&client.Client{Server: "http://" + s.address, Workspace: large}).Describe(ctx)
	if err != nil {
		return 0, 0, err
	}
	return d.AuditCount, d.TaskCount, nil
}

func (r *rig) growth(ctx context.Context, p plan, s *server) error {
	l := load{servers: []string{s.address}, workspaces: []string{large}, clients: 64}
	if err := l.open(); err != nil {
		return err
	}
	fmt.Println("\n| Entries | Calls a second | `audit/<seq>`, median |\n|---|---|---|")
	for _, target := range []int64{p.entries / 10, p.entries} {
		size, _, err := describe(ctx, s)
		if err != nil {
			return err
		}
		l.cycles = max(target-size, 3) / 3
		if _, err := l.run(ctx); err != nil {
			return err
		}
		// So that neither size pays for the writing that came before it.
		if err := r.sql(ctx, "CHECKPOINT"); err != nil {
			return err
		}
		latency, err := medianOf(5000, func() (time.Duration, error) {
			return s.fetch(ctx, io.Discard, fmt.Sprintf("%s/audit/%d", route, rand.Int64N(target)), "")
		})
		l.cycles = p.entries / 100
		rate, failure := medianOf(p.rounds, func() (float64, error) {
			f, err := l.run(ctx)
			return f.rate, err
		})
		if err = errors.Join(err, failure); err != nil {
			return err
		}
		fmt.Printf("| %d | %.0f | %s |\n", target, rate, ms(latency))
	}
	l.cycles, l.leaveOpen = p.entries/100, true
	_, err := l.run(ctx)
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
	for range p.rounds {
		start := time.Now()
		err := r.sql(ctx, `\copy (SELECT seq, arrived, envelope, prev_hash FROM entries WHERE workspace = '`+large+`') TO '/dev/null'`)
		copies = append(copies, time.Since(start))
		verify, failure := s.fetch(ctx, io.Discard, "/chap", call("audit.verify_chain", ""))
		if verifies = append(verifies, verify); err != nil || failure != nil {
			return errors.Join(err, failure)
		}
	}
	verify, copied := median(verifies).Seconds(), median(copies).Seconds()
	fmt.Printf("| `audit.verify_chain` | %.2f s, against %.2f s for `\\copy`: %.2f |\n", verify, copied, verify/copied)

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
	memory := wait(verifier)
	if !verifier.ProcessState.Success() {
		return fmt.Errorf("chapd verify log: %s", &output)
	}
	fmt.Printf("| `chapd verify log` on the export, rules replayed | %.1f s, %.0f MB of memory |\n", time.Since(start).Seconds(), memory)
	return nil
}
