package main

import (
	"context"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/coordinator/rules/policy"
	"github.com/chapd/chapd/coordinator/rules/policyfile"
	"github.com/chapd/chapd/evidence/gate"
	"github.com/chapd/chapd/internal/textfile"
	"github.com/chapd/chapd/log/number"
	"github.com/chapd/chapd/rpc/client"
)

type testPolicyCommand struct {
	File  string `arg:"" optional:"" help:"The policy to test. Default: the workspace's own."`
	Draft string `placeholder:"JSON|FILE" help:"The draft to test. With --gate, the call's arguments."`
	Kind  string `default:"draft" help:"The draft's kind. With --gate, the tool's name."`
	Agent string `default:"agent:example" placeholder:"URI" help:"Who submits it."`
	Gate  string `placeholder:"FILE" help:"Judge the call by the gate's Cedar file, then by any policy named."`
	Last  int    `default:"100" placeholder:"N" help:"With no --draft, try the file on this many latest drafts."`
	adminFlags
}

func (*testPolicyCommand) Help() string {
	return "Changes nothing. Exits 1 if the draft would be refused, " +
		"or the call denied. A file and a draft need no server."
}

func (c *testPolicyCommand) Run(ctx context.Context) error {
	switch {
	case c.Draft == "" && (c.File == "" || c.Gate != ""):
		return mistake("give a --draft to test, or a policy's file to compare with the latest drafts")
	case c.Last < 1:
		return mistake("--last must be at least 1")
	case c.Draft == "":
		return c.compare(ctx)
	}
	draft, err := readJSONOrFile(c.Draft)
	if err != nil {
		return err
	}
	if c.Gate != "" {
		return c.testCall(ctx, draft)
	}
	if draft, err = number.Wrap(draft); err != nil {
		return fmt.Errorf("the draft: %w", err)
	}
	return c.testDraft(ctx, draft)
}

// readJSONOrFile returns a flag's value if it is a JSON object or list, and otherwise the text of
// the file that it names.
func readJSONOrFile(flag string) ([]byte, error) {
	if kind := jsontext.Value(flag).Kind(); kind == '{' || kind == '[' {
		return []byte(flag), nil
	}
	return textfile.Read(flag, maxDraftFile)
}

func (c *testPolicyCommand) testCall(ctx context.Context, arguments []byte) error {
	cedar, err := gate.ReadPolicy(c.Gate)
	if err != nil {
		return err
	}
	judgement, err := cedar.Judge(c.Agent, c.Kind, arguments)
	switch {
	case err != nil:
		return fmt.Errorf("the gate would deny the call: %w", err)
	case judgement.Verdict == gate.Deny:
		return fmt.Errorf("the gate would deny the call: %s does not permit it, even with an approval", c.Gate)
	case judgement.Verdict == gate.Permit:
		return say("The gate would run the call with no review.")
	}
	if err := say("The gate would hold the call for review."); err != nil || c.File == "" && c.Workspace == "" {
		return err
	}
	return c.testDraft(ctx, judgement.Draft)
}

func (c *testPolicyCommand) testDraft(ctx context.Context, draft []byte) error {
	p, err := c.policy(ctx)
	if err != nil {
		return err
	}
	lines, err := policyfile.Explain(p, c.Kind, c.Agent, draft)
	if err != nil {
		return err
	}
	return say(lines...)
}

func (c *testPolicyCommand) policy(ctx context.Context) (*policy.Policy, error) {
	if c.File != "" {
		file, err := policyfile.Read(c.File)
		if err != nil {
			return nil, err
		}
		return file.Policy, nil
	}
	_, workspace, err := c.describe(ctx)
	if err != nil {
		return nil, err
	}
	if !workspace.HasPolicy() {
		return nil, errNoPolicy
	}
	return policy.Parse(workspace.Policy)
}

// compare prints each of the latest drafts for which the file asks something else than the workspace's policy.
func (c *testPolicyCommand) compare(ctx context.Context) error {
	file, err := policyfile.Read(c.File)
	if err != nil {
		return err
	}
	admin, workspace, err := c.describe(ctx)
	if err != nil {
		return err
	}
	if err := file.CheckReviewers(workspace); err != nil {
		return err
	}
	current, _ := policy.Parse(workspace.Policy) // nil if it has none
	tested, changed := 0, 0
	for task, err := range admin.Tasks(ctx, client.TaskFilter{}) {
		if err != nil {
			return err
		}
		if !policyfile.HasDraft(&task) {
			continue
		}
		before, after := policyfile.Demands(current, &task), policyfile.Demands(file.Policy, &task)
		if before != after {
			changed++
			if err := say(task.TaskID+"  "+task.Kind, "  now:  "+before, "  then: "+after); err != nil {
				return err
			}
		}
		if tested++; tested == c.Last {
			break
		}
	}
	return say(fmt.Sprintf("The file would change %d of the latest %d drafts.", changed, tested))
}
