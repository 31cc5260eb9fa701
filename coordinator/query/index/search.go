package index

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/store"
)

// Edited is the outcome, in a [Filter], of a round that was approved by an override.
const Edited = "edited"

// The facts that have keys. A task keeps the key of all that was ever true of it, so the rounds have the last word.
const (
	factKind     = "kind"
	factAgent    = "agent"
	factReviewer = "reviewer"
	factOutcome  = "outcome"
	factField    = "field"
	// factFast marks an approval within fastLimit.
	factFast  = "fast"
	fastLimit = time.Minute
)

func (s keySet) addOutcome(r *Round) {
	if r.Number == 0 {
		return
	}
	s.addFact(factOutcome, r.Outcome)
	if r.Edited {
		s.addFact(factOutcome, Edited)
	}
	if r.Outcome == chap.ReviewApproved && r.Took() <= fastLimit {
		s.addFact(factFast, "")
	}
	if r.Task.State == chap.StateSuperseded { // its view calls an approval that was not claimed withdrawn
		s.addFact(factOutcome, chap.ReviewWithdrawn)
	}
}

// A Filter selects rounds by each field that is set.
type Filter struct {
	// Words must each be in the task's id, kind, assignee or input, or in any of its drafts or comments.
	Words string
	Kind  string
	// Since and Until bound [Round.At]. Until is not included.
	Since, Until     time.Time
	Agent, DecidedBy string
	// Outcome is a review's, or [Edited].
	Outcome string
	// EditedField is one of the task's [EditedFields].
	EditedField    string
	ApprovedWithin time.Duration
	// Had is an outcome that the task's view must at some time have shown. It only spares reading other tasks.
	Had string
}

func (f Filter) matches(r *Round) bool {
	at := r.At()
	switch {
	case f.Kind != "" && r.Task.Kind != f.Kind, f.Agent != "" && r.Agent != f.Agent:
		return false
	case at.Before(f.Since), !f.Until.IsZero() && !at.Before(f.Until):
		return false
	case f.DecidedBy != "" && !slices.Contains(r.Reviewers(), f.DecidedBy):
		return false
	case f.ApprovedWithin != 0 && (r.Outcome != chap.ReviewApproved || r.Took() > f.ApprovedWithin):
		return false
	case (f.Outcome == Edited || f.EditedField != "") && !r.Edited:
		return false
	}
	return f.Outcome == "" || f.Outcome == Edited || f.Outcome == r.Outcome
}

func (f Filter) keys(workspace string) []int64 {
	words, facts := newKeySet(workspace), newKeySet(workspace)
	words.addQuery(f.Words)
	if len(words.keys) == 0 && strings.TrimSpace(f.Words) != "" {
		words.addFact("no task", "") // or a search for punctuation would find them all
	}
	for _, fact := range [][2]string{
		{factKind, f.Kind}, {factAgent, f.Agent}, {factReviewer, f.DecidedBy},
		{factOutcome, f.Outcome}, {factOutcome, f.Had}, {factField, f.EditedField},
	} {
		if fact[1] != "" {
			facts.addFact(fact[0], fact[1])
		}
	}
	if f.ApprovedWithin != 0 && f.ApprovedWithin <= fastLimit {
		facts.addFact(factFast, "")
	}
	return append(words.list(), facts.list()...) // the words first, since they are likelier to be rare
}

const (
	// Rounds are read for so many tasks at a time, and at most maxRounds of them.
	chunkTasks = 128
	maxRounds  = 1024
)

// A Search finds the rounds of one workspace that match a filter. It is for one request, and one goroutine.
type Search struct {
	index     *Index
	workspace string
	size      int64
	filter    Filter
	query     store.Search
	// segments holds the candidates that [Search.Among] has read.
	segments map[int64][]store.TaskRef
}

// Search begins a search, once the index has caught up with the log.
func (x *Index) Search(ctx context.Context, workspace string, f Filter) (*Search, error) {
	size, err := x.CatchUp(ctx, workspace)
	return &Search{
		index: x, workspace: workspace, size: size, filter: f, segments: map[int64][]store.TaskRef{},
		query: store.Search{Keys: f.keys(workspace), Since: f.Since, Until: f.Until},
	}, err
}

