package proxy_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/evidence/gate/proxy"
	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/rpc/client"
)

const largeRefund = `{"amount_minor":9000}`

// A site is the files of one deployment of chapd gate.
type site struct {
	t           testing.TB
	dir, server string
}

func newSite(t testing.TB, server string) *site {
	s := &site{t, t.TempDir(), server}
	must(t, os.WriteFile(s.path("policy.cedar"), []byte(shopPolicy), 0o600))
	s.newKey("gate")
	return s
}

func (s *site) path(name ...string) string { return filepath.Join(s.dir, filepath.Join(name...)) }

func (s *site) newKey(name string) {
	must(s.t, os.WriteFile(s.path(name+".pub"), []byte(s.chapd(0, "key", "new", s.path(name+".jwk"))), 0o600))
}

func (s *site) read(name string) string {
	text, _ := os.ReadFile(s.path(name))
	return string(text)
}

func (s *site) chapd(status int, args ...string) string {
	s.t.Helper()
	result := chapdtest.Run(s.t, "", args...)
	if result.Status != status {
		s.t.Fatalf("chapd %v: %+v, want status %d", args, result, status)
	}
	return result.Stdout + result.Stderr
}

func (s *site) gateFlags() []string {
	return []string{
		"gate", "--server", s.server, "--workspace", workspace, "--as", bot, "--key", s.path("gate.jwk"),
		"--policy", s.path("policy.cedar"), "--reviewer", ann, "--evidence-dir", s.path("evidence"),
	}
}

func (s *site) gateArguments(flags ...string) []string {
	return slices.Concat(s.gateFlags(), flags, []string{"--", os.Args[0], serveShopArgument, s.path("ledger")})
}

// An agent is an MCP client.
type agent struct {
	*mcp.ClientSession
	t        testing.TB
	process  *exec.Cmd
	progress chan string
}

func (s *site) gate(flags ...string) *exec.Cmd {
	return chapdtest.Command(s.t, s.gateArguments(flags...)...)
}

func (s *site) connect(command *exec.Cmd) *agent {
	stderr, err := os.Create(s.path("stderr"))
	must(s.t, err)
	defer stderr.Close()
	command.Stderr = stderr
	a := &agent{t: s.t, process: command, progress: make(chan string, 100)}
	a.ClientSession, err = mcp.NewClient(&mcp.Implementation{Name: "agent", Version: "1"}, &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) { a.progress <- r.Params.Message },
	}).Connect(context.Background(), &mcp.CommandTransport{Command: command}, nil)
	if err != nil {
		s.t.Fatalf("%v\n%s", err, s.read("stderr"))
	}
	s.t.Cleanup(func() { _ = a.Close() })
	return a
}

// call returns the text of a tool's result, after "ok: " or "error: ".
func (a *agent) call(ctx context.Context, tool, arguments string) string {
	result, err := a.CallTool(ctx,
		&mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments), Meta: mcp.Meta{"progressToken": "p"}})
	if err != nil {
		return "failure: " + err.Error()
	}
	text := map[bool]string{false: "ok:", true: "error:"}[result.IsError]
	for _, content := range result.Content {
		text += " " + content.(*mcp.TextContent).Text
	}
	return text
}

func (a *agent) refund(ctx context.Context, arguments string) <-chan string {
	answer := make(chan string, 1)
	go func() { answer <- a.call(ctx, "refund", arguments) }()
	return answer
}

func wantText(t testing.TB, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Fatalf("got %s\nwant %s", got, part)
		}
	}
}

