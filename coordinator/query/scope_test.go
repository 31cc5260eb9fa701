package query_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/chapd/chapd/coordinator/query"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/internal/testkit/coordinatortest"
	"github.com/chapd/chapd/log"
)

// entriesOf returns a task's entries as each way of reading them shows them to an agent, or with none to an auditor.
func (s shop) entriesOf(task, agent string) map[string]string {
	s.t.Helper()
	ctx, scope := s.t.Context(), query.Scope{Workspace: s.ID, Agent: agent}
	page, err := s.reader.Timeline(ctx, scope, log.Filter{TaskID: task}, false, query.Paging{Limit: 100})
	check(s.t, err)

	filter := params{"task_id": task}
	call, err := rules.NewCall("1", "audit.read", params{"workspace": s.ID, "from": bot, "filter": filter})
	check(s.t, err)
	stream, err := s.reader.Read(ctx, scope, call)
	check(s.t, err)
	var read, events bytes.Buffer
	check(s.t, stream(&read))

	for e, err := range s.reader.Events(ctx, scope, 0, 100) {
		check(s.t, err)
		events.Write(e.Record)
	}
	return map[string]string{"timeline": fmt.Sprint(page.Items), "audit.read": read.String(), "events": events.String()}
}

func TestARefusedSuccessorIsKeptFromTheOldTasksAgent(t *testing.T) {
	const other = "agent:other"
	successor := params{"kind": "k", "assignee": other, "input": "secret"}
	for method, p := range map[string]params{
		"control.supersede": {"successor_task": successor}, "escalate.raise": {"new_task": successor},
	} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			s := open(t, coordinatortest.Workspace{Server: coordinatortest.Start(t), ID: "shop"})
			profiles := []string{"core/1.0", "review/1.0", "control/1.0"}
			s.Call(ann, "workspace.create", params{"profiles": profiles, "erasable": false, "log_refusals": true})
			for uri, kind := range map[string]string{ann: "human", bob: "human", bot: "agent", other: "agent"} {
				s.Call(uri, "participant.join", params{"type": kind})
			}
			task := s.Request(s.Create("refund", "1"), `"own draft"`)
			p["task_id"], p["original_task_id"] = task, task
			if _, err := s.Send(other, method, p).Wait(); err == nil {
				t.Fatal("an agent replaced another's task")
			}
			for way, text := range s.entriesOf(task, "") {
				if !strings.Contains(text, "secret") {
					t.Errorf("%s keeps the refusal from an auditor: %s", way, text)
				}
			}
			for way, text := range s.entriesOf(task, bot) {
				if strings.Contains(text, "secret") || !strings.Contains(text, "own draft") {
					t.Errorf("%s shows the old task's agent %s", way, text)
				}
			}
			size, err := s.reader.Size(t.Context(), s.ID)
			check(t, err)
			check(t, s.reader.CheckEntry(t.Context(), query.Scope{Workspace: s.ID, Agent: other}, size-1))
			err = s.reader.CheckEntry(t.Context(), query.Scope{Workspace: s.ID, Agent: bot}, size-1)
			if !errors.Is(err, errs.Forbidden) {
				t.Errorf("the old task's agent asks for the entry, and gets %v", err)
			}
		})
	}
}
