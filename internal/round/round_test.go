package round_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/internal/replay"
	"github.com/chapd/chapd/internal/round"
	"github.com/chapd/chapd/log"
)

// envelope reads a call written as: sender, method, more params.
func envelope(t *testing.T, task, call string) []byte {
	t.Helper()
	parts := append(strings.SplitN(call, " ", 3), "")
	if parts[2] != "" {
		parts[2] = "," + parts[2]
	}
	raw, err := log.Canonical(fmt.Appendf(nil, `{"jsonrpc":"2.0","id":1,"method":%q,"params":{"workspace":"w","task_id":%q,"from":%q%s}}`, parts[1], task, parts[0], parts[2]))
	if err != nil {
		t.Fatal(call, err)
	}
	return raw
}

func digest(canonical string) log.Hash { return log.Digest([]byte(canonical)) }

const (
	create   = "human:ann workspace.create"
	ask      = `agent:bot review.request "artefact":{"n":1},"to":["human:ann","human:bob","agent:pal"]`
	askTwo   = ask + `,"rule":"quorum:2"`
	submit   = `agent:bot task.complete "output":{"n":1}`
	ann, bob = "human:ann decide.approve", "human:bob decide.approve"
	edit     = `human:ann decide.override "diff":[{"op":"replace","path":"/n","value":2}]`
	revise   = `human:bob decide.reject "request_revision":true`
)

// These logs have no results, as another coordinator's has none. The decision
// that is judged is the one marked *, or else the last.
func TestRoundsInOtherCoordinatorsLogs(t *testing.T) {
	for _, test := range []struct {
		name  string
		calls []string
		want  round.Status
		says  string // the approvers, or part of the reason
	}{
		{"one approval", []string{create, ask, ann}, round.Met, "human:ann"},
		{"a workspace made by a join", []string{"human:ann participant.join", ask, ann}, round.Met, "human:ann"},
		{"a quorum", []string{create, askTwo, ann, bob}, round.Met, "human:ann human:bob"},
		{"the first vote of a met quorum", []string{create, askTwo, "*" + ann, bob}, round.Met, "human:ann human:bob"},
		{"one person twice", []string{create, askTwo, ann, ann}, round.NotMet, "quorum:2"},
		{"an agent", []string{create, ask, "agent:pal decide.approve"}, round.NotMet, "not a person"},
		{"an agent fills a quorum", []string{create, askTwo, "agent:pal decide.approve", ann}, round.NotMet, "quorum:2"},
		{"a stranger", []string{create, ask, "human:eve decide.approve"}, round.NotMet, "not among"},
		{"a scope", []string{create, `agent:bot review.request "artefact":1,"to":"group:ops"`, ann}, round.Met, "human:ann"},
		{"a refused vote", []string{create, askTwo, "!" + ann, bob}, round.NotMet, "quorum:2"},
		{"no request", []string{create, ann}, round.CannotTell, "no open review"},
		{"a vote after the end", []string{create, ask, ann, bob}, round.CannotTell, "no open review"},
		{"a rejection", []string{create, ask, revise}, round.NotMet, "rejected"},
		{"another draft's digest", []string{create, ask, ann + ` "approved_artefact_digest":"` + digest("2").String() + `"`}, round.NotMet, "draft under review"},
		{"the completer approves", []string{create, `human:ann task.complete "output":1`, ann}, round.NotMet, "author"},
		{"the assignee asks itself", []string{create, `human:ann task.create "assignee":"human:ann"`, `human:ann review.request "artefact":1,"to":"human:ann"`, ann}, round.NotMet, "author"},
		{"the author of a settled round", []string{create, `human:ann task.complete "output":1`, bob, ask, ann}, round.NotMet, "author"},
		{"the finisher approves", []string{create, `human:ann task.update "state":"completed"`, ask, ann}, round.NotMet, "author"},
		{"a delegator asks itself", []string{create, `human:ann task.create "assignee":"agent:bot"`, `human:ann review.request "artefact":1,"to":"human:ann"`, ann}, round.Met, "human:ann"},
		{"an amendment keeps votes", []string{create, askTwo, ann, `agent:bot review.request "artefact":{"n":1},"to":"human:eve"`, "human:eve decide.approve"}, round.Met, "human:ann human:eve"},
		{"an amendment adds to all_approve", []string{create, `agent:bot review.request "artefact":{"n":1},"to":"human:ann","rule":"all_approve"`, ask, ann}, round.NotMet, "all_approve"},
		{"a revision voids votes", []string{create, askTwo, ann, revise, submit, bob}, round.NotMet, "quorum:2"},
		{"a vote before a revision", []string{create, askTwo, "*" + ann, revise, submit, ann, bob}, round.NotMet, "rejected at seq 3"},
		{"a withdrawal voids votes", []string{create, askTwo, ann, `agent:bot task.update "state":"in_progress"`, askTwo, bob}, round.NotMet, "quorum:2"},
		{"an abstention", []string{create, askTwo, "*" + ann, "human:bob abstain.declare", askTwo, bob}, round.NotMet, "abstention"},
		{"a cancellation", []string{create, askTwo, "*" + ann, "human:bob control.cancel", bob}, round.NotMet, "cancelled"},
		{"an escalation", []string{create, askTwo, "*" + ann, `human:bob escalate.raise "original_task_id":"t"`, bob}, round.NotMet, "escalated"},
		{"a pause", []string{create, askTwo, ann, "human:bob control.pause", "human:bob control.resume", bob}, round.Met, "human:ann human:bob"},
		{"an override", []string{create, ask, edit}, round.Met, "human:ann"},
		{"an override against a quorum", []string{create, askTwo, bob, edit}, round.NotMet, "quorum:2"},
		{"an override that does not apply", []string{create, `agent:bot review.request "artefact":{},"to":"human:ann"`, edit}, round.NotMet, "does not apply"},
		{"the workspace's rule", []string{create + ` "review_rule":"quorum:2"`, submit, ann}, round.NotMet, "quorum:2"},
		{"the workspace's rule may not hold", []string{create + ` "review_rule":"quorum:2"`, ask, ann}, round.CannotTell, "coordinators differ"},
		{"completed, then sent for review", []string{create, submit, askTwo, ann}, round.NotMet, "quorum:2"},
		{"all the people present", []string{create + ` "review_rule":"all_approve"`, "human:ann participant.join", "human:bob participant.join", "human:eve participant.join", "human:eve participant.leave", submit, ann, bob}, round.Met, "human:ann human:bob"},
	} {
		t.Run(test.name, func(t *testing.T) {
			tracker := round.New("")
			var last, marked *round.Decision
			for seq, call := range test.calls {
				e := log.Entry{Seq: int64(seq), Record: envelope(t, "t", strings.TrimLeft(call, "*!"))}
				if call[0] == '!' {
					e.Record = log.RefusalRecord(e.Record, rules.CodeNotAuthorised)
				}
				if last = tracker.Add(e); call[0] == '*' {
					marked = last
				}
			}
			if marked == nil {
				marked = last
			}
			got := marked.Outcome()
			if got.Status != test.want || !strings.Contains(got.Reason, test.says) && strings.Join(got.Approvers(), " ") != test.says {
				t.Errorf("status %d by %v (%s), want %d and %q", got.Status, got.Approvers(), got.Reason, test.want, test.says)
			}
		})
	}
}

