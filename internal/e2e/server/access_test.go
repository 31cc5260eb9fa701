package server_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/internal/testkit/pgtest"
	"github.com/chapd/chapd/rpc/client"
)

var (
	readRoutes = []string{
		"GET W", "HEAD W", "GET W/audit", "GET W/audit/0", "GET W/audit/0/proof", "GET W/audit/0/receipt", "GET W/checkpoint",
		"GET W/consistency?from=1", "GET W/events", "GET W/api/tasks", "GET W/api/reviews", "GET W/api/whispers",
		"GET W/api/deliberations", "GET W/api/entries", "GET W/api/chain", "GET W/api/report", "GET W/api/insights",
	}
	adminRoutes     = []string{"PUT W/audit", "POST W/recover", "POST W/tokens", "GET W/tokens", "DELETE W/tokens/00"}
	unknownRoutes   = []string{"GET W/", "GET W/later", "POST W/later/still", "DELETE W", "PATCH W/audit/0", "OPTIONS W/audit"}
	workspaceRoutes = slices.Concat(readRoutes, adminRoutes, unknownRoutes, []string{"POST W/chap", "GET W/chap", "GET W/api/tasks/t?wait=1s"})
	serverRoutes    = []string{
		"POST /chap", "GET /chap", "GET /whoami", "GET /workspaces", "POST /workspaces", "GET /workspaces/", "GET /later",
		"GET /metrics", "POST /desk/align",
	}
)

func withToken(c *client.Client, token string) *client.Client {
	other := *c
	other.Token = token
	return &other
}

func newAuditor(t *testing.T, s *chapdtest.Server, workspace string) *client.Client {
	admin := s.Client(workspace, "")
	return withToken(admin, succeed(admin.CreateToken(t.Context(), chap.Token{Auditor: true}))(t).Secret)
}

func wantStatus(t *testing.T, c *client.Client, status int, routes ...string) {
	t.Helper()
	for _, route := range routes {
		if got := send(t, c, route, "{}"); got.status != status {
			t.Errorf("%s in %s with token %.20q: %d %s, want %d", route, c.Workspace, c.Token, got.status, got.body, status)
		}
	}
}

