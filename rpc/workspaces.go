package rpc

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/query"
	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/rpc/auth"
)

// maxInboxBytes bounds the drafts in an inbox, however many workspaces they come from.
const maxInboxBytes = 8 << 20

func (s *Server) workspaces(r *request) (any, error) {
	q := &r.query
	limit, after := q.limit(), q.Get("cursor")
	q.check(after == "" || chap.CheckWorkspaceID(after) == nil, "cursor must be the next of an earlier page")
	if q.err != nil {
		return nil, q.err
	}
	list, err := s.workspacesOf(r.Context(), r.caller, after, limit+1)
	if err != nil {
		return nil, err
	}
	next := ""
	if len(list) > limit {
		list, next = list[:limit], list[limit-1].ID
	}
	return struct {
		Workspaces []query.Summary `json:"workspaces"`
		Next       string          `json:"next,omitzero"`
	}{list, next}, nil
}

func (s *Server) workspacesOf(ctx context.Context, who auth.Caller, after string, limit int) ([]query.Summary, error) {
	if who.IsAdmin() {
		return s.reader.Workspaces(ctx, "", after, limit)
	}
	var list []query.Summary
	for _, m := range who.Memberships() {
		one, err := s.reader.Workspaces(ctx, m.Workspace, after, 1)
		if err != nil {
			return nil, err
		}
		list = append(list, one...)
	}
	return list, nil
}

// inbox lists what waits for the caller in all their workspaces, oldest first.
func (s *Server) inbox(r *request) (any, error) {
	q := &r.query
	limit, memberships := q.limit(), r.caller.Memberships()
	if q.err != nil {
		return nil, q.err
	}
	if r.caller.Participant == "" && !r.caller.IsPerson() {
		return nil, errs.New(errs.Forbidden, "an inbox is a participant's: sign in, or use your own token")
	}
	var inbox struct {
		Reviews []jsontext.Value `json:"reviews"`
		// More holds the workspaces whose drafts are not all listed.
		More []string `json:"more"`
	}
	for _, m := range memberships {
		reviews, more, err := s.waitingIn(r, m, limit, maxInboxBytes/len(memberships))
		if err != nil {
			return nil, err
		}
		inbox.Reviews = append(inbox.Reviews, reviews...)
		if more {
			inbox.More = append(inbox.More, m.Workspace)
		}
	}
	since := func(review []byte) string { return rawjson.String(rawjson.Get(review, "requested_at")) }
	slices.SortStableFunc(inbox.Reviews, func(a, b jsontext.Value) int { return cmp.Compare(since(a), since(b)) })
	return inbox, nil
}

// waitingIn returns a workspace's part of an inbox. A frozen one has none.
func (s *Server) waitingIn(r *request, m chap.Membership, limit, room int,
) (reviews []jsontext.Value, more bool, _ error) {
	member, err := s.auth.Check(r.Context(), r.credential.In(m.Workspace))
	if errors.Is(err, errs.Conflict) || errors.Is(err, errs.Forbidden) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, err
	}
	filter := query.ReviewFilter{Reviewer: m.Participant}
	page, err := s.reader.Reviews(r.Context(), member.Scope(m.Workspace), filter, query.Paging{Limit: limit})
	if err != nil {
		return nil, false, err
	}
	for _, review := range page.Items {
		if room < 0 {
			return reviews, true, nil
		}
		room -= len(review)
		reviews = append(reviews, rawjson.With(review, "workspace", rawjson.Quote(m.Workspace)))
	}
	return reviews, page.Next != nil, nil
}
