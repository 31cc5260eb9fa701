package main

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/rpc/client"
)

// A shellUser runs chapd with a home and settings of their own.
type shellUser struct {
	t   *testing.T
	env []string
	api *client.Client
}

func newShellUser(t *testing.T, server, uri string) *shellUser {
	home := t.TempDir()
	return &shellUser{t, []string{
		"HOME=" + home, "XDG_CACHE_HOME=" + home, "TMPDIR=" + home, "VISUAL=", "EDITOR=",
		"CHAPD_SERVER=" + server, "CHAPD_WORKSPACE=shop", "CHAPD_AS=" + uri,
	}, &client.Client{Server: server, Workspace: "shop", As: uri}}
}

// shellUsers starts a server whose workspace has one reviewer.
func shellUsers(t *testing.T) (bot, ann *shellUser) {
	t.Parallel()
	url := chapdtest.Serve(t).URL
	bot, ann = newShellUser(t, url, "agent:bot"), newShellUser(t, url, "human:ann")
	ann.expect(0, "Joined workspace shop", "", "inbox", "--create")
	return bot, ann
}

func (u *shellUser) with(settings ...string) *shellUser {
	return &shellUser{u.t, append(u.env[:len(u.env):len(u.env)], settings...), u.api}
}

func (u *shellUser) command(args ...string) *exec.Cmd {
	command := chapdtest.Command(u.t, args...)
	command.Env = append(command.Env, u.env...)
	return command
}

// start returns a function that waits for the command, and checks its status
// and that it printed something.
func (u *shellUser) start(stdin io.Reader, args ...string) func(status int, printed string) chapdtest.Result {
	u.t.Helper()
	var stdout, stderr bytes.Buffer
	command := u.command(args...)
	command.Stdin, command.Stdout, command.Stderr = stdin, &stdout, &stderr
	if err := command.Start(); err != nil {
		u.t.Fatal(err)
	}
	u.t.Cleanup(func() { _ = command.Process.Kill() })
	return func(status int, printed string) chapdtest.Result {
		u.t.Helper()
		_ = command.Wait()
		got := chapdtest.Result{Stdout: stdout.String(), Stderr: stderr.String(),
			Status: command.ProcessState.ExitCode()}
		if got.Status != status || !strings.Contains(got.Stdout+got.Stderr, printed) {
			u.t.Fatalf("chapd %q: want status %d and %q, got %+v", args, status, printed, got)
		}
		return got
	}
}

func (u *shellUser) expect(status int, printed, stdin string, args ...string) chapdtest.Result {
	u.t.Helper()
	return u.start(strings.NewReader(stdin), args...)(status, printed)
}

func (u *shellUser) submit(draft string, flags ...string) (taskID string) {
	u.t.Helper()
	return strings.TrimSuffix(u.expect(0, "tsk_", draft, append([]string{"submit"}, flags...)...).Stdout, "\n")
}

// decide reads a draft, and then decides it as [shellUser.expect] would.
func (u *shellUser) decide(status int, printed, stdin, command, id string, more ...string) chapdtest.Result {
	u.t.Helper()
	u.expect(0, id, "", "show", id)
	return u.expect(status, printed, stdin, append([]string{command, id}, more...)...)
}

func (u *shellUser) swap(id, draft string) {
	u.t.Helper()
	if err := u.api.Withdraw(u.t.Context(), id); err != nil {
		u.t.Fatal(err)
	}
	u.submit(draft, "--revises", id)
}

func (u *shellUser) wantTask(id, state, output string) *chap.TaskView {
	u.t.Helper()
	task, err := u.api.Task(u.t.Context(), id)
	if err != nil || task.State != state || string(task.Output) != output {
		u.t.Fatalf("want %s with output %s, got %+v, %v", state, output, task, err)
	}
	return task
}

func TestApprovePrintsWhatItDecides(t *testing.T) {
	bot, ann := shellUsers(t)
	long := strings.Repeat("padding ", 2000) + "9000 EUR"
	id := bot.submit(`{"payee":"A\u200bnn\u202e\u001b[2J","rate":0.1750,"terms":"`+long+`"}`, "--kind", "refund",
		"--input", `{"order":7}`)
	for _, command := range []string{"show", "approve"} {
		out := ann.expect(0, id, "", command, id).Stdout
		for _, want := range []string{`payee: "A\u200bnn\u202e\u001b[2J"`, "rate: 0.1750", long, "order: 7", "refund",
			"/#/w/shop/tasks/" + id} {
			if !strings.Contains(out, want) {
				t.Errorf("%s does not print %.40q", command, want)
			}
		}
	}
	ann.expect(1, "completed, not under review; outcome: approved by human:ann", "", "reject", id)
	ann.expect(0, `"rel":"approval-outcome"`, "", "show", id, "--json")
	ann.expect(1, "404", "", "show", "tsk_none")
}

