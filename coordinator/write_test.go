package coordinator

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sourcegraph/jsonrpc2"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/internal/testkit/pgtest"
)

// expectUnwritten fails unless the job was answered that nothing was written, for a cause.
func expectUnwritten(t *testing.T, j *Job, cause string) {
	t.Helper()
	_, err := j.Wait()
	fault, ok := errors.AsType[*jsonrpc2.Error](err)
	if !ok || fault.Data == nil || !bytes.Contains(*fault.Data, []byte(`"store"`)) ||
		!strings.Contains(fault.Message, cause) {
		t.Errorf("got %v, want a fault with %q that wrote nothing", err, cause)
	}
}

func TestWrites(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.URL(t), store.Options{})

	t.Run("take effect in the order of submission", func(t *testing.T) {
		r.open("order", params{})
		var last *Job
		for i := range 2 * maxBatchCalls {
			last = r.create("order", i)
		}
		r.result(last)
		for i, e := range r.entries("order")[3:] {
			if got := string(e.Param("input")); got != fmt.Sprint(i) {
				t.Fatalf("call %d is logged with the input %s", i, got)
			}
		}
	})

	t.Run("are turned away while the queue is full", func(t *testing.T) {
		r.open("full", params{})
		var last *Job
		r.inOneBatch("full", func() {
			for range maxQueueCalls {
				last = r.create("full", "")
			}
			if _, err := r.create("full", "").Wait(); !errors.Is(err, errs.Overloaded) {
				t.Errorf("got %v", err)
			}
		})
		r.result(last)
	})

	t.Run("that PostgreSQL refuses fail alone", func(t *testing.T) {
		r.open("poison", params{})
		r.sql(`ALTER TABLE entries ADD CHECK (position('arsenic' IN envelope) = 0)`)
		var before, bad, after *Job
		r.inOneBatch("poison", func() {
			before, bad, after = r.create("poison", "a"), r.create("poison", "arsenic"), r.create("poison", "b")
		})
		r.result(before)
		r.result(after)
		expectUnwritten(t, bad, "refused")
		if got := len(r.entries("poison")); got != 6 {
			t.Errorf("the log has %d entries", got)
		}
	})

	t.Run("see what another server wrote", func(t *testing.T) {
		other := newRig(t, r.url, store.Options{})
		r.open("shared", params{})
		for turn := range 4 {
			first, second := r, other
			if turn%2 == 1 {
				first, second = other, r
			}
			task := first.task("shared", turn)
			second.result(second.send("shared", agent, "task.complete", params{"task_id": task, "output": "done"}))
		}
		if got := len(r.entries("shared")); got != 11 {
			t.Errorf("the log has %d entries", got)
		}
	})
}

func TestLockedWorkspaceFailsOnlyItsOwnCalls(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.URL(t), store.Options{})
	r.open("held", params{})
	r.open("free", params{})
	r.sql(`BEGIN; SELECT FROM workspaces WHERE workspace = 'held' FOR UPDATE`)
	held := r.create("held", "")
	r.task("free", "")
	r.skew.Store(int64(time.Minute))
	expectUnwritten(t, held, "holds this workspace")
}

func TestErasureDeletesOpenings(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.URL(t), store.Options{})
	r.open("shop", params{"erasable": true})
	erased, kept := r.task("shop", "secret one"), r.task("shop", "kept")
	var erasure *Job
	r.inOneBatch("shop", func() {
		r.send("shop", agent, "review.request", params{"task_id": erased, "artefact": "secret two", "to": []string{ann}})
		erasure = r.send("shop", ann, "audit.redact", params{"task_id": erased, "reason": "asked"})
	})
	if seqs := rawjson.Get(r.result(erasure), "erased"); string(seqs) != "[3,6]" {
		t.Errorf("erased %s", seqs)
	}
	entries := r.entries("shop")
	for _, e := range entries {
		if text := e.AppendJSON(nil); bytes.Contains(text, []byte("secret")) {
			t.Errorf("an entry still reads %s", text)
		}
	}
	if e := entries[4]; string(e.Param("input")) != `"kept"` || bytes.Contains(e.Record, []byte("kept")) {
		t.Errorf("task %s is stored as %s", kept, e.AppendJSON(nil))
	}
}

func TestTimerIsSentOnceWhenTheClockPassesADeadline(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.URL(t), store.Options{})
	r.open("shop", params{})
	r.result(r.send("shop", agent, "review.request", params{
		"task_id": r.task("shop", "order"), "artefact": "draft", "to": []string{ann},
		"deadline": time.Now().Add(time.Hour).Format(time.RFC3339),
	}))
	expiries := func() (n int) {
		for range 2 { // as two servers would
			timers := r.newTimers(0)
			check(t, timers.round(t.Context()))
			timers.sending.Wait()
		}
		for _, e := range r.entries("shop") {
			if string(e.Param("kind")) == `"review_expired"` {
				n++
			}
		}
		return n
	}
	if n := expiries(); n != 0 {
		t.Errorf("%d expiries before the deadline", n)
	}
	r.skew.Store(int64(2 * time.Hour))
	if n := expiries(); n != 1 {
		t.Errorf("%d expiries after the deadline", n)
	}
}

func TestNearlyFullDiskTakesDecisionsAndNoDrafts(t *testing.T) {
	t.Parallel()
	roomy := newRig(t, pgtest.URL(t), store.Options{})
	roomy.open("shop", params{})
	task := roomy.task("shop", "order")
	roomy.result(roomy.send("shop", agent, "review.request", params{"task_id": task, "artefact": 1, "to": []string{ann}}))

	folder := filepath.Join(t.TempDir(), "full")
	check(t, os.Mkdir(folder, 0o700))
	r := newRig(t, roomy.url, store.Options{Folders: []string{folder}, Reserve: 1 << 62})
	long := params{"task_id": task, "reason": strings.Repeat("x", 20<<10)}
	for _, j := range []*Job{r.create("shop", "draft"), r.send("shop", agent, "control.cancel", long)} {
		if _, err := j.Wait(); !errors.Is(err, errs.Overloaded) || !strings.Contains(err.Error(), "disk") {
			t.Errorf("%s got %v", j.call.Method, err)
		}
	}
	r.result(r.send("shop", ann, "decide.approve", params{"task_id": task}))
	token, err := r.CreateToken(t.Context(), "shop", chap.Token{Participant: agent})
	check(t, err)
	_, err = r.RevokeToken(t.Context(), "shop", token.ID)
	check(t, err)
	r.result(r.send("shop", ann, "workspace.remove_member", params{"uri": agent}))

	check(t, os.Remove(folder)) // it no longer counts
	for r.store.CheckSpace() != nil {
		time.Sleep(10 * time.Millisecond)
	}
	r.open("another", params{})
}

func TestDraftsStopOncePostgreSQLReportsAFullDisk(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.URL(t), store.Options{})
	r.open("shop", params{})
	r.sql(`CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
		CREATE TRIGGER no_room BEFORE INSERT ON entries FOR EACH ROW WHEN (NEW.method = 'task.create')
		EXECUTE FUNCTION no_room()`)
	expectUnwritten(t, r.create("shop", "first"), "disk is full")
	if _, err := r.create("shop", "second").Wait(); !errors.Is(err, errs.Overloaded) {
		t.Errorf("the next draft got %v", err)
	}
	r.result(r.send("shop", ann, "workspace.remove_member", params{"uri": agent}))
}
