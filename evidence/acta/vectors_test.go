package acta

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/internal/testkit/fixture"
	"github.com/chapd/chapd/log/jwk"
)

// A vector names files in one folder of public test data.
type vector struct {
	folder, keys, previous, policy, session string
	files                                   []string
}

var exitStatus = map[Outcome]int{Valid: 0, Invalid: 1, undecidable: 2}

// run checks a vector with the library and with the command, which must agree,
// and returns the last result and the summary.
func (v vector) run(t *testing.T) (Result, Summary) {
	t.Helper()
	options := Options{PolicyDigest: v.policy, Session: v.session}
	args := []string{"verify", "receipts", "--json"}
	if v.policy != "" {
		args = append(args, "--policy-digest", v.policy, "--session", v.session)
	}
	if v.keys != "" {
		options.Keys = must(jwk.ParseSet(fixture.Read(t, v.folder, v.keys)))
		args = append(args, "--key", fixture.Path(t, v.folder, v.keys))
	}
	if v.previous != "" {
		options.Previous = hashOf(string(fixture.Read(t, v.folder, v.previous)))
		args = append(args, "--previous", fixture.Path(t, v.folder, v.previous))
	}
	var texts []string
	for _, file := range v.files {
		texts, args = append(texts, string(fixture.Read(t, v.folder, file))),
			append(args, fixture.Path(t, v.folder, file))
	}
	results, summary := verify(t, options, texts...)
	last := results[len(results)-1]

	ran := chapdtest.Run(t, "", args...)
	lines := strings.Split(strings.TrimSpace(ran.Stdout), "\n")
	if len(lines) != len(v.files)+1 || ran.Status != exitStatus[summary.Outcome] {
		t.Fatalf("%v: the command gave %+v, the library %+v", v, ran, summary)
	}
	var printed Result
	decode(t, []byte(lines[len(v.files)-1]), &printed)
	printed.File, printed.Line = last.File, last.Line
	if got, want := must(json.Marshal(printed)), must(json.Marshal(last)); string(got) != string(want) {
		t.Errorf("%v: the command gave %s, the library %s", v, got, want)
	}
	return last, summary
}

func decode(t *testing.T, text []byte, into any) {
	t.Helper()
	if err := json.Unmarshal(text, into); err != nil {
		t.Fatal(err)
	}
}

func TestTraceVectors(t *testing.T) {
	var expected struct {
		Policy  string `json:"current_policy_digest"`
		Session string `json:"expected_session_id"`
		Chain   map[string]string
		Results map[string]Result
	}
	decode(t, fixture.Read(t, "acta", "expected.json"), &expected)
	checks := func(r Result) [4]Check { return [4]Check{r.Signature, r.Chain, r.PolicyFreshness, r.SessionBinding} }
	for file, want := range expected.Results {
		got, _ := vector{"acta", "signer-public-key.txt", expected.Chain[file], expected.Policy, expected.Session,
			[]string{file}}.run(t)
		if checks(got) != checks(want) || (got.Outcome == Valid) != strings.Contains(file, "-valid-") {
			t.Errorf("%s: %+v, want %v", file, got, checks(want))
		}
	}
	_, summary := vector{folder: "acta", keys: "signer-public-key.txt",
		files: []string{"01-valid-accepted.json", "02-valid-denied.json"}}.run(t)
	want := Evidence{"acta/decision-receipt-chain", "ddf7efb089f7504bbe880a623976b34be04b0bd4a991cdec12288841030229e4",
		2, "sb:issuer:QUGuJV1P6e6c"}
	if len(expected.Results) == 0 || *summary.Evidence != want {
		t.Errorf("%d cases, evidence %+v", len(expected.Results), summary.Evidence)
	}
}

func TestLinkAndWindowVectors(t *testing.T) {
	for _, folder := range []string{"acta-chain-link", "acta-key-window"} {
		var expected struct {
			Cases []struct {
				JWKS, File, Previous, Code string
				Sequence                   []string
				Outcome                    Outcome
				Exit, Chains               int
				Warn                       bool
				Breaks                     int    `json:"chain_breaks"`
				KeyStatus                  string `json:"key_status"`
			}
		}
		if decode(t, fixture.Read(t, folder, "cases.json"), &expected); len(expected.Cases) == 0 {
			t.Fatalf("%s has no cases", folder)
		}
		for _, c := range expected.Cases {
			v := vector{folder: folder, keys: c.JWKS, previous: c.Previous, files: c.Sequence}
			if c.File != "" {
				v.files = []string{c.File}
			}
			got, summary := v.run(t)
			if got.Outcome != c.Outcome || got.Code != c.Code || exitStatus[summary.Outcome] != c.Exit ||
				c.Warn && got.Warnings == nil || c.KeyStatus != "" && got.KeyStatus != c.KeyStatus ||
				c.Sequence != nil && (summary.Chains != c.Chains || summary.ChainBreaks != c.Breaks) {
				t.Errorf("%+v: %+v, %+v", c, got, summary)
			}
		}
	}
}

func TestFlatVectors(t *testing.T) {
	for _, name := range []string{"2-external-verification", "3-state-drift", "4-portability"} {
		got, _ := vector{folder: "acta-aps-flat", keys: "jwks.json",
			files: []string{filepath.Join(name, "receipt.json")}}.run(t)
		if got.TraceOutcome != "receipt_valid_accepted" || !strings.HasPrefix(got.Tool, "http.") {
			t.Errorf("%s: %+v", name, got)
		}
	}
}
