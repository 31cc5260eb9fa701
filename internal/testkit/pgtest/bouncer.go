package pgtest

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/chapd/chapd/internal/testkit/fixture"
)

const nobody = 65534

const bouncerConfig = `[databases]
* = host=%s port=%s user=%s

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
; Changes a client's server at every chance, so that session state shows.
server_round_robin = 1
max_client_conn = 500
`

// Bouncer runs PgBouncer in transaction mode in front of a [Cluster]'s URL until
// the test ends, and returns the URL that leads through it.
func Bouncer(t testing.TB, url string) string {
	t.Helper()
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/pgbouncer") // off an ordinary user's PATH on Debian
	}
	if err != nil {
		fixture.Missing(t, "pgbouncer")
	}
	address, port := parse(t, url), FreePort(t)
	if address.Port() == "" {
		t.Fatalf("Bouncer needs the TCP URL of a Cluster, not %s", url)
	}
	dir := t.TempDir()
	path := filepath.Join(dir, "pgbouncer.ini")
	config := fmt.Appendf(nil, bouncerConfig, address.Hostname(), address.Port(), address.User.Username(), port)
	fixture.Check(t, os.WriteFile(path, config, 0o600))

	var output bytes.Buffer
	command := exec.CommandContext(t.Context(), program, path)
	command.Stdout, command.Stderr = &output, &output
	fixture.EndWithTests(command)
	if os.Geteuid() == 0 {
		// PgBouncer refuses to stay root, and if it changed user itself it would outlive the tests.
		command.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		if err := errors.Join(os.Chmod(filepath.Dir(dir), 0o711), os.Chmod(dir, 0o711),
			os.Chown(path, nobody, nobody)); err != nil {
			t.Fatal(err)
		}
	}
	fixture.Check(t, command.Start())
	done := make(chan struct{})
	go func() {
		_ = command.Wait() // it ends by a kill, or has said why not
		close(done)
	}()
	t.Cleanup(func() { <-done })

	address.Host = loopback(port)
	fixture.Await(t, "PgBouncer", func() bool {
		select {
		case <-done:
			t.Fatalf("PgBouncer ended:\n%s", &output)
		default:
		}
		conn, err := net.Dial("tcp", address.Host)
		return err == nil && conn.Close() == nil
	})
	return address.String()
}
