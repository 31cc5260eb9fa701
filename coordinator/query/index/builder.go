package index

import (
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/rawjson"
)

// commentParams are searched, beside a task's input and its drafts.
var commentParams = []string{"comment", "rationale", "reason", "tags", "progress_note"}

// A builder turns calls into rows of the index.
type builder struct {
	workspace string
	tasks     map[string]*taskRows
	keys      []*keysRow
}

type taskRows struct {
	// rounds holds those that have changed. The last is the task's latest.
	rounds []*Round
	// lasting holds the keys that no erasure takes, and sealed those of the task's sealed entries.
	lasting, sealed *keysRow
}

// A keysRow is deleted when the entry seq is erased, if it names one.
type keysRow struct {
	keySet
	task Task
	seq  *int64
}

func newBuilder(workspace string, latest []*Round) *builder {
	b := &builder{workspace: workspace, tasks: map[string]*taskRows{}}
	for _, round := range latest {
		b.begin(round)
	}
	return b
}

func (b *builder) begin(r *Round) *taskRows {
	t := &taskRows{[]*Round{r}, b.newRow(r.Task), b.newRow(r.Task)}
	b.tasks[r.Task.ID] = t
	return t
}

func (b *builder) newRow(task Task) *keysRow {
	row := &keysRow{keySet: newKeySet(b.workspace), task: task}
	b.keys = append(b.keys, row)
	return row
}

func (b *builder) add(e *call) {
	var forerunner Task
	if e.changed != "" {
		if b.tasks[e.changed] == nil { // another coordinator's log does not say which call created it
			b.create(&Round{Task: Task{ID: e.changed, Seq: e.Seq, State: chap.StateCreated}, Opened: eventOf(e)})
		}
		forerunner = b.change(b.tasks[e.changed], e)
	}
	if e.created != "" && b.tasks[e.created] == nil {
		t := b.create(newTask(e, forerunner))
		b.contentRow(t, e).addJSON(rules.InputOf(e.Entry))
	}
}

func (b *builder) create(r *Round) *taskRows {
	t := b.begin(r)
	t.lasting.addText(r.Task.ID, 0)
	t.lasting.addText(r.Task.Kind+" "+r.Task.Assignee, prefixBudget)
	t.lasting.addFact(factKind, r.Task.Kind)
	return t
}

func (b *builder) change(t *taskRows, e *call) Task {
	last := t.rounds[len(t.rounds)-1]
	next := last.apply(e)
	if next != last {
		if last.Number == 0 {
			t.rounds = nil
		}
		t.rounds = append(t.rounds, next)
		t.lasting.addFact(factAgent, next.Agent)
		t.lasting.addText(next.Agent, prefixBudget)
	}
	if isVote(e.method) {
		t.lasting.addFact(factReviewer, e.from)
	}
	content := b.contentRow(t, e)
	content.addJSON(rules.ContentOf(e.Entry))
	for name, value := range rawjson.Members(rawjson.Get(e.Record, "params")) {
		if slices.Contains(commentParams, string(name)) {
			content.addJSON(e.Open(value))
		}
	}
	if e.method == "decide.override" {
		for _, field := range EditedFields(e.Entry) {
			content.addFact(factField, field)
		}
	}
	return next.Task
}

// contentRow returns the row for the keys of an entry's content, where an erasure of that entry will find them.
// A task's sealed entries are erased together, so they share a row. One that replaces a task goes with either.
func (b *builder) contentRow(t *taskRows, e *call) *keysRow {
	if e.Openings == nil {
		return t.lasting
	}
	row := t.sealed
	if e.changed != "" && e.created != "" {
		row = b.newRow(row.task)
	}
	if len(row.keys) == 0 {
		row.seq = &e.Seq
	}
	return row
}

func (t Task) ref() store.TaskRef { return store.TaskRef{Seq: t.Seq, ID: t.ID} }

func (b *builder) rows() (rounds []store.RoundRow, keys []store.KeysRow, _ error) {
	for _, t := range b.tasks {
		for _, r := range t.rounds {
			data, err := json.Marshal(r)
			if err != nil {
				return nil, nil, err
			}
			// The first round takes the place of the task's own row.
			rounds = append(rounds, store.RoundRow{Task: r.Task.ref(), Round: max(r.Number, 1), At: r.At(), Data: data})
			t.lasting.addOutcome(r)
		}
	}
	for _, row := range b.keys {
		if len(row.keys) > 0 {
			keys = append(keys, store.KeysRow{Task: row.task.ref(), Seq: row.seq, Keys: row.list()})
		}
	}
	return rounds, keys, nil
}
