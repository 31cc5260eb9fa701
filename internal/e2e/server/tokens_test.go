package server_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/rpc/client"
)

// holdOpen starts each kind of long request, and returns a function that wants
// the server to end them all for their token's sake.
func holdOpen(t *testing.T, c *client.Client, taskID string) (wantEnded func()) {
	t.Helper()
	waiter := make(chan string, 1)
	go func() {
		response, err := open(t, c, "GET W/api/tasks/"+taskID+"?wait=5m", "")
		if err != nil {
			waiter <- err.Error()
			return
		}
		response.Body.Close()
		waiter <- response.Status
	}()
	//nolint:bodyclose // Dial owns the response's body.
	socket, _, err := websocket.Dial(t.Context(), c.Server+"/chap", &websocket.DialOptions{
		HTTPHeader: http.Header{"Authorization": {"Bearer " + c.Token}},
	})
	check(t, err)
	time.AfterFunc(patience, func() { _ = socket.CloseNow() })
	events, err := open(t, c, "GET W/events", "") //nolint:bodyclose // wantEnded does
	if check(t, err); events.StatusCode != http.StatusOK {
		t.Fatal(events.Status)
	}
	return func() {
		t.Helper()
		defer events.Body.Close()
		if _, err := io.ReadAll(events.Body); err != nil {
			t.Errorf("the event stream did not end: %v", err)
		}
		if _, _, err := socket.Read(t.Context()); websocket.CloseStatus(err) != websocket.StatusPolicyViolation {
			t.Errorf("the WebSocket: %v", err)
		}
		if got := <-waiter; got != "401 Unauthorized" {
			t.Errorf("the waiter: %s", got)
		}
	}
}

func TestTokens(t *testing.T) {
	t.Parallel()
	first := chapdtest.Serve(t, "--auth", "token")
	second := chapdtest.ServeOn(t, first.DatabaseURL, "--auth", "token")
	agent, admin := newWorkspace(t, first, "w"), first.Client("w", "")
	task := succeed(agent.Submit(t.Context(), client.Draft{Content: "draft", Reviewers: []string{"human:ann"}}))(t)

	t.Run("revocation reaches every server and every open request", func(t *testing.T) {
		t.Parallel()
		token := succeed(admin.CreateToken(t.Context(), chap.Token{Participant: agent.As}))(t)
		here := withToken(agent, token.Secret)
		there := through(second, here)
		endedHere, endedThere := holdOpen(t, here, task), holdOpen(t, there, task)
		succeed(admin.RevokeToken(t.Context(), token.ID))(t)
		wantStatus(t, here, http.StatusUnauthorized, "GET W")
		endedHere()
		endedThere()
		wantStatus(t, there, http.StatusUnauthorized, "GET W", "POST /chap")
		check(t, write(t, through(second, agent))) // the same participant's other token
	})

	t.Run("so does expiry", func(t *testing.T) {
		t.Parallel()
		token := succeed(admin.CreateToken(t.Context(), chap.Token{Auditor: true, Expires: time.Now().Add(time.Hour)}))(t)
		c := through(second, withToken(admin, token.Secret))
		ended := holdOpen(t, c, task)
		sql(t, first, fmt.Sprintf(`UPDATE tokens SET expires = now() + interval '3 seconds' WHERE id = '%s'`, token.ID))
		if ended(); time.Until(token.Expires) > time.Hour-3*time.Second {
			t.Error("the token ended early")
		}
		wantStatus(t, c, http.StatusUnauthorized, "GET W")
		wantRun(t, 0, "expired ", "token", "list", "--server", first.URL, "--token", admin.Token, "-w", "w")
	})

	t.Run("only a hash is stored", func(t *testing.T) {
		var rows string
		const all = `SELECT string_agg(t::text, ' ') FROM tokens t`
		check(t, connect(t, first, agent.Workspace).QueryRow(t.Context(), all).Scan(&rows))
		_, secret, _ := strings.Cut(agent.Token, ".")
		if !strings.Contains(rows, fmt.Sprintf("%x", sha256.Sum256([]byte(agent.Token)))) ||
			strings.Contains(rows, secret) || strings.Contains(rows, fmt.Sprintf("%x", secret)) {
			t.Errorf("for token %s the table holds %s", agent.Token, rows)
		}
		if list := get(t, admin, "W/tokens"); strings.Contains(list, secret) {
			t.Errorf("the list shows it: %s", list)
		}
	})

	t.Run("a bad request makes no token", func(t *testing.T) {
		before := get(t, admin, "W/tokens")
		for _, body := range []string{
			``, `{}`, `null`, `{"auditor":true,"participant":"human:ann"}`, `{"participant":"ann"}`, `{"participant":"human:\u0000"}`,
			`{"auditor":true,"expiry":"2099-01-01T00:00:00Z"}`, `{"auditor":true,"expires":"soon"}`,
			`{"auditor":true,"expires":"2001-01-01T00:00:00Z"}`, `{"auditor":true,"expires":"0001-01-01T00:00:00Z"}`,
			`{"auditor":true,"expires":"9999-12-31T23:59:59-05:00"}`,
		} {
			if got := send(t, admin, "POST W/tokens", body); got.status != http.StatusBadRequest {
				t.Errorf("%s: %d %s", body, got.status, got.body)
			}
		}
		wantStatus(t, first.Client("absent", ""), http.StatusNotFound, "POST W/tokens", "GET W/tokens")
		wantStatus(t, admin, http.StatusNotFound, "DELETE W/tokens/00", "DELETE W/tokens/%00")
		if after := get(t, admin, "W/tokens"); after != before {
			t.Errorf("the list went from %s to %s", before, after)
		}
	})

	t.Run("chapd token", func(t *testing.T) {
		newWorkspace(t, first, "cli")
		token := func(status int, words string, args ...string) string {
			t.Helper()
			return wantRun(t, status, words, append([]string{"token", args[0], "--server", first.URL, "--token", admin.Token, "-w", "cli"}, args[1:]...)...)
		}
		ann := strings.TrimSuffix(token(0, "chapd_", "create", "--participant", "human:ann"), "\n")
		wantRun(t, 0, `"as": "human:ann"`, "call", "participant.join", "--server", second.URL, "--token", ann)
		auditor := decode[chap.Token](t, token(0, `"auditor":true`, "create", "--auditor", "--expires", "1h", "--json"))
		token(0, "in force until "+auditor.Expires.Format(time.RFC3339), "list")
		token(0, "which was for an auditor", "revoke", auditor.ID)
		token(0, "revoked 2", "list")
		if lines := strings.Count(token(0, `"revoked":`, "list", "--json"), "\n"); lines != 3 {
			t.Errorf("%d lines for 3 tokens", lines)
		}
		wantRun(t, 1, "revoked", "export", "--server", first.URL, "--token", auditor.Secret)

		token(0, "which was for human:ann", "revoke", token(0, "chapd_", "create", "--participant", "human:ann"))
		token(2, "give the token", "revoke", "")

		token(2, "either --participant URI or --auditor", "create")
		token(1, "not a participant", "create", "--participant", "ann")
		token(2, "--expires must", "create", "--auditor", "--expires=-1h")
		token(2, "--expires must", "create", "--auditor", "--expires", "0")
		token(1, "no token with that id", "revoke", succeed(admin.Tokens(t.Context()))(t)[0].ID) // of another workspace
		wantRun(t, 1, "needs the admin token", "token", "create", "--auditor", "--server", first.URL, "--token", ann)
	})
}

