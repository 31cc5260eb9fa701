package acta

import (
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"filippo.io/mldsa"

	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/jwk"
)

var (
	key    = jwk.Generate()
	kid    = key.Public().IssuerID()
	pinned = Options{Keys: jwk.Set{key.Public()}}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func callNumber(i int) []byte { return fmt.Appendf(nil, `{"arguments":{"n":%d},"tool":"count"}`, i) }

func hashOf(receipt string) *log.Hash { return new(must(Text{JSON: []byte(receipt)}.Hash())) }

// chainOf returns n linked receipts.
func chainOf(n int, session string) []string {
	var receipts []string
	var head log.Hash
	for i := range n {
		d := Decision{Tool: "count", Allow: i%2 == 0, Policy: log.Digest(nil), Session: session, Call: callNumber(i)}
		receipt := must(issuer{kid, key.Key}.sign(d, head, 2))
		receipts, head = append(receipts, string(receipt)), log.Digest(receipt)
	}
	return receipts
}

func verify(t testing.TB, options Options, lines ...string) ([]Result, Summary) {
	t.Helper()
	var results []Result
	summary, err := Verify(t.Context(), Split("file", strings.NewReader(strings.Join(lines, "\n"))), options,
		func(r Result) error {
			results = append(results, r)
			return nil
		})
	if err != nil {
		t.Fatal(err)
	}
	return results, summary
}

// edit sets members, given as name and value in turn. An empty value removes one.
func edit(object string, changes ...string) string {
	out := []byte(object)
	for change := range slices.Chunk(changes, 2) {
		if out = rawjson.Without(out, change[0]); change[1] != "" {
			out = rawjson.With(out, change[0], []byte(change[1]))
		}
	}
	return string(must(log.JCS(out)))
}

func samplePayload(changes ...string) string {
	return edit(`{"type":"protectmcp:decision","tool_name":"t","decision":"allow","issued_at":"2026-03-01T00:00:00Z","issuer_id":"`+kid+`"}`, changes...)
}

func envelope(payload, algorithm string, signature []byte) string {
	return fmt.Sprintf(`{"payload":%s,"signature":{"alg":%q,"kid":%q,"sig":"%x"}}`, payload, algorithm, kid, signature)
}

func signed(changes ...string) string {
	payload := samplePayload(changes...)
	return envelope(payload, "EdDSA", ed25519.Sign(key.Key, []byte(payload)))
}

func flat() string {
	body := edit(`{"type":"decision_receipt","algorithm":"ed25519","kid":"` + key.ID +
		`","issued_at":"2026-03-01T00:00:00Z","payload":{"decision":"deny","tool":"t"}}`)
	return edit(body, "signature", fmt.Sprintf(`"%x"`, ed25519.Sign(key.Key, []byte(body))))
}

func TestOneReceipt(t *testing.T) {
	stranger, payload := jwk.Generate(), samplePayload()
	signature := ed25519.Sign(key.Key, []byte(payload))
	inHex := func(k jwk.PrivateKey) string { return `"` + hex.EncodeToString(k.Key[ed25519.SeedSize:]) + `"` }
	carrying := samplePayload("public_key", inHex(stranger))
	for _, c := range []struct{ name, receipt, trace, code string }{
		{"allow", signed(), "valid_accepted", ""},
		{"deny", signed("decision", `"deny"`), "valid_rejected", ""},
		{"fraction", strings.Replace(signed("amount", "99.5"), "99.5", "99.50", 1), "valid_accepted", ""},
		{"flat", flat(), "valid_rejected", ""},
		{"another type", signed("type", `"own:note"`, "decision", "", "tool_name", ""), "", ""},
		{"own key carried", signed("public_key", inHex(key), "verification_jwk",
			string(must(key.Public().MarshalJSON()))), "valid_accepted", ""},
		{"other key carried", signed("public_key", inHex(stranger)), "invalid", "embedded_key_rejected"},
		{"signed by the carried key", envelope(carrying, "EdDSA", ed25519.Sign(stranger.Key, []byte(carrying))),
			"invalid", "invalid_signature"},
		{"altered", strings.Replace(signed(), "allow", "deny", 1), "invalid", "invalid_signature"},
		{"flat altered", strings.Replace(flat(), "deny", "allow", 1), "invalid", "invalid_signature"},
		{"envelope signature on a flat receipt", edit(flat(), "payload", payload, "kid", `"`+kid+`"`, "signature",
			fmt.Sprintf(`"%x"`, signature)), "invalid", "invalid_signature"},
		{"uppercase signature", strings.Replace(signed(), fmt.Sprintf("%x", signature), fmt.Sprintf("%X", signature),
			1), "invalid", "invalid_signature"},
		{"wrong algorithm", envelope(payload, "ES256", signature), "invalid", "invalid_signature"},
		{"other issuer", signed("issuer_id", `"someone"`), "invalid", "issuer_mismatch"},
		{"no tool", signed("tool_name", ""), "invalid", "schema_violation"},
		{"tool is no string", signed("tool_name", "7"), "invalid", "schema_violation"},
		{"unknown decision", signed("decision", `"maybe"`), "invalid", "schema_violation"},
		{"no zone", signed("issued_at", `"2026-03-01T00:00:00"`), "invalid", "schema_violation"},
		{"uppercase hash name", signed("previousReceiptHash", `"SHA256:`+strings.Repeat("a", 64)+`"`), "invalid",
			"malformed_chain_link"},
		{"invalid outranks undecidable", signed("type", "", "previousReceiptHash", `""`), "invalid",
			"malformed_chain_link"},
		{"other hash", signed("previousReceiptHash", `"blake3:00"`), "unverified", "unsupported_chain_hash_algorithm"},
		{"algorithm none", envelope(payload, "none", signature), "unverified", "unsupported_algorithm"},
		{"unknown key", strings.ReplaceAll(signed(), kid, "other"), "unverified", "no_public_key"},
		{"no signature value", envelope(payload, "EdDSA", nil), "unverified", "missing_member"},
		{"no issuer", signed("issuer_id", ""), "unverified", "missing_member"},
		{"no time", signed("issued_at", ""), "unverified", "missing_member"},
		{"unsigned", payload, "unverified", "unknown_shape"},
		{"repeated member", `{"payload":{},` + signed()[1:], "unverified", "bad_json"},
		{"array", "[\n " + signed() + "\n]", "unverified", "bad_json"},
	} {
		results, summary := verify(t, pinned, c.receipt)
		if len(results) != 1 || strings.TrimPrefix(results[0].TraceOutcome, "receipt_") != c.trace ||
			results[0].Code != c.code || summary.Outcome != results[0].Outcome {
			t.Errorf("%s: %+v", c.name, results)
		}
	}
}

func TestOtherAlgorithms(t *testing.T) {
	payload := samplePayload()
	digest := sha256.Sum256([]byte(payload))
	curved, lattice := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), must(mldsa.GenerateKey(mldsa.MLDSA65()))
	r, s, _ := ecdsa.Sign(rand.Reader, curved, digest[:])
	for _, c := range []struct {
		public    any
		signature []byte
		want      Check
	}{
		{curved.Public(), append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...), Pass},
		{curved.Public(), must(ecdsa.SignASN1(rand.Reader, curved, digest[:])), failed},
		{lattice.Public(), must(lattice.Sign(nil, []byte(payload), nil)), Pass},
		{lattice.Public(), must(lattice.Sign(nil, []byte("other"), nil)), failed},
	} {
		key := jwk.Key{ID: kid, Public: c.public}
		if results, _ := verify(t, Options{Keys: jwk.Set{key}},
			envelope(payload, key.Algorithm(), c.signature)); results[0].Signature != c.want {
			t.Errorf("%s: %+v, want %s", key.Algorithm(), results[0], c.want)
		}
	}
}

