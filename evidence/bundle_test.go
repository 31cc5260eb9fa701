package evidence_test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/evidence"
	"github.com/chapd/chapd/evidence/audit"
	"github.com/chapd/chapd/evidence/bundle"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/jwk"
	"github.com/chapd/chapd/log/proof"
)

func idOf(task string) string { return rawjson.String(rawjson.Get([]byte("{"+task+"}"), "task_id")) }

// matching filters a log as the store does.
func (l entries) matching(f log.Filter, newestFirst bool) iter.Seq2[log.Entry, error] {
	found := slices.DeleteFunc(slices.Clone(l), func(e log.Entry) bool {
		task := rawjson.String(e.Param("task_id"))
		return e.Seq < f.FromSeq || e.Seq >= f.ToSeq || e.Refused() ||
			cmp.Or(f.Method, e.Method()) != e.Method() || cmp.Or(f.From, e.From()) != e.From() || cmp.Or(f.TaskID, task) != task
	})
	if newestFirst {
		slices.Reverse(found)
	}
	return func(yield func(log.Entry, error) bool) {
		for _, e := range found {
			if !yield(e, nil) {
				return
			}
		}
	}
}

func (l entries) stored() (stored hashes) {
	for _, e := range l {
		stored = append(stored, must(tlog.StoredHashes(e.Seq, e.AppendLeaf(nil, e.Link()), stored))...)
	}
	return stored
}

func (l entries) bundle(task string) *bundle.Bundle {
	created := slices.IndexFunc(l, func(e log.Entry) bool { return bytes.Contains(e.Result, []byte(idOf(task))) })
	return l.signedBundle(task, must(bundle.Select(bundle.Log{Size: int64(len(l)), Entries: l.matching}, idOf(task), int64(created))))
}

// signedBundle returns what an operator could sign for any of its entries.
func (l entries) signedBundle(task string, chosen []log.Entry) *bundle.Bundle {
	return must(bundle.New(logKey, l.anchor().Checkpoint, idOf(task), chosen, l.stored(), time.Now()))
}

func verifyBundle(b *bundle.Bundle, o evidence.BundleOptions) *evidence.BundleReport {
	o.LogKey = trust.LogKey
	return must(evidence.VerifyBundle(context.Background(), must(json.Marshal(b)), o))
}

