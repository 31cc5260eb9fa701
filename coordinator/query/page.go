package query

import (
	"context"
	"errors"
	"iter"
	"math"
	"strconv"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/log"
)

// maxPageBytes ends a page of large items early.
const maxPageBytes = 1 << 20

// A Cursor is a position in a list.
type Cursor store.Position

func (c Cursor) String() string {
	text := strconv.FormatInt(c.Seq, 10)
	if c.Due != nil {
		text += "_" + strconv.FormatInt(*c.Due, 10)
	}
	return text
}

// ParseCursor reads what [Cursor.String] wrote.
func ParseCursor(text string) (Cursor, error) {
	seqText, dueText, hasDue := strings.Cut(text, "_")
	seq, err := strconv.ParseUint(seqText, 10, 63)
	if !hasDue {
		return Cursor{Seq: int64(seq)}, err
	}
	// 59 bits hold every year of RFC 3339, and little more than PostgreSQL does.
	due, dueErr := strconv.ParseUint(dueText, 10, 59)
	return Cursor{Seq: int64(seq), Due: new(int64(due))}, errors.Join(err, dueErr)
}

// Paging asks for a page of a list.
type Paging struct {
	Limit       int
	NewestFirst bool
	// After is the Next of the page before, or nil for the first.
	After *Cursor
}

// start returns the position past which the page begins.
func (p Paging) start() Cursor {
	switch {
	case p.After != nil:
		return *p.After
	case p.NewestFirst:
		return Cursor{Seq: math.MaxInt64}
	}
	return Cursor{Seq: -1}
}

// A Page is part of a list, each item as JSON. Next is nil on the last page.
type Page struct {
	Items []jsontext.Value
	Next  *Cursor

	bytes int
	last  Cursor
}

// add reports whether the page had room for the item at that position.
func (p *Page) add(paging Paging, position Cursor, item any) (bool, error) {
	if len(p.Items) == paging.Limit || p.bytes > maxPageBytes {
		p.Next = &p.last
		return false, nil
	}
	data, err := json.Marshal(item)
	p.Items, p.bytes, p.last = append(p.Items, data), p.bytes+len(data), position
	return err == nil, err
}

// chunkSize is how many records are read at a time, with their entries.
const chunkSize = 128

// An entryReader reads entries a page at a time, and keeps its first fault.
type entryReader struct {
	state *store.CachedState
	err   error
}

// newEntryReader is told which entries will be read, in order.
func (r *Reader) newEntryReader(ctx context.Context, workspace string, upcoming []int64) *entryReader {
	state := r.store.CachedState(ctx, workspace)
	state.Upcoming = func() []int64 { return upcoming }
	return &entryReader{state: state}
}

func (r *entryReader) get(seq int64) (e log.Entry) {
	if r.err == nil {
		e, r.err = r.state.Entry(seq)
	}
	return e
}

// An item is a record, and its place in a list.
type item struct {
	rules.Record
	position Cursor
}

// chunks are the items of a list from the start of a page on, some at a time.
type chunks = iter.Seq2[[]item, error]

func (r *Reader) listed(ctx context.Context, workspace string, from store.List, paging Paging) chunks {
	paging.NewestFirst = paging.NewestFirst && from.Order != store.ByDeadline
	from.Reverse = paging.NewestFirst
	return func(yield func([]item, error) bool) {
		for past := store.Position(paging.start()); ; {
			records, err := r.store.List(ctx, workspace, from, past, chunkSize)
			items := make([]item, len(records))
			for i, record := range records {
				past = from.Position(record)
				items[i] = item{record, Cursor(past)}
			}
			if !yield(items, err) || len(records) < chunkSize {
				return
			}
		}
	}
}

// A viewer returns the view of a record, or nil to pass it over.
type viewer[V any] func(state rules.State, w *rules.Workspace, data []byte) (*V, error)

// list returns a page of the views of some records.
func list[V any](ctx context.Context, r *Reader, workspace string, from chunks, paging Paging, view viewer[V],
) (*Page, error) {
	head, err := r.store.Head(ctx, workspace)
	if err != nil {
		return nil, err
	}
	return fill(r.store.CachedState(ctx, workspace), &head.Workspace, from, paging, view)
}

// fill is [list] for a caller that has read the head.
func fill[V any](state *store.CachedState, w *rules.Workspace, from chunks, paging Paging, view viewer[V],
) (*Page, error) {
	page := &Page{}
	for items, err := range from {
		if err != nil {
			return nil, err
		}
		state.Upcoming = sync.OnceValue(func() (seqs []int64) {
			for _, item := range items {
				seqs = append(seqs, item.Shown()...)
			}
			return seqs
		})
		for _, item := range items {
			viewed, err := view(state, w, item.Data)
			if err != nil {
				return nil, err
			}
			if viewed == nil {
				continue
			}
			if room, err := page.add(paging, item.position, viewed); !room {
				return page, err
			}
		}
	}
	return page, nil
}
