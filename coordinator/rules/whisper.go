package rules

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
)

var whispers = profile{"whisper", map[string]method{
	"whisper.ask":    define(ask, 0, "to", "task_id", "question", "deadline_ms", "default_if_lapsed"),
	"whisper.answer": define(answer, 0, "whisper_id"),
	"notify.message": define(lapse, internal|whilePaused),
}}

const (
	whisperPending  = "pending"
	whisperAnswered = "answered"
	whisperLapsed   = "lapsed"

	// longestWait keeps a deadline within what a database can store.
	longestWait = 100 * 365 * 24 * time.Hour
)

// A whisper is a quick question. The entry at Seq holds it and its options.
type whisper struct {
	ID     string   `json:"id"`
	Seq    int64    `json:"seq"`
	TaskID string   `json:"task_id"`
	To     []string `json:"to"`
	Due    millis   `json:"due"`
	State  string   `json:"state"`
}

func (w *whisper) file() Record {
	record := Record{Key: Key{KindWhisper, w.ID}, Created: w.Seq}
	if w.State == whisperPending {
		record.Queued, record.Due = w.Seq, time.UnixMilli(int64(w.Due))
	}
	return record
}

type askParams struct {
	taskParams
	To         recipients       `json:"to"`
	DeadlineMS *int64           `json:"deadline_ms"`
	Options    []jsontext.Value `json:"options"`
	Urgency    name             `json:"urgency"`
	ID         name             `json:"whisper_id"`
}

func ask(s *step, p *askParams) (any, error) {
	_, err := s.task(p.TaskID)
	switch {
	case err != nil:
		return nil, err
	case len(p.To) == 0:
		return nil, invalid("params.to is empty: name who may answer")
	case p.DeadlineMS == nil:
		return nil, invalid("params.deadline_ms must be a whole number")
	case slices.ContainsFunc(p.Options, func(option jsontext.Value) bool { return rawjson.Get(option, "id") == nil }):
		return nil, invalid("params.options must be a list of objects, each with an id")
	}
	id, err := s.suppliedID("whisper_id", p.ID, KindWhisper, "art_")
	wait := min(max(*p.DeadlineMS, 0), longestWait.Milliseconds())
	s.save(&whisper{id, s.pending.Seq, string(p.TaskID), p.To, s.now + millis(wait), whisperPending})
	return struct {
		DeadlineMS int64  `json:"deadline_ms"`
		ID         string `json:"whisper_id"`
	}{*p.DeadlineMS, id}, err
}

type answerParams struct {
	ID     name           `json:"whisper_id"`
	Option jsontext.Value `json:"answer_option"`
	Answer jsontext.Value `json:"answer"`
	Text   jsontext.Value `json:"answer_text"`
}

func answer(s *step, p *answerParams) (any, error) {
	w := load[whisper](&s.reader, KindWhisper, string(p.ID))
	if w == nil {
		return nil, invalid("whisper %q is not in this workspace: use the whisper_id that whisper.ask returned", p.ID)
	}
	s.taskID = w.TaskID
	switch {
	case !Addresses(w.To, s.call.From):
		return nil, forbidden("the whisper is not addressed to %s", s.call.From)
	case w.State == whisperAnswered:
		return nil, Refuse(CodeWhisperAnswered, "the whisper has been answered already")
	case w.State == whisperLapsed:
		return nil, Refuse(CodeWhisperLapsed, "the whisper lapsed at %s, and its default was applied", w.Due)
	}
	options := *unpack[[]jsontext.Value](&s.reader, orNull(s.entry(w.Seq).Param("options")))
	chosen := func(option jsontext.Value) bool {
		return p.Option.Kind() != '{' && p.Option.Kind() != '[' && bytes.Equal(rawjson.Get(option, "id"), p.Option)
	}
	switch {
	case len(options) > 0 && isNull(p.Option):
		return nil, invalid("params.answer_option is missing: this whisper offers options")
	case len(options) > 0 && !slices.ContainsFunc(options, chosen):
		return nil, Refuse(CodeOptionNotOffered, "answer_option is not the id of one of the whisper's options")
	case len(options) == 0 && cmp.Or(rawjson.Text(p.Option), rawjson.Text(p.Answer), rawjson.Text(p.Text)) == "":
		return nil, invalid("params.answer is missing or empty")
	}
	w.State = whisperAnswered
	s.save(w)
	return struct {
		Answered bool   `json:"answered"`
		TaskID   string `json:"task_id"`
		ID       string `json:"whisper_id"`
	}{true, w.TaskID, w.ID}, nil
}

