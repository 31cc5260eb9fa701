package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/chapd/chapd/cmd/chapd/internal/progress"
	"github.com/chapd/chapd/evidence"
	"github.com/chapd/chapd/evidence/audit"
	"github.com/chapd/chapd/internal/textfile"
	"github.com/chapd/chapd/log/proof"
)

type verifyLogCommand struct {
	File string `arg:"" help:"An export from chapd or another CHAP coordinator; - is standard input."`
	checkpointFlags
	JSON bool `help:"Print the report as JSON."`
}

func (c *verifyLogCommand) Run() error {
	r, err := c.verify(context.Background())
	if err != nil {
		return undecided(err)
	}
	if c.JSON {
		return exitWith(printJSON(r), r.Outcome)
	}
	title := fmt.Sprintf("workspace %.200q, entries %d (refused calls %d)", r.Workspace, r.Entries, r.Refusals)
	return exitWith(printReport([]string{title}, r.Findings, checkName, nil), r.Outcome)
}

func (c *verifyLogCommand) verify(ctx context.Context) (*audit.Report, error) {
	if err := oneFromStdin(&c.File, c.Checkpoint, c.LogKey); err != nil {
		return nil, err
	}
	anchor, err := c.anchor()
	if err != nil {
		return nil, err
	}
	export, err := progress.Open(c.File, "Checking the log")
	if err != nil {
		return nil, err
	}
	defer export.Close()
	return evidence.VerifyLog(ctx, export, anchor)
}

// checkpointFlags are pointers, so that an unset shell variable is a mistake and
// not a check that was silently left out.
type checkpointFlags struct {
	Checkpoint *string `placeholder:"FILE" help:"A checkpoint saved earlier, which the log must begin with."`
	trustFlags
}

type trustFlags struct {
	LogKey      *string    `placeholder:"KEY" help:"The key that signs checkpoints (from /log-key), or a file that holds it."`
	Witness     []string   `placeholder:"KEY" sep:"none" help:"A witness that must have cosigned: its key, or a file that holds it. May be repeated."`
	Quorum      *int       `placeholder:"K" help:"How many of the witnesses are enough. The default is all."`
	LogKeyUntil *time.Time `placeholder:"TIME" help:"Trust the log key only until this RFC 3339 time. After it, the witnesses must have cosigned before it."`
}

const maxNoteBytes = 1 << 20

// anchor returns nil if none of the flags is given.
func (f *checkpointFlags) anchor() (*audit.Anchor, error) {
	if f.Checkpoint == nil && (f.LogKey != nil || f.Witness != nil || f.Quorum != nil || f.LogKeyUntil != nil) {
		return nil, errors.New("with a whole log, --log-key and --witness check nothing without --checkpoint")
	} else if f.Checkpoint == nil {
		return nil, nil
	}
	trust, err := f.trust()
	if err != nil {
		return nil, err
	}
	signed, err := textfile.Read(*f.Checkpoint, maxNoteBytes)
	if err != nil {
		return nil, fmt.Errorf("--checkpoint: %w", err)
	}
	return &audit.Anchor{Checkpoint: string(signed), Trust: trust}, nil
}

func (f *trustFlags) trust() (trust audit.Trust, err error) {
	if f.LogKey == nil {
		return trust, errors.New("a checkpoint or a proof needs --log-key: the key from the server's /log-key, " +
			"as you saved it")
	}
	if trust.LogKey, err = readNoteKey(*f.LogKey, proof.NewVerifier); err != nil {
		return trust, fmt.Errorf("--log-key: %w", err)
	}
	for _, key := range f.Witness {
		witness, err := readNoteKey(key, proof.ParseWitness)
		if err != nil {
			return trust, fmt.Errorf("--witness: %w", err)
		}
		trust.Witnesses = append(trust.Witnesses, witness)
	}
	if f.Quorum != nil && *f.Quorum < 1 {
		return trust, errors.New("--quorum must be at least 1")
	}
	trust.Quorum, trust.Until = *cmp.Or(f.Quorum, new(0)), *cmp.Or(f.LogKeyUntil, &time.Time{})
	return trust, trust.Validate()
}

// readNoteKey parses a flag's value as a key, or else the file that it names.
func readNoteKey[K any](value string, parse func(string) (K, error)) (K, error) {
	key, notKey := parse(strings.TrimSpace(value))
	if notKey == nil {
		return key, nil
	}
	text, err := textfile.Read(value, maxNoteBytes)
	if err != nil {
		return key, fmt.Errorf("neither a key (%w) nor a file (%w)", notKey, err)
	}
	return parse(strings.TrimSpace(string(text)))
}

func oneFromStdin(files ...*string) error {
	if len(slices.DeleteFunc(files, func(name *string) bool { return name == nil || *name != "-" })) > 1 {
		return errors.New("only one input can be - (standard input)")
	}
	return nil
}

// exitWith gives the status for outcomes that must all hold, unless err says that nothing was decided.
func exitWith(err error, outcomes ...audit.Outcome) error {
	switch {
	case err != nil:
		return undecided(err)
	case slices.Contains(outcomes, audit.Fails):
		return exitError{status: exitFailed}
	case slices.ContainsFunc(outcomes, func(o audit.Outcome) bool { return o != audit.Holds }):
		return exitError{status: exitUnknown}
	}
	return nil
}

var outcomeWords = map[audit.Outcome]string{
	audit.Holds: "holds", audit.Fails: "FAILS", audit.CannotTell: "CANNOT TELL", audit.Skipped: "skipped",
}

func checkName(c audit.Check) string { return c.Name }

// printReport opens with the cause, unless the evidence holds, and then with the lines of title.
func printReport(title []string, f audit.Findings, label func(audit.Check) string, votes []evidence.Vote) error {
	if f.Outcome != audit.Holds {
		title = slices.Insert(title, 0, f.Cause())
	}
	lines := append([]string{outcomeWords[f.Outcome] + ": " + title[0]}, title[1:]...)
	for _, c := range f.Checks {
		lines = append(lines, fmt.Sprintf("  %-12s %-11s  %s", label(c), outcomeWords[c.Outcome], c.Detail))
	}
	list := func(heading string, items []string) {
		if len(items) > 0 {
			lines = append(lines, heading+":")
		}
		for _, item := range items {
			lines = append(lines, "  - "+item)
		}
	}
	var told []string
	for _, vote := range votes {
		told = append(told, vote.String())
	}
	list("Votes that count", told)
	list("Note", f.Notes)
	if f.Outcome != audit.Fails {
		list("Not established", f.NotEstablished)
	}
	return say(lines...)
}
