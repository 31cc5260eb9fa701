package rpc

import (
	"cmp"
	"context"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/query"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/log"
)

func (s *Server) task(r *request) (any, error) {
	id, wait := r.PathValue("id"), r.query.wait()
	if r.query.err != nil {
		return nil, r.query.err
	}
	read := inTurn(r, func() (*chap.TaskView, error) { return s.reader.Task(r.Context(), r.scope(), id) })
	if wait == 0 {
		return read()
	}
	waiting, cancel := context.WithTimeout(r.Context(), wait)
	defer cancel()
	defer context.AfterFunc(s.draining, cancel)()
	s.auth.OnEnd(waiting, r.credential, cancel)
	task, err := s.reader.AwaitTask(r.workspace, id, read, waiting.Done())
	if err == nil {
		_, err = s.auth.Check(r.Context(), r.credential)
	}
	return task, err
}

// A listing is a page under the name of its list.
type listing struct {
	List map[string][]jsontext.Value `json:",embed"`
	Open *int64                      `json:"open,omitzero"`
	Next string                      `json:"next,omitzero"`
}

// list returns the page that fetch gives, unless the query has a fault.
func (q *urlQuery) list(name string, newestFirst bool, fetch func(query.Paging) (*query.Page, error),
) (*listing, error) {
	paging := q.paging(newestFirst)
	if q.err != nil {
		return nil, q.err
	}
	page, err := fetch(paging)
	if err != nil {
		return nil, err
	}
	list := &listing{List: map[string][]jsontext.Value{name: page.Items}}
	if page.Next != nil {
		list.Next = page.Next.String()
	}
	return list, nil
}

func (s *Server) describe(r *request) (any, error) {
	if r.query.Has("member") {
		return s.reader.DescribeFor(r.Context(), r.workspace, r.query.Get("member"))
	}
	return s.reader.Describe(r.Context(), r.workspace)
}

func (s *Server) members(r *request) (any, error) {
	q := &r.query
	ofType := q.oneOf("type", q.Get("type"), rules.MemberTypes()...)
	return q.list("members", false, func(p query.Paging) (*query.Page, error) {
		return s.reader.Members(r.Context(), r.workspace, ofType, p)
	})
}

func (s *Server) tasks(r *request) (any, error) {
	q := &r.query
	wanted := query.TaskQuery{States: q.someOf("state", rules.TaskStates()...), ByDeadline: q.byDeadline()}
	wanted.Rounds = q.filter().Filter
	wanted.Latest = rules.TaskFilter{
		Assignee: q.Get("assignee"),
		Outcome:  q.oneOf("outcome", q.Get("outcome"), chap.ReviewOutcomes()...),
		Claim:    q.oneOf("claim", q.Get("claim"), rules.AnyClaim, "succeeded", "failed", "unknown"),
	}
	if wanted.States == nil {
		wanted.States = rules.TaskStates()
	} else if wanted.ByDeadline {
		q.check(slices.Equal(wanted.States, []string{chap.StateReviewRequested}),
			"sort=deadline lists the tasks in state review_requested: name no other")
	}
	return q.list("tasks", true, func(p query.Paging) (*query.Page, error) {
		return s.reader.Tasks(r.Context(), r.scope(), wanted, p)
	})
}

func (s *Server) reviews(r *request) (any, error) {
	q := &r.query
	filter := query.ReviewFilter{Reviewer: q.Get("reviewer"), Search: q.filter().Words, ByDeadline: q.byDeadline()}
	filter.Unmeetable = q.oneOf("unmeetable", q.Get("unmeetable"), "true") != ""
	list, err := q.list("reviews", false, func(p query.Paging) (*query.Page, error) {
		return s.reader.Reviews(r.Context(), r.scope(), filter, p)
	})
	if err != nil || !r.caller.ReadAll {
		return list, err
	}
	open, err := s.store.OpenReviews(r.Context(), r.workspace)
	list.Open = &open
	return list, err
}

func (s *Server) entries(r *request) (any, error) {
	q := &r.query
	filter := log.Filter{
		Method: q.Get("method"), From: q.Get("from"), TaskID: q.Get("task_id"),
		Outcome: q.oneOf("outcome", q.Get("outcome"), "accepted", "refused"),
	}
	sealed := q.oneOf("sealed", q.Get("sealed"), "true", "false") == "true"
	return q.list("entries", true, func(p query.Paging) (*query.Page, error) {
		return s.reader.Timeline(r.Context(), r.scope(), filter, sealed, p)
	})
}

// questions is the route of a list of whispers or of deliberations.
func questions(name string,
	fetch func(context.Context, query.Scope, query.QuestionFilter, query.Paging) (*query.Page, error),
) route {
	return paged(func(r *request) (any, error) {
		q := &r.query
		state := cmp.Or(q.oneOf("state", q.Get("state"), "open", "closed", "all"), "open")
		filter := query.QuestionFilter{Participant: q.Get("participant")}
		filter.Open, filter.Closed = state != "closed", state != "open"
		return q.list(name, filter.Closed, func(p query.Paging) (*query.Page, error) {
			return fetch(r.Context(), r.scope(), filter, p)
		})
	}, "participant", "state")
}
