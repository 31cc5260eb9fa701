package rules

import (
	"cmp"
	"slices"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/log"
)

// review/1.0. request.go opens rounds of review, tally.go counts their votes,
// decide.go ends them, and approval.go spends an approval.
var reviews = profile{"review", map[string]method{
	"review.request":     define(onTask(requestReview), 0, "task_id", "artefact"),
	"review.acknowledge": define(acknowledgeReview, 0, "task_id"),
	"decide.approve":     define(approve, 0, "task_id"),
	"decide.reject":      define(reject, 0, "task_id"),
	"decide.override":    define(override, 0, "task_id", "diff", "rationale"),
	"abstain.declare":    define(abstain, 0, "task_id", "reason"),
	"escalate.raise":     define(escalate, 0, "original_task_id", "new_task"),
	"approval.claim":     define(onTask(claimApproval), 0, "task_id", "action_digest"),
	"approval.report":    define(onTask(reportOutcome), whilePaused, "task_id", "outcome"),
}}

const (
	maxReviewers = 1000 // named in a round; as many again may take part through a scope
	maxAuthors   = 256
	// maxListedBytes bounds the reviewers in a result. The task's view has them all.
	maxListedBytes = 4 << 10
	maxHops        = 64 // from a task back through those that it replaced
)

// A review is a task's latest round of review.
type review struct {
	Round       int       `json:"round"`
	Reviewers   []string  `json:"reviewers"`
	Rule        chap.Rule `json:"rule"`
	Deadline    string    `json:"deadline,omitzero"`
	RequestedAt millis    `json:"requested_at"`
	// DraftSeq is the entry that opened the round, and holds the draft.
	DraftSeq    int64    `json:"draft_seq"`
	DraftDigest log.Hash `json:"draft_digest"`
	// Authors may not decide. Assignee is the one of them who may claim the approval.
	Authors          []string   `json:"authors"`
	Assignee         string     `json:"assignee"`
	Decisions        []decision `json:"decisions,omitempty"`
	Acknowledgements []string   `json:"acknowledgements,omitempty"`
	// DecidedSeq is the decide.* entry that ended the round, or 0.
	DecidedSeq int64 `json:"decided_seq,omitzero"`
	// EditedDigest is the digest of the output, if an override changed the draft.
	EditedDigest log.Hash `json:"edited_digest,omitzero"`

	// SameDraft is set on a later round if every round has had this draft.
	SameDraft bool `json:"same_draft,omitzero"`
	// Due is when the round is to expire, or 0.
	Due     millis `json:"due,omitzero"`
	Expired bool   `json:"expired,omitzero"`
	// Approvers are those who counted when the round completed, and ByPeople is
	// set if the people among them were enough.
	Approvers []string `json:"approvers,omitempty"`
	ByPeople  bool     `json:"by_people,omitzero"`

	// Policy is the one that the round opened under, and Requirements are its
	// rules that match. Reviewers and Rule are then one more requirement.
	Policy       PolicyRef      `json:"policy,omitzero"`
	Requirements []*requirement `json:"requirements,omitempty"`
	// Open is set if the call named nobody. Rule then applies to all who may vote.
	Open bool `json:"open,omitzero"`
	// Named is set if only the reviewers with whom the round opened count towards Rule.
	Named []string `json:"named,omitempty"`
	// Expiry is the latest deadline that the policy allows, or 0.
	Expiry millis `json:"expiry,omitzero"`
	// GivenUp is set if an abstention ended a round that has a policy.
	GivenUp bool `json:"given_up,omitzero"`

	// OpenedTo is whom the round asked at first, if it has gained reviewers since.
	OpenedTo []string `json:"opened_to,omitempty"`
	// EndedSeq is the call that decided or withdrew the round, or 0.
	EndedSeq int64 `json:"ended_seq,omitzero"`
}

// redrafted reports whether a reviewer may have seen another draft of the task.
func (r *review) redrafted() bool { return r.Round > 1 && !r.SameDraft }

func (r *review) outputDigest() log.Hash { return cmp.Or(r.EditedDigest, r.DraftDigest) }

func (r *review) rejected() bool {
	return slices.ContainsFunc(r.Decisions, func(d decision) bool { return d.Kind == decisionReject })
}

