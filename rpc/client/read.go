package client

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/proof"
)

var errNoWorkspace = errors.New("no workspace is given")

// open requests a path under the workspace.
func (c *Client) open(ctx context.Context, method, path string, body io.Reader, header http.Header) (io.ReadCloser, error) {
	if c.Workspace == "" {
		return nil, errNoWorkspace
	}
	return c.do(ctx, method, "/workspaces/"+url.PathEscape(c.Workspace)+path, body, header)
}

// fetch requests a path under the workspace, and decodes the answer.
func fetch[T any](ctx context.Context, c *Client, method, path string, request io.Reader) (*T, error) {
	body, err := c.open(ctx, method, path, request, nil)
	if err != nil {
		return nil, err
	}
	answer := new(T)
	if err := decode(body, answer); err != nil {
		return nil, err
	}
	return answer, nil
}

// Describe returns the workspace's descriptor.
func (c *Client) Describe(ctx context.Context) (*rules.Descriptor, error) {
	return fetch[rules.Descriptor](ctx, c, http.MethodGet, "", nil)
}

// Task returns a task as it stands.
func (c *Client) Task(ctx context.Context, id string) (*rules.TaskView, error) {
	return c.task(ctx, id, "")
}

func (c *Client) task(ctx context.Context, id, query string) (*rules.TaskView, error) {
	if strings.Trim(id, ".") == "" { // it would name another route
		return nil, fmt.Errorf("%q is not a task's id", id)
	}
	return fetch[rules.TaskView](ctx, c, http.MethodGet, "/api/tasks/"+url.PathEscape(id)+query, nil)
}

// Wait returns a task once it is no longer under review or paused. It waits
// through restarts of the server, until ctx ends.
func (c *Client) Wait(ctx context.Context, id string) (task *rules.TaskView, err error) {
	for err == nil && (task == nil || task.Undecided()) {
		err = retry(ctx, forever, func(ctx context.Context) (err error) {
			task, err = c.task(ctx, id, "?wait=30s")
			return err
		})
	}
	return task, err
}

// page is one page of any list. Only the list that was asked for is present.
type page[T any] struct {
	Tasks   []T    `json:"tasks"`
	Reviews []T    `json:"reviews"`
	Entries []T    `json:"entries"`
	Next    string `json:"next"`
}

func pages[T any](ctx context.Context, c *Client, path string, query url.Values) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for cursor := ""; ; {
			query.Set("cursor", cursor)
			p, err := fetch[page[T]](ctx, c, http.MethodGet, path+"?"+query.Encode(), nil)
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, item := range append(append(p.Tasks, p.Reviews...), p.Entries...) {
				if !yield(item, nil) {
					return
				}
			}
			if cursor = p.Next; cursor == "" {
				return
			}
		}
	}
}

// A TaskFilter selects tasks by each field that is set.
type TaskFilter struct {
	Kind, Assignee string
	// State is one state, or several with commas between.
	State string
}

// Tasks yields the tasks that match, newest first.
func (c *Client) Tasks(ctx context.Context, f TaskFilter) iter.Seq2[rules.TaskView, error] {
	return pages[rules.TaskView](ctx, c, "/api/tasks", url.Values{"kind": {f.Kind}, "assignee": {f.Assignee}, "state": {f.State}})
}

// Reviews yields the drafts that wait for reviewer (for anyone, if it is empty)
// and hold every word of search, oldest first.
func (c *Client) Reviews(ctx context.Context, reviewer, search string) iter.Seq2[rules.PendingReview, error] {
	return pages[rules.PendingReview](ctx, c, "/api/reviews", url.Values{"reviewer": {reviewer}, "q": {search}})
}

// An EntryFilter selects entries by each field that is set.
type EntryFilter struct {
	Method, From, TaskID string
	NewestFirst          bool
}

// Entries yields the entries that match, with their results.
func (c *Client) Entries(ctx context.Context, f EntryFilter) iter.Seq2[log.Entry, error] {
	query := url.Values{"method": {f.Method}, "from": {f.From}, "task_id": {f.TaskID}, "order": {"oldest"}, "limit": {"500"}}
	if f.NewestFirst {
		query.Set("order", "newest")
	}
	return pages[log.Entry](ctx, c, "/api/entries", query)
}

// Follow yields each entry from seq on, once and in order, as it is logged. It
// reconnects through restarts of the server, until ctx ends.
func (c *Client) Follow(ctx context.Context, seq int64) iter.Seq2[log.Entry, error] {
	return func(yield func(log.Entry, error) bool) {
		stopped := false
		for !stopped {
			// retry ends each attempt in time, which also replaces a connection that has gone silent.
			err := retry(ctx, forever, func(ctx context.Context) error {
				return c.readEvents(ctx, seq, func(e log.Entry) bool {
					seq, stopped = e.Seq+1, !yield(e, nil)
					return !stopped
				})
			})
			if err != nil {
				yield(log.Entry{}, err)
				return
			}
		}
	}
}

// readEvents returns nil if the stream ends after it has delivered something.
func (c *Client) readEvents(ctx context.Context, seq int64, each func(log.Entry) bool) error {
	body, err := c.open(ctx, http.MethodGet, "/events", nil, http.Header{"Last-Event-Id": {strconv.FormatInt(seq-1, 10)}})
	if err != nil {
		return err
	}
	defer body.Close()
	err = &unreachableError{io.ErrUnexpectedEOF}
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxAnswer)
	// An event counts only once the blank line after it shows that it is whole.
	for data := []byte(nil); lines.Scan(); {
		if rest, ok := bytes.CutPrefix(lines.Bytes(), []byte("data: ")); ok {
			data = bytes.Clone(rest)
		} else if len(lines.Bytes()) == 0 && data != nil {
			var entry log.Entry
			if err = json.Unmarshal(data, &entry); err != nil || !each(entry) {
				return err
			}
			data = nil
		}
	}
	return err
}

// Export returns the workspace's export as a stream, for [log.ReadExport].
func (c *Client) Export(ctx context.Context) (io.ReadCloser, error) {
	return c.open(ctx, http.MethodGet, "/audit", nil, nil)
}

// Import stores an export as a read-only archive, whole or not at all.
func (c *Client) Import(ctx context.Context, export io.Reader) (*rules.Descriptor, error) {
	return fetch[rules.Descriptor](ctx, c, http.MethodPut, "/audit", export)
}

// Proof returns the inclusion proof of an entry, unverified.
func (c *Client) Proof(ctx context.Context, seq int64) (*proof.Inclusion, error) {
	return fetch[proof.Inclusion](ctx, c, http.MethodGet, "/audit/"+strconv.FormatInt(seq, 10)+"/proof", nil)
}
