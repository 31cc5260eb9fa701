package rpc

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/coordinator"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
)

func (s *Server) entries(w http.ResponseWriter, r *request) error {
	q := r.query()
	filter := log.Filter{
		Method: q.Get("method"), From: q.Get("from"), TaskID: q.Get("task_id"),
		Outcome: q.oneOf("outcome", q.Get("outcome"), "accepted", "refused"),
	}
	return s.sendPage(w, q, "entries", true, func(p coordinator.Paging, _ *listing) (*coordinator.Page, error) {
		if filter.TaskID != "" {
			return s.taskTimeline(r.Context(), r.workspace, filter, p)
		}
		return s.coordinator.Timeline(r.Context(), r.workspace, filter, p)
	})
}

// taskTimeline starts a task's entries with the one that created it, which the
// log does not file under the task: its params could not name it.
func (s *Server) taskTimeline(ctx context.Context, workspace string, filter log.Filter, p coordinator.Paging) (*coordinator.Page, error) {
	creation, seq, err := s.creation(ctx, workspace, filter)
	if err != nil {
		return nil, err
	}
	page, err := s.coordinator.Timeline(ctx, workspace, filter, p)
	switch {
	case err != nil || creation == nil:
	case p.NewestFirst && page.Next == nil && (p.After == nil || *p.After > seq):
		if len(page.Items) == p.Limit {
			page.Next = new(seq + 1)
		} else {
			page.Items = append(page.Items, creation)
		}
	case !p.NewestFirst && (p.After == nil || *p.After < seq):
		if page.Items = slices.Insert(page.Items, 0, creation); len(page.Items) > p.Limit {
			page.Items = page.Items[:p.Limit]
			page.Next = new(int64)
			err = json.Unmarshal(rawjson.Get(page.Items[p.Limit-1], "seq"), page.Next)
		}
	}
	return page, err
}

// creation returns the entry that created the filter's task, if the rest of the filter selects it.
func (s *Server) creation(ctx context.Context, workspace string, filter log.Filter) (entry jsontext.Value, seq int64, _ error) {
	task, err := s.coordinator.Task(ctx, workspace, filter.TaskID)
	if errors.Is(err, coordinator.ErrNotFound) {
		return nil, 0, nil
	} else if err != nil {
		return nil, 0, err
	}
	filter.TaskID, filter.FromSeq, filter.ToSeq = "", task.Seq, task.Seq+1
	for e, err := range s.coordinator.Entries(ctx, workspace, filter, false) {
		if err != nil {
			return nil, 0, err
		}
		entry = e.AppendJSON(nil)
	}
	return entry, task.Seq, nil
}