func TestAccess(t *testing.T) {
	t.Parallel()
	s := chapdtest.Serve(t, "--auth", "token")
	agent, stranger := newWorkspace(t, s, "ours"), newWorkspace(t, s, "theirs")
	admin, auditor := s.Client("ours", ""), newAuditor(t, s, "ours")

	t.Run("without a valid token every route is closed", func(t *testing.T) {
		ourName, _, _ := strings.Cut(agent.Token, ".")
		_, theirSecret, _ := strings.Cut(stranger.Token, ".")
		for _, token := range []string{"", "wrong", "chapd_.", agent.Token + "A", ourName + "." + theirSecret, admin.Token[1:]} {
			c := withToken(agent, token)
			wantStatus(t, c, http.StatusUnauthorized, slices.Concat(workspaceRoutes, serverRoutes)...)
			if _, err := c.Dial(t.Context()); statusOf(err) != http.StatusUnauthorized {
				t.Errorf("a WebSocket with token %q: %v", token, err)
			}
		}
		if got := send(t, withToken(agent, ""), "GET W?token="+agent.Token, ""); got.header.Get("WWW-Authenticate") != "Bearer" {
			t.Errorf("a token in the query: %+v", got)
		}
	})

	t.Run("the open routes name no workspace or participant", func(t *testing.T) {
		for _, path := range []string{"/", "/healthz", "/readyz", "/log-key", "/log-keys"} {
			if body := get(t, withToken(agent, ""), path); strings.Contains(body, "theirs") || strings.Contains(body, agent.As) {
				t.Errorf("%s shows:\n%s", path, body)
			}
		}
	})

	t.Run("a token opens one workspace, and does not tell which others exist", func(t *testing.T) {
		for _, c := range []*client.Client{agent, auditor} {
			wantStatus(t, c, http.StatusForbidden, append(adminRoutes, "POST /workspaces", "GET /metrics")...)
			for _, workspace := range []string{"theirs", "absent", "OURS", "ours%2F..%2Ftheirs"} {
				wantStatus(t, &client.Client{Server: s.URL, Workspace: workspace, Token: c.Token}, http.StatusForbidden, workspaceRoutes...)
			}
			if list := get(t, c, "/workspaces"); !strings.Contains(list, `"ours"`) || strings.Contains(list, "theirs") {
				t.Errorf("the list of workspaces: %s", list)
			}
		}
		wantStatus(t, auditor, http.StatusOK, readRoutes...)
		wantStatus(t, admin, http.StatusOK, append(readRoutes, "GET W/tokens", "GET /metrics")...)
		wantStatus(t, withToken(agent, " "+agent.Token), http.StatusOK, "GET W") // RFC 6750 allows more spaces
	})

	t.Run("whoami", func(t *testing.T) {
		for c, want := range map[*client.Client]client.Identity{
			admin:   {Role: "admin", ReadAll: true},
			auditor: {Role: "auditor", Workspace: "ours", ReadAll: true},
			agent:   {Role: "participant", Workspace: "ours", Participant: "agent:bot"},
		} {
			if got := succeed(c.WhoAmI(t.Context()))(t); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		}
	})

	t.Run("each role has the same powers on every transport", func(t *testing.T) {
		const task = `"kind":"note","input":{},"assignee":"agent:bot"`
		const invitation = `"uri":"human:cy","type":"human"`
		for i, c := range []struct {
			who            *client.Client
			method, params string
			forbidden      string
		}{
			{agent, "task.create", task + `,"from":"agent:bot"`, ""},
			{agent, "workspace.describe", `"from":"agent:bot"`, ""},
			{agent, "workspace.describe", ``, ""},
			{agent, "audit.read", ``, "reads the whole log"},
			{agent, "workspace.invite", invitation + `,"from":"service:coordinator"`, "speaks only as"},
			{auditor, "workspace.invite", invitation + `,"from":"service:coordinator"`, "only reads"},
			{admin, "workspace.invite", invitation + `,"from":"service:coordinator"`, ""},
			{admin, "task.create", task + `,"from":"service:coordinator"`, "cannot speak as a participant"},
			{agent, "task.create", task, "speaks only as agent:bot"},
			{agent, "task.create", task + `,"from":["agent:bot"]`, "speaks only as"},
			{agent, "task.create", task + `,"from":"agent:bot "`, "speaks only as"},
			{agent, "task.create", task + `,"From":"agent:bot","from":"human:ann"`, "speaks only as"},
			{agent, "participant.join", `"type":"human","from":"human:ann"`, "speaks only as"},
			{agent, "audit.read", `"from":"human:ann"`, "speaks only as"},
			{agent, "task.create", task + `,"from":"agent:bot","workspace":"theirs"`, `"ours" alone`},
			{agent, "audit.read", `"workspace":"theirs"`, `"ours" alone`},
			{agent, "participant.join", `"type":"agent","from":"agent:bot","workspace":"new"`, `"ours" alone`},
			{agent, "workspace.create", `"from":"agent:bot"`, "only the admin token"},
			{auditor, "audit.read", ``, ""},
			{auditor, "audit.verify_chain", ``, ""},
			{auditor, "audit.read", `"workspace":"theirs"`, `"ours" alone`},
			{auditor, "task.create", task + `,"from":"agent:bot"`, "only reads"},
			{auditor, "task.create", task, "only reads"},
			{auditor, "workspace.create", ``, "only reads"},
			{admin, "audit.read", `"workspace":"theirs"`, ""},
			{admin, "task.create", task + `,"from":"agent:bot"`, "cannot speak as a participant"},
			{admin, "task.create", task, "cannot speak as a participant"},
			{admin, "participant.join", `"type":"human","from":"human:ann"`, "cannot speak as a participant"},
			{admin, "workspace.create", `"workspace":"new","from":"human:ann"`, "cannot speak as a participant"},
		} {
			t.Run(fmt.Sprint(i, " ", c.method), func(t *testing.T) {
				before, params := get(t, admin, "/workspaces"), jsontext.Value("{"+c.params+"}")
				caller := &client.Client{Server: s.URL, Workspace: "ours", Token: c.who.Token}
				socket := succeed(caller.Dial(t.Context()))(t)
				defer socket.Close()
				overSocket, posted := socket.Call(t.Context(), c.method, params, nil), caller.Call(t.Context(), c.method, params, nil)
				if c.forbidden == "" {
					check(t, overSocket)
					check(t, posted)
					return
				}
				wantRefusal(t, overSocket, chap.CodeNotAuthorised)
				if statusOf(posted) != http.StatusForbidden || !strings.Contains(posted.Error(), c.forbidden) {
					t.Errorf("got %v, want 403 and %q", posted, c.forbidden)
				}
				if after := get(t, admin, "/workspaces"); after != before {
					t.Errorf("the logs went from %s to %s", before, after)
				}
			})
		}
	})
}

