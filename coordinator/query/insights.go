package query

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/query/index"
	"github.com/chapd/chapd/internal/dates"
)

const (
	// quickLimit is the time within which nobody has read a draft.
	quickLimit = 5 * time.Second
	maxGroups  = 50
)

// Insights are the figures of some rounds of review.
type Insights struct {
	Total Group `json:"total"`
	// Volume has a group for each day, week or month, as Interval says, named by its first day.
	Interval     string   `json:"interval"`
	Volume       []Group  `json:"volume"`
	ByKind       []Group  `json:"by_kind"`
	ByAgent      []Group  `json:"by_agent"`
	ByReviewer   []Group  `json:"by_reviewer"`
	EditedFields []Figure `json:"edited_fields"`
}

// A Group is the figures of the rounds that have something in common.
type Group struct {
	Name string `json:"name"`
	// Figures has rounds, each outcome, edited and quick. The last two are parts of approved.
	Figures map[string]Figure `json:",embed"`
	// These are the times from a request to its approval or rejection.
	Median *float64 `json:"median_seconds,omitzero"`
	P90    *float64 `json:"p90_seconds,omitzero"`
}

// A Figure is a number of rounds. Filter is the query that lists their tasks.
type Figure struct {
	Name   string `json:"name,omitzero"`
	Count  int    `json:"count"`
	Filter string `json:"filter,omitzero"`
}

// A tally counts rounds.
type tally struct {
	counts map[string]int
	took   []time.Duration
}

// The figures that are no outcome.
const (
	figureRounds = "rounds"
	figureQuick  = "quick"
)

func newTally() *tally { return &tally{counts: map[string]int{}} }

type tallies[Name comparable] map[Name]*tally

func (all tallies[Name]) of(name Name) *tally {
	if all[name] == nil {
		all[name] = newTally()
	}
	return all[name]
}

func (t *tally) add(round *index.Round) {
	t.counts[figureRounds]++
	t.counts[round.Outcome]++
	if round.Edited {
		t.counts[index.Edited]++
	}
	if round.Outcome == chap.ReviewApproved && round.Took() <= quickLimit {
		t.counts[figureQuick]++
	}
	if round.Decided() {
		t.took = append(t.took, round.Took())
	}
}

func (t *tally) merge(other *tally) {
	for name, count := range other.counts {
		t.counts[name] += count
	}
	t.took = append(t.took, other.took...)
}

// group returns the figures of a tally, whose rounds are those that f selects.
func (t *tally) group(name string, f index.Filter) Group {
	g := Group{Name: name, Figures: map[string]Figure{}}
	for _, figure := range append(chap.ReviewOutcomes(), index.Edited, figureRounds, figureQuick) {
		narrower := f
		switch {
		case figure == figureQuick:
			narrower.ApprovedWithin = min(cmp.Or(f.ApprovedWithin, quickLimit), quickLimit)
		case figure != figureRounds && f.Outcome != index.Edited:
			narrower.Outcome = figure
		}
		g.Figures[figure] = newFigure("", t.counts[figure], narrower)
	}
	if n := len(t.took); n > 0 {
		slices.Sort(t.took)
		g.Median = new(seconds((t.took[(n-1)/2] + t.took[n/2]) / 2))
		g.P90 = new(seconds(t.took[(9*n-1)/10]))
	}
	return g
}

func newFigure(name string, count int, f index.Filter) Figure {
	if count == 0 {
		return Figure{Name: name}
	}
	return Figure{name, count, encodeFilter(f)}
}

// busiest returns the names with the highest counts, highest first.
func busiest[V any](all map[string]V, count func(V) int) []string {
	names := slices.SortedFunc(maps.Keys(all), func(a, b string) int {
		return cmp.Or(cmp.Compare(count(all[b]), count(all[a])), cmp.Compare(a, b))
	})
	return names[:min(maxGroups, len(names))]
}

// groupsOf returns the busiest groups. field is the one of f that their names stand for.
func groupsOf(all tallies[string], f *index.Filter, field *string) (groups []Group) {
	given := *field
	for _, name := range busiest(all, func(t *tally) int { return t.counts[figureRounds] }) {
		if *field = name; name != "" && (given == "" || given == name) {
			groups = append(groups, all[name].group(name, *f))
		}
	}
	*field = given
	return groups
}