func TestNoTokenIsMadeWhileTokensAreOff(t *testing.T) {
	t.Parallel()
	wantStatus(t, newWorkspace(t, chapdtest.Serve(t), "w"), http.StatusForbidden, "POST W/tokens", "GET W/tokens", "DELETE W/tokens/00")
}

func TestGeneratedAdminTokenLastsAndIsNeverLogged(t *testing.T) {
	t.Parallel()
	s := chapdtest.Serve(t, "--auth=token") // in this spelling, chapdtest adds no admin token
	file := filepath.Join(s.DataDir, "admin-token")
	admin := &client.Client{Server: s.URL, Workspace: "w", Token: strings.TrimSpace(string(succeed(os.ReadFile(file))(t)))}
	if mode := succeed(os.Stat(file))(t).Mode(); mode != 0o600 || !strings.Contains(s.Log(), file) {
		t.Errorf("the file has mode %v, and the log should name it", mode)
	}
	check(t, call(t, admin, "workspace.create", `{}`))
	auditor := withToken(admin, succeed(admin.CreateToken(t.Context(), chap.Token{Auditor: true}))(t).Secret)
	s.Stop()
	s.Start()
	wantStatus(t, admin, http.StatusOK, "GET W/tokens")
	wantStatus(t, withToken(admin, admin.Token+"x"), http.StatusUnauthorized, "GET W")

	// A fault is logged with its cause, and closes the door.
	sql(t, s, `DROP TABLE tokens`)
	wantStatus(t, auditor, http.StatusInternalServerError, "GET W")
	_, secret, _ := strings.Cut(auditor.Token, ".")
	if log := s.Log(); !strings.Contains(log, "a request failed") || strings.Contains(log, admin.Token) || strings.Contains(log, secret) {
		t.Error("the log should hold the fault, and no token")
	}
}
