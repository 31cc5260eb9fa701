package query

import (
	"context"
	"errors"
	"slices"

	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/log"
)

// Timeline lists the entries that match the filter's names and outcome. A task's entries start
// with the one that created it, which the log does not file under the task: its params could not name it.
// Their content is plain, unless they are asked for sealed, as the chain holds them.
func (r *Reader) Timeline(ctx context.Context, scope Scope, f log.Filter, sealed bool, paging Paging) (*Page, error) {
	if err := r.checkFilter(ctx, scope, f); err != nil {
		return nil, err
	}
	workspace := scope.Workspace
	h, err := r.store.Head(ctx, workspace)
	if err != nil {
		return nil, err
	}
	f.FromSeq, f.ToSeq = min(paging.start().Seq, h.Size)+1, h.Size
	if paging.NewestFirst {
		f.FromSeq, f.ToSeq = 0, paging.start().Seq
	}
	parts := []log.Filter{f}
	if f.TaskID != "" {
		task, err := r.Task(ctx, Scope{Workspace: workspace}, f.TaskID)
		if err == nil {
			parts = withCreation(f, task.Seq)
		} else if !errors.Is(err, errs.NotFound) {
			return nil, err
		}
	}
	if paging.NewestFirst {
		slices.Reverse(parts)
	}
	page := &Page{}
	for _, part := range parts {
		for e, err := range r.entries(ctx, scope, part, paging.NewestFirst) {
			if err != nil {
				return nil, err
			}
			if !sealed {
				e = opened(e)
			}
			if room, err := page.add(paging, Cursor{Seq: e.Seq}, e); !room {
				return page, err
			}
		}
	}
	return page, nil
}

// withCreation returns, in order, filters that select what a task's filter does and the entry created.
func withCreation(f log.Filter, created int64) []log.Filter {
	if created < f.FromSeq || created >= f.ToSeq {
		return []log.Filter{f}
	}
	before, creation, after := f, f, f
	before.ToSeq = created
	creation.TaskID, creation.FromSeq, creation.ToSeq = "", created, created+1
	after.FromSeq = created + 1
	return []log.Filter{before, creation, after}
}
