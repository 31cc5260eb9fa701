package index

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
)

// A Round is a round of review, as the results in the log tell of it. It counts no votes: the
// rules did, and logged their verdict. It holds no content, but names the entries that do.
type Round struct {
	Task Task `json:"task"`
	// Number counts from 1. It is 0 for a task that has had no review, which then opened at its creation.
	Number int `json:"number,omitzero"`
	// Agent submitted the draft.
	Agent   string    `json:"agent,omitzero"`
	Rule    chap.Rule `json:"rule,omitzero"`
	Opened  Event     `json:"opened"`
	Ended   Event     `json:"ended,omitzero"`
	Outcome string    `json:"outcome,omitzero"`
	// Edited is set if it was approved by an override.
	Edited    bool            `json:"edited,omitzero"`
	Votes     []Vote          `json:"votes,omitempty"`
	Approvers []string        `json:"approvers,omitempty"`
	Claim     *chap.ClaimView `json:"claim,omitzero"`
}

// A Task is a task as it stood at the end of a round, or stands now if that is its latest.
type Task struct {
	ID       string `json:"id"`
	Seq      int64  `json:"seq"`
	Kind     string `json:"kind,omitzero"`
	Assignee string `json:"assignee,omitzero"`
	State    string `json:"state,omitzero"`
}

// An Event is an entry and its time, in Unix milliseconds.
type Event struct {
	Seq    int64 `json:"seq"`
	Millis int64 `json:"at"`
}

func eventOf(e *call) Event { return Event{e.Seq, e.Arrived.UnixMilli()} }

// Time returns when the entry arrived.
func (e Event) Time() time.Time { return time.UnixMilli(e.Millis).UTC() }

// A Vote is a reviewer's latest decision in a round.
type Vote struct {
	Reviewer string `json:"by"`
	Seq      int64  `json:"seq"`
}

// At returns the time under which the round is filed: when it ended, or until then when it opened.
func (r *Round) At() time.Time { return cmp.Or(r.Ended, r.Opened).Time() }

// Decided reports whether a reviewer's approval or rejection ended the round.
func (r *Round) Decided() bool {
	return r.Outcome == chap.ReviewApproved || r.Outcome == chap.ReviewRejected ||
		r.Outcome == chap.ReviewRevisionRequested
}

// Took returns the time from the request to the end of a round that has ended.
func (r *Round) Took() time.Duration { return r.Ended.Time().Sub(r.Opened.Time()) }

// Reviewers returns those who voted.
func (r *Round) Reviewers() []string {
	reviewers := make([]string, len(r.Votes))
	for i, vote := range r.Votes {
		reviewers[i] = vote.Reviewer
	}
	return reviewers
}

// A call is an accepted entry about a task, with the parts that are asked for most read once.
type call struct {
	log.Entry
	method, from string
	// changed is the task that it acts on, and created the one that it creates. Either may be "".
	changed, created string
}

// callOf reports false for an entry that does nothing to a task.
func callOf(e log.Entry) (*call, bool) {
	c := &call{Entry: e, method: e.Method(), from: e.From()}
	switch c.method {
	case "task.create":
		if c.created = e.StringResult("task_id"); e.Result == nil {
			c.created = e.StringParam("task_id")
		}
	case "escalate.raise":
		c.changed, c.created = e.StringParam("original_task_id"), e.StringResult("new_task_id")
	case "control.supersede":
		c.changed, c.created = e.StringParam("task_id"), e.StringResult("new_task_id")
	case "control.pause", "control.resume", "notify.message", "audit.redact":
		c.changed = e.StringResult("task_id")
	case "task.update", "task.complete", "review.request", "control.cancel", "approval.claim", "approval.report",
		"decide.approve", "decide.reject", "decide.override", "abstain.declare":
		c.changed = e.StringParam("task_id")
	}
	return c, !e.Refused() && c.changed+c.created != ""
}

// newTask returns the round of a task that an entry creates. A successor takes what it leaves out from its forerunner.
func newTask(e *call, forerunner Task) *Round {
	field := func(name string) string {
		switch e.method {
		case "escalate.raise":
			return rawjson.Text(rawjson.Get(e.Param("new_task"), name))
		case "control.supersede":
			return rawjson.Text(rawjson.Get(e.Param("successor_task"), name))
		}
		return rawjson.Text(e.Param(name))
	}
	return &Round{Opened: eventOf(e), Task: Task{
		ID: e.created, Seq: e.Seq, State: chap.StateCreated,
		Kind:     cmp.Or(field("kind"), forerunner.Kind),
		Assignee: cmp.Or(field("assignee"), field("to"), forerunner.Assignee),
	}}
}

