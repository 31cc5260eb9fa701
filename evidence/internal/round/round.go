// Package round works out from a log's accepted entries whether people met the
// rule of a round of review. It reads the logs of any CHAP coordinator, and
// takes no coordinator's word for the outcome.
package round

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules/patch"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
)

// A Status says whether people met a round's rule.
type Status int

// The zero Status claims nothing.
const (
	CannotTell Status = iota
	NotMet
	Met
)

// An Outcome is where a round stands.
type Outcome struct {
	Status Status
	// Reason says why Status is not Met. It may quote the log.
	Reason string
	// Rule is empty if the entries do not show it.
	Rule chap.Rule
	// Request is the entry that opened the round, and holds the draft.
	Request log.Entry
	// Votes are the entries that count, one for each person, in order.
	Votes []log.Entry
	// Draft is the digest of what was reviewed. Output is the digest of what the
	// round would release: the draft, or what an override made of it. Either is
	// zero if the entries do not show it.
	Draft, Output log.Hash
	// Recovery, if not nil, is the entry that later voided a Met round's approval,
	// because the log showed no claim of it.
	Recovery *log.Entry
	// Erasure is the same for an erasure of the task. It has only its Seq and Arrived.
	Erasure *log.Entry
	// Content is what Output is the digest of, or nil if that has been erased. Both
	// digests, and the rules that matched, are then the word of the results.
	Content []byte
	// TaskKind is "" if the entries do not show it.
	TaskKind string

	// Under a policy, Requirements are its rules that match a task of this Kind, as
	// the votes meet them. Stated is set if the entries lack the policy or one of
	// its groups, so that those are the word of the result that completed the round.
	Kind         string
	Requirements []chap.Requirement
	Stated       bool

	// named are the people whom a lone result names, though the entry shows only its own vote.
	named []string
}

const (
	reasonRejected    = "the draft was rejected"
	reasonNoRule      = "the entries do not show the workspace's review_rule"
	reasonIncomplete  = "the coordinator has not completed the review: an earlier vote no longer counts"
	reasonWhoWasAsked = "the rule is all_approve, and the entries do not show who the reviewers were"
)

func reasonUnmet(rule chap.Rule, votes int) string {
	return fmt.Sprintf("the rule %s was not met; people whose approval counts: %d", rule, votes)
}

// Approvers returns who cast the votes that count.
func (o Outcome) Approvers() []string {
	if o.named != nil {
		return o.named
	}
	return senders(o.Votes)
}

// A Decision is one decide.* entry's part in a round.
type Decision struct {
	tracker *Tracker
	round   *round
	from    string
	// void says why the entry counts for nothing.
	void string
	// outside says why it does not count for the call's own reviewers. A policy may have others.
	outside string
}

// Outcome returns where the decision's round stands after the entries that the
// tracker has had so far, so the first vote of a quorum is Met once the last is
// in. A decision that does not itself count is never Met.
func (d *Decision) Outcome() Outcome {
	r := d.round
	if r == nil && d.void == "" {
		return Outcome{Reason: "the entries show no open review of this task"}
	} else if r == nil {
		return Outcome{Status: NotMet, Reason: d.void}
	}
	o := Outcome{
		Status: NotMet, Rule: r.rule, Request: r.request,
		Votes: slices.Clone(r.votes), Draft: r.draft, Output: r.output,
	}
	o.TaskKind = r.kindsOrStated()[0]
	if !r.erased {
		o.Content = r.contents[len(r.contents)-1]
	}
	if r.underPolicy() || r.hasStandIn() {
		d.judgeBySeats(&o)
	} else {
		d.judgeByRule(&o)
	}
	if o.Status == Met {
		approved := o.Votes[len(o.Votes)-1].Seq
		o.Recovery = d.tracker.recoveryBetween(approved, r.task.claimedAt)
		if erasure := r.task.erasure; erasure != nil && erasure.Seq > approved && r.task.claimedAt == 0 {
			o.Erasure = erasure
		}
	}
	return o
}