// lapseNotice returns the one envelope that can lapse a whisper. Every server
// builds the same one, and the rule accepts it once.
func (r *reader) lapseNotice(workspace string, w *whisper) ([]byte, error) {
	asked := r.entry(w.Seq)
	type params struct {
		Default   jsontext.Value `json:"default_applied"`
		From      string         `json:"from"`
		Kind      string         `json:"kind"`
		TaskID    string         `json:"task_id"`
		To        []string       `json:"to"`
		TS        string         `json:"ts"`
		ID        string         `json:"whisper_id"`
		Workspace string         `json:"workspace"`
	}
	return encode(struct {
		JSONRPC string `json:"jsonrpc"`
		Method  string `json:"method"`
		Params  params `json:"params"`
	}{"2.0", "notify.message", params{
		orNull(asked.Param("default_if_lapsed")), "service:coordinator", "whisper_lapsed", w.TaskID,
		union([]string{asked.From()}, w.To...), w.Due.String(), w.ID, workspace,
	}})
}

// Timer returns the call that the coordinator must send once a record is Due.
// Any number of servers may send it: all but the first are refused.
func Timer(state State, workspace string, due Record) (*Call, error) {
	r := &reader{state: state}
	envelope, err := r.lapseNotice(workspace, unpack[whisper](r, due.Data))
	if err = cmp.Or(r.fault, err); err != nil {
		return nil, err
	}
	call, err := parse(envelope)
	if err != nil {
		return nil, err
	}
	return call, call.prepare("")
}

type lapseParams struct {
	ID name `json:"whisper_id"`
}

func lapse(s *step, p *lapseParams) (any, error) {
	w := load[whisper](&s.reader, KindWhisper, string(p.ID))
	if w == nil || w.State != whisperPending || s.now < w.Due {
		return nil, invalid("whisper %q is not pending and past its deadline", p.ID)
	}
	if notice, err := s.lapseNotice(s.call.Workspace, w); err != nil || !bytes.Equal(notice, s.call.Envelope) {
		return nil, invalid("the notice does not match whisper %q", p.ID)
	}
	w.State = whisperLapsed
	s.save(w)
	return struct {
		Lapsed bool   `json:"lapsed"`
		ID     string `json:"whisper_id"`
	}{true, w.ID}, nil
}

// A WhisperView is a question that waits for an answer.
type WhisperView struct {
	ID       string         `json:"whisper_id"`
	TaskID   string         `json:"task_id"`
	From     string         `json:"from"`
	To       []string       `json:"to"`
	Question jsontext.Value `json:"question"`
	Options  jsontext.Value `json:"options,omitzero"`
	Default  jsontext.Value `json:"default_if_lapsed"`
	Urgency  string         `json:"urgency"`
	AskedAt  string         `json:"asked_at"`
	LapsesAt string         `json:"lapses_at"`
}

// ViewWhisper returns nil if participant is given and may not answer.
func ViewWhisper(state State, data []byte, participant string) (*WhisperView, error) {
	r := &reader{state: state}
	w := unpack[whisper](r, data)
	if participant != "" && !Addresses(w.To, participant) {
		return nil, r.fault
	}
	asked := r.entry(w.Seq)
	return &WhisperView{
		ID: w.ID, TaskID: w.TaskID, From: asked.From(), To: w.To,
		Question: asked.Param("question"), Options: asked.Param("options"), Default: asked.Param("default_if_lapsed"),
		Urgency: cmp.Or(rawjson.String(asked.Param("urgency")), "low"), AskedAt: log.FormatTime(asked.Arrived), LapsesAt: w.Due.String(),
	}, r.fault
}
