package evidence_test

import (
	"crypto/sha512"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chapd/chapd/evidence"
	"github.com/chapd/chapd/evidence/audit"
	"github.com/chapd/chapd/evidence/trace"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/jwk"
	"github.com/chapd/chapd/log/proof"
)

type options = evidence.ApprovalOptions

const resolver = "https://chap.example.org/workspaces/w"

var recordKey = jwk.Generate()

func verifyReferences(t *testing.T, source evidence.Source, o options, references ...log.Reference) []evidence.Approval {
	t.Helper()
	if o.Record.Keys == nil {
		o.Record.Keys = jwk.Set{recordKey.Public()}
	}
	approvals, err := evidence.VerifyApproval(t.Context(), must(trace.Sign(trace.Execution{References: references}, recordKey)), source, o)
	if err != nil {
		t.Fatal(err)
	}
	return approvals
}

func verify(t *testing.T, source evidence.Source, o options, cited log.Entry) evidence.Approval {
	t.Helper()
	return verifyReferences(t, source, o, cited.Reference(resolver))[0]
}

// answers gives an approval's verdict, review_completed and action_matches.
func answers(a evidence.Approval) string {
	text := func(answer *bool) string {
		if answer == nil {
			return "null"
		}
		return fmt.Sprint(*answer)
	}
	return fmt.Sprint(a.Outcome, " ", a.Verdict, " ", text(a.ReviewCompleted), " ", text(a.ActionMatches))
}

func TestApprovalFromLogAndFromProof(t *testing.T) {
	w := workspaceUnder(t, 1, "").withStory() // in which an agent can decide through a scope
	refused, first, last := w.entries[7], w.entries[8], w.entries[9]
	unmet := w.call(ann, "decide.approve", w.review("quorum:2"))
	byAgent := w.call(pal, "decide.approve", w.review("any_one_approves"))
	task := w.review("quorum:2")
	w.call(pal, "decide.approve", task)
	withAgent := w.call(ann, "decide.approve", task)
	rejection := w.call(ann, "decide.reject", w.review("any_one_approves"))
	edit := w.call(ann, "decide.override", w.review("any_one_approves")+`,"rationale":"Less.","diff":[{"op":"replace","path":"/amount","value":900}]`)
	asDrafted, asEdited := []byte(` {"rate": 0.175, "amount": 1.25e3} `), []byte(`{"amount":900,"rate":0.175}`)

	for name, test := range map[string]struct {
		cited         log.Entry
		options       options
		want, byProof string // byProof is given where it differs
	}{
		"a quorum's last vote":   {last, options{}, "holds approval-confirmed true null", ""},
		"its first vote":         {first, options{}, "holds approval-confirmed true null", "cannot-tell approval-confirmed null null"},
		"an unmet quorum":        {unmet, options{}, "fails approval-confirmed false null", "cannot-tell approval-confirmed null null"},
		"an agent's approval":    {byAgent, options{}, "fails approval-confirmed false null", ""},
		"a quorum with an agent": {withAgent, options{}, "fails approval-confirmed false null", ""},
		"a rejection":            {rejection, options{Action: asDrafted}, "fails not-an-approval false false", ""},
		"a refused approval":     {refused, options{}, "fails not-an-approval null null", ""},
		"no decision":            {w.entries[6], options{}, "fails not-an-approval null null", ""},
		"the action":             {last, options{Action: asDrafted}, "holds approval-confirmed true true", ""},
		"the action, wrapped":    {last, options{Action: []byte(draft)}, "holds approval-confirmed true true", ""},
		"another action":         {last, options{Action: asEdited}, "fails approval-confirmed true false", ""},
		"an override":            {edit, options{}, "fails not-an-approval true null", ""},
		"an accepted override":   {edit, options{AcceptOverride: true, Action: asEdited}, "holds approval-confirmed true true", ""},
		"the overridden draft":   {edit, options{AcceptOverride: true, Action: asDrafted}, "fails approval-confirmed true false", ""},
		"an earlier approver":    {last, options{Approver: ann}, "holds approval-confirmed true null", ""},
		"another approver":       {last, options{Approver: "human:eve"}, "fails approval-confirmed true null", ""},
		"an unsigned decision":   {edit, options{AcceptOverride: true, ApproverKeys: jwk.Set{recordKey.Public()}}, "fails approval-confirmed true null", ""},
		"another record key":     {last, options{Record: trace.Options{Keys: jwk.Set{jwk.Generate().Public()}}}, "fails approval-confirmed true null", ""},
	} {
		t.Run(name, func(t *testing.T) {
			for _, l := range []entries{w.entries, w.entries.foreign()} {
				if got := verify(t, l.source(), test.options, test.cited); answers(got) != test.want {
					t.Errorf("from a log: %s, want %s\n%+v", answers(got), test.want, got.Checks)
				}
			}
			if test.byProof != "" {
				test.want = test.byProof
			}
			if got := verify(t, evidence.FromProofs(trust, w.entries.proof(test.cited.Seq)), test.options, test.cited); answers(got) != test.want {
				t.Errorf("from a proof: %s, want %s\n%+v", answers(got), test.want, got.Checks)
			}
		})
	}
	expect(t, verify(t, w.entries.source(), options{}, first).Findings, evidence.Holds, "the rule was met only at seq 9")
	byProof := verify(t, evidence.FromProofs(trust, w.entries.proof(edit.Seq)), options{AcceptOverride: true}, edit)
	expect(t, byProof.Findings, evidence.Holds, "that the output is the reviewer's diff applied to the draft")
}

