package query

import (
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
)

// A Scope is what a caller may read: a workspace, or one agent's part of it.
type Scope struct {
	Workspace string
	// Agent, if set, reads only the tasks that [rules.Concerns] it, and what it sent or was sent.
	Agent string
}

func (s Scope) refuse(what string) error {
	return errs.New(errs.Forbidden,
		"%s: an agent's token reads only the tasks that it created, holds or is asked about; "+
			"for more, use an auditor's token, or make one with chapd token create --read-all", what)
}

// CheckWhole refuses a read of the whole log, unless the scope covers it. A
// shortened log could be taken for the whole.
func (s Scope) CheckWhole() error {
	if s.Agent != "" {
		return s.refuse("this reads the whole log")
	}
	return nil
}

// holdsRecord reports whether the scope covers the task with this record.
func (s Scope) holdsRecord(state rules.State, data []byte) (bool, error) {
	if s.Agent == "" {
		return true, nil
	}
	if data == nil {
		return false, nil
	}
	concerns, err := rules.Concerns(state, data, s.Agent)
	return concerns && err == nil, err
}

func (s Scope) holdsTask(state rules.State, id string) (bool, error) {
	if s.Agent == "" {
		return true, nil
	}
	data, err := state.Record(store.TaskKey(id))
	if err != nil {
		return false, err
	}
	return s.holdsRecord(state, data)
}

// holdsQuestion reports whether the scope covers a whisper or deliberation.
func (s Scope) holdsQuestion(state rules.State, taskID, from string, to []string) (bool, error) {
	if from == s.Agent || slices.Contains(to, s.Agent) {
		return true, nil
	}
	return s.holdsTask(state, taskID)
}

// checkQuery takes a read that it does not know for one of the whole log.
func (r *Reader) checkQuery(ctx context.Context, scope Scope, query rules.Query) error {
	switch q := query.(type) {
	case rules.Describe:
		return nil
	case rules.Resolve:
		return r.CheckEntry(ctx, scope, q.Seq)
	case rules.VerifyReceipt:
		return r.CheckEntry(ctx, scope, q.Seq)
	case rules.ReadEntries:
		return r.checkFilter(ctx, scope, q.Filter)
	}
	return scope.CheckWhole()
}

// checkFilter refuses a filter unless the scope covers every entry that it can select.
func (r *Reader) checkFilter(ctx context.Context, scope Scope, f log.Filter) error {
	if f.TaskID == "" {
		return scope.CheckWhole()
	}
	held, err := scope.holdsTask(r.store.State(ctx, scope.Workspace), f.TaskID)
	if err == nil && !held {
		return scope.refuse("this is not one of the agent's tasks")
	}
	return err
}

// CheckEntry refuses an entry that is outside the scope.
func (r *Reader) CheckEntry(ctx context.Context, scope Scope, seq int64) error {
	if scope.Agent == "" {
		return nil
	}
	e, err := r.store.FindEntry(ctx, scope.Workspace, seq)
	if err != nil {
		return err
	}
	held, err := r.heldEntries(ctx, scope, []log.Entry{e})
	if err == nil && len(held) == 0 {
		return scope.refuse("this entry is not about one of the agent's tasks")
	}
	return err
}

// Events yields the entries from ≤ seq < to that are within the scope now.
func (r *Reader) Events(ctx context.Context, scope Scope, from, to int64) iter.Seq2[log.Entry, error] {
	return r.entries(ctx, scope, log.Filter{FromSeq: from, ToSeq: to}, false)
}

// entries yields those that match a filter, and are within the scope now.
func (r *Reader) entries(ctx context.Context, scope Scope, f log.Filter, reverse bool) iter.Seq2[log.Entry, error] {
	return r.store.EntriesKept(ctx, scope.Workspace, f, reverse, func(page []log.Entry) ([]log.Entry, error) {
		return r.heldEntries(ctx, scope, page)
	})
}

// heldEntries keeps the entries that a scope covers. Every read of entries asks it.
func (r *Reader) heldEntries(ctx context.Context, scope Scope, entries []log.Entry) ([]log.Entry, error) {
	if scope.Agent == "" {
		return entries, nil
	}
	held := map[string]bool{}
	for _, e := range entries {
		for _, id := range tasksOf(e) {
			held[id] = false
		}
	}
	state := r.store.State(ctx, scope.Workspace)
	tasks, err := state.Tasks(slices.Collect(maps.Keys(held)))
	if err != nil {
		return nil, err
	}
	for _, task := range tasks {
		if held[task.ID], err = scope.holdsRecord(state, task.Data); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(entries, func(e log.Entry) bool {
		ownTask := slices.ContainsFunc(tasksOf(e), func(id string) bool { return held[id] })
		// An agent learns of a handoff by being named in it.
		addressed := !e.Refused() && slices.Contains(rawjson.Strings(e.Param("to")), scope.Agent)
		return !ownTask && e.From() != scope.Agent && !addressed
	}), nil
}

// tasksOf returns the ids of the tasks that an entry names or creates. One that would replace a task
// holds the successor's input, so it counts as the successor's alone, and as no task's if it was refused.
func tasksOf(e log.Entry) []string {
	ids := []string{e.StringParam("task_id"), e.StringResult("task_id")}
	if method := e.Method(); method == "control.supersede" || method == "escalate.raise" {
		ids = []string{e.StringResult("new_task_id")}
	}
	return slices.DeleteFunc(ids, func(id string) bool { return id == "" || len(id) > maxTaskID })
}

// maxTaskID is far above the length of any id that the rules make.
const maxTaskID = 256
