// Package chapdtest builds chapd for tests, and runs it as a user would.
package chapdtest

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chapd/chapd/internal/fixture"
)

var built struct {
	sync.Once
	path string
	err  error
}

// Path returns the path of a chapd built from this checkout.
func Path(t testing.TB) string {
	t.Helper()
	root := fixture.Root(t)
	built.Do(func() { built.path, built.err = build(root) })
	if built.err != nil {
		t.Fatalf("building chapd: %v", built.err)
	}
	return built.path
}

// build keeps one binary for each checkout, which go relinks only when it is stale.
func build(root string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(cache, "chapd-test", fmt.Sprintf("%.6x", sha256.Sum256([]byte(root))), "chapd")
	command := exec.Command("go", "build", "-o", path, "./cmd/chapd")
	command.Dir = root
	if output, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	return path, nil
}

// Command prepares a run of chapd that sees none of the user's CHAPD_* settings.
func Command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	command := exec.Command(Path(t), args...)
	for _, setting := range os.Environ() {
		if !strings.HasPrefix(setting, "CHAPD_") {
			command.Env = append(command.Env, setting)
		}
	}
	return command
}

// A Result is what a run printed, and its exit status.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// Run runs chapd to its end with the given standard input.
func Run(t testing.TB, stdin string, args ...string) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	command := Command(t, args...)
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := command.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatal(err)
	}
	return Result{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}
