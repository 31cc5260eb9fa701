package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/cmd/chapd/internal/plain"
	"github.com/chapd/chapd/cmd/chapd/internal/render"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/rpc/client"
)

// decideFlags are what approve, reject and override share.
type decideFlags struct {
	Task string `arg:"" help:"The task's id."`
	clientFlags
	Reason string    `short:"m" aliases:"comment,rationale" placeholder:"TEXT" help:"Why, for the log and the agent."`
	Tag    []string  `placeholder:"TAG" help:"Label the decision."`
	Digest *log.Hash `placeholder:"sha256:…" help:"Decide only the draft with this digest, and ask nothing."`
	JSON   bool      `help:"Print the result as JSON, with its TRACE reference."`
}

type approveCommand struct{ decideFlags }

func (c *approveCommand) Run(ctx context.Context) error {
	d, err := c.begin(ctx)
	if err != nil {
		return err
	}
	if err := d.present(ctx, "Approve this draft?"); err != nil {
		return err
	}
	return d.send(ctx, "decide.approve", d.params(), "Approved")
}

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

// A decision is one that a reviewer is about to make.
type decision struct {
	*decideFlags
	task *shownTask
	// seen is set if the reviewer is known to have read this very draft.
	seen bool
}

type decideParams struct {
	TaskID          string         `json:"task_id"`
	Digest          log.Hash       `json:"approved_artefact_digest,omitzero"`
	Comment         string         `json:"comment,omitzero"`
	Tags            []string       `json:"tags,omitempty"`
	RequestRevision bool           `json:"request_revision,omitzero"`
	Rationale       string         `json:"rationale,omitzero"`
	Diff            jsontext.Value `json:"diff,omitzero"`
}

// begin fetches the draft, and fails unless it is the reviewer's to decide and
// is the one that they last saw.
func (f *decideFlags) begin(ctx context.Context) (*decision, error) {
	task, err := f.openTask(ctx, f.Task, f.participant)
	if err != nil {
		return nil, err
	}
	if err := checkUnderReview(task); err != nil {
		return nil, err
	}
	// The server judges who may decide. This keeps a slip in --as from joining the workspace first.
	reviewer, to := task.client.As, task.Review.RequestedTo
	if !slices.Contains(to, reviewer) && !slices.ContainsFunc(to, chap.IsScope) {
		return nil, fmt.Errorf("%s is not among this draft's reviewers: %q", reviewer, to)
	}
	d := &decision{decideFlags: f, task: task}
	return d, d.checkSeen()
}

// checkSeen fails if the draft is not the one that the reviewer saw, or if they
// saw none and cannot be asked about this one.
func (d *decision) checkSeen() error {
	seen := d.task.lastShown()
	if d.Digest != nil {
		seen = d.Digest.String()
	}
	d.seen = seen == d.task.Digest.String()
	switch {
	case d.seen:
		return nil
	case seen != "":
		return fmt.Errorf("the draft has changed: its digest is not the one that you saw, so nothing was decided. "+
			"Read it again: chapd show %s", d.Task)
	case !d.interactive():
		return fmt.Errorf("there is no telling which draft you mean, so nothing was decided: "+
			"give --digest, or read it first with chapd show %s", d.Task)
	}
	return nil
}

func checkUnderReview(task *shownTask) error {
	if task.State == chap.StateReviewRequested && task.Review != nil {
		return nil
	}
	standing := fmt.Sprintf("the task is %s, not under review", render.Words(task.State))
	if task.Review != nil {
		standing += "; outcome: " + render.Outcome(&task.Review.RoundView)
	}
	return errors.New(plain.Line(standing))
}

// interactive reports whether there is a person to ask, who has not answered
// beforehand with --digest.
func (d *decision) interactive() bool { return d.Digest == nil && isTerminal(os.Stdin) }

// display returns where the reviewer reads what is being decided.
func (d *decision) display() *os.File {
	if d.JSON || d.interactive() {
		return os.Stderr
	}
	return os.Stdout
}

// present prints the draft, and has a person confirm one that is new to them.
func (d *decision) present(ctx context.Context, question string) error {
	if d.Digest != nil {
		return nil
	}
	if err := d.show(); err != nil || d.seen {
		return err
	}
	return d.confirm(ctx, question)
}

func (d *decision) show() error {
	defer fmt.Fprintln(d.display())
	return d.task.print(d.display())
}

func (d *decision) confirm(ctx context.Context, question string) error {
	if !d.interactive() {
		return nil
	}
	if answer := strings.ToLower(askReviewer(ctx, question+" [y/N] ")); answer != "y" && answer != "yes" {
		return errors.New("nothing was decided")
	}
	return nil
}

// askReviewer returns a line from the terminal, or "" if none comes.
func askReviewer(ctx context.Context, question string) string {
	fmt.Fprint(os.Stderr, question)
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // a terminal gives a line a read, so nothing is lost
		answer <- strings.TrimSpace(line)
	}()
	select {
	case line := <-answer:
		return line
	case <-ctx.Done():
		fmt.Fprintln(os.Stderr)
		return ""
	}
}

func (d *decision) params() decideParams {
	return decideParams{TaskID: d.Task, Digest: d.task.Digest, Comment: d.Reason, Tags: d.Tag}
}

// send logs the decision, and prints the result: done, if the round is over.
func (d *decision) send(ctx context.Context, method string, params decideParams, done string) error {
	if _, err := d.task.client.Join(ctx); err != nil {
		return err
	}
	var result struct {
		TaskID     string           `json:"task_id"`
		Digest     log.Hash         `json:"digest"`
		State      string           `json:"state"`
		WaitingFor []string         `json:"waiting_for,omitempty"`
		Applied    jsontext.Value   `json:"applied,omitzero"`
		Review     *chap.Authorised `json:"review,omitzero"`
		Reference  log.Reference    `json:"reference"`
	}
	if err := d.task.client.Write(ctx, method, params, &result); err != nil {
		if client.Refused(err, chap.CodeNotReviewable) {
			if task, failure := fetchShownTask(ctx, d.task.client, d.Task); failure == nil {
				return cmp.Or(checkUnderReview(task), err)
			}
		}
		return err
	}
	d.task.forget()
	result.TaskID, result.Digest = d.Task, d.task.Digest
	if result.State == chap.StateReviewRequested {
		result.WaitingFor = d.waitingFor(ctx)
		done = "Approved, and still waiting for " + cmp.Or(strings.Join(result.WaitingFor, ", "), "other reviewers")
	}
	if d.JSON {
		return printJSON(result)
	}
	return say(done+": "+d.Task, "Logged at "+result.Reference.Resolver+"/"+result.Reference.ID)
}

// waitingFor returns nil if it cannot tell: the decision is logged, and must not read as failed.
func (d *decision) waitingFor(ctx context.Context) []string {
	task, err := d.task.client.Task(ctx, d.Task)
	if err != nil || task.Review == nil {
		return nil
	}
	return task.Review.WaitingFor
}
