package rules_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/internal/randomcalls"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
)

// After each call, world.apply checks that a refusal changed no state, and a
// referee judges the entry. The log must then replay to the same state.
func TestRandomCalls(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w, g := newWorld(t), randomcalls.New(seed, workspace)
			ref := &referee{world: w, seen: seen, tasks: map[string]*followed{}}
			for i := range 1500 {
				raw, size := g.Next(), w.head.Size
				if call, err := rules.Admit(raw); err == nil && i%5 == 0 {
					w.checkFaults(call)
				}
				g.Learn(w.send(raw).result)
				if w.head.Size > size {
					ref.follow(w.outcome)
				}
				w.now = w.now.Add(time.Millisecond)
				if i%50 == 0 {
					w.sendTimers(ref)
				}
			}
			w.checkReplay()
		})
	}
	for _, event := range append(rules.WritingMethods(), "logged refusal", "required review completed") {
		if seen[event] < 5 {
			t.Errorf("the runs saw %q only %d times", event, seen[event])
		}
	}
}

func (w *world) sendTimers(ref *referee) {
	due := slices.DeleteFunc(slices.Collect(maps.Values(w.filed)), func(r rules.Record) bool { return r.Due.IsZero() || r.Due.After(w.now) })
	slices.SortFunc(due, func(a, b rules.Record) int { return cmp.Compare(a.Created, b.Created) })
	for _, record := range due {
		timer := must(rules.Timer(w, workspace, record))
		first, second := w.apply(timer), w.apply(timer)
		if first.Entry == nil || second.Entry != nil {
			w.Fatalf("%s must lapse exactly once: %v, then %v", record.ID, first.Refusal, second.Refusal)
		}
		ref.follow(first)
	}
}

// A referee follows tasks from the log's entries alone, with none of the rules'
// code, and fails the test if one is completed or claimed when it must not be.
type referee struct {
	*world
	seen  map[string]int
	tasks map[string]*followed
	modes bool
	rule  string
}

type followed struct {
	state, mode, assignee string
	flagged, claimed      bool
	// worked holds everyone who has completed the work, or been its assignee as a round opened.
	worked map[string]bool
	// The latest round.
	rule, draft, claimant string
	approvers             map[string]bool
}

func (ref *referee) follow(o rules.Outcome) {
	e := *o.Entry
	if e.Refused() {
		ref.seen["logged refusal"]++
		return
	}
	ref.seen[e.Method()]++
	param := func(path ...string) string { return rawjson.String(rawjson.Get(e.Param(path[0]), path[1:]...)) }
	result := func(name string) string { return rawjson.String(rawjson.Get(e.Result, name)) }
	successor := func(field string, old *followed, flagged bool) {
		ref.tasks[result("new_task_id")] = &followed{mode: old.mode, assignee: param(field, "assignee"), flagged: flagged, worked: map[string]bool{}}
	}
	t := ref.tasks[param("task_id")]
	switch e.Method() {
	case "workspace.create":
		ref.rule = param("review_rule")
		fallthrough
	case "workspace.set_profiles":
		ref.modes = strings.Contains(string(e.Param("profiles")), "modes/")
	case "task.create":
		ref.tasks[result("task_id")] = &followed{
			mode: cmp.Or(param("mode"), "trial"), assignee: param("assignee"), flagged: string(e.Param("review_required")) == "true", worked: map[string]bool{},
		}
	case "escalate.raise":
		old := ref.tasks[param("original_task_id")]
		successor("new_task", old, old.flagged || old.draft != "")
	case "control.supersede":
		successor("successor_task", t, t.flagged || string(rawjson.Get(e.Param("successor_task"), "review_required")) == "true")
	case "task.route":
		t.assignee = result("selected")
	case "handoff.accept":
		var ids []string
		_ = json.Unmarshal(rawjson.Get(e.Result, "task_ids"), &ids)
		for _, id := range ids {
			ref.tasks[id].assignee = e.From()
		}
	case "task.complete":
		t.worked[e.From()] = true
		if result("review_id") != "" {
			t.openRound(cmp.Or(t.rule, ref.rule), cmp.Or(string(e.Param("output")), "null"))
		}
	case "review.request":
		if rawjson.Get(e.Result, "amended") == nil {
			t.openRound(cmp.Or(param("rule"), ref.rule), string(e.Param("artefact")))
		}
	case "decide.approve", "decide.override":
		if declared := param("approved_artefact_digest"); t.worked[e.From()] || (declared != "" && strconv.Quote(declared) != digestOf(t.draft)) {
			ref.Fatalf("an author decided, or the digest is not the draft's: %s", e.Record)
		}
		if ref.required(t) && !strings.HasPrefix(e.From(), "human:") {
			ref.Fatalf("only a person may decide a required review: %s", e.Record)
		}
		if applied := rawjson.Get(e.Result, "applied"); applied != nil {
			t.draft, t.approvers = string(applied), map[string]bool{}
		}
		t.approvers[e.From()] = true
	case "approval.claim":
		if t.claimed || t.state != "completed" || !t.metByPeople() || e.From() != t.claimant || strconv.Quote(param("action_digest")) != digestOf(t.draft) {
			ref.Fatalf("%s must not be granted on %+v", e.Record, t)
		}
		t.claimed = true
	}
	for _, record := range o.Records {
		if record.Kind == rules.KindTask {
			ref.moved(ref.tasks[record.ID], record.State, e)
		}
	}
}

func (ref *referee) required(t *followed) bool { return t.flagged || (ref.modes && t.mode == "trial") }

func (ref *referee) moved(t *followed, state string, e log.Entry) {
	if ref.required(t) && state == "completed" && t.state != state {
		ref.seen["required review completed"]++
		decided := e.Method() == "decide.approve" || e.Method() == "decide.override"
		if !decided || t.state != "review_requested" || !t.metByPeople() {
			ref.Fatalf("%s completed a required review: %+v", e.Record, t)
		}
	}
	t.state = state
}

func (t *followed) openRound(rule, draft string) {
	t.rule, t.draft, t.claimant, t.approvers = rule, draft, t.assignee, map[string]bool{}
	t.worked[t.assignee] = true
}

func (t *followed) metByPeople() bool {
	people := 0
	for uri := range t.approvers {
		if strings.HasPrefix(uri, "human:") {
			people++
		}
	}
	quorum, _ := strconv.Atoi(strings.TrimPrefix(t.rule, "quorum:"))
	return people >= max(1, quorum)
}
