package main

import (
	"context"
	"fmt"

	"github.com/chapd/chapd/cmd/chapd/internal/plain"
)

// None of its own flags is read from the environment, since each run ends every token.
type recoverCommand struct {
	ID     string `arg:"" name:"workspace" help:"The workspace whose log went back."`
	Reason string `env:"-" placeholder:"TEXT" help:"What happened, for the log."`
	Force  bool   `env:"-" help:"Go ahead though it is not frozen, as when the data folder was restored too."`
	JSON   bool   `help:"Print {seq, kept, remembered, origin}."`
	adminFlags
}

func (*recoverCommand) Help() string {
	return "It logs the loss, ends the workspace's tokens, and voids its votes and unclaimed approvals, " +
		"since any of them may have been taken back or spent in the lost part. Needs the admin token."
}

func (c *recoverCommand) Run(ctx context.Context) error {
	operator, err := c.operator(ctx)
	if err != nil {
		return err
	}
	operator.Workspace = c.ID
	recovery, err := operator.Recover(ctx, c.Reason, c.Force)
	if err != nil {
		return err
	}
	if c.JSON {
		return printJSON(recovery)
	}
	kept := fmt.Sprintf("%d entries were kept", recovery.Kept)
	if recovery.Remembered > 0 {
		kept = fmt.Sprintf("the log had %d entries, and the database held %d", recovery.Remembered, recovery.Kept)
	}
	_, err = fmt.Printf(`The loss is logged as audit/%d: %s.
Checkpoints now have the origin %s: tell any witness.
Earlier votes and unclaimed approvals are void, and every token has ended.
Removals, key revocations and other changes in the lost part are undone: make them again.
Then make new tokens with chapd token create. If people sign in, let them back in with chapd member admit.
`, recovery.Seq, kept, plain.Line(recovery.Origin))
	return err
}
