package store

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/internal/testkit/pgtest"
)

func TestSigningOutDuringAJoinLeavesNoToken(t *testing.T) {
	t.Parallel()
	s, ctx := open(t, pgtest.URL(t), Options{}), t.Context()
	check(t, s.home.execDurably(ctx, `INSERT INTO workspaces VALUES ('shop', 1, 1, now(), '', '', '')`))
	wanted := chap.Token{Participant: "human:ann", Expires: time.Now().Add(time.Hour)}
	check(t, s.CreateSession(ctx, "secret", &chap.Identity{}, wanted.Expires))
	signOut := func(rules.State) error {
		_, err := s.EndSession(ctx, "secret")
		return err
	}
	check(t, s.GrantSession(ctx, "secret", "shop", wanted, signOut))
	_, err := s.CheckToken(ctx, SessionToken("secret", "shop"), func(context.Context, string) error { return nil })
	if !errors.Is(err, ErrUnknownToken) {
		t.Errorf("the token of a session that has ended got %v", err)
	}
}
