package main

import (
	"context"
	"fmt"
	"strconv"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/rpc/client"
)

type noticesCommand struct {
	List    listNoticesCommand    `cmd:"" help:"Show each destination's backlog, and the notices that are set aside."`
	Resend  resendNoticesCommand  `cmd:"" help:"Queue notices that are set aside, and end a destination's pause."`
	Discard discardNoticesCommand `cmd:"" help:"Give up notices that are set aside."`
}

type listNoticesCommand struct {
	JSON bool `help:"Print {destinations, set_aside}."`
	adminFlags
}

func (c *listNoticesCommand) Run(ctx context.Context) error {
	operator, err := c.operator(ctx)
	if err != nil {
		return err
	}
	status, err := operator.Notices(ctx)
	switch {
	case err != nil:
		return err
	case c.JSON:
		return printJSON(status)
	case len(status.Destinations) == 0:
		return say("No notices are sent: set them up with chapd serve --notices FILE.")
	}
	table := newTable()
	printRow(table, "DESTINATION", "WAITING", "SINCE", "SET ASIDE", "PROBLEM")
	for _, d := range status.Destinations {
		if d.Gone {
			d.Error = "it answered 410, and gets nothing until chapd notices resend"
		}
		printRow(table, d.Name, strconv.Itoa(d.Waiting), d.Oldest, strconv.Itoa(d.SetAside), d.Error)
	}
	if len(status.SetAside) > 0 {
		fmt.Fprintln(table)
		printRow(table, "SET ASIDE", "DESTINATION", "WORKSPACE", "SEQ", "TYPE", "RECIPIENT", "ERROR")
	}
	for _, n := range status.SetAside {
		printRow(table, n.ID, n.Destination, n.Workspace, strconv.FormatInt(n.Seq, 10), n.Type, n.Recipient, n.Error)
	}
	return table.Flush()
}

type noticeFlags struct {
	ID          string `arg:"" optional:"" help:"One notice, from chapd notices list."`
	Destination string `env:"-" placeholder:"NAME" help:"Only this destination's."`
	adminFlags
}

func (f *noticeFlags) selection() chap.NoticeSelection {
	return chap.NoticeSelection{ID: f.ID, Destination: f.Destination}
}

// apply does something to the notices that are selected, and says to how many.
func (f *noticeFlags) apply(ctx context.Context, done string,
	do func(*client.Client, context.Context, chap.NoticeSelection) (*chap.NoticeCount, error),
) error {
	operator, err := f.operator(ctx)
	if err != nil {
		return err
	}
	result, err := do(operator, ctx, f.selection())
	if err != nil {
		return err
	}
	if f.ID != "" && result.Count == 0 {
		return fmt.Errorf("no notice %q is set aside: see chapd notices list", f.ID)
	}
	return say(fmt.Sprintf("Notices %s: %d.", done, result.Count))
}

type resendNoticesCommand struct{ noticeFlags }

func (c *resendNoticesCommand) Run(ctx context.Context) error {
	return c.apply(ctx, "queued again", (*client.Client).ResendNotices)
}

type discardNoticesCommand struct {
	All bool `env:"-" help:"All that are set aside."`
	noticeFlags
}

func (c *discardNoticesCommand) Run(ctx context.Context) error {
	if !c.All && c.selection() == (chap.NoticeSelection{}) {
		return mistake("give a notice's id, --destination or --all")
	}
	return c.apply(ctx, "discarded", (*client.Client).DiscardNotices)
}
