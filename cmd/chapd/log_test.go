package main

import (
	"bufio"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/chapd/chapd/log"
)

func TestLogFilters(t *testing.T) {
	bot, ann := shellUsers(t)
	first, second := bot.submit(`1`), bot.submit(`2`)
	ann.decide(0, "Rejected", "", "reject", first, "-m", "no\n   9  forged")
	for want, args := range map[string][]string{
		"0 1 2 3 4 5 6": {},
		"4 5":           {"--task", second},
		"0 6":           {"--from", "human:ann"},
		"2 4":           {"--method", "task.create"},
		"5 6":           {"-n", "2"},
		"":              {"-n", "0"},
	} {
		var seqs []string
		for line := range strings.Lines(ann.expect(0, "", "", append([]string{"log"}, args...)...).Stdout) {
			seqs = append(seqs, strings.Fields(line)[0])
		}
		if got := strings.Join(seqs, " "); got != want {
			t.Errorf("log %q lists %q, want %q", args, got, want)
		}
	}
	var entry struct {
		Seq       int
		Reference log.Reference
	}
	if err := json.Unmarshal([]byte(ann.expect(0, `{"seq":6,"arrived"`, "", "log", "-n", "1", "--json").Stdout),
		&entry); err != nil {
		t.Fatal(err)
	}
	if task := ann.wantTask(first, "declined", "null"); entry.Seq != 6 || entry.Reference != *task.Reference {
		t.Errorf("printed %+v, want %+v", entry, task.Reference)
	}
}

func TestLogFollows(t *testing.T) {
	bot, ann := shellUsers(t)
	id := bot.submit(`1`)
	command := ann.command("log", "--follow", "--task", id)
	stdout, err := command.StdoutPipe()
	if err != nil || command.Start() != nil {
		t.Fatal("log did not start:", err)
	}
	defer command.Process.Kill() //nolint:errcheck // it has ended, unless the test failed
	lines := bufio.NewScanner(stdout)
	next := func(method string) {
		t.Helper()
		if !lines.Scan() || !strings.Contains(lines.Text(), method) || !strings.Contains(lines.Text(), id) {
			t.Fatalf("want %s, got %q", method, lines.Text())
		}
	}
	next("task.create")
	next("task.complete")
	bot.submit(`2`)
	ann.decide(0, "Approved", "", "approve", id)
	next("decide.approve")
	if err := command.Process.Signal(os.Interrupt); err != nil || lines.Scan() || command.Wait() != nil {
		t.Errorf("after an interrupt: %v, %q, %v", err, lines.Text(), command.ProcessState)
	}
}
