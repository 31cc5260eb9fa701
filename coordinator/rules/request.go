package rules

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/log"
)

type requestResult struct {
	Amended bool `json:"amended,omitzero"`
	// An erasable workspace states the draft's Digest, and the rules of its policy that Matched.
	Digest      log.Hash `json:"artefact_digest,omitzero"`
	Matched     []string `json:"matched,omitzero"`
	RequestedTo []string `json:"requested_to,omitzero"`
	ReviewID    string   `json:"review_id,omitzero"`
	State       string   `json:"state"`
}

// A request is what a call asks of a new round. Under a policy it may name nobody.
type request struct {
	draft     []byte
	reviewers []string
	rule      chap.Rule
	deadline  string
	onlyNamed bool
}

// openRound puts a draft before reviewers. Nothing of an earlier round counts.
func (s *step) openRound(t *task, asked request) (any, error) {
	if err := s.needParty(t, "open a review"); err != nil {
		return nil, err
	}
	digest := s.digestOf(asked.draft)
	round := &review{
		Round: 1, Reviewers: asked.reviewers, Rule: asked.rule, RequestedAt: s.now,
		DraftSeq: s.pending.Seq, DraftDigest: digest, Authors: s.authors(t, digest), Assignee: t.Assignee,
		Policy: s.ws.Policy, Open: len(asked.reviewers) == 0,
	}
	if asked.onlyNamed {
		round.Named = asked.reviewers
	}
	if last := t.Review; last != nil {
		s.save(&pastRound{t.ID, last})
		round.Round = last.Round + 1
		round.SameDraft = s.ws.v2() && !last.redrafted() && last.DraftDigest == digest && last.outputDigest() == digest
	}
	t.OutputSeq, t.Review = 0, round
	if round.Policy.isSet() {
		if err := s.require(t, asked.draft); err != nil {
			return nil, err
		}
	}
	if err := s.checkRule(round); err != nil {
		return nil, err
	}
	s.setDeadline(round, asked.deadline)
	s.move(t, chap.StateReviewRequested)
	result := requestResult{Digest: s.toState(digest), ReviewID: t.ID, State: t.State}
	if s.ws.Erasable {
		for _, q := range round.Requirements {
			result.Matched = append(result.Matched, q.Name)
		}
	}
	return result, checkAuthors(round.Authors)
}

func (s *step) checkRule(r *review) error {
	reviewers := r.requested()
	if floor := s.ws.ReviewRule; weaker(r.Rule, floor, reviewers) {
		return forbidden("rule %s with these reviewers is weaker than the workspace's review_rule: use %s",
			r.Rule, floor)
	}
	if s.ws.v2() && r.Rule == chap.AllApprove && len(named(reviewers)) == 0 {
		return invalid("all_approve waits for the reviewers who are named, and none is: " +
			"name them in to, or use quorum:<n>")
	}
	return nil
}

func checkRuleParam(field string, r chap.Rule) error {
	if !r.Valid() {
		return invalid("%s is %q; it must be any_one_approves, all_approve or quorum:<n> with n at least 1", field, r)
	}
	return nil
}

// weaker reports whether some approvers would meet r and not floor. Reviewers
// can be added to a round, so nothing but all_approve is as strong as all_approve.
func weaker(r, floor chap.Rule, reviewers []string) bool {
	return (floor == chap.AllApprove && r != chap.AllApprove) || r.Needs(reviewers) < floor.Needs(reviewers)
}

// submitOutput opens the round that task.complete asks for: like the last one, if there was one.
func (s *step) submitOutput(t *task, output []byte) (any, error) {
	last := cmp.Or(t.Review, &review{Rule: s.ws.ReviewRule, Open: true})
	asked := request{draft: output, rule: last.Rule, deadline: last.Deadline}
	stale := last.overdue(s.pending.Arrived) || s.checkDeadline(last.Deadline) != nil ||
		last.Deadline == last.Expiry.String()
	if s.ws.v2() && stale {
		asked.deadline = ""
	}
	if last.Open && s.ws.Policy.isSet() {
		return s.openRound(t, asked)
	}
	reviewers := slices.Clone(last.Reviewers)
	if last.Open {
		reviewers = s.people(maxReviewers + 1)
	}
	if len(reviewers) > maxReviewers {
		if last.Rule == chap.AllApprove {
			return nil, forbidden("all_approve would need more than %d reviewers, which is the limit", maxReviewers)
		}
		// The review is required, so of this scope only people who are not authors can decide.
		reviewers = []string{"workspace:" + s.call.Workspace}
	}
	authors, required := s.authors(t, s.digestOf(output)), s.ws.requiresReview(t)
	asked.reviewers = slices.DeleteFunc(reviewers, func(uri string) bool {
		return slices.Contains(authors, uri) || (required && s.isNonHumanMember(uri))
	})
	if len(asked.reviewers) == 0 {
		return nil, forbidden("nobody could review this work: " +
			"a person who is not one of its authors must join the workspace")
	}
	return s.openRound(t, asked)
}

