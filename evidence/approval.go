package evidence

import (
	"bytes"
	"context"
	"crypto/sha512"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/evidence/audit"
	"github.com/chapd/chapd/evidence/internal/round"
	"github.com/chapd/chapd/evidence/trace"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/jwk"
	"github.com/chapd/chapd/log/number"
	"github.com/chapd/chapd/rpc/client"
)

// A Verdict is TRACE's judgement of a reference. It is narrower than an [audit.Outcome]:
// one vote of an unmet quorum is Confirmed, and authorises nothing.
type Verdict string

// The verdicts, in the order in which they are tried.
const (
	Unconfirmed   Verdict = "approval-unconfirmed"
	Contradicted  Verdict = "approval-contradicted"
	NotAnApproval Verdict = "not-an-approval"
	Confirmed     Verdict = "approval-confirmed"
)

// ApprovalOptions say what a relying party trusts and demands.
type ApprovalOptions struct {
	Record trace.Options
	// AcceptOverride lets a decide.override stand as an approval.
	AcceptOverride bool
	// Action, if not nil, is the JSON of what was done, which must be what was
	// approved. Numbers that CHAP cannot carry may be plain or wrapped.
	Action []byte
	// Approver, if set, must be among the people whose votes count.
	Approver string
	// ApproverKeys, if any, are pinned: one must have signed a vote that counts,
	// and that vote must be Approver's if Approver is set.
	ApproverKeys jwk.Set
}

// An Approval is the report on one reference. Act on its Outcome. A nil answer
// means that the evidence cannot tell, or that the question did not arise.
type Approval struct {
	RecordVerifies    bool    `json:"trace_record_verifies"`
	ReferenceResolves bool    `json:"reference_resolves"`
	DigestMatches     *bool   `json:"digest_matches"`
	Decision          *string `json:"decision"`
	// ChainReplays is, for a proof, whether that holds.
	ChainReplays *bool   `json:"chain_replays"`
	Verdict      Verdict `json:"verdict"`
	// ReviewCompleted is whether people met the rule of the decision's round.
	ReviewCompleted *bool `json:"review_completed"`
	ActionMatches   *bool `json:"action_matches"`

	// Profile is the record's, once it verifies.
	Profile          string        `json:"profile,omitzero"`
	AcceptedProfiles []string      `json:"accepted_profiles"`
	Reference        log.Reference `json:"reference,omitzero"`
	// Entry is the entry that the reference resolves to.
	Entry *Vote `json:"entry,omitzero"`
	// Review is set when ReviewCompleted is true.
	Review *Review `json:"review,omitzero"`
	audit.Findings
}

// A Review is a round whose rule people met.
type Review struct {
	Rule      string   `json:"rule"`
	Approvers []string `json:"approvers"`
	// Votes are the approvers' entries. A proof shows only its own.
	Votes []Vote `json:"votes"`
	// OutputDigest is the digest of the draft, or of what an override made of it.
	OutputDigest log.Hash `json:"output_digest"`
	// Under a policy, Requirements are its rules that match a task of this Kind.
	Kind         string             `json:"kind,omitzero"`
	Requirements []chap.Requirement `json:"requirements,omitzero"`
}

// String says in a sentence who approved what, and when.
func (r *Review) String() string {
	last := r.Votes[len(r.Votes)-1]
	return fmt.Sprintf("%s %s task %.100s at %s",
		strings.Join(r.Approvers, " and "), verbs[last.Method], last.TaskID, log.FormatTime(last.Arrived))
}

const (
	methodApprove  = "decide.approve"
	methodOverride = "decide.override"
	methodReject   = "decide.reject"
)

var verbs = map[string]string{
	methodApprove: "approved", methodOverride: "edited and approved", methodReject: "rejected",
}