func TestBundles(t *testing.T) {
	const named = `,"approved_artefact_digest":"` + "%s" + `"`
	digest := fmt.Sprintf(named, draftDigest)
	approved := func(w *workspace) string {
		task := w.review("any_one_approves")
		w.call(ann, "decide.approve", task)
		return task
	}
	underPolicy := func(w *workspace) string {
		task := w.withPolicy().task(bot)
		w.request(bot, task, `"to":null`)
		w.call(ann, "decide.approve", task)
		return task
	}
	for name, test := range map[string]struct {
		play func(w *workspace) (task string)
		want audit.Outcome
		says string
	}{
		"an approval": {approved, evidence.Holds, "had not been spent"},
		"one that was spent": {func(w *workspace) string {
			task := approved(w)
			w.claim(task)
			w.call(bot, "approval.report", task+`,"outcome":"succeeded"`)
			w.apply(must(rules.Recover("w", chap.Loss{})))
			return task
		}, evidence.Holds, "outcome: succeeded"},
		"an edit": {func(w *workspace) string {
			task := w.review("any_one_approves")
			w.call(ann, "decide.override", task+lessEdit)
			return task
		}, evidence.Holds, "was met by human:ann"},
		"no decision":   {func(w *workspace) string { return w.review("any_one_approves") }, audit.Fails, "nobody has decided"},
		"no review":     {func(w *workspace) string { return w.task(bot) }, audit.Fails, "nobody has decided"},
		"half a quorum": {underPolicy, audit.Fails, `"large refunds" was not met`},
		"a rejection": {func(w *workspace) string {
			task := underPolicy(w)
			w.call(bob, "decide.reject", task+`,"comment":"No."`)
			return task
		}, audit.Fails, "human:bob rejected task"},
		"a second round": {func(w *workspace) string {
			task := w.review("any_one_approves")
			w.call(ann, "decide.reject", task+`,"request_revision":true`)
			w.withPolicy().call(bot, "task.complete", task+`,"output":`+draft)
			w.call(ann, "decide.approve", task+digest)
			w.call(bob, "decide.approve", task+digest)
			return task
		}, evidence.Holds, `"large refunds" needs 2`},
		"an escalation, and then another policy and group": {func(w *workspace) string {
			task := underPolicy(w)
			w.escalate(task)
			w.call(chap.Operator, "workspace.set_policy", `"policy":null`)
			w.call("human:lee", "decide.approve", task)
			w.call(chap.Operator, "workspace.set_group", `"group":"finance","members":[]`)
			return task
		}, evidence.Holds, "has human:ann, human:lee"},
		"a group that changes during the round": {func(w *workspace) string {
			task := underPolicy(w)
			w.call(chap.Operator, "workspace.set_group", `"group":"finance","members":["human:bob","human:lee"]`)
			w.call(bob, "decide.approve", task)
			w.call("human:lee", "decide.approve", task)
			return task
		}, evidence.Holds, "has human:bob, human:lee"},
		"a reviewer who was removed": {func(w *workspace) string {
			task := w.task(bot)
			w.request(bot, task, `"to":["human:ann","human:bob"],"rule":"all_approve"`)
			w.call(chap.Operator, "workspace.remove_member", `"uri":"human:bob"`)
			w.call(ann, "decide.approve", task)
			return task
		}, evidence.Holds, "all_approve was met by human:ann"},
		"everyone": {func(w *workspace) string {
			w.call(chap.Operator, "workspace.configure", `"review_rule":"all_approve"`)
			created := w.call(bot, "task.create", `"kind":"refund","input":{},"assignee":"agent:bot","review_required":true`)
			task := fmt.Sprintf(`"task_id":%s`, rawjson.Get(created.Result, "task_id"))
			w.call(bot, "task.complete", task+`,"output":`+draft)
			w.call(ann, "decide.approve", task)
			w.call(bob, "decide.approve", task)
			return task
		}, evidence.Holds, "all_approve was met by human:ann, human:bob"},
		"a stand-in": {func(w *workspace) string {
			w.call(ann, "participant.set_away", `"stand_in":"human:bob","until":"2100-01-01T00:00:00Z"`)
			task := w.task(bot)
			w.request(bot, task, `"to":"human:ann","rule":"all_approve"`)
			w.call(bob, "decide.approve", task)
			return task
		}, evidence.Holds, "met by human:bob"},
		"a successor": {func(w *workspace) string {
			replaced := w.call(bot, "control.supersede", underPolicy(w)+`,"successor_task":{"kind":"note","input":1}`)
			task := fmt.Sprintf(`"task_id":%s`, rawjson.Get(replaced.Result, "new_task_id"))
			w.call(chap.Operator, "workspace.set_policy", strings.Replace(largeRefunds, `[{`, `[{"name":"all","reviewers":["human:ann"]},{`, 1))
			w.request(bot, task, `"to":null`)
			w.call(ann, "decide.approve", task)
			w.call(bob, "decide.approve", task)
			return task
		}, evidence.Holds, `for kind "note": "all" needs 1 from human:ann, and has human:ann; "large refunds"`},
		"put to review again": {func(w *workspace) string {
			task := approved(w)
			w.request(bot, task, `"to":"human:bob"`)
			return task
		}, audit.Fails, "was put to review again"},
		"superseded": {func(w *workspace) string {
			task := approved(w)
			w.call(bot, "control.supersede", task+`,"successor_task":{"kind":"note"}`)
			return task
		}, audit.Fails, "was superseded"},
		"a recovery": {func(w *workspace) string {
			task := approved(w)
			w.apply(must(rules.Recover("w", chap.Loss{})))
			return task
		}, audit.Fails, "the log was recovered"},
	} {
		for _, sealed := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", sealed ", sealed), func(t *testing.T) {
				w := newWorkspace(t, fmt.Sprintf(`"erasable":%t,"profiles":["core/1.0","review/1.0","control/1.0"]`, sealed))
				other := w.review("any_one_approves")
				task := test.play(w)
				w.call(ann, "decide.approve", other)
				b := w.entries.bundle(task)
				expect(t, verifyBundle(b, evidence.BundleOptions{}).Findings, test.want, test.says)
				whole := evidence.BundleOptions{Export: strings.NewReader(w.entries.export())}
				expect(t, verifyBundle(b, whole).Findings, test.want, "log holds")
				if bytes.Contains(must(json.Marshal(b)), []byte(idOf(other))) {
					t.Error("it holds something of another task")
				}
			})
		}
	}
}