// judgeByRule fills in the outcome of a round that has no policy.
func (d *Decision) judgeByRule(o *Outcome) {
	switch r := d.round; {
	case d.void != "" || d.outside != "":
		o.Reason = cmp.Or(d.void, d.outside)
	case r.failure != "":
		o.Reason = r.failure
	case r.rule == "":
		o.Status, o.Reason = CannotTell, reasonNoRule
	case r.rule == chap.AllApprove && r.reviewersUnknown:
		o.Status, o.Reason = CannotTell, reasonWhoWasAsked
	case r.ended && r.met():
		o.Status = Met
	case r.ruleDoubtful:
		o.Status = CannotTell
		o.Reason = fmt.Sprintf("the request names no rule, and coordinators differ on whether "+
			"the workspace's %s, which was not met, then holds", r.rule)
	case r.met():
		o.Reason = reasonIncomplete
	default:
		o.Reason = reasonUnmet(r.rule, len(r.votes))
	}
}

// SelfApprover returns the author whose vote the coordinator counted, if it
// completed the round and the other votes do not meet its rule. Otherwise it returns "".
func (d *Decision) SelfApprover() string {
	r := d.round
	if r == nil || !r.ended || r.failure != "" || r.underPolicy() || r.hasStandIn() || r.met() {
		return ""
	}
	if i := slices.IndexFunc(r.approvers, d.isAuthor); i >= 0 {
		return r.approvers[i]
	}
	return ""
}

// isAuthor reports whether a person is an author of the draft that was decided on.
func (d *Decision) isAuthor(uri string) bool {
	return d.round != nil && slices.Contains(d.round.authors, uri)
}

type round struct {
	task          *task
	request       log.Entry
	draft, output log.Hash
	rule          chap.Rule
	reviewers     []string
	// With onlyNamed, those whom an amendment adds are asked, and do not count.
	onlyNamed bool
	added     []string
	deadline  time.Time // or zero
	// authors are fixed when the round opens.
	authors []string
	// approvers are all whom the coordinator counted; votes, those that count here.
	approvers []string
	votes     []log.Entry
	decisions []*Decision
	ended     bool
	// failure says how the round ended, if that was not by approval.
	failure string

	// presumed marks a task.complete that may have opened no review at all.
	presumed bool
	// ruleDoubtful marks a rule that may really have been any_one_approves.
	ruleDoubtful bool
	// reviewersUnknown marks a list of reviewers that may be incomplete.
	reviewersUnknown bool

	// policy is the one that the round opened under, or nil. It is matched on
	// contents, which are the draft and any edit of it, and on kinds and agents.
	policy        *policyEntry
	contents      [][]byte
	kinds, agents []string
	// erased marks a round whose draft or edit is gone, and so is not among contents.
	erased bool
	// unaddressed marks a round whose call left the choice of reviewers to the policy.
	unaddressed bool
	escalations map[string]log.Entry // by the rule's name
	ballots     []ballot
	abstained   []string
	// stated, groups and removed are as of the decision that completed the round.
	stated  chap.Authorised
	groups  groups
	removed []string
}

func (r *round) isOpen() bool { return r != nil && !r.ended }

func (r *round) met() bool { return r.rule.Met(r.reviewers, senders(r.votes)) }

func (r *round) lapsed(e log.Entry) bool { return !r.deadline.IsZero() && e.Arrived.After(r.deadline) }

// draftIn returns the draft that a review.request or a task.complete holds.
func draftIn(e log.Entry) []byte {
	if e.Method() == "review.request" {
		return orNull(e.Param("artefact"))
	}
	return orNull(e.Param("output"))
}

// draftOf returns a call's draft and its digest. Of one that has been erased there is
// only the digest that the result states.
func draftOf(e log.Entry) (draft []byte, _ log.Hash) {
	draft = draftIn(e)
	digest := log.Digest(draft)
	if !log.IsSealed(draft) {
		return draft, digest
	}
	if stated, err := log.ParseHash(e.StringResult("artefact_digest")); err == nil && stated != digest {
		return nil, stated
	}
	return draft, digest
}

func orNull(value []byte) []byte {
	if value == nil {
		return []byte("null")
	}
	return value
}

// whyVoid says why an approval or an override counts for nothing, or "".
func (r *round) whyVoid(e log.Entry) string {
	from, declared := e.From(), rawjson.Text(e.Param("approved_artefact_digest"))
	switch {
	case !chap.IsHuman(from):
		return from + " is not a person"
	case slices.Contains(r.authors, from):
		return from + " is an author of the draft"
	case slices.Contains(r.abstained, from):
		return from + " had abstained"
	case declared != "" && declared != r.draft.String():
		return fmt.Sprintf("approved_artefact_digest is %s, but the draft under review is %s", declared, r.draft)
	case r.lapsed(e):
		return fmt.Sprintf("the vote arrived at %s, after the review's deadline, %s",
			log.FormatTime(e.Arrived), log.FormatTime(r.deadline))
	}
	return ""
}

