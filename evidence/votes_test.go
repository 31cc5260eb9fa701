package evidence_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/evidence"
	"github.com/chapd/chapd/evidence/audit"
	"github.com/chapd/chapd/evidence/trace"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/jwk"
	"github.com/chapd/chapd/rpc/client"
)

var draftDigest = log.Digest([]byte(draft))

func (w *workspace) request(from, task, more string) {
	w.t.Helper()
	if e := w.call(from, "review.request", task+`,"artefact":`+draft+","+more); e.Refused() {
		w.t.Fatalf("the request was refused: %s", e.Record)
	}
}

func (w *workspace) claim(task string) log.Entry {
	return w.call(bot, "approval.claim", fmt.Sprintf(`%s,"action_digest":%q`, task, draftDigest))
}

// fetched serves a log's proofs, and each task's entries.
func (l entries) fetched(t *testing.T) evidence.Source {
	routes := http.NewServeMux()
	for _, e := range l {
		routes.HandleFunc(fmt.Sprintf("/workspaces/w/audit/%d/proof", e.Seq), func(w http.ResponseWriter, _ *http.Request) {
			must(0, json.MarshalWrite(w, l.proof(e.Seq)))
		})
	}
	routes.HandleFunc("/workspaces/w/api/entries", func(w http.ResponseWriter, r *http.Request) {
		ofTask := slices.DeleteFunc(slices.Clone(l), func(e log.Entry) bool {
			return rawjson.String(e.Param("task_id")) != r.FormValue("task_id")
		})
		must(0, json.MarshalWrite(w, map[string]entries{"entries": ofTask}))
	})
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	return evidence.FetchProofs(trust, &client.Client{Server: server.URL, Workspace: "w"})
}

func wantApprovers(t *testing.T, got evidence.Approval, want ...string) {
	t.Helper()
	if got.Outcome != evidence.Holds || !slices.Equal(got.Review.Approvers, want) {
		t.Errorf("the review is %+v, want that of %v\n%+v", got.Review, want, got.Checks)
	}
}

func TestAnAuthorsVoteInAnOldLog(t *testing.T) {
	w := workspaceUnder(t, 1, "")
	task := w.task(bob)
	w.request(bob, task, `"to":"human:bob"`)
	own := w.call(bob, "decide.approve", task)

	// Bob may ask himself about what the bot wrote.
	other := w.task(bob)
	w.call(bot, "task.complete", other+`,"output":`+draft)
	w.request(bob, other, `"to":"human:bob"`)
	fair := w.call(bob, "decide.approve", other)
	w.claim(other)
	expect(t, verifyLog(t, w.entries.export(), nil).Findings, evidence.Holds, "the vote of human:bob, an author")

	claim := w.claim(task)
	w.apply(must(rules.Upgrade("w")))
	for _, l := range []entries{w.entries, w.entries.foreign()} {
		says := fmt.Sprintf("claims fails: seq %d: it spent an approval that does not count", claim.Seq)
		expect(t, verifyLog(t, l.export(), nil).Findings, audit.Fails, says)
		expect(t, verify(t, l.source(), options{}, own).Findings, audit.Fails, "review fails: human:bob is an author")
		wantApprovers(t, verify(t, l.source(), options{}, fair), bob)
	}
	expect(t, verify(t, w.entries.fetched(t), options{}, own).Findings, audit.Fails, "human:bob is an author")
	wantApprovers(t, verify(t, w.entries.fetched(t), options{}, fair), bob)
}

func TestAnAuthorsVoteThatWasNotNeeded(t *testing.T) {
	w := workspaceUnder(t, 1, "")
	task := w.task(bob)
	w.request(bob, task, `"to":["human:ann","group:all"],"rule":"all_approve"`)
	w.call(bob, "decide.approve", task)
	last := w.call(ann, "decide.approve", task)
	w.claim(task)
	expect(t, verifyLog(t, w.entries.export(), nil).Findings, evidence.Holds, "rules holds")
	wantApprovers(t, verify(t, w.entries.source(), options{}, last), ann)
	wantApprovers(t, verify(t, w.entries.fetched(t), options{}, last), ann)
}

func TestAnApprovalAfterItsDeadline(t *testing.T) {
	w := newWorkspace(t, "")
	task := w.task(bot)
	w.request(bot, task, fmt.Sprintf(`"to":"human:ann","deadline":%q`, log.FormatTime(time.Now().Add(time.Hour))))
	vote := w.call(ann, "decide.approve", task)
	wantApprovers(t, verify(t, w.entries.source(), options{}, vote), ann)

	late := w.entries.with(vote.Seq, func(e *log.Entry) { e.Arrived = e.Arrived.Add(2 * time.Hour) })
	expect(t, verify(t, late.source(), options{}, vote).Findings, audit.Fails, "refused it with -32013")
	expect(t, verify(t, late.foreign().source(), options{}, vote).Findings, audit.Fails, "after the review's deadline")
}