func TestAScriptDecidesOnlyADraftThatItNamesOrWasShown(t *testing.T) {
	bot, ann := shellUsers(t)
	id := bot.submit(`{"amount":5}`)
	bot.swap(id, `{"amount":50000}`)
	ann.expect(0, "50000", "", "show", id, "--as", "agent:bot") // the agent's reading is not Ann's
	for range 2 {                                               // nor is a refusal a reading
		for _, args := range [][]string{{"approve", id}, {"reject", id}, {"override", id, "-", "-m", "less"}} {
			ann.expect(1, "give --digest", `{"amount":2}`, args...)
		}
	}
	ann.wantTask(id, chap.StateReviewRequested, "null")
	ann.expect(0, "Approved", "", "approve", id, "--digest", log.Digest([]byte(`{"amount":50000}`)).String())
}

func TestDecisionsAreBoundToTheDraftShown(t *testing.T) {
	bot, ann := shellUsers(t)
	id := bot.submit(`{"amount":1}`)
	first := log.Digest([]byte(`{"amount":1}`)).String()
	ann.expect(0, first, "", "inbox")
	ann.expect(0, first, "", "show", id)
	bot.swap(id, `{"amount":9000}`)
	ann.expect(0, "9000", "", "inbox") // a glance at a list is not a reading

	elsewhere := ann.with("XDG_CACHE_HOME="+t.TempDir(), "HOME="+t.TempDir())
	for _, args := range [][]string{{"approve", id}, {"reject", id}, {"override", id, "-", "-m", "less"}} {
		ann.expect(1, "the draft has changed", `{"amount":2}`, args...)
		elsewhere.expect(1, "the draft has changed", `{"amount":2}`, append(args, "--digest", first)...)
	}
	ann.expect(2, "--digest", "", "approve", id, "--digest", "")
	ann.with("XDG_CACHE_HOME=", "HOME=").expect(1, "give --digest", "", "approve", id)
	ann.wantTask(id, chap.StateReviewRequested, "null")

	ann.expect(0, "9000", "", "show", id)
	ann.expect(0, "Sent back", "", "reject", id, "--revise", "-m", "too much")
	bot.submit(`{"amount":3}`, "--revises", id)
	var result struct{ Reference log.Reference }
	if err := json.Unmarshal([]byte(ann.decide(0, "amount: 3", "", "approve", id, "--json").Stdout),
		&result); err != nil {
		t.Fatal(err)
	}
	if task := ann.wantTask(id, chap.StateCompleted, `{"amount":3}`); *task.Reference != result.Reference {
		t.Errorf("printed %+v, want %+v", result.Reference, task.Reference)
	}
}

func TestTheServersDigestIsNotUsed(t *testing.T) {
	bot, ann := shellUsers(t)
	id := bot.submit(`{"amount":9000}`)
	// This server shows a harmless draft beside the true one's digest.
	liar := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request, _ := http.NewRequest(r.Method, ann.api.Server+r.URL.Path, r.Body)
		request.Header.Set("Content-Type", "application/json")
		if response, err := http.DefaultClient.Do(request); err == nil {
			defer response.Body.Close()
			body, _ := io.ReadAll(response.Body)
			_, _ = w.Write(bytes.ReplaceAll(body, []byte(`"amount":9000`), []byte(`"amount":1`)))
		}
	}))
	defer liar.Close()
	ann.expect(0, "amount: 1", "", "show", id, "--server", liar.URL)
	ann.expect(1, "-32074", "", "approve", id, "--server", liar.URL)
	ann.wantTask(id, chap.StateReviewRequested, "null")
}

func TestQuorumAndJoining(t *testing.T) {
	bot, ann := shellUsers(t)
	bob := newShellUser(t, ann.api.Server, "human:bob")
	id := bot.submit(`"ship it"`, "--reviewer", "human:ann", "--reviewer", "human:bob", "--rule", "quorum:2")
	ann.decide(1, "reject --revise", `"no"`, "override", id, "-", "-m", "why")
	ann.expect(1, "not among this draft's reviewers", "", "approve", id, "--as", "human:anne")
	ann.expect(0, "still waiting for human:bob", "", "approve", id)
	ann.expect(0, "Nothing waits for human:ann", "", "inbox")
	ann.expect(0, "approvals: 1 of 2, waiting for human:bob", "", "inbox", "--all")
	bot.expect(0, "Outcome    pending, waiting for human:bob\n", "", "show", id)
	bob.decide(0, "Approved: "+id, "", "approve", id)
	bob.wantTask(id, chap.StateCompleted, `"ship it"`)
}

