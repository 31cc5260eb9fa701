package store

import (
	"context"
	"crypto/rand"
	"log/slog"

	"github.com/jackc/pgx/v5"

	"github.com/chapd/chapd/internal/errs"
)

// NewSetupCode returns a code with which to start the first workspace. Once there
// is a workspace it returns "", and ends the codes that were never used.
func (s *Store) NewSetupCode(ctx context.Context) (string, error) {
	workspaces, err := collectAll(ctx, s, pgx.RowTo[string], `SELECT workspace FROM workspaces LIMIT 1`)
	if err != nil {
		return "", err
	}
	if len(workspaces) > 0 {
		return "", s.home.execDurably(ctx, `DELETE FROM setup_codes`)
	}
	code := rand.Text()
	return code, s.home.execDurably(ctx, `INSERT INTO setup_codes VALUES ($1)`, hashOf(code))
}

// UseSetupCode spends a code, with those of other starts and servers, and calls
// use. If that fails, the code is good again.
func (s *Store) UseSetupCode(ctx context.Context, code string, use func() error) error {
	var spent [][]byte
	err := s.home.commit(ctx, func(tx pgx.Tx) (err error) {
		const sql = `DELETE FROM setup_codes WHERE EXISTS (SELECT FROM setup_codes WHERE hash = $1) RETURNING hash`
		spent, err = collect(ctx, tx, pgx.RowTo[[]byte], sql, hashOf(code))
		return err
	})
	if err != nil {
		return err
	}
	if len(spent) == 0 {
		return errs.New(errs.Forbidden, "this link is wrong, or has been used: sign in with a token, "+
			"or start a workspace with chapd init on the server's machine")
	}
	if err = use(); err == nil {
		return nil
	}
	ctx, cancel := s.WithDeadline(context.WithoutCancel(ctx))
	defer cancel()
	if _, lost := exec(ctx, s.home, `INSERT INTO setup_codes SELECT unnest($1::bytea[])`, spent); lost != nil {
		slog.Warn("the first-start link is spent, and made no workspace: use chapd init", "error", lost)
	}
	return err
}
