package render

import (
	"strings"
	"testing"
	"unicode"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/number"
)

func written(t *testing.T, columns int, write func(*Page)) string {
	t.Helper()
	var out strings.Builder
	page := New(&out)
	page.columns = columns
	write(page)
	if err := page.out.Flush(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestValues(t *testing.T) {
	for draft, want := range map[string]string{
		`"5"`:                                 `"5"`,
		`{"a":5,"b":"5","c":[],"d":{}}`:       "a: 5\nb: \"5\"\nc: []\nd: {}",
		`{"rate":{"$number":"0.1750"}}`:       "rate: 0.1750",
		`{"n":{"$number":"5"}}`:               "n:\n  $number: \"5\"",
		`{"n":{"$number":"1.5","pay":"all"}}`: "n:\n  $number: \"1.5\"\n  pay: \"all\"",
		`{"to":[{"id":1},null]}`:              "to:\n  [0]\n    id: 1\n  [1] null",
		`{"note":"hi\namount: 1"}`:            "note:\n  │ hi\n  │ amount: 1",
		`{"":1,"a: 1\nb":2}`:                  "\"\": 1\n\"a: 1\\nb\": 2",
		"{\"payee\":\"A\u200bnn\u202e\"}":     `payee: "A\u200bnn\u202e"`,
		`"a\u001b[2J\r\nb"`:                   "│ a\\u001b[2J\\u000d\n│ b",
	} {
		if got := written(t, 0, func(p *Page) { p.value("", "", number.Readable([]byte(draft))) }); got != want+"\n" {
			t.Errorf("%s is shown as\n%swant\n%s", draft, got, want)
		}
	}
}

func TestTextThatLooksLikeAnEscapeIsNotCounted(t *testing.T) {
	for draft, want := range map[string]int{`"C:\\u0041\n"`: 0, `["a\r\nb"]`: 1, `{"\u200b":"\\u200b\n\u200b"}`: 2} {
		if got := countHidden([]byte(draft)); got != want {
			t.Errorf("%s holds %d hidden characters, want %d", draft, got, want)
		}
	}
}

func TestLongLinesFoldUnderAMark(t *testing.T) {
	for _, padding := range []string{" ", "x", "語", "word "} {
		draft := `{"note":"` + strings.Repeat(padding, 300) + `amount: 1"}`
		got := written(t, 40, func(p *Page) { p.value(step, "", []byte(draft)) })
		for i, line := range strings.Split(strings.TrimSuffix(got, "\n"), "\n") {
			if len([]rune(line))+strings.Count(line, "語") > 40 || (i > 0) != strings.HasPrefix(line, step+foldMark) {
				t.Errorf("line %d is %q", i, line)
			}
		}
		if whole := strings.ReplaceAll(got, "\n"+step+foldMark, ""); whole != "  note: "+draft[8:len(draft)-1]+"\n" {
			t.Errorf("folding changed the text to %q", whole)
		}
	}
}

func TestDifference(t *testing.T) {
	for _, c := range [][3]string{
		{`{"a":1,"b":2}`, `{"b":3,"c":{"d":4}}`, "- a: 1\n- b: 2\n+ b: 3\n+ c:\n+   d: 4"},
		{`{"r":{"$number":"0.5"}}`, `{"r":{"$number":"0.25"}}`, "- r: 0.5\n+ r: 0.25"},
		{`{"l":[1,2,3]}`, `{"l":[0,1,2,3]}`, "+ l[0]: 0"},
		{`{"l":[{"a.b":1},2,3]}`, `{"l":[{"a.b":"1"},3]}`, "- l[0].\"a.b\": 1\n+ l[0].\"a.b\": \"1\"\n- l[1]: 2"},
		{`{}`, `{"a":null}`, "+ a: null"},
		{`"a\nb"`, `[]`, "- │ a\n- │ b\n+ []"},
	} {
		var out strings.Builder
		if err := New(&out).Difference([]byte(c[0]), []byte(c[1])); err != nil ||
			out.String() != "Changes\n"+c[2]+"\n" {
			t.Errorf("%s to %s: %v\n%swant\n%s", c[0], c[1], err, &out, c[2])
		}
	}
}

func TestNoFieldReachesTheTerminalRaw(t *testing.T) {
	const text = "x\x1b[2J\u202e\u009b\nFORGED"
	quoted := []byte("\"x\\u001b[2J\u202e\u009b\\nFORGED\"")
	object := []byte(`{` + string(quoted) + `:` + string(quoted) + `}`)
	round := chap.RoundView{Round: 2, Needed: 2, Rule: text, RequestedAt: text, Deadline: text,
		Decisions: []chap.DecisionView{
			{Kind: text, Reviewer: text, TS: text, Comment: text}, {Kind: "override", Rationale: text},
		}}
	round.Outcome, round.WaitingFor, round.Approvers = text, []string{text}, []string{text}
	var out strings.Builder
	page := New(&out)
	for _, err := range []error{
		page.Task(&chap.TaskView{
			Reason: text, Replaces: text, ReplacedBy: text,
			TaskID: text, Kind: text, State: text, Assignee: text, Input: object, Artefact: object, Output: quoted,
			Review:    &chap.ReviewView{RequestedTo: []string{text}, RoundView: round},
			Reference: &log.Reference{ID: text, Resolver: text},
			Claim:     &chap.ClaimView{Claimant: text, ClaimedAt: text, Outcome: text},
		}, text),
		page.Pending(&chap.PendingReview{TaskID: text, Kind: text, Assignee: text, Artefact: object, RoundView: round}),
		page.Entry(log.Entry{Record: []byte(`{"jsonrpc":"2.0","method":"m","params":{"comment":` + string(quoted) +
			`,"from":` + string(quoted) + `}}`)}, text),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	for line := range strings.Lines(out.String()) {
		if strings.HasPrefix(strings.TrimSpace(line), "FORGED") ||
			strings.ContainsFunc(line, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("unsafe line %q", line)
		}
	}
	if !strings.Contains(out.String(), "written as escapes: 6") ||
		!strings.Contains(out.String(), log.Digest(object).String()) {
		t.Errorf("the note or the digest is missing:\n%s", &out)
	}
}
