package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/chapd/chapd/cmd/chapd/internal/progress"
	"github.com/chapd/chapd/evidence"
	"github.com/chapd/chapd/evidence/audit"
	"github.com/chapd/chapd/evidence/bundle"
	"github.com/chapd/chapd/internal/textfile"
)

type bundleCommand struct {
	Task string `arg:"" help:"The task's id."`
	clientFlags
}

func (c *bundleCommand) Run(ctx context.Context) error {
	reader, err := c.reader(ctx)
	if err != nil {
		return err
	}
	text, err := reader.Bundle(ctx, c.Task)
	if err != nil {
		return err
	}
	// A proxy's sign-in page must not pass for evidence.
	if _, err := bundle.Parse(text); err != nil {
		return fmt.Errorf("the answer of %s: %w", reader.Server, err)
	}
	return printText(string(text))
}

type verifyBundleCommand struct {
	File string `arg:"" help:"What chapd bundle wrote; - is standard input."`
	trustFlags
	demandFlags
	Log  *string `placeholder:"FILE" help:"Also check, against this export, that the operator left nothing out."`
	JSON bool    `help:"Print the report as JSON."`
}

func (c *verifyBundleCommand) Run() error {
	r, err := c.verify()
	if err != nil {
		return undecided(err)
	}
	if c.JSON {
		return exitWith(printJSON(r), r.Outcome)
	}
	var title []string
	if r.Outcome == audit.Holds {
		title = r.Summary()
	}
	votes := cmp.Or(r.Review, &evidence.Review{}).Votes
	return exitWith(printReport(title, r.Findings, checkName, votes), r.Outcome)
}

func (c *verifyBundleCommand) verify() (*evidence.BundleReport, error) {
	if err := oneFromStdin(&c.File, c.Log, c.LogKey, c.Action, c.ApproverKey); err != nil {
		return nil, err
	}
	trust, err := c.trust()
	if err != nil {
		return nil, err
	}
	demands, err := c.demands()
	if err != nil {
		return nil, err
	}
	text, err := textfile.Read(c.File, bundle.MaxBytes)
	if err != nil {
		return nil, err
	}
	options := evidence.BundleOptions{
		Trust: trust, Action: demands.Action, Approver: demands.Approver, ApproverKeys: demands.ApproverKeys,
	}
	if c.Log != nil {
		export, err := progress.Open(*c.Log, "Checking the log")
		if err != nil {
			return nil, fmt.Errorf("--log: %w", err)
		}
		defer export.Close()
		options.Export = export
	}
	return evidence.VerifyBundle(context.Background(), text, options)
}