func TestReferences(t *testing.T) {
	l := story(t, "").entries
	cite := func(change func(*log.Reference)) log.Reference {
		reference := l[9].Reference(resolver)
		change(&reference)
		return reference
	}
	tests := []struct {
		reference log.Reference
		verdict   evidence.Verdict
		want      audit.Outcome
		says      string
	}{
		{l[9].Reference(resolver), evidence.Confirmed, evidence.Holds, "human:bob approved task tsk_"},
		{l[9].Reference("https://chap.example.org/workspaces/x"), evidence.Confirmed, evidence.Holds, `names workspace "x"`},
		{cite(func(r *log.Reference) { r.Digest = fmt.Sprintf("sha384:%x", sha512.Sum384(l[9].Record)) }), evidence.Confirmed, evidence.Holds, "sha384:"},
		{cite(func(r *log.Reference) { r.Digest = "" }), evidence.Contradicted, audit.Fails, "no digest"},
		{cite(func(r *log.Reference) { r.ID = "audit/8" }), evidence.Contradicted, audit.Fails, "digest fails"},
		{cite(func(r *log.Reference) { r.ID = "audit/10" }), evidence.Unconfirmed, audit.CannotTell, "no entry with seq 10"},
		{cite(func(r *log.Reference) { r.ID = "audit/09" }), evidence.Unconfirmed, audit.CannotTell, "followed by a seq"},
	}
	other := cite(func(r *log.Reference) { r.Rel = "behavior-trace" })
	references := []log.Reference{other}
	for _, test := range tests {
		references = append(references, test.reference)
	}
	approvals := verifyReferences(t, l.source(), options{}, references...) // the source can be read only once
	if len(approvals) != len(tests) {
		t.Fatalf("%d reports for %d approvals", len(approvals), len(tests))
	}
	for i, test := range tests {
		if expect(t, approvals[i].Findings, test.want, test.says); approvals[i].Verdict != test.verdict {
			t.Errorf("%+v is %s", test.reference, approvals[i].Verdict)
		}
	}
	expect(t, verifyReferences(t, l.source(), options{}, other)[0].Findings, audit.CannotTell, "no approval-outcome reference")
}

func TestApprovalInDoubtfulLog(t *testing.T) {
	l := story(t, "").entries
	export := func(text string, anchor *audit.Anchor) evidence.Source {
		return evidence.FromExport(strings.NewReader(text), anchor)
	}
	weakened := l.with(6, replacing("quorum:2", "quorum:1")).rebuilt()
	for name, test := range map[string]struct {
		source evidence.Source
		cited  int
		want   string
	}{
		"another entry altered":          {l.with(2, replacing("bob", "eve")).source(), 9, "fails approval-contradicted null null"},
		"no chain":                       {export(l.chainedFrom(len(l)), nil), 9, "fails approval-contradicted null null"},
		"a chain turned on late":         {export(l.chainedFrom(3), nil), 9, "fails approval-contradicted null null"},
		"no head":                        {export(strings.Replace(l.export(), "chain_head", "was", 1), nil), 9, "cannot-tell approval-unconfirmed null null"},
		"a result that claims a quorum":  {l[:9].with(8, func(e *log.Entry) { e.Result = l[9].Result }).source(), 8, "fails approval-confirmed null null"},
		"results taken out":              {l.stripped().source(), 9, "cannot-tell approval-confirmed true null"},
		"a checkpoint":                   {export(l.export(), l.anchor()), 9, "holds approval-confirmed true null"},
		"a checkpoint before the last":   {export(l.export(), l[:9].anchor()), 8, "cannot-tell approval-confirmed true null"},
		"a rule weakened, and rechained": {export(weakened.export(), l.anchor()), 8, "fails approval-confirmed null null"},
	} {
		if got := verify(t, test.source, options{}, l[test.cited]); answers(got) != test.want {
			t.Errorf("%s: %s, want %s\n%+v", name, answers(got), test.want, got.Checks)
		}
	}
}

