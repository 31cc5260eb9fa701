package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/chapd/chapd/cmd/chapd/internal/render"
	"github.com/chapd/chapd/coordinator/rules/patch"
	"github.com/chapd/chapd/internal/textfile"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/number"
)

type overrideCommand struct {
	decideFlags
	File string `arg:"" optional:"" help:"The whole edited draft, in JSON, or - for standard input."`
}

func (*overrideCommand) Help() string {
	return "chapd show --draft prints the draft to edit. Without a file, $VISUAL or $EDITOR opens it."
}

var (
	errUnedited = errors.New("the draft is unchanged, so nothing was decided: to accept it as it is, use chapd approve")
	errNoReason = mistake("an override needs a reason: give --reason")
)

func (c *overrideCommand) Run() error {
	ctx := context.Background()
	if c.File == "" {
		ctx = untilSignal() // there will be edits to keep
	}
	d, err := c.begin(ctx)
	if err != nil {
		return err
	}
	if round := d.task.Review; round.Needed > 1 {
		return fmt.Errorf("rule %q needs another approver, and an override is one person's: "+
			"ask for the change with chapd reject --revise", round.Rule)
	}
	if c.Reason == "" && !d.interactive() {
		return errNoReason
	}
	if c.File == "" {
		return d.overrideInEditor(ctx)
	}
	if !d.seen {
		if err := d.show(); err != nil {
			return err
		}
	}
	return d.override(ctx, c.File)
}

func (d *decision) overrideInEditor(ctx context.Context) error {
	editor := cmp.Or(os.Getenv("VISUAL"), os.Getenv("EDITOR"))
	if editor == "" {
		return mistake("set VISUAL or EDITOR, or name a file that holds the edited draft (see: chapd show --draft)")
	}
	text, err := d.task.editable()
	if err != nil {
		return err
	}
	file, err := os.CreateTemp("", "chapd-draft-*.json")
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err = cmp.Or(err, file.Close()); err == nil {
		d.task.remember()
		err = runEditor(editor, file.Name())
	}
	if err == nil {
		err = d.override(ctx, file.Name())
	}
	if saved, _ := os.ReadFile(file.Name()); err != nil && string(saved) != text {
		tell("Your edits are kept. To send them: chapd override %s %s", d.Task, file.Name())
	} else {
		_ = os.Remove(file.Name())
	}
	return err
}

// runEditor goes through the shell, as git does, since the setting may hold
// arguments. An interrupt is the editor's to handle.
func runEditor(editor, file string) error {
	command := exec.Command("sh", "-c", editor+` "$1"`, "sh", file)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stderr, os.Stderr
	if err := command.Run(); err != nil {
		return fmt.Errorf("editor %q: %w", editor, err)
	}
	return nil
}

func (d *decision) override(ctx context.Context, file string) error {
	text, err := textfile.Read(file, maxDraftFile)
	if err != nil {
		return err
	}
	edited, err := number.Wrap(text)
	if errors.Is(err, number.ErrReserved) {
		edited, err = log.Canonical(text) // the draft as it was logged, wrappers and all
	}
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	if bytes.Equal(edited, d.task.Artefact) {
		return errUnedited
	}
	params := d.params()
	if params.Diff, err = patch.Diff(d.task.Artefact, edited); err != nil {
		return err
	}
	if err := render.New(d.display()).Difference(d.task.Artefact, edited); err != nil {
		return err
	}
	fmt.Fprintln(d.display())
	if params.Comment, params.Rationale = "", d.Reason; d.Reason == "" {
		if params.Rationale = askReviewer(ctx, "Reason: "); params.Rationale == "" {
			return errNoReason
		}
	}
	if err := d.confirm(ctx, "Approve the draft with these changes?"); err != nil {
		return err
	}
	return d.send(ctx, "decide.override", params, "Approved with edits")
}
