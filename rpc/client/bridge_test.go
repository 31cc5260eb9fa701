package client_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chapd/chapd/internal/testkit/chapdtest"
)

// CHAP's bridges for agent frameworks share a client, whose calls this repeats
// without package client.
func TestTheSequenceOfCHAPsBridges(t *testing.T) {
	t.Parallel()
	endpoint := chapdtest.Serve(t).URL + "/workspaces/wsp_bridge/chap"
	type answer struct {
		Error  *struct{ Code int }
		Result struct {
			TaskID   string `json:"task_id"`
			Profiles []string
			Members  []struct{ Type string }
		}
	}
	call := func(method, params string) (a answer) {
		t.Helper()
		response, err := http.Post(endpoint, "application/json", strings.NewReader(
			fmt.Sprintf(`{"jsonrpc": "2.0", "id": "1", "method": %q, "params": {"workspace": "wsp_bridge", %s}}`,
				method, params)))
		check(t, err)
		defer response.Body.Close()
		check(t, json.NewDecoder(response.Body).Decode(&a))
		if response.StatusCode != http.StatusOK || (a.Error != nil && method != "workspace.create") {
			t.Fatalf("%s: HTTP %d, %+v", method, response.StatusCode, a.Error)
		}
		return a
	}
	poll := func(id string) string {
		t.Helper()
		response, err := http.Get(strings.TrimSuffix(endpoint, "/chap") + "/api/tasks/" + id)
		check(t, err)
		defer response.Body.Close()
		var task struct {
			State  string
			Output json.RawMessage
			Review struct {
				Decisions []struct {
					Kind, Reviewer, Comment, Rationale string
					Tags                               []string
				}
			}
		}
		check(t, json.NewDecoder(response.Body).Decode(&task))
		return fmt.Sprintf("%s %s %v", task.State, task.Output, task.Review.Decisions)
	}

	const bot, ann = `"from": "agent:bot", `, `"from": "human:ann", `
	for start, c := range []struct{ method, params, want string }{
		{"decide.approve", ann + `"via": "bridge-record", "comment": "fine", "tags": ["ok"]`,
			`completed {"n":1} [{approve human:ann fine  [ok]}]`},
		{"decide.reject", ann + `"comment": "no"`, `declined null [{reject human:ann no  []}]`},
		{"decide.override", ann + `"rationale": "more", "diff": [{"op": "replace", "path": "/n", "value": 2}]`,
			`completed {"n":2} [{override human:ann  more []}]`},
		{"task.update", bot + `"state": "in_progress"`, `in_progress null []`},
	} {
		if created := call("workspace.create",
			`"profiles": ["core/1.0", "review/1.0"]`); (created.Error != nil) != (start > 0) {
			t.Fatalf("workspace.create at start %d: %+v", start, created.Error)
		}
		call("participant.join", bot+`"type": "agent"`)
		call("participant.join", ann+`"type": "human"`)
		if got := call("workspace.describe", `"from": "agent:bot"`).Result; fmt.Sprint(got.Profiles,
			got.Members) != "[core/1.0 review/1.0] [{agent} {human}]" {
			t.Errorf("described as %+v", got)
		}
		id := call("task.create",
			bot+`"assignee": "agent:bot", "kind": "draft", "input": {}, "review_required": true`).Result.TaskID
		call("task.complete", bot+`"task_id": "`+id+`", "output": {"n": 1}`)
		if got := poll(id); got != "review_requested null []" {
			t.Errorf("before the decision: %s", got)
		}
		call(c.method, c.params+`, "task_id": "`+id+`"`)
		if got := poll(id); got != c.want {
			t.Errorf("after %s: %s, want %s", c.method, got, c.want)
		}
	}
}
