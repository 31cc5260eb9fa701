package round

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules/policy"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
)

// This file counts a round's votes against the workspace's policy. It shares the
// reading of Cedar with the rules, and none of their counting. Nothing is matched
// until an outcome is asked for.

// A policyEntry is a policy as one entry set it.
type policyEntry struct {
	seq    int64
	parsed *policy.Policy
	err    error
}

func (w *workspace) setPolicy(e log.Entry) {
	w.policy = nil
	if document := orNull(e.Param("policy")); string(document) != "null" {
		w.policy = &policyEntry{seq: e.Seq}
		w.policy.parsed, w.policy.err = policy.Parse(document)
	}
}

// A ballot is a person's latest vote in a round, whomever the round asks.
type ballot struct {
	entry log.Entry
	from  string
	// groups are as they stood when it was cast.
	groups groups
	// covers are the absent people for whom its sender then stood in.
	covers []string
}

func (r *round) cast(e log.Entry, w *workspace) {
	from := e.From()
	earlier := func(b ballot) bool { return b.from == from }
	r.ballots = append(slices.DeleteFunc(r.ballots, earlier), ballot{e, from, w.groups, w.coveredBy(from)})
}

func (r *round) hasStandIn() bool {
	return slices.ContainsFunc(r.ballots, func(b ballot) bool { return b.covers != nil })
}

// underPolicy reports whether the entries show a policy, or a result that speaks of one.
func (r *round) underPolicy() bool { return r.policy != nil || r.stated.Requirements != nil }

// readResult keeps what the decision that completed a round says of its policy.
func (r *round) readResult(e log.Entry) {
	if review := rawjson.Get(e.Result, "review"); rawjson.Get(review, "requirements") != nil {
		if json.Unmarshal(review, &r.stated) != nil {
			r.failure = fmt.Sprintf("the result of seq %d cannot be read", e.Seq)
		}
	}
	if r.stated.Requirements == nil || !r.reviewersUnknown {
		return
	}
	r.reviewers, r.reviewersUnknown, r.unaddressed = nil, false, true
	for _, q := range r.stated.Requirements {
		if q.Name == policy.AsRequested {
			r.reviewers, r.unaddressed = q.Reviewers, false
		}
	}
}

// matchedRules returns the rules that a round had to meet. A result can add one,
// since it may know of more authors and earlier tasks. It takes none away.
func (r *round) matchedRules() ([]policy.Rule, error) {
	if r.policy.err != nil {
		return nil, fmt.Errorf("the policy of seq %d cannot be read: %w", r.policy.seq, r.policy.err)
	}
	names := map[string]bool{}
	for _, stated := range r.stated.Requirements {
		names[stated.Name] = true
	}
	for _, name := range stringsIn(rawjson.Get(r.request.Result, "matched")) {
		names[name] = true
	}
	for _, content := range r.contents {
		matched, err := r.policy.parsed.Match(policy.Draft{
			Kinds: r.kindsOrStated(), Agents: r.agents, Content: content,
		})
		if err != nil {
			return nil, err
		}
		for _, rule := range matched {
			names[rule.Name] = true
		}
	}
	if len(names) == 0 {
		return nil, errors.New("the draft has been erased, and no result says which rules it matched")
	}
	var rules []policy.Rule
	for _, rule := range r.policy.parsed.Rules {
		if names[rule.Name] {
			rules = append(rules, rule)
			delete(names, rule.Name)
		}
	}
	if delete(names, policy.AsRequested); len(names) > 0 {
		return nil, fmt.Errorf("the result names a rule that the policy of seq %d does not have", r.policy.seq)
	}
	return rules, nil
}

func (r *round) kindsOrStated() []string {
	if len(r.kinds) == 0 {
		return []string{r.stated.Kind}
	}
	return r.kinds
}

// A requirement is a rule as it applied in one round.
type requirement struct {
	name      string
	approvals int
	reviewers []string
	// later may vote in the entries after escalatedAt.
	later       []string
	escalatedAt int64
}

func (q requirement) reviewersAt(seq int64) []string {
	if seq > q.escalatedAt {
		return slices.Concat(q.reviewers, q.later)
	}
	return q.reviewers
}

// requirements returns what the policy asked of a round, and when it let the round expire.
func (r *round) requirements() (list []requirement, expiry time.Time, _ error) {
	if r.policy == nil {
		for _, stated := range r.stated.Requirements {
			if stated.Name != policy.AsRequested {
				q := requirement{name: stated.Name, approvals: stated.Approvals, reviewers: stated.Reviewers}
				list = append(list, q)
			}
		}
		return list, expiry, nil
	}
	rules, err := r.matchedRules()
	after := func(d policy.Duration) time.Time {
		return r.request.Arrived.Add(time.Duration(d).Truncate(time.Millisecond))
	}
	for _, rule := range rules {
		q := requirement{name: rule.Name, approvals: *rule.Approvals, reviewers: rule.Reviewers}
		notice, escalated := r.escalations[rule.Name]
		if escalated && rule.Escalate != nil && !notice.Arrived.Before(after(rule.Escalate.After)) {
			q.later, q.escalatedAt = rule.Escalate.To, notice.Seq
		}
		list = append(list, q)
	}
	// An edit can bring in a rule, but not its time limit: the edit ends the round.
	drafted := *r
	drafted.contents, drafted.stated.Requirements = r.contents[:min(1, len(r.contents))], nil
	timed, _ := drafted.matchedRules() // any error is the one above
	for _, rule := range timed {
		if at := after(rule.ExpiresAfter); rule.ExpiresAfter != 0 && (expiry.IsZero() || at.Before(expiry)) {
			expiry = at
		}
	}
	return list, expiry, err
}

