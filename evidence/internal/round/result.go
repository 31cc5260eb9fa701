package round

import (
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
)

// statedIn returns what the result of a decision says of the round that it completed.
func statedIn(e log.Entry) (stated chap.Authorised, ok bool) {
	err := json.Unmarshal(rawjson.Get(e.Result, "review"), &stated)
	return stated, err == nil
}

// Agrees reports whether the count is the verifier's own, and is what the completing decision was answered.
func (o Outcome) Agrees(decision log.Entry) bool {
	stated, ok := statedIn(decision)
	return ok && !o.Stated && stated.OutputDigest == o.Output && stated.Rule == o.Rule &&
		stated.Kind == o.Kind && len(stated.Requirements) == len(o.Requirements)
}

// FromResult returns the outcome that a decision's result states, checked as far
// as a lone entry allows. It returns nil unless e is an accepted decision.
func FromResult(e log.Entry) *Outcome {
	method, from := e.Method(), e.From()
	if e.Refused() || method != "decide.approve" && method != "decide.override" && method != "decide.reject" {
		return nil
	}
	o := &Outcome{Status: NotMet}
	var declared string
	if method == "decide.approve" {
		declared = rawjson.Text(e.Param("approved_artefact_digest"))
		o.Output, _ = log.ParseHash(declared) // without one, only the result can tell
	}
	stated, hasResult := statedIn(e)
	approvers := union(stated.Approvers)
	if hasResult {
		o.Rule, o.Output = stated.Rule, stated.OutputDigest
		o.Kind, o.Requirements, o.Stated = stated.Kind, stated.Requirements, true
		o.named = slices.DeleteFunc(slices.Clone(approvers), func(uri string) bool { return !chap.IsHuman(uri) })
	}
	if slices.Contains(o.named, from) {
		o.Votes = []log.Entry{e}
	}
	unmet := slices.IndexFunc(o.Requirements, func(q chap.Requirement) bool {
		counted := len(o.named) - len(without(o.named, q.Approvers...))
		return counted < max(1, q.Approvals)
	})
	switch {
	case method == "decide.reject":
		o.Reason = reasonRejected
	case !chap.IsHuman(from):
		o.Reason = from + " is not a person"
	case !hasResult:
		o.Status = CannotTell
		o.Reason = "the proof does not show a review being completed: " +
			"that takes the proof of a chapd workspace's last vote, or the whole log"
	case o.Votes == nil || (method == "decide.override" && len(approvers) > 1):
		o.Reason = "the result names other approvers than the call allows"
	case declared != "" && declared != o.Output.String():
		o.Reason = fmt.Sprintf("approved_artefact_digest is %s, but the result released %s", declared, o.Output)
	case !o.Rule.Met(nil, o.named):
		o.Reason = reasonUnmet(o.Rule, len(o.named))
	case unmet >= 0:
		o.Reason = fmt.Sprintf("the rule %.100q was not met by the people whom the result names",
			o.Requirements[unmet].Name)
	case o.Rule == chap.AllApprove && len(o.named) < len(approvers):
		o.Status = CannotTell
		o.Reason = "the rule is all_approve, " +
			"and a proof does not show whether it needed the approvers who are not people"
	default:
		o.Status = Met
	}
	return o
}

// DropAuthors takes from an outcome of [FromResult] the votes that a tracker
// knows to be authors', which version 1 of the rules counted.
func (o *Outcome) DropAuthors(d *Decision) {
	if author := d.SelfApprover(); author != "" {
		o.Status, o.Reason = NotMet, author+" is an author of the draft"
	}
	o.named = slices.DeleteFunc(o.named, d.isAuthor)
}