func TestKeyWindow(t *testing.T) {
	issued := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		from, until time.Time
		status      string
	}{
		{status: "no_window"},
		{from: issued, status: "inside"},
		{until: issued, status: "outside"},
		{from: issued.Add(1), status: "outside"},
	} {
		results, _ := verify(t,
			Options{Keys: jwk.Set{{Public: key.Key.Public(), ValidFrom: c.from, ValidUntil: c.until}}}, signed())
		if r := results[0]; r.KeyStatus != c.status || (r.Outcome == Invalid) != (c.status == "outside") {
			t.Errorf("%v: %+v", c, r)
		}
	}
}

func TestPolicyAndSession(t *testing.T) {
	options := Options{Keys: pinned.Keys, PolicyDigest: bareHex(log.Digest(nil)), Session: "s"}
	results, _ := verify(t, options, chainOf(1, "s")[0], chainOf(1, "other")[0],
		signed("policy_digest", `"sha256:00"`, "session_id", `"s"`), signed())
	for i, want := range [][2]Check{{Pass, Pass}, {Pass, failed}, {failed, Pass}, {failed, failed}} {
		if r := results[i]; [2]Check{r.PolicyFreshness, r.SessionBinding} != want || (r.Outcome == Valid) != (i == 0) {
			t.Errorf("receipt %d: %+v, want %v", i, r, want)
		}
	}
}

