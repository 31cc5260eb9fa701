package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/cmd/chapd/internal/plain"
	"github.com/chapd/chapd/cmd/chapd/internal/render"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/number"
	"github.com/chapd/chapd/rpc/client"
)

// maxDraftFile leaves room for indentation around the largest draft.
const maxDraftFile = 16 * chap.MaxCallBytes

// A shownTask is a task as a reviewer sees it.
type shownTask struct {
	*chap.TaskView
	// Digest is computed here from the draft. The server's is never used: it
	// could be that of a draft which nobody saw.
	Digest log.Hash `json:"digest,omitzero"`
	Link   string   `json:"link"`

	client *client.Client
}

// openTask finds a task in any of the user's workspaces, as the client that connect gives.
func (f *clientFlags) openTask(ctx context.Context, id string, connect func(context.Context) (*client.Client, error),
) (*shownTask, error) {
	if err := f.locate(ctx, id); err != nil {
		return nil, err
	}
	c, err := connect(ctx)
	if err != nil {
		return nil, err
	}
	return fetchShownTask(ctx, c, id)
}

func fetchShownTask(ctx context.Context, c *client.Client, id string) (*shownTask, error) {
	task, err := c.Task(ctx, id)
	if err != nil {
		return nil, err
	}
	if task.TaskID != id {
		return nil, fmt.Errorf("the server's answer is not task %q", id)
	}
	shown := &shownTask{TaskView: task, Link: c.DeskLink(id), client: c}
	if task.Review != nil {
		task.Artefact, err = log.Canonical(task.Artefact)
		shown.Digest = log.Digest(task.Artefact)
	}
	return shown, err
}

func (t *shownTask) print(to *os.File) error { return render.New(to).Task(t.TaskView, t.Link) }

// editable returns the draft as indented JSON, with plain numbers.
func (t *shownTask) editable() (string, error) {
	text, err := jsontext.AppendFormat(nil, number.Readable(t.Artefact), jsontext.WithIndent("  "))
	return plain.Lines(string(text)) + "\n", err
}

// memo names the file that holds the digest of the draft that this user was
// last shown for the task. It is what ties a later decision to that draft.
func (t *shownTask) memo() (string, error) {
	subject := t.client.Workspace + "/" + t.TaskID
	if reader := t.client.As; reader != "" && !chap.IsHuman(reader) {
		subject += "/" + reader // an agent may share the account, and must not read on a person's behalf
	}
	cache, err := os.UserCacheDir()
	return filepath.Join(cache, "chapd", "shown", fmt.Sprintf("%x", [32]byte(log.Digest([]byte(subject))))), err
}

func (t *shownTask) remember() {
	name, err := t.memo()
	if err == nil {
		err = os.MkdirAll(filepath.Dir(name), 0o700)
	}
	if err == nil {
		err = os.WriteFile(name, []byte(t.Digest.String()), 0o600)
	}
	if err != nil {
		tell("Cannot note which draft you saw (%v): decide with --digest %s", err, t.Digest)
	}
}

// lastShown returns "" if the user is not known to have been shown the task.
func (t *shownTask) lastShown() (digest string) {
	name, err := t.memo()
	if err != nil {
		return ""
	}
	noted, _ := os.ReadFile(name) // with no memo, a decision needs a digest or a person's answer
	return string(noted)
}

func (t *shownTask) forget() {
	if name, err := t.memo(); err == nil {
		_ = os.Remove(name) // a memo that stays can only make a later decision more careful
	}
}
