package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/chapd/chapd/coordinator/rules/policyfile"
)

type policyCommand struct {
	Set  setPolicyCommand  `cmd:"" help:"Replace a workspace's policy. Open reviews keep their rules."`
	Show showPolicyCommand `cmd:"" help:"Print a workspace's policy."`
	Test testPolicyCommand `cmd:"" help:"Say who would have to approve a draft, or what a new policy would change."`
}

type setPolicyCommand struct {
	File string `arg:"" optional:"" help:"The policy, in YAML or JSON, or - for standard input."`
	None bool   `help:"Remove the policy. Agents then choose their own reviewers, or none."`
	adminFlags
}

func (c *setPolicyCommand) Run(ctx context.Context) error {
	if c.None == (c.File != "") {
		return mistake("name the policy's file, or give --none to remove the policy")
	}
	if c.None {
		return c.change(ctx, "workspace.set_policy", map[string]any{"policy": nil}, "The workspace has no policy now.")
	}
	file, err := policyfile.Read(c.File)
	if err != nil {
		return err
	}
	_, workspace, err := c.describe(ctx)
	if err != nil {
		return err
	}
	if err := file.CheckReviewers(workspace); err != nil {
		return err
	}
	done := fmt.Sprintf("The policy is set. Rules: %d.", len(file.Rules))
	return c.change(ctx, "workspace.set_policy", map[string]any{"policy": file.JSON}, done)
}

type showPolicyCommand struct {
	JSON bool `help:"Print it as the log holds it."`
	adminFlags
}

var errNoPolicy = errors.New("the workspace has no policy, so agents choose their own reviewers: see chapd policy set")

func (c *showPolicyCommand) Run(ctx context.Context) error {
	_, workspace, err := c.describe(ctx)
	switch {
	case err != nil:
		return err
	case !workspace.HasPolicy():
		return errNoPolicy
	case c.JSON:
		return printJSON(workspace.Policy)
	}
	return policyfile.Write(os.Stdout, workspace.Policy)
}
