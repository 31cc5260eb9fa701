package query

import (
	"cmp"
	"context"
	"slices"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/query/index"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/evidence/bundle"
	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/log"
)

// viewTask returns nil for a task that does not match, or is outside the scope.
func (r *Reader) viewTask(state rules.State, scope Scope, w *rules.Workspace, data []byte, f rules.TaskFilter,
) (*chap.TaskView, error) {
	if held, err := scope.holdsRecord(state, data); !held {
		return nil, err
	}
	task, err := rules.ViewTask(state, w, data, f)
	if task != nil && task.Reference != nil {
		task.Reference = r.cite(scope.Workspace, *task.Reference)
	}
	return task, err
}

func noTask(workspace, id string) error {
	return errs.New(errs.NotFound, "workspace %q has no task %.300q", workspace, id)
}

// Task returns one task. It outlasts a short outage of the database, because
// CHAP's bridges withdraw a review at the first read that fails.
func (r *Reader) Task(ctx context.Context, scope Scope, id string) (*chap.TaskView, error) {
	return store.Retry(ctx, func() (*chap.TaskView, error) {
		state := r.store.State(ctx, scope.Workspace)
		data, err := state.Record(store.TaskKey(id))
		if err != nil {
			return nil, err
		}
		head, err := r.store.Head(ctx, scope.Workspace)
		switch {
		case err != nil:
			return nil, err
		case head.Workspace.Imported && scope.Agent == "":
			return r.archivedTask(ctx, scope.Workspace, id)
		case data == nil:
			return nil, noTask(scope.Workspace, id)
		}
		task, err := r.viewTask(state, scope, &head.Workspace, data, rules.TaskFilter{})
		if err == nil && task == nil {
			return nil, scope.refuse("this is not one of the agent's tasks")
		}
		return task, err
	})
}

// A TaskQuery selects the tasks that match both filters and are in one of the states.
type TaskQuery struct {
	// Latest is about the task as it stands, and Rounds about any one of its rounds.
	Latest rules.TaskFilter
	Rounds index.Filter
	States []string
	// ByDeadline selects the tasks under review in place of States, and orders them as [ReviewFilter] does.
	ByDeadline bool
}

// Tasks lists the [chap.TaskView] of each task that the query selects.
func (r *Reader) Tasks(ctx context.Context, scope Scope, q TaskQuery, paging Paging) (*Page, error) {
	head, err := r.store.Head(ctx, scope.Workspace)
	if err != nil {
		return nil, err
	}
	q.Latest.Kind = q.Rounds.Kind
	if q.Latest.Outcome == chap.ReviewPending {
		q.States = slices.DeleteFunc(slices.Clone(q.States), hasNoOpenRound)
	}
	if head.Workspace.RecoveredSeq == 0 { // a recovery withdraws approvals without naming them
		q.Rounds.Had = q.Latest.Outcome
	}
	var records chunks
	switch {
	case head.Workspace.Imported && scope.Agent == "":
		return r.archivedTasks(ctx, scope.Workspace, q, paging)
	case q.ByDeadline || !slices.ContainsFunc(q.States, hasNoOpenRound):
		// Open reviews are few, so it is quicker to go through them than through all that a word finds.
		records = r.listed(ctx, scope.Workspace, q.list(scope), paging)
		records = r.matching(ctx, scope.Workspace, q.beyondRecords(), records)
	case q.Latest.Outcome == "" && q.beyondRecords() == index.Filter{}:
		records = r.listed(ctx, scope.Workspace, q.list(scope), paging)
	default:
		records = r.found(ctx, scope.Workspace, q, paging)
	}
	view := func(state rules.State, w *rules.Workspace, data []byte) (*chap.TaskView, error) {
		return r.viewTask(state, scope, w, data, q.Latest)
	}
	return fill(r.store.CachedState(ctx, scope.Workspace), &head.Workspace, records, paging, view)
}

func hasNoOpenRound(state string) bool {
	return state != chap.StateReviewRequested && state != chap.StatePaused
}

func (q TaskQuery) list(scope Scope) store.List {
	list := store.List{Kind: rules.KindTask, Order: store.ByState, States: q.States}
	list.Mark, list.Reader = q.Latest.Mark(), scope.Agent
	if q.ByDeadline {
		list.Order = store.ByDeadline
	}
	return list
}

// beyondRecords returns the part of the query that a task's record cannot answer.
func (q TaskQuery) beyondRecords() index.Filter {
	q.Rounds.Kind, q.Rounds.Had = "", ""
	return q.Rounds
}

