package acta

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/chapd/chapd/log"
)

func open(t testing.TB, dir string) *Chain {
	t.Helper()
	chain, err := Open(dir, key)
	if err != nil {
		t.Fatal(err)
	}
	return chain
}

func folderWith(t *testing.T, content string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, FileName), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

func contentOf(dir string) string { return string(must(os.ReadFile(filepath.Join(dir, FileName)))) }

func wantChain(t *testing.T, dir string, length int, head log.Hash) {
	t.Helper()
	content := strings.TrimPrefix(contentOf(dir), "\ufeff")
	if _, s := verify(t, Options{Keys: pinned.Keys, Head: &head}, content); s.Outcome != Valid || s.Receipts != length {
		t.Errorf("want a valid chain of %d: %+v", length, s)
	}
}

func TestWhatIsWritten(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "evidence")
	chain := open(t, dir)
	first := must(chain.Append(Decision{Tool: "<\xff\n"}))
	call := []byte(`{"arguments":{"card":"secret"},"tool":"refund"}`)
	head := must(chain.Append(Decision{Tool: "refund", Allow: true, Reason: "approved", Policy: log.Digest(nil),
		Session: "s", Call: call}))
	wantChain(t, dir, 2, head)

	varying := regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:]{8}\.\d{3}Z|[0-9a-f]{128}`)
	got := varying.ReplaceAllString(strings.Split(contentOf(dir), "\n")[1], "…")
	want := `{"payload":{"decision":"allow","issued_at":"…","issuer_id":"` + kid + `","payload_digest":{"hash":"` +
		bareHex(log.Digest(call)) +
		`","size":47},"policy_digest":"` + log.Digest(nil).String() + `","previousReceiptHash":"` + bareHex(first) +
		`","reason":"approved","session_id":"s","tool_name":"refund","type":"protectmcp:decision"},"signature":{"alg":"EdDSA","kid":"` + kid + `","sig":"…"}}`
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestConcurrentAppends(t *testing.T) {
	dir := t.TempDir()
	chain := open(t, dir)
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			for range 10 {
				must(chain.Append(Decision{Tool: "t"}))
			}
		})
	}
	callers.Wait()
	wantChain(t, dir, 161, must(chain.Append(Decision{Tool: "t"})))
}

func TestReopen(t *testing.T) {
	c := chainOf(2, "s")
	for _, test := range []struct {
		name, kept, torn string
		receipts         int
	}{
		{"empty", "", "", 0},
		{"whole", c[0] + "\n" + c[1] + "\n", "", 2},
		{"no last line feed", c[0] + "\n" + c[1], "", 2},
		{"saved by an editor", "\ufeff" + c[0] + "\r\n\r\n", "", 1},
		{"torn", c[0] + "\n", c[1][:len(c[1])-1], 1},
		{"torn first line", "", c[0][:1], 0},
		{"torn with a line feed", c[0] + "\n", c[1][:90] + "\n", 1},
		{"zeros", c[0] + "\n", strings.Repeat("\x00", 4096), 1},
		{"longer than is read", c[0] + strings.Repeat("\n"+strings.Repeat(" ", 1<<16), 40) + "\n" + c[1] + "\n", "{",
			2},
	} {
		t.Run(test.name, func(t *testing.T) {
			dir := folderWith(t, test.kept+test.torn)
			wantChain(t, dir, test.receipts+1, must(open(t, dir).Append(Decision{Tool: "t"})))
			aside := ""
			for _, name := range must(filepath.Glob(filepath.Join(dir, "*.torn-*"))) {
				aside += string(must(os.ReadFile(name)))
			}
			if aside != test.torn || !strings.HasPrefix(contentOf(dir), test.kept) {
				t.Errorf("set aside %q, want %q", aside, test.torn)
			}
		})
	}
}

func TestOpenLeavesForeignFilesAlone(t *testing.T) {
	for _, content := range []string{
		"{\n  \"payload\": {\n  }\n}\n", "{\"note\":1}\n", "some\nnotes\n", strings.Repeat("x", 3*maxSize),
	} {
		dir := folderWith(t, content)
		if _, err := Open(dir, key); err == nil || contentOf(dir) != content || len(must(os.ReadDir(dir))) != 1 {
			t.Errorf("%.20q: %v", content, err)
		}
	}
}

func TestWritersShareOneChain(t *testing.T) {
	dir := t.TempDir()
	var writers sync.WaitGroup
	for i := range 4 {
		chain := open(t, dir)
		chain.Revision = 2 + i%2
		writers.Go(func() {
			for range 10 {
				must(chain.Append(Decision{Tool: "t"}))
				must(0, chain.Probe())
			}
		})
	}
	writers.Wait()
	wantChain(t, dir, 41, must(open(t, dir).Append(Decision{Tool: "t"})))
}

func TestRevision3(t *testing.T) {
	dir := t.TempDir()
	chain := open(t, dir)
	first := must(chain.Append(Decision{Tool: "t", Held: true}))
	chain.Revision = 3
	wantChain(t, dir, 2, must(chain.Append(Decision{Tool: "t", Held: true})))
	lines := strings.Split(contentOf(dir), "\n")
	for want, line := range map[string]string{
		`"decision":"deny"`:                              lines[0],
		`"decision":"require_approval"`:                  lines[1],
		`"previousReceiptHash":"` + first.String() + `"`: lines[1],
	} {
		if !strings.Contains(line, want) {
			t.Errorf("got %s\nwant %s", line, want)
		}
	}
}

func TestAChainFailsClosedAndRecovers(t *testing.T) {
	dir := t.TempDir()
	chain := open(t, dir)
	must(chain.Append(Decision{Tool: "t"}))
	must(0, os.Rename(chain.name, chain.name+".moved"))
	if _, err := chain.Append(Decision{Tool: "t"}); err == nil || chain.Probe() == nil {
		t.Error("a write succeeded with the file moved away")
	}
	must(0, os.Rename(chain.name+".moved", chain.name))
	wantChain(t, dir, 2, must(chain.Append(Decision{Tool: "t"})))
}

func TestOversizedReceiptHarmsNoOther(t *testing.T) {
	dir := t.TempDir()
	chain := open(t, dir)
	if _, err := chain.Append(Decision{Tool: strings.Repeat("t", maxSize)}); err == nil {
		t.Error("wrote a receipt that cannot be verified")
	}
	wantChain(t, dir, 1, must(chain.Append(Decision{Tool: "t"})))
}

func TestPolicyDigest(t *testing.T) {
	const want = "sha256:1ccc2826a2c76277671b3a30c55a39056097ddd906931863c03b29195bf57702" // from the recipe in docs/receipts.md
	if got := PolicyDigest(filepath.Join("etc", "policy.cedar"),
		[]byte("permit (principal, action, resource);\n")); got.String() != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func BenchmarkAppend(b *testing.B) {
	chain, decision := open(b, b.TempDir()),
		Decision{Tool: "count", Policy: log.Digest(nil), Session: "s", Call: callNumber(0)}
	b.Run("one caller", func(b *testing.B) {
		for b.Loop() {
			must(chain.Append(decision))
		}
	})
	b.Run("16 callers a core", func(b *testing.B) {
		b.SetParallelism(16)
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				must(chain.Append(decision))
			}
		})
	})
}