func TestFromCallsToVerifiedEvidence(t *testing.T) {
	t.Parallel()
	ctx, shop := t.Context(), newShop(t, "--auth", "token")
	site := newSite(t, shop.URL)
	command := site.gate("--session", "ses_1", "--model", "acme/m1", "--data-class", "internal", "--subject",
		"spiffe://example.org/bot")
	command.Env = append(command.Env, "CHAPD_TOKEN="+shop.Client(workspace, bot).Token, "SHOP_SETTING=kept")
	agent := site.connect(command)
	if environment := agent.InitializeResult().Instructions; strings.Contains(environment, "CHAPD_") ||
		!strings.Contains(environment, "SHOP_SETTING=kept") {
		t.Error("the server's environment is not the gate's less CHAPD_*")
	}
	if tools, err := agent.ListTools(ctx, nil); err != nil || len(tools.Tools) != 3 {
		t.Fatalf("tools: %v, %v", tools, err)
	}

	wantText(t, agent.call(ctx, "refund", `{"amount_minor":2000}`), "ok:")
	wantText(t, agent.call(ctx, "close_account", `{}`), "error:", "does not permit")

	const exact = `{"amount_minor":9000,"order":18446744073709551617,"rate":0.1750}`
	answer := agent.refund(ctx, exact)
	approved := shop.held()
	wantText(t, <-agent.progress, approved)
	wantText(t, string(shop.task(approved).Artefact), `"rate":{"$number":"0.1750"}`)
	wantText(t, agent.call(ctx, "lookup_order", `{}`), "ok:")
	shop.decide("decide.approve", approved, "")
	wantText(t, <-answer, "ok: "+exact)
	shop.wantOutcome(approved, "succeeded")

	answer = agent.refund(ctx, largeRefund)
	edited := shop.held()
	shop.decide("decide.override", edited, `"rationale":"half","diff":[{"op":"replace","path":"/arguments/amount_minor","value":4500},{"op":"add","path":"/arguments/fee","value":{"$number":"0.50"}}]`)
	wantText(t, <-answer, `ok: {"amount_minor":4500,"fee":0.50}`, ann+" edited this call")

	answer = agent.refund(ctx, largeRefund)
	shop.decide("decide.reject", shop.held(), `"comment":"the order was delivered"`)
	wantText(t, <-answer, "error:", "the order was delivered")

	must(t, agent.Close())
	if got, want := site.read("ledger"), "refund {\"amount_minor\":2000}\nrefund "+exact+"\nrefund {\"amount_minor\":4500,\"fee\":0.50}\n"; got != want {
		t.Errorf("what ran:\n%swant:\n%s", got, want)
	}
	wantReceipts(t, site.path("evidence"), "allow policy_permit", "deny policy_block", "allow policy_permit",
		"allow approved", "allow approved_with_edits", "deny review_rejected")
	if stderr := site.read("stderr"); strings.Contains(stderr, "WARN") || strings.Contains(stderr, "amount_minor") {
		t.Errorf("stderr: %s", stderr)
	}

	must(t, os.WriteFile(site.path("log.json"),
		[]byte(site.chapd(0, "export", "--server", shop.URL, "--token", shop.ann.Token)), 0o600))
	verify := func(status int, record, action string) {
		site.chapd(status, "verify", "approval", site.path("evidence", "records", record+".json"), "--key",
			site.path("gate.pub"),
			"--log", site.path("log.json"), "--accept-override", "--action",
			site.path("evidence", "actions", action+".json"))
	}
	verify(1, approved, edited)
	for _, task := range []string{approved, edited} {
		verify(0, task, task)
		site.chapd(0, "verify", "receipts", site.path("evidence", "receipts.jsonl"), "--key", site.path("gate.pub"),
			"--session", "ses_1",
			"--record", site.path("evidence", "records", task+".json"), "--call",
			site.path("evidence", "actions", task+".json"))
	}
	wantText(t, site.read("evidence/records/"+approved+".json"),
		`"model":{"model_id":"m1","provider":"acme"}`, `"data_class":"internal"`,
		`"subject":"spiffe://example.org/bot"`, "software-only")
}

