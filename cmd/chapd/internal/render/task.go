package render

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules/policyfile"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/number"
)

// Task writes all of a task, whose Artefact must be canonical. The digest that
// it shows is that of the draft that it shows.
func (p *Page) Task(t *chap.TaskView, link string) error {
	p.fact("Task", t.TaskID)
	p.fact("Kind", t.Kind)
	p.fact("From", t.Assignee)
	p.fact("State", Words(t.State))
	p.fact("Reason", t.Reason)
	p.fact("Replaces", t.Replaces)
	p.fact("Successor", t.ReplacedBy)
	round := t.Review
	if round != nil {
		p.fact("Round", fmt.Sprintf("%d, since %s", round.Round, clock(round.RequestedAt)))
		if round.Round > 1 {
			p.fact("Earlier", "chapd log --task "+t.TaskID)
		}
		p.fact("Reviewers", strings.Join(round.RequestedTo, ", "))
		for _, q := range round.Requirements {
			p.fact("Needs", Requirement(q))
		}
		if round.Requirements == nil {
			p.fact("Rule", fmt.Sprintf("%s (%s)", round.Rule, tally(&round.RoundView)))
		}
		p.fact("Deadline", clock(round.Deadline))
		p.fact("Outcome", Outcome(&round.RoundView))
	}
	if t.Claim != nil {
		p.fact("Claimed", fmt.Sprintf("by %s, %s; outcome %s",
			t.Claim.Claimant, clock(t.Claim.ClaimedAt), t.Claim.Outcome))
	}
	p.fact("Erased", clock(t.ErasedAt))
	p.address("Desk", link)
	if t.Reference != nil {
		p.address("Reference", t.Reference.Resolver+"/"+t.Reference.ID)
	}
	if t.Replaces != "" && t.ErasedAt == "" && log.IsSealed(t.Input) {
		p.fact("Input", "erased with the task that this one replaces")
	} else if !isEmpty(t.Input) && !erased(t, t.Input) {
		p.section("Input", t.Input)
	}
	if round == nil {
		if !isEmpty(t.Output) {
			p.section("Output, not reviewed", t.Output)
		}
		return p.out.Flush()
	}
	if erased(t, t.Artefact) {
		p.fact("Draft", round.ArtefactDigest.String())
	} else {
		p.section("Draft "+log.Digest(t.Artefact).String(), t.Artefact)
	}
	if n := countHidden(t.Artefact); n > 0 {
		p.line("", fmt.Sprintf("Invisible or control characters in the draft, written as escapes: %d", n))
	}
	edited := false
	for _, d := range round.Decisions {
		p.line("", "")
		p.line("", verdict(d)+", "+clock(d.TS))
		p.text(step, cmp.Or(d.Rationale, d.Comment))
		edited = d.Kind == "override"
	}
	if edited && !erased(t, t.Artefact) {
		p.line("", "")
		return p.Difference(t.Artefact, t.Output)
	}
	return p.out.Flush()
}

func erased(t *chap.TaskView, value []byte) bool { return t.ErasedAt != "" && log.IsSealed(value) }

func isEmpty(value []byte) bool {
	return len(value) == 0 || string(value) == "null" || string(value) == "{}"
}

func (p *Page) fact(name, text string) {
	if text != "" {
		p.line("", fmt.Sprintf("%-10s %s", name, text))
	}
}

// address writes a fact that is not folded, so that it can be copied.
func (p *Page) address(name, url string) {
	(&Page{out: p.out}).fact(name, url)
}

func (p *Page) section(title string, canonical []byte) {
	p.line("", "")
	p.line("", title)
	p.value(step, "", number.Readable(canonical))
}

// verdict says who decided, and how. It is not escaped.
func verdict(d chap.DecisionView) string {
	if d.RequestRevision {
		return d.Reviewer + " asked for a revision"
	}
	verbs := map[string]string{
		"approve": "approved", "reject": "rejected", "override": "approved with edits", "abstain": "abstained",
	}
	return d.Reviewer + " " + cmp.Or(verbs[d.Kind], d.Kind)
}

