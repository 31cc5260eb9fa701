package fault

import (
	"strings"
	"testing"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/internal/testkit/pgtest"
)

// Under client_min_messages=error, PostgreSQL says nothing at all of a cancelled wait.
func TestNoWriteIsAcknowledgedWithoutTheStandby(t *testing.T) {
	r, primary := newClusterRig(t)
	standby, db := primary.Standby(t), connect(t, primary.URL())
	open := r.serve()
	r.open(open, "shop")
	open.Stop()
	source := rigOn(t, pgtest.URL(t))
	elsewhere := source.serve()
	export := func(w workspace) *strings.Reader {
		_, body := get(elsewhere, source.open(elsewhere, w).path()+"/audit")
		return strings.NewReader(body)
	}

	s := chapdtest.ServeOn(t, r.url+"&client_min_messages=error", "--auth", "token")
	ctx, admin, archive, worker := t.Context(), s.Client("shop", ""), s.Client("archive", ""), s.Client("shop", agent)
	_, err := archive.Import(ctx, export("archive"))
	check(t, err)
	token, err := admin.CreateToken(ctx, chap.Token{Participant: bea})
	check(t, err)
	auditor, err := archive.CreateToken(ctx, chap.Token{Auditor: true})
	check(t, err)
	another := export("another")

	// mustNotAcknowledge cancels each wait for the standby until the write has failed, or has waited again and again.
	mustNotAcknowledge := func(what string, write func() error) <-chan error {
		t.Helper()
		pending, waits := background(write), 0
		await(t, what+" to end, or to go on waiting", func() bool {
			waits += db.count("(SELECT pg_cancel_backend(pid) FROM " + waitingForStandby + " OFFSET 0) cancelled")
			return len(pending) > 0 || waits > 5
		})
		if waits == 0 || (len(pending) > 0 && <-pending == nil) {
			t.Fatalf("with no standby, %s ended too soon, after %d waits", what, waits)
		}
		return pending
	}
	revoke := func() error { return errorOf(admin.RevokeToken(ctx, token.ID)) }
	standby.Crash()
	mustNotAcknowledge("an import", func() error { return errorOf(s.Client("another", "").Import(ctx, another)) })
	mustNotAcknowledge("a new token", func() error {
		return errorOf(admin.CreateToken(ctx, chap.Token{Auditor: true}))
	})
	mustNotAcknowledge("an archive's revocation", func() error { return errorOf(archive.RevokeToken(ctx, auditor.ID)) })
	call := mustNotAcknowledge("a call", func() error {
		task := map[string]string{"kind": "refund", "input": "order", "assignee": agent}
		return worker.Call(ctx, "task.create", task, nil)
	})
	standby.Restart()
	check(t, receive(t, "the call", call))

	standby.Crash()
	revocation := mustNotAcknowledge("a revocation", revoke)
	s.Kill()
	if receive(t, "the revocation to be cut", revocation) == nil {
		t.Fatal("with no standby, a revocation was acknowledged")
	}
	db.exec("SELECT " + terminate + " FROM " + waitingForStandby)
	s.Start()
	mustNotAcknowledge("a revocation that is sent again", revoke)
	standby.Restart()
	check(t, revoke())
}

func errorOf[T any](_ T, err error) error { return err }
