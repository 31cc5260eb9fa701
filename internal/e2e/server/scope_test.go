package server_test

import (
	"bufio"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/rpc/client"
)

// eventsUpTo returns a client's event stream from its start until its position is last.
func eventsUpTo(t *testing.T, c *client.Client, last int64) string {
	t.Helper()
	response, err := open(t, c, "GET W/events?after=-1", "")
	check(t, err)
	defer response.Body.Close()
	var text strings.Builder
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		text.WriteString(lines.Text() + "\n")
		if lines.Text() == "" && strings.Contains(text.String(), fmt.Sprintf("id: %d\n", last)) {
			return text.String()
		}
	}
	t.Fatalf("the stream ended before seq %d: %s", last, &text)
	return ""
}

func TestAgentReadsOnlyItsOwnTasks(t *testing.T) {
	t.Parallel()
	s := chapdtest.Serve(t, "--auth", "token")
	members, admin := startTeam(t, s, "w"), s.Client("w", "")
	a, b := members[agentA], members[agentB]
	check(t, call(t, members[ann], "workspace.set_profiles",
		`{"profiles":["core/1.0","review/1.0","audit-scitt/1.0","whisper/1.0","deliberation/1.0","handoff/1.0"]}`))
	ask := func(c *client.Client, task, to, question string) {
		t.Helper()
		check(t, call(t, c, "whisper.ask",
			`{"task_id":%q,"to":%q,"question":%q,"deadline_ms":600000,"default_if_lapsed":"no"}`, task, to, question))
	}
	// Each agent has a task that is approved, and one with a review, a whisper and a vote open.
	work := func(c *client.Client, text string) (approved, waiting string) {
		approved, waiting = submit(t, c, text), submit(t, c, text)
		approve(t, members[ann], approved)
		ask(c, waiting, ann, text)
		check(t, call(t, members[ann], "deliberate.open",
			`{"task_id":%q,"to":[%q],"question":%q,"rule":"any_one_approves"}`, waiting, bob, text))
		return approved, waiting
	}
	ownApproved, ownWaiting := work(b, "b-text")
	ownEnd := succeed(b.Describe(t.Context()))(t).AuditCount
	approved, waiting := work(a, "a-secret")
	size := succeed(b.Describe(t.Context()))(t).AuditCount
	secrets := []string{"a-secret", approved, waiting}

	t.Run("lists and search", func(t *testing.T) {
		for _, list := range []string{
			"tasks", "tasks?sort=deadline", "tasks?outcome=approved", "reviews", "reviews?sort=deadline", "reviews?q=agent",
			"tasks?q=agent", "tasks?since=1d",
			"reviews?reviewer=" + ann, "whispers", "whispers?state=all", "deliberations", "deliberations?state=all",
		} {
			got := get(t, b, "W/api/"+list)
			wantParts(t, got, "b-text")
			wantNone(t, got, append(secrets, `"open":`)...)
			wantParts(t, get(t, members[bob], "W/api/"+list), "a-secret", "b-text")
		}
		wantNone(t, get(t, b, "W/api/reviews?q=a-secret")+get(t, b, "W/api/tasks?assignee="+agentA), secrets...)
	})

	t.Run("one task and its entries", func(t *testing.T) {
		wantParts(t, get(t, b, "W/api/tasks/"+ownWaiting+"?wait=1ms"), "b-text")
		wantParts(t, get(t, b, "W/api/entries?task_id="+ownApproved), "task.create", "review.request", "decide.approve")
		check(t, call(t, b, "audit.read", `{"filter":{"task_id":%q}}`, ownApproved))
		wantStatus(t, b, http.StatusOK, "GET W", "GET W/checkpoint", "GET W/consistency?from=1")
		wantStatus(t, b, http.StatusForbidden, "GET W/api/tasks/"+approved, "GET W/api/tasks/"+waiting+"?wait=5m",
			"GET W/api/entries?task_id="+approved, "GET W/api/entries?task_id=none")
	})

	t.Run("entries, proofs and receipts by seq", func(t *testing.T) {
		for seq := ownEnd - 7; seq < size; seq++ {
			want, entry := http.StatusOK, fmt.Sprint("GET W/audit/", seq)
			if seq >= ownEnd {
				want = http.StatusForbidden
			}
			wantStatus(t, b, want, entry, entry+"/proof", entry+"/receipt")
			if err := call(t, b, "audit.resolve", `{"id":"audit/%d"}`, seq); statusOf(err) != want {
				t.Errorf("audit.resolve of seq %d: %v, want %d", seq, err, want)
			}
		}
	})

	t.Run("the whole log is refused, never shortened", func(t *testing.T) {
		wantStatus(t, b, http.StatusForbidden,
			"GET W/audit", "GET W/api/entries", "GET W/api/entries?from="+agentB, "GET W/api/chain",
			"GET W/api/report", "GET W/api/insights")
		socket := succeed(b.Dial(t.Context()))(t)
		defer socket.Close()
		for _, read := range [][2]string{
			{"audit.read", `{}`}, {"audit.read", `{"range":{"from_seq":1}}`},
			{"audit.read", `{"filter":{"task_id":"` + approved + `"}}`},
			{"audit.verify_chain", `{}`}, {"audit.submit_to_scitt", `{}`},
		} {
			if err := call(t, b, read[0], "%s", read[1]); statusOf(err) != http.StatusForbidden {
				t.Errorf("%v: got %v", read, err)
			}
			wantRefusal(t, socket.Call(t.Context(), read[0], jsontext.Value(read[1]), nil), chap.CodeNotAuthorised)
		}
	})

	t.Run("events", func(t *testing.T) {
		got := eventsUpTo(t, b, size-1)
		wantNone(t, got, secrets...)
		for seq := ownEnd - 7; seq < ownEnd; seq++ {
			wantParts(t, got, fmt.Sprintf(`data: {"seq":%d,`, seq))
		}
	})

	t.Run("a token that reads all", func(t *testing.T) {
		token := succeed(admin.CreateToken(t.Context(), chap.Token{Participant: agentB, ReadAll: true}))(t)
		reader := withToken(b, token.Secret)
		wantStatus(t, reader, http.StatusOK, readRoutes...)
		wantParts(t, get(t, reader, "W/audit"), secrets...)
		wantParts(t, eventsUpTo(t, reader, size-1), secrets...)
	})

	t.Run("an agent cannot ask itself in, but another can ask it", func(t *testing.T) {
		for method, params := range map[string]string{
			"whisper.ask":     `"to":"agent:b","question":"?","deadline_ms":1000,"default_if_lapsed":"no"`,
			"deliberate.open": `"to":["agent:b"],"question":"?","rule":"any_one_approves"`,
			"review.request":  `"to":["agent:b"],"artefact":"a-secret"`,
		} {
			wantRefusal(t, call(t, b, method, `{"task_id":%q,%s}`, waiting, params), chap.CodeNotAuthorised)
		}
		wantStatus(t, b, http.StatusForbidden, "GET W/api/tasks/"+waiting)
		ask(a, waiting, agentB, "is this right?")
		wantParts(t, get(t, b, "W/api/tasks/"+waiting), "a-secret")
		wantNone(t, get(t, b, "W/api/tasks"), approved)
	})

	t.Run("an agent hears of a handoff to it", func(t *testing.T) {
		task := submit(t, a, "handed over")
		check(t, call(t, a, "handoff.propose", `{"to":%q,"tasks":[{"task_id":%q}]}`, agentB, task))
		last := succeed(b.Describe(t.Context()))(t).AuditCount - 1
		wantParts(t, eventsUpTo(t, b, last), "handoff.propose")
	})
}

