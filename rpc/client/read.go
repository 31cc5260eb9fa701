package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/proof"
)

var errNoWorkspace = errors.New("no workspace is given")

func (c *Client) workspacePath() string { return "/workspaces/" + url.PathEscape(c.Workspace) }

// open requests a path under the workspace.
func (c *Client) open(ctx context.Context, path string, header http.Header) (io.ReadCloser, error) {
	if c.Workspace == "" {
		return nil, errNoWorkspace
	}
	return c.do(ctx, http.MethodGet, c.workspacePath()+path, nil, header)
}

// fetch is [exchange] for a path under the workspace.
func fetch[T any](ctx context.Context, c *Client, method, path string, request any) (*T, error) {
	if c.Workspace == "" {
		return nil, errNoWorkspace
	}
	return exchange[T](ctx, c, method, c.workspacePath()+path, request)
}

// exchange sends a request and decodes the answer. The request is nil, a reader of JSON, or a value to marshal.
func exchange[T any](ctx context.Context, c *Client, method, path string, request any) (*T, error) {
	content, isReader := request.(io.Reader)
	if request != nil && !isReader {
		encoded, err := json.Marshal(request)
		if err != nil {
			return nil, err
		}
		content = bytes.NewReader(encoded)
	}
	body, err := c.do(ctx, method, path, content, nil)
	if err != nil {
		return nil, err
	}
	answer := new(T)
	if err := decode(body, answer); err != nil {
		return nil, err
	}
	return answer, nil
}

// Describe returns the workspace's descriptor, with all its members.
func (c *Client) Describe(ctx context.Context) (*chap.Descriptor, error) {
	workspace, err := fetch[chap.Descriptor](ctx, c, http.MethodGet, "", nil)
	if err != nil || workspace.MembersNext == "" {
		return workspace, err
	}
	for member, err := range c.members(ctx, "", workspace.MembersNext) {
		if err != nil {
			return nil, err
		}
		workspace.Members = append(workspace.Members, member)
	}
	workspace.MembersNext = ""
	return workspace, nil
}

// DescribeFor is like [Client.Describe], but Members holds only the one with the given URI, if there is one.
func (c *Client) DescribeFor(ctx context.Context, uri string) (*chap.Descriptor, error) {
	return fetch[chap.Descriptor](ctx, c, http.MethodGet, "?member="+url.QueryEscape(uri), nil)
}

func (c *Client) members(ctx context.Context, ofType, cursor string) iter.Seq2[chap.MemberView, error] {
	query := url.Values{"type": {ofType}, "cursor": {cursor}, "limit": {"1000"}}
	return pages[chap.MemberView](ctx, c, "/api/members", query)
}

// Task returns a task as it stands.
func (c *Client) Task(ctx context.Context, id string) (*chap.TaskView, error) {
	return c.task(ctx, id, "")
}

func (c *Client) task(ctx context.Context, id, query string) (*chap.TaskView, error) {
	if strings.Trim(id, ".") == "" { // it would name another route
		return nil, fmt.Errorf("%q is not a task's id", id)
	}
	return fetch[chap.TaskView](ctx, c, http.MethodGet, "/api/tasks/"+url.PathEscape(id)+query, nil)
}

// Wait returns a task once its review's outcome is not pending. It waits through
// restarts of the server, until ctx ends.
func (c *Client) Wait(ctx context.Context, id string) (task *chap.TaskView, err error) {
	await := func(ctx context.Context) (*chap.TaskView, error) { return c.task(ctx, id, "?wait=30s") }
	for err == nil && (task == nil || task.Undecided()) {
		task, err = persist(ctx, forever, await)
	}
	return task, err
}

// page is one page of any list. Only the list that was asked for is present.
type page[T any] struct {
	Tasks   []T    `json:"tasks"`
	Reviews []T    `json:"reviews"`
	Entries []T    `json:"entries"`
	Members []T    `json:"members"`
	Next    string `json:"next"`
}

// pages yields a list's items. A page that fails is asked for again, so that a
// cut or a busy server does not end a list half way.
func pages[T any](ctx context.Context, c *Client, path string, query url.Values) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		query := maps.Clone(query)
		for cursor, limit := query.Get("cursor"), firstContact; ; limit = restartLimit {
			query.Set("cursor", cursor)
			p, err := persist(ctx, limit, func(ctx context.Context) (*page[T], error) {
				return fetch[page[T]](ctx, c, http.MethodGet, path+"?"+query.Encode(), nil)
			})
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, item := range slices.Concat(p.Tasks, p.Reviews, p.Entries, p.Members) {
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
	// Outcome is that of the task's latest review.
	Outcome Outcome
	// State is one state, or several with commas between.
	State string
}

// Tasks yields the tasks that match, newest first.
func (c *Client) Tasks(ctx context.Context, f TaskFilter) iter.Seq2[chap.TaskView, error] {
	query := url.Values{"kind": {f.Kind}, "assignee": {f.Assignee}, "state": {f.State}, "outcome": {string(f.Outcome)}}
	return pages[chap.TaskView](ctx, c, "/api/tasks", query)
}

// Reviews yields the drafts that wait for reviewer (for anyone, if it is empty)
// and hold every word of search, oldest first.
func (c *Client) Reviews(ctx context.Context, reviewer, search string) iter.Seq2[chap.PendingReview, error] {
	return pages[chap.PendingReview](ctx, c, "/api/reviews", url.Values{"reviewer": {reviewer}, "q": {search}})
}

// An EntryFilter selects entries by each field that is set.
type EntryFilter struct {
	Method, From, TaskID string
	NewestFirst          bool
}

// Entries yields the entries that match, with their results.
func (c *Client) Entries(ctx context.Context, f EntryFilter) iter.Seq2[log.Entry, error] {
	query := url.Values{"method": {f.Method}, "from": {f.From}, "task_id": {f.TaskID}, "limit": {"500"}}
	query.Set("sealed", "true")
	query.Set("order", "oldest")
	if f.NewestFirst {
		query.Set("order", "newest")
	}
	return pages[log.Entry](ctx, c, "/api/entries", query)
}

// LogKeys returns the verifier key of each server that has used the database.
func (c *Client) LogKeys(ctx context.Context) ([]string, error) {
	body, err := c.do(ctx, http.MethodGet, "/log-keys", nil, nil)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	keys, err := io.ReadAll(io.LimitReader(body, maxAnswer))
	return strings.Fields(string(keys)), err
}

// Export returns the workspace's export as a stream, for [log.ReadExport].
func (c *Client) Export(ctx context.Context) (io.ReadCloser, error) {
	return c.open(ctx, "/audit", nil)
}

// Import stores an export as a read-only archive, whole or not at all.
func (c *Client) Import(ctx context.Context, export io.Reader) (*chap.Descriptor, error) {
	return fetch[chap.Descriptor](ctx, c, http.MethodPut, "/audit", export)
}

// Proof returns the inclusion proof of an entry, unverified.
func (c *Client) Proof(ctx context.Context, seq int64) (*proof.Inclusion, error) {
	return fetch[proof.Inclusion](ctx, c, http.MethodGet, "/audit/"+strconv.FormatInt(seq, 10)+"/proof", nil)
}
