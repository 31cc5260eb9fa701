package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/chapd/chapd/coordinator/store/postgres"
	"github.com/chapd/chapd/rpc/client"
)

const adminToken = "the-admin-token-of-the-benchmark"

// unlimited keeps the limits' bookkeeping, and lifts them past what one token can do with the whole server.
var unlimited = []string{"--rate-limit", "1000000", "--daily-limit", "1000000"}

// A rig is a database on one PostgreSQL with fsync on, and the servers that use it.
type rig struct {
	dir, binary string
	// cluster is PostgreSQL's folder, and database the URL of the one called name.
	cluster, database, name string
	servers                 []*server
}

// another returns a rig with a new database on the same PostgreSQL, and a folder of its own.
func (r *rig) another(ctx context.Context) (*rig, error) {
	address, err := url.Parse(r.database)
	if err != nil {
		return nil, err
	}
	name := fmt.Sprint("bench", serial.Add(1))
	address.Path = "/" + name
	own := &rig{
		dir: filepath.Join(r.dir, name), binary: r.binary, cluster: r.cluster, database: address.String(), name: name,
	}
	// The checkpoint is so that no row pays for the writing of the one before it.
	return own, errors.Join(os.Mkdir(own.dir, 0o700), r.sql(ctx, "CREATE DATABASE "+name), r.sql(ctx, "CHECKPOINT"))
}

// apart runs one row on a rig of its own. What the row starts lasts until it returns.
func (r *rig) apart(ctx context.Context, name string, row func(context.Context, *rig) error) error {
	own, err := r.another(ctx)
	if err != nil {
		return err
	}
	defer own.close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if err := row(ctx, own); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// close stops the rig's servers, and drops its tables, which vacuum would otherwise visit during a later row.
func (r *rig) close() {
	for _, s := range r.servers {
		_ = s.process.Process.Signal(syscall.SIGTERM)
		_ = s.process.Wait() // what it answered has been checked
	}
	_ = r.sql(context.Background(), "DROP SCHEMA public CASCADE")
}

// program runs one of PostgreSQL's programs on the rig's database.
func (r *rig) program(ctx context.Context, name string, args ...string) ([]byte, error) {
	path, err := postgres.Program(ctx, name)
	if err != nil {
		return nil, err
	}
	output, err := exec.CommandContext(ctx, path, append(args, r.database)...).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", name, err, output)
	}
	return output, nil
}

func (r *rig) sql(ctx context.Context, statement string) error {
	_, err := r.program(ctx, "psql", "--no-psqlrc", "--quiet", "--command", statement)
	return err
}

// count runs a query that gives one number.
func (r *rig) count(ctx context.Context, query string) (int, error) {
	output, err := r.program(ctx, "psql", "--no-psqlrc", "--tuples-only", "--command", query)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(output)))
}

// entries counts the entries of all workspaces.
func (r *rig) entries(ctx context.Context) (int, error) {
	return r.count(ctx, "SELECT count(*) FROM entries")
}

// serverTime returns the processor time that the rig's servers have used.
func (r *rig) serverTime() (total time.Duration) {
	for _, s := range r.servers {
		total += processorTime(s.process.Process.Pid)
	}
	return total
}

// databaseTime returns the processor time that PostgreSQL's processes have used.
func (r *rig) databaseTime() (total time.Duration) {
	lock, _ := os.ReadFile(filepath.Join(r.cluster, "data", "postmaster.pid"))
	postmaster, _, _ := strings.Cut(string(lock), "\n")
	children, _ := os.ReadFile(filepath.Join("/proc", postmaster, "task", postmaster, "children"))
	for field := range strings.FieldsSeq(postmaster + " " + string(children)) {
		pid, _ := strconv.Atoi(field)
		total += processorTime(pid)
	}
	return total
}

// processorTime returns the time that a process has used, with that of its children that have ended.
func processorTime(pid int) (total time.Duration) {
	const tick, utime, cstime = 10 * time.Millisecond, 13, 16
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	for i, field := range strings.Fields(string(stat)) {
		if ticks, _ := strconv.Atoi(field); utime <= i && i <= cstime {
			total += time.Duration(ticks) * tick
		}
	}
	return total
}

var tps = regexp.MustCompile(`tps = ([0-9.]+)`)

