package rules

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
)

// A TaskFilter selects tasks by each field that is set.
type TaskFilter struct {
	Kind, Assignee string
	// Outcome is that of the latest round.
	Outcome string
	// Claim is the outcome of the task's claim, or [AnyClaim].
	Claim string
}

// AnyClaim selects every task whose approval has been claimed.
const AnyClaim = "claimed"

func (r *reader) matches(t *task, f TaskFilter) bool {
	switch {
	case t.Kind != cmp.Or(f.Kind, t.Kind), t.Assignee != cmp.Or(f.Assignee, t.Assignee):
		return false
	case f.Claim != "" && (t.Claim == nil || f.Claim != AnyClaim && f.Claim != t.Claim.Outcome):
		return false
	}
	return f.Outcome == "" || t.Review != nil && r.outcomeOf(t) == f.Outcome
}

// Mark returns bytes that the record of every task that matches holds, so that
// a store can pass over most others. It is nil if there are none.
func (f TaskFilter) Mark() []byte {
	switch {
	case f.Kind != "":
		return append([]byte(`"kind":`), rawjson.Quote(f.Kind)...)
	case f.Assignee != "":
		return append([]byte(`"assignee":`), rawjson.Quote(f.Assignee)...)
	case f.Claim != "":
		return []byte(`"claimant":`)
	case f.Outcome == chap.ReviewExpired:
		return []byte(`"expired":true`)
	}
	return nil
}

// ViewTask returns the view of a task's record, or nil if it does not match.
// The view's Reference has no resolver yet.
func ViewTask(state State, w *Workspace, data []byte, f TaskFilter) (*chap.TaskView, error) {
	r := &reader{state: state, ws: *w}
	t := unpack[task](r, data)
	if r.fault != nil || !r.matches(t, f) {
		return nil, r.fault
	}
	view := &chap.TaskView{
		TaskID: t.ID, Kind: t.Kind, State: t.State, Assignee: t.Assignee, Mode: t.Mode,
		CreatedAt: t.CreatedAt.String(), Seq: t.Seq, Input: InputOf(r.entry(t.Seq)),
		CreatedBy: r.creator(t), Replaces: t.Replaces, ReplacedBy: t.ReplacedBy,
	}
	if t.ErasedSeq != 0 {
		view.ErasedAt = log.FormatTime(r.entry(t.ErasedSeq).Arrived)
	}
	if t.ReasonSeq != 0 {
		view.Reason = rawjson.Text(readable(r.entry(t.ReasonSeq), "reason"))
	}
	for _, step := range t.History {
		view.UpdatedAt = step.At.String()
		view.History = append(view.History, chap.StepView{TS: view.UpdatedAt, From: step.From, State: step.State})
	}
	if t.State == chap.StateCompleted && t.erasedUnclaimed() {
		view.Reason = "its content was erased, so its approval cannot be claimed"
	}
	if r.voided(t) {
		view.Reason = voidedReason
	} else if t.OutputSeq > t.ErasedSeq {
		view.Output = ContentOf(r.entry(t.OutputSeq))
	}
	if round := t.Review; round != nil {
		view.Artefact = ContentOf(r.entry(round.DraftSeq))
		view.Review = &chap.ReviewView{
			RequestedTo: round.addressed(), Authors: round.Authors, Acknowledgements: round.Acknowledgements,
			RoundView: r.viewRound(t),
		}
		if t.roundIsOpen() {
			view.Review.Authors = r.authorsOf(round)
		}
		if round.DecidedSeq != 0 {
			view.Reference = new(r.entry(round.DecidedSeq).Reference(""))
		}
	}
	if c := t.Claim; c != nil {
		view.Claim = &chap.ClaimView{Claimant: c.Claimant, ClaimedAt: c.At.String(), Outcome: c.Outcome}
	}
	return view, r.fault
}

// ViewPending returns the view of a queued task's record. It is nil if reviewer
// is given and has no decision to make.
func ViewPending(state State, w *Workspace, data []byte, reviewer string) (*chap.PendingReview, error) {
	r := &reader{state: state, ws: *w}
	t := unpack[task](r, data)
	if r.fault != nil || t.State != chap.StateReviewRequested {
		return nil, r.fault
	}
	if reviewer != "" && !r.awaits(t, reviewer) {
		return nil, r.fault
	}
	view := &chap.PendingReview{
		TaskID: t.ID, Kind: t.Kind, State: t.State, Assignee: t.Assignee, Reviewers: t.Review.addressed(),
		Input: InputOf(r.entry(t.Seq)), Artefact: ContentOf(r.entry(t.Review.DraftSeq)),
	}
	view.RoundView = r.viewRound(t)
	return view, r.fault
}

