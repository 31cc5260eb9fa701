package rpc_test

import (
	"crypto/sha256"
	"encoding/json" // the server has no use of it
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
)

// This file follows RFC 8785 and docs/formats.md, and shares no code with the server.

var shortEscapes = map[rune]string{'"': `\"`, '\\': `\\`, '\b': `\b`, '\f': `\f`, '\n': `\n`, '\r': `\r`, '\t': `\t`}

func canonical(value any) string {
	var parts []string
	switch v := value.(type) {
	case map[string]any:
		byUTF16 := func(a, b string) int { return slices.Compare(utf16.Encode([]rune(a)), utf16.Encode([]rune(b))) }
		for _, key := range slices.SortedFunc(maps.Keys(v), byUTF16) {
			parts = append(parts, canonical(key)+":"+canonical(v[key]))
		}
		return "{" + strings.Join(parts, ",") + "}"
	case []any:
		for _, item := range v {
			parts = append(parts, canonical(item))
		}
		return "[" + strings.Join(parts, ",") + "]"
	case string:
		for _, r := range v {
			switch escape, short := shortEscapes[r]; {
			case short:
				parts = append(parts, escape)
			case r < ' ':
				parts = append(parts, fmt.Sprintf(`\u%04x`, r))
			default:
				parts = append(parts, string(r))
			}
		}
		return `"` + strings.Join(parts, "") + `"`
	case float64:
		return fmt.Sprintf("%.0f", v)
	case nil:
		return "null"
	}
	return fmt.Sprint(value)
}

func digestOf(text string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text))) }

// replay returns the canonical record of each entry, or the first break.
func replay(export string) (records []string, _ error) {
	var log struct {
		ChainHead string `json:"chain_head"`
		Entries   []struct {
			Seq                        int
			Arrived                    string
			Envelope, Request, Outcome any
			PrevHash                   string `json:"prev_hash"`
		}
	}
	if err := json.Unmarshal([]byte(export), &log); err != nil {
		return nil, err
	}
	head, arrived := "sha256:"+strings.Repeat("0", 64), ""
	for seq, e := range log.Entries {
		if e.Seq != seq || e.PrevHash != head || e.Arrived < arrived {
			return nil, fmt.Errorf("the chain breaks at seq %d", seq)
		}
		if e.Envelope == nil {
			e.Envelope = map[string]any{"request": e.Request, "outcome": e.Outcome}
		}
		records = append(records, canonical(e.Envelope))
		head, arrived = digestOf(records[seq]+head), e.Arrived
	}
	if head != log.ChainHead {
		return nil, fmt.Errorf("the chain ends in %s, not in its chain_head", head)
	}
	return records, nil
}

// records returns the workspace's log, once its export has replayed.
func (w workspace) records() []string {
	w.t.Helper()
	records, err := replay(w.get("/audit"))
	check(w.t, err)
	return records
}

func TestCheckerTellsTheFixtureFromItsTwin(t *testing.T) {
	if records, err := replay(fixtureLog(t)); err != nil || len(records) != 12 {
		t.Errorf("the fixture gives %d records and %v", len(records), err)
	}
	_, err := replay(approvalFixture(t, "chap-audit-log-altered.json"))
	holds(t, fmt.Sprint(err), "seq 10")
}
