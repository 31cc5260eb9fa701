package proxy_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/internal/testkit/pgtest"
	"github.com/chapd/chapd/rpc/client"
)

const (
	workspace  = "shop"
	bot        = "agent:refund-bot"
	ann        = "human:ann@example.org"
	shopPolicy = `
permit (principal, action, resource == Tool::"lookup_order");
permit (principal, action, resource == Tool::"refund")
when { context.arguments.amount_minor <= 2000 || context.approved };
`
	serveShopArgument = "serve-shop"
)

// The test binary is also the MCP server that the gate wraps.
func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == serveShopArgument {
		if err := serveShop(os.Args[2]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	pgtest.Main(m)
}

// serveShop answers each call with its arguments, and notes in a ledger those
// that change something.
func serveShop(ledger string) error {
	server := mcp.NewServer(&mcp.Implementation{Name: "shop", Version: "1"},
		&mcp.ServerOptions{Instructions: strings.Join(os.Environ(), "\n")})
	for _, name := range []string{"lookup_order", "refund", "close_account"} {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: json.RawMessage(`{"type":"object"}`)},
			func(ctx context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				if name != "lookup_order" {
					before, _ := os.ReadFile(ledger)
					if err := os.WriteFile(ledger, fmt.Appendf(before, "%s %s\n", name, r.Params.Arguments),
						0o600); err != nil {
						return nil, err
					}
				}
				if bytes.Contains(r.Params.Arguments, []byte("hang")) {
					<-ctx.Done()
				}
				return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: string(r.Params.Arguments)}}},
					nil
			})
	}
	return server.Run(context.Background(), &mcp.StdioTransport{})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func deadline() time.Time { return time.Now().Add(time.Minute) }

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for end := deadline(); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("still waiting for " + what)
		}
	}
}

// A shop is a coordinator with a workspace that Ann has joined.
type shop struct {
	*chapdtest.Server
	t   *testing.T
	ann *client.Client
}

func newShop(t *testing.T, flags ...string) *shop {
	s := &shop{Server: chapdtest.Serve(t, flags...), t: t}
	must(t, s.Client(workspace, "").Call(t.Context(), "workspace.create", nil, nil))
	s.ann = s.Client(workspace, ann)
	_, err := s.ann.Join(t.Context())
	must(t, err)
	return s
}

// held waits for a draft in Ann's inbox.
func (s *shop) held() (taskID string) {
	s.t.Helper()
	eventually(s.t, "a review", func() bool {
		for review, err := range s.ann.Reviews(s.t.Context(), ann, "") {
			must(s.t, err)
			taskID = review.TaskID
		}
		return taskID != ""
	})
	return taskID
}

func (s *shop) task(id string) *chap.TaskView {
	s.t.Helper()
	task, err := s.ann.Task(s.t.Context(), id)
	must(s.t, err)
	return task
}

// decide sends Ann's decision, with more params as JSON members.
func (s *shop) decide(method, taskID, more string) {
	s.t.Helper()
	params := fmt.Sprintf(`"task_id":%q,"approved_artefact_digest":%q,%s`, taskID, s.task(taskID).Review.ArtefactDigest,
		more)
	must(s.t, s.ann.Call(s.t.Context(), method, jsontext.Value("{"+strings.TrimSuffix(params, ",")+"}"), nil))
}

func (s *shop) wantOutcome(taskID, want string) {
	s.t.Helper()
	eventually(s.t, "the outcome "+want, func() bool {
		claim := s.task(taskID).Claim
		return claim != nil && claim.Outcome == want
	})
}

func (s *shop) wantWithdrawn(taskID string) {
	s.t.Helper()
	eventually(s.t, "the withdrawal", func() bool { return s.task(taskID).State == chap.StateInProgress })
}

// receipts returns each receipt's decision and reason.
func receipts(t testing.TB, evidence string) (all []string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(evidence, "receipts.jsonl"))
	must(t, err)
	for line := range bytes.Lines(text) {
		var receipt struct {
			Payload struct{ Decision, Reason string }
		}
		must(t, json.Unmarshal(line, &receipt))
		all = append(all, receipt.Payload.Decision+" "+receipt.Payload.Reason)
	}
	return all
}

func wantReceipts(t testing.TB, evidence string, want ...string) {
	t.Helper()
	if got := receipts(t, evidence); !slices.Equal(got, want) {
		t.Errorf("receipts: %q\nwant      %q", got, want)
	}
}
