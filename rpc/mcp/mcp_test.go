package mcp_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/internal/testkit/pgtest"
	"github.com/chapd/chapd/rpc/client"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// A host is an MCP client of the real binary, which has an agent's default token.
type host struct {
	*testing.T
	session  *sdk.ClientSession
	server   *chapdtest.Server
	ann      *client.Client
	progress chan string
}

func connect(t *testing.T, flags ...string) *host {
	t.Parallel()
	server := chapdtest.Serve(t, "--auth", "token")
	settings := json.RawMessage(`{"profiles":["core/1.0","review/1.0","control/1.0"]}`)
	if err := server.Client("shop", "").Call(t.Context(), "workspace.create", settings, nil); err != nil {
		t.Fatal(err)
	}
	h := &host{T: t, server: server, ann: server.Client("shop", "human:ann"), progress: make(chan string, 100)}
	if _, err := h.ann.Join(t.Context()); err != nil {
		t.Fatal(err)
	}
	command := chapdtest.Command(t, append([]string{"mcp", "--server", server.URL}, flags...)...)
	command.Env = append(command.Env, "CHAPD_TOKEN="+server.Client("shop", "agent:bot").Token)
	var err error
	h.session, err = sdk.NewClient(&sdk.Implementation{Name: "test"}, &sdk.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, r *sdk.ProgressNotificationClientRequest) { h.progress <- r.Params.Message },
	}).Connect(t.Context(), &sdk.CommandTransport{Command: command}, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := h.session.Close(); err != nil {
			t.Error("chapd mcp did not end cleanly:", err)
		}
	})
	return h
}

// call returns a tool's text, after "error: " if it failed, which must hold want.
func (h *host) call(tool, arguments, want string) string {
	h.Helper()
	params := &sdk.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)}
	params.SetProgressToken(tool)
	result, err := h.session.CallTool(h.Context(), params)
	if err != nil {
		h.Fatal(err)
	}
	text := result.Content[0].(*sdk.TextContent).Text
	if result.IsError {
		text = "error: " + text
	}
	if !strings.Contains(text, want) || result.IsError != strings.HasPrefix(want, "error: ") ||
		result.IsError != (result.StructuredContent == nil) {
		h.Fatalf("%s %s: want %s, got %s", tool, arguments, want, text)
	}
	return text
}

// submit returns the task's id, and the arguments that name it.
func (h *host) submit(arguments string) (id, task string) {
	h.Helper()
	var report client.Report
	if err := json.Unmarshal([]byte(h.call("submit_draft", arguments, `"outcome":"pending"`)), &report); err != nil {
		h.Fatal(err)
	}
	return report.TaskID, `{"task_id":"` + report.TaskID + `"}`
}

func (h *host) decide(method, id, more string) {
	if err := h.ann.Call(h.Context(), method, json.RawMessage(`{"task_id":"`+id+`"`+more+`}`), nil); err != nil {
		h.Error(err)
	}
}

func TestADraftKeepsItsBytesThroughARevision(t *testing.T) {
	h := connect(t)
	id, task := h.submit(`{"kind":"refund","content":"first","input":{"share":0.5}}`)
	h.call("wait_for_decision", `{"task_id":"`+id+`","timeout_seconds":1}`,
		`"outcome":"pending","waiting_for":["human:ann"]`)
	if message := <-h.progress; !strings.HasSuffix(message, "/#/w/shop/tasks/"+id) {
		t.Errorf("progress says %q", message)
	}
	h.decide("decide.reject", id, `,"request_revision":true,"comment":"say how much"`)
	h.call("wait_for_decision", task, `"outcome":"revision_requested","reviewer":"human:ann","reason":"say how much"`)

	const exact = `{"id":9007199254740993,"note":"<é>","rate":0.10}`
	h.submit(`{"revises":"` + id + `","content":` + exact + `}`)
	revised, err := h.ann.Task(t.Context(), id)
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		<-h.progress // the wait has begun
		h.decide("decide.approve", id, `,"approved_artefact_digest":"`+revised.Review.ArtefactDigest.String()+`"`)
	}()
	h.call("wait_for_decision", task,
		`"outcome":"approved","content":`+exact+`,"approvers":["human:ann"],"reference":{"rel":"approval-outcome"`)
	h.call("get_task", task, `"input":{"share":0.5},"draft":`+exact)
	h.call("withdraw_draft", task, "error: there is nothing to withdraw")
}

