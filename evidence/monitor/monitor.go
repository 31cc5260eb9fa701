// Package monitor follows a workspace's log from away from its server, and raises
// an alarm if the log forks, is cut or is edited.
//
// Its folder holds the last good checkpoint and nothing of the log, so it keeps no
// content that may have to be erased. A new monitor therefore replays the whole log,
// which also finds an edit of an old entry. After that it replays what is new.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/chapd/chapd/coordinator/rules/replay"
	"github.com/chapd/chapd/evidence/audit"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/proof"
	"github.com/chapd/chapd/rpc/client"
)

const checkpointFile = "checkpoint"

// A Monitor is not safe for concurrent use.
type Monitor struct {
	server *client.Client
	key    *proof.Verifier
	dir    string
	lock   *flock.Flock

	// saved is the last good checkpoint, and savedNote the same as it was signed. They are zero at first.
	saved     proof.Checkpoint
	savedNote string
	// auditor and tree have had the log's first entries.
	auditor *audit.Auditor
	tree    proof.Tree
	link    log.Hash
	// forked is set if the tree grew past the saved checkpoint's size with another root.
	forked bool
}

// An Alarm is the error for a log that has forked, was cut or was edited.
type Alarm struct {
	Cause string
	// Folder holds the evidence: the cause, and the saved and the offered checkpoints.
	Folder string
}

func (a *Alarm) Error() string { return a.Cause }

// Open returns the monitor of the server's workspace, which keeps its state in dir.
func Open(server *client.Client, key *proof.Verifier, dir string) (*Monitor, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	m := &Monitor{server: server, key: key, dir: dir, lock: flock.New(filepath.Join(dir, "lock"))}
	if locked, err := m.lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("another monitor is using %s", dir)
	}
	if err := m.load(); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *Monitor) load() error {
	name := filepath.Join(m.dir, checkpointFile)
	signed, err := os.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	m.savedNote = string(signed)
	if m.saved, err = m.key.Open(m.savedNote); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if m.saved.Workspace() != m.server.Workspace {
		return fmt.Errorf("%s is of workspace %q: give each workspace a folder of its own", name, m.saved.Workspace())
	}
	return nil
}

// Close frees the folder.
func (m *Monitor) Close() {
	m.Rewind()
	_ = m.lock.Unlock() // the end of the process would free it too
}

// Rewind makes the next check replay the whole log.
func (m *Monitor) Rewind() {
	if m.auditor != nil {
		m.auditor.Close()
	}
	m.auditor, m.tree, m.link, m.forked = nil, proof.Tree{}, log.Hash{}, false
}

// Check replays the log up to a new checkpoint, and saves that if all holds. An
// [*Alarm] is final. Any other error means that nothing was decided.
func (m *Monitor) Check(ctx context.Context) (proof.Checkpoint, error) {
	offered, err := m.advance(ctx)
	// Content is gone as soon as its erasure commits, which can be after the checkpoint.
	for last := int64(-1); errors.Is(err, replay.ErrMissingOpening) && m.tree.Size() > last; {
		last = m.tree.Size()
		missing := err
		if offered, err = m.advance(ctx); err != nil && err.Error() == missing.Error() {
			break
		}
	}
	if found, ok := errors.AsType[fault](err); ok {
		return m.saved, m.raise(found.Error(), offered)
	} else if err != nil || offered == m.savedNote {
		return m.saved, err
	}
	if err := renameio.WriteFile(filepath.Join(m.dir, checkpointFile), []byte(offered), 0o600); err != nil {
		return m.saved, err
	}
	m.savedNote = offered
	m.saved, err = m.key.Open(offered)
	return m.saved, err
}

// A fault is what an alarm is raised for.
type fault struct{ error }

func (f fault) Unwrap() error { return f.error }

func faultf(format string, args ...any) error { return fault{fmt.Errorf(format, args...)} }