func TestARoundThatReplacesALapsedOne(t *testing.T) {
	w := newWorkspace(t, "")
	task := w.task(bot)
	w.request(bot, task, fmt.Sprintf(`"to":"human:ann","deadline":%q`, log.FormatTime(time.Now().Add(time.Hour))))
	w.ahead = 2 * time.Hour
	w.request(bot, task, `"to":"human:ann"`)
	vote := w.call(ann, "decide.approve", task)
	wantApprovers(t, verify(t, w.entries.source(), options{}, vote), ann)
}

func TestOnlyThoseWhoCountedAreApprovers(t *testing.T) {
	w := newWorkspace(t, "")
	w.call(chap.Operator, "workspace.set_group", `"group":"finance","members":["human:bob"]`)
	const annAndFinance = `"to":["human:ann","group:finance"],"rule":"all_approve"`

	edited := w.task(bot)
	w.request(bot, edited, annAndFinance)
	before := w.call(bob, "decide.approve", edited)
	edit := w.call(ann, "decide.override", edited+`,"rationale":"Less.","diff":[{"op":"replace","path":"/amount","value":9}]`)

	left := w.task(bot)
	w.request(bot, left, annAndFinance)
	gone := w.call(bob, "decide.approve", left)
	w.call(chap.Operator, "workspace.remove_member", `"uri":"human:bob"`)
	last := w.call(ann, "decide.approve", left)

	l := w.entries
	for _, cited := range []log.Entry{edit, last} {
		sources := func() []evidence.Source {
			return []evidence.Source{l.source(), l.foreign().source(), l.fetched(t), evidence.FromProofs(trust, l.proof(cited.Seq))}
		}
		for _, source := range sources() {
			wantApprovers(t, verify(t, source, options{AcceptOverride: true}, cited), ann)
		}
		for _, source := range sources() {
			expect(t, verify(t, source, options{AcceptOverride: true, Approver: bob}, cited).Findings, audit.Fails, "approver fails")
		}
	}
	expect(t, verify(t, l.source(), options{}, before).Findings, audit.Fails, "ended by an override")
	expect(t, verify(t, l.source(), options{}, gone).Findings, audit.Fails, "was removed from the workspace")
}

func TestARecoveryVoidsAnApprovalThatWasNotClaimed(t *testing.T) {
	w := newWorkspace(t, "")
	spentTask := w.review("any_one_approves")
	spent := w.call(ann, "decide.approve", spentTask)
	w.claim(spentTask)
	unclaimed := w.call(ann, "decide.approve", w.review("any_one_approves"))
	recovery := w.apply(must(rules.Recover("w", chap.Loss{})))
	later := w.call(ann, "decide.approve", w.review("any_one_approves"))

	wantApprovers(t, verify(t, w.entries.source(), options{}, spent), ann)
	wantApprovers(t, verify(t, w.entries.source(), options{}, later), ann)
	expect(t, verify(t, w.entries.source(), options{}, unclaimed).Findings, audit.Fails, "recovery fails")

	// The claim of this record's call may be among the entries that were lost.
	ran := trace.Execution{References: []log.Reference{unclaimed.Reference(resolver)}, At: recovery.Arrived.Add(-time.Second)}
	pinned := options{Record: trace.Options{Keys: jwk.Set{recordKey.Public()}}}
	got := must(evidence.VerifyApproval(t.Context(), must(trace.Sign(ran, recordKey)), w.entries.source(), pinned))
	expect(t, got[0].Findings, evidence.Holds, "after the record was issued")
}

func TestUnknownRulesAreNamed(t *testing.T) {
	old := workspaceUnder(t, 1, "").withStory()
	upgrade := old.apply(must(rules.Upgrade("w")))
	for name, l := range map[string]entries{
		"from the start": story(t, "").entries.with(0, func(e *log.Entry) { e.Result = rawjson.With(e.Result, "rules", []byte("99")) }),
		"by an upgrade":  old.entries.with(upgrade.Seq, replacing(`"rules":2`, `"rules":99`)),
	} {
		record := must(trace.Sign(trace.Execution{References: []log.Reference{l[9].Reference(resolver)}}, recordKey))
		_, ofApproval := evidence.VerifyApproval(t.Context(), record, l.source(), options{})
		_, ofLog := evidence.VerifyLog(t.Context(), strings.NewReader(l.export()), nil)
		for _, err := range []error{ofLog, ofApproval} {
			if !errors.Is(err, rules.ErrUnknownVersion) || !strings.Contains(err.Error(), "version 99") {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

// FuzzVerifyLog checks that no export holds with other entries than those that a checkpoint signs.
func FuzzVerifyLog(f *testing.F) {
	l := newWorkspace(f, "").withStory().entries
	f.Add(l.export())
	f.Add(l.foreign().export())
	anchor := l.anchor()
	f.Fuzz(func(t *testing.T, export string) {
		report, err := evidence.VerifyLog(t.Context(), strings.NewReader(export), anchor)
		if err == nil && report.Outcome == evidence.Holds && report.Entries == report.Covered && report.Head != l[9].Link() {
			t.Errorf("this holds: %s", export)
		}
	})
}
