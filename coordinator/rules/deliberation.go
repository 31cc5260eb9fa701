package rules

import (
	"math/big"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
)

var deliberations = profile{"deliberation", map[string]method{
	"deliberate.open":    define(openDeliberation, 0, "rule"),
	"deliberate.comment": define(comment, 0, "deliberation_id"),
	"deliberate.vote":    define(vote, 0, "deliberation_id", "vote"),
	"deliberate.close":   define(closeDeliberation, 0, "deliberation_id"),
}}

var deliberationRule = regexp.MustCompile(`^(any_one_approves|all_approve|quorum:[0-9]+|weighted_vote(_with_veto)?:[0-9]+(\.[0-9]+)?)$`)

// maxWeight keeps a tally among the numbers that JSON carries exactly.
const maxWeight = 1_000_000_000_000

type deliberation struct {
	ID     string   `json:"id"`
	Seq    int64    `json:"seq"`
	Rule   string   `json:"rule"`
	Voters []*voter `json:"voters"`
	Closed bool     `json:"closed,omitzero"`
}

// A voter's weight and right of veto are fixed when the deliberation opens.
type voter struct {
	URI     string `json:"uri"`
	Weight  int64  `json:"weight"`
	MayVeto bool   `json:"may_veto,omitzero"`
	Vote    string `json:"vote,omitzero"`
	Vetoed  bool   `json:"vetoed,omitzero"`
}

func (d *deliberation) file() Record {
	record := Record{Key: Key{KindDeliberation, d.ID}, Created: d.Seq}
	if !d.Closed {
		record.Queued = d.Seq
	}
	return record
}

func (d *deliberation) voter(uri string) *voter {
	if i := slices.IndexFunc(d.Voters, func(v *voter) bool { return v.URI == uri }); i >= 0 {
		return d.Voters[i]
	}
	return nil
}

type openDeliberationParams struct {
	Rule         name              `json:"rule"`
	To           recipients        `json:"to"`
	Participants recipients        `json:"participants"`
	Weights      map[string]*int64 `json:"weights"`
	Veto         map[string]bool   `json:"veto"`
	ID           name              `json:"deliberation_id"`
}

func openDeliberation(s *step, p *openDeliberationParams) (any, error) {
	if len(p.To) == 0 {
		p.To = p.Participants
	}
	if len(p.To) == 0 {
		return nil, invalid("params.to is missing or empty: name who may vote")
	}
	if !deliberationRule.MatchString(string(p.Rule)) {
		return nil, Refuse(CodeUnknownRule,
			"rule is %q; it must be any_one_approves, all_approve, quorum:N, weighted_vote:T or weighted_vote_with_veto:T", p.Rule)
	}
	id, err := s.suppliedID("deliberation_id", p.ID, KindDeliberation, "dlb_")
	d := &deliberation{ID: id, Seq: s.pending.Seq, Rule: string(p.Rule)}
	for _, uri := range p.To {
		v := &voter{URI: uri, Weight: 1, MayVeto: p.Veto[uri]}
		if weight := p.Weights[uri]; weight != nil {
			v.Weight = *weight
		}
		if v.Weight > maxWeight || v.Weight < -maxWeight {
			return nil, invalid("params.weights: the weight of %s is beyond ±%d; use a smaller scale", uri, maxWeight)
		}
		d.Voters = append(d.Voters, v)
	}
	s.save(d)
	return struct {
		ID    string `json:"deliberation_id"`
		State string `json:"state"`
	}{id, "open"}, err
}

type deliberationParams struct {
	ID name `json:"deliberation_id"`
}

// deliberation returns a deliberation, and refuses a closed one if it must be open.
func (s *step) deliberation(id name, open bool) (*deliberation, error) {
	d := load[deliberation](&s.reader, KindDeliberation, string(id))
	switch {
	case d == nil:
		return nil, invalid("deliberation %q is not in this workspace: use the id that deliberate.open returned", id)
	case open && d.Closed:
		return nil, Refuse(CodeDeliberationClosed, "the deliberation is closed")
	}
	return d, nil
}

type commentParams struct {
	deliberationParams
	Comment string `json:"comment"`
	Text    string `json:"text"`
}

func comment(s *step, p *commentParams) (any, error) {
	_, err := s.deliberation(p.ID, true)
	return struct {
		Accepted bool `json:"accepted"`
	}{true}, err
}

type voteParams struct {
	deliberationParams
	Vote        name `json:"vote"`
	VetoInvoked bool `json:"veto_invoked"`
}

