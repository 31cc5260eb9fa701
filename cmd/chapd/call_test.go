package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCallTakesParamsFromAnArgumentAFileOrStandardInput(t *testing.T) {
	bot, _ := shellUsers(t)
	bot.expect(0, `"joined": true`, "", "call", "participant.join")
	const params = "{\"kind\":\"k\",\"assignee\":\"agent:bot\",\r\n\"input\":\"é\\u202e\\u001b[2J\"}"
	file := filepath.Join(t.TempDir(), "params.json")
	if err := os.WriteFile(file, []byte("\ufeff"+params), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, source := range []string{params, "@" + file, "-"} {
		bot.expect(0, `{"state":"created","task_id":"tsk_`, params, "call", "--json", "task.create", source)
	}
	read := bot.expect(0, `"next_seq":5}`, "", "call", "--json", "audit.read").Stdout
	if strings.Count(read, `"input":"é\u202e\u001b[2J"`) != 3 || strings.Count(read, "\n") != 1 {
		t.Errorf("want one line that holds each input, escaped: %s", read)
	}
}

func TestCallLetsParamsOverrideItsFlags(t *testing.T) {
	bot, _ := shellUsers(t)
	bot.expect(0, `"workspace": "other"`, "", "call", "workspace.create", `{"workspace":"other"}`)
	bot.expect(0, "joined", "", "call", "participant.join", `{"workspace":"other","from":"human:cy","type":"human"}`)
	bot.expect(0, `"uri": "human:cy"`, "", "call", "-w", "other", "workspace.describe")
}

func TestCallJoinsWithItsKeyAndSigns(t *testing.T) {
	bot, _ := shellUsers(t)
	key := filepath.Join(t.TempDir(), "key.jwk")
	bot.expect(0, "kid", "", "key", "new", key)
	bot = bot.with("CHAPD_WORKSPACE=signed")
	bot.expect(0, "signed", "", "call", "workspace.create", `{"profiles":["core/1.0","security-signed/1.0"]}`)
	bot.expect(0, "joined", "", "call", "participant.join", "--key", key)
	const params = `{"kind":"k","input":1,"assignee":"agent:bot"}`
	bot.expect(exitFailed, "code -32070", "", "call", "task.create", params)
	bot.expect(0, "tsk_", "", "call", "task.create", params, "--key", key)
}

func TestCallExplainsWhatWentWrong(t *testing.T) {
	bot, ann := shellUsers(t)
	wrongDigest := `{"task_id":"` + bot.submit("1") + `","approved_artefact_digest":"sha256:` +
		strings.Repeat("0", 64) + `"}`
	for _, c := range []struct {
		status  int
		message string
		args    []string
	}{
		{exitFailed, "Unknown method: no.such (code -32601)", []string{"no.such"}},
		{exitFailed, "(code -32074)\n{", []string{"decide.approve", wrongDigest}},
		{exitUnknown, "input.rate: 0.5 is not a whole number", []string{"task.create", `{"input":{"rate":0.5}}`}},
		{exitUnknown, "the key appears twice", []string{"task.create", `{"kind":"a","kind":"b"}`}},
		{exitUnknown, "must be a JSON object", []string{"task.create", `[1]`}},
		{exitUnknown, "not valid JSON", []string{"task.create", "-"}},
		{exitUnknown, "write @params.json", []string{"task.create", "params.json"}},
		{exitUnknown, "no such file", []string{"task.create", "@missing.json"}},
	} {
		if got := ann.expect(c.status, c.message, "", append([]string{"call"}, c.args...)...); got.Stdout != "" {
			t.Errorf("%q printed %q", c.args, got.Stdout)
		}
	}
}