// expiresFirst reports whether the policy's deadline took the place of the one that was asked for.
func (r *round) expiresFirst() bool {
	if r.policy == nil || r.deadline.IsZero() {
		return false
	}
	_, expiry, _ := r.requirements()
	return !expiry.IsZero() && !expiry.After(r.deadline)
}

// count returns a requirement with the votes that count for it, and the reviewers
// whose seats those votes take: their senders', or those of whom they stand in for.
func (r *round) count(q requirement, now groups) (counted chap.Requirement, seats []string) {
	counted = chap.Requirement{Name: q.name, Approvals: q.approvals, Reviewers: slices.Concat(q.reviewers, q.later)}
	// Where two votes could take one seat, it goes to the one that the result names.
	named := slices.DeleteFunc(slices.Clone(r.ballots), func(b ballot) bool { return !r.isStated(b, q) })
	others := slices.DeleteFunc(slices.Clone(r.ballots), func(b ballot) bool { return r.isStated(b, q) })
	for _, b := range slices.Concat(named, others) {
		then := q.reviewersAt(b.entry.Seq)
		options := slices.DeleteFunc(r.covered(b, q), func(uri string) bool { return !slices.Contains(then, uri) })
		options = without(options, slices.Concat(r.authors, r.removed)...)
		if (len(options) > 0 || b.groups.addresses(then, b.from)) && now.addresses(counted.Reviewers, b.from) {
			options = []string{b.from}
		}
		if free := without(options, seats...); len(free) > 0 {
			counted.Approvers, seats = append(counted.Approvers, b.from), append(seats, free[0])
		}
	}
	return counted, seats
}

// isStated reports whether the result counts a vote for a requirement.
func (r *round) isStated(b ballot, q requirement) bool {
	return slices.ContainsFunc(r.stated.Requirements, func(stated chap.Requirement) bool {
		return stated.Name == q.name && slices.Contains(stated.Approvers, b.from)
	})
}

// covered returns those for whom a voter stood in. Entries that show no policy show no
// absence either, so there it is any reviewer whom the result lets the voter replace.
func (r *round) covered(b ballot, q requirement) []string {
	if r.policy == nil && r.isStated(b, q) {
		return slices.DeleteFunc(without(q.reviewers, r.stated.Approvers...), chap.IsScope)
	}
	return slices.Clone(b.covers)
}

// countRequested counts the call's own to and rule. With no to, the rule is over all whom the policy asks.
func (r *round) countRequested(others []chap.Requirement, now groups) (own chap.Requirement, seats []string) {
	reviewers := r.reviewers
	if r.reviewersUnknown {
		for _, b := range r.ballots {
			reviewers = union(reviewers, b.from)
		}
	}
	if r.unaddressed {
		for _, q := range others {
			reviewers = union(reviewers, q.Reviewers...)
		}
	}
	own, seats = r.count(requirement{name: policy.AsRequested, reviewers: reviewers}, now)
	if r.unaddressed && r.rule == chap.AnyOneApproves { // which whoever meets a rule of the policy meets too
		for _, q := range others {
			seats = union(seats, q.Approvers...)
		}
	}
	own.Reviewers = without(own.Reviewers, r.removed...)
	own.Approvals = r.rule.Needs(own.Reviewers)
	return own, seats
}

// judgeBySeats fills in the outcome of a round that has a policy, or a stand-in's vote.
func (d *Decision) judgeBySeats(o *Outcome) {
	r := d.round
	requirements, expiry, err := r.requirements()
	if err != nil {
		o.Votes, o.Reason = nil, err.Error()
		return
	}
	now := d.tracker.groups
	if r.ended {
		now = r.groups
	}
	if r.underPolicy() {
		o.Kind, o.Stated = r.kindsOrStated()[0], r.policy == nil
	}
	for _, q := range requirements {
		counted, _ := r.count(q, now)
		o.Requirements = append(o.Requirements, counted)
	}
	own, seats := r.countRequested(o.Requirements, now)
	approvers := own.Approvers
	for _, q := range o.Requirements {
		approvers = union(approvers, q.Approvers...)
		o.Stated = o.Stated || slices.ContainsFunc(q.Reviewers, now.isUnknown)
	}
	if r.underPolicy() && (!r.unaddressed || r.rule != chap.AnyOneApproves) {
		o.Requirements = append(o.Requirements, own)
	}
	o.Votes = nil
	for _, b := range r.ballots {
		if slices.Contains(approvers, b.from) {
			o.Votes = append(o.Votes, b.entry)
		}
	}
	unmet := slices.IndexFunc(o.Requirements, func(q chap.Requirement) bool { return len(q.Approvers) < q.Approvals })
	switch {
	case d.void != "" || r.failure != "":
		o.Reason = cmp.Or(d.void, r.failure)
	case !slices.Contains(approvers, d.from):
		o.Reason = d.from + " was not among the reviewers"
	case unmet >= 0:
		q := o.Requirements[unmet]
		o.Reason = fmt.Sprintf("the rule %q was not met: it needs %d, and the approvals that count are %d",
			q.Name, q.Approvals, len(q.Approvers))
	case !expiry.IsZero() && o.Votes[len(o.Votes)-1].Arrived.After(expiry):
		o.Reason = "the last vote arrived after the policy's deadline, " + log.FormatTime(expiry)
	case r.rule == "":
		o.Status, o.Reason = CannotTell, reasonNoRule
	case r.rule == chap.AllApprove && r.reviewersUnknown:
		o.Status, o.Reason = CannotTell, reasonWhoWasAsked
	case !r.rule.Met(own.Reviewers, seats):
		o.Reason = reasonUnmet(r.rule, len(own.Approvers))
	case !r.ended:
		o.Reason = reasonIncomplete
	default:
		o.Status = Met
	}
}
