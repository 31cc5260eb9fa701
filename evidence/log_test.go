package evidence_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chapd/chapd/evidence"
	"github.com/chapd/chapd/evidence/audit"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/internal/testkit/witnesstest"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/jwk"
	"github.com/chapd/chapd/log/proof"
)

func verifyLog(t testing.TB, export string, anchor *audit.Anchor) *audit.Report {
	t.Helper()
	report, err := evidence.VerifyLog(t.Context(), strings.NewReader(export), anchor)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// story has a request at seq 6, a refusal at 7, and the votes of a quorum at 8 and 9.
func story(t *testing.T, settings string) *workspace { return newWorkspace(t, settings).withStory() }

func (w *workspace) withStory() *workspace {
	task := w.review("quorum:2")
	w.call(bot, "decide.approve", task)
	w.call(ann, "decide.approve", task+`,"comment":"Fine."`)
	w.call(bob, "decide.approve", task)
	return w
}

// chainedFrom is the export of a log whose chain was turned on at a given entry.
func (l entries) chainedFrom(first int) string {
	l = l.foreign()
	tail := l[first:].rebuilt()
	for i, e := range tail {
		l[first+i].Prev = e.Prev
	}
	export := l.export()
	for _, link := range regexp.MustCompile(`,"prev_hash":"[^"]*"`).FindAllString(export, first) {
		export = strings.Replace(export, link, "", 1)
	}
	if len(tail) == 0 {
		export = strings.Replace(export, `"`+l[len(l)-1].Link().String()+`"`, "null", 1)
	}
	return export
}

func TestLog(t *testing.T) {
	l := story(t, "").entries
	header, list, _ := strings.Cut(l.export(), `,"entries":`)
	_, bare, _ := strings.Cut(l.foreign().export(), `,"entries":`)
	stripped := l.stripped().export()
	claiming := func(export, members string) string { return strings.Replace(export, `"format":""`, members, 1) }
	const ours, archived = `"format":"` + log.Format + `"`, `"format":"` + log.Format + `","imported":true`
	early := func(e *log.Entry) { e.Arrived = e.Arrived.Add(-time.Hour) }
	accepted := func(e *log.Entry) { e.Record, e.Result = e.Envelope(), []byte(`{"state":"review_requested"}`) }
	for name, test := range map[string]struct {
		export string
		want   audit.Outcome
		says   string
	}{
		"as made":                       {l.export(), evidence.Holds, "rules holds"},
		"the header last":               {`{"entries":` + strings.TrimSuffix(list, "}\n") + "," + header[1:] + "}", evidence.Holds, "rules holds"},
		"another coordinator's":         {l.foreign().export(), evidence.Holds, "the rules were not replayed"},
		"an altered call":               {l.with(8, replacing("Fine", "Sure")).export(), audit.Fails, "chain fails: seq 9"},
		"an altered last call":          {header + `,"entries":` + strings.Replace(list, `"id":9`, `"id":0`, 1), audit.Fails, "chain_head mismatch"},
		"a missing entry":               {slices.Delete(slices.Clone(l), 4, 5).export(), audit.Fails, "chain fails: seq 4"},
		"a malformed entry":             {strings.Replace(l.export(), `"envelope"`, `"letter"`, 1), audit.Fails, "seq 0: malformed"},
		"an altered result":             {l.with(8, func(e *log.Entry) { e.Result = l[9].Result }).export(), audit.Fails, "rules fails: seq 8"},
		"a call that the rules refuse":  {l.with(7, accepted).rebuilt().export(), audit.Fails, "seq 7: departs from the rules: they would have refused it"},
		"results taken out":             {claiming(stripped, ours+`,"defaults":{}`), audit.CannotTell, "results were taken out"},
		"the defaults too":              {claiming(l[:5].stripped().export(), ours), audit.CannotTell, "results were taken out"},
		"the format too":                {stripped, audit.CannotTell, "results were taken out"},
		"and called an archive":         {claiming(stripped, archived), audit.CannotTell, "results were taken out"},
		"another coordinator's archive": {claiming(l.foreign().export(), archived), evidence.Holds, "were not replayed"},
		"a time that goes back":         {l.with(8, early).export(), audit.Fails, "times fails: seq 8"},
		"the same in another's log":     {l.with(8, early).foreign().export(), audit.Fails, "times fails: seq 8"},
		"the first result taken out":    {l.with(0, func(e *log.Entry) { e.Result = nil }).export(), audit.Fails, "it has no result"},
		"refusals where none is logged": {strings.Replace(l.export(), `"log_refusals":true`, `"log_refusals":false`, 1), audit.Fails, "rules fails: seq 7"},
		"another workspace's header":    {strings.Replace(l.export(), `"workspace":"w"`, `"workspace":"x"`, 1), audit.Fails, `not "x"`},
		"no chain":                      {l.chainedFrom(len(l)), audit.CannotTell, "chain off"},
		"an unchained prefix":           {l.chainedFrom(3), audit.CannotTell, "starts at seq 3"},
		"altered after such a prefix":   {strings.Replace(l.chainedFrom(3), "Fine", "Sure", 1), audit.Fails, "seq 9"},
		"one link taken out":            {strings.Replace(l.export(), `"prev_hash"`, `"was"`, 1), audit.Fails, "chain fails: seq 1"},
		"every link taken out":          {strings.ReplaceAll(l.export(), `"prev_hash"`, `"was"`), audit.Fails, "chain_head mismatch"},
		"no head":                       {`{"entries":` + bare, audit.CannotTell, "no chain_head"},
		"no entries":                    {`{"entries":[]}`, audit.CannotTell, "no entries"},
	} {
		t.Run(name, func(t *testing.T) { expect(t, verifyLog(t, test.export, nil).Findings, test.want, test.says) })
	}
	if got := verifyLog(t, l.export(), nil); got.Entries != 10 || got.Refusals != 1 || got.Workspace != "w" || got.Head != l[9].Link() {
		t.Errorf("the summary is %+v", got)
	}
}

func TestLogThatCannotBeRead(t *testing.T) {
	export := story(t, signedProfiles).entries.export()
	if _, err := evidence.VerifyLog(t.Context(), strings.NewReader(export[:len(export)/2]), nil); err == nil {
		t.Error("half an export was read")
	}
	if _, err := evidence.VerifyLog(t.Context(), strings.NewReader(export), &audit.Anchor{}); err == nil {
		t.Error("an anchor with no key was taken")
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := evidence.VerifyLog(ctx, strings.NewReader(export), nil); !errors.Is(err, context.Canceled) {
		t.Errorf("after cancelling: %v", err)
	}
}

func TestLogAgainstCheckpoint(t *testing.T) {
	l := story(t, "").entries
	otherKey := l.anchor()
	otherKey.LogKey = proof.NewSigner(jwk.Generate().Key).Verifier()
	signed := func(text string) *audit.Anchor { return &audit.Anchor{Checkpoint: text, Trust: trust} }
	for name, test := range map[string]struct {
		log    entries
		anchor *audit.Anchor
		want   audit.Outcome
		says   string
	}{
		"the same log":          {l, l.anchor(), evidence.Holds, "signs the first 10"},
		"a longer log":          {l, l[:8].anchor(), evidence.Holds, "seq 8 to 9 came after the checkpoint"},
		"the last two lost":     {l[:8], l.anchor(), audit.Fails, "has been cut"},
		"the first two lost":    {l[2:].rebuilt(), l[:8].anchor(), audit.Fails, "checkpoint fails"},
		"rebuilt":               {story(t, "").entries, l.anchor(), audit.Fails, "was rebuilt"},
		"an altered time":       {l.with(9, func(e *log.Entry) { e.Arrived = e.Arrived.Add(time.Hour) }), l.anchor(), audit.Fails, "checkpoint fails"},
		"results taken out":     {l.stripped(), l.anchor(), audit.Fails, "checkpoint fails"},
		"another workspace's":   {l, signed(l.prove(0, logKey.Origin("x", false)).Checkpoint), audit.Fails, `of workspace "x"`},
		"an archive's":          {l, signed(l.prove(0, logKey.Origin("w", true)).Checkpoint), evidence.Holds, "did not witness"},
		"an altered checkpoint": {l[:8], signed(strings.Replace(l.anchor().Checkpoint, "\n10\n", "\n8\n", 1)), audit.Fails, "checkpoint fails"},
		"another key's":         {l, otherKey, audit.CannotTell, "another key"},
		"not a checkpoint":      {l, signed("{}"), audit.CannotTell, "malformed"},
	} {
		t.Run(name, func(t *testing.T) {
			expect(t, verifyLog(t, test.log.export(), test.anchor).Findings, test.want, test.says)
		})
	}
}

func TestWitness(t *testing.T) {
	l := story(t, "").entries
	url, key := witnesstest.Start(t, logKey.VerifierKey(), logKey.Origin("w", false))
	witness := must(proof.ParseWitness(key))
	anchor, inclusion := l.anchor(), l.proof(9)
	anchor.Witnesses = []proof.Witness{witness}
	expect(t, verifyLog(t, l.export(), anchor).Findings, audit.CannotTell, "not cosigned")
	expect(t, verifyLog(t, l[:8].export(), anchor).Findings, audit.Fails, "has been cut")
	expect(t, verify(t, evidence.FromProofs(anchor.Trust, inclusion), options{}, l[9]).Findings, audit.CannotTell, "not cosigned")

	anchor.Checkpoint += must(witness.Cosign(t.Context(), http.DefaultClient, url, anchor.Checkpoint, 0, nil))
	inclusion.Checkpoint = anchor.Checkpoint
	expect(t, verifyLog(t, l.export(), anchor).Findings, evidence.Holds, "cosigned it at")
	expect(t, verify(t, evidence.FromProofs(anchor.Trust, inclusion), options{}, l[9]).Findings, evidence.Holds, "cosigned it at")
}

func signingWith(key jwk.PrivateKey) func(*log.Entry) {
	return func(e *log.Entry) { e.Record = must(log.Sign(e.Record, key.ID, key.Key)) }
}

func TestLogSignatures(t *testing.T) {
	w := story(t, signedProfiles)
	old := w.keys[ann]
	w.rotate(ann)
	last := w.call(ann, "decide.approve", w.review("any_one_approves")).Seq
	l := w.entries
	if got := verifyLog(t, l.export(), nil); got.Outcome != evidence.Holds || got.Signatures != (audit.Signatures{Verified: 9}) {
		t.Errorf("a log with a rotation: %+v", got)
	}
	for says, change := range map[string]func(*log.Entry){
		"went out of force at seq 10": signingWith(old),
		"held no key":                 signingWith(w.keys[bob]),
		"not a signature of":          signingWith(jwk.PrivateKey{ID: w.keys[ann].ID, Key: old.Key}),
		"has no sig":                  func(e *log.Entry) { e.Record = rawjson.Without(e.Record, "sig") },
	} {
		for _, forged := range []entries{l.with(last, change), l.with(last, change).foreign()} {
			got := verifyLog(t, forged.export(), nil)
			expect(t, got.Findings, audit.Fails, says)
			if seq := got.Checks[2].Seq; seq == nil || *seq != last || got.Signatures.Bad != 1 {
				t.Errorf("%s: %+v", says, got)
			}
		}
	}

	w = newWorkspace(t, "")
	w.keys[bot] = jwk.Generate()
	w.review("any_one_approves")
	expect(t, verifyLog(t, w.entries.export(), nil).Findings, evidence.Holds, "2 unverified")
}

func BenchmarkVerifyLog(b *testing.B) {
	for _, settings := range []string{"", signedProfiles} {
		b.Run(fmt.Sprintf("signed=%t", settings != ""), func(b *testing.B) {
			w := newWorkspace(b, settings)
			for len(w.entries) < 10_000 {
				w.call(ann, "decide.approve", w.review("any_one_approves"))
			}
			export := []byte(w.entries.export())
			for b.Loop() {
				if report := must(evidence.VerifyLog(b.Context(), bytes.NewReader(export), nil)); report.Outcome != evidence.Holds {
					b.Fatal(report)
				}
			}
			b.ReportMetric(float64(b.N*len(w.entries))/b.Elapsed().Seconds(), "entries/s")
		})
	}
}
