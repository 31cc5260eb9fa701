package evidence_test

import (
	"crypto/rand"
	"strings"
	"testing"
	"time"

	cosignature "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"

	"github.com/chapd/chapd/evidence"
	"github.com/chapd/chapd/evidence/audit"
	"github.com/chapd/chapd/log/proof"
)

// cosigner returns a witness, and what gives its line for a signed checkpoint.
func cosigner(private, public string, err error) (proof.Witness, func(signed string) string) {
	signer := must(cosignature.NewSignerForCosignatureV1(must(private, err)))
	return must(proof.ParseWitness(public)), func(signed string) string {
		text, _, _ := strings.Cut(signed, "\n\n")
		_, line, _ := strings.Cut(string(must(note.Sign(&note.Note{Text: text + "\n"}, signer))), "\n\n")
		return line
	}
}

func TestWitnessQuorumAndARetiredKey(t *testing.T) {
	w := newWorkspaceAt(t, -48*time.Hour).withStory()
	l, signed := w.entries, w.entries.anchor().Checkpoint
	a, byA := cosigner(note.GenerateKey(rand.Reader, "a.example"))
	b, byB := cosigner(cosignature.GenerateMLDSAKey("b.example"))
	c, _ := cosigner(note.GenerateKey(rand.Reader, "c.example"))
	alsoA, byAlsoA := cosigner(cosignature.GenerateMLDSAKey("a.example"))
	all, other := []proof.Witness{a, b, c, alsoA}, l[:9].anchor().Checkpoint
	yesterday, tomorrow := time.Now().Add(-24*time.Hour), time.Now().Add(24*time.Hour)
	for name, test := range map[string]struct {
		trust audit.Trust
		lines string
		want  audit.Outcome
		says  string
	}{
		"two of three":           {audit.Trust{Witnesses: all, Quorum: 2}, byB(signed) + byA(signed), evidence.Holds, "b.example cosigned"},
		"all by default":         {audit.Trust{Witnesses: all[:3]}, byB(signed) + byA(signed), audit.CannotTell, "not cosigned by c.example"},
		"one twice":              {audit.Trust{Witnesses: all, Quorum: 2}, byA(signed) + byA(signed), audit.CannotTell, "1 of the 2"},
		"one with two keys":      {audit.Trust{Witnesses: all, Quorum: 2}, byA(signed) + byAlsoA(signed), audit.CannotTell, "1 of the 2"},
		"a false one beside":     {audit.Trust{Witnesses: all, Quorum: 1}, byA(signed) + byB(other), audit.Fails, "b.example does not verify"},
		"a key that is in force": {audit.Trust{Until: tomorrow}, "", evidence.Holds, "checkpoint holds"},
		"an entry after its end": {audit.Trust{Until: yesterday.Add(-48 * time.Hour)}, "", audit.Fails, "not trusted after"},
		"retired, no witness":    {audit.Trust{Until: yesterday}, "", audit.CannotTell, "show it to be older"},
		"cosigned too late":      {audit.Trust{Until: yesterday, Witnesses: all[:1]}, byA(signed), audit.CannotTell, "trust in the log key ended"},
		"cosigned in time":       {audit.Trust{Until: time.Now().Add(time.Minute), Witnesses: all[:1]}, byA(signed), evidence.Holds, "cosigned"},
	} {
		t.Run(name, func(t *testing.T) {
			test.trust.LogKey = trust.LogKey
			anchor, inclusion := &audit.Anchor{Checkpoint: signed + test.lines, Trust: test.trust}, l.proof(9)
			expect(t, verifyLog(t, l.export(), anchor).Findings, test.want, test.says)
			inclusion.Checkpoint = anchor.Checkpoint
			expect(t, verify(t, evidence.FromProofs(test.trust, inclusion), options{}, l[9]).Findings, test.want, "")
		})
	}

	// What a witness saw while the key was trusted still holds afterwards.
	anchor := &audit.Anchor{Checkpoint: signed + byA(signed), Trust: trust}
	anchor.Witnesses, anchor.Until = all[:1], time.Now()
	expect(t, verifyLog(t, l.export(), anchor).Findings, evidence.Holds, "a.example cosigned")

	anchor.Witnesses, anchor.Quorum = all, 4
	if _, err := evidence.VerifyLog(t.Context(), strings.NewReader(l.export()), anchor); err == nil {
		t.Error("a quorum of 4 was taken from three witnesses")
	}
}
