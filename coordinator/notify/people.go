package notify

import (
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/log"
)

// This file says who is told what, by email and in Slack.

const (
	typeWaiting    = "waiting"
	typeReminder   = "reminder"
	typeEscalated  = "escalated"
	typeExpired    = "expired"
	typeDecided    = "decided"
	typeQuestion   = "question"
	typeUnmeetable = "unmeetable"
)

var noticeTypes = []string{
	typeWaiting, typeReminder, typeEscalated, typeExpired, typeDecided, typeQuestion, typeUnmeetable,
}

// facts are the body of a notice for people. They are names from the log, and never a task's content.
type facts struct {
	Kind     string   `json:"kind"`
	Agent    string   `json:"agent"`
	Rules    []string `json:"rules,omitempty"`
	Deadline string   `json:"deadline,omitzero"`
	// Summary and By tell of a decision.
	Summary string `json:"summary,omitzero"`
	By      string `json:"by,omitzero"`
	// The notice is worth sending only while this Round, or this Whisper, is open.
	Round   int64  `json:"round,omitzero"`
	Whisper string `json:"whisper,omitzero"`
}

func factsOf(round *rules.Round) facts {
	f := facts{Kind: round.Kind, Agent: round.Assignee, Rules: round.Requirements, Deadline: round.Deadline}
	if len(f.Rules) == 0 && round.Rule != "" {
		f.Rules = []string{string(round.Rule)}
	}
	return f
}

// An audience is whom a notice is for.
type audience struct {
	// concerned holds people and scopes. A Slack channel goes by the groups among them.
	concerned []string
	// only, if set, narrows the people.
	only func(person string) bool
}

// tell adds the notices for each recipient in an audience.
func (t *turn) tell(to audience, f facts, notices ...store.Notice) {
	body, err := json.Marshal(f)
	t.note(err)
	for _, d := range t.channels {
		for _, recipient := range d.channel.recipients(t.view, to.concerned) {
			if to.only != nil && recipient != everyone && !to.only(recipient) {
				continue
			}
			for _, n := range notices {
				n.Body = body
				t.add(d, recipient, n)
			}
		}
	}
}

// tellPeople adds the notices of one event, but for those that tellOfOpenRound makes.
func (t *turn) tellPeople(e log.Entry, ev *event, round *rules.Round) {
	if len(t.channels) == 0 {
		return
	}
	if ev.State != "" {
		t.ended[round.TaskID] = e.Seq
	} else if round.Seq == e.Seq {
		t.ended[round.TaskID] = round.Seq
	}
	f, n := factsOf(round), store.Notice{TaskID: round.TaskID, Seq: e.Seq, Due: e.Arrived}
	to := audience{concerned: slices.Concat(round.RequestedTo, round.Authors, round.Voters)}
	switch {
	case ev.Event == eventDecided:
		// A group's other members have no part in it: to tell them would double their mail.
		n.Type, f.Summary, f.By, f.Deadline = typeDecided, ev.Summary, ev.From, ""
		to.only = func(uri string) bool { return uri != ev.From && slices.Contains(to.concerned, uri) }
	case ev.Event == eventExpired:
		n.Type = typeExpired
	case ev.Event == eventEscalated && ev.State == "":
		n.Type, f.Round = typeEscalated, round.Seq
		to = audience{ev.To, t.awaitedBy(round)}
	case ev.Event == eventEscalated:
		n.Type, f.By, f.Deadline = typeEscalated, ev.From, ""
		to.concerned = append(to.concerned, ev.To...)
		to.only = func(uri string) bool { return uri != ev.From && slices.Contains(ev.To, uri) }
	case ev.Event == eventAsked:
		n.Type, to = typeQuestion, audience{concerned: ev.To}
		f = facts{Kind: round.Kind, Agent: ev.From, Whisper: e.StringResult("whisper_id")}
	default:
		return
	}
	t.tell(to, f, n)
}

// once returns a notice that nobody gets twice in a round, however often it is made.
func once(round *rules.Round, noticeType string, due time.Time) store.Notice {
	return store.Notice{TaskID: round.TaskID, Seq: round.Seq, Type: noticeType, Due: due, Once: true}
}

// tellOfOpenRound adds notices for those whom a round waits for now, and for the admins if it cannot be met.
func (t *turn) tellOfOpenRound(round *rules.Round, at time.Time) {
	if !round.Open || len(t.channels) == 0 {
		return
	}
	f := factsOf(round)
	f.Round = round.Seq
	if round.Unmeetable {
		admins := adminsOf(t.describe())
		isAdmin := func(uri string) bool { return slices.Contains(admins, uri) }
		t.tell(audience{slices.Concat(admins, round.RequestedTo), isAdmin}, f, once(round, typeUnmeetable, at))
	}
	if len(t.notices) >= maxRecheckNotices {
		return
	}
	to := audience{slices.Clone(round.WaitingFor), t.awaitedBy(round)}
	for _, absence := range t.describe().Absences {
		to.concerned = append(to.concerned, absence.StandIn)
	}
	t.tell(to, f, once(round, typeWaiting, at), once(round, typeReminder, t.reminderTime(round)))
}

func adminsOf(d *chap.Descriptor) (admins []string) {
	for _, member := range d.Members {
		if member.Role == "admin" {
			admins = append(admins, member.URI)
		}
	}
	return admins
}

// reminderTime is halfway to the deadline if that is sooner than the operator's interval.
func (t *turn) reminderTime(round *rules.Round) time.Time {
	wait := t.remindAfter
	if deadline, err := time.Parse(time.RFC3339, round.Deadline); err == nil {
		wait = min(wait, deadline.Sub(t.now)/2)
	}
	return t.now.Add(wait)
}

// stillTrue reports whether a notice that asks somebody to act has not been overtaken.
func (v *view) stillTrue(c channel, n store.Notice, f facts) bool {
	if f.Whisper != "" {
		whisper, err := rules.ViewWhisper(v, &v.head.Workspace, v.record(rules.KindWhisper, f.Whisper), "")
		v.note(err)
		return err == nil && whisper.State == "pending"
	}
	if f.Round == 0 {
		return true
	}
	switch round := v.round(n.TaskID, f.Round); {
	case !round.Open:
		return false
	case n.Type == typeUnmeetable:
		return round.Unmeetable
	case n.Recipient != everyone:
		return v.awaitedBy(round)(n.Recipient)
	default:
		return len(c.recipients(v, round.WaitingFor)) > 0
	}
}