// VerifyApproval verifies a TRACE record, and reports on each approval that it
// cites. There is always a report, and all must hold. An error means that nothing
// was decided: the record, the action or the source could not be read.
func VerifyApproval(ctx context.Context, record []byte, source Source, options ApprovalOptions) ([]Approval, error) {
	v := verification{ApprovalOptions: options}
	if v.record, v.recordFault = trace.Verify(record, options.Record); errors.Is(v.recordFault, trace.ErrUnreadable) {
		return nil, v.recordFault
	}
	if err := v.readAction(); err != nil {
		return nil, err
	}
	references := slices.DeleteFunc(v.record.References, func(r log.Reference) bool { return r.Rel != log.RelApproval })
	if len(references) == 0 {
		none := &citation{missing: "the record has no " + log.RelApproval + " reference"}
		return []Approval{v.judge(log.Reference{}, none)}, nil
	}
	var seqs []int64
	for _, reference := range references {
		if seq, err := log.ParseID(reference.ID); err == nil {
			seqs = append(seqs, seq)
		}
	}
	slices.Sort(seqs)
	cited, err := source.resolve(ctx, slices.Compact(seqs))
	if err != nil {
		return nil, err
	}
	approvals := make([]Approval, len(references))
	for i, reference := range references {
		if seq, err := log.ParseID(reference.ID); err != nil {
			approvals[i] = v.judge(reference, &citation{missing: err.Error()})
		} else {
			approvals[i] = v.judge(reference, cited[seq])
		}
	}
	return approvals, nil
}

type verification struct {
	ApprovalOptions
	record      trace.Record
	recordFault error
	action      []byte // canonical
}

func (v *verification) readAction() (err error) {
	if v.Action == nil {
		return nil
	}
	if v.action, err = number.EnsureWrapped(v.Action); err != nil {
		return fmt.Errorf("the action cannot be read: %w", err)
	}
	return nil
}

// judge takes the six steps of TRACE's cross-walk for CHAP, and then chapd's own.
func (v *verification) judge(reference log.Reference, c *citation) Approval {
	a := Approval{Reference: reference, Verdict: Unconfirmed, AcceptedProfiles: []string{trace.Profile}}
	a.Add(v.checkRecord())
	if v.recordFault == nil {
		a.RecordVerifies, a.Profile = true, v.record.Profile
		a.Notes = v.record.Notes()
	}
	if len(c.findings.Checks) > 0 {
		a.ChainReplays = c.findings.Checks[0].Answer()
	}
	noteOtherWorkspace(&a, c)
	if c.entry == nil {
		a.Add(audit.CannotTell.Check("reference", "%s", c.missing))
		a.Add(c.findings.Checks...)
		return a
	}
	a.ReferenceResolves, a.Decision, a.Entry = true, new(c.entry.Method()), new(v.describe(*c.entry, c))
	digest, decision := checkDigest(reference, *c.entry), v.checkDecision(*c.entry)
	a.DigestMatches = digest.Answer()
	a.Add(audit.Holds.Check("reference", "%s", a.Entry), digest)
	a.Add(c.findings.Checks...)
	a.Add(decision)
	switch {
	case digest.Outcome == audit.Fails || c.findings.Checks[0].Outcome == audit.Fails:
		a.Verdict = Contradicted
	case a.ChainReplays == nil: // it stays unconfirmed
	case decision.Outcome == audit.Fails:
		a.Verdict = NotAnApproval
	default:
		a.Verdict = Confirmed
	}
	// What false evidence says of a review is not worth repeating.
	if c.review != nil && digest.Outcome == audit.Holds && c.findings.Outcome != audit.Fails && a.ChainReplays != nil {
		v.judgeReview(&a, c)
	}
	return a
}

func (v *verification) checkRecord() audit.Check {
	const name = "record"
	if errors.Is(v.recordFault, trace.ErrTooOld) {
		return audit.Fails.Check(name,
			"%v; check it as of an earlier time with --at, or turn the limit off with --max-age 0", v.recordFault)
	} else if v.recordFault != nil {
		return audit.Fails.Check(name, "%v", v.recordFault)
	}
	c := audit.Holds.Check(name, "%s issued it at %s, under pinned key %s",
		v.record.Subject, v.issued().Format(time.RFC3339), v.record.Confirmation.Key.Thumbprint())
	if !v.Record.At.IsZero() {
		c.Detail += "; checked as of " + v.Record.At.UTC().Format(time.RFC3339)
	}
	return c
}

func (v *verification) issued() time.Time { return time.Unix(v.record.IssuedAt, 0).UTC() }

