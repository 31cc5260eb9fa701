package acta

import (
	"encoding/hex"
	"fmt"

	"github.com/chapd/chapd/log"
)

// A Check is the result of one test.
type Check string

// The results of a test. It is notApplicable if it was not asked for, or could
// not be made.
const (
	Pass          Check = "pass"
	failed        Check = "fail"
	notApplicable Check = "n/a"
)

// An Outcome says whether evidence holds. A signed denial is Valid.
type Outcome string

// The outcomes. An invalid receipt outranks an undecidable one.
const (
	Valid       Outcome = "valid"
	Invalid     Outcome = "invalid"
	undecidable Outcome = "undecidable"
)

// A Verdict is an outcome with its reasons.
type Verdict struct {
	Outcome Outcome `json:"outcome"`
	// Code names the first problem that has the verdict's outcome.
	Code     string   `json:"code,omitempty"`
	Problems []string `json:"problems,omitempty"`
	// Warnings leave the outcome as it is.
	Warnings []string `json:"warnings,omitempty"`
}

func (v *Verdict) lower(outcome Outcome, code string) {
	if v.Outcome != outcome && v.Outcome != Invalid && outcome != Valid {
		v.Outcome, v.Code = outcome, code
	}
}

func (v *Verdict) fail(code, format string, args ...any) Check {
	v.lower(Invalid, code)
	v.Problems = append(v.Problems, fmt.Sprintf(format, args...))
	return failed
}

func (v *Verdict) cannotTell(code, format string, args ...any) Check {
	v.lower(undecidable, code)
	v.Problems = append(v.Problems, fmt.Sprintf(format, args...))
	return notApplicable
}

func (v *Verdict) warn(format string, args ...any) {
	v.Warnings = append(v.Warnings, fmt.Sprintf(format, args...))
}

// A Result is what was found about one receipt. Its strings are the receipt's
// own claims, and are not safe to print as they are.
type Result struct {
	File string `json:"file"`
	Line int    `json:"line"`

	Signature       Check `json:"signature"`
	Chain           Check `json:"chain"`
	PolicyFreshness Check `json:"policy_freshness"`
	SessionBinding  Check `json:"session_binding"`
	Verdict
	// TraceOutcome is the outcome in the terms of TRACE's action receipts. It is
	// empty for a valid receipt that records no decision.
	TraceOutcome string `json:"trace_outcome,omitempty"`
	// KeyStatus places the receipt against its key's validity window: "inside",
	// "outside" or "no_window". It is empty unless the signature holds.
	KeyStatus string `json:"key_status,omitempty"`

	KeyID    string `json:"kid,omitempty"`
	IssuedAt string `json:"issued_at,omitempty"`
	Tool     string `json:"tool_name,omitempty"`
	Decision string `json:"decision,omitempty"`
	// ForCall reports that the receipt holds the digest of [Options.Call].
	ForCall bool `json:"for_call,omitzero"`
}

func (r *Result) traceOutcome() string {
	switch {
	case r.Outcome == Invalid:
		return "receipt_invalid"
	case r.Outcome == undecidable:
		return "receipt_unverified"
	case r.Decision == "allow":
		return "receipt_valid_accepted"
	case r.Decision == "deny" || r.Decision == "rate_limit" || r.Decision == "require_approval":
		return "receipt_valid_rejected"
	}
	return ""
}

// A Summary is what was found about a whole sequence. Its outcome covers every
// receipt; its problems are only those of the sequence.
type Summary struct {
	Verdict
	Receipts    int `json:"receipts"`
	Valid       int `json:"valid"`
	Invalid     int `json:"invalid"`
	Undecidable int `json:"undecidable"`
	Chains      int `json:"chains"`
	ChainBreaks int `json:"chain_breaks"`
	// Head, Call and Record are the checks of [Options.Head], [Options.Call] and
	// [Options.References].
	Head   Check `json:"head"`
	Call   Check `json:"call"`
	Record Check `json:"record"`
	// Evidence describes the last chain of the sequence, if there is one.
	*Evidence
}

// Evidence is the entry by which TRACE's cross-walk describes a chain.
type Evidence struct {
	Type string `json:"evidence_type"`
	// ChainHead is the hash of the last receipt, in bare hex.
	ChainHead    string `json:"chain_head"`
	ReceiptCount int    `json:"receipt_count"`
	IssuerKeyID  string `json:"issuer_key_id"`
}

func bareHex(hash log.Hash) string { return hex.EncodeToString(hash[:]) }
