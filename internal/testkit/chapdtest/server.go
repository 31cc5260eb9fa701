package chapdtest

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/testkit/fixture"
	"github.com/chapd/chapd/internal/testkit/pgtest"
	"github.com/chapd/chapd/rpc/client"
)

// AdminToken is the admin token of a server started with "--auth", "token".
const AdminToken = "admin-token-for-tests"

// OneShard is the flag for a test that needs its workspaces in one shard, whatever [pgtest.Shards] says.
const OneShard = "--shards=1"

// A Server is a chapd serve process. Its methods fail the test that made it.
type Server struct {
	URL, DatabaseURL, DataDir string
	// Flags and Env, which adds to the environment, are read at each Start.
	Flags, Env []string

	t       testing.TB
	listen  string
	log     string
	output  string
	process *exec.Cmd
	exited  chan struct{}
}

// Serve starts a server on a new database, and ends it with the test. Tokens are off unless the
// flags have "--auth", "token", or "--auth=token" for an admin token made in the data folder.
func Serve(t testing.TB, flags ...string) *Server {
	t.Helper()
	return ServeOn(t, pgtest.URL(t), flags...)
}

// ServeOn is like [Serve] on a given database, or on a private one if url is empty.
func ServeOn(t testing.TB, url string, flags ...string) *Server {
	t.Helper()
	dir, listen := t.TempDir(), fmt.Sprintf("127.0.0.1:%d", pgtest.FreePort(t))
	s := &Server{
		URL: "http://" + listen, DatabaseURL: url, DataDir: filepath.Join(dir, "data"), Flags: flags,
		t: t, listen: listen, log: filepath.Join(dir, "log"), output: filepath.Join(dir, "output"),
	}
	t.Cleanup(func() {
		if s.DatabaseURL == "" {
			s.Stop() // so that its PostgreSQL has gone before the folder does
		}
		s.Kill()
		if strings.Contains(s.Log(), "DATA RACE") {
			t.Error("the server had a data race")
		}
		if t.Failed() {
			t.Logf("the log of %s:\n%s", s.URL, s.Log())
		}
	})
	s.Start()
	return s
}

func (s *Server) tokens() bool { return slices.Contains(s.Flags, "token") }

func choosesAuth(flag string) bool {
	return strings.HasPrefix(flag, "--auth") || strings.HasPrefix(flag, "--admin-token")
}

// Start starts the server again, and waits until it answers.
func (s *Server) Start() {
	s.t.Helper()
	args := append([]string{
		"serve", "--listen", s.listen, "--database-url", s.DatabaseURL, "--data-dir", s.DataDir,
	}, s.Flags...)
	if shards := pgtest.Shards(); shards != 0 && !slices.Contains(s.Flags, OneShard) {
		args = append(args, fmt.Sprint("--shards=", shards))
	}
	if s.tokens() {
		args = append(args, "--admin-token", AdminToken)
	} else if !slices.ContainsFunc(s.Flags, choosesAuth) {
		args = append(args, "--auth", "none")
	}
	log, err := os.OpenFile(s.log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	fixture.Check(s.t, err)
	defer log.Close()
	output, err := os.Create(s.output)
	fixture.Check(s.t, err)
	defer output.Close()
	process, exited := Command(s.t, args...), make(chan struct{})
	process.Stdout, process.Stderr, process.Env = output, log, append(process.Env, s.Env...)
	fixture.Check(s.t, process.Start())
	s.process, s.exited = process, exited
	go func() {
		_ = process.Wait()
		close(exited)
	}()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
		if response, err := http.Get(s.URL + "/healthz"); err == nil {
			response.Body.Close()
			return
		}
		select {
		case <-exited:
			s.t.Fatalf("the server did not start:\n%s", s.Log())
		case <-time.After(10 * time.Millisecond):
		}
	}
	s.t.Fatalf("the server is not answering:\n%s", s.Log())
}

// Signal sends the process a signal, if it is running.
func (s *Server) Signal(signal syscall.Signal) {
	if s.process != nil {
		_ = s.process.Process.Signal(signal)
	}
}

// PID returns the id of the process.
func (s *Server) PID() int { return s.process.Process.Pid }

// Kill ends the process with SIGKILL.
func (s *Server) Kill() { s.end(syscall.SIGKILL) }

// Stop ends the process with SIGTERM, and returns its exit status.
func (s *Server) Stop() int { return s.end(syscall.SIGTERM) }

func (s *Server) end(signal syscall.Signal) int {
	if s.process == nil {
		return -1
	}
	s.Signal(signal)
	<-s.exited
	return s.process.ProcessState.ExitCode()
}

// Log returns what the server has written to standard error.
func (s *Server) Log() string {
	text, _ := os.ReadFile(s.log)
	return string(text)
}

// Output returns what the server has written to standard output since its last start.
func (s *Server) Output() string {
	text, _ := os.ReadFile(s.output)
	return string(text)
}

// Client returns a client that speaks as uri, with a new token if tokens are on.
// With no uri it is the admin's.
func (s *Server) Client(workspace, uri string) *client.Client {
	s.t.Helper()
	c := &client.Client{Server: s.URL, Workspace: workspace, As: uri}
	if !s.tokens() {
		return c
	}
	if c.Token = AdminToken; uri != "" {
		token, err := c.CreateToken(s.t.Context(), chap.Token{Participant: uri})
		fixture.Check(s.t, err)
		c.Token = token.Secret
	}
	return c
}