// noteOtherWorkspace decides nothing, because the digest covers the call's own workspace.
func noteOtherWorkspace(a *Approval, c *citation) {
	named, err := client.ForResolver(a.Reference.Resolver)
	if err == nil && c.workspace != "" && named.Workspace != c.workspace {
		a.Note("the reference's resolver names workspace %q, but the evidence is from %q", named.Workspace, c.workspace)
	}
}

func checkDigest(reference log.Reference, e log.Entry) audit.Check {
	const name = "digest"
	actual := e.Digest().String()
	if strings.HasPrefix(reference.Digest, "sha384:") {
		actual = fmt.Sprintf("sha384:%x", sha512.Sum384(e.Record))
	}
	switch reference.Digest {
	case "":
		return audit.Fails.Check(name, "the reference has no digest, so nothing ties it to this entry")
	case actual:
		return audit.Holds.Check(name, "the call is the one that the record cites, %s", actual)
	}
	return audit.Fails.Check(name, "the record cites %s, but the call in that place is %s", reference.Digest, actual)
}

func (v *verification) checkDecision(e log.Entry) audit.Check {
	const name = "decision"
	switch method := e.Method(); {
	case e.Refused():
		return audit.Fails.Check(name, "the coordinator refused this %s", method)
	case method == methodOverride && !v.AcceptOverride:
		return audit.Fails.Check(name,
			"%s changed the draft, and counts as an approval only with --accept-override", method)
	case method != methodApprove && method != methodOverride:
		return audit.Fails.Check(name, "%s is not an approval", method)
	default:
		return audit.Holds.Check(name, "%s is an approval", method)
	}
}

// checkReview adds the checks of a round's rules, and returns the round if people met them.
func (v *verification) checkReview(f *audit.Findings, c *citation) *Review {
	const name = "review"
	r := c.review
	switch r.Status {
	case round.CannotTell:
		f.Add(audit.CannotTell.Check(name, "%s", r.Reason))
		return nil
	case round.NotMet:
		f.Add(audit.Fails.Check(name, "%s", r.Reason))
		return nil
	}
	f.Add(audit.Holds.Check(name, "the rule %s was met by %s, for %s",
		r.Rule, strings.Join(r.Approvers(), ", "), r.Output))
	if r.Requirements != nil {
		f.Add(audit.Holds.Check("policy", "for kind %.100q: %s", r.Kind, describeRequirements(r.Requirements)))
	}
	met := &Review{
		Rule: string(r.Rule), Approvers: r.Approvers(), OutputDigest: r.Output, Kind: r.Kind,
		Requirements: r.Requirements,
	}
	for _, vote := range r.Votes {
		met.Votes = append(met.Votes, v.describe(vote, c))
	}
	return met
}

// judgeReview says what an authentic decision authorises.
func (v *verification) judgeReview(a *Approval, c *citation) {
	r := c.review
	a.Review = v.checkReview(&a.Findings, c)
	if r.Status != round.CannotTell {
		a.ReviewCompleted = new(r.Status == round.Met)
	}
	if r.Recovery != nil {
		a.Add(v.checkVoided("recovery", *r.Recovery))
	}
	if r.Erasure != nil {
		a.Add(v.checkVoided("erasure", *r.Erasure))
	}
	a.ActionMatches = v.checkDemands(&a.Findings, c)
	if a.Review != nil {
		v.qualify(a, c)
	}
	a.NotEstablished = append(a.NotEstablished, c.findings.NotEstablished...)
}

// checkDemands adds the checks of the action and the approver, where the options ask for them.
func (v *verification) checkDemands(f *audit.Findings, c *citation) (actionMatches *bool) {
	if v.Action != nil {
		action := v.checkAction(*c.entry, c.review)
		f.Add(action)
		actionMatches = action.Answer()
	}
	if v.Approver != "" || len(v.ApproverKeys) > 0 {
		f.Add(v.checkApprover(c))
	}
	return actionMatches
}

func describeRequirements(requirements []chap.Requirement) string {
	var texts []string
	for _, q := range requirements {
		texts = append(texts, fmt.Sprintf("%q needs %d from %.300s, and has %s",
			q.Name, q.Approvals, strings.Join(q.Reviewers, ", "), strings.Join(q.Approvers, ", ")))
	}
	return strings.Join(texts, "; ")
}

