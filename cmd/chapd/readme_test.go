package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/internal/testkit/pgtest"
)

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// shellBlocks returns the blocks of commands under a heading of a page, up to the next section.
func shellBlocks(t *testing.T, page, heading string) (blocks []string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", "..", page))
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(text), heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, match := range shellBlock.FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, match[1])
	}
	if len(blocks) == 0 {
		t.Fatalf("%s has no commands under %q", page, heading)
	}
	return blocks
}

// script runs commands in one shell, with the user's server in place of the default one.
// It fails the test if one fails, and returns what they printed.
func (u *shellUser) script(blocks ...string) string {
	u.t.Helper()
	dir := u.t.TempDir()
	if err := os.Symlink(chapdtest.Path(u.t), filepath.Join(dir, "chapd")); err != nil {
		u.t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(u.t.Context(), 2*time.Minute)
	defer cancel()
	commands := strings.ReplaceAll(strings.Join(blocks, "\n"), "http://127.0.0.1:8080", u.api.Server)
	shell := exec.CommandContext(ctx, "bash", "-euo", "pipefail", "-c", commands)
	shell.Dir, shell.WaitDelay = dir, time.Second
	shell.Env = u.with("CHAPD_WORKSPACE=", "PATH="+dir+":"+os.Getenv("PATH")).command().Env
	output, err := shell.CombinedOutput()
	if err != nil {
		u.t.Fatalf("%v:\n%s", err, output)
	}
	return string(output)
}

// firstRun runs the README's first command for a new user, and returns the link that it prints.
func firstRun(t *testing.T) (user *shellUser, link string) {
	first, _, _ := strings.Cut(shellBlocks(t, "README.md", "# chapd")[0], "#")
	args, ok := strings.CutPrefix(first, "go run ./cmd/chapd ")
	if !ok {
		t.Fatalf("the README's first command is %q", first)
	}
	listen := fmt.Sprint("127.0.0.1:", pgtest.FreePort(t))
	user = newShellUser(t, "http://"+listen, "").with("CHAPD_LISTEN="+listen, "XDG_DATA_HOME="+t.TempDir())
	server := user.command(strings.Fields(args)...)
	// The server keeps the real cache, which may hold a PostgreSQL that was downloaded.
	server.Env = append(server.Env, "HOME="+os.Getenv("HOME"), "XDG_CACHE_HOME="+os.Getenv("XDG_CACHE_HOME"),
		"TMPDIR="+os.TempDir())
	server.Stderr = t.Output()
	stdout, err := server.StdoutPipe()
	if err != nil || server.Start() != nil {
		t.Fatal("the server did not start:", err)
	}
	t.Cleanup(func() {
		if err := server.Process.Signal(os.Interrupt); err != nil || server.Wait() != nil {
			t.Errorf("the server ended with %v (%v)", server.ProcessState, err)
		}
	})
	silent := time.AfterFunc(2*time.Minute, func() { stdout.Close() })
	defer silent.Stop()
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if link = regexp.MustCompile(`http://\S+#setup=\S+`).FindString(lines.Text()); link != "" {
			return user, link
		}
	}
	t.Fatal("the server printed no link")
	return nil, ""
}

// followLink sends what the desk's page behind a first-run link sends.
func followLink(t *testing.T, link, workspace string) (status int, created chap.NewWorkspace) {
	t.Helper()
	server, code, _ := strings.Cut(link, "/#setup=")
	form := fmt.Appendf(nil, `{"code":%q,"workspace":%q,"admin":"human:ann","agents":["agent:bot"]}`, code, workspace)
	response, err := http.Post(server+"/setup", "application/json", bytes.NewReader(form))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(&created); err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, created
}

func wantInOrder(t *testing.T, output string, parts ...string) {
	t.Helper()
	rest := output
	for _, part := range parts {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			t.Fatalf("%q is missing, or out of order:\n%s", part, output)
		}
	}
}

func TestREADME(t *testing.T) {
	t.Parallel()
	user, link := firstRun(t)
	status, created := followLink(t, link, "shop")
	if again, _ := followLink(t, link, "second"); status != http.StatusCreated || again != http.StatusForbidden {
		t.Fatalf("the link gave %d, and then %d", status, again)
	}
	ann, bot := user.holding(created.Tokens["human:ann"]), user.holding(created.Tokens["agent:bot"])
	id := bot.submit(`{"amount":5}`)
	user.expect(1, "HTTP 401", "", "call", "decide.approve", `{"task_id":"`+id+`"}`, "--as", "human:ann")
	stranger := user.holding(user.expect(0, "", "", "token", "create", "--participant", "human:eve").Stdout)
	stranger.expect(1, "by invitation", "", "call", "participant.join")
	ann.decide(0, "Approved: ", "", "approve", id)

	output := user.script(shellBlocks(t, "README.md", "## From draft to resolved approval")...)
	wantInOrder(t, output, `"state":"review_requested"`, `"claimed":true`, `"method": "decide.approve"`)
}

func TestTheTerminalPage(t *testing.T) {
	output := newOperator(t).script(shellBlocks(t, "docs/terminal.md", "# In a terminal")...)
	wantInOrder(t, output, "1 waiting", "amount_minor: 9000", "Approved: tsk_")
}

func TestTheWorkspacesPage(t *testing.T) {
	output := newOperator(t).script(shellBlocks(t, "docs/workspaces.md", "# Managing a workspace")...)
	wantInOrder(t, output, "is ready", "Added human:bob", "Removed human:bob", "MEMBER", "group:finance")
}

func TestTheHTTPRecipeActsOnceOnWhatWasApproved(t *testing.T) {
	const asAnn = ` --token "$(printf %s "$team" | jq -r '.tokens["human:ann@example.org"]')"`
	for decision, want := range map[string]string{
		`approve $task`: `act on {"amount_minor":9000}`,
		`override $task - -m less <<<'{"note":"é\n","amount_minor":45}'`: `act on {"amount_minor":45,"note":"é\n"}`,
		`reject $task`: "",
	} {
		t.Run(strings.Fields(decision)[0], func(t *testing.T) {
			start := shellBlocks(t, "docs/agents.md", "# Connecting an agent")[0]
			recipe := shellBlocks(t, "docs/agents.md", "## Waiting and events")
			submit, act := recipe[0], recipe[1]
			output := newOperator(t).script(start, submit, "chapd show $task"+asAnn, "chapd "+decision+asAnn, act, act)
			if got := regexp.MustCompile(`act on .*`).FindAllString(output, -1); strings.Join(got, "\n") != want {
				t.Errorf("want %q:\n%s", want, output)
			}
		})
	}
}
