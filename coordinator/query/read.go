// Package query answers reads: views, searches, reports and waits. It changes no log.
package query

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sort"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/sourcegraph/jsonrpc2"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/notary"
	"github.com/chapd/chapd/coordinator/query/index"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/internal/repeat"
	"github.com/chapd/chapd/log"
)

// Config is a reader's settings.
type Config struct {
	Store  *store.Store
	Notary *notary.Notary
	// PublicURL, with no final slash, and Retention go into references.
	PublicURL, Retention string
}

// A Reader is safe for concurrent use.
type Reader struct {
	store     *store.Store
	notary    *notary.Notary
	publicURL string
	retention string
	watcher   watcher
	index     *index.Index
}

// New returns a reader. It hears of this server's commits through [Reader.Committed], and of others' in [Reader.Run].
func New(config Config) *Reader {
	return &Reader{
		store: config.Store, notary: config.Notary, publicURL: config.PublicURL, retention: config.Retention,
		watcher: watcher{workspaces: map[string]*watched{}}, index: index.New(config.Store),
	}
}

// Run does the reader's background work until ctx ends.
func (r *Reader) Run(ctx context.Context) {
	var indexing sync.WaitGroup
	defer indexing.Wait()
	indexing.Go(func() { r.index.Run(ctx) })
	repeat.Every(ctx, pollInterval, "watching for other servers' entries", r.poll)
}

func (r *Reader) resolver(workspace string) string { return r.publicURL + "/workspaces/" + workspace }

// cite names this server as the keeper of a reference.
func (r *Reader) cite(workspace string, reference log.Reference) *log.Reference {
	reference.Resolver, reference.Retention = r.resolver(workspace), r.retention
	return &reference
}

// A Stream writes a JSON value of any length, in little memory, and holds no
// connection while it waits for w. After an error the value is left unfinished.
type Stream func(w io.Writer) error

// Read answers a call that is a read. The error is a [*jsonrpc2.Error],
// [errs.Forbidden], or a fault that the caller should log and not show.
func (r *Reader) Read(ctx context.Context, scope Scope, call *rules.Call) (Stream, error) {
	stream, err := r.read(ctx, scope, call)
	if errors.Is(err, errs.NotFound) {
		return nil, chap.Refuse(jsonrpc2.CodeInvalidParams, "%v", err)
	}
	return stream, err
}

func (r *Reader) read(ctx context.Context, scope Scope, call *rules.Call) (Stream, error) {
	id := scope.Workspace
	h, err := r.store.Head(ctx, id)
	if err != nil {
		return nil, err
	}
	query, err := rules.Read(r.store.State(ctx, id), h.Head, call, time.Now())
	if err != nil {
		return nil, err
	}
	if err := r.checkQuery(ctx, scope, query); err != nil {
		return nil, err
	}
	switch q := query.(type) {
	case rules.Describe:
		return whole(r.Describe(ctx, id))
	case rules.Resolve:
		return whole(r.Resolve(ctx, id, q.Seq))
	case rules.VerifyChain:
		report, err := r.notary.VerifyChain(ctx, id)
		if err == nil && !report.OK {
			return nil, chap.Refuse(jsonrpc2.CodeInvalidParams, "%s", report.Message)
		}
		return whole(report, err)
	case rules.VerifyReceipt:
		return whole(map[string]bool{"verified": true}, r.notary.VerifyReceipt(ctx, id, q.Seq, q.COSE))
	case rules.Statements:
		return func(w io.Writer) error { return r.notary.WriteStatements(ctx, w, id, q) }, nil
	case rules.ReadEntries:
		return r.readEntries(ctx, scope, h, q)
	}
	return nil, fmt.Errorf("no answer to a %T", query)
}

func whole[T any](value T, err error) (Stream, error) {
	return func(w io.Writer) error { return json.MarshalWrite(w, value) }, err
}

