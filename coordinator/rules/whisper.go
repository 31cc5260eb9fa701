package rules

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
)

var whispers = profile{"whisper", map[string]method{
	"whisper.ask":    define(onTask(ask), 0, "to", "task_id", "question", "deadline_ms", "default_if_lapsed"),
	"whisper.answer": define(answer, 0, "whisper_id"),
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
	ID        string   `json:"id"`
	Seq       int64    `json:"seq"`
	TaskID    string   `json:"task_id"`
	To        []string `json:"to"`
	Due       millis   `json:"due"`
	State     string   `json:"state"`
	AnswerSeq int64    `json:"answer_seq,omitzero"`
}

func (w *whisper) file() Record {
	record := Record{Key: Key{KindWhisper, w.ID}, State: w.State, Created: w.Seq}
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

func ask(s *step, t *task, p *askParams) (any, error) {
	switch {
	case len(p.To) == 0:
		return nil, invalid("params.to is empty: name who may answer")
	case p.DeadlineMS == nil:
		return nil, invalid("params.deadline_ms must be a whole number")
	case slices.ContainsFunc(p.Options, func(option jsontext.Value) bool { return rawjson.Get(option, "id") == nil }):
		return nil, invalid("params.options must be a list of objects, each with an id")
	}
	if err := cmp.Or(s.checkScopes("params.to", p.To...), s.involve(t, p.To)); err != nil {
		return nil, err
	}
	id, err := s.suppliedID("whisper_id", p.ID, KindWhisper, "art_")
	wait := min(max(*p.DeadlineMS, 0), longestWait.Milliseconds())
	s.save(&whisper{
		ID: id, Seq: s.pending.Seq, TaskID: t.ID, To: p.To, Due: s.now + millis(wait), State: whisperPending,
	})
	return fields{"deadline_ms": *p.DeadlineMS, "whisper_id": id}, err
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
	s.taskID, s.about = w.TaskID, []string{w.TaskID}
	switch {
	case !s.addresses(w.To, s.call.From):
		return nil, forbidden("the whisper is not addressed to %s", s.call.From)
	case w.State == whisperAnswered:
		return nil, chap.Refuse(chap.CodeWhisperAnswered, "the whisper has been answered already")
	case w.State == whisperLapsed, s.ws.v2() && s.now >= w.Due:
		return nil, chap.Refuse(chap.CodeWhisperLapsed, "the whisper lapsed at %s, and its default was applied", w.Due)
	}
	options := *unpack[[]jsontext.Value](&s.reader, orNull(readable(s.entry(w.Seq), "options")))
	chosen := func(option jsontext.Value) bool {
		return p.Option.Kind() != '{' && p.Option.Kind() != '[' && bytes.Equal(rawjson.Get(option, "id"), p.Option)
	}
	switch {
	case s.call.erased:
	case len(options) > 0 && isNull(p.Option):
		return nil, invalid("params.answer_option is missing: this whisper offers options")
	case len(options) > 0 && !slices.ContainsFunc(options, chosen):
		return nil, chap.Refuse(chap.CodeOptionNotOffered,
			"answer_option is not the id of one of the whisper's options")
	case len(options) == 0 && cmp.Or(rawjson.Text(p.Option), rawjson.Text(p.Answer), rawjson.Text(p.Text)) == "":
		return nil, invalid("params.answer is missing or empty")
	}
	w.State = whisperAnswered
	if s.ws.v2() {
		w.AnswerSeq = s.pending.Seq
	}
	s.save(w)
	return fields{"answered": true, "task_id": w.TaskID, "whisper_id": w.ID}, nil
}

// lapseNotice returns the one notice that can lapse a whisper.
func (r *reader) lapseNotice(w *whisper) noticeParams {
	asked := r.entry(w.Seq)
	return noticeParams{
		Kind: chap.NoticeWhisperLapsed, WhisperID: w.ID, TaskID: w.TaskID, TS: w.Due.String(),
		To: union([]string{asked.From()}, w.To...), Default: orNull(asked.Param("default_if_lapsed")),
	}
}

func (s *step) lapse(id string) (any, error) {
	w := load[whisper](&s.reader, KindWhisper, id)
	if w == nil || w.State != whisperPending || s.now < w.Due {
		return nil, invalid("whisper %q is not pending and past its deadline", id)
	}
	if err := s.checkNotice(s.lapseNotice(w)); err != nil {
		return nil, err
	}
	w.State, s.about = whisperLapsed, []string{w.TaskID}
	s.save(w)
	return fields{"lapsed": true, "whisper_id": w.ID}, nil
}

// ViewWhisper returns nil if participant is given and is not asked.
func ViewWhisper(state State, ws *Workspace, data []byte, participant string) (*chap.WhisperView, error) {
	r := &reader{state: state, ws: *ws}
	w := unpack[whisper](r, data)
	if participant != "" && !r.addresses(w.To, participant) {
		return nil, r.fault
	}
	asked := r.entry(w.Seq)
	view := &chap.WhisperView{
		ID: w.ID, TaskID: w.TaskID, From: asked.From(), To: w.To, State: w.State,
		Question: asked.Param("question"), Options: readable(asked, "options"),
		Default: asked.Param("default_if_lapsed"),
		Urgency: cmp.Or(asked.StringParam("urgency"), "low"),
		AskedAt: log.FormatTime(asked.Arrived), LapsesAt: w.Due.String(),
	}
	if w.AnswerSeq != 0 {
		answered := r.entry(w.AnswerSeq)
		view.Answer = firstParam(answered, "answer_option", "answer", "answer_text")
		view.AnsweredBy, view.AnsweredAt = answered.From(), log.FormatTime(answered.Arrived)
	}
	return view, r.fault
}
