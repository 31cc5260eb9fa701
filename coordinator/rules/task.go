package rules

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules/policy"
)

var (
	openStates = []string{
		chap.StateCreated, chap.StateInProgress, chap.StateReviewRequested, chap.StateAbstained,
		chap.StateEscalated, chap.StatePaused,
	}
	settledStates = []string{chap.StateCompleted, chap.StateDeclined, chap.StateCancelled, chap.StateSuperseded}
	stoppedStates = []string{chap.StatePaused, chap.StateCancelled, chap.StateSuperseded, chap.StateEscalated}
)

// TaskStates returns every state that a task can be in.
func TaskStates() []string { return slices.Concat(openStates, settledStates) }

// maxHistory bounds a task's record. The log has the whole history.
const maxHistory = 32

// A task names the entries that hold its input, draft and output, and holds no
// copy of them, so that it stays small enough to rewrite at each step.
type task struct {
	ID             string `json:"id"`
	Kind           string `json:"kind"`
	State          string `json:"state"`
	Assignee       string `json:"assignee"`
	Mode           string `json:"mode"`
	ReviewRequired bool   `json:"review_required,omitzero"`
	Hints          object `json:"hints,omitzero"`
	// Seq is the entry that created the task, and holds its input.
	Seq       int64  `json:"seq"`
	CreatedAt millis `json:"created_at"`
	// OutputSeq is the entry that holds the released output, or 0.
	OutputSeq int64 `json:"output_seq,omitzero"`
	// Completer is whoever last completed the work.
	Completer    string   `json:"completer,omitzero"`
	PriorAuthors []string `json:"prior_authors,omitempty"`
	// Replaces is the task that was escalated or superseded to make this one.
	Replaces   string       `json:"replaces,omitzero"`
	PausedFrom string       `json:"paused_from,omitzero"`
	Review     *review      `json:"review,omitzero"`
	Claim      *claim       `json:"claim,omitzero"`
	History    []transition `json:"history"`

	Creator string `json:"creator,omitzero"`
	// Asked holds the agents that a whisper, a vote or a handoff has asked about the task.
	Asked []string `json:"asked,omitempty"`
	// PriorKinds are those of the tasks that it replaced, where they differ from its own.
	PriorKinds []string `json:"prior_kinds,omitempty"`
	PausedBy   string   `json:"paused_by,omitzero"`
	ReplacedBy string   `json:"replaced_by,omitzero"`
	// ReasonSeq is the entry that stopped the task, while it is stopped.
	ReasonSeq int64 `json:"reason_seq,omitzero"`
	// Sealed lists the entries that hold its content and are not erased. The latest came at SealedAt.
	Sealed   []int64 `json:"sealed,omitempty"`
	SealedAt millis  `json:"sealed_at,omitzero"`
	// EraseAt is when the workspace's retention ends for it, and ErasedSeq the latest erasure.
	EraseAt   millis `json:"erase_at,omitzero"`
	ErasedSeq int64  `json:"erased_seq,omitzero"`
}

type transition struct {
	At    millis `json:"at"`
	From  string `json:"from"`
	State string `json:"state"`
}

func (t *task) file() Record {
	record := Record{Key: Key{KindTask, t.ID}, State: t.State, Created: t.Seq}
	if t.State == chap.StateReviewRequested {
		record.Queued = t.Review.DraftSeq
		if t.Review.Due != 0 {
			record.Deadline = time.UnixMilli(int64(t.Review.Due))
		}
	}
	if due := t.due(); due != 0 {
		record.Due = time.UnixMilli(int64(due))
	}
	return record
}

// roundIsOpen is true even while the task is paused.
func (t *task) roundIsOpen() bool {
	return t.State == chap.StateReviewRequested || t.State == chap.StatePaused &&
		t.PausedFrom == chap.StateReviewRequested
}

func (t *task) settled() bool { return slices.Contains(settledStates, t.State) }

