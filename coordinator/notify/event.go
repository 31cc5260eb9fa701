package notify

import (
	"cmp"
	"slices"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
)

const (
	eventRequested = "review.requested"
	eventDecided   = "review.decided"
	eventWithdrawn = "review.withdrawn"
	eventExpired   = "review.expired"
	eventEscalated = "review.escalated"
	eventAsked     = "whisper.asked"
)

var eventNames = []string{eventRequested, eventDecided, eventWithdrawn, eventExpired, eventEscalated, eventAsked}

// An event is what one entry did to a review, and a webhook's body. Summary holds none of an agent's
// text, so it can go straight into a chat message.
type event struct {
	Event     string   `json:"event"`
	Workspace string   `json:"workspace"`
	TaskID    string   `json:"task_id"`
	Kind      string   `json:"kind"`
	From      string   `json:"from"`
	To        []string `json:"to"`
	Summary   string   `json:"summary"`
	Link      string   `json:"link"`
	Seq       int64    `json:"seq"`
	At        string   `json:"at"`
	Decision  string   `json:"decision,omitzero"`
	// State is the task's, if the entry ended its round.
	State string `json:"state,omitzero"`
}

var decisions = map[string]struct{ name, summary string }{
	"decide.approve":  {"approve", "A draft was approved."},
	"decide.override": {"override", "A draft was approved with edits."},
	"decide.reject":   {"reject", "A draft was rejected."},
	"abstain.declare": {"abstain", "A reviewer abstained."},
}

// roundActions can change a task's round.
var roundActions = []string{
	"review.request", "task.complete", "task.update", "escalate.raise", "whisper.ask", "audit.redact",
	"decide.approve", "decide.override", "decide.reject", "abstain.declare",
	"control.cancel", "control.supersede", "control.resume",
	chap.NoticeReviewExpired, chap.NoticeReviewEscalated, chap.NoticeContentExpired,
}

// actionOf returns an entry's method or, for one of the server's own, its kind. A refusal has none.
func actionOf(e log.Entry) string {
	switch method := e.Method(); {
	case e.Refused():
		return ""
	case method == "notify.message":
		return e.StringParam("kind")
	default:
		return method
	}
}

// taskOf returns the task whose round an entry may have changed, or "".
func taskOf(e log.Entry) string {
	switch action := actionOf(e); {
	case action == "escalate.raise":
		return e.StringParam("original_task_id")
	case slices.Contains(roundActions, action):
		return e.StringParam("task_id")
	}
	return ""
}

// eventOf returns nil for an entry that is no news. An entry makes at most one event, since receivers
// tell a repeat by its seq.
func (v *view) eventOf(e log.Entry, round *rules.Round) *event {
	ev := &event{
		Workspace: v.workspace, TaskID: round.TaskID, Kind: round.Kind, From: e.From(),
		To: rawjson.Strings(e.Param("to")), Link: v.link(round.TaskID), Seq: e.Seq, At: log.FormatTime(e.Arrived),
	}
	action, state := actionOf(e), e.StringResult("state")
	decision, decides := decisions[action]
	switch open := state == chap.StateReviewRequested; {
	case open && (action == "review.request" || action == "task.complete"):
		ev.Event, ev.Summary = eventRequested, "A draft is waiting for review."
		if round.Seq == e.Seq || action == "task.complete" || len(ev.To) == 0 {
			ev.To = round.OpenedTo
		}
	case !open && decides:
		ev.Event, ev.Summary, ev.Decision = eventDecided, decision.summary, decision.name
		ev.To, ev.State = []string{round.Assignee}, state
	case action == "whisper.ask":
		ev.Event, ev.Summary = eventAsked, "A question is waiting for an answer."
	case action == chap.NoticeReviewExpired:
		ev.Event, ev.Summary, ev.State = eventExpired, "A review expired.", state
	case action == chap.NoticeReviewEscalated:
		ev.Event, ev.Summary = eventEscalated, "A review was escalated."
	case round.EndedSeq != e.Seq:
		return nil
	case action == "escalate.raise":
		ev.Event, ev.Summary, ev.State = eventEscalated, "A task was escalated.", chap.StateEscalated
		ev.To = []string{rawjson.String(rawjson.Get(e.Param("new_task"), "assignee"))}
	default:
		ev.Event, ev.Summary = eventWithdrawn, "A draft was withdrawn."
		ev.To, ev.State = round.RequestedTo, cmp.Or(state, chap.StateCancelled)
		if action == "control.supersede" {
			ev.State = chap.StateSuperseded
		}
	}
	return ev
}
