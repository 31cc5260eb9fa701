package main

import (
	"bufio"
	"context"
	"fmt"
	"os"

	"github.com/chapd/chapd/cmd/chapd/internal/progress"
)

const exportOpening = `{"format":"`

type exportCommand struct {
	clientFlags
}

func (c *exportCommand) Run(ctx context.Context) error {
	reader, err := c.reader(ctx)
	if err != nil {
		return err
	}
	body, err := reader.Export(ctx)
	if err != nil {
		return fmt.Errorf("nothing was exported: %w", err)
	}
	defer body.Close()
	if !isTerminal(os.Stdout) {
		body = progress.Reader(body, 0, "Exporting")
		defer body.Close()
	}
	// A proxy's sign-in page must not pass for a backup.
	export := bufio.NewReader(body)
	if start, _ := export.Peek(len(exportOpening)); string(start) != exportOpening {
		return fmt.Errorf("%s did not answer with an export: is it a chapd server?", reader.Server)
	}
	if err := printStream(export); err != nil {
		return fmt.Errorf("the export is incomplete: %w", err)
	}
	return nil
}