type taskParams struct {
	TaskID name `json:"task_id"`
}

func (p taskParams) taskID() name { return p.TaskID }

// onTask gives a rule the task that its params name, if the sender may name that.
func onTask[P interface{ taskID() name }](run func(*step, *task, *P) (any, error)) func(*step, *P) (any, error) {
	return func(s *step, p *P) (any, error) {
		t, err := s.task((*p).taskID())
		if err != nil {
			return nil, err
		}
		return run(s, t, p)
	}
}

// task returns a task that the sender may name.
func (s *step) task(id name) (*task, error) {
	t, err := s.anyTask(id)
	if err == nil && s.ws.v2() && chap.IsAgent(s.call.From) && !s.concerns(t, s.call.From) {
		return nil, forbidden("%s did not create task %s, does not hold it, and is not asked about it", s.call.From, id)
	}
	return t, err
}

func (s *step) anyTask(id name) (*task, error) {
	t := load[task](&s.reader, KindTask, string(id))
	if t == nil {
		return nil, invalid("task %q is not in this workspace: use the task_id that task.create returned", id)
	}
	s.about = append(s.about, t.ID)
	return t, nil
}

// move records that the caller left a task in the given state, and saves it.
func (s *step) move(t *task, state string) stateResult {
	switch {
	case !slices.Contains(stoppedStates, state):
		t.ReasonSeq = 0
	case state != t.State && s.ws.v2():
		t.ReasonSeq = s.pending.Seq
	}
	wasOpen := t.roundIsOpen()
	t.State = state
	if wasOpen && !t.roundIsOpen() {
		t.Review.EndedSeq = s.pending.Seq
	}
	t.History = append(t.History[max(0, len(t.History)-maxHistory+1):], transition{s.now, s.call.From, state})
	s.save(t)
	return stateResult{state}
}

type stateResult struct {
	State string `json:"state"`
}

// open gives a new task its id, if its assignee and mode are allowed.
func (s *step) open(t *task) error {
	assignee := s.sender
	if t.Assignee != assignee.URI {
		assignee = s.member(t.Assignee)
	}
	if t.Assignee == "" {
		return invalid("assignee is missing: name the member who is to do the task")
	}
	if assignee == nil {
		return invalid("assignee %q is not a member of this workspace: name a member", t.Assignee)
	}
	if assignee.Paused {
		return chap.Refuse(chap.CodePaused, "%s is paused and takes no new tasks", t.Assignee)
	}
	t.ID, t.Seq, t.CreatedAt = s.newID("tsk_"), s.pending.Seq, s.now
	if s.ws.v2() {
		t.Creator = s.call.From
	}
	s.about = append(s.about, t.ID)
	s.ws.Tasks++
	s.move(t, chap.StateCreated)
	return s.ws.checkCeiling(t.Mode)
}

// replace opens a successor, which inherits the authors of the old task's work.
func (s *step) replace(old, successor *task, oldState string) error {
	successor.Mode, successor.Replaces = cmp.Or(successor.Mode, old.Mode), old.ID
	successor.PriorAuthors = union(old.PriorAuthors, old.Completer)
	if old.Review != nil {
		successor.PriorAuthors = union(successor.PriorAuthors, s.authorsOf(old.Review)...)
	}
	if old.Assignee == s.call.From {
		successor.PriorAuthors = union(successor.PriorAuthors, old.Assignee)
	}
	s.move(old, oldState)
	if err := s.open(successor); err != nil {
		return err
	}
	if s.ws.v2() {
		old.ReplacedBy = successor.ID
		successor.PriorKinds = without(union(old.PriorKinds, old.Kind), successor.Kind)
	}
	if len(successor.PriorKinds) >= policy.MaxPasses {
		return invalid("the task has had %d kinds, which is the limit: create a new task", policy.MaxPasses)
	}
	return checkAuthors(successor.PriorAuthors)
}

