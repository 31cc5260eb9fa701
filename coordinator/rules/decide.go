package rules

import (
	"errors"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/internal/patch"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
)

const (
	decisionApprove  = "approve"
	decisionReject   = "reject"
	decisionOverride = "override"
	decisionAbstain  = "abstain"
)

var nullDigest = log.Digest([]byte("null"))

// A decision is one reviewer's, in one round. Its entry holds the comment.
type decision struct {
	Kind     string `json:"kind"`
	Reviewer string `json:"reviewer"`
	Seq      int64  `json:"seq"`
}

// approvers returns who approved the draft or, if it was overridden, the one who
// approved the edit; with peopleOnly, only the people among them.
func (r *review) approvers(peopleOnly bool) (uris []string) {
	for _, d := range r.Decisions {
		if d.Kind == decisionOverride {
			uris = nil
		}
		if (d.Kind == decisionApprove || d.Kind == decisionOverride) && (!peopleOnly || IsHuman(d.Reviewer)) {
			uris = append(uris, d.Reviewer)
		}
	}
	return uris
}

// draftParams name the draft that a reviewer saw.
type draftParams struct {
	taskParams
	Digest   *name          `json:"approved_artefact_digest"`
	Misspelt jsontext.Value `json:"approved_artifact_digest"`
}

type decideParams struct {
	draftParams
	Tags names `json:"tags"`
}

// Authorised is what a completed review authorises. The result of the call that
// completes a review holds it as "review".
type Authorised struct {
	Approvers    []string `json:"approvers"`
	OutputDigest log.Hash `json:"output_digest"`
	Rule         Rule     `json:"rule"`
}

type decideResult struct {
	Applied    jsontext.Value `json:"applied,omitzero"`
	OverrideID string         `json:"override_artefact_id,omitzero"`
	Review     *Authorised    `json:"review,omitzero"`
	State      string         `json:"state"`
}

// decide makes the checks of all three decide.* methods, and records the decision.
func (s *step) decide(kind string, p *decideParams) (*task, error) {
	t, err := s.underReview(p.TaskID)
	if err != nil {
		return nil, err
	}
	if err := s.checkDigest(t.Review, p.draftParams, s.ws.RequireDigest); err != nil {
		return nil, err
	}
	if r := t.Review; kind != decisionReject && r.Deadline != "" {
		if deadline, ok := parseTime(r.Deadline); ok && s.pending.Arrived.After(deadline) {
			return nil, Refuse(CodeReviewLapsed, "the review's deadline, %s, has passed: review.request can set a new one", r.Deadline)
		}
	}
	s.note(t, kind)
	s.reference = new(s.pending.Reference(""))
	return t, nil
}

func (s *step) checkDigest(r *review, p draftParams, required bool) error {
	switch {
	case p.Misspelt != nil:
		return invalid("approved_artifact_digest would not be checked: the name is approved_artefact_digest")
	case p.Digest == nil && required:
		return invalid("params.approved_artefact_digest is missing: this workspace requires the digest of the draft that was reviewed")
	case p.Digest == nil:
		return nil
	case *p.Digest == "":
		return invalid("params.approved_artefact_digest is empty: send the digest of the draft that was reviewed")
	case r.DraftDigest == nullDigest && !s.ws.RequireDigest:
		return invalid("params.approved_artefact_digest cannot be checked, since the draft is null: leave it out")
	}
	return matchDigest("approved_artefact_digest is not the digest of the draft under review: read the draft again", *p.Digest, r.DraftDigest)
}

func matchDigest(otherwise string, declared name, actual log.Hash) error {
	if string(declared) == actual.String() {
		return nil
	}
	return withData(Refuse(CodeDigestMismatch, "%s", otherwise), struct {
		Declared name   `json:"declared"`
		Actual   string `json:"actual"`
	}{declared, actual.String()})
}

// note records the caller's decision. A repeated approval counts once.
func (s *step) note(t *task, kind string) {
	if !slices.ContainsFunc(t.Review.Decisions, func(d decision) bool { return d.Kind == kind && d.Reviewer == s.call.From }) {
		t.Review.Decisions = append(t.Review.Decisions, decision{kind, s.call.From, s.pending.Seq})
	}
}

// release completes a task whose review has met its rule.
func (s *step) release(t *task, outputSeq int64) decideResult {
	r := t.Review
	t.OutputSeq, r.DecidedSeq = outputSeq, s.pending.Seq
	s.move(t, StateCompleted)
	return decideResult{Review: &Authorised{r.approvers(false), r.outputDigest(), r.Rule}, State: t.State}
}

func approve(s *step, p *decideParams) (any, error) {
	t, err := s.decide(decisionApprove, p)
	if err != nil {
		return nil, err
	}
	r := t.Review
	if r.Rule.Met(r.Reviewers, r.approvers(s.ws.requiresReview(t))) {
		return s.release(t, r.DraftSeq), nil
	}
	return s.move(t, t.State), r.checkRoom(len(r.Decisions)-1, s.call.From)
}

type rejectParams struct {
	decideParams
	RequestRevision bool `json:"request_revision"`
}

func reject(s *step, p *rejectParams) (any, error) {
	t, err := s.decide(decisionReject, &p.decideParams)
	if err != nil {
		return nil, err
	}
	t.Review.DecidedSeq = s.pending.Seq
	if p.RequestRevision {
		return s.move(t, StateInProgress), nil
	}
	return s.move(t, StateDeclined), nil
}

type overrideParams struct {
	decideParams
	Diff       jsontext.Value `json:"diff"`
	PolicyRefs names          `json:"policy_refs"`
}

func override(s *step, p *overrideParams) (any, error) {
	t, err := s.decide(decisionOverride, &p.decideParams)
	if err != nil {
		return nil, err
	}
	r := t.Review
	if !r.Rule.Met(r.Reviewers, []string{s.call.From}) {
		return nil, forbidden("rule %s needs another approver, and an override is one person's: reject with request_revision instead", r.Rule)
	}
	if r.DraftDigest == nullDigest {
		return nil, invalid("the draft is null, so there is nothing to edit")
	}
	edited, err := patch.Apply(contentOf(s.entry(r.DraftSeq)), p.Diff)
	if errors.Is(err, patch.ErrNotOperations) {
		return nil, invalid("params.diff: %v", err)
	} else if err != nil {
		return nil, Refuse(CodePatchFailed, "diff: %v", err)
	}
	r.EditedDigest = log.Digest(edited)
	s.ws.Overrides++
	result := s.release(t, s.pending.Seq)
	result.Applied, result.OverrideID = edited, s.newID("art_")
	return result, nil
}

// contentOf returns the draft or output that an entry holds.
func contentOf(e log.Entry) jsontext.Value {
	switch e.Method() {
	case "review.request":
		return e.Param("artefact")
	case "decide.override":
		return rawjson.Get(e.Result, "applied")
	}
	return orNull(e.Param("output"))
}

type abstainParams struct {
	draftParams
	Category name `json:"category"`
}

func abstain(s *step, p *abstainParams) (any, error) {
	t, err := s.underReview(p.TaskID)
	if err != nil {
		return nil, err
	}
	// It authorises nothing, so it needs no digest. But it ends the round, so one that is sent must hold.
	if err := s.checkDigest(t.Review, p.draftParams, false); err != nil {
		return nil, err
	}
	s.note(t, decisionAbstain)
	return s.move(t, StateAbstained), nil
}
