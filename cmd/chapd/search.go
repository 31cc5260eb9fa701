package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/chapd/chapd/cmd/chapd/internal/render"
	"github.com/chapd/chapd/internal/dates"
	"github.com/chapd/chapd/rpc/client"
)

// searchFlags select rounds of review. None is read from the environment, where it would narrow a search unseen.
type searchFlags struct {
	Words []string `arg:"" optional:"" help:"Only tasks with each of these words in their input, drafts or comments."`
	clientFlags
	Since     string `env:"-" placeholder:"DATE" help:"From this time on: 2026-07-01, 1 July 2026, 2026-Q3, 30d."`
	Until     string `env:"-" placeholder:"DATE" help:"Up to this time, or to the end of this day, month or quarter."`
	Kind      string `env:"-" help:"Only tasks of this kind."`
	Outcome   string `env:"-" help:"Only rounds with this outcome, such as approved, edited, rejected or expired."`
	DecidedBy string `env:"-" placeholder:"URI" help:"Only rounds in which this reviewer voted."`
	Agent     string `env:"-" placeholder:"URI" help:"Only drafts that this participant submitted."`
}

// search reads dates in this machine's time zone.
func (f *searchFlags) search(ctx context.Context) (*client.Client, client.Search, error) {
	since, until, err := dates.Range(f.Since, f.Until, time.Now())
	if err != nil {
		return nil, client.Search{}, mistake("--%w", err)
	}
	reader, err := f.reader(ctx)
	return reader, client.Search{
		Words: strings.Join(f.Words, " "), Kind: f.Kind, Since: since, Until: until,
		Agent: f.Agent, DecidedBy: f.DecidedBy, Outcome: client.Outcome(f.Outcome),
	}, err
}

type searchCommand struct {
	searchFlags
	Limit uint `env:"-" short:"n" placeholder:"N" help:"List only the newest N."`
	IDs   bool `name:"ids" xor:"form" help:"Print only each task's id."`
	JSON  bool `xor:"form" help:"Print each task as a line of JSON."`
}

func (c *searchCommand) Run(ctx context.Context) error {
	if len(c.Words) > 0 && strings.TrimSpace(strings.Join(c.Words, "")) == "" {
		return mistake("the word to search for is empty: leave it out to list every task")
	}
	reader, search, err := c.search(ctx)
	if err != nil {
		return err
	}
	page, listed := render.New(os.Stdout), uint(0)
	for task, err := range reader.Search(ctx, search) {
		switch {
		case err != nil:
		case listed == c.Limit && c.Limit > 0:
			tell("More tasks match beyond these %d.", listed)
			return nil
		case c.IDs:
			err = say(task.TaskID)
		case c.JSON:
			err = printJSON(&task)
		default:
			err = page.Found(&task)
		}
		if err != nil {
			return err
		}
		listed++
	}
	if listed == 0 {
		tell("No task matches.")
	} else if !c.IDs && !c.JSON {
		tell("%d found. Read one with: chapd show TASK", listed)
	}
	return nil
}

type reportCommand struct {
	searchFlags
	Where  string   `env:"-" placeholder:"CEDAR" help:"Only rounds for which this holds: context.draft.amount > 500."`
	Fields []string `aliases:"field" placeholder:"PATH" help:"Add columns from the draft: amount,to.name,input.order."`
	Format string   `enum:"csv,json" default:"csv" help:"csv or json."`
}

// reportOpenings tell a report from a proxy's sign-in page.
var reportOpenings = map[string]string{"csv": "\uFEFFtask_id,", "json": "[\n"}

func (c *reportCommand) Run(ctx context.Context) error {
	reader, search, err := c.search(ctx)
	if err != nil {
		return err
	}
	options := client.ReportOptions{Format: c.Format, Where: c.Where, Fields: c.Fields}
	body, err := reader.RoundsReport(ctx, search, options)
	if err != nil {
		return err
	}
	defer body.Close()
	report, opening := bufio.NewReader(body), reportOpenings[c.Format]
	if start, _ := report.Peek(len(opening)); string(start) != opening {
		return fmt.Errorf("%s did not answer with a report: is it a chapd server?", reader.Server)
	}
	if isTerminal(os.Stdout) {
		_, _ = report.Discard(strings.IndexAny(opening, "t[")) // the byte order mark is for spreadsheets
	}
	if err := printStream(report); err != nil {
		return fmt.Errorf("the report is incomplete: %w", err)
	}
	return nil
}