func (r *Reader) readEntries(ctx context.Context, scope Scope, h store.Head, q rules.ReadEntries) (Stream, error) {
	id := scope.Workspace
	filter, next := q.Filter, q.Filter.ToSeq
	if !h.Workspace.Imported {
		var err error
		if filter, err = r.narrow(ctx, id, filter); err != nil {
			return nil, err
		}
	}
	// CHAP's entries hold requests only.
	requests := func(yield func(log.Entry, error) bool) {
		count := int64(0)
		for e, err := range r.entries(ctx, scope, filter, false) {
			if filter.TaskID != "" { // a client that follows its task, and not a replay of the chain
				e = opened(e)
			}
			if bytes.Equal(e.Open(e.Result), e.Result) { // otherwise an opening would have no value
				e.Result = nil
			}
			if !yield(e, err) {
				return
			}
			if count++; count == q.Limit {
				next = e.Seq + 1
				return
			}
		}
	}
	return func(w io.Writer) error {
		if err := log.WriteEntries(w, `{"entries":`, requests, ""); err != nil {
			return err
		}
		_, err := fmt.Fprintf(w, `,"next_seq":%d}`, next)
		return err
	}, nil
}

// opened returns an entry as its sender and its reviewers saw it. If it was sealed, that is not what the chain hashes.
func opened(e log.Entry) log.Entry {
	return log.Entry{Seq: e.Seq, Arrived: e.Arrived, Prev: e.Prev, Record: e.Open(e.Record), Result: e.Open(e.Result)}
}

// narrow cuts a filter's range down to its times. Arrival never goes back, so it needs no index.
func (r *Reader) narrow(ctx context.Context, workspace string, f log.Filter) (_ log.Filter, err error) {
	firstAt := func(t time.Time) int64 {
		return f.FromSeq + int64(sort.Search(int(max(f.ToSeq-f.FromSeq, 0)), func(i int) bool {
			e, failure := r.store.Entry(ctx, workspace, f.FromSeq+int64(i))
			err = cmp.Or(err, failure)
			return !e.Arrived.Before(t)
		}))
	}
	if !f.Since.IsZero() {
		f.FromSeq = firstAt(f.Since)
	}
	if !f.Until.IsZero() {
		f.ToSeq = firstAt(f.Until)
	}
	return f, err
}

// Size returns the number of entries in a workspace's log.
func (r *Reader) Size(ctx context.Context, workspace string) (int64, error) {
	h, err := r.store.Head(ctx, workspace)
	return h.Size, err
}

// settings returns a workspace's descriptor, less its members.
func (r *Reader) settings(ctx context.Context, workspace string) (*chap.Descriptor, error) {
	cause, err := r.notary.Frozen(ctx, workspace)
	if err != nil {
		return nil, err
	}
	h, err := r.store.Head(ctx, workspace)
	if lostWhole := cause != "" && errors.Is(err, errs.NotFound); lostWhole {
		return nil, errs.New(errs.Conflict, "%s", cause)
	} else if err != nil {
		return nil, err
	}
	descriptor, err := rules.ViewSettings(r.store.State(ctx, workspace), workspace, h.Head)
	if err != nil {
		return nil, err
	}
	descriptor.Resolver, descriptor.Frozen = r.resolver(workspace), cause
	return descriptor, nil
}

// A Resolved is an entry as a relying party gets it: with its digest, with its
// reference if it is a decision, and without its result.
type Resolved struct {
	entry     log.Entry
	reference *log.Reference
}

// MarshalJSON implements [json.Marshaler].
func (r Resolved) MarshalJSON() ([]byte, error) {
	data := r.entry.AppendJSON(nil)
	data = append(append(data[:len(data)-1], `,"digest":`...), rawjson.Quote(r.entry.Digest().String())...)
	if r.reference == nil {
		return append(data, '}'), nil
	}
	reference, err := json.Marshal(r.reference)
	return fmt.Appendf(data, `,"reference":%s}`, reference), err
}

// Resolve returns the entry that the id "audit/<seq>" names.
func (r *Reader) Resolve(ctx context.Context, workspace string, seq int64) (Resolved, error) {
	e, err := r.store.FindEntry(ctx, workspace, seq)
	for digest := range rawjson.Members(e.Openings) {
		if bytes.Contains(e.Result, digest) {
			e.Openings = rawjson.Without(e.Openings, string(digest))
		}
	}
	e.Result = nil
	resolved := Resolved{entry: e}
	if !e.Refused() && strings.HasPrefix(e.Method(), "decide.") {
		resolved.reference = r.cite(workspace, e.Reference(""))
	}
	return resolved, err
}