func TestSequences(t *testing.T) {
	c, other := chainOf(4, "s"), chainOf(1, "other")
	unsigned := `{"type":"signing_failure"}`
	cite := func(receipt, id string) []log.Reference {
		return []log.Reference{{Rel: RelChain, ID: id, Digest: hashOf(receipt).String()}}
	}
	for _, test := range []struct {
		name    string
		options Options
		lines   []string
		chain   string
		outcome Outcome
		code    string
	}{
		{"whole", Options{Head: hashOf(c[3]), Call: callNumber(2), References: cite(c[2], kid)}, c,
			"n/a pass pass pass", Valid, ""},
		{"empty", Options{}, []string{"", " "}, "", undecidable, "no_receipts"},
		{"removed", Options{}, []string{c[0], c[2], c[3]}, "n/a fail pass", Invalid, "chain_break"},
		{"repeated", Options{}, []string{c[0], c[1], c[1]}, "n/a pass fail", Invalid, "chain_break"},
		{"altered", Options{}, []string{c[0], strings.Replace(c[1], "deny", "allow", 1), c[2]}, "n/a n/a fail", Invalid,
			"invalid_signature"},
		{"torn line", Options{}, []string{c[0], c[1][:80], c[2], c[3]}, "n/a n/a n/a pass", undecidable, "bad_json"},
		{"torn first line", Options{}, []string{c[0][:11], c[1], c[2]}, "n/a n/a pass", undecidable, "bad_json"},
		{"stray lines", Options{}, []string{c[0], "oops", "oops", "{}", c[1]}, "n/a n/a n/a n/a pass", undecidable,
			"bad_json"},
		{"huge line", Options{}, []string{c[0], strings.Repeat(" ", 2*maxSize) + c[1], c[1]}, "n/a n/a pass",
			undecidable, "bad_json"},
		{"link to an unsigned line", Options{}, []string{unsigned, signed("previousReceiptHash",
			`"`+log.Digest([]byte(unsigned)).String()+`"`)}, "n/a pass", undecidable, "unknown_shape"},
		{"indented among lines", Options{}, []string{c[0] + "\r", "\r", strings.ReplaceAll(c[1], `{"`, "{\r\n\t\""), "",
			c[2]}, "n/a pass pass", Valid, ""},
		{"from the middle", Options{}, c[2:], "n/a pass", Valid, ""},
		{"after previous", Options{Previous: hashOf(c[1]), References: cite(c[3], kid)}, c[2:], "pass pass", Valid, ""},
		{"not after previous", Options{Previous: hashOf(c[0])}, c[2:], "fail pass", Invalid, "chain_break"},
		{"start after previous", Options{Previous: hashOf(c[0])}, other, "fail", Invalid, "chain_break"},
		{"two chains", Options{}, []string{c[0], other[0]}, "n/a n/a", Valid, ""},
		{"head cut", Options{Head: hashOf(c[3])}, c[:3], "n/a pass pass", Invalid, "head_mismatch"},
		{"head passed", Options{Head: hashOf(c[0])}, c[:2], "n/a pass", Invalid, "head_mismatch"},
		{"head of one chain of two", Options{Head: hashOf(c[0])}, []string{other[0], c[0]}, "n/a n/a", Invalid,
			"head_mismatch"},
		{"head of a chain that lacks its start", Options{Head: hashOf(c[3])}, c[1:], "n/a pass pass", undecidable,
			"head_mismatch"},
		{"head after previous", Options{Head: hashOf(c[3]), Previous: hashOf(c[0])}, c[1:], "pass pass pass", Valid,
			""},
		{"head of nothing", Options{Head: hashOf(c[0])}, nil, "", Invalid, "head_mismatch"},
		{"other call", Options{Call: callNumber(9)}, c[:1], "n/a", Invalid, "call_not_found"},
		{"call that is not the cited one", Options{Call: callNumber(1), References: cite(c[2], kid)}, c,
			"n/a pass pass pass", Invalid, "call_not_found"},
		{"cited head cut", Options{References: slices.Concat(cite(c[0], kid), cite(c[2], kid))}, c[:2], "n/a pass",
			Invalid, "record_mismatch"},
		{"cited under another issuer", Options{References: cite(c[0], "other")}, c[:1], "n/a", Invalid,
			"record_mismatch"},
		{"cited chain lacks its start", Options{References: cite(c[2], kid)}, c[1:3], "n/a pass", undecidable,
			"record_mismatch"},
		{"cited with no digest", Options{References: []log.Reference{{Rel: RelChain, ID: kid}}}, c[:1], "n/a",
			undecidable, "record_mismatch"},
	} {
		test.options.Keys = pinned.Keys
		results, summary := verify(t, test.options, test.lines...)
		var chain []string
		for _, r := range results {
			chain = append(chain, string(r.Chain))
		}
		if got := strings.Join(chain, " "); got != test.chain || summary.Outcome != test.outcome ||
			summary.Code != test.code {
			t.Errorf("%s: chain %q, summary %+v", test.name, got, summary)
		}
	}
}

