package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/internal/textfile"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/number"
	"github.com/chapd/chapd/rpc/client"
)

// exitRevise answers a request for a revision. A rejection is exitFailed.
const exitRevise = 3

// reviewFlags say who must approve what is submitted.
type reviewFlags struct {
	Reviewer []string `placeholder:"URI" help:"Who may decide; repeatable. Default: the policy, or else every person."`
	Rule     string   `placeholder:"RULE" help:"any_one_approves, all_approve or quorum:N. Default: the workspace's."`
}

type submitCommand struct {
	File string `arg:"" optional:"" help:"The draft, in JSON. Default: standard input."`
	clientFlags
	Text  bool   `help:"Take the file as text, not JSON, and print what is approved as text."`
	Kind  string `default:"draft" help:"The sort of work, such as refund."`
	Input string `placeholder:"JSON|FILE" help:"What the work was done from, shown beside the draft."`
	reviewFlags
	Deadline string        `placeholder:"TIME" help:"Take no approval after this: 2h, say, or an RFC 3339 time."`
	Revises  string        `placeholder:"TASK" help:"Submit the revision that a reviewer of this task asked for."`
	Wait     bool          `help:"Wait for the decision, and print the approved content."`
	Timeout  time.Duration `placeholder:"DURATION" help:"Like --wait, but withdraw the draft after this long."`
	JSON     bool          `help:"Print the result as JSON, with its TRACE reference."`
}

func (*submitCommand) Help() string {
	return "Prints the task's id. With --wait it prints the approved content instead, " +
		"and exits 0 if the draft was approved, " +
		"1 if it was rejected, 3 if a revision was asked for, and 2 on an error or if nobody decided."
}

func (c *submitCommand) Run() error { return undecided(c.submit()) }

func (c *submitCommand) submit() error {
	agent, err := c.participant(context.Background())
	if err != nil {
		return err
	}
	draft, err := c.draft()
	if err != nil {
		return err
	}
	ctx := untilSignal() // from here on there may be a draft to withdraw
	id, err := agent.Submit(ctx, draft)
	switch {
	case err != nil:
		return err
	case c.Wait || c.Timeout > 0:
		return c.await(ctx, agent, draft, id)
	case c.JSON:
		return printJSON(client.Report{TaskID: id, Outcome: client.Pending, Link: agent.DeskLink(id)})
	}
	return say(id)
}

func (c *submitCommand) draft() (draft client.Draft, err error) {
	draft = client.Draft{Kind: c.Kind, Reviewers: c.Reviewer, Rule: chap.Rule(c.Rule), Revises: c.Revises}
	switch {
	case c.Timeout < 0:
		return draft, errors.New("--timeout is negative")
	case c.File == "" && isTerminal(os.Stdin):
		return draft, errors.New("name the file that holds the draft, or - to type it")
	}
	if draft.Deadline, err = parseDeadline(c.Deadline); err != nil {
		return draft, err
	}
	if draft.Content, err = c.content(); err != nil || c.Input == "" {
		return draft, err
	}
	input, err := readJSONOrFile(c.Input)
	if err == nil {
		input, err = number.Wrap(input)
	}
	if err != nil {
		return draft, fmt.Errorf("--input: %w", err)
	}
	draft.Input = jsontext.Value(input)
	return draft, nil
}

func (c *submitCommand) content() (jsontext.Value, error) {
	text, err := textfile.Read(cmp.Or(c.File, "-"), maxDraftFile)
	switch {
	case err != nil:
		return nil, err
	case len(text) == 0:
		return nil, errors.New("the draft is empty")
	}
	kind := jsontext.Value(text).Kind()
	if c.Text {
		text, err = jsontext.AppendQuote(nil, text)
	} else {
		text, err = number.Wrap(text)
	}
	if errors.Is(err, log.ErrSyntax) && kind != '{' {
		err = fmt.Errorf("%w (a draft of plain text needs --text)", err)
	}
	if err != nil {
		return nil, fmt.Errorf("the draft: %w", err)
	}
	return text, nil
}

func parseDeadline(text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	deadline, err := time.Parse(time.RFC3339, text)
	if span, failure := time.ParseDuration(text); failure == nil {
		deadline, err = time.Now().Add(span).UTC().Truncate(time.Millisecond), nil
	}
	if err != nil || !deadline.After(time.Now()) {
		return deadline, fmt.Errorf("--deadline %q must lie ahead, "+
			"as a duration such as 2h or a time such as 2030-01-31T17:00:00Z", text)
	}
	return deadline, nil
}

func (c *submitCommand) await(ctx context.Context, agent *client.Client, draft client.Draft, id string) error {
	tell("Task %s waits for a decision: %s", id, agent.DeskLink(id))
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, c.Timeout,
			fmt.Errorf("timed out after %s with no decision", c.Timeout))
		defer cancel()
	}
	approval, err := agent.Await(ctx, draft, id)
	report := agent.Report(id, approval, err)
	if c.JSON {
		if err := printJSON(report); err != nil {
			return err
		}
	}
	switch {
	case report.Outcome == client.Rejected:
		return exitError{exitFailed, err}
	case report.Outcome == client.RevisionRequested:
		return exitError{exitRevise, fmt.Errorf("%w\nSubmit the next draft with --revises %s", err, id)}
	case err != nil || c.JSON:
		return err
	}
	if approval.Edited {
		tell("A reviewer edited the draft.")
	}
	tell("Approved by %s: %s/%s", strings.Join(approval.Approvers, ", "),
		approval.Reference.Resolver, approval.Reference.ID)
	return c.printApproved(report.Content)
}

func (c *submitCommand) printApproved(content jsontext.Value) error {
	if !c.Text || content.Kind() != '"' {
		return printJSON(content)
	}
	return printText(rawjson.String(content))
}