// search passes use the tasks that the index finds from the start of a page on, some at a time.
func (r *Reader) search(ctx context.Context, workspace string, f index.Filter, paging Paging,
	use func([]index.Task) (more bool, _ error),
) error {
	search, err := r.index.Search(ctx, workspace, f)
	if err != nil {
		return err
	}
	last := int64(-1)
	for rounds, err := range search.Rounds(ctx, paging.start().Seq, paging.NewestFirst) {
		if err != nil {
			return err
		}
		var tasks []index.Task
		for _, round := range rounds {
			if round.Task.Seq != last {
				tasks, last = append(tasks, round.Task), round.Task.Seq
			}
		}
		if more, err := use(tasks); !more || err != nil {
			return err
		}
	}
	return nil
}

func idsOf(tasks []index.Task) (ids []string) {
	for _, task := range tasks {
		ids = append(ids, task.ID)
	}
	return ids
}

// found yields the records of the tasks that the index finds.
func (r *Reader) found(ctx context.Context, workspace string, q TaskQuery, paging Paging) chunks {
	return func(yield func([]item, error) bool) {
		err := r.search(ctx, workspace, q.Rounds, paging, func(tasks []index.Task) (bool, error) {
			records, err := r.store.State(ctx, workspace).Tasks(idsOf(tasks))
			if err != nil {
				return false, err
			}
			var items []item
			for i, record := range records {
				if record.Created = tasks[i].Seq; slices.Contains(q.States, record.State) {
					items = append(items, item{record, Cursor{Seq: record.Created}})
				}
			}
			return yield(items, nil), nil
		})
		if err != nil {
			yield(nil, err)
		}
	}
}

// matching keeps the tasks that a filter selects, without reading their content.
func (r *Reader) matching(ctx context.Context, workspace string, f index.Filter, tasks chunks) chunks {
	if f == (index.Filter{}) {
		return tasks
	}
	return func(yield func([]item, error) bool) {
		search, failure := r.index.Search(ctx, workspace, f)
		for items, err := range tasks {
			var created []int64
			for _, item := range items {
				created = append(created, item.Created)
			}
			var matches map[int64]bool
			if err = cmp.Or(failure, err); err == nil {
				matches, err = search.Among(ctx, created)
			}
			if !yield(slices.DeleteFunc(items, func(i item) bool { return !matches[i.Created] }), err) {
				return
			}
		}
	}
}

// A ReviewFilter selects open reviews by each field that is set.
type ReviewFilter struct {
	Reviewer, Search string
	// Unmeetable selects those for which too few reviewers are left.
	Unmeetable bool
	// ByDeadline puts the soonest deadline first, and reviews with none last.
	ByDeadline bool
}

// Reviews lists each [chap.PendingReview] that matches.
func (r *Reader) Reviews(ctx context.Context, scope Scope, f ReviewFilter, paging Paging) (*Page, error) {
	from := store.List{Kind: rules.KindTask, Order: store.ByQueue}
	if f.ByDeadline {
		from.Order = store.ByDeadline
	}
	open := r.listed(ctx, scope.Workspace, from, paging)
	open = r.matching(ctx, scope.Workspace, index.Filter{Words: f.Search}, open)
	view := func(state rules.State, w *rules.Workspace, data []byte) (*chap.PendingReview, error) {
		if held, err := scope.holdsRecord(state, data); !held {
			return nil, err
		}
		review, err := rules.ViewPending(state, w, data, f.Reviewer)
		if review != nil && f.Unmeetable && !review.Unmeetable {
			return nil, err
		}
		return review, err
	}
	return list(ctx, r, scope.Workspace, open, paging, view)
}

// Bundle returns the evidence for a task, if the scope covers all of that task's entries.
func (r *Reader) Bundle(ctx context.Context, scope Scope, taskID string) (*bundle.Bundle, error) {
	if err := r.checkFilter(ctx, scope, log.Filter{TaskID: taskID}); err != nil {
		return nil, err
	}
	head, err := r.store.Head(ctx, scope.Workspace)
	if err != nil {
		return nil, err
	}
	if head.Workspace.Foreign {
		return nil, errs.New(errs.NotFound, "another coordinator made this archive, and its log does not show which "+
			"entry created a task: check its export with chapd verify approval")
	}
	task, err := r.Task(ctx, scope, taskID)
	if err != nil {
		return nil, err
	}
	b, err := r.notary.Bundle(ctx, scope.Workspace, taskID, task.Seq)
	if err != nil {
		return nil, err
	}
	// The other entries are the workspace's, without which the task's prove nothing.
	isOther := func(e log.Entry) bool { return e.StringParam("task_id") != taskID }
	own := slices.DeleteFunc(slices.Clone(b.Entries), isOther)
	if held, err := r.heldEntries(ctx, scope, own); err != nil || len(held) < len(own) {
		return nil, cmp.Or(err, scope.refuse("this task was replaced by one that is not the agent's"))
	}
	return b, nil
}