func TestOtherOutcomes(t *testing.T) {
	h := connect(t)
	id, task := h.submit(`{"content":{"amount":9}}`)
	h.decide("decide.override", id, `,"rationale":"less","diff":[{"op":"replace","path":"/amount","value":4}]`)
	h.call("wait_for_decision", task, `"content":{"amount":4},"edited":true`)

	id, task = h.submit(`{"content":"two"}`)
	h.decide("decide.reject", id, "")
	h.call("wait_for_decision", task, `"outcome":"rejected"`)

	_, task = h.submit(`{"content":"three"}`)
	h.call("withdraw_draft", task, "withdrawn")
	h.call("wait_for_decision", task, `"outcome":"withdrawn"`)

	id, _ = h.submit(`{"content":"four"}`)
	for arguments, want := range map[string]int{`{}`: 4, `{"limit":2}`: 2, `{"pending_only":true}`: 1} {
		list := h.call("list_tasks", arguments, `{"tasks":[{"task_id":"`+id)
		if strings.Count(list, "task_id") != want || strings.Contains(list, `"more":true`) != (want == 2) {
			t.Errorf("list_tasks %s: %s", arguments, list)
		}
	}
}

func TestAPausedDraftIsPendingAndStays(t *testing.T) {
	h := connect(t)
	id, task := h.submit(`{"content":"x"}`)
	h.decide("control.pause", id, `,"scope":"task"`)
	h.call("withdraw_draft", task, "error: the task is paused")
	h.call("get_task", task, `"outcome":"pending"`)
}

func TestACancelledWaitLeavesTheDraftPending(t *testing.T) {
	h := connect(t)
	_, task := h.submit(`{"content":"x"}`)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-h.progress
		cancel()
	}()
	params := &sdk.CallToolParams{Name: "wait_for_decision", Arguments: json.RawMessage(task)}
	params.SetProgressToken(1)
	if _, err := h.session.CallTool(ctx, params); !errors.Is(err, context.Canceled) {
		t.Errorf("the wait ended with %v", err)
	}
	h.call("get_task", task, `"outcome":"pending"`)
}

func TestAnAgentIsOnlyItself(t *testing.T) {
	h := connect(t, "--reviewer", "human:bob")
	var tools []string
	for tool, err := range h.session.Tools(t.Context(), nil) {
		if err != nil {
			t.Fatal(err)
		}
		tools = append(tools, tool.Name)
	}
	if want := []string{"get_task", "list_tasks", "submit_draft", "wait_for_decision",
		"withdraw_draft"}; !slices.Equal(tools, want) {
		t.Errorf("tools are %q, want %q", tools, want)
	}
	for _, name := range []string{"from", "as", "workspace", "reviewers"} {
		h.call("submit_draft", `{"content":"x","`+name+`":"human:ann"}`, "error: submit_draft takes the arguments")
	}
	h.call("submit_draft", `{}`, "error: content is missing")
	h.call("get_task", `{}`, "error: task_id is missing")

	other := h.server.Client("shop", "agent:other")
	id, err := other.Submit(t.Context(), client.Draft{Content: "theirs"})
	if err != nil {
		t.Fatal(err)
	}
	for _, tool := range []string{"get_task", "wait_for_decision", "withdraw_draft"} {
		h.call(tool, `{"task_id":"`+id+`"}`, "error: task "+id+" is not yours")
	}
	h.call("submit_draft", `{"content":"mine","revises":"`+id+`"}`, "error: ")
	h.call("list_tasks", `{}`, `{"tasks":[],`)
	_, task := h.submit(`{"content":"mine"}`)
	h.call("get_task", task, `"reviewers":["human:bob"]`)

	if ran := chapdtest.Run(t, "", "mcp", "--server", h.server.URL, "--token", h.ann.Token); ran.Status != 2 ||
		!strings.Contains(ran.Stderr, "cannot act as") {
		t.Errorf("as a person: %+v", ran)
	}
}
