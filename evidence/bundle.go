package evidence

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/evidence/audit"
	"github.com/chapd/chapd/evidence/bundle"
	"github.com/chapd/chapd/evidence/internal/keyring"
	"github.com/chapd/chapd/evidence/internal/round"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/jwk"
	"github.com/chapd/chapd/log/number"
)

// BundleOptions say what a relying party trusts and demands. Action, Approver and
// ApproverKeys are as in [ApprovalOptions].
type BundleOptions struct {
	audit.Trust
	Action       []byte
	Approver     string
	ApproverKeys jwk.Set
	// Export, if not nil, is the workspace's whole log, which must hold and must bear out the list of contents.
	Export io.Reader
}

// A BundleReport says whether a bundle proves that people approved its task.
type BundleReport struct {
	// These three are set once the bundle is known to be whole. AsOf is when it was made.
	Workspace string    `json:"workspace,omitzero"`
	TaskID    string    `json:"task_id,omitzero"`
	AsOf      time.Time `json:"as_of,omitzero"`
	// Review is set if people met the rules of the task's last decided round.
	Review *Review `json:"review,omitzero"`
	// Kind is the task's, and Output is what was approved, unless it has been erased.
	Kind   string         `json:"kind,omitzero"`
	Output jsontext.Value `json:"output,omitzero"`
	// Claim is set if the approval had been spent by AsOf.
	Claim *Claim `json:"claim,omitzero"`
	audit.Findings
}

// A Claim is the spending of an approval.
type Claim struct {
	Seq     int64     `json:"seq"`
	Arrived time.Time `json:"arrived"`
	From    string    `json:"from"`
	// Outcome is succeeded or failed as the claimant reported it, or else unknown.
	Outcome string `json:"outcome"`
}

// VerifyBundle checks a bundle. An error means that nothing was decided: the bundle,
// the action or the export could not be read, or the rules are of a later version.
func VerifyBundle(ctx context.Context, text []byte, options BundleOptions) (*BundleReport, error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	v := verification{ApprovalOptions: ApprovalOptions{
		Action: options.Action, Approver: options.Approver, ApproverKeys: options.ApproverKeys,
	}}
	if err := v.readAction(); err != nil {
		return nil, err
	}
	r := new(BundleReport)
	b, err := bundle.Parse(text)
	if errors.Is(err, log.ErrMalformed) || errors.Is(err, log.ErrUnchained) {
		r.Add(audit.Faulted("proof", err))
		return r, nil
	} else if err != nil {
		return nil, err
	}
	if r.checkWhole(b, options.Trust); r.TaskID == "" {
		return r, nil
	}
	if version := rulesVersion(b.Entries); version > rules.Version {
		return nil, fmt.Errorf("%w: the workspace has version %d, and this chapd knows up to %d: use a newer one",
			rules.ErrUnknownVersion, version, rules.Version)
	}
	if err := r.checkAgainstLog(ctx, b, options); err != nil {
		return nil, err
	}
	r.judge(&v, b.Entries)
	return r, nil
}

// checkWhole sets TaskID if the entries are those that the log holds, and all that its key signed for.
func (r *BundleReport) checkWhole(b *bundle.Bundle, trust audit.Trust) {
	checkpoint, err := b.CheckProof(trust.LogKey)
	if err != nil {
		r.Add(audit.Faulted("proof", err))
		return
	}
	at, err := b.CheckContents(trust.LogKey, checkpoint)
	if err != nil {
		r.Add(audit.Faulted("contents", err))
		return
	}
	if e := bundle.MissingOpening(b.Entries); e != nil {
		r.Add(audit.Faulted("contents", &log.Break{Seq: e.Seq, Cause: errMissingOpening}))
		return
	}
	r.Workspace, r.TaskID, r.AsOf = checkpoint.Workspace(), b.TaskID, at
	// Witnesses come last, so that a missing one does not hide a false bundle.
	if err := trust.Check(b.Checkpoint, b.Entries[len(b.Entries)-1].Arrived); err != nil {
		r.Add(audit.Faulted("proof", err))
	} else {
		r.Add(audit.Holds.Check("proof", "%s signs these %d entries, with their times and results, in a log of %d%s",
			checkpoint.Origin, len(b.Entries), checkpoint.Size, trust.Cosignatures(b.Checkpoint)))
	}
	r.Add(audit.Holds.Check("contents", "the log key signs that no other entry bore on the task at %s",
		log.FormatTime(at)))
	r.LeaveOpen(true, "what happened after "+log.FormatTime(at)+": the approval may since have been spent or voided")
	r.LeaveOpen(trust.Retired(), "that the list of contents is the operator's: no witness cosigns it, "+
		"and the log key is no longer trusted")
	trust.LeaveOpen(&r.Findings, checkpoint)
}

