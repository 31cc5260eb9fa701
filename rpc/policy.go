package rpc

import (
	"cmp"
	"context"
	"io"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/query"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/rules/policy"
	"github.com/chapd/chapd/coordinator/rules/policyfile"
	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/log/number"
)

const (
	maxPolicyTest = 2 << 20
	// comparedTasks is how many of the latest tasks a policy is tested on.
	comparedTasks = 100
)

// showPolicy sends the policy as YAML, and as the log holds it.
func (s *Server) showPolicy(r *request) (any, error) {
	workspace, err := s.reader.Describe(r.Context(), r.workspace)
	if err != nil {
		return nil, err
	}
	var yaml strings.Builder
	if workspace.HasPolicy() {
		if err := policyfile.Write(&yaml, workspace.Policy); err != nil {
			return nil, err
		}
	}
	return map[string]any{"text": yaml.String(), "policy": workspace.Policy}, nil
}

type policyTest struct {
	Text  string `json:"text"`
	Draft string `json:"draft"`
	Kind  string `json:"kind"`
	Agent string `json:"agent"`
}

// testPolicy tries a policy on a draft or, with none, on the latest drafts. It changes nothing.
func (s *Server) testPolicy(r *request) (any, error) {
	if err := needJSON(r); err != nil {
		return nil, err
	}
	var test policyTest
	if json.UnmarshalRead(io.LimitReader(r.Body, maxPolicyTest), &test, json.RejectUnknownMembers(true)) != nil {
		return nil, errs.New(errs.Invalid,
			`send {"text": POLICY}, and optionally "draft", "kind" and "agent", all as strings, in at most 2 MiB`)
	}
	workspace, err := s.reader.Describe(r.Context(), r.workspace)
	if err != nil {
		return nil, err
	}
	file, err := policyfile.Parse("the policy", []byte(test.Text))
	if err == nil {
		err = file.CheckReviewers(workspace)
	}
	if err != nil {
		return nil, errs.New(errs.Invalid, "%s", err)
	}
	if test.Draft != "" {
		return testDraft(file, test)
	}
	current, _ := policy.Parse(workspace.Policy) // nil if it has none
	return s.comparePolicies(r.Context(), r.scope(), current, file)
}

func testDraft(file *policyfile.File, test policyTest) (any, error) {
	draft, err := number.Wrap([]byte(test.Draft))
	if err != nil {
		return nil, errs.New(errs.Invalid, "the draft: %s", err)
	}
	kind, agent := cmp.Or(test.Kind, "draft"), cmp.Or(test.Agent, "agent:example")
	needs, err := policyfile.Explain(file.Policy, kind, agent, draft)
	if err != nil {
		return map[string]string{"refused": err.Error()}, nil //nolint:nilerr // the refusal is the answer
	}
	return map[string][]string{"needs": needs}, nil
}

type policyComparison struct {
	// Policy is what workspace.set_policy takes.
	Policy  jsontext.Value `json:"policy"`
	Tested  int            `json:"tested"`
	Changes []policyChange `json:"changes"`
}

type policyChange struct {
	TaskID string `json:"task_id"`
	Kind   string `json:"kind"`
	Now    string `json:"now"`
	Then   string `json:"then"`
}

func (s *Server) comparePolicies(ctx context.Context, scope query.Scope, current *policy.Policy, file *policyfile.File,
) (*policyComparison, error) {
	all := query.TaskQuery{States: rules.TaskStates()}
	page, err := s.reader.Tasks(ctx, scope, all, query.Paging{Limit: comparedTasks, NewestFirst: true})
	if err != nil {
		return nil, err
	}
	comparison := &policyComparison{Policy: file.JSON}
	for _, item := range page.Items {
		var task chap.TaskView
		if err := cmp.Or(ctx.Err(), json.Unmarshal(item, &task)); err != nil {
			return nil, err
		}
		if !policyfile.HasDraft(&task) {
			continue
		}
		comparison.Tested++
		now, then := policyfile.Demands(current, &task), policyfile.Demands(file.Policy, &task)
		if now != then {
			comparison.Changes = append(comparison.Changes, policyChange{task.TaskID, task.Kind, now, then})
		}
	}
	return comparison, nil
}
