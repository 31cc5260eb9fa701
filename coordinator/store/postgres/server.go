// Package postgres runs a private, durable PostgreSQL as a child process.
//
// Its folder holds:
//
//	data/         the cluster, which this package never deletes
//	data.new/     a cluster that initdb has not finished
//	run/          the Unix socket
//	lock          locked by the program that uses the folder
//	postgres.log  PostgreSQL's own log, and postgres.log.1 its previous part
package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/chapd/chapd/internal/repeat"
)

// Options say where and how a server runs.
type Options struct {
	// Dir is the server's folder. It is made if it is missing.
	Dir string
	// Settings are PostgreSQL settings, which win over the defaults.
	Settings map[string]string
	// Port, unless 0, opens that TCP port on 127.0.0.1 to every local user,
	// with no password. It is for tests.
	Port int
}

const (
	superuser    = "chapd"
	socketPort   = 5432 // only names the socket's file
	pollInterval = 10 * time.Millisecond

	fastShutdown      = syscall.SIGINT
	immediateShutdown = syscall.SIGQUIT
)

var defaults = map[string]string{
	"fsync":           "on",
	"shared_buffers":  "256MB",
	"max_wal_size":    "2GB",
	"jit":             "off",
	"log_checkpoints": "off",
}

// A Server is a running PostgreSQL. Its methods are safe for concurrent use.
type Server struct {
	folder     *folder
	postmaster *process
	url        string
	done       chan struct{}
}

// Start runs PostgreSQL in options.Dir, making a cluster there on first use, and
// returns once it accepts connections. The context bounds only the start.
//
// Unless options.Port is set, it takes the PG* variables out of this process's
// environment. They are meant for another database, pgx reads them for every
// URL, and a URL cannot override them all.
func Start(ctx context.Context, options Options) (*Server, error) {
	folder, err := openFolder(options.Dir)
	if err != nil {
		return nil, err
	}
	postmaster, err := launch(ctx, folder, options)
	if err != nil {
		folder.close()
		return nil, err
	}
	s := &Server{folder, postmaster, address(folder, options.Port), make(chan struct{})}
	go func() {
		repeat.Every(postmaster.running, rotateInterval, "rotating "+folder.path(logName), folder.rotateLog)
		folder.close()
		close(s.done)
	}()
	if err := s.awaitReady(ctx); err != nil {
		_ = s.Crash() // err already says why
		return nil, err
	}
	if options.Port == 0 {
		unsetClientVariables()
	}
	return s, nil
}

func unsetClientVariables() {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "PG") {
			_ = os.Unsetenv(name) // it cannot fail on Unix
		}
	}
}

// URL returns a postgres:// URL for the superuser and the database "postgres".
func (s *Server) URL() string { return s.url }

// Done is closed once the server has ended, for any reason, and its folder is free.
func (s *Server) Done() <-chan struct{} { return s.done }

// Stop ends open sessions, writes a checkpoint and waits for the server to end.
// If the server had already failed, the error quotes its log.
func (s *Server) Stop() error { return s.end(fastShutdown) }

// Crash ends the server with no checkpoint, so that the next start must recover.
func (s *Server) Crash() error { return s.end(immediateShutdown) }

func (s *Server) end(mode syscall.Signal) error {
	if err := s.postmaster.Signal(mode); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return fmt.Errorf("stopping PostgreSQL: %w", err)
	}
	<-s.done
	if s.postmaster.err != nil {
		return s.folder.failure("PostgreSQL failed", s.postmaster.err)
	}
	return nil
}

func launch(ctx context.Context, f *folder, options Options) (*process, error) {
	if err := f.evictOrphans(ctx); err != nil {
		return nil, err
	}
	major, err := f.major()
	if err != nil {
		return nil, err
	}
	bin, err := findInstallation(ctx, major, f.account)
	if err != nil && major != "" {
		return nil, fmt.Errorf("%s holds the data of PostgreSQL %s: install that version, "+
			"or convert the folder with pg_upgrade: %w", f.path(dataName), major, err)
	} else if err != nil {
		return nil, fmt.Errorf("install PostgreSQL, or give --database-url: %w", err)
	}
	if major == "" {
		if err := f.initialize(ctx, bin); err != nil {
			return nil, err
		}
	}
	if err := f.account.adopt(f.path(dataName)); err != nil {
		return nil, err
	}
	sockets, err := f.makeSocketFolder()
	if err != nil {
		return nil, err
	}

	settings := maps.Clone(defaults)
	settings["unix_socket_directories"] = `"` + sockets + `"`
	settings["unix_socket_permissions"] = "0700"
	settings["listen_addresses"], settings["port"] = "", strconv.Itoa(socketPort)
	if options.Port != 0 {
		settings["listen_addresses"], settings["port"] = "127.0.0.1", strconv.Itoa(options.Port)
	}
	maps.Copy(settings, options.Settings)
	args := []string{"-D", f.childPath(dataName)}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		args = append(args, "-c", name+"="+settings[name])
	}
	return f.spawn(bin, "postgres", args...)
}

// awaitReady watches the status in postmaster.pid, as pg_ctl does. It sets no
// time limit, because recovery takes as long as it takes.
func (s *Server) awaitReady(ctx context.Context) error {
	if err := s.folder.recordPostmaster(s.postmaster.Pid); err != nil {
		return err
	}
	for {
		if found := s.folder.postmaster(); found.pid == s.postmaster.Pid && found.ready {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for PostgreSQL to start: %w", ctx.Err())
		case <-s.done:
			return s.folder.failure("PostgreSQL did not start", s.postmaster.err)
		case <-time.After(pollInterval):
		}
	}
}

func address(f *folder, port int) string {
	if port != 0 {
		return fmt.Sprintf("postgres://%s@127.0.0.1:%d/postgres?sslmode=disable", superuser, port)
	}
	// libpq does not read + as a space.
	host := strings.ReplaceAll(url.QueryEscape(f.sockets), "+", "%20")
	return fmt.Sprintf("postgres://%s@/postgres?host=%s&port=%d&sslmode=disable", superuser, host, socketPort)
}