// apply takes in an entry about the task. It returns the next round if the entry opens one, and otherwise r.
func (r *Round) apply(e *call) *Round {
	method, state := e.method, r.stateAfter(e)
	pending := r.Outcome == chap.ReviewPending
	switch {
	case (method == "review.request" || method == "task.complete") && state == chap.StateReviewRequested:
		if amends := pending && (e.Result == nil || rawjson.Get(e.Result, "amended") != nil); amends {
			return r
		}
		if pending { // its deadline passed, and its timer had not run
			r.end(e, chap.ReviewExpired)
		}
		next := &Round{Task: r.Task, Number: r.Number + 1, Agent: e.from, Opened: eventOf(e)}
		next.Task.State, next.Outcome = state, chap.ReviewPending
		next.Rule = chap.Rule(e.StringParam("rule"))
		return next
	case method == "approval.claim":
		r.Claim = &chap.ClaimView{
			Claimant: e.from, ClaimedAt: log.FormatTime(e.Arrived), Outcome: chap.OutcomeUnknown,
		}
	case method == "approval.report" && r.Claim != nil:
		r.Claim.Outcome = e.StringParam("outcome")
	case pending && isVote(method):
		r.Votes = slices.DeleteFunc(r.Votes, func(v Vote) bool { return v.Reviewer == e.from })
		r.Votes = append(r.Votes, Vote{e.from, e.Seq})
	}
	r.Task.State = state
	if outcome := outcomeOf(e, state); pending && outcome != chap.ReviewPending {
		r.end(e, outcome)
	}
	return r
}

// verdicts names the end of a round by the state with which the rules answered its last vote.
var verdicts = map[string]string{
	chap.StateCompleted: chap.ReviewApproved, chap.StateDeclined: chap.ReviewRejected,
	chap.StateInProgress: chap.ReviewRevisionRequested, chap.StateAbstained: chap.ReviewAbstained,
}

// outcomeOf returns what an entry's result says of the round that was open.
func outcomeOf(e *call, state string) string {
	switch {
	case rawjson.Get(e.Result, "expired") != nil:
		return chap.ReviewExpired
	case state == chap.StateReviewRequested, state == chap.StatePaused:
		return chap.ReviewPending
	case isVote(e.method):
		return verdicts[state]
	}
	return chap.ReviewWithdrawn
}

func isVote(method string) bool {
	return strings.HasPrefix(method, "decide.") || method == "abstain.declare"
}

// end notes the entry that ended the round.
func (r *Round) end(e *call, outcome string) {
	r.Ended, r.Outcome = eventOf(e), outcome
	if outcome != chap.ReviewApproved {
		return
	}
	var authorised chap.Authorised
	if json.Unmarshal(rawjson.Get(e.Result, "review"), &authorised) != nil {
		authorised = chap.Authorised{Approvers: []string{e.from}, Rule: r.Rule}
	}
	r.Approvers, r.Rule, r.Edited = authorised.Approvers, authorised.Rule, e.method == "decide.override"
}

// stateAfter returns the state in which an entry left the task.
func (r *Round) stateAfter(e *call) string {
	switch e.method {
	case "escalate.raise":
		return chap.StateEscalated
	case "control.supersede":
		return chap.StateSuperseded
	case "control.cancel":
		return chap.StateCancelled
	case "audit.redact", "notify.message":
		erases := e.method == "audit.redact" || rules.ErasureOf(e.Entry) != nil
		if erases && r.Outcome == chap.ReviewPending {
			return chap.StateCancelled
		}
	}
	if e.Result == nil {
		return r.foreignState(e)
	}
	return cmp.Or(e.StringResult("state"), r.Task.State)
}

// foreignState is for another coordinator's log, which has no results. There a round
// that needs several approvals stays pending, since the log does not say when it had enough.
func (r *Round) foreignState(e *call) string {
	switch e.method {
	case "task.update":
		return cmp.Or(e.StringParam("state"), r.Task.State)
	case "review.request":
		return chap.StateReviewRequested
	case "decide.approve", "decide.override":
		if r.Rule == "" || r.Rule == chap.AnyOneApproves {
			return chap.StateCompleted
		}
	case "decide.reject":
		if string(e.Param("request_revision")) == "true" {
			return chap.StateInProgress
		}
		return chap.StateDeclined
	case "abstain.declare":
		return chap.StateAbstained
	}
	return r.Task.State
}

// EditedFields returns the JSON pointers that an override changed, each once, with * for a place in a list.
func EditedFields(override log.Entry) (fields []string) {
	var operations []struct {
		Op   string `json:"op"`
		Path string `json:"path"`
	}
	if json.Unmarshal(override.Param("diff"), &operations) != nil {
		return nil // it has been erased
	}
	for _, operation := range operations {
		steps := strings.Split(cmp.Or(operation.Path, "/"), "/")
		for i, step := range steps {
			if step == "-" || step != "" && strings.TrimFunc(step, isDigit) == "" {
				steps[i] = "*"
			}
		}
		if operation.Op != "test" {
			fields = append(fields, fmt.Sprintf("%.200s", strings.Join(steps, "/")))
		}
	}
	slices.Sort(fields)
	return slices.Compact(fields)
}
