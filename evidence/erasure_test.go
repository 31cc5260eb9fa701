package evidence_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/evidence"
	"github.com/chapd/chapd/evidence/audit"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/jwk"
)

const (
	erasable = `"erasable":true`
	lessEdit = `,"rationale":"Less.","diff":[{"op":"replace","path":"/amount","value":900}]`
)

// erase does what the store does with an audit.redact. Ann is the admin.
func (w *workspace) erase(task string) {
	w.t.Helper()
	e := w.call(ann, "audit.redact", task+`,"reason":"Asked to."`)
	for _, seq := range rules.ErasureOf(e).Seqs {
		w.entries[seq].Openings = nil
	}
}

// signing makes Ann the admin, and from then on requires signatures.
func (w *workspace) signing() *workspace {
	w.call(chap.Operator, "workspace.set_role", `"uri":"human:ann","role":"admin"`)
	w.call(ann, "workspace.set_profiles", signedProfiles)
	w.keys = w.joinedWith
	return w
}

func TestSealedContentAndItsErasure(t *testing.T) {
	w := newWorkspace(t, erasable).withPolicy().signing()
	task := w.task(bot)
	w.request(bot, task, `"to":null`)
	request := int64(len(w.entries) - 1)
	w.call(bot, "decide.approve", task+`,"comment":"Mine."`)
	w.call(ann, "decide.approve", task+`,"comment":"Fine."`)
	last := w.call(bob, "decide.approve", task+`,"comment":"Good."`)
	w.claim(task)
	pinned := options{Action: []byte(draft), ApproverKeys: jwk.Set{w.keys[bob].Public()}}

	l := slices.Clone(w.entries)
	expect(t, verifyLog(t, l.export(), l.anchor()).Findings, evidence.Holds, "keeps no content of a refused call")
	for _, source := range []evidence.Source{l.source(), evidence.FromProofs(trust, l.proof(last.Seq))} {
		expect(t, verify(t, source, pinned, last).Findings, evidence.Holds, `: "Good."`)
	}
	altered := l.with(request, func(e *log.Entry) { e.Openings = bytes.Replace(e.Openings, []byte("1250"), []byte("1251"), 1) })
	expect(t, verifyLog(t, altered.export(), nil).Findings, audit.Fails, "an opening was altered")
	for _, seq := range []int64{request, last.Seq} {
		missing := l.with(seq, func(e *log.Entry) { e.Openings = nil })
		expect(t, verifyLog(t, missing.export(), nil).Findings, audit.Fails, "holds no erasure of it")
		expect(t, verify(t, missing.source(), options{}, last).Findings, audit.Fails, "holds no erasure of it")
	}

	w.erase(task)
	report := verifyLog(t, w.entries.export(), l.anchor())
	expect(t, report.Findings, evidence.Holds, fmt.Sprintf("what 4 erased entries held (seq %d, %d,", request-1, request))
	if report.Erased != 4 || report.Signatures.Erased != 5 {
		t.Errorf("the report counts %d erased, and the signatures %+v", report.Erased, report.Signatures)
	}
	got := verify(t, w.entries.source(), options{Action: []byte(draft)}, last)
	wantApprovers(t, got, ann, bob)
	expect(t, got.Findings, evidence.Holds, "its digest and those rules are the operator's word")
	expect(t, verify(t, w.entries.source(), options{Action: []byte("1")}, last).Findings, audit.Fails, "action fails")
	expect(t, verify(t, w.entries.source(), pinned, last).Findings, audit.CannotTell, "content that has been erased")
}

func TestAnErasureVoidsAnApprovalThatWasNotClaimed(t *testing.T) {
	w := newWorkspace(t, erasable).signing()
	task := w.review("any_one_approves")
	edit := w.call(ann, "decide.override", task+lessEdit)
	w.erase(task)
	got := verify(t, w.entries.source(), options{AcceptOverride: true, Action: []byte(`{"amount":900,"rate":0.175}`)}, edit)
	expect(t, got.Findings, audit.Fails, "erasure fails")
	expect(t, got.Findings, audit.Fails, "action holds")
}

// A call that is never sealed must not escape the check of its signature by looking erased.
func TestAFalseSignatureCannotPassForErased(t *testing.T) {
	w := newWorkspace(t, erasable).signing()
	seq := w.call(bob, "participant.leave", fmt.Sprintf(`"ts":%q`, log.FormatTime(time.Now()))).Seq
	forged := w.entries.with(seq, replacing(`"workspace":"w"`, `"workspace":"w","x":{"$sealed":"`+draftDigest.String()+`"}`))
	expect(t, verifyLog(t, forged.export(), nil).Findings, audit.Fails, "signatures fails")
}

func TestAPasskeySignsAVote(t *testing.T) {
	encode := base64.RawURLEncoding.EncodeToString
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	point := must(key.PublicKey.Bytes())
	passkey := fmt.Sprintf(`{"kty":"EC","crv":"P-256","kid":"p","x":%q,"y":%q,`+
		`"webauthn":{"rp_id":"desk.example","origins":["https://desk.example"]}}`, encode(point[1:33]), encode(point[33:]))
	w := newWorkspace(t, erasable).signing()
	w.call(bob, "participant.add_key", `"jwk":`+passkey)

	call := must(log.Canonical(fmt.Appendf(nil, `{"jsonrpc":"2.0","id":1,"method":"decide.approve","params":`+
		`{"workspace":"w","from":"human:bob","comment":"Fine.",%s}}`, w.review("any_one_approves"))))
	challenge, rpHash := sha256.Sum256(call), sha256.Sum256([]byte("desk.example"))
	client := fmt.Appendf(nil, `{"type":"webauthn.get","challenge":%q,"origin":"https://desk.example"}`, encode(challenge[:]))
	data, clientHash := append(rpHash[:], 0x05, 0, 0, 0, 0), sha256.Sum256(client)
	digest := sha256.Sum256(slices.Concat(data, clientHash[:]))
	sig := "webauthn:p:" + encode(data) + "." + encode(client) + "." + encode(must(ecdsa.SignASN1(rand.Reader, key, digest[:])))
	vote := w.apply(must(rules.Admit(rawjson.With(call, "sig", rawjson.Quote(sig)))))

	l, pinned := w.entries, options{ApproverKeys: must(jwk.ParseSet(must(must(jwk.Parse([]byte(passkey))).MarshalJSON())))}
	expect(t, verify(t, l.source(), options{}, vote).Findings, evidence.Holds, "signed by key")
	expect(t, verify(t, l.source(), pinned, vote).Findings, evidence.Holds, "signed by pinned key")
	expect(t, verify(t, evidence.FromProofs(trust, l.proof(vote.Seq)), pinned, vote).Findings, evidence.Holds, "signed by pinned key")
	forged := l.with(vote.Seq, replacing(`"id":1`, `"id":2`))
	expect(t, verifyLog(t, forged.export(), nil).Findings, audit.Fails, "not a signature of this call")
}
