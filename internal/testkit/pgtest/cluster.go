package pgtest

import (
	"context"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/chapd/chapd/coordinator/store/postgres"
	"github.com/chapd/chapd/internal/testkit/fixture"
)

// A Cluster is a server of one test's own, on loopback TCP, which ends with the
// test. Its methods fail the test on any error, so call them from its goroutine.
type Cluster struct {
	t       testing.TB
	options postgres.Options
	server  *postgres.Server
}

// Start starts a new cluster. The settings may be nil.
func Start(t testing.TB, settings map[string]string) *Cluster {
	t.Helper()
	return start(t, t.TempDir(), settings)
}

func start(t testing.TB, dir string, settings map[string]string) *Cluster {
	t.Helper()
	c := &Cluster{t: t, options: postgres.Options{Dir: dir, Settings: settings, Port: FreePort(t)}}
	c.Restart()
	t.Cleanup(c.Crash)
	return c
}

// URL returns the URL of the cluster's database, which a restart does not change.
func (c *Cluster) URL() string { return c.server.URL() }

// Addr returns the host and port in [Cluster.URL].
func (c *Cluster) Addr() string { return loopback(c.options.Port) }

// Crash ends the server at once, with no checkpoint, if it is running.
func (c *Cluster) Crash() {
	c.t.Helper()
	fixture.Check(c.t, c.server.Crash())
}

// Discard crashes the server for good, and frees its disk space.
func (c *Cluster) Discard() {
	c.t.Helper()
	c.Crash()
	fixture.Check(c.t, os.RemoveAll(c.options.Dir))
}

// Restart starts the server again, after a clean stop if it is running.
func (c *Cluster) Restart() {
	c.t.Helper()
	if c.server != nil {
		fixture.Check(c.t, c.server.Stop())
	}
	server, err := postgres.Start(context.Background(), c.options)
	fixture.Check(c.t, err)
	c.server = server
}

// Standby starts the cluster's one synchronous standby. From then on, a commit
// on c waits until the standby has flushed it.
func (c *Cluster) Standby(t testing.TB) *Cluster {
	t.Helper()
	program, err := postgres.Program(t.Context(), "pg_basebackup")
	fixture.Check(t, err)
	dir := t.TempDir()
	backup := exec.Command(program, "--dbname", c.URL(), "--pgdata", filepath.Join(dir, "data"),
		"--write-recovery-conf", "--checkpoint", "fast")
	if output, err := backup.CombinedOutput(); err != nil {
		t.Fatalf("pg_basebackup: %v\n%s", err, output)
	}
	standby := start(t, dir, c.options.Settings)

	query(t, c.URL(), "ALTER SYSTEM SET synchronous_standby_names = '*'")
	query(t, c.URL(), "SELECT pg_reload_conf()")
	fixture.Await(t, "a synchronous standby", func() (synchronous bool) {
		query(t, c.URL(), "SELECT count(*) > 0 FROM pg_stat_replication WHERE sync_state = 'sync'", &synchronous)
		return synchronous
	})
	return standby
}

// Promote makes a standby a primary, and returns once it accepts writes.
func (c *Cluster) Promote() {
	c.t.Helper()
	var promoted bool
	if query(c.t, c.URL(), "SELECT pg_promote()", &promoted); !promoted {
		c.t.Fatal("the standby was not promoted within a minute")
	}
}

// given holds the ports that tests have had: a server may not be listening on its own yet, or just now.
var given sync.Map

// FreePort returns a loopback TCP port that nothing listens on. It lies below
// the range that the kernel hands out, so that no outgoing connection takes it
// while its server is down.
func FreePort(t testing.TB) int {
	t.Helper()
	const first, end = 10000, 32768
	var err error
	for range 100 {
		port := first + rand.IntN(end-first)
		if _, had := given.LoadOrStore(port, true); had {
			continue
		}
		var listener net.Listener
		if listener, err = net.Listen("tcp", loopback(port)); err == nil {
			_ = listener.Close()
			return port
		}
	}
	t.Fatalf("finding a free port: %v", err)
	return 0
}

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }
