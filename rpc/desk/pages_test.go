package desk_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/jackc/pgx/v5"

	"github.com/chapd/chapd/internal/chapdtest"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/proof"
)

func TestTasksInEveryState(t *testing.T) {
	s := newShop(t)
	tasks := s.titled("Ran", "Failed", "Crashed", "Held", "Dropped")
	for i, outcome := range []string{"succeeded", "failed", ""} {
		s.bobDecides(tasks[i], "decide.approve", "")
		s.send(bot, "approval.claim", `{"task_id":%q,"action_digest":%q}`, tasks[i], s.task(tasks[i]).Review.ArtefactDigest)
		if outcome != "" {
			s.send(bot, "approval.report", `{"task_id":%q,"outcome":%q}`, tasks[i], outcome)
		}
	}
	s.send(bob, "control.pause", `{"scope":"task","task_id":%q}`, tasks[3])
	s.send(bob, "control.cancel", `{"task_id":%q}`, tasks[4])
	b := s.desk("/tasks")
	b.seeAll(".listing .chip", "Cancelled", "Paused", "Approved", "Claimed, outcome unknown", "Approved", "Claimed, failed", "Approved", "Claimed, succeeded")
	b.choose("State", "paused")
	b.seeAll(".listing a", "Held")
	b.click(".listing a", "Held")
	b.see(".task", "This task is paused")
	b.seeNo(".bar", "Approve")
	evaluate[bool](b, "history.back(), true")
	b.seeAll(".listing a", "Held")

	b.visit(s.URL + "/#/w/shop/tasks/" + tasks[2])
	b.see(".task", "may or may not have run")
	s.send(bot, "approval.report", `{"task_id":%q,"outcome":"succeeded"}`, tasks[2])
	b.see(".task", "Claimed, succeeded")
}

func TestAPausedWorkspace(t *testing.T) {
	s := newShop(t)
	s.titled("One")
	b := s.desk("")
	b.see(".bar", "Approve")
	s.send(bob, "control.pause", `{"scope":"workspace"}`)
	b.see(".banners", "This workspace is paused")
	b.seeNo(".bar", "Approve")
	s.send(bob, "control.resume", `{"scope":"workspace"}`)
	b.see(".bar", "Approve")
	b.seeNo(".banners", "paused")
}

func TestAnArchive(t *testing.T) {
	s := newShop(t)
	s.titled("One")
	export, err := s.as("").Export(t.Context())
	check(t, err)
	defer export.Close()
	other := chapdtest.Serve(t)
	_, err = other.Client("shop", "").Import(t.Context(), export)
	check(t, err)
	b := newTab(t)
	b.visit(other.URL)
	b.click("a", "Archive")
	b.see(".banners", "read-only archive")
	b.see(".chain", "The chain is intact")
	b.click(".listing a", "review.request")
	b.see(".page", "Entry 4", "One")
}

func TestAnsweringAndVoting(t *testing.T) {
	s := newShop(t)
	task := s.titled("One")[0]
	b := s.desk("/questions")
	b.see(".page", "No questions are waiting", "No votes are waiting")
	const ask = `{"task_id":%q,"to":%q,"deadline_ms":600000,"default_if_lapsed":"wait",%s}`
	s.send(bot, "whisper.ask", ask, task, ann, `"question":"Which size?","options":[{"id":1,"label":"Small"},{"id":2,"label":"Large"}]`)
	s.send(bot, "whisper.ask", ask, task, ann, `"question":"Which colour?"`)
	s.send(bot, "deliberate.open", `{"deliberation_id":"d","question":"Freeze?","rule":"weighted_vote_with_veto:1","to":[%q,%q],"veto":{%[1]q:true}}`, ann, bob)
	b.see(".top .count", "3")
	b.click("button", "Large")
	b.seeNo(".question", "Which size?")
	b.write(labelled("Your answer"), "Green")
	b.press(enter)
	b.see(".page", "No questions are waiting")
	b.write(labelled("Comment"), "Too soon")
	s.send(bob, "deliberate.vote", `{"deliberation_id":"d","vote":"yea"}`)
	b.see(".voters", "bob@example.org: yea")
	b.click("label", "My nay is a veto")
	b.click("button", "Nay")
	b.see(".page", "No votes are waiting")
	b.seeAll(".top .count", "")

	answers, vote := s.entries("whisper.answer"), s.entries("deliberate.vote")[1]
	got := fmt.Sprint(answers[0].Param("answer_option"), answers[1].Param("answer"), vote.Param("vote"), vote.Param("veto_invoked"), vote.Param("comment"))
	if want := `2 "Green" "nay" true "Too soon"`; got != want {
		t.Errorf("the log holds %s, want %s", got, want)
	}
}

func TestTheLogAndAnEntry(t *testing.T) {
	s := newShop(t)
	tasks := s.titled("One", "Two")
	b := s.desk("/log")
	b.see(".chain", "The chain is intact", "8 entries")
	s.bobDecides(tasks[0], "decide.approve", `,"comment":"Looks right"`)
	b.see(".listing", "Looks right")
	if err := s.as(bob).Call(t.Context(), "review.acknowledge", map[string]string{"task_id": tasks[0]}, nil); err == nil {
		t.Fatal("a decided task was acknowledged")
	}
	b.choose("Outcome", "refused")
	b.seeAll(".listing a", "review.acknowledge")
	b.choose("Outcome", "accepted")
	b.write(labelled("Task id"), tasks[0])
	b.write(labelled("From"), bob)
	b.seeAll(".listing a", "decide.approve")
	b.click(".listing a", "decide.approve")
	b.see(".page", "Entry 8", "Looks right", "output_digest")

	id := chromedp.FromContext(b.ctx).BrowserContextID
	for _, name := range []string{"clipboard-read", "clipboard-write"} {
		_, err := chromedp.CallBrowser(b.ctx, browser.SetPermission, browser.SetPermissionParams{
			Permission: &browser.PermissionDescriptor{Name: name}, Setting: browser.PermissionSettingGranted, BrowserContextID: id,
		})
		check(t, err)
	}
	b.click(labelled("Copy the reference"), "")
	b.seeToast("Copied")
	var copied log.Reference
	check(t, json.Unmarshal([]byte(evaluate[string](b, "navigator.clipboard.readText()")), &copied))
	if want := *s.task(tasks[0]).Reference; copied != want {
		t.Errorf("copied %+v, want %+v", copied, want)
	}

	folder := t.TempDir()
	_, err := chromedp.CallBrowser(b.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", BrowserContextID: id, DownloadPath: folder})
	check(t, err)
	download := func(label, name string) []byte {
		b.click("button", label)
		for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(25 * time.Millisecond) {
			if content, _ := os.ReadFile(filepath.Join(folder, name)); len(content) > 0 {
				return content
			}
		}
		t.Fatalf("%s was not downloaded", name)
		return nil
	}
	var inclusion proof.Inclusion
	check(t, json.Unmarshal(download("Download the proof", "shop-8.proof.json"), &inclusion))
	key, err := proof.NewVerifier(strings.TrimSpace(string(download("Log key", "log-key.txt"))))
	check(t, err)
	if _, err := inclusion.Verify(key); err != nil || inclusion.Entry.Digest().String() != copied.Digest {
		t.Errorf("the proof is of entry %d: %v", inclusion.Entry.Seq, err)
	}
}

func TestABrokenChainIsReported(t *testing.T) {
	s := newShop(t)
	s.titled("One")
	db, err := pgx.Connect(t.Context(), s.DatabaseURL)
	check(t, err)
	defer db.Close(t.Context())
	_, err = db.Exec(t.Context(), `ALTER TABLE entries DISABLE TRIGGER USER;
		UPDATE entries SET envelope = convert_to(replace(convert_from(envelope, 'UTF8'), 'T-1', 'T-2'), 'UTF8')`)
	check(t, err)
	s.desk("/log").see(".chain", "The chain does not verify")
}

func TestLinksThatLeadNowhere(t *testing.T) {
	s := newShop(t)
	b := s.desk("/tasks/tsk_none")
	b.see(".task", "There is no such task")
	b.visit(s.URL + "/#/w/shop/log/999")
	b.see(".page", "The log has no entry 999")
	b.visit(s.URL + "/#/w/nowhere")
	b.see(".welcome", "There is no such workspace")
	b.click("a", "Choose a workspace")
	b.see(".welcome", "shop")
}
