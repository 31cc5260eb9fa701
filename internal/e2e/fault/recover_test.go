package fault

import (
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/internal/testkit/pgtest"
	"github.com/chapd/chapd/log/proof"
	"github.com/chapd/chapd/rpc/client"
)

const frozenSeries = "chapd_frozen_workspaces"

// backUp returns a rig on a copy of the database as it is now.
func (r *rig) backUp() *rig {
	backup := rigOn(r.t, r.restoredCopy())
	backup.answers = maps.Clone(r.answers)
	return backup
}

// restart kills a server, so that it saves nothing more, and starts it on the rig's database.
func (r *rig) restart(s *server) {
	s.Kill()
	s.DatabaseURL = r.url
	s.Start()
}

func (r *rig) mustBeFrozen(s *server, c call) {
	r.t.Helper()
	a := r.expect(unwritten, r.sendLater(s, c))
	if !strings.Contains(a.Refusal.Message, "chapd recover "+c.Params.Workspace) {
		r.t.Fatalf("%s was %v", c.Method, a)
	}
}

// recover runs chapd recover, which must end with a status and say some words.
func (r *rig) recover(s *server, w workspace, status int, words string, flags ...string) {
	r.t.Helper()
	got := chapdtest.Run(r.t, "", append([]string{"recover", string(w), "--server", s.URL}, flags...)...)
	if got.Status != status || !strings.Contains(got.Stdout+got.Stderr, words) {
		r.t.Fatalf("chapd recover gave %+v, want status %d and %q", got, status, words)
	}
}

func (r *rig) origin(s *server, w workspace) string {
	r.t.Helper()
	_, signed := get(s, w.path()+"/checkpoint")
	checkpoint, err := proof.ParseCheckpoint(signed)
	check(r.t, err)
	return checkpoint.Origin
}

func frozenCause(s *server, w workspace) string {
	_, descriptor := get(s, w.path())
	return rawjson.String(rawjson.Get([]byte(descriptor), "frozen"))
}

// headFile returns the file in heads/ that matches a pattern, or "".
func headFile(s *server, pattern string) string {
	paths, _ := filepath.Glob(filepath.Join(s.DataDir, "heads", pattern))
	return strings.Join(paths, "")
}

func TestRestoreDoesNotGrantAClaimTwice(t *testing.T) {
	r := newRig(t)
	s := r.serve()
	w, intact := r.open(s, "shop"), r.open(s, "intact")
	task := r.submit(s, w)
	r.must(s, w.approve(ann, task, "draft"))
	origins := map[string]bool{r.origin(s, w): true}
	intactOrigin := r.origin(s, intact)
	backups := []*rig{r.backUp(), r.backUp()}
	r.must(s, w.claim(task, "draft"))

	for _, restored := range backups { // the second takes the first one's recovery away
		logged := len(s.Log())
		restored.restart(s)
		if startUp := s.Log()[logged:]; !strings.Contains(startUp, `msg="a workspace is frozen" workspace=shop`) {
			t.Errorf("the start-up log is\n%s", startUp)
		}
		if metric(s, frozenSeries) != 1 || frozenCause(s, w) == "" || frozenCause(s, intact) != "" {
			t.Error("the metric and the descriptors do not show one workspace as frozen")
		}
		restored.mustBeFrozen(s, w.claim(task, "draft"))
		restored.recover(s, intact, 1, "not frozen")
		restored.recover(s, w, 0, "audit/7", "--reason", "the disk failed")

		restored.mustRefuse(chap.CodeNotReviewable, s, w.claim(task, "draft"))
		anew := restored.submit(s, w)
		restored.must(s, w.approve(ann, anew, "draft"))
		restored.must(s, w.claim(anew, "draft"))
		if origins[restored.origin(s, w)] || restored.origin(s, intact) != intactOrigin {
			t.Errorf("the origins are %s and %s, after %v", restored.origin(s, w), restored.origin(s, intact), origins)
		}
		origins[restored.origin(s, w)] = true
		if loss := restored.audit(s)[w][7].Param("loss"); !strings.Contains(string(loss), "the disk failed") {
			t.Errorf("the loss is logged as %s", loss)
		}
		if metric(s, frozenSeries) != 0 {
			t.Error("the metric still counts a frozen workspace")
		}
	}
}

func TestRestoreDoesNotBringATokenBack(t *testing.T) {
	r := newRig(t)
	open := r.serve()
	w := r.open(open, "shop")
	s := chapdtest.ServeOn(t, r.url, "--auth", "token")
	admin, leaver := s.Client("shop", ""), s.Client("shop", bea)
	restored := r.backUp()
	tokens, err := admin.Tokens(t.Context())
	check(t, err)
	for range 2 {
		_, err = admin.RevokeToken(t.Context(), tokens[0].ID)
		check(t, err)
	}
	restored.restart(s)
	added := r.audit(open)[w][openingEntries:]
	if len(added) != 1 || !strings.Contains(string(added[0].Record), tokens[0].ID) {
		t.Errorf("the revocation is logged as %v", added)
	}

	if _, err := leaver.Describe(t.Context()); !client.HasStatus(err, http.StatusConflict) {
		t.Errorf("in the frozen workspace, the token got %v", err)
	}
	_, err = admin.CreateToken(t.Context(), chap.Token{Participant: ann})
	if !client.HasStatus(err, http.StatusConflict) {
		t.Errorf("in the frozen workspace, making a token got %v", err)
	}
	restored.recover(s, w, 0, "had 5 entries", "--token", chapdtest.AdminToken)
	if _, err := leaver.Describe(t.Context()); !client.HasStatus(err, http.StatusUnauthorized) {
		t.Errorf("after the recovery, the token got %v", err)
	}
	restored.recover(s, w, 1, "admin token", "--force", "--token", s.Client("shop", ann).Token)
}

