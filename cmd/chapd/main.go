// Command chapd is an audit log for human approval of AI agents' work: the
// server, its clients, the gate and the verifiers.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/chapd/chapd/internal/plain"
)

type commands struct {
	Serve serveCommand `cmd:"" group:"Server" help:"Run the coordinator."`
	Demo  demoCommand  `cmd:"" group:"Server" help:"Tell the whole story on a throwaway database."`
	Token tokenCommand `cmd:"" group:"Server" help:"Create, list and revoke access tokens."`

	Submit submitCommand `cmd:"" group:"Agents" help:"Submit a draft for review."`
	Gate   gateCommand   `cmd:"" group:"Agents" help:"Guard an MCP server: run only what a policy or a person allows."`
	MCP    mcpCommand    `cmd:"" group:"Agents" name:"mcp" help:"Offer an agent MCP tools to submit drafts and wait for decisions."`
	Call   callCommand   `cmd:"" group:"Agents" help:"Send one CHAP call."`

	Inbox    inboxCommand    `cmd:"" group:"Reviewers" help:"List the drafts that wait for a decision."`
	Show     showCommand     `cmd:"" group:"Reviewers" help:"Show a task and its draft."`
	Approve  approveCommand  `cmd:"" group:"Reviewers" help:"Approve a draft."`
	Reject   rejectCommand   `cmd:"" group:"Reviewers" help:"Reject a draft, or ask for a revision."`
	Override overrideCommand `cmd:"" group:"Reviewers" help:"Approve a draft with edits."`

	Log    logCommand    `cmd:"" group:"Auditors" help:"Print a workspace's log."`
	Export exportCommand `cmd:"" group:"Auditors" help:"Write a workspace's log to standard output."`
	Import importCommand `cmd:"" group:"Auditors" help:"Store an export as a read-only archive."`
	Verify struct {
		Log      verifyLogCommand      `cmd:"" help:"Check an exported log."`
		Approval verifyApprovalCommand `cmd:"" help:"Check the approval that a TRACE record cites."`
		Receipts verifyReceiptsCommand `cmd:"" help:"Check Acta decision receipts."`
	} `cmd:"" group:"Auditors" help:"Check evidence. Exits 0 if it holds, 1 if it fails, 2 if it cannot tell."`
	Key keyCommand `cmd:"" group:"Keys" help:"Make signing keys."`
}

const (
	exitFailed = 1
	// exitUnknown also answers a mistake on the command line, which must not
	// read as a verdict.
	exitUnknown = 2
)

// An exitError ends the program with a given status. Its cause may be nil, when
// the command has said all that there is to say.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string { return fmt.Sprintf("exit status %d: %v", e.status, e.cause) }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	err := run(ctx, os.Args[1:])
	if err == nil {
		return
	}
	exit, ok := errors.AsType[exitError](err)
	if !ok {
		exit = exitError{exitFailed, err}
	}
	if exit.cause != nil {
		fmt.Fprintln(os.Stderr, "chapd:", plain.Lines(exit.cause.Error()))
	}
	os.Exit(exit.status)
}

func run(ctx context.Context, args []string) error {
	parser := kong.Must(&commands{},
		kong.Name("chapd"),
		kong.Description("An audit log for human approval of AI agents' work."),
		kong.DefaultEnvars("CHAPD"),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.BindTo(ctx, (*context.Context)(nil)))
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if err != nil {
		return exitError{exitUnknown, fmt.Errorf("%w (see --help)", err)}
	}
	return command.Run()
}
