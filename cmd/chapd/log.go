package main

import (
	"cmp"
	"context"
	"iter"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/cmd/chapd/internal/render"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/rpc/client"
)

type logCommand struct {
	clientFlags
	Method string `help:"Only calls of this method, such as decide.approve."`
	From   string `placeholder:"URI" help:"Only this participant's calls."`
	Task   string `placeholder:"ID" help:"Only this task's entries."`
	Last   *uint  `short:"n" placeholder:"N" help:"Start with the last N entries, not the first."`
	Follow bool   `short:"f" help:"Go on printing entries as they are logged."`
	JSON   bool   `help:"Print each entry whole, as a line of JSON. A decision has its TRACE reference."`
}

func (c *logCommand) Run(ctx context.Context) error {
	reader, err := c.reader(ctx)
	if err != nil {
		return err
	}
	workspace, err := c.describe(ctx, reader)
	if err != nil {
		return err
	}
	page := render.New(os.Stdout)
	for entry, err := range c.entries(ctx, reader, workspace.AuditCount) {
		switch {
		case err != nil && c.Follow && ctx.Err() != nil:
			return nil // an interrupt is how following ends
		case err != nil:
		case c.JSON:
			err = printEntryJSON(entry, workspace.Resolver)
		default:
			err = page.Entry(entry, taskOfEntry(entry))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// describe waits for a server that is down or busy, if the log is to be followed.
func (c *logCommand) describe(ctx context.Context, reader *client.Client) (workspace *chap.Descriptor, _ error) {
	if !c.Follow {
		return reader.Describe(ctx)
	}
	var failure error
	var waiting sync.Once
	err := client.Retry(ctx, func(ctx context.Context) error {
		if failure != nil {
			waiting.Do(func() { tell("Waiting for the server: %v", failure) })
		}
		workspace, failure = reader.Describe(ctx)
		return failure
	})
	return workspace, err
}

// entries yields what matches below head from the list, and from head on from
// the stream, so that none is missed or repeated.
func (c *logCommand) entries(ctx context.Context, reader *client.Client, head int64) iter.Seq2[log.Entry, error] {
	return func(yield func(log.Entry, error) bool) {
		var last []log.Entry
		filter := client.EntryFilter{Method: c.Method, From: c.From, TaskID: c.Task, NewestFirst: c.Last != nil}
		for entry, err := range reader.Entries(ctx, filter) {
			if err != nil {
				yield(entry, err)
				return
			}
			if (c.Last == nil && entry.Seq >= head) || (c.Last != nil && uint(len(last)) == *c.Last) {
				break
			}
			if c.Last == nil && !yield(entry, nil) {
				return
			}
			if c.Last != nil && entry.Seq < head {
				last = append(last, entry)
			}
		}
		for _, entry := range slices.Backward(last) {
			if !yield(entry, nil) {
				return
			}
		}
		if !c.Follow {
			return
		}
		for entry, err := range reader.Follow(ctx, head) {
			matches := false
			if err == nil {
				matches, err = c.matches(ctx, reader, entry)
			}
			if (matches || err != nil) && !yield(entry, err) {
				return
			}
		}
	}
}

func (c *logCommand) matches(ctx context.Context, reader *client.Client, e log.Entry) (bool, error) {
	switch task := taskOfEntry(e); {
	case c.Method != "" && c.Method != e.Method(), c.From != "" && c.From != e.From():
		return false, nil
	case c.Task == "" || task != "":
		return c.Task == "" || c.Task == task, nil
	}
	// An entry can belong to a task that it does not name, as a whisper's answer does.
	for listed, err := range reader.Entries(ctx, client.EntryFilter{TaskID: c.Task, NewestFirst: true}) {
		if err != nil || listed.Seq <= e.Seq {
			return listed.Seq == e.Seq, err
		}
	}
	return false, nil
}

func taskOfEntry(e log.Entry) string {
	return cmp.Or(e.StringParam("task_id"), e.StringResult("task_id"))
}

func printEntryJSON(e log.Entry, resolver string) error {
	line := e.AppendJSON(nil)
	if strings.HasPrefix(e.Method(), "decide.") && !e.Refused() {
		reference, err := json.Marshal(e.Reference(resolver))
		if err != nil {
			return err
		}
		line = rawjson.With(line, "reference", reference)
	}
	return printJSON(jsontext.Value(line))
}
