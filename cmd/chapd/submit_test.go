package main

import (
	"strings"
	"testing"
	"time"

	"github.com/chapd/chapd/chap"
)

// nextDraft returns the task of the first draft that comes to wait for the user.
func (u *shellUser) nextDraft() string {
	u.t.Helper()
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(10 * time.Millisecond) {
		for review, err := range u.api.Reviews(u.t.Context(), u.api.As, "") {
			if err != nil {
				u.t.Fatal(err)
			}
			return review.TaskID
		}
	}
	u.t.Fatal("no draft came")
	return ""
}

func TestSubmitTellsTheOutcome(t *testing.T) {
	bot, ann := shellUsers(t)
	for _, c := range []struct {
		draft, flag string
		decision    []string
		status      int
		stdout      string
		said        string
	}{
		{`{ "b": 0.10, "a": "<é>" }`, "--wait", []string{"approve"}, 0, `{"a":"<é>","b":0.10}` + "\n",
			"Approved by human:ann"},
		{`{"a":1}`, "--wait", []string{"override", "-", "-m", "more"}, 0, `{"a":2}` + "\n", "edited"},
		{"Dear Ann,\n\tthanks.\n", "--text", []string{"approve"}, 0, "Dear Ann,\n\tthanks.\n",
			"/workspaces/shop/audit/"},
		{`{"a":1}`, "--wait", []string{"reject", "-m", "never"}, 1, "", "human:ann rejected it: never"},
		{`{"a":1}`, "--wait", []string{"reject", "--revise", "-m", "again"}, 3, "", "--revises tsk_"},
		{`{"a":1}`, "--timeout=200ms", nil, 2, "", "timed out after 200ms"},
		{`{"a":1}`, "--deadline=1s", nil, 2, "", "deadline passed"},
	} {
		finish := bot.start(strings.NewReader(c.draft), "submit", "--wait", c.flag)
		if c.decision != nil {
			ann.decide(0, "Logged at", `{"a":2}`, c.decision[0], ann.nextDraft(), c.decision[1:]...)
		}
		if got := finish(c.status, c.said); got.Stdout != c.stdout {
			t.Errorf("%+v printed %q", c, got.Stdout)
		}
	}
	ann.expect(0, "Nothing waits", "", "inbox")

	finish := bot.start(strings.NewReader(`[1]`), "submit", "--wait", "--json")
	ann.decide(0, "Approved", "", "approve", ann.nextDraft())
	finish(0, `"outcome":"approved","content":[1],"approvers":["human:ann"],"reference":{"rel":"approval-outcome"`)
}

func TestSubmitRefusesBadInput(t *testing.T) {
	bot, ann := shellUsers(t)
	id := bot.submit(`1`)
	for said, c := range map[string][]string{
		"is empty":                        {""},
		"needs --text":                    {"Dear Ann"},
		"appears twice":                   {`{"a":1,"a":2}`},
		"is reserved":                     {`{"$number":"1.5"}`},
		"a whole call may":                {`"` + strings.Repeat("x", chap.MaxCallBytes) + `"`},
		"no such file":                    {"", "missing.json"},
		"--input":                         {`1`, "--input", `{"a":`},
		"must lie ahead":                  {`1`, "--deadline", "2001-01-01T00:00:00Z"},
		"quorum:<n>":                      {`1`, "--rule", "most"},
		"needs more reviewers":            {`1`, "--rule", "quorum:2"},
		"could never review":              {`1`, "--reviewer", "ann@example.org"},
		"nobody could review":             {`1`, "--as", "human:ann"},
		"group:nosuchteam does not exist": {`1`, "--reviewer", "group:nosuchteam"},
		"check its name":                  {`1`, "-w", "typo"},
		"sent back":                       {`2`, "--revises", id},
		"who alone":                       {`2`, "--revises", id, "--as", "agent:other"},
	} {
		if got := bot.expect(2, said, c[0], append([]string{"submit"}, c[1:]...)...); got.Stdout != "" {
			t.Errorf("%s: printed %q", said, got.Stdout)
		}
	}
	if workspace, err := ann.api.Describe(t.Context()); err != nil || workspace.TaskCount != 1 {
		t.Errorf("a refused draft left a task: %+v, %v", workspace, err)
	}
	ann.expect(1, "does not exist", "", "inbox", "-w", "typo")
	ann.expect(1, `"" is not a task's id`, "", "approve", "")

	ann.expect(0, "strict", "", "call", "workspace.create", `{"review_rule":"quorum:2"}`, "-w", "strict")
	bot.expect(2, "quorum:2 needs more reviewers", `1`, "submit", "-w", "strict", "--reviewer", "human:ann")
}