func TestRateLimitIsForEachToken(t *testing.T) {
	t.Parallel()
	s := chapdtest.Serve(t, "--auth", "token", "--rate-limit", "5")
	agent := newWorkspace(t, s, "w")
	other, size := s.Client("w", "agent:other"), int64(2)
	socket := succeed(agent.Dial(t.Context()))(t)
	defer socket.Close()
	for name, attempt := range map[string]func() error{
		"HTTP": func() error { return write(t, agent) },
		"WebSocket": func() error {
			return socket.Call(t.Context(), "task.create", jsontext.Value(`{"kind":"note","input":{},"assignee":"agent:bot"}`), nil)
		},
	} {
		err := attempt()
		for limit := size + 1000; err == nil && size < limit; err = attempt() {
			size++
		}
		if err == nil || !strings.Contains(err.Error(), "5 requests a second") {
			t.Fatalf("over %s: %v", name, err)
		}
	}
	await(t, "429 with Retry-After", func() bool {
		got := send(t, agent, "GET /whoami", "")
		return got.status == http.StatusTooManyRequests && got.header.Get("Retry-After") != ""
	})
	if got := succeed(other.Describe(t.Context()))(t).AuditCount; got != size {
		t.Errorf("the log has %d entries, and %d were acknowledged", got, size)
	}
	await(t, "the limit to lift", func() bool { return write(t, agent) == nil })
}

func TestRequestsWithoutAValidTokenAreLimited(t *testing.T) {
	t.Parallel()
	s := chapdtest.Serve(t, "--auth", "token")
	agent := newWorkspace(t, s, "w")
	for _, route := range []string{"GET /whoami", "POST /setup", "GET /log-keys"} {
		limited := false
		for i := 0; i < 20_000 && !limited; i++ {
			limited = send(t, withToken(agent, "wrong"), route, "{}").status == http.StatusTooManyRequests
		}
		if !limited {
			t.Errorf("%s was never limited", route)
		}
		check(t, write(t, agent)) // a valid token from the same address
	}
}

func TestMetricsHaveAListenerOfTheirOwn(t *testing.T) {
	t.Parallel()
	address := fmt.Sprintf("127.0.0.1:%d", pgtest.FreePort(t))
	s := chapdtest.Serve(t, "--auth", "token", "--metrics-listen", address)
	scraper := &client.Client{Server: "http://" + address}
	wantParts(t, get(t, scraper, "/metrics"), `chapd_build_info{version="`)
	wantParts(t, s.Log(), "version=")
	wantStatus(t, scraper, http.StatusNotFound, "GET /workspaces", "POST /chap")
	wantStatus(t, &client.Client{Server: s.URL}, http.StatusUnauthorized, "GET /metrics")
}