// Shown lists the entries that the view of a record is likely to ask for, so
// that those of a page can be fetched together.
func (r Record) Shown() []int64 {
	seqs := []int64{r.Created, r.Queued}
	if r.Kind == KindTask && r.Queued == 0 {
		t := unpack[task](&reader{}, r.Data) // the view reports a fault
		if seqs = append(seqs, t.OutputSeq, t.ReasonSeq, t.ErasedSeq); t.Review != nil {
			seqs = append(seqs, t.Review.DraftSeq)
			for _, d := range t.Review.Decisions {
				seqs = append(seqs, d.Seq)
			}
		}
	}
	slices.Sort(seqs)
	return slices.DeleteFunc(slices.Compact(seqs), func(seq int64) bool { return seq == 0 })
}

// outcomeOf returns what became of a task's latest round.
func (r *reader) outcomeOf(t *task) string {
	round := t.Review
	var last decision
	if n := len(round.Decisions); n > 0 {
		last = round.Decisions[n-1]
	}
	switch {
	case t.roundIsOpen():
		return chap.ReviewPending
	case round.Expired:
		return chap.ReviewExpired
	case last.Kind == decisionAbstain && (round.GivenUp || !round.Policy.isSet()):
		return chap.ReviewAbstained
	case last.Kind == decisionReject && asksForRevision(r.entry(last.Seq)):
		return chap.ReviewRevisionRequested
	case last.Kind == decisionReject:
		return chap.ReviewRejected
	case t.Claim != nil, t.State == chap.StateCompleted && !r.voided(t):
		return chap.ReviewApproved
	}
	return chap.ReviewWithdrawn
}

func asksForRevision(rejection log.Entry) bool {
	return string(rejection.Param("request_revision")) == "true"
}

func (r *reader) viewRound(t *task) chap.RoundView {
	round, counts := t.Review, r.tally(t)
	view := chap.RoundView{
		Round: round.Round, Seq: round.DraftSeq, Rule: round.Rule, Needed: counts.needed(),
		RequestedAt: round.RequestedAt.String(), Deadline: round.Deadline, ArtefactDigest: round.DraftDigest,
		Outcome: r.outcomeOf(t), DigestRequired: r.ws.needsDigest(round), Requirements: counts.requirements(round),
	}
	switch view.Outcome {
	case chap.ReviewPending:
		view.Approvers, view.WaitingFor = counts.approvers(), r.waitingFor(t, counts)
		view.Unmeetable = r.ws.v2() && !r.canBeMet(t, counts)
	case chap.ReviewApproved:
		// Groups change, so the record of who counted is the deciding entry's.
		authorised := unpack[chap.Authorised](r, orNull(rawjson.Get(r.entry(round.DecidedSeq).Result, "review")))
		view.Approvers, view.Requirements = authorised.Approvers, authorised.Requirements
	}
	for _, d := range round.Decisions {
		shown := ViewDecision(r.entry(d.Seq))
		shown.InPlaceOf = d.InPlaceOf
		view.Decisions = append(view.Decisions, shown)
	}
	return view
}

// ViewDecision returns what the entry of a decision or an abstention says.
func ViewDecision(e log.Entry) chap.DecisionView {
	view := chap.DecisionView{
		Kind: decisionAbstain, Reviewer: e.From(), TS: log.FormatTime(e.Arrived), Seq: e.Seq,
		Comment: cmp.Or(rawjson.Text(readable(e, "comment")), rawjson.Text(readable(e, "reason"))),
	}
	if kind, decides := strings.CutPrefix(e.Method(), "decide."); decides {
		view.Kind = kind
		_ = json.Unmarshal(readable(e, "tags"), &view.Tags) // it may have none
	}
	switch view.Kind {
	case decisionOverride:
		view.Rationale, view.Diff = rawjson.Text(readable(e, "rationale")), readable(e, "diff")
	case decisionReject:
		view.RequestRevision = asksForRevision(e)
	}
	return view
}

// firstParam returns the first of some params that an entry has.
func firstParam(e log.Entry, names ...string) jsontext.Value {
	for _, name := range names {
		if value := readable(e, name); !isNull(value) {
			return value
		}
	}
	return nil
}

// InputOf returns the input of the task that an entry created.
func InputOf(e log.Entry) jsontext.Value {
	var input []byte
	switch e.Method() {
	case "escalate.raise":
		input = rawjson.Get(e.Param("new_task"), "input")
	case "control.supersede":
		input = rawjson.Get(e.Param("successor_task"), "input")
	default:
		return e.Param("input")
	}
	if isNull(input) {
		return jsontext.Value("{}")
	}
	return input
}
