// Package pgtest gives tests a real PostgreSQL, with fsync on.
package pgtest

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/chapd/chapd/coordinator/store/postgres"
	"github.com/chapd/chapd/internal/testkit/fixture"
)

// shared is the one server of a test binary.
var shared struct {
	sync.Once
	inMain    bool
	dir       string
	server    *postgres.Server
	err       error
	databases atomic.Int64
}

// Main runs a package's tests and exits. A package that uses [URL] calls it
// from TestMain.
func Main(m *testing.M) {
	shared.inMain = true
	status := m.Run()
	var err error
	if shared.server != nil {
		err = shared.server.Crash() // nobody needs the checkpoint
	}
	if err := errors.Join(err, os.RemoveAll(shared.dir)); err != nil {
		fmt.Fprintln(os.Stderr, "pgtest:", err)
		status = 1
	}
	os.Exit(status)
}

// URL returns the URL of a new, empty database on a server that the package's
// tests share. The first call starts that server.
func URL(t testing.TB) string {
	t.Helper()
	if !shared.inMain {
		t.Fatal("pgtest.URL needs: func TestMain(m *testing.M) { pgtest.Main(m) }")
	}
	if OnCitus() {
		return citusURL(t)
	}
	shared.Do(func() {
		if shared.dir, shared.err = os.MkdirTemp("", "pgtest-"); shared.err == nil {
			shared.server, shared.err = postgres.Start(context.Background(), postgres.Options{
				Dir:      shared.dir,
				Settings: map[string]string{"max_connections": "500"},
			})
		}
	})
	if shared.err != nil {
		t.Fatal(shared.err)
	}
	// The database is never dropped: that would force a checkpoint on every other test.
	name := fmt.Sprint("test", shared.databases.Add(1))
	query(t, shared.server.URL(), "CREATE DATABASE "+name+" TEMPLATE template0")
	address := parse(t, shared.server.URL())
	address.Path = "/" + name
	return address.String()
}

// query runs a statement on a connection of its own, and scans its row, if asked to.
func query(t testing.TB, address, sql string, into ...any) {
	t.Helper()
	ctx := context.Background() // t.Context is already cancelled in a cleanup
	conn, err := pgx.Connect(ctx, address)
	fixture.Check(t, err)
	defer conn.Close(ctx)
	if len(into) == 0 {
		_, err = conn.Exec(ctx, sql)
	} else {
		err = conn.QueryRow(ctx, sql).Scan(into...)
	}
	if err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
}

func parse(t testing.TB, address string) *url.URL {
	t.Helper()
	parsed, err := url.Parse(address)
	fixture.Check(t, err)
	return parsed
}