func TestRestoreDoesNotBringAnArchivesTokenBack(t *testing.T) {
	r := newRig(t)
	source := rigOn(t, pgtest.URL(t))
	elsewhere := source.serve()
	_, export := get(elsewhere, source.open(elsewhere, "archive").path()+"/audit")
	s := chapdtest.ServeOn(t, r.url, "--auth", "token")
	admin := s.Client("archive", "")
	check(t, errorOf(admin.Import(t.Context(), strings.NewReader(export))))
	token, err := admin.CreateToken(t.Context(), chap.Token{Auditor: true})
	check(t, err)
	restored := r.backUp()
	check(t, errorOf(admin.RevokeToken(t.Context(), token.ID)))
	restored.restart(s)
	auditor := client.Client{Server: s.URL, Workspace: "archive", Token: token.Secret}
	if _, err := auditor.Describe(t.Context()); !client.HasStatus(err, http.StatusUnauthorized) {
		t.Errorf("after the restore, the token got %v", err)
	}
}

func TestHeadIsSavedUnaskedAndWithoutTheDatabase(t *testing.T) {
	r, cluster := newClusterRig(t)
	s := r.serve()
	w := r.open(s, "shop")
	restored := r.backUp()
	r.must(s, w.create("lost"))
	cluster.Crash()
	await(t, "the last head to be saved", func() bool {
		recent, _ := os.ReadFile(headFile(s, ".recent-*"))
		filed, _ := os.ReadFile(headFile(s, "shop.*"))
		return strings.Contains(string(recent)+string(filed), " 5 ")
	})
	restored.restart(s)
	restored.mustBeFrozen(s, w.create("fork"))
}

func TestClaimIsNotAcknowledgedUntilItsHeadIsSaved(t *testing.T) {
	r := newRig(t)
	s := r.serve()
	w := r.open(s, "shop")
	task := r.submit(s, w)
	r.must(s, w.approve(ann, task, "draft"))
	heads := filepath.Join(s.DataDir, "heads")
	check(t, os.Rename(heads, heads+".away"))
	claim := w.claim(task, "draft").withKey("once")
	r.expect(unknown, r.sendLater(s, claim))
	r.expect(unknown, r.sendLater(s, claim))
	check(t, os.Rename(heads+".away", heads))
	r.expect(replayed, r.sendLater(s, claim))
	r.audit(s)
}

func TestDamagedHeadFileFailsOnlyItsWorkspace(t *testing.T) {
	r := newRig(t)
	s := r.serve()
	w, other := r.open(s, "shop"), r.open(s, "other")
	s.Stop()
	path := headFile(s, "shop.*")
	check(t, os.Truncate(path, 50))
	s.Start()
	r.expect(unwritten, r.sendLater(s, w.create("order")))
	r.must(s, other.create("order"))
	if !strings.Contains(s.Log(), path+" is damaged") {
		t.Error("the server's log does not name the file")
	}
	check(t, os.Remove(path))
	r.must(s, w.create("order"))
}

func TestServersShareALossAndItsRecovery(t *testing.T) {
	r := newRig(t)
	aware, unaware := r.serve(), r.serve()
	w := r.open(unaware, "shop")
	restored := r.backUp()
	r.must(aware, w.create("lost"))
	r.origin(aware, w)
	restored.restart(unaware)
	restored.restart(aware)
	await(t, "the other server to learn of the loss", func() bool { return metric(unaware, frozenSeries) == 1 })
	restored.mustBeFrozen(unaware, w.create("fork"))
	aware.Kill()
	restored.recover(unaware, w, 0, "had 5 entries")
	aware.Start()
	restored.must(aware, w.create("anew"))
	restored.must(unaware, w.create("anew"))
	restored.audit(aware)
}

func TestWorkspaceThatWasLostWholeIsRecoveredClosed(t *testing.T) {
	r := newRig(t)
	s := r.serve()
	restored := r.backUp()
	w := r.open(s, "shop")
	s.Stop()
	restored.restart(s)
	restored.mustBeFrozen(s, w.call(ann, "workspace.create", params{}))
	if status, body := get(s, w.path()); status != http.StatusConflict {
		t.Errorf("the descriptor is %d %s", status, body)
	}
	restored.recover(s, "never", 1, "never", "--force")
	restored.recover(s, w, 0, "audit/1")
	restored.must(s, w.call(ann, "participant.join", params{Type: "human"})) // its founder
	restored.mustRefuse(chap.CodeNotAuthorised, s, w.call("human:stranger", "participant.join", params{Type: "human"}))
	restored.audit(s)
}

func TestForcedRecoveryNeedsNoMemoryOfTheLoss(t *testing.T) {
	r := newRig(t)
	s := r.serve()
	w := r.open(s, "shop")
	task := r.submit(s, w)
	r.must(s, w.approve(ann, task, "draft"))
	r.recover(s, w, 1, "--force")
	r.recover(s, w, 1, "limit", "--force", "--reason", strings.Repeat("long ", 300))
	r.recover(s, w, 0, "7 entries were kept", "--force")
	r.mustRefuse(chap.CodeNotReviewable, s, w.claim(task, "draft"))
	r.audit(s)
}
