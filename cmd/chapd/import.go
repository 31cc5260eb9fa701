package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/chapd/chapd/cmd/chapd/internal/progress"
	"github.com/chapd/chapd/log"
)

type importCommand struct {
	File string `arg:"" help:"An export from any CHAP coordinator, or - for standard input."`
	JSON bool   `help:"Print the archive's descriptor."`
	clientFlags
}

func (c *importCommand) Run() error {
	ctx := context.Background()
	admin, err := c.client(ctx)
	if err != nil {
		return err
	}
	file, err := progress.Open(c.File, "Importing")
	if err != nil {
		return err
	}
	defer file.Close()
	var start bytes.Buffer
	named, err := workspaceOf(io.TeeReader(file, &start))
	if err != nil {
		return fmt.Errorf("%s: %w", c.File, err)
	}
	// An archive keeps its own id, whatever CHAPD_WORKSPACE says: the entries name it.
	if admin.Workspace = cmp.Or(named, admin.Workspace); admin.Workspace == "" {
		return mistake("the export does not say which workspace it is of: give --workspace")
	}
	archive, err := admin.Import(ctx, io.MultiReader(&start, file))
	if err != nil {
		return err
	}
	if c.JSON {
		return printJSON(archive)
	}
	return say(fmt.Sprintf("Imported %d entries as the read-only archive %s", archive.AuditCount, archive.Resolver))
}

// workspaceOf reads no further than an export's first entries, since its header may come last.
func workspaceOf(export io.Reader) (workspace string, _ error) {
	enough, read := errors.New("enough"), 0
	header, err := log.ReadExport(export, func(e log.Entry) error {
		if workspace, read = e.StringParam("workspace"), read+1; workspace != "" || read == 2 {
			return enough
		}
		return nil
	})
	if errors.Is(err, enough) {
		err = nil
	}
	return cmp.Or(header.Workspace, workspace), err
}