// busy returns a signed, sealed workspace with an approval under a policy, in its second round.
func busy(t *testing.T) (w *workspace, task string) {
	w = newWorkspace(t, erasable).withPolicy().signing()
	w.rotate(bob)
	task, digest := w.task(bot), fmt.Sprintf(`,"approved_artefact_digest":%q`, draftDigest)
	w.request(bot, task, `"to":null`)
	w.call(bob, "decide.reject", task+`,"request_revision":true,"comment":"Not yet."`)
	w.task(bot)
	w.request(bot, task, `"to":null`)
	w.call(ann, "decide.approve", task+digest+`,"comment":"Fine."`)
	w.call(bob, "decide.approve", task+digest)
	w.claim(task)
	w.task(bot)
	return w, task
}

func TestABundleSaysWhoApprovedWhat(t *testing.T) {
	w, task := busy(t)
	demands := evidence.BundleOptions{Action: []byte(draft), Approver: bob, ApproverKeys: jwk.Set{w.keys[bob].Public()}}
	r := verifyBundle(w.entries.bundle(task), demands)
	expect(t, r.Findings, evidence.Holds, "2 of 2 votes verified")
	summary := strings.Join(r.Summary(), "\n")
	for _, part := range []string{"human:ann and human:bob approved task " + idOf(task), `"rate":0.175`, `"large refunds" needs 2`, "agent:bot spent"} {
		if !strings.Contains(summary, part) {
			t.Errorf("%q is not in:\n%s", part, summary)
		}
	}
	expect(t, verifyBundle(w.entries.bundle(task), evidence.BundleOptions{Action: []byte(`{"amount":1}`)}).Findings, audit.Fails, "action fails")
	expect(t, verifyBundle(w.entries.bundle(task), evidence.BundleOptions{Approver: "human:lee"}).Findings, audit.Fails, "approver fails")

	w.erase(task)
	erased := w.entries.bundle(task)
	r = verifyBundle(erased, evidence.BundleOptions{Action: []byte(draft)})
	expect(t, r.Findings, evidence.Holds, "its content has been erased")
	if text := must(json.Marshal(erased)); r.Output != nil || bytes.Contains(text, []byte("Fine.")) || !strings.Contains(r.Summary()[2], "erased") {
		t.Errorf("after the erasure: %s\n%s", r.Summary(), text)
	}

	unspent := w.task(bot)
	w.request(bot, unspent, `"to":null`)
	w.call(ann, "decide.approve", unspent)
	w.call(bob, "decide.approve", unspent)
	w.erase(unspent)
	expect(t, verifyBundle(w.entries.bundle(unspent), evidence.BundleOptions{}).Findings, audit.Fails, "the task was erased")
}