func TestAlteredProof(t *testing.T) {
	l := story(t, "").entries
	for name, change := range map[string]func(*proof.Inclusion){
		"arrived": func(p *proof.Inclusion) { p.Entry.Arrived = p.Entry.Arrived.Add(-time.Second) },
		"seq":     func(p *proof.Inclusion) { p.Entry.Seq-- },
		"result":  func(p *proof.Inclusion) { p.Entry.Result = l[9].Result },
		"hashes":  func(p *proof.Inclusion) { p.Hashes = p.Hashes[1:] },
	} {
		p := l.proof(8)
		change(&p)
		t.Run(name, func(t *testing.T) {
			expect(t, verify(t, evidence.FromProofs(trust, p), options{}, l[8]).Findings, audit.Fails, "proof fails")
		})
	}
	expect(t, verify(t, evidence.FromProofs(trust, l.proof(8)), options{}, l[9]).Findings, audit.CannotTell, "no proof is given for seq 9")
	archived := l.prove(9, logKey.Origin("w", true))
	expect(t, verify(t, evidence.FromProofs(trust, archived), options{}, l[9]).Findings, evidence.Holds, "did not witness those times")
	expect(t, verify(t, evidence.FromProofs(trust, archived), options{}, l[9]).Findings, evidence.Holds, "the word of whoever imported")
	expect(t, verify(t, evidence.FromProofs(trust, l.foreign().proof(9)), options{}, l[9]).Findings, audit.CannotTell, "review cannot-tell")
}

func TestSignedApproval(t *testing.T) {
	w := story(t, signedProfiles)
	anns, bobs := w.keys[ann].Public(), w.keys[bob].Public()
	w.rotate(bob)
	l := w.entries
	got := verify(t, l.source(), options{}, l[9])
	if expect(t, got.Findings, evidence.Holds, "signed by key "+bobs.Thumbprint()); !slices.Equal(got.Review.Approvers, []string{ann, bob}) || got.Review.Votes[0].Thumbprint != anns.Thumbprint() {
		t.Errorf("the review is %+v", got.Review)
	}
	expect(t, verify(t, evidence.FromProofs(trust, l.proof(9)), options{}, l[9]).Findings, evidence.Holds, "only one pinned with --approver-key")

	for _, test := range []struct {
		approver       string
		key            jwk.Key
		byLog, byProof audit.Outcome
	}{
		{"", bobs, evidence.Holds, evidence.Holds},
		{bob, bobs, evidence.Holds, evidence.Holds},
		{ann, anns, evidence.Holds, audit.CannotTell},
		{bob, anns, audit.Fails, audit.Fails},
		{bob, w.keys[bob].Public(), audit.Fails, audit.Fails},
	} {
		o := options{Approver: test.approver, ApproverKeys: jwk.Set{test.key}}
		expect(t, verify(t, l.source(), o, l[9]).Findings, test.byLog, "approver "+string(test.byLog))
		expect(t, verify(t, evidence.FromProofs(trust, l.proof(9)), o, l[9]).Findings, test.byProof, "approver "+string(test.byProof))
	}

	// The record cites bob's true vote; ann's is the operator's.
	forged := l.with(8, replacing("Fine", "Sure")).rebuilt()
	got = verify(t, forged.source(), options{}, l[9])
	if expect(t, got.Findings, audit.Fails, "signatures fails: seq 8"); got.ReviewCompleted != nil {
		t.Errorf("review_completed is %t", *got.ReviewCompleted)
	}
}
