package main

import (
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
	report, err := c.verify()
	if err == nil {
		err = c.print(report)
	}
	if err != nil {
		return exitError{exitUnknown, err}
	}
	return exitWith(report.Outcome)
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

func (c *verifyBundleCommand) print(r *evidence.BundleReport) error {
	if c.JSON {
		return printJSON(r)
	}
	var title, votes []string
	if r.Outcome == audit.Holds {
		title = r.Summary()
	}
	if r.Review != nil {
		for _, vote := range r.Review.Votes {
			votes = append(votes, vote.String())
		}
	}
	return printReport(title, r.Findings, func(c audit.Check) string { return c.Name }, votes...)
}
