package query

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/query/index"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/rules/policy"
	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/number"
)

const maxFields = 100

// A ReportQuery asks for a row for each round of review that it selects.
type ReportQuery struct {
	Filter index.Filter
	// Where is a Cedar expression, as in a policy, or "".
	Where string
	// Fields are paths such as customer.name in the draft, or input.order in the task's input.
	Fields []string
	CSV    bool
}

// A row is a round in a report.
type row struct {
	TaskID      string   `json:"task_id"`
	Kind        string   `json:"kind"`
	Round       int      `json:"round"`
	Agent       string   `json:"agent"`
	RequestedAt string   `json:"requested_at"`
	EndedAt     string   `json:"ended_at,omitzero"`
	Seconds     *float64 `json:"seconds,omitzero"`
	Outcome     string   `json:"outcome"`
	Approvers   []string `json:"approvers"`
	DecidedBy   []string `json:"decided_by"`
	// Comment is that of the decision which ended the round.
	Comment   string          `json:"comment,omitzero"`
	Edited    bool            `json:"edited"`
	Edits     jsontext.Value  `json:"edits,omitzero"`
	Claim     *chap.ClaimView `json:"claim,omitzero"`
	Reference *log.Reference  `json:"reference,omitzero"`
	// Fields lacks those that the draft does.
	Fields map[string]jsontext.Value `json:"fields,omitempty"`
	Note   string                    `json:"note,omitzero"`
}

// Report returns the report as a stream of CSV, or of a JSON array. A fault in the query is found before that.
func (r *Reader) Report(ctx context.Context, workspace string, q ReportQuery) (Stream, error) {
	if _, err := r.store.Head(ctx, workspace); err != nil {
		return nil, err
	}
	if len(q.Fields) > maxFields {
		return nil, errs.New(errs.Invalid, "a report has at most %d fields", maxFields)
	}
	report := &report{reader: r, workspace: workspace, fields: q.Fields}
	var err error
	if q.Where != "" {
		if report.where, err = policy.ParseCondition(q.Where); err != nil {
			return nil, errs.New(errs.Invalid, "where %v", err)
		}
	}
	search, err := r.index.Search(ctx, workspace, q.Filter)
	return func(w io.Writer) error {
		if q.CSV {
			return writeCSV(w, q.Fields, report.rows(ctx, search))
		}
		return writeJSON(w, report.rows(ctx, search))
	}, err
}

type report struct {
	reader    *Reader
	workspace string
	where     *policy.Condition
	fields    []string
}

func (p *report) rows(ctx context.Context, search *index.Search) iter.Seq2[*row, error] {
	return func(yield func(*row, error) bool) {
		for rounds, err := range search.Rounds(ctx, -1, false) {
			if err != nil {
				yield(nil, err)
				return
			}
			rounds = slices.DeleteFunc(rounds, func(round *index.Round) bool { return round.Number == 0 })
			var seqs []int64
			for _, round := range rounds {
				seqs = append(seqs, p.needs(round)...)
			}
			entries := p.reader.newEntryReader(ctx, p.workspace, seqs)
			for _, round := range rounds {
				row := newRow(round)
				wanted := p.addContent(row, round, entries)
				if (wanted || entries.err != nil) && !yield(row, entries.err) {
					return
				}
			}
		}
	}
}

// needs lists the entries that [report.addContent] reads, in its order.
func (p *report) needs(round *index.Round) (seqs []int64) {
	if round.Decided() || round.Outcome == chap.ReviewAbstained {
		seqs = append(seqs, round.Ended.Seq)
	}
	if p.where != nil || len(p.fields) > 0 {
		seqs = append(seqs, finalDraft(round))
	}
	if slices.ContainsFunc(p.fields, isOfInput) {
		seqs = append(seqs, round.Task.Seq)
	}
	return seqs
}

