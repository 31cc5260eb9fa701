package store

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/testkit/pgtest"
)

func TestRenewTokens(t *testing.T) {
	must := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx := t.Context()
	s, err := Open(ctx, pgtest.URL(t), Options{})
	must(nil, err)
	defer s.Close()
	lookups := 0
	guard := func(context.Context, string) error {
		lookups++
		return nil
	}
	var tokens []chap.Token
	for i := range fewTokens + 1 {
		workspace := fmt.Sprint("w", i)
		must(exec(ctx, s.shard(workspace), `INSERT INTO workspaces (workspace, batch, size, arrived, link, edge, settings)
			VALUES ($1, 1, 1, now(), '', '', '{}')`, workspace))
		token, err := s.IssueToken(ctx, workspace, chap.Token{Participant: "agent:bot"})
		must(nil, err)
		must(s.CheckToken(ctx, token.Secret, guard))
		tokens = append(tokens, token)
	}
	// Another server revokes one, and all go stale.
	must(exec(ctx, s.shard("w1"), `UPDATE tokens SET revoked = now() WHERE workspace = 'w1'`))
	for _, cached := range s.tokens.grants.Values() {
		cached.read, cached.used = time.Now().Add(-TokenFreshness), time.Now()
	}
	must(nil, s.RenewTokens(ctx, func(workspace string, _ Head) bool { return workspace != "w2" }))

	lookups = 0
	for i, token := range tokens {
		if _, err := s.CheckToken(ctx, token.Secret, guard); errors.Is(err, ErrUnknownToken) != (i == 1) {
			t.Errorf("token %d: %v", i, err)
		}
	}
	if lookups != 1 {
		t.Errorf("%d tokens were looked up, want only that of the doubtful workspace", lookups)
	}
}
