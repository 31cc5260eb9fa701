package rules

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/rawjson"
)

// routing/1.0, with CHAP's default policies. A decision is kept as its entry's result.
var routing = profile{"routing", map[string]method{
	"task.route":    define(onTask(route), 0, "task_id"),
	"review.depth":  define(onTask(reviewDepth), 0, "task_id"),
	"escalate.auto": define(onTask(escalateAuto), 0, "task_id"),
}}

const defaultPolicy = "default"

// hints are routing hints by name.
type hints map[string]jsontext.Value

// mergeHints lets later layers win.
func (s *step) mergeHints(layers ...object) hints {
	merged := hints{}
	for _, layer := range layers {
		maps.Copy(merged, *unpack[hints](&s.reader, orNull(layer)))
	}
	return merged
}

func (h hints) used() []string { return slices.Sorted(maps.Keys(h)) }

func (h hints) criticality() string { return cmp.Or(rawjson.String(h["criticality"]), "medium") }

func (h hints) confidence() float64 {
	confidence, err := strconv.ParseFloat(rawjson.Text(h["confidence"]), 64)
	if err != nil || math.IsNaN(confidence) || math.IsInf(confidence, 0) {
		return 1
	}
	return confidence
}

func (h hints) summary() string {
	return fmt.Sprintf("criticality is %s and confidence is %v", h.criticality(), h.confidence())
}

type rationale struct {
	Alternatives []alternative `json:"alternatives_considered,omitzero"`
	HintsUsed    []string      `json:"hints_used"`
	PolicyID     string        `json:"policy_id,omitzero"`
	RuleID       string        `json:"rule_id,omitzero"`
	Summary      string        `json:"summary"`
}

type alternative struct {
	Candidate string `json:"candidate"`
	Reason    string `json:"reason_excluded"`
}

type routeParams struct {
	taskParams
	Candidates []jsontext.Value `json:"candidates"`
}

func route(s *step, t *task, p *routeParams) (any, error) {
	switch {
	case len(p.Candidates) == 0:
		return nil, chap.Refuse(chap.CodeNoCandidates,
			"params.candidates is missing or empty: list who could take the task")
	case len(p.Candidates) > maxList:
		return nil, invalid("params.candidates has %d items; the limit is %d", len(p.Candidates), maxList)
	}
	if err := s.needControl(t, "reassign"); err != nil {
		return nil, err
	}
	var candidates []string
	for _, candidate := range p.Candidates {
		candidates = union(candidates, shortString(candidate))
	}
	selected, others := "", []alternative{}
	for _, uri := range candidates {
		switch m := s.member(uri); {
		case m == nil:
		case m.Paused:
			others = append(others, alternative{m.URI, "paused"})
		case selected != "":
			others = append(others, alternative{m.URI, "not first eligible"})
		default:
			selected = m.URI
		}
	}
	if selected == "" {
		return nil, chap.Refuse(chap.CodeNoEligibleAssignee, "candidates: none is a member that is not paused")
	}
	if err := s.reassign(t, selected, t.Assignee == s.call.From); err != nil {
		return nil, err
	}
	return struct {
		Decision  string    `json:"decision_artefact"`
		Rationale rationale `json:"rationale"`
		Selected  string    `json:"selected"`
	}{s.newID("art_"), rationale{
		Alternatives: others, HintsUsed: s.mergeHints(t.Hints).used(), PolicyID: defaultPolicy,
		Summary: "the first eligible candidate",
	}, selected}, nil
}

type depthParams struct {
	taskParams
	Hints object `json:"artefact_routing_hints"`
}

func reviewDepth(s *step, t *task, p *depthParams) (any, error) {
	h := s.mergeHints(t.Hints, p.Hints)
	depth, sampling := "spot_check", 0.0
	switch criticality, confidence := h.criticality(), h.confidence(); {
	case len(h) == 0:
		return nil, chap.Refuse(chap.CodeNoHints, "the task has no routing_hints: send artefact_routing_hints")
	case criticality == "critical", criticality == "high" && confidence < 0.7:
		depth = "full"
	case criticality == "low" && confidence >= 0.95:
		depth = "skip"
	case (criticality == "low" || criticality == "medium") && confidence >= 0.85:
		sampling = 0.1
	default:
		sampling = 0.25
	}
	return struct {
		Decision  string    `json:"decision_artefact"`
		Depth     string    `json:"depth"`
		Rationale rationale `json:"rationale"`
		Sampling  float64   `json:"sampling_probability,omitzero"`
	}{
		s.newID("art_"), depth, rationale{HintsUsed: h.used(), PolicyID: defaultPolicy, Summary: h.summary()}, sampling,
	}, nil
}

type autoParams struct {
	taskParams
	Target name `json:"default_escalation_target"`
}

type autoResult struct {
	Decision string     `json:"decision_artefact"`
	Escalate bool       `json:"escalate"`
	To       name       `json:"to,omitzero"`
	Rule     *rationale `json:"triggered_rule,omitzero"`
}

func escalateAuto(s *step, t *task, p *autoParams) (any, error) {
	h := s.mergeHints(t.Hints)
	if h.criticality() != "critical" && (h.criticality() != "high" || h.confidence() >= 0.6) {
		return autoResult{Decision: s.newID("art_")}, nil
	}
	if !chap.IsGroup(string(p.Target)) && s.member(string(p.Target)) == nil {
		return nil, chap.Refuse(chap.CodeNoEscalationTarget,
			"the task must be escalated: default_escalation_target must name a member or a group")
	}
	if err := s.checkScopes("default_escalation_target", string(p.Target)); err != nil {
		return nil, err
	}
	return autoResult{
		s.newID("art_"), true, p.Target, &rationale{
			HintsUsed: h.used(), RuleID: "default-auto-esc", Summary: h.summary(),
		},
	}, nil
}