func TestHowAWaitEnds(t *testing.T) {
	t.Parallel()
	ctx, shop := t.Context(), newShop(t)
	site := newSite(t, shop.URL)

	agent := site.connect(site.gate("--timeout", "1s"))
	wantText(t, agent.call(ctx, "refund", largeRefund), "error:", "no decision came before the deadline")
	for task, err := range shop.ann.Tasks(ctx, client.TaskFilter{}) {
		must(t, err)
		shop.wantWithdrawn(task.TaskID)
	}
	wantText(t, site.read("stderr"), "can pose as a reviewer")
	must(t, agent.Close())

	agent = site.connect(site.gate())
	cancellable, cancel := context.WithCancel(ctx)
	agent.refund(cancellable, largeRefund)
	task := shop.held()
	cancel()
	shop.wantWithdrawn(task)

	must(t, agent.Close())

	// A client that is killed leaves both of the gate's pipes broken.
	command := site.gate()
	stdin, err := command.StdinPipe()
	must(t, err)
	stdout, err := command.StdoutPipe()
	must(t, err)
	must(t, command.Start())
	fmt.Fprintln(stdin, callLine("1", `{"name":"refund","arguments":`+largeRefund+"}"))
	task = shop.held()
	stdout.Close()
	stdin.Close()
	must(t, command.Wait())
	wantText(t, shop.task(task).Review.Outcome, "pending")

	wantReceipts(t, site.path("evidence"), "deny review_timeout", "deny call_cancelled", "deny review_pending")
	if ran := site.read("ledger"); ran != "" {
		t.Errorf("ran: %s", ran)
	}
}

func TestACrashAfterTheClaimGrantsNothingAgain(t *testing.T) {
	t.Parallel()
	ctx, shop := t.Context(), newShop(t)
	site := newSite(t, shop.URL)
	agent := site.connect(site.gate())

	const slow = `{"amount_minor":9000,"hang":true}`
	answer := agent.refund(ctx, slow)
	task := shop.held()
	shop.decide("decide.approve", task, "")
	eventually(t, "the refund", func() bool { return site.read("ledger") != "" })
	must(t, agent.process.Process.Kill())
	wantText(t, <-answer, "failure:")
	_ = agent.Close()
	shop.wantOutcome(task, "unknown")
	claim := jsontext.Value(fmt.Sprintf(`{"task_id":%q,"action_digest":%q}`, task,
		shop.task(task).Review.ArtefactDigest))
	if err := shop.Client(workspace, bot).Write(ctx, "approval.claim", claim, nil); !client.Refused(err,
		chap.CodeClaimed) {
		t.Fatalf("a second claim: %v", err)
	}

	torn := site.read("evidence/receipts.jsonl") + `{"payload":{"decision":"al`
	must(t, os.WriteFile(site.path("evidence", "receipts.jsonl"), []byte(torn), 0o600))
	agent = site.connect(site.gate())
	site.verifyRecord(task) // the next gate has completed it
	answer = agent.refund(ctx, slow)
	shop.decide("decide.reject", shop.held(), "")
	wantText(t, <-answer, "error:")
	shop.wantOutcome(task, "unknown")
	if ran := site.read("ledger"); ran != "refund "+slow+"\n" {
		t.Errorf("ran: %s", ran)
	}
	wantText(t, site.chapd(0, "verify", "receipts", site.path("evidence", "receipts.jsonl"), "--key",
		site.path("gate.pub")), "receipts 2", "chains 1, breaks 0")
}

func TestWithoutTheCoordinator(t *testing.T) {
	t.Parallel()
	ctx, shop := t.Context(), newShop(t)
	site := newSite(t, shop.URL)
	shop.Kill()
	agent := site.connect(site.gate())
	answer := agent.refund(ctx, largeRefund)
	wantText(t, agent.call(ctx, "lookup_order", `{}`), "ok:")
	wantText(t, <-answer, "error:", "cannot reach the server")

	shop.Start()
	answer = agent.refund(ctx, largeRefund)
	task := shop.held()
	shop.Kill()
	shop.Start()
	shop.decide("decide.approve", task, "")
	wantText(t, <-answer, "ok:")
	wantReceipts(t, site.path("evidence"), "allow policy_permit", "deny review_unavailable", "allow approved")
}

