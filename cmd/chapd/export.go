package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"golang.org/x/term"

	"bufio"
	"github.com/chapd/chapd/internal/plain"
	"github.com/chapd/chapd/internal/progress"
)

type exportCommand struct {
	clientFlags
}

func (c *exportCommand) Run(ctx context.Context) error {
	reader, err := c.reader(ctx)
	if err != nil {
		return err
	}
	export, err := reader.Export(ctx)
	if err != nil {
		return err
	}
	defer export.Close()
	if term.IsTerminal(int(os.Stdout.Fd())) {
		err = showLines(export)
	} else {
		metered := progress.Reader(export, 0, "exporting")
		defer metered.Close()
		_, err = io.Copy(os.Stdout, metered)
	}
	if err != nil {
		return fmt.Errorf("the export is incomplete: %w", err)
	}
	return nil
}

func showLines(text io.Reader) error {
	lines := bufio.NewScanner(text)
	lines.Buffer(nil, 64<<20)
	for lines.Scan() {
		fmt.Println(plain.Line(lines.Text()))
	}
	return lines.Err()
}