// Insights counts the rounds that a filter selects.
func (r *Reader) Insights(ctx context.Context, workspace string, filter Filter) (*Insights, error) {
	if _, err := r.store.Head(ctx, workspace); err != nil {
		return nil, err
	}
	f := filter.Filter
	search, err := r.index.Search(ctx, workspace, f)
	if err != nil {
		return nil, err
	}
	kinds, agents, reviewers := tallies[string]{}, tallies[string]{}, tallies[string]{}
	days, fields := tallies[time.Time]{}, map[string]int{}
	for rounds, err := range search.Rounds(ctx, -1, false) {
		if err != nil {
			return nil, err
		}
		rounds = slices.DeleteFunc(rounds, func(round *index.Round) bool { return round.Number == 0 })
		for _, round := range rounds {
			days.of(dates.Day.Around(round.At().In(filter.Now.Location())).Start).add(round)
			kinds.of(round.Task.Kind).add(round)
			agents.of(round.Agent).add(round)
			for _, vote := range round.Votes {
				reviewers.of(vote.Reviewer).add(round)
			}
		}
		if err := r.countEdits(ctx, workspace, rounds, fields); err != nil {
			return nil, err
		}
	}
	total := newTally()
	for _, day := range days {
		total.merge(day)
	}
	insights := &Insights{
		Total:  total.group("", f),
		ByKind: groupsOf(kinds, &f, &f.Kind), ByAgent: groupsOf(agents, &f, &f.Agent),
		ByReviewer: groupsOf(reviewers, &f, &f.DecidedBy),
	}
	insights.Interval, insights.Volume = volume(days, filter)
	for _, field := range busiest(fields, func(count int) int { return count }) {
		if f.EditedField = field; filter.EditedField == "" || filter.EditedField == field {
			insights.EditedFields = append(insights.EditedFields, newFigure(field, fields[field], f))
		}
	}
	return insights, nil
}

// countEdits reads the overrides' own entries. The name of a field is content, so the index has no copy of it.
func (r *Reader) countEdits(ctx context.Context, workspace string, rounds []*index.Round, counts map[string]int) error {
	var overrides []int64
	for _, round := range rounds {
		if round.Edited {
			overrides = append(overrides, round.Ended.Seq)
		}
	}
	entries := r.newEntryReader(ctx, workspace, overrides)
	for _, seq := range overrides {
		for _, field := range index.EditedFields(entries.get(seq)) {
			counts[field]++
		}
	}
	return entries.err
}

// volume joins days into periods, few enough for a chart, and adds those in which nothing happened.
func volume(days tallies[time.Time], filter Filter) (interval string, groups []Group) {
	if len(days) == 0 {
		return "day", nil
	}
	const year = 366 * 24 * time.Hour
	zone, starts := filter.Now.Location(), slices.SortedFunc(maps.Keys(days), time.Time.Compare)
	first, last := starts[0], starts[len(starts)-1]
	if since := filter.Since.In(zone); first.Sub(since) < year {
		first = since
	}
	end := filter.Now
	if !filter.Until.IsZero() && filter.Until.Before(end) {
		end = filter.Until.Add(-1).In(zone)
	}
	if end.After(last) && end.Sub(last) < year {
		last = end
	}
	unit, interval := dates.Day, "day"
	if span := last.Sub(first); span > 2*year {
		unit, interval = dates.Month, "month"
	} else if span > year/4+24*time.Hour {
		unit, interval = dates.Week, "week"
	}
	for period := unit.Around(first); !period.Start.After(last); period = unit.Around(period.End) {
		sum := newTally()
		for len(starts) > 0 && starts[0].Before(period.End) {
			sum.merge(days[starts[0]])
			starts = starts[1:]
		}
		f := filter.Filter
		if period.Start.After(f.Since) {
			f.Since = period.Start
		}
		if f.Until.IsZero() || period.End.Before(f.Until) {
			f.Until = period.End
		}
		groups = append(groups, sum.group(period.Start.Format(time.DateOnly), f))
	}
	return interval, groups
}