func TestChecksOfTheSequenceNeedGoodReceipts(t *testing.T) {
	c := chainOf(4, "s")
	options := Options{Keys: pinned.Keys, Head: hashOf(c[3]), Call: callNumber(2),
		References: []log.Reference{{ID: kid, Digest: hashOf(c[2]).String()}}}
	if _, s := verify(t, options, c[0], c[2], c[3]); s.Head != failed || s.Call != failed || s.Record != failed {
		t.Errorf("a broken chain: %+v", s)
	}
	options.Keys = nil
	if _, s := verify(t, options, c...); s.Outcome != undecidable || s.Call != notApplicable ||
		s.Record != notApplicable {
		t.Errorf("no key: %+v", s)
	}
}

func TestOrderAcrossBatches(t *testing.T) {
	c := chainOf(10*batchTexts+1, "s")
	results, summary := verify(t, Options{Keys: pinned.Keys, Call: callNumber(300)}, c...)
	for i, r := range results {
		if r.Line != i+1 || r.ForCall != (i == 300) {
			t.Fatalf("result %d: %+v", i, r)
		}
	}
	want := Evidence{"acta/decision-receipt-chain", bareHex(*hashOf(c[len(c)-1])), len(c), kid}
	if summary.Valid != len(c) || *summary.Evidence != want {
		t.Errorf("summary = %+v, evidence = %+v", summary, summary.Evidence)
	}
}

func TestStopping(t *testing.T) {
	failure, ignore := errors.New("failure"), func(Result) error { return nil }
	broken := io.MultiReader(strings.NewReader(signed()+"\n{\n"), iotest.ErrReader(failure))
	if s, err := Verify(t.Context(), Split("", broken), pinned, ignore); !errors.Is(err, failure) || s.Valid != 1 ||
		s.Outcome != undecidable {
		t.Errorf("a failed read: %+v, %v", s, err)
	}
	endless := func(yield func(Text, error) bool) {
		for yield(Text{JSON: []byte("{}")}, nil) {
		}
	}
	if _, err := Verify(t.Context(), endless, pinned, func(Result) error { return failure }); !errors.Is(err, failure) {
		t.Errorf("a failed visit: %v", err)
	}
	silent, writer := io.Pipe()
	defer writer.Close()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = io.WriteString(writer, "\n") // returns once Verify is reading
		cancel()
	}()
	if s, err := Verify(ctx, Split("", silent), pinned, ignore); !errors.Is(err, context.Canceled) ||
		s.Outcome == Valid {
		t.Errorf("cancelled: %+v, %v", s, err)
	}
}

func FuzzVerify(f *testing.F) {
	f.Add(signed() + "\n" + flat() + "\n{\n}")
	f.Fuzz(func(t *testing.T, input string) {
		results, _ := verify(t, pinned, input)
		for _, r := range results {
			if r.Outcome == Valid && (r.Signature != Pass || r.Tool != "t") {
				t.Fatalf("accepted %+v", r)
			}
		}
	})
}

func BenchmarkVerify(b *testing.B) {
	input := strings.Join(chainOf(b.N, "s"), "\n")
	b.ResetTimer()
	summary, err := Verify(b.Context(), Split("", strings.NewReader(input)), pinned, func(Result) error { return nil })
	if err != nil || summary.Valid != b.N {
		b.Fatal(summary, err)
	}
}