// baseline returns how many bare 420-byte INSERTs, a transaction each, pgbench makes in a second.
func (r *rig) baseline(ctx context.Context, clients int, duration time.Duration) (float64, error) {
	script := filepath.Join(r.dir, "baseline.sql")
	insert := fmt.Appendf(nil, "INSERT INTO baseline VALUES ('%s');\n", strings.Repeat("x", 420))
	if err := errors.Join(
		os.WriteFile(script, insert, 0o600),
		r.sql(ctx, `DROP TABLE IF EXISTS baseline; CREATE TABLE baseline (body bytea)`),
	); err != nil {
		return 0, err
	}
	output, err := r.program(ctx, "pgbench", "--no-vacuum", "--protocol", "prepared", "--file", script,
		"--client", strconv.Itoa(clients), "--jobs", strconv.Itoa(min(clients, 2)),
		"--time", strconv.Itoa(int(duration.Seconds())))
	match := tps.FindSubmatch(output)
	if err != nil || match == nil {
		return 0, errors.Join(err, fmt.Errorf("pgbench gave no rate: %s", output))
	}
	return strconv.ParseFloat(string(match[1]), 64)
}

// A server is a process that serves HTTP on loopback.
type server struct {
	address string
	process *exec.Cmd
}

func (s *server) url() string { return "http://" + s.address }

// serve starts a chapd, which runs until the rig is closed.
func (r *rig) serve(ctx context.Context, flags ...string) (*server, error) {
	data := filepath.Join(r.dir, fmt.Sprint("chapd", len(r.servers)))
	settings := []string{"serve", "--admin-token", adminToken, "--database-url", r.database, "--data-dir", data}
	return r.launch(ctx, r.binary, append(settings, flags...)...)
}

func (r *rig) launch(ctx context.Context, binary string, args ...string) (*server, error) {
	probe, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	probe.Close()
	s := &server{address: probe.Addr().String()}
	s.process = exec.Command(binary, append(args, "--listen", s.address)...)
	var log bytes.Buffer
	s.process.Stderr = &log
	if err := s.process.Start(); err != nil {
		return nil, err
	}
	for range 1000 {
		if _, err = s.fetch(ctx, io.Discard, "", "/readyz", ""); err == nil {
			r.servers = append(r.servers, s)
			return s, nil
		}
		time.Sleep(10 * time.Millisecond)
	}
	_ = s.process.Process.Kill()
	_ = s.process.Wait()
	return nil, fmt.Errorf("%s did not start: %w\n%s", binary, err, &log)
}

var highWater = regexp.MustCompile(`VmHWM:\s+(\d+) kB`)

// peak returns a running process's peak resident memory, or NaN. It reads /proc
// because rusage would count the memory of the parent that forked it.
func peak(process *exec.Cmd) (megabytes float64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Process.Pid))
	match := highWater.FindSubmatch(status)
	if match == nil {
		return math.NaN()
	}
	kilobytes, _ := strconv.ParseFloat(string(match[1]), 64)
	return kilobytes * 1024 / 1e6
}

// wait waits for a process to end, and returns the last peak that it saw.
func wait(process *exec.Cmd) (megabytes float64, _ error) {
	done := make(chan error, 1)
	go func() { done <- process.Wait() }()
	for megabytes = math.NaN(); ; {
		if now := peak(process); !math.IsNaN(now) {
			megabytes = now
		}
		select {
		case err := <-done:
			return megabytes, err
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// fetch copies an answer to w, and returns how long that took. With a call, it posts that.
func (s *server) fetch(ctx context.Context, w io.Writer, token, path, call string) (time.Duration, error) {
	method := http.MethodGet
	if call != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, s.url()+path, strings.NewReader(call))
	if err != nil {
		return 0, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Authorization", "Bearer "+token)
	start := time.Now()
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	opening, _ := io.ReadAll(io.LimitReader(response.Body, 300))
	if response.StatusCode != http.StatusOK || bytes.Contains(opening, []byte(`,"error":{`)) {
		return 0, &client.HTTPError{Status: response.StatusCode, Message: path + ": " + string(opening)}
	}
	_, err = io.Copy(w, io.MultiReader(bytes.NewReader(opening), response.Body))
	return time.Since(start), err
}