// authors returns who may not decide on a round that opened now.
func (s *step) authors(t *task, draft log.Hash) []string {
	var authors []string
	if t.Review != nil {
		authors = s.authorsOf(t.Review)
	}
	authors = union(authors, t.Assignee, t.Completer)
	authors = union(authors, t.PriorAuthors...)
	if s.ws.v2() && !slices.Contains(authors, s.call.From) && !s.assigneeSubmitted(t, draft) {
		authors = union(authors, s.call.From)
	}
	return authors
}

// assigneeSubmitted reports whether a draft is the task's output or latest
// draft, as its assignee sent it.
func (s *step) assigneeSubmitted(t *task, draft log.Hash) bool {
	seq := t.OutputSeq
	if t.Review != nil {
		seq = t.Review.DraftSeq
	}
	if seq == 0 {
		return false
	}
	submitted := s.entry(seq)
	return submitted.From() == t.Assignee && DraftDigestOf(submitted) == draft
}

func checkAuthors(authors []string) error {
	if len(authors) > maxAuthors {
		return invalid("the task would have more than %d authors, which is the limit: create a new task", maxAuthors)
	}
	return nil
}

// checkRoom bounds a round that is addressed to a scope, which any number of
// members could otherwise fill. A reviewer who is named always has room.
func (r *review) checkRoom(taken int, uri string) error {
	if taken >= maxReviewers && !slices.Contains(r.addressed(), uri) {
		return invalid("%d members have done so in this round, which is the limit for those whom it does not name",
			taken)
	}
	return nil
}

// held returns the authors who may not escape a required review by ending the task.
func (s *step) held(t *task) []string {
	if t.settled() || t.State == chap.StateEscalated {
		return nil
	}
	for hops := 0; t != nil && s.ws.requiresReview(t) && hops <= maxHops; hops++ {
		if t.Review != nil && t.Review.rejected() {
			return nil
		} else if t.Review != nil {
			return s.authorsOf(t.Review)
		}
		t = load[task](&s.reader, KindTask, t.Replaces)
	}
	return nil
}

func (s *step) isHeld(t *task) bool { return slices.Contains(s.held(t), s.call.From) }

func errHeld() error {
	return forbidden("an author cannot end a task whose required review is undecided: ask a reviewer to reject it")
}

// underReview returns a task on which the caller may decide.
func (s *step) underReview(id name) (*task, error) {
	t, err := s.task(id)
	if err != nil {
		return nil, err
	}
	if s.lapsed(t) {
		return nil, errLapsed(t.Review)
	}
	if t.State != chap.StateReviewRequested {
		return nil, chap.Refuse(chap.CodeNotReviewable, "the task is %s, not under review", t.State)
	}
	if why := s.ineligible(t, s.call.From); why != "" {
		return nil, forbidden("%s %s", s.call.From, why)
	}
	return t, nil
}

func acknowledgeReview(s *step, p *taskParams) (any, error) {
	t, err := s.underReview(p.TaskID)
	if err != nil {
		return nil, err
	}
	if slices.Contains(t.Review.Acknowledgements, s.call.From) {
		return nil, invalid("%s has acknowledged this round already", s.call.From)
	}
	if err := t.Review.checkRoom(len(t.Review.Acknowledgements), s.call.From); err != nil {
		return nil, err
	}
	t.Review.Acknowledgements = append(t.Review.Acknowledgements, s.call.From)
	s.save(t)
	return fields{"acknowledged": true, "requested_at": t.Review.RequestedAt.String()}, nil
}

type escalateParams struct {
	Original name `json:"original_task_id"`
	New      struct {
		Assignee name `json:"assignee"`
		Kind     name `json:"kind"`
		Mode     name `json:"mode"`
	} `json:"new_task"`
}

func escalate(s *step, p *escalateParams) (any, error) {
	old, err := s.task(p.Original)
	if err != nil {
		return nil, err
	}
	if old.settled() && old.State != chap.StateDeclined {
		return nil, invalid("original_task_id: the task is %s, so it cannot be escalated", old.State)
	}
	if err := s.needControl(old, "escalate"); err != nil {
		return nil, err
	}
	successor := &task{
		Kind: cmp.Or(string(p.New.Kind), old.Kind), Assignee: string(p.New.Assignee), Mode: string(p.New.Mode),
		ReviewRequired: old.ReviewRequired || old.Review != nil,
	}
	if err := s.replace(old, successor, chap.StateEscalated); err != nil {
		return nil, err
	}
	return fields{"escalated_from": old.ID, "new_task_id": successor.ID}, nil
}