func newRow(round *index.Round) *row {
	row := &row{
		TaskID: round.Task.ID, Kind: round.Task.Kind, Round: round.Number, Agent: round.Agent,
		RequestedAt: log.FormatTime(round.Opened.Time()), Outcome: round.Outcome, Edited: round.Edited,
		Approvers: round.Approvers, DecidedBy: round.Reviewers(), Claim: round.Claim,
		Fields: map[string]jsontext.Value{},
	}
	if round.Outcome != chap.ReviewPending {
		row.EndedAt, row.Seconds = log.FormatTime(round.Ended.Time()), new(seconds(round.Took()))
	}
	return row
}

func seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }

// addContent reports whether the row is wanted. One that where cannot judge is, with a note: none is lost unseen.
func (p *report) addContent(row *row, round *index.Round, entries *entryReader) bool {
	if round.Decided() || round.Outcome == chap.ReviewAbstained {
		ended := entries.get(round.Ended.Seq)
		decision := rules.ViewDecision(ended)
		row.Comment = cmp.Or(decision.Rationale, decision.Comment)
		if decision.Diff != nil {
			row.Edits = number.Readable(decision.Diff)
		}
		if round.Decided() {
			row.Reference = p.reader.cite(p.workspace, ended.Reference(""))
		}
	}
	if p.where == nil && len(p.fields) == 0 {
		return true
	}
	drafted := entries.get(finalDraft(round))
	draft := rules.ContentOf(drafted)
	// Only a sealed entry that has lost its openings is erased. Any draft may look like one.
	erased := log.IsSealed(draft) && drafted.Openings == nil && (round.Edited || isSealedRequest(drafted))
	if erased {
		row.Note = "the content has been erased"
	}
	if p.where != nil && (!erased || !p.where.ReadsDraft()) {
		matches, err := p.where.Matches(round.Task.Kind, round.Agent, draft)
		if err != nil {
			row.Note = "where cannot be evaluated: " + err.Error()
		} else if !matches {
			return false
		}
	}
	for _, field := range p.fields {
		source, path := draft, strings.TrimPrefix(field, "draft.")
		if isOfInput(field) {
			source, path = rules.InputOf(entries.get(round.Task.Seq)), strings.TrimPrefix(field, "input.")
		}
		if field != "draft" && field != "input" {
			source = lookUp(source, path)
		}
		if source != nil && (!erased || !log.IsSealed(source)) {
			row.Fields[field] = number.Readable(source)
		}
	}
	return true
}

func isSealedRequest(e log.Entry) bool { return rawjson.Get(e.Result, "artefact_digest") != nil }

func isOfInput(field string) bool { return field == "input" || strings.HasPrefix(field, "input.") }

// lookUp returns the part of a value at a path such as items.0.price, or nil. A name may hold dots of its own.
func lookUp(value jsontext.Value, path string) jsontext.Value {
	step, rest, deeper := strings.Cut(path, ".")
	var object map[string]jsontext.Value
	var list []jsontext.Value
	switch {
	case json.Unmarshal(value, &object) == nil:
		if member, found := object[path]; found {
			return member
		}
		value = object[step]
	case json.Unmarshal(value, &list) == nil:
		i, err := strconv.Atoi(step)
		if err != nil || i < 0 || i >= len(list) {
			return nil
		}
		value = list[i]
	default:
		return nil
	}
	if deeper {
		return lookUp(value, rest)
	}
	return value
}

// writeJSON writes a row a line. After an error what was written is not valid JSON.
func writeJSON(w io.Writer, rows iter.Seq2[*row, error]) error {
	out := bufio.NewWriterSize(w, reportBuffer)
	out.WriteString("[")
	separator := "\n"
	for row, err := range rows {
		if err != nil {
			return err
		}
		out.WriteString(separator)
		if err := json.MarshalWrite(out, row, json.Deterministic(true)); err != nil {
			return err
		}
		separator = ",\n"
	}
	out.WriteString("\n]\n")
	return out.Flush()
}

const reportBuffer = 32 << 10