func (r *round) approve(e log.Entry, counts bool, w *workspace) {
	from := e.From()
	r.approvers = union(r.approvers, from)
	// A result decides how long the round is kept, and can cast doubt. It meets no rule.
	met, state := r.rule.Met(w.awaited(r.reviewers), r.approvers), e.StringResult("state")
	r.ended = state == chap.StateCompleted || (state == "" && met)
	if r.ended && !met && r.request.Method() == "task.complete" {
		r.reviewersUnknown = true // some who seemed to be reviewers may have been authors
	}
	earlier := slices.Index(senders(r.votes), from)
	switch {
	case counts && earlier < 0:
		r.votes = append(r.votes, e)
	case counts && r.ended: // the entry that completes a round is the one that a claim cites
		r.votes = append(slices.Delete(r.votes, earlier, earlier+1), e)
	}
}

// close judges the reviewers and their votes again, as things stand when e completes the round.
func (r *round) close(e log.Entry, w *workspace) {
	r.readResult(e)
	if r.underPolicy() || r.hasStandIn() {
		r.groups, r.removed = w.groups, slices.Collect(maps.Keys(w.removed))
	} else if !r.reviewersUnknown {
		outside := func(uri string) bool { return !w.groups.addresses(r.reviewers, uri) }
		r.voidVotes(outside, "the voter had left the group when the review was completed")
	}
	// A result can take a vote away, since one task's entries show no group, removal or recovery.
	if listed := stringsIn(rawjson.Get(e.Result, "review", "approvers")); listed != nil {
		unlisted := func(uri string) bool { return !slices.Contains(listed, uri) }
		r.voidVotes(unlisted, "the coordinator did not count the vote when the review was completed")
	}
	r.reviewers = w.awaited(r.reviewers)
}

// override ends the round. Whoever approved earlier approved the draft and not
// this edit, so only the override counts.
func (r *round) override(e log.Entry, counts bool) *round {
	edit := *r
	r.fail(e, "ended by an override")
	edit.approvers, edit.votes, edit.output, edit.ended = []string{e.From()}, nil, log.Hash{}, true
	edit.ballots = nil
	edit.decisions = r.decisions[len(r.decisions)-1:]
	if counts {
		edit.votes = []log.Entry{e}
	}
	if diff := e.Param("diff"); r.erased || log.IsSealed(diff) {
		edit.erased = true
		edit.output, _ = log.ParseHash(e.StringResult("review", "output_digest"))
	} else if output, err := patch.Apply(r.contents[0], diff); err != nil {
		edit.failure = fmt.Sprintf("the override's diff does not apply to the draft: %v", err)
	} else {
		edit.output, edit.contents = log.Digest(output), [][]byte{r.contents[0], output}
	}
	return &edit
}

// voidVotes takes back the votes that some people have cast so far.
func (r *round) voidVotes(of func(uri string) bool, why string) {
	r.approvers = slices.DeleteFunc(r.approvers, of)
	r.votes = slices.DeleteFunc(r.votes, func(vote log.Entry) bool { return of(vote.From()) })
	r.ballots = slices.DeleteFunc(r.ballots, func(b ballot) bool { return of(b.from) })
	for _, d := range r.decisions {
		if d.void == "" && of(d.from) && (d.outside == "" || r.underPolicy() || r.hasStandIn()) {
			d.void = why
		}
	}
}

func (r *round) fail(e log.Entry, how string) {
	if r.isOpen() {
		r.ended, r.failure = true, fmt.Sprintf("the review was %s at seq %d, before its rule was met", how, e.Seq)
	}
}

func senders(entries []log.Entry) []string {
	uris := make([]string, len(entries))
	for i, e := range entries {
		uris[i] = e.From()
	}
	return uris
}

// union returns a new, sorted list.
func union(list []string, more ...string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(list, more))))
}

// without returns a new list.
func without(list []string, less ...string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(uri string) bool { return slices.Contains(less, uri) })
}