func TestAUsualBundleAmongAMillionEntriesIsSmall(t *testing.T) {
	w, task := busy(t)
	b := w.entries.bundle(task)
	spread := slices.Clone(b.Entries)
	for i := range spread {
		spread[i].Seq = int64(i)*49_999 + 1 // further apart than any real task's
	}
	blank := tlog.HashReaderFunc(func(indexes []int64) ([]tlog.Hash, error) { return make([]tlog.Hash, len(indexes)), nil })
	for i := len(spread) - 7; i < len(spread); i++ {
		spread[i].Seq = 900_000 + int64(i)*101
	}
	for i := range 7 {
		spread[i].Seq = int64(2 * i)
	}
	b.Hashes = slices.Repeat(b.Hashes[:1], len(must(proof.ProveEntries(1_000_000, spread, blank))))
	size := len(must(json.Marshal(b)))
	t.Logf("%d entries and %d hashes take %d bytes", len(b.Entries), len(b.Hashes), size)
	if size >= 20_000 {
		t.Error("that is 20 KB or more")
	}
}

// Whoever holds a bundle, and the whole log beside it, can change nothing that the report says.
func TestNoMutationOfABundlePasses(t *testing.T) {
	w, task := busy(t)
	l, sound := w.entries, w.entries.bundle(task)
	text := must(json.Marshal(sound))
	want := must(json.Marshal(verifyBundle(sound, evidence.BundleOptions{})))
	try := func(name string, mutant []byte) (passed bool) {
		t.Helper()
		r, err := evidence.VerifyBundle(t.Context(), mutant, evidence.BundleOptions{Trust: trust})
		if passed = err == nil && r.Outcome == evidence.Holds; passed && !bytes.Equal(must(json.Marshal(r)), want) {
			t.Errorf("%s: it passes, with another report", name)
		}
		return passed
	}
	refuse := func(name string, change func(b *bundle.Bundle)) {
		t.Helper()
		b := *sound
		b.Entries, b.Hashes = slices.Clone(b.Entries), slices.Clone(b.Hashes)
		if change(&b); try(name, must(json.Marshal(b))) {
			t.Errorf("%s: it passes", name)
		}
	}
	prove := func(b *bundle.Bundle) { b.Hashes = l.signedBundle(task, b.Entries).Hashes }

	for at := 0; at < len(text); at += 3 {
		mutant := slices.Clone(text)
		mutant[at] ^= 1
		// In a signed note, a spare signature line or a spare bit of base64 can change, and the report does not.
		if try(fmt.Sprint("byte ", at), mutant) && at > bytes.Index(text, []byte(`"entries":[`)) {
			t.Errorf("byte %d can change: %s", at, mutant[at-20:at+20])
		}
	}
	for i, e := range sound.Entries {
		refuse(fmt.Sprint("without ", e.Method()), func(b *bundle.Bundle) { b.Entries = slices.Delete(b.Entries, i, i+1); prove(b) })
		refuse(fmt.Sprint("twice ", e.Method()), func(b *bundle.Bundle) { b.Entries = slices.Insert(b.Entries, i, e) })
		refuse(fmt.Sprint("no result of ", e.Method()), func(b *bundle.Bundle) { b.Entries[i].Result = nil })
		if e.Openings != nil {
			refuse(fmt.Sprint("no openings of ", e.Method()), func(b *bundle.Bundle) { b.Entries[i].Openings = nil })
		}
	}
	for _, e := range l {
		if at, has := slices.BinarySearchFunc(sound.Entries, e.Seq, func(e log.Entry, seq int64) int { return int(e.Seq - seq) }); !has {
			refuse(fmt.Sprint("with seq ", e.Seq), func(b *bundle.Bundle) { b.Entries = slices.Insert(b.Entries, at, e); prove(b) })
		}
	}
	before, elsewhere := l[:len(l)-2].bundle(task), w.entries.bundle(fmt.Sprintf(`"task_id":%s`, rawjson.Get(l[len(l)-1].Result, "task_id")))
	refuse("no entries", func(b *bundle.Bundle) { b.Entries = nil; prove(b) })
	refuse("another task's id", func(b *bundle.Bundle) { b.TaskID = elsewhere.TaskID })
	refuse("another task's contents", func(b *bundle.Bundle) { b.Contents = elsewhere.Contents })
	refuse("a checkpoint for contents", func(b *bundle.Bundle) { b.Contents = b.Checkpoint })
	refuse("no contents", func(b *bundle.Bundle) { b.Contents = "" })
	refuse("all from before the claim but the contents", func(b *bundle.Bundle) { *b, b.Contents = *before, sound.Contents })
	refuse("the contents from before the claim", func(b *bundle.Bundle) {
		b.Entries, b.Contents = before.Entries, before.Contents
		prove(b)
	})
	refuse("contents that another key signed", func(b *bundle.Bundle) {
		body, _, _ := strings.Cut(b.Contents, "\n\n")
		b.Contents = must(proof.NewSigner(jwk.Generate().Key).SignText(body + "\n"))
	})
}

