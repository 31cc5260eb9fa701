package rpc

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/log"
)

const (
	reviewersGroup = "group:reviewers"
	// maxTeam keeps a start short: each member costs three commits.
	maxTeam = 100

	teamShape = `"workspace": ID, "admin": URI, and optionally "agents" and "reviewers" as lists of URIs`
)

// A team is a new workspace, and who starts it.
type team struct {
	Workspace string   `json:"workspace"`
	Admin     string   `json:"admin"`
	Agents    []string `json:"agents"`
	Reviewers []string `json:"reviewers"`
}

func (s *Server) createWorkspace(r *request) (any, error) {
	var t team
	if err := readJSON(r, &t, "an object with "+teamShape); err != nil {
		return nil, err
	}
	return s.startWorkspace(r.Context(), t)
}

// setup is createWorkspace for the holder of the first start's link.
func (s *Server) setup(r *request) (any, error) {
	var given struct {
		Code string `json:"code"`
		team
	}
	if err := readJSON(r, &given, `an object with "code": CODE, `+teamShape); err != nil {
		return nil, err
	}
	var answer any
	err := s.store.UseSetupCode(r.Context(), given.Code, func() (err error) {
		answer, err = s.startWorkspace(r.Context(), given.team)
		return err
	})
	return answer, err
}

// startWorkspace logs the team's calls, and then makes its tokens if tokens are on. That takes many
// commits, so after a failure the same request goes on where it stopped.
func (s *Server) startWorkspace(ctx context.Context, t team) (any, error) {
	if s.config.Rules == 1 {
		return nil, errs.New(errs.Conflict,
			"this server runs with --rules 1, which has no groups: send workspace.create")
	}
	if err := t.check(); err != nil {
		return nil, err
	}
	calls, err := t.calls()
	if err != nil {
		return nil, err
	}
	if err := s.checkUnfinished(ctx, t, calls); err != nil {
		return nil, err
	}
	for _, call := range calls {
		if _, err := s.coordinator.Write(call); err != nil {
			return nil, err
		}
	}
	tokens := map[string]string{}
	answer := created{chap.NewWorkspace{Workspace: t.Workspace, Tokens: tokens}}
	if s.auth.Open {
		return answer, nil
	}
	for _, uri := range t.members() {
		token, err := s.coordinator.CreateToken(ctx, t.Workspace, chap.Token{Participant: uri})
		if err != nil {
			return nil, err
		}
		tokens[uri] = token.Secret
	}
	return answer, nil
}

// checkUnfinished refuses a workspace that exists, unless it is this team's and its start was cut short.
func (s *Server) checkUnfinished(ctx context.Context, t team, calls []*rules.Call) error {
	size, err := s.reader.Size(ctx, t.Workspace)
	if errors.Is(err, errs.NotFound) {
		return nil
	} else if err != nil {
		return err
	}
	exists := errs.New(errs.Conflict, "workspace %q exists already: "+
		"choose another id, or add to it with chapd member add and chapd token create", t.Workspace)
	if size > int64(len(calls)) {
		return exists
	}
	for e, err := range s.store.Entries(ctx, t.Workspace, log.Filter{ToSeq: size}, false) {
		if err != nil {
			return err
		}
		if !slices.Equal(e.Record, calls[e.Seq].Envelope) {
			return exists
		}
	}
	if size < int64(len(calls)) {
		return nil
	}
	issued, err := s.store.Tokens(ctx, t.Workspace)
	if err != nil {
		return err
	}
	last := t.members()[len(t.members())-1]
	finished := slices.ContainsFunc(issued, func(token chap.Token) bool { return token.Participant == last })
	if finished || s.auth.Open {
		return exists
	}
	return nil
}

// check finds every mistake that would stop the calls halfway.
func (t team) check() error {
	if err := chap.CheckWorkspaceID(t.Workspace); err != nil {
		return reclass(errs.Invalid, err)
	}
	for _, uri := range t.people() {
		if !chap.IsHuman(uri) {
			return errs.New(errs.Invalid,
				"%.300q is not a person: the admin and reviewers have URIs such as human:ann@example.org", uri)
		}
	}
	for _, uri := range t.Agents {
		if !chap.IsAgent(uri) {
			return errs.New(errs.Invalid, "%.300q is not an agent: write a URI such as agent:refund-bot", uri)
		}
	}
	if len(t.members()) > maxTeam {
		return errs.New(errs.Invalid, "name at most %d members, and add the rest with chapd member add", maxTeam)
	}
	for _, uri := range t.members() {
		if err := checkHolder(uri); err != nil {
			return err
		}
	}
	return nil
}

// people returns the admin, and then each other reviewer once.
func (t team) people() []string {
	others := slices.DeleteFunc(sortedSet(t.Reviewers), func(uri string) bool { return uri == t.Admin })
	return append([]string{t.Admin}, others...)
}

func (t team) members() []string { return append(t.people(), sortedSet(t.Agents)...) }

func sortedSet(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }

type params = map[string]any

type step struct {
	from, method string
	params       params
}

func (t team) steps() []step {
	steps := []step{{chap.Operator, "workspace.create", params{
		"join_policy": "invite", "require_digest": true, "erasable": true,
		"profiles": []string{"core/1.0", "review/1.0", "audit-scitt/1.0", "control/1.0", "whisper/1.0"},
	}}}
	for _, uri := range t.members() {
		kind, _, _ := strings.Cut(uri, ":")
		invitation := params{"uri": uri, "type": kind}
		if uri == t.Admin {
			invitation["role"] = "admin"
		}
		steps = append(steps,
			step{chap.Operator, "workspace.invite", invitation},
			step{uri, "participant.join", params{"type": kind}})
	}
	reviewers := params{"group": reviewersGroup, "members": t.people()}
	policy := params{"rules": []params{{"name": "everything", "reviewers": []string{reviewersGroup}}}}
	return append(steps,
		step{chap.Operator, "workspace.set_group", reviewers},
		step{chap.Operator, "workspace.set_policy", params{"policy": policy}})
}

// calls returns the same bytes for the same team. Their idempotency keys name the
// team, so a repeat changes nothing, and another team's first call is refused.
func (t team) calls() (calls []*rules.Call, _ error) {
	digest := log.Digest([]byte(strings.Join(t.members(), "\n")))
	for i, step := range t.steps() {
		id := fmt.Sprintf("init-%x-%d", digest[:8], i)
		all := params{"workspace": t.Workspace, "from": step.from, "idempotency_key": id}
		maps.Copy(all, step.params)
		call, err := rules.NewCall(id, step.method, all)
		if err != nil {
			return nil, err
		}
		calls = append(calls, call)
	}
	return calls, nil
}