func (s *step) isNonHumanMember(uri string) bool { return !chap.IsHuman(uri) && s.member(uri) != nil }

type requestReviewParams struct {
	taskParams
	Artefact jsontext.Value `json:"artefact"`
	To       recipients     `json:"to"`
	Rule     name           `json:"rule"`
	Deadline label          `json:"deadline"`
	// Version 1 ignores this, whatever it holds.
	OnlyNamed jsontext.Value `json:"only_named"`
}

func requestReview(s *step, t *task, p *requestReviewParams) (any, error) {
	rule := cmp.Or(chap.Rule(p.Rule), s.ws.ReviewRule)
	open := t.State == chap.StateReviewRequested && !s.lapsed(t)
	switch {
	case t.State == chap.StateCancelled || t.State == chap.StateSuperseded || t.State == chap.StatePaused:
		return nil, chap.Refuse(chap.CodeNotReviewable, "the task is %s, so it cannot be reviewed", t.State)
	case t.Claim != nil:
		return nil, chap.Refuse(chap.CodeNotReviewable,
			"the task's approval has been claimed: create a new task for new work")
	case len(p.To) == 0 && !s.ws.Policy.isSet():
		return nil, invalid("params.to is missing or empty: name at least one reviewer")
	case !rule.Valid():
		return nil, checkRuleParam("rule", rule)
	case open && (s.digestOf(p.Artefact) != t.Review.DraftDigest || (p.Rule != "" && rule != t.Review.Rule)):
		return nil, chap.Refuse(chap.CodeReviewConflict,
			"a review of another draft, or under another rule, is open: withdraw it with task.update to in_progress")
	}
	if err := cmp.Or(s.checkDeadline(string(p.Deadline)), s.checkScopes("params.to", p.To...)); err != nil {
		return nil, err
	}
	if s.ws.requiresReview(t) {
		if err := s.checkRequiredAmendment(t, open, p.To); err != nil {
			return nil, err
		}
	}
	if !open {
		return s.openRound(t, request{
			p.Artefact, p.To, rule, string(p.Deadline), s.ws.v2() && string(p.OnlyNamed) == "true",
		})
	}
	return s.amendRound(t, p.To, string(p.Deadline))
}

// amendRound adds reviewers to an open round, or moves its deadline. Where the request named
// reviewers, those of the policy may not: they could take the place of the ones that it named.
func (s *step) amendRound(t *task, to []string, deadline string) (any, error) {
	r, from := t.Review, s.call.From
	asked := r.Reviewers
	if r.Open {
		asked = r.addressed()
	}
	if s.ws.v2() && !s.addresses(asked, from) {
		switch {
		case !s.isAdmin() && from != s.opener(r):
			return nil, forbidden("only whoever opened this review, a reviewer whom it asked or an admin may change it")
		case s.addresses(to, from) && !slices.Contains(s.authorsOf(r), from):
			return nil, forbidden("nobody may add themselves to a review: ask one of its reviewers")
		}
	}
	r.keepOpenedTo()
	r.Reviewers = union(r.Reviewers, to...)
	if len(r.Reviewers) > maxReviewers {
		return nil, invalid("params.to: a review has at most %d reviewers", maxReviewers)
	}
	s.setDeadline(r, cmp.Or(deadline, r.Deadline))
	s.move(t, t.State)
	result := requestResult{
		Amended: true, Digest: s.toState(r.DraftDigest), RequestedTo: r.addressed(), ReviewID: t.ID, State: t.State,
	}
	if s.ws.v2() && len(strings.Join(result.RequestedTo, "")) > maxListedBytes {
		result.RequestedTo = nil
	}
	return result, nil
}

// checkRequiredAmendment keeps authors from choosing who reviews required work.
func (s *step) checkRequiredAmendment(t *task, open bool, to []string) error {
	switch {
	case !open:
		return forbidden("this task requires review: its assignee opens the review with task.complete")
	case slices.Contains(t.Review.Authors, s.call.From):
		return forbidden("an author cannot change who reviews a task that requires review")
	case slices.ContainsFunc(to, chap.IsScope):
		return invalid("params.to: a required review is addressed to people by name, not to a scope")
	}
	for _, uri := range to {
		if slices.Contains(t.Review.Authors, uri) || s.isNonHumanMember(uri) {
			return forbidden("to: %s is an author or not a person, and cannot review a task that requires review", uri)
		}
	}
	return nil
}