// checkVoided passes a record that was made while the approval still stood. Its
// claim may be among the entries that a recovery lost, or may never have been sent.
func (v *verification) checkVoided(name string, by log.Entry) audit.Check {
	voided := fmt.Sprintf("the %s at seq %d voided the approval at %s", name, by.Seq, log.FormatTime(by.Arrived))
	if v.issued().Before(by.Arrived.Truncate(time.Second)) {
		return audit.Holds.Check(name, "%s, after the record was issued", voided)
	}
	return audit.Fails.Check(name, "%s, and the record is no older", voided)
}

func (v *verification) checkAction(e log.Entry, r *round.Outcome) audit.Check {
	const name = "action"
	switch {
	case e.Method() == methodReject:
		return audit.Fails.Check(name, "nothing was approved")
	case r.Output == log.Hash{}:
		return audit.CannotTell.Check(name, "the evidence does not show what was approved")
	case r.Output == log.Digest(v.action):
		return audit.Holds.Check(name, "the action is the one that the decision is for")
	}
	c := audit.Fails.Check(name, "the action is not what was approved: it is %s, but the decision is for %s",
		log.Digest(v.action), r.Output)
	if bytes.Contains(v.action, []byte(`{"$number":`)) {
		c.Detail += " (fractions are compared as written: 0.5 is not 0.50)"
	}
	return c
}

// qualify says where the evidence for a completed review stops.
func (v *verification) qualify(a *Approval, c *citation) {
	votes := a.Review.Votes
	last := votes[len(votes)-1]
	if last.Seq > a.Entry.Seq {
		a.Note("the record cites a vote that did not complete the review: the rule was met only at seq %d", last.Seq)
	}
	if a.RecordVerifies && last.Arrived.Truncate(time.Second).After(v.issued()) {
		a.Note("the record was issued at %s, before the review was completed at %s",
			v.issued().Format(time.RFC3339), log.FormatTime(last.Arrived))
	}
	a.LeaveOpen(true, "that the approval was checked before the action ran, or was used only once")
	v.qualifyVotes(&a.Findings, votes, c)
	a.LeaveOpen(true, "that the record's key is unrevoked, or that its claims about the runtime are true")
}

// qualifyVotes says what the votes of a completed review leave open.
func (v *verification) qualifyVotes(f *audit.Findings, votes []Vote, c *citation) {
	some := func(states ...SignatureState) bool {
		return slices.ContainsFunc(votes, func(vote Vote) bool { return slices.Contains(states, vote.Signature) })
	}
	unbound := slices.ContainsFunc(c.review.Votes, func(e log.Entry) bool {
		return rawjson.Text(e.Param("approved_artefact_digest")) == ""
	})
	f.LeaveOpen(v.Action == nil, "that the action that ran is the one approved: give it with --action")
	f.LeaveOpen(unbound, "which draft the approver saw: a vote has no approved_artefact_digest")
	f.LeaveOpen(some(Unsigned, Unverified),
		"who really decided: a vote has no verified signature, so its sender is the operator's word")
	f.LeaveOpen(c.keys == nil && some(Unverified), "whose signature the decision bears: a proof shows no keys, "+
		"so only one pinned with --approver-key can be checked")
	f.LeaveOpen(c.keys == nil && votes[len(votes)-1].Method == methodOverride,
		"that the output is the reviewer's diff applied to the draft: a proof shows only the operator's digest of it")
	f.LeaveOpen(c.keys == nil && some(Pinned),
		"that the pinned key had not been revoked or rotated out: a proof shows no key history")
	f.LeaveOpen(some(Verified), "who holds the key that signed: the log names it; pin it with --approver-key")
	f.LeaveOpen(some(Erased), "who really decided: a vote's signature is over content that has been erased")
	f.LeaveOpen(c.keys != nil && c.review.Content == nil,
		"what the draft said, what an edit made of it, and which rules it matched: "+
			"its content has been erased, so its digest and those rules are the operator's word")
	f.LeaveOpen(c.review.Requirements != nil,
		"that the task's kind says what the action does: whoever created the task chose it")
}
