// Package witnesstest runs the C2SP witness of transparency-dev for tests. It
// is built in a module of its own, so that chapd does not depend on it.
package witnesstest

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/chapd/chapd/internal/testkit/fixture"
)

// Start runs a witness on loopback until the test ends. It has a new key, has
// seen no checkpoint, and accepts those that logKey signs for the given origins.
func Start(t testing.TB, logKey string, origins ...string) (url, witnessKey string) {
	t.Helper()
	program := fixture.Build(t, "internal/testkit/witnesstest/testdata/witness")
	command := exec.Command(program, append([]string{logKey}, origins...)...)
	command.Stderr = t.Output()
	// The witness ends with this pipe, so it does not outlive a test that crashes.
	stdin, err := command.StdinPipe()
	fixture.Check(t, err)
	stdout, err := command.StdoutPipe()
	fixture.Check(t, err)
	fixture.Check(t, command.Start())
	t.Cleanup(func() {
		_ = stdin.Close()
		if err := command.Wait(); err != nil {
			t.Errorf("the witness: %v", err)
		}
	})
	if _, err := fmt.Fscanln(stdout, &url, &witnessKey); err != nil {
		t.Fatalf("the witness did not start: %v", err)
	}
	return url, witnessKey
}