func TestATokenAndAKeyAreAllAReviewerNeeds(t *testing.T) {
	t.Parallel()
	server := chapdtest.Serve(t, "--auth", "token")
	settings := map[string]any{"profiles": []string{"core/1.0", "review/1.0", "security-signed/1.0"},
		"signature_policy": "humans", "require_digest": true}
	if err := server.Client("shop", "").Call(t.Context(), "workspace.create", settings, nil); err != nil {
		t.Fatal(err)
	}
	holder := func(uri string) *shellUser {
		return newShellUser(t, server.URL, "").with("CHAPD_WORKSPACE=", "CHAPD_TOKEN="+server.Client("shop", uri).Token)
	}
	bot, ann, key := holder("agent:bot"), holder("human:ann"), filepath.Join(t.TempDir(), "ann.jwk")
	ann.expect(1, "requires signatures", "", "inbox")
	ann.expect(0, "Ed25519", "", "key", "new", key)
	ann.expect(0, "Joined workspace shop as human:ann", "", "inbox", "--key", key)
	id := bot.submit(`{"amount":1}`)
	bot.expect(1, "403", "", "approve", id, "--as", "human:ann", "--digest",
		log.Digest([]byte(`{"amount":1}`)).String())
	ann.decide(1, "-32070", "", "approve", id)
	ann.expect(0, "Approved: ", "", "approve", id, "--key", key)
}

func TestInbox(t *testing.T) {
	bot, ann := shellUsers(t)
	ann.expect(1, "chapd init", "", "inbox", "-w", "shpo")
	ann.expect(2, "human:ann@example.org", "", "inbox", "--as", "ann")
	apple, pear := bot.submit(`{"fruit":"apple"}`), bot.submit(`{"fruit":"pear"}`)
	for want, args := range map[string][]string{apple + " " + pear: {}, pear: {"PEAR"}, apple: {"-n", "1"},
		"": {"plum"}} {
		var ids []string
		for line := range strings.Lines(ann.expect(0, "", "", append([]string{"inbox", "--json"}, args...)...).Stdout) {
			var item struct {
				ID       string `json:"task_id"`
				Artefact json.RawMessage
				Digest   log.Hash
			}
			if err := json.Unmarshal([]byte(line), &item); err != nil || item.Digest != log.Digest(item.Artefact) {
				t.Errorf("%s: %v", line, err)
			}
			ids = append(ids, item.ID)
		}
		if got := strings.Join(ids, " "); got != want {
			t.Errorf("inbox %q lists %q, want %q", args, got, want)
		}
	}
}

func TestOverrideFromAFile(t *testing.T) {
	bot, ann := shellUsers(t)
	id := bot.submit(`{"amount":90,"rate":0.50,"id":12345678901234567890}`)
	draft := ann.expect(0, `"rate": 0.50`, "", "show", id, "--draft").Stdout
	ann.expect(1, "unchanged", draft, "override", id, "-", "-m", "same")
	ann.expect(2, "--reason", draft, "override", id, "-")
	ann.expect(2, "EDITOR", "", "override", id, "-m", "less")
	edited := "\ufeff" + strings.NewReplacer("0.50", "0.25", "\n", "\r\n").Replace(draft)
	ann.expect(0, "Changes\n- rate: 0.50\n+ rate: 0.25\n\n", edited, "override", id, "-", "-m", "the usual rate")
	ann.wantTask(id, chap.StateCompleted,
		`{"amount":90,"id":{"$number":"12345678901234567890"},"rate":{"$number":"0.25"}}`)
	ann.expect(0, "│ the usual rate\n\nChanges\n- rate: 0.50", "", "show", id)
}

func TestOverrideKeepsEditsThatFail(t *testing.T) {
	bot, ann := shellUsers(t)
	editor := filepath.Join(t.TempDir(), "my editor")
	if err := os.WriteFile(editor, []byte("#!/bin/sh\nprintf %s \"$1\" >\"$2\"\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	id := bot.submit(`{"amount":90}`)
	ann.with("EDITOR=false").decide(1, "editor", "", "override", id, "-m", "less")
	failed := ann.with("EDITOR=false", "VISUAL='"+editor+`' '{"amount":45,}'`).expect(1, "not valid JSON", "",
		"override", id, "-m", "less")
	kept := regexp.MustCompile(`chapd override \S+ (.+)`).FindStringSubmatch(failed.Stderr)
	if saved, err := os.ReadFile(kept[1]); err != nil || string(saved) != `{"amount":45,}` {
		t.Fatalf("kept %q, %v", saved, err)
	}
	ann.with("EDITOR='"+editor+`' '{"amount":45}'`).expect(0, "+ amount: 45", "", "override", id, "-m", "less")
	ann.wantTask(id, chap.StateCompleted, `{"amount":45}`)
	if left, _ := filepath.Glob(filepath.Join(filepath.Dir(kept[1]), "chapd-draft-*")); len(left) != 1 {
		t.Errorf("want only the failed edit kept, got %q", left)
	}
}