func vote(s *step, p *voteParams) (any, error) {
	d, err := s.deliberation(p.ID, true)
	if err != nil {
		return nil, err
	}
	v := d.voter(s.call.From)
	switch {
	case p.Vote != "yea" && p.Vote != "nay" && p.Vote != "abstain":
		return nil, invalid("vote is %q; it must be yea, nay or abstain", p.Vote)
	case v == nil:
		return nil, Refuse(CodeVoterNotListed, "%s is not among this deliberation's voters", s.call.From)
	case v.Vote != "":
		return nil, Refuse(CodeAlreadyVoted, "%s has voted already", s.call.From)
	}
	v.Vote, v.Vetoed = string(p.Vote), p.VetoInvoked && v.MayVeto
	s.save(d)
	return struct {
		Recorded bool `json:"recorded"`
	}{true}, nil
}

func closeDeliberation(s *step, p *deliberationParams) (any, error) {
	d, err := s.deliberation(p.ID, false)
	if err != nil {
		return nil, err
	}
	d.Closed = true
	s.save(d)
	return d.count(), nil
}

type tally struct {
	Nay int64 `json:"nay"`
	Yea int64 `json:"yea"`
}

type closeResult struct {
	Outcome string   `json:"outcome"`
	Reason  string   `json:"reason,omitzero"`
	Rule    string   `json:"rule"`
	Tally   tally    `json:"tally"`
	Vetoes  []string `json:"vetoes"`
}

func (d *deliberation) count() closeResult {
	kind, bound, _ := strings.Cut(d.Rule, ":")
	reaches := func(n int64) bool {
		threshold, ok := new(big.Rat).SetString(bound)
		return ok && big.NewRat(n, 1).Cmp(threshold) >= 0
	}
	r := closeResult{Outcome: "rejected", Rule: d.Rule}
	for _, v := range d.Voters {
		weight := int64(1)
		if strings.HasPrefix(kind, "weighted") {
			weight = v.Weight
		}
		switch v.Vote {
		case "yea":
			r.Tally.Yea += weight
		case "nay":
			r.Tally.Nay += weight
		}
		if v.Vetoed && kind != "quorum" && kind != "weighted_vote" {
			r.Vetoes = append(r.Vetoes, v.URI)
		}
	}
	approved := false
	switch {
	case kind == string(AnyOneApproves):
		approved = r.Tally.Yea >= 1
	case kind == string(AllApprove):
		approved = r.Tally.Yea == int64(len(d.Voters))
	case kind == "quorum" && !reaches(r.Tally.Yea+r.Tally.Nay):
		r.Reason = "quorum not met"
	case kind == "quorum":
		approved = r.Tally.Yea > r.Tally.Nay
	case len(r.Vetoes) > 0:
		r.Tally = tally{}
	default:
		approved = reaches(r.Tally.Yea)
	}
	if approved {
		r.Outcome = "approved"
	}
	return r
}

// A DeliberationView is a vote that is open.
type DeliberationView struct {
	ID       string         `json:"deliberation_id"`
	TaskID   string         `json:"task_id,omitzero"`
	From     string         `json:"from"`
	Question jsontext.Value `json:"question"`
	Rule     string         `json:"rule"`
	Voters   []VoterView    `json:"voters"`
	OpenedAt string         `json:"opened_at"`
}

// A VoterView has no Vote until the voter has cast one.
type VoterView struct {
	URI     string `json:"uri"`
	Weight  int64  `json:"weight"`
	MayVeto bool   `json:"may_veto,omitzero"`
	Vote    string `json:"vote,omitzero"`
	Vetoed  bool   `json:"vetoed,omitzero"`
}

// ViewDeliberation returns nil if participant is given and has no vote left to cast.
func ViewDeliberation(state State, data []byte, participant string) (*DeliberationView, error) {
	r := &reader{state: state}
	d := unpack[deliberation](r, data)
	if v := d.voter(participant); participant != "" && (v == nil || v.Vote != "") {
		return nil, r.fault
	}
	opened := r.entry(d.Seq)
	view := &DeliberationView{
		ID: d.ID, TaskID: rawjson.String(opened.Param("task_id")), From: opened.From(),
		Question: opened.Param("question"), Rule: d.Rule, OpenedAt: log.FormatTime(opened.Arrived),
	}
	for _, v := range d.Voters {
		view.Voters = append(view.Voters, VoterView(*v))
	}
	return view, r.fault
}
