package evidence_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/rules/replay"
	"github.com/chapd/chapd/evidence"
	"github.com/chapd/chapd/evidence/audit"
	"github.com/chapd/chapd/evidence/bundle"
	"github.com/chapd/chapd/evidence/internal/round"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/internal/testkit/randomcalls"
	"github.com/chapd/chapd/log"
)

// randomLog returns the log of some random calls. Every third starts under version 1 of the rules.
func randomLog(seed uint64) (l entries) {
	state, calls, now := must(replay.New()), randomcalls.New(seed, "w"), time.Now().Add(-time.Hour)
	defer state.Close()
	for i := range 1200 {
		call, err := rules.Admit(calls.Next())
		if err != nil || call.IsRead() {
			calls.Learn(nil)
			continue
		}
		apply := func(call *rules.Call) []byte {
			head := state.Head()
			if head.Size == 0 && seed%3 != 0 {
				head.Workspace.Rules = rules.Version
			}
			outcome := must(rules.Apply(state, head, call, now.Add(time.Duration(i)*time.Millisecond)))
			if must(0, state.Keep(outcome)); outcome.Entry != nil {
				l = append(l, *outcome.Entry)
			}
			return outcome.Result
		}
		calls.Learn(apply(call))
		if head := state.Head(); i > 600 && head.NeedsUpgrade() {
			apply(must(rules.Upgrade("w")))
		}
	}
	return l
}

// A bundle holds enough of its log to give the verdict that the whole log gives.
func TestABundleAgreesWithItsLog(t *testing.T) {
	reached := map[bool]int{}
	for seed := range uint64(6) {
		l, tracker, decisions := randomLog(seed), round.New(""), map[string]*round.Decision{}
		created := map[string]int64{}
		for _, e := range l {
			if decision := tracker.Add(e); decision != nil {
				decisions[rawjson.String(e.Param("task_id"))] = decision
			}
			for _, field := range []string{"task_id", "new_task_id"} {
				if id := rawjson.String(rawjson.Get(e.Result, field)); created[id] == 0 {
					created[id] = e.Seq
				}
			}
		}
		signed, stored := l.anchor().Checkpoint, l.stored()
		for id, decision := range decisions {
			kept := slices.DeleteFunc(slices.Clone(l), func(e log.Entry) bool { return !bundle.Bears(e, id) })
			chosen := must(bundle.Select(bundle.Log{Size: int64(len(l)), Entries: kept.matching}, id, created[id]))
			got := verifyBundle(must(bundle.New(logKey, signed, id, chosen, stored, time.Now())), evidence.BundleOptions{})
			want := decision.Outcome()
			if got.Outcome == audit.CannotTell && want.Rule == "all_approve" && l[created[id]].Method() != "task.create" {
				continue // the authors of the task that it replaced were not asked, and a bundle does not show them
			}
			met := want.Status == round.Met
			reached[met]++
			falseSignature := slices.ContainsFunc(got.Checks, func(c audit.Check) bool {
				return c.Name == "signatures" && c.Outcome != evidence.Holds && c.Outcome != audit.Skipped
			})
			if met != (got.Review != nil) || met && !slices.Equal(got.Review.Approvers, want.Approvers()) || falseSignature {
				t.Errorf("seed %d, %s: the log says %v (%s), and the bundle %s", seed, id, want.Approvers(), want.Reason, fmt.Sprint(got.Checks[2:]))
			}
		}
	}
	if reached[true] < 20 || reached[false] < 10 {
		t.Errorf("too few decisions: %v", reached)
	}
}
