package proof

import (
	"bytes"
	"crypto/ed25519"
	"fmt"
	"testing"
	"time"

	"github.com/transparency-dev/merkle/rfc6962"
	"github.com/transparency-dev/merkle/testonly"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/chapd/chapd/log"
)

func newSigner(seed byte) *Signer {
	return NewSigner(ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize)))
}

var signer = newSigner(1)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A testLog keeps entries and their hashes in rows, as the database does.
type testLog struct {
	tree    Tree
	entries []log.Entry
	rows    [][]byte
}

func newLog(size int) *testLog { return new(testLog).grow(size, "human:ann") }

func (l *testLog) grow(count int, from string) *testLog {
	for range count {
		l.add(fmt.Sprintf(`{"jsonrpc":"2.0","method":"decide.approve","params":{"from":%q,"workspace":"wsp_x"}}`, from))
	}
	return l
}

func (l *testLog) add(record string) *testLog {
	e := log.Entry{Seq: l.tree.Size(), Arrived: time.Date(2026, 1, 2, 3, 4, 5, 6e6, time.UTC), Record: []byte(record)}
	if e.Seq > 0 {
		e.Prev = l.entries[e.Seq-1].Link()
	}
	if e.Seq%2 == 0 {
		e.Result = []byte(`{"share":0.5,"state":"completed"}`)
	}
	l.entries, l.rows = append(l.entries, e), append(l.rows, l.tree.Append(nil, e, e.Link()))
	return l
}

func (l *testLog) ReadHashes(indexes []int64) (hashes []tlog.Hash, _ error) {
	for _, index := range indexes {
		seq, offset := Locate(index)
		hashes = append(hashes, tlog.Hash(l.rows[seq][offset:]))
	}
	return hashes, nil
}

func (l *testLog) checkpoint() Checkpoint {
	return Checkpoint{signer.Origin("wsp_x", false), l.tree.Size(), l.tree.Root()}
}

func (l *testLog) signed() string { return must(signer.Sign(l.checkpoint())) }

func (l *testLog) inclusion(seq int64) Inclusion {
	return Inclusion{l.entries[seq], must(tlog.ProveRecord(l.tree.Size(), seq, l)), l.signed()}
}

func (l *testLog) receipt(seq int64) []byte {
	return must(signer.Receipt(l.checkpoint(), seq, l.inclusion(seq).Hashes))
}

func TestTreeAgreesWithOtherImplementations(t *testing.T) {
	l, other := newLog(0), testonly.New(rfc6962.DefaultHasher)
	for seq := range int64(300) {
		if root := l.tree.Root(); !bytes.Equal(root[:], other.Hash()) {
			t.Fatalf("size %d: root %x, want %x", seq, root[:], other.Hash())
		}
		if loaded, err := LoadTree(seq, l.tree.Edge()); err != nil || loaded != l.tree {
			t.Fatalf("size %d does not survive its edge: %v", seq, err)
		}
		e := l.grow(1, "human:ann").entries[seq]
		leaf := e.AppendLeaf(nil, e.Link())
		other.AppendData(leaf)
		var want []byte
		for _, hash := range must(tlog.StoredHashes(seq, leaf, l)) {
			want = append(want, hash[:]...)
		}
		if !bytes.Equal(l.rows[seq], want) {
			t.Fatalf("seq %d stores %x, want %x", seq, l.rows[seq], want)
		}
	}
}

func TestCopiesOfATreeAreIndependent(t *testing.T) {
	tree := newLog(7).tree
	root, copied := tree.Root(), tree
	copied.Append(nil, log.Entry{}, log.Hash{})
	if tree.Size() != 7 || tree.Root() != root {
		t.Error("appending to a copy changed the original")
	}
}

func TestLoadTreeRefusesAWrongEdge(t *testing.T) {
	for size, hashes := range map[int64]int{-1: 64, 0: 1, 3: 1, 4: 2, maxSize + 1: 2} {
		if _, err := LoadTree(size, make([]byte, hashes*tlog.HashSize)); err == nil {
			t.Errorf("size %d loaded from %d hashes", size, hashes)
		}
	}
}

func TestAppendDoesNotAllocate(t *testing.T) {
	l, stored := newLog(1), make([]byte, 0, 1024)
	if n := testing.AllocsPerRun(100, func() { l.tree.Append(stored, l.entries[0], log.Hash{}) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkAppend(b *testing.B) {
	l, stored := newLog(1), make([]byte, 0, 2048)
	for b.Loop() {
		l.tree.Append(stored, l.entries[0], log.Hash{})
	}
}