// advance fetches a checkpoint, and checks the log up to it.
func (m *Monitor) advance(ctx context.Context) (offered string, _ error) {
	offered, err := m.server.Checkpoint(ctx)
	if client.HasStatus(err, http.StatusConflict) || client.HasStatus(err, http.StatusNotFound) && m.savedNote != "" {
		return "", faultf("the server no longer has the log that it signed: %w", err)
	}
	if err != nil {
		return "", err
	}
	c, err := m.key.Open(offered)
	switch {
	case errors.Is(err, proof.ErrMalformed) || errors.Is(err, proof.ErrOtherKey) && m.savedNote == "":
		return offered, err
	case err != nil:
		return offered, fault{err}
	case c.Workspace() != m.server.Workspace:
		return offered, faultf("the server offers a checkpoint of workspace %q", c.Workspace())
	case c.Size < m.saved.Size:
		return offered, faultf("the log was cut: it had %d entries, and now has %d", m.saved.Size, c.Size)
	case c.Size == m.saved.Size && m.savedNote != "" && c.Root != m.saved.Root:
		return offered, faultf("the log has forked: its key has signed two histories of %d entries", c.Size)
	case c.Size < m.tree.Size():
		m.Rewind() // an earlier check read further, and did not finish
	}
	return offered, m.replay(ctx, c)
}

func (m *Monitor) replay(ctx context.Context, c proof.Checkpoint) error {
	if m.auditor == nil {
		m.auditor = audit.NewAuditor()
	}
	if err := m.read(ctx, c.Size); err != nil {
		m.Rewind()
		return err
	}
	header := log.Header{Workspace: m.server.Workspace, ChainHead: &m.link}
	report, err := m.auditor.Report(header)
	if err != nil {
		m.Rewind()
		return err
	}
	signed := m.tree.Size() == c.Size && m.tree.Root() == c.Root
	if signed && m.forked {
		return faultf("the log has forked: its key has signed a log of %d entries that does not begin with "+
			"the %d that it signed before", c.Size, m.saved.Size)
	}
	var last error
	for _, check := range report.Checks {
		switch {
		case check.Name == audit.ClaimsCheck: // what version 1 of the rules wrongly allowed is no change to the log
		case errors.Is(check.Cause, replay.ErrMissingOpening):
			last = faultf("the log was edited: %w", check.Cause)
		case check.Outcome == audit.Fails:
			return faultf("the log was edited, or breaks the rules: %s", check.Detail)
		case check.Outcome == audit.CannotTell && last == nil:
			last = errors.New(check.Detail)
		}
	}
	switch {
	case m.tree.Size() < c.Size:
		return faultf("the log was cut: the server gives %d entries, and its checkpoint signs %d",
			m.tree.Size(), c.Size)
	case !signed:
		return faultf("the log was edited, or has forked: the entries are not the %d that its checkpoint signs", c.Size)
	}
	return last
}

// read replays the entries up to a size.
func (m *Monitor) read(ctx context.Context, size int64) error {
	if m.tree.Size() == size {
		return nil
	}
	body, err := m.server.ExportRange(ctx, m.tree.Size(), size)
	if err != nil {
		return err
	}
	defer body.Close()
	var stored []byte
	_, err = log.ReadExport(body, func(e log.Entry) error {
		if m.tree.Size() == size {
			return errors.New("the server gives more entries than were asked for")
		}
		m.link = e.Link()
		if stored = m.tree.Append(stored[:0], e, m.link); m.tree.Size() == m.saved.Size {
			m.forked = m.tree.Root() != m.saved.Root
		}
		return m.auditor.Add(e)
	})
	return err
}

// raise keeps the evidence. The saved checkpoint stays as it is.
func (m *Monitor) raise(cause, offered string) *Alarm {
	folder, err := os.MkdirTemp(m.dir, time.Now().UTC().Format("alarm-20060102T150405Z-"))
	for name, content := range map[string]string{
		"cause.txt": cause + "\n", "saved.checkpoint": m.savedNote, "offered.checkpoint": offered,
	} {
		if err == nil && content != "" {
			err = renameio.WriteFile(filepath.Join(folder, name), []byte(content), 0o600)
		}
	}
	if err != nil {
		return &Alarm{Cause: fmt.Sprintf("%s (and the evidence could not be saved: %v)", cause, err)}
	}
	return &Alarm{cause, folder}
}