// Words returns a name of the protocol, such as a state, as plain words.
func Words(name string) string { return strings.ReplaceAll(name, "_", " ") }

// Outcome says how a round stands, and whom it waits for. It is not escaped.
func Outcome(round *chap.RoundView) string {
	outcome := Words(round.Outcome)
	if round.Outcome == chap.ReviewApproved && len(round.Approvers) > 0 {
		outcome += " by " + strings.Join(round.Approvers, ", ")
	}
	if len(round.WaitingFor) > 0 {
		outcome += ", waiting for " + strings.Join(round.WaitingFor, ", ")
	}
	if round.Unmeetable {
		outcome += "; too few reviewers are left for it, so tell an admin"
	}
	return outcome
}

// Requirement says why a draft needs whom, as in "large refunds: 1 of 2 from finance". It is not escaped.
func Requirement(q chap.Requirement) string {
	return fmt.Sprintf("%s: %d of %d from %s",
		q.Name, min(len(q.Approvers), q.Approvals), q.Approvals, policyfile.AnyOf(q.Reviewers))
}

func tally(round *chap.RoundView) string {
	return fmt.Sprintf("approvals: %d of %d", len(round.Approvers), round.Needed)
}

// Pending writes an item of an inbox, with the start of its draft, which must be canonical.
func (p *Page) Pending(r *chap.PendingReview) error {
	facts := []string{"from " + r.Assignee, clock(r.RequestedAt)}
	if r.Round > 1 {
		facts = append(facts, fmt.Sprint("round ", r.Round))
	}
	for _, q := range r.Requirements {
		facts = append(facts, Requirement(q))
	}
	if r.Needed > 1 && r.Requirements == nil {
		facts = append(facts, tally(&r.RoundView), "waiting for "+strings.Join(r.WaitingFor, ", "))
	}
	if r.Deadline != "" {
		facts = append(facts, "due "+clock(r.Deadline))
	}
	p.line("", r.TaskID+"  "+r.Kind)
	p.line(step, strings.Join(facts, ", "))
	p.preview(r.Artefact)
	p.line(step, log.Digest(r.Artefact).String())
	p.line("", "")
	return p.out.Flush()
}

// Found writes a task in the results of a search.
func (p *Page) Found(t *chap.TaskView) error {
	status := Words(t.State)
	if t.Review != nil {
		status = Outcome(&t.Review.RoundView)
	}
	p.line("", t.TaskID+"  "+t.Kind)
	p.line(step, strings.Join([]string{status, "from " + t.Assignee, clock(t.UpdatedAt)}, ", "))
	draft := t.Artefact
	if !isEmpty(t.Output) {
		draft = t.Output
	}
	for _, content := range [][]byte{t.Input, draft} {
		if erased(t, content) {
			p.line(step, "(erased)")
		} else if !isEmpty(content) {
			p.preview(content)
		}
	}
	p.line("", "")
	return p.out.Flush()
}

// preview writes as much of a value as fits on one line.
func (p *Page) preview(value []byte) {
	p.line(step, excerpt(string(number.Readable(value)), max(minRoom, cmp.Or(p.columns, 120)-len(step))))
}

// Entry writes a line about an entry of the log.
func (p *Page) Entry(e log.Entry, taskID string) error {
	said := func(name string) string {
		if log.IsSealed(e.Param(name)) {
			return "(erased)"
		}
		return rawjson.Text(e.Param(name))
	}
	words := []string{taskID, e.StringResult("state")}
	if e.Refused() {
		words[1] = "REFUSED " + rawjson.Text(rawjson.Get(e.Record, "outcome", "code"))
	}
	if remark := cmp.Or(said("rationale"), said("comment"), said("reason"), said("kind")); remark != "" {
		words = append(words, excerpt(string(rawjson.Quote(remark)), 80))
	}
	line := fmt.Sprintf("%s  %-17s %-22s %s",
		clock(log.FormatTime(e.Arrived)), e.Method(), e.From(), strings.TrimSpace(strings.Join(words, "  ")))
	p.line("", fmt.Sprintf("%4d  %s", e.Seq, strings.TrimSpace(line)))
	return p.out.Flush()
}
