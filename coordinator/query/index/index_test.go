package index

import (
	"fmt"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/chapd/chapd/coordinator"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/internal/testkit/coordinatortest"
	"github.com/chapd/chapd/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

type params = coordinatortest.Params

const (
	ann = coordinatortest.Ann
	bot = coordinatortest.Bot
)

var check = coordinatortest.Check

// found returns the task of each round that a filter selects.
func found(t *testing.T, w coordinatortest.Workspace, f Filter, past int64, reverse bool) (tasks []string) {
	t.Helper()
	search, err := New(w.Store).Search(t.Context(), w.ID, f)
	check(t, err)
	for rounds, err := range search.Rounds(t.Context(), past, reverse) {
		check(t, err)
		for _, round := range rounds {
			tasks = append(tasks, round.Task.ID)
		}
	}
	return tasks
}

func want(t *testing.T, w coordinatortest.Workspace, f Filter, tasks ...string) {
	t.Helper()
	if got := found(t, w, f, -1, false); !slices.Equal(got, tasks) {
		t.Errorf("%+v finds %.200s, want %.200s", f, fmt.Sprint(got), fmt.Sprint(tasks))
	}
}

func TestErasureTakesATaskOutOfTheIndex(t *testing.T) {
	t.Parallel()
	w := coordinatortest.Start(t).Workspace("shop", true)
	kept := w.Create("refund", `"marker"`)
	write := func() string {
		task := w.Request(w.Create("refund", `"marker"`), `{"secret":"drafted"}`)
		diff := []params{{"op": "add", "path": "/secret", "value": "edited"}}
		w.Call(ann, "decide.override", params{"task_id": task, "diff": diff, "rationale": "explained"})
		return task
	}
	erase := func(task string) { w.Call(ann, "audit.redact", params{"task_id": task, "reason": "asked"}) }
	indexed := write()
	want(t, w, Filter{Words: "marker drafted edited explained", EditedField: "/secret"}, indexed)
	erase(indexed)

	// This one is erased between the reading of its entries and the saving of their keys.
	racing := write()
	step, err := New(w.Store).prepare(t.Context(), w.ID)
	check(t, err)
	erase(racing)
	if saved, err := w.Store.SaveIndexStep(t.Context(), w.ID, step); saved || err != nil {
		t.Errorf("a step with erased text: saved is %v, error %v", saved, err)
	}

	want(t, w, Filter{Words: "marker"}, kept)
	for _, word := range []string{"drafted", "edited", "explained", "secret"} {
		want(t, w, Filter{Words: word})
	}
	want(t, w, Filter{EditedField: "/secret"})
	want(t, w, Filter{DecidedBy: ann, Outcome: Edited}, indexed, racing)

	conn, err := pgx.Connect(t.Context(), w.URL)
	check(t, err)
	defer conn.Close(t.Context())
	var copies int
	const count = `SELECT count(*) FROM rounds WHERE encode(data, 'escape') ~ 'marker|secret|drafted|explained'`
	if check(t, conn.QueryRow(t.Context(), count).Scan(&copies)); copies > 0 {
		t.Errorf("%d rounds hold content", copies)
	}
}

func TestAnEntryThatReplacesATaskIsErasedWithEither(t *testing.T) {
	t.Parallel()
	w := coordinatortest.Start(t).Workspace("shop", true)
	replace := func() (old, successor string) {
		old = w.Request(w.Create("refund", `"first"`), `"drafted"`)
		p := params{"task_id": old, "reason": "explained", "successor_task": params{"kind": "k", "input": "second"}}
		successor = rawjson.String(rawjson.Get(w.Call(ann, "control.supersede", p), "new_task_id"))
		return old, w.Request(successor, `"redone"`)
	}
	erasedOld, keptSuccessor := replace()
	keptOld, erasedSuccessor := replace()
	want(t, w, Filter{Words: "first drafted explained"}, erasedOld, keptOld)
	want(t, w, Filter{Words: "second redone"}, keptSuccessor, erasedSuccessor)
	for _, task := range []string{erasedOld, erasedSuccessor} {
		w.Call(ann, "audit.redact", params{"task_id": task, "reason": "asked"})
	}
	for word, tasks := range map[string][]string{
		"first": {keptOld}, "drafted": {keptOld}, "redone": {keptSuccessor}, "explained": nil, "second": nil,
	} {
		want(t, w, Filter{Words: word}, tasks...)
	}
}

func TestOfTwoServersOnlyOneSavesAStep(t *testing.T) {
	t.Parallel()
	w := coordinatortest.Start(t).Workspace("shop", false)
	task := w.Request(w.Create("refund", "1"), "1")
	stale, err := New(w.Store).prepare(t.Context(), w.ID)
	check(t, err)
	w.Call(ann, "decide.approve", params{"task_id": task})
	want(t, w, Filter{Outcome: "approved"}, task)
	if saved, err := w.Store.SaveIndexStep(t.Context(), w.ID, stale); saved || err != nil {
		t.Errorf("a stale step: saved is %v, error %v", saved, err)
	}
	want(t, w, Filter{Outcome: "approved"}, task)
}

func TestSearchCrossesSegmentsAndChunks(t *testing.T) {
	t.Parallel()
	w := coordinatortest.Start(t).Workspace("shop", false)
	old := w.Create("refund", `"needle"`)
	busy := w.Create("refund", `"haystack"`)
	const rounds = maxRounds + 2
	send := func(times int, calls func(i int) *coordinator.Job) {
		var last *coordinator.Job
		for i := range times {
			if last = calls(i); i%128 == 0 || i == times-1 {
				_, err := last.Wait()
				check(t, err)
			}
		}
	}
	send(rounds, func(int) *coordinator.Job {
		w.Send(bot, "review.request", params{"task_id": busy, "artefact": 1, "to": ann})
		return w.Send(bot, "task.update", params{"task_id": busy, "state": "in_progress"})
	})
	send(store.SegmentSize-2*rounds, func(int) *coordinator.Job {
		return w.Send(bot, "task.update", params{"task_id": busy, "state": "in_progress"})
	})
	recent := w.Create("refund", `"needle"`)
	w.Request(old, `"thread"`)

	check(t, New(w.Store).follow(t.Context()))
	if behind, err := w.Store.Unindexed(t.Context()); len(behind) > 0 || err != nil {
		t.Errorf("after following the logs: %v, %v", behind, err)
	}
	want(t, w, Filter{Words: "needle"}, old, recent)
	want(t, w, Filter{Words: "needle thread"}, old)
	want(t, w, Filter{}, slices.Concat([]string{old}, slices.Repeat([]string{busy}, rounds), []string{recent})...)
	for past, tasks := range map[int64][]string{1 << 62: {recent, old}, store.SegmentSize: {old}, 0: nil} {
		if got := found(t, w, Filter{Words: "needle"}, past, true); !slices.Equal(got, tasks) {
			t.Errorf("back from %d: got %v, want %v", past, got, tasks)
		}
	}
}
