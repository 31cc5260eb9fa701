// Package witnesstest runs the C2SP witness of transparency-dev for tests. It
// is built in a module of its own, so that chapd does not depend on it.
package witnesstest

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/chapd/chapd/internal/fixture"
)

var built struct {
	sync.Once
	path string
	err  error
}

// Start runs a witness on loopback until the test ends. It has a new key, has
// seen no checkpoint, and accepts those that logKey signs for the given origins.
func Start(t testing.TB, logKey string, origins ...string) (url, witnessKey string) {
	t.Helper()
	source := filepath.Join(fixture.Root(t), "internal", "witnesstest", "testdata", "witness")
	built.Do(func() { built.path, built.err = build(source) })
	if built.err != nil {
		t.Fatalf("building the witness: %v", built.err)
	}

	command := exec.Command(built.path, append([]string{logKey}, origins...)...)
	command.Stderr = t.Output()
	// The witness ends with this pipe, so it does not outlive a test that crashes.
	stdin, err := command.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	stdout, err := command.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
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

// build keeps one binary for each checkout, which go relinks only when it is stale.
func build(source string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(cache, "chapd-test", fmt.Sprintf("%.6x", sha256.Sum256([]byte(source))), "witness")
	command := exec.Command("go", "build", "-buildvcs=false", "-o", path, ".")
	command.Dir = source
	if output, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	return path, nil
}