// checkAgainstLog holds the list of contents against the whole log, or says what is lost without that.
func (r *BundleReport) checkAgainstLog(ctx context.Context, b *bundle.Bundle, options BundleOptions) error {
	const name = "log"
	if options.Export == nil {
		r.LeaveOpen(true, "that the operator left out no entry, "+
			"such as a rejection or a change of the policy, a group "+
			"or a key: it has signed that it did not, and only the whole log, given with --log, can show otherwise")
		r.LeaveOpen(true, "that whoever set the policy, the groups and the members was allowed to: --log replays that")
		return nil
	}
	var kept []log.Entry
	anchor := &audit.Anchor{Checkpoint: b.Checkpoint, Trust: audit.Trust{LogKey: options.LogKey}}
	report, err := audit.Verify(ctx, options.Export, anchor, func(e log.Entry) error {
		if bundle.Bears(e, b.TaskID) {
			kept = append(kept, e)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, check := range report.Checks {
		if (check.Outcome == audit.Fails || check.Outcome == audit.CannotTell) && check.Name != audit.ClaimsCheck {
			check.Name = name
			r.Add(check)
			return nil
		}
	}
	leftOut, err := b.LeftOut(kept, report.Covered)
	isLater := func(e log.Entry) bool {
		return e.Seq >= report.Covered && e.StringParam("task_id") == b.TaskID
	}
	if i := slices.IndexFunc(kept, isLater); i >= 0 && kept[i].Arrived.Before(r.AsOf.Add(-maxCommitDelay)) {
		leftOut = cmp.Or(leftOut, &kept[i])
	} else if i >= 0 {
		r.Note("the log has a later %s of the task, at seq %d: take a new bundle", kept[i].Method(), kept[i].Seq)
	}
	switch {
	case err != nil:
		r.Add(audit.Faulted(name, err))
	case leftOut != nil:
		cause := fmt.Errorf("the operator signed a list of contents that leaves out this %s", leftOut.Method())
		r.Add(audit.Faulted(name, &log.Break{Seq: leftOut.Seq, Cause: cause}))
	default:
		r.Add(audit.Holds.Check(name,
			"the whole log replays, and no other of its first %d entries bears on the task", report.Covered))
	}
	return nil
}

// maxCommitDelay allows for a call that had arrived, and was not yet in the log, when a bundle was made.
const maxCommitDelay = 5 * time.Minute

var errMissingOpening = errors.New("its content is missing, and the bundle holds no erasure of it")

// rulesVersion returns the latest version of the rules that some entries name.
func rulesVersion(entries []log.Entry) (latest int) {
	for _, e := range entries {
		var version int
		if e.Seq == 0 {
			_ = json.Unmarshal(rawjson.Get(e.Result, "rules"), &version) // version 1 names none
		} else if e.Method() == "notify.message" {
			_ = json.Unmarshal(e.Param("rules"), &version) // nor do the other notices
		}
		latest = max(latest, version)
	}
	return latest
}

// judge works out from authentic entries what the task's last decision authorises.
func (r *BundleReport) judge(v *verification, entries []log.Entry) {
	tracker, c := round.NewSelected(), &citation{keys: new(keyring.Ring)}
	var last *round.Decision
	var later []log.Entry
	for i, e := range entries {
		c.keys.Add(e)
		r.LeaveOpen(e.StringResult("new_task_id") == r.TaskID, "that no approver wrote the task "+
			"that this one replaced, or which rules that task brings with it: those are the operator's word")
		decision, ours := tracker.Add(e), e.StringParam("task_id") == r.TaskID
		if ours && decision != nil {
			last, c.entry, later = decision, &entries[i], nil
		} else if ours && !e.Refused() {
			later = append(later, e)
		}
	}
	if last == nil {
		r.Add(audit.Fails.Check("review", "nobody has decided on task %.100s", r.TaskID))
		return
	}
	outcome := last.Outcome()
	c.review = &outcome
	if c.entry.Method() == methodReject {
		c.review.Reason = v.describe(*c.entry, c).String()
	} else if outcome.Status == round.Met && !outcome.Agrees(*c.entry) {
		c.review.Status = round.NotMet
		c.review.Reason = fmt.Sprintf("the entries do not bear out the result of seq %d", c.entry.Seq)
	}
	if r.Review = v.checkReview(&r.Findings, c); r.Review == nil {
		return
	}
	r.Kind = outcome.TaskKind
	r.Output = outcome.Content
	if plain, err := number.Unwrap(outcome.Content); err == nil && outcome.Content != nil {
		r.Output = plain
	}
	r.Add(checkVoteSignatures(c), r.checkClaim(outcome, later))
	v.checkDemands(&r.Findings, c)
	v.qualifyVotes(&r.Findings, r.Review.Votes, c)
}

func checkVoteSignatures(c *citation) audit.Check {
	const name = "signatures"
	verified := 0
	for _, vote := range c.review.Votes {
		signer := c.keys.Signer(vote)
		switch err := signer.Verify(); {
		case err == nil:
			verified++
		case signer.Required && !errors.Is(err, keyring.ErrErased):
			cause := fmt.Errorf("the workspace required a signature, but %w", err)
			return audit.Faulted(name, &log.Break{Seq: vote.Seq, Cause: cause})
		}
	}
	if verified == 0 {
		return audit.Skipped.Check(name, "no vote has a signature that can be checked")
	}
	return audit.Holds.Check(name, "%d of %d votes verified against the key in force", verified, len(c.review.Votes))
}

// voiding holds the calls that take back an approval, with what they did to its task.
var voiding = map[string]string{
	"review.request": "was put to review again", "task.complete": "was put to review again",
	"control.supersede": "was superseded", "control.cancel": "was cancelled",
}

// checkClaim says whether the approval was spent, and fails one that was voided before that.
func (r *BundleReport) checkClaim(o round.Outcome, later []log.Entry) audit.Check {
	const name = "claim"
	voided := func(how string, e log.Entry) audit.Check {
		return audit.Fails.Check(name, "the approval is void: %s at %s (seq %d), before it was spent",
			how, log.FormatTime(e.Arrived), e.Seq)
	}
	if o.Recovery != nil {
		return voided("the log was recovered", *o.Recovery)
	} else if o.Erasure != nil {
		return voided("the task was erased", *o.Erasure)
	}
	for _, e := range later {
		switch method := e.Method(); {
		case r.Claim == nil && voiding[method] != "":
			return voided("the task "+voiding[method], e)
		case method == "approval.claim" && r.Claim != nil:
			return audit.Fails.Check(name, "the approval was spent twice, at seq %d and %d", r.Claim.Seq, e.Seq)
		case method == "approval.claim" && e.StringParam("action_digest") != o.Output.String():
			return audit.Fails.Check(name, "the approval was spent at seq %d on another action than it is for", e.Seq)
		case method == "approval.claim":
			r.Claim = &Claim{e.Seq, e.Arrived.UTC(), e.From(), chap.OutcomeUnknown}
		case method == "approval.report" && r.Claim != nil:
			r.Claim.Outcome = e.StringParam("outcome")
		}
	}
	return audit.Holds.Check(name, "%s", r.spending())
}

func (r *BundleReport) spending() string {
	if r.Claim == nil {
		return "the approval had not been spent by " + log.FormatTime(r.AsOf)
	}
	return fmt.Sprintf("%.300s spent the approval at %s (seq %d; outcome: %.40s)",
		r.Claim.From, log.FormatTime(r.Claim.Arrived), r.Claim.Seq, r.Claim.Outcome)
}

// Summary says in a few lines who approved what, when and under which rule, and
// whether that was spent. It is for a report that holds.
func (r *BundleReport) Summary() []string {
	what := "content that has been erased, with the digest " + r.Review.OutputDigest.String()
	if r.Output != nil {
		what = fmt.Sprintf("%.1000s", string(r.Output))
	}
	if r.Output != nil && what != string(r.Output) {
		what += "… (--json has the rest)"
	}
	rule := r.Review.Rule
	if r.Review.Requirements != nil {
		rule = describeRequirements(r.Review.Requirements)
	}
	return []string{
		r.Review.String(),
		fmt.Sprintf("Task:  of kind %.100q, in workspace %.200q", r.Kind, r.Workspace),
		"What:  " + what,
		"Rule:  " + rule,
		"Spent: " + r.spending(),
	}
}
