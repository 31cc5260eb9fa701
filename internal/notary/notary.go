// Package notary signs checkpoints, and never two histories of one workspace.
// It keeps the last checkpoint that it signed outside the database, so that a
// database which has been restored or rewritten cannot make it forget.
package notary

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/chapd/chapd/internal/cache"
	"github.com/chapd/chapd/internal/durable"
	"github.com/chapd/chapd/log/proof"
	"github.com/chapd/chapd/log/store"
)

const folder = "checkpoints"

// A Notary is safe for concurrent use, also by processes that share a data folder.
type Notary struct {
	signer  *proof.Signer
	dataDir string
	stripes [16]sync.Mutex

	mu sync.Mutex
	// floors holds the size below which a workspace's log is in doubt.
	floors *cache.Cache[string, int64]
}

// Open returns the notary whose memory is in dataDir.
func Open(dataDir string, signer *proof.Signer) (*Notary, error) {
	n := &Notary{signer: signer, dataDir: dataDir, floors: cache.New[string, int64](16 << 10)}
	return n, os.MkdirAll(filepath.Join(dataDir, folder), 0o700)
}

// A Fork is a log that does not extend the last checkpoint signed for it.
type Fork struct {
	workspace    string
	signed, size int64
}

func (f *Fork) Error() string {
	return fmt.Sprintf("workspace %q is frozen: its log (%d entries) does not extend the checkpoint that this server signed at %d entries, "+
		"so the database was restored from an older backup, or altered. The operator can restore a backup that holds those entries; "+
		"or go on in a new workspace; or accept the loss, by starting with a new signing key and moving %s out of the data folder",
		f.workspace, f.size, f.signed, fileOf(f.workspace))
}

// fileOf adds a hash to the id, since some file systems ignore case.
func fileOf(workspace string) string {
	return filepath.Join(folder, fmt.Sprintf("%s.%.4x", workspace, sha256.Sum256([]byte(workspace))))
}

// last returns the zero Checkpoint if none has been signed.
func (n *Notary) last(workspace string) (proof.Checkpoint, error) {
	signed, err := os.ReadFile(filepath.Join(n.dataDir, fileOf(workspace)))
	if errors.Is(err, fs.ErrNotExist) {
		return proof.Checkpoint{}, nil
	} else if err != nil {
		return proof.Checkpoint{}, err
	}
	last, err := proof.ParseCheckpoint(string(signed))
	if err != nil {
		return last, fmt.Errorf("%s in the data folder is damaged; put the workspace's latest checkpoint there: %w", fileOf(workspace), err)
	}
	return last, nil
}

// Vouch returns a [*Fork] unless tree, which must be the workspace's latest,
// extends what has been signed.
func (n *Notary) Vouch(workspace string, tree *proof.Tree, hashes tlog.HashReader) error {
	last, err := n.last(workspace)
	if err != nil {
		return err
	}
	return n.judge(workspace, tree, last, hashes)
}

// Doubts reports whether this notary has lately signed more of a log than size
// entries, or found it forked. It reads nothing, so every append can ask whether
// it is time for [Notary.Vouch].
func (n *Notary) Doubts(workspace string, size int64) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	floor, _ := n.floors.Get(workspace)
	return size < floor
}

func (n *Notary) setFloor(workspace string, size int64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.floors.Put(workspace, size, 1)
}

func (n *Notary) judge(workspace string, tree *proof.Tree, last proof.Checkpoint, hashes tlog.HashReader) error {
	err := extends(workspace, tree, last, hashes)
	if _, forked := errors.AsType[*Fork](err); forked {
		n.setFloor(workspace, math.MaxInt64)
	} else if err == nil {
		n.setFloor(workspace, last.Size)
	}
	return err
}

func extends(workspace string, tree *proof.Tree, last proof.Checkpoint, hashes tlog.HashReader) error {
	if last.Size == 0 {
		return nil
	}
	fork := &Fork{workspace, last.Size, tree.Size()}
	if tree.Size() < last.Size {
		return fork
	}
	consistency, err := tlog.ProveTree(tree.Size(), last.Size, hashes)
	if err != nil && !errors.Is(err, store.ErrNoHash) {
		return err
	}
	if err != nil || tlog.CheckTree(consistency, tree.Size(), tree.Root(), last.Size, last.Root) != nil {
		return fork
	}
	return nil
}

// Sign returns a signed checkpoint of the tree that latest gives, once the
// checkpoint is on disk. latest runs under the notary's lock, so that a tree
// which was merely read too early is not taken for a fork. It is told the size
// that was signed last.
func (n *Notary) Sign(workspace string, hashes tlog.HashReader, latest func(signed int64) (tree proof.Tree, imported bool, err error)) (proof.Checkpoint, string, error) {
	unlock, err := n.lock(workspace)
	if err != nil {
		return proof.Checkpoint{}, "", err
	}
	defer unlock()
	last, err := n.last(workspace)
	if err != nil {
		return proof.Checkpoint{}, "", err
	}
	tree, imported, err := latest(last.Size)
	if err == nil {
		err = n.judge(workspace, &tree, last, hashes)
	}
	if err != nil {
		return proof.Checkpoint{}, "", err
	}
	checkpoint := proof.Checkpoint{Origin: n.signer.Origin(workspace, imported), Size: tree.Size(), Root: tree.Root()}
	signed, err := n.signer.Sign(checkpoint)
	if err == nil && checkpoint != last {
		err = n.remember(workspace, signed)
	}
	if err != nil {
		return proof.Checkpoint{}, "", err
	}
	n.setFloor(workspace, checkpoint.Size)
	return checkpoint, signed, nil
}

func (n *Notary) lock(workspace string) (unlock func(), _ error) {
	stripe := int(sha256.Sum256([]byte(workspace))[0]) % len(n.stripes)
	n.stripes[stripe].Lock() // or each goroutine would wait in flock, with a thread and a file of its own
	file, err := os.OpenFile(filepath.Join(n.dataDir, folder, fmt.Sprintf(".lock-%d", stripe)), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		n.stripes[stripe].Unlock()
		return nil, err
	}
	unlock = func() {
		file.Close()
		n.stripes[stripe].Unlock()
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// remember replaces the workspace's file. A crash leaves the old checkpoint or
// the new one, and the new one has not been shown to anybody yet.
func (n *Notary) remember(workspace, signed string) error {
	path := filepath.Join(n.dataDir, fileOf(workspace))
	draft, err := os.OpenFile(path+".new", os.O_CREATE|os.O_TRUNC|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = draft.WriteString(signed)
	if err := cmp.Or(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Rename(path+".new", path); err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(path))
}
