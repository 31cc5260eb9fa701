package main

import (
	"context"
	"fmt"
	"os"

	"github.com/chapd/chapd/chap"
)

type showCommand struct {
	Task string `arg:"" help:"The task's id."`
	clientFlags
	Draft bool `help:"Print only the draft, as JSON to edit for chapd override."`
	JSON  bool `help:"Print the task as JSON, with its digest and TRACE reference."`
}

func (c *showCommand) Run(ctx context.Context) error {
	task, err := c.openTask(ctx, c.Task, c.reader)
	if err != nil {
		return err
	}
	// This comes first, since a pager that quits ends the program. A withdrawn or
	// paused draft counts too: another may take its place.
	if task.Review != nil && task.State != chap.StateCompleted {
		task.remember()
	}
	switch {
	case c.Draft && task.Review == nil:
		return fmt.Errorf("task %s has no draft", c.Task)
	case c.Draft:
		text, err := task.editable()
		if err == nil {
			_, err = fmt.Print(text)
		}
		return err
	case c.JSON:
		return printJSON(task)
	}
	return task.print(os.Stdout)
}
