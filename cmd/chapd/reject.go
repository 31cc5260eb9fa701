package main

import (
	"context"

	"github.com/chapd/chapd/log"
)

type rejectCommand struct {
	decideFlags
	Revise bool `help:"Ask the agent for another draft, and leave the task open."`
}

func (c *rejectCommand) Run(ctx context.Context) error {
	d, err := c.begin(ctx)
	if err != nil {
		return err
	}
	question, done := "Reject this draft?", "Rejected"
	if c.Revise {
		question, done = "Send this draft back for revision?", "Sent back for revision"
	}
	if err := d.present(ctx, question); err != nil {
		return err
	}
	params := d.params()
	params.RequestRevision = c.Revise
	if string(d.task.Artefact) == "null" {
		params.Digest = log.Hash{} // CHAP takes no digest of an empty draft
	}
	return d.send(ctx, "decide.reject", params, done)
}
