package query

import (
	"context"
	"slices"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/query/index"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/log"
)

// An archive has entries and no state, so the views of its tasks are made from the search index.

func (r *Reader) archivedTask(ctx context.Context, workspace, id string) (*chap.TaskView, error) {
	if _, err := r.index.CatchUp(ctx, workspace); err != nil {
		return nil, err
	}
	latest, err := r.index.Latest(ctx, workspace, []string{id})
	if err != nil {
		return nil, err
	}
	if len(latest) == 0 {
		return nil, noTask(workspace, id)
	}
	return r.viewArchived(ctx, workspace, latest[0])
}

func (r *Reader) archivedTasks(ctx context.Context, workspace string, q TaskQuery, paging Paging) (*Page, error) {
	page := &Page{}
	err := r.search(ctx, workspace, q.Rounds, paging, func(tasks []index.Task) (bool, error) {
		latest, err := r.index.Latest(ctx, workspace, idsOf(tasks))
		if err != nil {
			return false, err
		}
		for _, round := range slices.DeleteFunc(latest, q.rulesOut) {
			view, err := r.viewArchived(ctx, workspace, round)
			if err != nil {
				return false, err
			}
			if room, err := page.add(paging, Cursor{Seq: round.Task.Seq}, view); !room {
				return false, err
			}
		}
		return true, nil
	})
	return page, err
}

// rulesOut reports whether an archived task with this latest round is not wanted.
func (q TaskQuery) rulesOut(latest *index.Round) bool {
	f, task, claim := q.Latest, latest.Task, latest.Claim
	switch {
	case !slices.Contains(q.States, task.State), q.ByDeadline && task.State != chap.StateReviewRequested:
		return true
	case f.Claim != "" && (claim == nil || f.Claim != rules.AnyClaim && f.Claim != claim.Outcome):
		return true
	}
	return f.Assignee != "" && f.Assignee != task.Assignee || f.Outcome != "" && f.Outcome != latest.Outcome
}

func (r *Reader) viewArchived(ctx context.Context, workspace string, latest *index.Round) (*chap.TaskView, error) {
	task := latest.Task
	seqs := []int64{task.Seq, latest.Opened.Seq}
	for _, vote := range latest.Votes {
		seqs = append(seqs, vote.Seq)
	}
	entries := r.newEntryReader(ctx, workspace, seqs)
	created := entries.get(task.Seq)
	view := &chap.TaskView{
		TaskID: task.ID, Kind: task.Kind, State: task.State, Assignee: task.Assignee, Seq: task.Seq,
		CreatedAt: log.FormatTime(created.Arrived), UpdatedAt: log.FormatTime(latest.At()), CreatedBy: created.From(),
		Input: rules.InputOf(created), Claim: latest.Claim,
	}
	if latest.Number == 0 {
		return view, entries.err
	}
	request := entries.get(latest.Opened.Seq)
	view.Artefact = rules.ContentOf(request)
	view.Review = &chap.ReviewView{Authors: []string{latest.Agent}, RoundView: chap.RoundView{
		Round: latest.Number, Seq: request.Seq, Rule: latest.Rule, RequestedAt: log.FormatTime(request.Arrived),
		ArtefactDigest: rules.DraftDigestOf(request), Outcome: latest.Outcome, Approvers: latest.Approvers,
	}}
	for _, vote := range latest.Votes {
		view.Review.Decisions = append(view.Review.Decisions, rules.ViewDecision(entries.get(vote.Seq)))
	}
	if latest.Decided() {
		view.Reference = r.cite(workspace, entries.get(latest.Ended.Seq).Reference(""))
	}
	if latest.Outcome == chap.ReviewApproved {
		view.Output = rules.ContentOf(entries.get(finalDraft(latest)))
	}
	return view, entries.err
}

// finalDraft returns the seq of the entry that holds a round's draft, with any edits.
func finalDraft(round *index.Round) int64 {
	if round.Edited {
		return round.Ended.Seq
	}
	return round.Opened.Seq
}
