package acta

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/jwk"
)

// An examined text has had every check that needs no other receipt.
type examined struct {
	Result
	// isJSON texts have a hash. Only isReceipt ones have a link.
	isJSON, isReceipt bool
	hash              log.Hash
	link              link
}

// An examiner is safe for concurrent use.
type examiner struct {
	Options
	callHash log.Hash
}

func (x examiner) examine(t Text) examined {
	e := examined{Result: Result{
		File: t.File, Line: t.Line, Verdict: Verdict{Outcome: Valid},
		Signature: notApplicable, Chain: notApplicable, PolicyFreshness: notApplicable, SessionBinding: notApplicable,
	}}
	canonical, err := t.canonical()
	if err != nil {
		e.cannotTell("bad_json", "%v", err)
		return e
	}
	e.isJSON, e.hash = true, log.Digest(canonical)
	r, err := parse(canonical)
	if err != nil {
		e.cannotTell("unknown_shape", "%v", err)
		return e
	}
	e.isReceipt, e.link = true, parseLink(r.claim("previousReceiptHash"))
	e.KeyID, e.IssuedAt, e.Tool, e.Decision = r.keyID, r.text("issued_at"), r.text("tool_name"), r.text("decision")
	if e.Tool == "" && r.flat {
		e.Tool = r.text("tool")
	}

	var key jwk.Key
	key, e.Signature = x.checkSignature(&e.Verdict, r)
	if e.Signature == failed {
		return e // nobody stands behind its claims
	}
	issued, dated := checkPayload(&e.Verdict, r)
	if e.Signature == Pass && dated {
		e.KeyStatus = checkWindow(&e.Verdict, key, issued)
	}
	e.PolicyFreshness = x.checkPolicy(&e.Verdict, r)
	e.SessionBinding = x.checkSession(&e.Verdict, r)
	e.ForCall = x.isForCall(r)
	return e
}

func (x examiner) checkSignature(v *Verdict, r receipt) (jwk.Key, Check) {
	issuer := r.claim("issuer_id")
	key, pinned := x.Keys.Find(r.keyID)
	signature, err := hex.DecodeString(r.sig)
	switch {
	case r.algorithm == "" || r.keyID == "" || r.sig == "":
		return key, v.cannotTell("missing_member", "the signature lacks its algorithm, its key id or its value")
	case issuer != nil && rawjson.String(issuer) != r.keyID:
		return key, v.fail("issuer_mismatch", "issuer_id is %.100s, but the signature's kid is %.100q", issuer, r.keyID)
	case !slices.Contains([]string{"EdDSA", "ES256", "ML-DSA-65"}, r.algorithm):
		return key, v.cannotTell("unsupported_algorithm", "the algorithm %.40q is not EdDSA, ES256 or ML-DSA-65",
			r.algorithm)
	case err != nil || r.sig != strings.ToLower(r.sig):
		return key, v.fail("invalid_signature", "the signature is not lowercase hex")
	case !pinned:
		return key, v.cannotTell("no_public_key", "no pinned key has the kid %.100q", r.keyID)
	case key.Algorithm() != r.algorithm:
		return key, v.fail("invalid_signature", "the receipt names %s, but the pinned key is for %s",
			r.algorithm, key.Algorithm())
	case !key.Verify(r.signed(), signature):
		return key, v.fail("invalid_signature",
			"the signature does not hold: the receipt was altered, or signed by another key")
	case carriesOtherKey(r, key):
		return key, v.fail("embedded_key_rejected", "the receipt carries a key that is not the pinned one")
	case issuer == nil && !r.flat:
		return key, v.cannotTell("missing_member", "the payload has no issuer_id")
	}
	if !r.flat {
		for name := range rawjson.Members(r.whole) {
			if string(name) != "payload" && string(name) != "signature" {
				v.warn("the signature covers only the payload, not %.40q", name)
				break
			}
		}
	}
	return key, Pass
}

func carriesOtherKey(r receipt, pinned jwk.Key) bool {
	for _, object := range [][]byte{r.whole, r.payload, rawjson.Get(r.whole, "signature")} {
		for name, value := range rawjson.Members(object) {
			switch string(name) {
			case "public_key", "verification_key", "verification_jwk":
				if string(value) != "null" && !isKey(value, pinned) {
					return true
				}
			}
		}
	}
	return false
}

