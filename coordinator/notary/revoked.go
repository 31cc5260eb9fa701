package notary

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/durable"
)

// RevokeInArchive ends a token of an archive. Its log cannot grow, so the data folder remembers that.
func (n *Notary) RevokeInArchive(ctx context.Context, workspace, id string) error {
	err := durable.WriteNew(filepath.Join(n.dataDir, revokedFolder, id+"."+workspace), nil)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return n.store.RevokeToken(ctx, workspace, id)
}

// revokeAgain ends the tokens of archives that a restore has brought back.
func (n *Notary) revokeAgain(ctx context.Context) error {
	files, err := os.ReadDir(filepath.Join(n.dataDir, revokedFolder))
	if err != nil {
		return err
	}
	for _, file := range files {
		id, workspace, _ := strings.Cut(file.Name(), ".")
		if id == "" { // a file that is being written
			continue
		}
		token, err := n.store.Token(ctx, workspace, id)
		if err == nil && token.Revoked.IsZero() {
			err = n.store.RevokeToken(ctx, workspace, id)
		}
		if err != nil && !errors.Is(err, store.ErrUnknownToken) {
			return fmt.Errorf("ending revoked tokens: %w", err)
		}
	}
	return nil
}
