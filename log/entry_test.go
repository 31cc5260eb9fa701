package log

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/gowebpki/jcs"
)

const (
	join     = `{"id":"1","jsonrpc":"2.0","method":"participant.join","params":{"from":"human:ann","type":"human","workspace":"wsp_x"}}`
	snapshot = `{"id":"2","jsonrpc":"2.0","method":"control.snapshot","params":{"from":"human:ann","workspace":"wsp_x"}}`
)

// sampleLog returns a chain whose entry 1 is a refusal.
func sampleLog() (entries []Entry, head Hash) {
	comment := "{\"id\":3,\"jsonrpc\":\"2.0\",\"method\":\"decide.approve\",\"params\":{\"comment\":\"<&\u2028\\u0000😀\"}}"
	for i, record := range [][]byte{[]byte(join), RefusalRecord([]byte(snapshot), -32601), []byte(comment), []byte(snapshot)} {
		e := Entry{Seq: int64(i), Arrived: time.Date(2026, 1, 2, 3, 4, 5, i*7e6, time.UTC), Record: record, Prev: head}
		if !e.Refused() {
			e.Result = fmt.Appendf(nil, `{"n":%d,"share":0.5}`, i)
		}
		entries, head = append(entries, e), e.Link()
	}
	return entries, head
}

func TestLinksOfAKnownChain(t *testing.T) {
	entries, _ := sampleLog()
	for i, want := range []string{
		"sha256:4c61934a9559eaa8ab142cc7b15c8fbe8e4249e42ee128ce70ba9bf1a0e848c9",
		"sha256:5906c00c11cdcad9434662e5e2ea8d0ba36b0c365c5b66425480dc08023ea588",
	} {
		if got := entries[i].Link().String(); got != want {
			t.Errorf("link %d = %s, want %s", i, got, want)
		}
	}
	refusal := entries[1]
	if !refusal.Refused() || string(refusal.Envelope()) != snapshot || refusal.Method() != "control.snapshot" || refusal.From() != "human:ann" {
		t.Errorf("the refusal reads as %s from %s", refusal.Method(), refusal.From())
	}
}

func TestLeafIsJCS(t *testing.T) {
	entries, _ := sampleLog()
	for i, e := range entries {
		result := "null"
		if e.Result != nil {
			result = `"` + Digest(e.Result).String() + `"`
		}
		want, err := jcs.Transform(fmt.Appendf(nil, `{"seq": %d, "result": %s, "link": "%s", "arrived": "2026-01-02T03:04:05.%03dZ"}`, i, result, e.Link(), 7*i))
		if got := e.AppendLeaf(nil, e.Link()); err != nil || !bytes.Equal(got, want) {
			t.Errorf("leaf = %s, want %s, %v", got, want, err)
		}
	}
}

func TestFormatTime(t *testing.T) {
	for nanoseconds, want := range map[int]string{0: "000", 120e6: "120", 999e6: "999", 123456789: "123456789"} {
		at := time.Date(2026, 1, 2, 4, 4, 5, nanoseconds, time.FixedZone("", 3600))
		if got := FormatTime(at); got != "2026-01-02T03:04:05."+want+"Z" {
			t.Errorf("FormatTime(%v) = %s", at, got)
		}
	}
}

func TestEntryJSON(t *testing.T) {
	entries, _ := sampleLog()
	for _, e := range entries {
		written, err := json.Marshal(e)
		var read Entry
		if err != nil || !bytes.Contains(written, e.Envelope()) || json.Unmarshal(written, &read) != nil || !sameEntry(e, read) {
			t.Errorf("%s, %v reads back as %s", written, err, read.AppendJSON(nil))
		}
	}
	if err := json.Unmarshal([]byte(`{"seq":0}`), new(Entry)); err == nil {
		t.Error("a malformed entry was read")
	}
}

func sameEntry(a, b Entry) bool {
	return bytes.Equal(a.Record, b.Record) && bytes.Equal(a.AppendLeaf(nil, a.Link()), b.AppendLeaf(nil, b.Link()))
}

func TestHashesAndIDsHaveOneSpelling(t *testing.T) {
	digest := Digest([]byte(join))
	text := digest.String()
	if got, err := ParseHash(text); err != nil || got != digest {
		t.Errorf("ParseHash(%s) = %s, %v", text, got, err)
	}
	for _, bad := range []string{"", text[7:], text[:70], text + "0", "sha512:" + text[7:], "sha256:" + strings.ToUpper(text[7:])} {
		if _, err := ParseHash(bad); err == nil {
			t.Errorf("ParseHash(%q) passed", bad)
		}
	}
	reference := Entry{Seq: 9, Record: []byte(join)}.Reference("https://example.org")
	if seq, err := ParseID(reference.ID); err != nil || seq != 9 || reference.Digest != text {
		t.Errorf("%+v names seq %d, %v", reference, seq, err)
	}
	for _, bad := range []string{"9", "audit/", "audit/09", "audit/+9", "audit/-1", "audit/9/", "audit/9223372036854775808"} {
		if _, err := ParseID(bad); err == nil {
			t.Errorf("ParseID(%q) passed", bad)
		}
	}
}

func TestSignature(t *testing.T) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	public := key.Public().(ed25519.PublicKey)
	signed, err := Sign([]byte(join), "k1", key)
	want := join[:len(join)-1] + `,"sig":"ed25519:k1:` + base64.StdEncoding.EncodeToString(ed25519.Sign(key, []byte(join))) + `"}`
	if err != nil || string(signed) != want {
		t.Fatalf("Sign = %s, %v; want %s", signed, err, want)
	}
	if sig, err := ParseSignature(signed); err != nil || sig.KeyID != "k1" || !sig.Verify(public) || sig.Verify(nil) {
		t.Errorf("ParseSignature = %+v, %v", sig, err)
	}
	for old, edit := range map[string]string{"ann": "bob", "ed25519": "es256", `=="`: `"`, "k1:": ""} {
		if sig, err := ParseSignature([]byte(strings.Replace(want, old, edit, 1))); err == nil && sig.Verify(public) {
			t.Errorf("it still verifies with %s for %s", edit, old)
		}
	}
	if _, err := ParseSignature([]byte(join)); !errors.Is(err, ErrUnsigned) {
		t.Errorf("no sig: %v", err)
	}
}