type createTaskParams struct {
	Kind           label  `json:"kind"`
	Assignee       name   `json:"assignee"`
	To             name   `json:"to"`
	Mode           name   `json:"mode"`
	ReviewRequired bool   `json:"review_required"`
	Hints          object `json:"routing_hints"`
}

func createTask(s *step, p *createTaskParams) (any, error) {
	t := &task{
		Kind: string(p.Kind), Assignee: string(cmp.Or(p.Assignee, p.To)), Mode: cmp.Or(string(p.Mode), s.ws.Mode),
		ReviewRequired: p.ReviewRequired, Hints: p.Hints,
	}
	if err := s.open(t); err != nil {
		return nil, err
	}
	return struct {
		State  string `json:"state"`
		TaskID string `json:"task_id"`
	}{t.State, t.ID}, nil
}

// mustReview reports whether a task can be completed only by a review.
func (w *Workspace) mustReview(t *task) bool {
	return w.requiresReview(t) || t.Review != nil || w.Policy.isSet()
}

var updates = map[string][]string{
	chap.StateCreated:         {chap.StateInProgress, chap.StateDeclined},
	chap.StateInProgress:      {chap.StateInProgress, chap.StateCompleted, chap.StateDeclined},
	chap.StateReviewRequested: {chap.StateInProgress},
	chap.StatePaused:          {chap.StateCancelled},
}

type updateTaskParams struct {
	taskParams
	State name `json:"state"`
}

func updateTask(s *step, t *task, p *updateTaskParams) (any, error) {
	if err := s.needOwner(t, "update"); err != nil && t.State != chap.StateReviewRequested {
		return nil, err
	}
	to := string(p.State)
	switch {
	case updates[t.State] == nil:
		return nil, invalid("state: the task is %s, which task.update cannot change", t.State)
	case !slices.Contains(updates[t.State], to):
		return nil, invalid("state: task.update cannot take a task from %s to %q, only to %s",
			t.State, to, strings.Join(updates[t.State], " or "))
	case to == chap.StateCompleted && s.ws.mustReview(t):
		return nil, invalid("state: this task's work must be reviewed; submit it with task.complete")
	case t.State == chap.StateReviewRequested && !slices.Contains(s.authorsOf(t.Review), s.call.From):
		return nil, forbidden("only an author may withdraw a draft from review")
	case to == chap.StateCancelled && s.isHeld(t):
		return nil, errHeld()
	case to == chap.StateDeclined && ((t.Review != nil && !t.Review.rejected()) || len(s.held(t)) > 0):
		return nil, invalid("state: work that went to review is declined only after a reviewer's decide.reject")
	case to == chap.StateCompleted:
		t.Completer = s.call.From
	}
	return s.move(t, to), nil
}

type completeTaskParams struct {
	taskParams
	Output     jsontext.Value `json:"output"`
	Confidence jsontext.Value `json:"confidence"`
}

func completeTask(s *step, t *task, p *completeTaskParams) (any, error) {
	if err := s.needOwner(t, "complete"); err != nil {
		return nil, err
	}
	required := s.ws.requiresReview(t)
	switch {
	case t.State != chap.StateCreated && t.State != chap.StateInProgress:
		return nil, invalid("the task is %s: only a task that is created or in_progress can be completed", t.State)
	case !isNull(p.Confidence) && p.Confidence.Kind() != '"' && p.Confidence.Kind() != '0':
		return nil, invalid(`params.confidence must be a whole number or a string, such as "0.86"`)
	case required && s.call.From != t.Assignee:
		return nil, forbidden("only the assignee, %s, may complete a task that requires review", t.Assignee)
	}
	t.Completer = s.call.From
	if !s.ws.mustReview(t) {
		t.OutputSeq = s.pending.Seq
		s.move(t, chap.StateCompleted)
		return requestResult{Digest: s.toState(s.digestOf(orNull(p.Output))), State: t.State}, nil
	}
	return s.submitOutput(t, orNull(p.Output))
}
