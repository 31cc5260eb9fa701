// Command chapd is an audit log for human approval of AI agents' work: the
// server, its clients, the gate and the verifiers.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"reflect"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/chapd/chapd/cmd/chapd/internal/plain"
	"github.com/chapd/chapd/cmd/chapd/internal/version"
)

type commands struct {
	Serve serveCommand `cmd:"" group:"Server" help:"Run the coordinator."`
	Demo  demoCommand  `cmd:"" group:"Server" help:"Tell the whole story on a throwaway database."`

	Init   initCommand   `cmd:"" group:"Admins" help:"Start a closed workspace, and print its members' tokens."`
	Member memberCommand `cmd:"" group:"Admins" help:"Add, remove and list members, and set their roles."`
	Group  groupCommand  `cmd:"" group:"Admins" help:"Set and list groups of reviewers."`
	Policy policyCommand `cmd:"" group:"Admins" help:"Set, show and test who must approve what."`
	Erase  eraseCommand  `cmd:"" group:"Admins" help:"Erase tasks' content, and keep the proof of who approved them."`
	Token  tokenCommand  `cmd:"" group:"Admins" help:"Create, list and revoke access tokens."`

	Notices noticesCommand `cmd:"" group:"Server" help:"See and resend email, Slack messages and webhooks that failed."`
	Recover recoverCommand `cmd:"" group:"Server" help:"Accept that a restore took the end of a workspace's log."`

	EraseActions eraseActionsCommand `cmd:"" group:"Admins" help:"Delete tasks' calls from a gate's evidence folder."`

	Submit submitCommand `cmd:"" group:"Agents" help:"Submit a draft for review."`
	Gate   gateCommand   `cmd:"" group:"Agents" help:"Guard an MCP server: run only what a policy or a person allows."`
	Hook   hookCommand   `cmd:"" group:"Agents" help:"Guard a coding agent's own tools, as a Claude Code hook."`
	MCP    mcpCommand    `cmd:"" group:"Agents" help:"Offer an agent MCP tools to submit drafts and await decisions."`
	Call   callCommand   `cmd:"" group:"Agents" help:"Send one CHAP call."`

	Login    loginCommand    `cmd:"" group:"Reviewers" help:"Sign this terminal in."`
	Logout   logoutCommand   `cmd:"" group:"Reviewers" help:"Sign it out."`
	Inbox    inboxCommand    `cmd:"" group:"Reviewers" help:"List the drafts that wait for a decision."`
	Show     showCommand     `cmd:"" group:"Reviewers" help:"Show a task and its draft."`
	Approve  approveCommand  `cmd:"" group:"Reviewers" help:"Approve a draft."`
	Reject   rejectCommand   `cmd:"" group:"Reviewers" help:"Reject a draft, or ask for a revision."`
	Override overrideCommand `cmd:"" group:"Reviewers" help:"Approve a draft with edits."`

	Search  searchCommand  `cmd:"" group:"Auditors" help:"Find tasks by words, date, outcome or reviewer."`
	Report  reportCommand  `cmd:"" group:"Auditors" help:"Write a row for each round of review, as CSV or JSON."`
	Log     logCommand     `cmd:"" group:"Auditors" help:"Print a workspace's log."`
	Export  exportCommand  `cmd:"" group:"Auditors" help:"Write a workspace's log to standard output."`
	Import  importCommand  `cmd:"" group:"Auditors" help:"Store an export as a read-only archive."`
	Bundle  bundleCommand  `cmd:"" group:"Auditors" help:"Write the evidence for one approval to standard output."`
	Monitor monitorCommand `cmd:"" group:"Auditors" help:"Watch a log for a fork, a cut or an edit. Exits 1 on one."`
	Verify  struct {
		Bundle   verifyBundleCommand   `cmd:"" help:"Check the evidence for one approval."`
		Log      verifyLogCommand      `cmd:"" help:"Check an exported log."`
		Approval verifyApprovalCommand `cmd:"" help:"Check the approval that a TRACE record cites."`
		Receipts verifyReceiptsCommand `cmd:"" help:"Check Acta decision receipts."`
	} `cmd:"" group:"Auditors" help:"Check evidence. Exits 0 if it holds, 1 if it fails, 2 if it cannot tell."`
	Key keyCommand `cmd:"" group:"Keys" help:"Make signing keys."`

	Version     versionCommand   `cmd:"" help:"Print chapd's version."`
	VersionFlag kong.VersionFlag `name:"version" env:"-" help:"Print chapd's version."`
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

// mistake returns the error for a command line that cannot work.
func mistake(format string, args ...any) error {
	return exitError{exitUnknown, fmt.Errorf(format, args...)}
}

// undecided gives exitUnknown to an error that has no status, since a fault must not read as a verdict.
func undecided(err error) error {
	if _, hasStatus := errors.AsType[exitError](err); err == nil || hasStatus {
		return err
	}
	return exitError{exitUnknown, err}
}

func main() {
	err := run(os.Args[1:])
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

// untilSignal makes the context of a command that asks for one, in order to end
// tidily. Any other command dies of the signal, even while it waits for input.
func untilSignal() context.Context {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	return ctx
}

// flagType reads the flags of one type, and says how to write a value that it cannot read.
func flagType[T any](parse func(string) (T, error), form string) kong.Option {
	decode := func(ctx *kong.DecodeContext, target reflect.Value) error {
		var text string
		if err := ctx.Scan.PopValueInto("value", &text); err != nil {
			return err
		}
		value, err := parse(text)
		if err != nil {
			return fmt.Errorf("%q is not %s", text, form)
		}
		target.Set(reflect.ValueOf(value))
		return nil
	}
	return kong.TypeMapper(reflect.TypeFor[T](), kong.MapperFunc(decode))
}

func parseTime(text string) (*time.Time, error) {
	at, err := time.Parse(time.RFC3339, text)
	return &at, err
}

func run(args []string) error {
	parser := kong.Must(&commands{},
		kong.Name("chapd"),
		kong.Description("An audit log for human approval of AI agents' work."),
		kong.DefaultEnvars("CHAPD"),
		kong.Vars{"version": versionLine()},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		flagType(time.ParseDuration, "a duration in hours, minutes or seconds, such as 720h or 1m30s"),
		flagType(parseTime, "an RFC 3339 time, such as 2026-01-31T09:00:00Z"),
		kong.BindSingletonProvider(untilSignal))
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if err != nil {
		return mistake("%w (see --help)", err)
	}
	if err := useLogin(command); err != nil {
		return err
	}
	return command.Run()
}

type versionCommand struct{}

func (versionCommand) Run() error { return say(versionLine()) }

func versionLine() string { return "chapd " + version.String() }