// absent returns the URL of a coordinator that answers nothing.
func absent(t testing.TB) string {
	server := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	return server.URL
}

func TestMistakesAtStart(t *testing.T) {
	t.Parallel()
	site := newSite(t, absent(t))
	site.newKey("ann")
	pin := ann + "=" + site.path("ann.pub")
	for want, flags := range map[string][]string{
		"must be a person":        {"--reviewer", "agent:other"},
		"needs more reviewers":    {"--rule", "quorum:2"},
		"is not any_one_approves": {"--rule", "most"},
		"has no pinned key":       {"--reviewer-key", pin, "--reviewer", "human:bob"},
		"who is not a reviewer":   {"--reviewer-key", pin, "--reviewer-key", "human:bob=" + site.path("ann.pub")},
		"have the same key":       {"--reviewer-key", ann + "=" + site.path("gate.pub")},
		"must be URI=FILE":        {"--reviewer-key", site.path("ann.pub")},
		"no valid record":         {"--subject", "bot"},
		"PROVIDER/ID":             {"--model", "m1"},
		"more than 0":             {"--timeout", "0s"},
		"not a Cedar policy":      {"--policy", site.path("ann.pub")},
		"a token of its own":      {"--listen", "127.0.0.1:0"},
		"name one MCP server":     {"--upstream", site.server},
		"must be one of":          {"--acta-revision", "04"},
		"--key must name":         {"--key", "-"},
	} {
		if result := chapdtest.Run(t, "", site.gateArguments(flags...)...); result.Status == 0 || result.Stdout != "" ||
			!strings.Contains(result.Stderr, want) {
			t.Errorf("%v: %+v, want %q", flags, result, want)
		}
	}
	arguments := site.gateArguments()
	arguments[len(arguments)-3] = site.path("missing")
	wantText(t, site.chapd(1, arguments...), "starting the MCP server")
}

func TestSettingsThatDoNotFitTheWorkspaceAreNamedAtStart(t *testing.T) {
	t.Parallel()
	server := chapdtest.Serve(t)
	must(t, server.Client(workspace, "").Call(t.Context(), "workspace.create",
		jsontext.Value(`{"review_rule":"quorum:2"}`), nil))
	_, err := server.Client(workspace, bot).Join(t.Context())
	must(t, err)
	site := newSite(t, server.URL)
	site.connect(site.gate())
	for _, warning := range []string{"needs more reviewers", "has not joined", "without the gate's key"} {
		eventually(t, warning, func() bool { return strings.Contains(site.read("stderr"), warning) })
	}
}

func TestTheServersExitIsReported(t *testing.T) {
	client, peer := newEnd(t)
	client.say(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	err := proxy.Serve(t.Context(), openGate(t, nil, t.TempDir()), peer,
		proxy.Process("sh", "-c", `read line; echo "$line"; exit 3`))
	client.hears("notifications/initialized")
	wantText(t, fmt.Sprint(err), "the MCP server ended the session", "exit status 3")
}

// BenchmarkAllowedCall times one MCP client's calls to a server process, made
// directly and through chapd gate. The difference is mostly the receipt's fsync,
// so TMPDIR decides the result.
func BenchmarkAllowedCall(b *testing.B) {
	for _, way := range []string{"direct", "gate"} {
		b.Run(way, func(b *testing.B) {
			site := newSite(b, absent(b))
			command := site.gate()
			if way == "direct" {
				command = exec.Command(os.Args[0], serveShopArgument, site.path("ledger"))
			}
			agent := site.connect(command)
			var took []time.Duration
			for b.Loop() {
				start := time.Now()
				wantText(b, agent.call(b.Context(), "lookup_order", `{"order":"A-1042","tax_rate":0.175}`), "ok:")
				took = append(took, time.Since(start))
			}
			slices.Sort(took)
			b.ReportMetric(float64(took[len(took)/2].Microseconds()), "p50-µs")
			b.ReportMetric(float64(took[len(took)*99/100].Microseconds()), "p99-µs")
		})
	}
}