// The operator can sign any list. What the approval needs must still be on it.
func TestAnOperatorCannotLeaveOutWhatAnApprovalNeeds(t *testing.T) {
	w, task := busy(t)
	all := w.entries.bundle(task).Entries
	for _, method := range []string{"workspace.set_policy", "workspace.set_group", "review.request", "decide.approve", "participant.rotate_key"} {
		last := 0
		for i, e := range all {
			if e.Method() == method && (last == 0 || method == "review.request") {
				last = i
			}
		}
		b := w.entries.signedBundle(task, slices.Delete(slices.Clone(all), last, last+1))
		if r := verifyBundle(b, evidence.BundleOptions{}); r.Outcome == evidence.Holds {
			t.Errorf("it holds without %s", method)
		}
	}
	b := w.entries.signedBundle(task, all[1:])
	if r := verifyBundle(b, evidence.BundleOptions{}); r.Outcome == evidence.Holds {
		t.Error("it holds without the log's first entry")
	}
}

func TestTheWholeLogShowsAFalseListOfContents(t *testing.T) {
	w, task := busy(t)
	all := w.entries.bundle(task).Entries
	for i, e := range all {
		b := w.entries.signedBundle(task, slices.Delete(slices.Clone(all), i, i+1))
		r := verifyBundle(b, evidence.BundleOptions{Export: strings.NewReader(w.entries.export())})
		expect(t, r.Findings, audit.Fails, "leaves out this "+e.Method())
	}
	before := w.entries[:len(w.entries)-2].bundle(task)
	r := verifyBundle(before, evidence.BundleOptions{Export: strings.NewReader(w.entries.export())})
	expect(t, r.Findings, evidence.Holds, "a later approval.claim")

	early := w.entries[:len(w.entries)-2]
	stale := must(bundle.New(logKey, before.Checkpoint, idOf(task), before.Entries, early.stored(), time.Now().Add(time.Hour)))
	r = verifyBundle(stale, evidence.BundleOptions{Export: strings.NewReader(w.entries.export())})
	expect(t, r.Findings, audit.Fails, "leaves out this approval.claim")
}

func FuzzVerifyBundle(f *testing.F) {
	w := newWorkspace(f, erasable).withStory()
	sound := w.entries.bundle(fmt.Sprintf(`"task_id":%s`, w.entries[9].Param("task_id")))
	f.Add(must(json.Marshal(sound)))
	f.Add([]byte(`{"format":"chapd-bundle/1","entries":[null]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		r, err := evidence.VerifyBundle(t.Context(), text, evidence.BundleOptions{Trust: trust})
		if err == nil && r.Outcome == evidence.Holds && (r.TaskID != sound.TaskID || r.Review.OutputDigest != draftDigest) {
			t.Errorf("this holds: %s", text)
		}
	})
}
