package query

import (
	"context"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
)

// A QuestionFilter selects whispers or deliberations.
type QuestionFilter struct {
	// Participant, if set, must be asked, and in a deliberation must have yet to vote.
	Participant string
	// Open selects those that wait for people, and Closed the rest.
	Open, Closed bool
}

func (f QuestionFilter) list(kind string) store.List {
	switch {
	case !f.Closed:
		return store.List{Kind: kind, Order: store.ByQueue}
	case !f.Open:
		return store.List{Kind: kind, Order: store.Answered}
	}
	return store.List{Kind: kind, Order: store.Asked}
}

// Whispers lists each [chap.WhisperView] that matches.
func (r *Reader) Whispers(ctx context.Context, scope Scope, f QuestionFilter, paging Paging) (*Page, error) {
	return list(ctx, r, scope.Workspace, r.listed(ctx, scope.Workspace, f.list(rules.KindWhisper), paging), paging,
		func(state rules.State, w *rules.Workspace, data []byte) (*chap.WhisperView, error) {
			view, err := rules.ViewWhisper(state, w, data, f.Participant)
			if err != nil || view == nil {
				return nil, err
			}
			if held, err := scope.holdsQuestion(state, view.TaskID, view.From, view.To); !held {
				return nil, err
			}
			return view, nil
		})
}

// Deliberations lists each [chap.DeliberationView] that matches.
func (r *Reader) Deliberations(ctx context.Context, scope Scope, f QuestionFilter, paging Paging) (*Page, error) {
	return list(ctx, r, scope.Workspace, r.listed(ctx, scope.Workspace, f.list(rules.KindDeliberation), paging), paging,
		func(state rules.State, w *rules.Workspace, data []byte) (*chap.DeliberationView, error) {
			view, err := rules.ViewDeliberation(state, w, data, f.Participant)
			if err != nil || view == nil {
				return nil, err
			}
			var voters []string
			for _, voter := range view.Voters {
				voters = append(voters, voter.URI)
			}
			if held, err := scope.holdsQuestion(state, view.TaskID, view.From, voters); !held {
				return nil, err
			}
			return view, nil
		})
}

// A Summary is a workspace in a list of them.
type Summary struct {
	store.Summary
	// Frozen is the cause, if the workspace is frozen.
	Frozen string `json:"frozen,omitzero"`
}

// Workspaces lists workspaces in order of id, from the first after a given id.
// With only, it lists that one alone.
func (r *Reader) Workspaces(ctx context.Context, only, after string, limit int) ([]Summary, error) {
	stored, err := r.store.Workspaces(ctx, only, after, limit)
	if err != nil {
		return nil, err
	}
	summaries := make([]Summary, len(stored))
	for i, summary := range stored {
		cause, err := r.notary.Frozen(ctx, summary.ID)
		if store.Unreachable(err) { // any other fault is that workspace's own, and its descriptor reports it
			return nil, err
		}
		summaries[i] = Summary{summary, cause}
	}
	return summaries, nil
}