// isKey reports whether value is key: as a JWK, or its bytes in hex or base64url.
func isKey(value []byte, key jwk.Key) bool {
	if isObject(value) {
		carried, err := jwk.Parse(value)
		return err == nil && carried.Thumbprint() == key.Thumbprint()
	}
	var raw []byte
	switch public := key.Public.(type) {
	case ed25519.PublicKey:
		raw = public
	case interface{ Bytes() []byte }:
		raw = public.Bytes()
	case interface{ Bytes() ([]byte, error) }:
		raw, _ = public.Bytes() // it has just verified a signature
	}
	text := rawjson.String(value)
	return strings.EqualFold(text, hex.EncodeToString(raw)) || text == base64.RawURLEncoding.EncodeToString(raw)
}

const decisionType = "protectmcp:decision"

// A requirement is a member that a type of payload must have. Unless it may be
// of any type, it is a string, and one of values if there are any.
type requirement struct {
	name    string
	values  []string
	anyType bool
}

func oneOf(name string, values ...string) requirement { return requirement{name: name, values: values} }

// requirements holds the types that the draft defines. Others are legal.
var requirements = map[string][]requirement{
	decisionType: {{name: "tool_name"}, oneOf("decision", "allow", "deny", "rate_limit", "require_approval")},
	"protectmcp:restraint": {{name: "agent_id"}, {name: "agent_manifest_version", anyType: true}, {name: "tool_name"},
		oneOf("decision", "allow", "deny")},
	"protectmcp:lifecycle": {oneOf("lifecycle_event", "subagent_start", "subagent_stop", "session_start", "session_end",
		"task_created", "task_completed", "teammate_idle", "config_change")},
	"scopeblind:spending_authority": {{name: "amount", anyType: true}, {name: "currency"},
		oneOf("decision", "allow", "deny")},
	"blindllm:arena-battle": {{name: "battle_id"}, {name: "lane_id"},
		{name: "agent_a", anyType: true}, {name: "agent_b", anyType: true}, oneOf("winner", "A", "B", "tie")},
}

// checkPayload returns when the receipt was issued, if it says.
func checkPayload(v *Verdict, r receipt) (issued time.Time, dated bool) {
	kind := r.text("type")
	if kind == "" {
		v.cannotTell("missing_member", "the receipt has no type")
	}
	for _, required := range requirements[kind] {
		switch value := r.claim(required.name); {
		case value == nil || string(value) == "null":
			v.fail("schema_violation", "a %s receipt needs %s", kind, required.name)
		case !required.anyType && !isString(value):
			v.fail("schema_violation", "%s is %.40s, not a string", required.name, value)
		case required.values != nil && !slices.Contains(required.values, rawjson.String(value)):
			v.fail("schema_violation", "%s is %.40s, not one of %s",
				required.name, value, strings.Join(required.values, ", "))
		}
	}
	value := r.claim("issued_at")
	issued, err := time.Parse(time.RFC3339, strings.ToUpper(rawjson.String(value)))
	if value == nil {
		v.cannotTell("missing_member", "the receipt has no issued_at")
	} else if err != nil {
		v.fail("schema_violation", "issued_at is %.60s, not an RFC 3339 time with a zone", value)
	}
	return issued, err == nil
}

func checkWindow(v *Verdict, key jwk.Key, issued time.Time) (status string) {
	switch {
	case key.ValidFrom.IsZero() && key.ValidUntil.IsZero():
		return "no_window"
	case key.ValidAt(issued):
		return "inside"
	}
	v.fail("key_outside_validity_window", "issued at %s, outside the pinned key's validity window",
		log.FormatTime(issued))
	return "outside"
}

func (x examiner) checkPolicy(v *Verdict, r receipt) Check {
	if x.PolicyDigest == "" {
		return notApplicable
	}
	switch digest := r.text("policy_digest"); {
	case digest == "":
		return v.fail("stale_policy", "the receipt names no policy")
	case strings.TrimPrefix(digest, "sha256:") != strings.TrimPrefix(x.PolicyDigest, "sha256:"):
		return v.fail("stale_policy", "decided under the policy %.100q, not %.100q", digest, x.PolicyDigest)
	}
	return Pass
}

func (x examiner) checkSession(v *Verdict, r receipt) Check {
	if x.Session == "" {
		return notApplicable
	}
	switch session := r.text("session_id"); {
	case session == "":
		return v.fail("session_mismatch", "the receipt names no session")
	case session != x.Session:
		return v.fail("session_mismatch", "issued for the session %.100q, not %.100q", session, x.Session)
	}
	return Pass
}

func (x examiner) isForCall(r receipt) bool {
	if x.Call == nil {
		return false
	}
	digest := r.claim("payload_digest")
	hash, err := ParseHash(text(digest, "hash"))
	return err == nil && hash == x.callHash && string(rawjson.Get(digest, "size")) == strconv.Itoa(len(x.Call))
}