// Rounds yields the rounds that match, some at a time, in the order in which their tasks were created, or
// in reverse. It begins past the task that an entry created. A task's own rounds always come oldest first.
func (s *Search) Rounds(ctx context.Context, past int64, reverse bool) iter.Seq2[[]*Round, error] {
	return func(yield func([]*Round, error) bool) {
		last := (s.size - 1) / store.SegmentSize
		from, to, step := max(past, 0)/store.SegmentSize, last, int64(1)
		if reverse {
			from, to, step = min(from, last), 0, -1
		}
		for 0 <= from && from <= last {
			segment, tasks, err := s.next(ctx, from, to)
			if err != nil {
				yield(nil, err)
				return
			}
			if reverse {
				slices.Reverse(tasks)
			}
			passed := func(t store.TaskRef) bool { return cmp.Compare(t.Seq, past) != int(step) }
			for rounds, err := range s.roundsOf(ctx, slices.DeleteFunc(tasks, passed)) {
				if !yield(rounds, err) || err != nil {
					return
				}
			}
			from = segment + step
		}
	}
}

// next returns the first segment in a range that may hold a match, with its candidates. If there is none it returns to.
func (s *Search) next(ctx context.Context, from, to int64) (int64, []store.TaskRef, error) {
	if err := s.index.searching.Acquire(ctx, 1); err != nil {
		return to, nil, err
	}
	defer s.index.searching.Release(1)
	segment, err := s.index.store.NextSegment(ctx, s.workspace, s.query, from, to)
	if err != nil || segment < 0 {
		return to, nil, err
	}
	tasks, err := s.index.store.Matches(ctx, s.workspace, s.query, segment)
	return segment, tasks, err
}

// read returns the first rounds of some tasks, less those of the first task up to a round.
func (s *Search) read(ctx context.Context, tasks []store.TaskRef, after int) ([]*Round, error) {
	if err := s.index.searching.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.index.searching.Release(1)
	return decodeRounds(s.index.store.Rounds(ctx, s.workspace, tasks, after, maxRounds))
}

// roundsOf yields those rounds of some tasks that match.
func (s *Search) roundsOf(ctx context.Context, tasks []store.TaskRef) iter.Seq2[[]*Round, error] {
	return func(yield func([]*Round, error) bool) {
		for after := 0; len(tasks) > 0; {
			chunk := tasks[:min(chunkTasks, len(tasks))]
			rounds, err := s.read(ctx, chunk, after)
			if err != nil {
				yield(nil, err)
				return
			}
			done := len(chunk)
			if after = 0; len(rounds) == maxRounds {
				last := rounds[maxRounds-1]
				done = slices.IndexFunc(chunk, func(t store.TaskRef) bool { return t.Seq == last.Task.Seq })
				after = max(last.Number, 1)
			}
			tasks = tasks[done:]
			rounds = slices.DeleteFunc(rounds, func(r *Round) bool { return !s.filter.matches(r) })
			if len(rounds) > 0 && !yield(rounds, nil) {
				return
			}
		}
	}
}

// Among says which tasks have a round that matches, of those that some entries created.
func (s *Search) Among(ctx context.Context, created []int64) (map[int64]bool, error) {
	var tasks []store.TaskRef
	for _, seq := range created {
		segment := seq / store.SegmentSize
		candidates, known := s.segments[segment]
		if !known {
			var err error
			if _, candidates, err = s.next(ctx, segment, segment); err != nil {
				return nil, err
			}
			s.segments[segment] = candidates
		}
		bySeq := func(t store.TaskRef, seq int64) int { return cmp.Compare(t.Seq, seq) }
		if i, found := slices.BinarySearchFunc(candidates, seq, bySeq); found {
			tasks = append(tasks, candidates[i])
		}
	}
	matching := map[int64]bool{}
	for rounds, err := range s.roundsOf(ctx, tasks) {
		if err != nil {
			return nil, err
		}
		for _, r := range rounds {
			matching[r.Task.Seq] = true
		}
	}
	return matching, nil
}
