package main

import (
	"bufio"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/chapd/chapd/internal/chapdtest"
	"github.com/chapd/chapd/rpc/client"
)

func TestDemoTellsItsStoryAndLeavesNothing(t *testing.T) {
	t.Parallel()
	scratch := t.TempDir()
	demo := chapdtest.Command(t, "demo")
	demo.Env = append(demo.Env, "TMPDIR="+scratch)
	output, err := demo.CombinedOutput()
	if err != nil || !strings.Contains(string(output), "approval-confirmed") {
		t.Fatalf("%v:\n%s", err, output)
	}
	if left, _ := os.ReadDir(scratch); len(left) > 0 {
		t.Errorf("the demo left %v", left)
	}
}

func TestDemoDeskServesDraftsUntilInterrupted(t *testing.T) {
	t.Parallel()
	demo := chapdtest.Command(t, "demo", "--desk", "--port", "0")
	stdout, err := demo.StdoutPipe()
	if err != nil || demo.Start() != nil {
		t.Fatal("the demo did not start", err)
	}
	defer func() {
		if err := demo.Process.Signal(os.Interrupt); err != nil || demo.Wait() != nil {
			t.Errorf("the demo ended with %v (%v)", demo.ProcessState, err)
		}
	}()
	link := regexp.MustCompile(`(http://\S+)/#/w/(\S+)`)
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		match := link.FindStringSubmatch(lines.Text())
		if match == nil {
			continue
		}
		drafts := 0
		for _, err := range (&client.Client{Server: match[1], Workspace: match[2]}).Reviews(t.Context(), "", "") {
			if drafts++; err != nil {
				t.Fatal(err)
			}
		}
		if drafts < 30 {
			t.Errorf("%d drafts wait, want a queue", drafts)
		}
		return
	}
	t.Error("the demo printed no link")
}