func TestOneTasksEntries(t *testing.T) {
	follow := func(rule rules.Rule, calls ...string) round.Outcome {
		tracker := round.New(rule)
		var last *round.Decision
		for i, call := range calls {
			last = tracker.Add(log.Entry{Seq: int64(10 + 3*i), Record: envelope(t, "t", call)})
		}
		return last.Outcome()
	}
	if got := follow("any_one_approves", ask, edit); got.Status != round.Met || got.Draft != digest(`{"n":1}`) || got.Output != digest(`{"n":2}`) || got.Request.Seq != 10 || got.Votes[0].Seq != 13 {
		t.Errorf("an override: %+v", got)
	}
	for name, test := range map[string]struct {
		got  round.Outcome
		want round.Status
	}{
		"a rule in the request":  {follow("", askTwo, ann, bob), round.Met},
		"an unknown rule":        {follow("", ask, ann), round.CannotTell},
		"unknown reviewers":      {follow("all_approve", submit, ann), round.CannotTell},
		"the requester approves": {follow("any_one_approves", `human:ann review.request "artefact":1,"to":"human:ann"`, ann), round.NotMet},
	} {
		if test.got.Status != test.want {
			t.Errorf("%s: status %d (%s), want %d", name, test.got.Status, test.got.Reason, test.want)
		}
	}
}