func TestAgentListsATaskThatItCreatedForAnother(t *testing.T) {
	for _, version := range []string{"1", "2"} {
		t.Run("rules "+version, func(t *testing.T) {
			t.Parallel()
			s := chapdtest.Serve(t, "--auth", "token", "--rules", version)
			creator, holder := newWorkspace(t, s, "w"), s.Client("w", agentA)
			succeed(holder.Join(t.Context()))(t)
			var task chap.TaskView
			params := map[string]any{"kind": "delegated", "input": 1, "assignee": agentA}
			check(t, creator.Call(t.Context(), "task.create", params, &task))
			for range 40 { // until the creation has left the task's history
				check(t, call(t, holder, "task.update", `{"task_id":%q,"state":"in_progress"}`, task.TaskID))
			}
			check(t, write(t, holder))
			got := get(t, creator, "W/api/tasks")
			wantParts(t, got, task.TaskID)
			wantNone(t, got, `"note"`)
		})
	}
}

func TestAgentDoesNotReadTheTaskThatReplacedItsOwn(t *testing.T) {
	t.Parallel()
	s := chapdtest.Serve(t, "--auth", "token")
	members := startTeam(t, s, "w")
	a := members[agentA]
	old := submit(t, a, "a-text")
	approve(t, members[ann], old)
	check(t, call(t, members[ann], "control.supersede",
		`{"task_id":%q,"successor_task":{"kind":"k","assignee":%q,"input":"b-secret"}}`, old, agentB))
	seq := succeed(a.Describe(t.Context()))(t).AuditCount - 1
	submit(t, a, "a-later")

	var read jsontext.Value
	check(t, a.Call(t.Context(), "audit.read", map[string]any{"filter": map[string]string{"task_id": old}}, &read))
	for _, got := range []string{string(read), get(t, a, "W/api/entries?task_id="+old), eventsUpTo(t, a, seq+2)} {
		wantParts(t, got, "a-text")
		wantNone(t, got, "b-secret")
	}
	for _, route := range []string{fmt.Sprint("audit/", seq), fmt.Sprint("audit/", seq, "/proof"), "api/tasks/" + old + "/bundle"} {
		response, err := open(t, a, "GET W/"+route, "")
		check(t, err)
		if response.Body.Close(); response.StatusCode != http.StatusForbidden {
			t.Errorf("%s gives %s", route, response.Status)
		}
	}
	wantParts(t, get(t, members[agentB], fmt.Sprint("W/audit/", seq)), "b-secret")
}