// CHAP's bridges set no header, and find the read routes beside their endpoint.
func TestBridgeGivesItsTokenInTheURL(t *testing.T) {
	t.Parallel()
	s := chapdtest.Serve(t, "--auth", "token")
	members := startTeam(t, s, "w")
	bridgeOf := func(c *client.Client) *client.Client {
		return &client.Client{Server: s.URL + "/token/" + c.Token, Workspace: "w"}
	}
	bridge := bridgeOf(members[agentA])
	rpc := func(method, params string) string {
		const envelope = `{"jsonrpc":"2.0","id":1,"method":%q,"params":{"workspace":"w",%s}}`
		got := send(t, bridge, "POST W/chap", fmt.Sprintf(envelope, method, params))
		if got.status != http.StatusOK {
			t.Fatalf("%s: %+v", method, got)
		}
		return got.body
	}
	const from = `"from":"` + agentA + `"`
	wantParts(t, rpc("workspace.create", `"profiles":["core/1.0","review/1.0"]`), "exists already")
	wantParts(t, rpc("participant.join", from+`,"type":"agent"`), `"joined":true`)
	wantParts(t, rpc("workspace.describe", from), `"members"`)
	created := rpc("task.create", from+`,"assignee":"`+agentA+`","kind":"k","input":{},"review_required":true`)
	task := decode[struct {
		Result chap.TaskView `json:"result"`
	}](t, created).Result.TaskID
	wantParts(t, rpc("task.complete", from+`,"task_id":"`+task+`","output":1`), `"review_requested"`)
	approve(t, members[ann], task)
	wantParts(t, get(t, bridge, "W/api/tasks/"+task), `"state":"completed","assignee"`)

	wantStatus(t, bridgeOf(members[ann]), http.StatusForbidden, "GET W")
	wantStatus(t, bridgeOf(s.Client("w", "")), http.StatusForbidden, "GET W")
	wantStatus(t, bridgeOf(withToken(bridge, "wrong")), http.StatusUnauthorized, "GET W")
	wantNone(t, s.Log(), members[agentA].Token)
}

func TestWorkspaceAdminMakesOnlyANewcomersFirstToken(t *testing.T) {
	t.Parallel()
	members := startTeam(t, chapdtest.Serve(t, "--auth", "token"), "w")
	want := func(who, body string, status int) {
		t.Helper()
		if got := send(t, members[who], "POST W/tokens", body); got.status != status {
			t.Errorf("%s asks for %s: %d %s, want %d", who, body, got.status, got.body, status)
		}
	}
	const newcomer = `{"participant":"human:cy"}`
	want(ann, newcomer, http.StatusForbidden)
	check(t, call(t, members[ann], "workspace.invite", `{"uri":"human:cy","type":"human"}`))
	want(bob, newcomer, http.StatusForbidden)
	want(ann, newcomer, http.StatusCreated)
	want(ann, newcomer, http.StatusForbidden)
	want(ann, `{"participant":"`+bob+`"}`, http.StatusForbidden)
	want(ann, `{"auditor":true}`, http.StatusForbidden)
	want(ann, `{"participant":"service:coordinator"}`, http.StatusBadRequest)
}

func TestLongAnswerEndsWithItsToken(t *testing.T) {
	t.Parallel()
	s := chapdtest.Serve(t, "--auth", "token")
	agent, admin := newWorkspace(t, s, "w"), s.Client("w", "")
	for range 32 { // more than the sockets between the two hold
		check(t, call(t, agent, "task.create", `{"kind":"k","input":%q,"assignee":%q}`, strings.Repeat("x", 1e6), agent.As))
	}
	const read = `{"jsonrpc":"2.0","id":1,"method":"audit.read","params":{"workspace":"w"}}`
	for route, body := range map[string]string{"GET W/audit": "", "POST /chap": read} {
		token := succeed(admin.CreateToken(t.Context(), chap.Token{Auditor: true}))(t)
		response, err := open(t, withToken(admin, token.Secret), route, body)
		check(t, err)
		defer response.Body.Close()
		wantStatus(t, admin, http.StatusOK, "DELETE W/tokens/"+token.ID)
		if n, err := io.Copy(io.Discard, response.Body); n == 0 || err == nil {
			t.Errorf("%s gave %d bytes, and then %v", route, n, err)
		}
	}
}