// The rules and the tracker share no code that follows a round.
func TestAgreesWithTheRules(t *testing.T) {
	members := []string{"human:ann", "human:bob", "human:eve", "agent:bot", "agent:pal"}
	moves := []string{
		`task.complete "output":{"n":1}`, `task.complete "output":{"n":3}`, `task.update "state":"in_progress"`,
		`review.request "artefact":{"n":1},"to":["human:ann","human:bob"]`, `review.request "artefact":{"n":1},"to":"group:all","rule":"quorum:2"`,
		`review.request "artefact":{"n":1},"to":["human:eve","human:bob"],"rule":"all_approve"`,
		"decide.approve", "decide.approve", "decide.approve", "decide.approve", `decide.reject "request_revision":true`,
		`decide.override "rationale":"","diff":[{"op":"replace","path":"/n","value":2}]`, `abstain.declare "reason":""`,
		`task.update "state":"completed"`, `task.route "candidates":["human:ann","agent:bot"]`, `task.route "candidates":["agent:bot","human:bob"]`,
		`handoff.propose "to":"group:all","tasks":[{"task_id":"TASK"}],"handoff_id":"TASK"`, `handoff.accept "handoff_id":"TASK"`,
	}
	replacements := []string{`escalate.raise "original_task_id":"TASK","new_task":{"assignee":"human:eve"}`, `control.supersede "successor_task":{"kind":"k"}`}
	random := rand.New(rand.NewPCG(1, 2))
	statuses, authors := map[round.Status]int{}, 0
	for _, rule := range []string{"any_one_approves", "quorum:2", "all_approve"} {
		state, err := replay.New()
		if err != nil {
			t.Fatal(err)
		}
		defer state.Close()
		tracker, seq := round.New(""), int64(0)
		add := func(e log.Entry) *round.Decision {
			e.Seq, seq = seq, seq+1
			return tracker.Add(e)
		}
		send := func(task, text string) []byte {
			call, err := rules.Admit(envelope(t, task, strings.ReplaceAll(text, "TASK", task)))
			if err != nil {
				t.Fatal(text, err)
			}
			outcome, err := rules.Apply(state, state.Head(), call, time.Now())
			if err != nil || state.Keep(outcome) != nil {
				t.Fatal(text, err)
			}
			if call.Method == "decide.approve" && rules.IsHuman(call.From) && outcome.Refusal != nil && strings.Contains(outcome.Refusal.Message, "is an author") {
				// Had a coordinator taken this vote, it would not count.
				got := add(log.Entry{Record: call.Envelope, Result: []byte(`{"state":"review_requested"}`)}).Outcome()
				if authors++; !strings.Contains(got.Reason, "is an author") {
					t.Fatalf("%s: the rules refused %s as an author; the tracker said %d (%s)", rule, call.From, got.Status, got.Reason)
				}
			}
			if outcome.Entry == nil {
				return nil
			}
			if decision := add(*outcome.Entry); decision != nil {
				var said rules.Authorised
				completed := json.Unmarshal(rawjson.Get(outcome.Result, "review"), &said) == nil
				byPeople := completed && !slices.ContainsFunc(said.Approvers, func(uri string) bool { return !rules.IsHuman(uri) })
				got := decision.Outcome()
				statuses[got.Status]++
				if byPeople && (got.Status != round.Met || got.Output != said.OutputDigest || !slices.Equal(got.Approvers(), said.Approvers)) ||
					!completed && got.Status != round.NotMet {
					t.Fatalf("%s, seq %d: the rules said %s; the tracker %d by %v (%s)", rule, outcome.Entry.Seq, outcome.Result, got.Status, got.Approvers(), got.Reason)
				}
			}
			return outcome.Result
		}
		send("", create+` "profiles":["core/1.0","review/1.0","control/1.0","handoff/1.0","routing/1.0"],"review_rule":"`+rule+`"`)
		for _, uri := range members {
			send("", uri+` participant.join "type":"`+uri[:5]+`"`)
		}
		for range 150 {
			anyone := func() string { return members[random.IntN(len(members))] }
			created := send("", fmt.Sprintf(`agent:bot task.create "kind":"k","input":0,"assignee":%q,"review_required":%t`, anyone(), random.IntN(2) == 0))
			task := rawjson.String(rawjson.Get(created, "task_id"))
			for range 60 {
				move := moves[random.IntN(len(moves))]
				if random.IntN(30) == 0 {
					move = replacements[random.IntN(len(replacements))]
				}
				task = cmp.Or(rawjson.String(rawjson.Get(send(task, anyone()+" "+move), "new_task_id")), task)
			}
		}
	}
	if statuses[round.Met] < 100 || statuses[round.NotMet] < 100 || authors < 100 {
		t.Errorf("the walk reached too few decisions: %v, and %d by authors", statuses, authors)
	}
}
