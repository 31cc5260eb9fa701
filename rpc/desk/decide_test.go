package desk_test

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/chapd/chapd/rpc/client"
)

func TestClearingTheQueueByKeyboard(t *testing.T) {
	s := newShop(t)
	tasks := s.titled("One", "Two", "Three", "Four")
	b := s.desk("")
	b.see(heading, "One")
	b.press("r" + escape + "j")
	b.see(heading, "Two")
	b.press("k")
	b.see(heading, "One")
	b.press("a" + enter)
	b.see(heading, "Two")
	b.press("r" + enter)
	b.see(".hint", "Give a reason first")
	b.press("too dear" + enter)
	b.see(heading, "Three")
	b.press("vshorter" + enter)
	b.see(heading, "Four")
	b.press("smy own order" + enter)
	b.see(".inbox", "All clear", "No drafts are waiting")

	for i, want := range []struct{ state, comment string }{
		{"completed", ""}, {"declined", "too dear"}, {"in_progress", "shorter"}, {"abstained", "my own order"},
	} {
		task := s.task(tasks[i])
		if d := task.Review.Decisions; task.State != want.state || len(d) != 1 || d[0].Reviewer != ann || d[0].Comment != want.comment {
			t.Errorf("task %d is %s after %+v, want %+v", i, task.State, d, want)
		}
	}

	b.press("?")
	b.click("dialog label", "Use single-key shortcuts")
	b.click("dialog button", "Close")
	b.seeNo("dialog", "")
	b.press("?")
	b.count("dialog", 0)
}

func TestADoubleClickDecidesOneDraft(t *testing.T) {
	s := newShop(t)
	tasks := s.titled("One", "Two")
	b := s.desk("")
	b.write(reasonField, "fine")
	b.click(".bar button", "Approve")
	b.see(heading, "Two")
	b.click(".bar button", "Approve", chromedp.ClickCount(2))
	b.write(reasonField, "no")
	b.click(".bar button", "Reject")
	b.see(".inbox", "All clear")
	s.wantState(tasks[0], "completed")
	s.wantState(tasks[1], "declined")
}

func TestAColleagueDecidesFirst(t *testing.T) {
	s := newShop(t)
	tasks := s.titled("One", "Two")
	live := s.desk("/tasks/" + tasks[0])
	live.see(".bar", "Approve")
	s.bobDecides(tasks[0], "decide.reject", `,"comment":"Paid already"`)
	live.see(".task .notice", "bob@example.org rejected", "Paid already")
	live.seeNo(".bar", "Approve")
	live.seeAll(rowTitles, "Two")
	live.press("j")
	live.see(heading, "Two")

	deaf := s.deskAt(s.withoutEvents(), "/tasks/"+tasks[1])
	deaf.see(heading, "Two")
	s.bobDecides(tasks[1], "decide.approve", "")
	deaf.click(".bar button", "Approve")
	deaf.see("[role=alert]", "was not recorded", "bob@example.org approved first")
}

func TestADraftIsNeverSwappedSilently(t *testing.T) {
	const current = ".draft .literal:not(details *)" // earlier rounds load later, into details
	s := newShop(t)
	task := s.submit(`{"amount":10}`)
	live, deaf := s.desk("/tasks/"+task), s.deskAt(s.withoutEvents(), "/tasks/"+task)
	live.seeAll(".draft .literal", "10")
	deaf.seeAll(".draft .literal", "10")
	s.replace(task, `{"amount":500}`)

	deaf.click(".bar button", "Approve")
	deaf.see("[role=alert]", "A new draft has replaced the one shown")
	deaf.click("button", "Show the new draft")
	deaf.seeAll(current, "500")
	s.replace(task, `{"amount":9000}`)
	deaf.write(reasonField, "not mine")
	deaf.click(".bar button", "Abstain")
	deaf.see("[role=alert]", "A new draft has replaced the one shown")
	s.wantState(task, "review_requested")

	live.see(".task .notice", "A new draft has arrived")
	live.seeAll(".draft .literal", "10")
	live.seeNo(".bar", "Approve")
	live.click("button", "Show the new draft")
	live.seeAll(current, "9000")
	live.seeAll(".difference .literal", "500", "9000")
	live.click("summary", "Round 1")
	live.see("details", "10")
	live.click(".bar button", "Approve")
	live.seeToast("Approved")
	wantJSON(t, "the output", s.task(task).Output, `{"amount":9000}`)
}

// A desk that passed on the server's artefact_digest would get this approval through.
func TestTheDigestIsOfTheDraftShown(t *testing.T) {
	s := newShop(t)
	task := s.submit(`{"amount":9000}`)
	b := s.deskAt(s.rewriting(`"amount":9000`, `"amount":10`), "/tasks/"+task)
	b.seeAll(".draft .literal", "10")
	b.click(".bar button", "Approve")
	b.see("[role=alert]", "was not recorded")
	s.wantState(task, "review_requested")
}

func TestALostAnswerIsNotASecondDecision(t *testing.T) {
	s := newShop(t)
	s.submit(`{"title":"One"}`, func(d *client.Draft) { d.Rule = "quorum:2" })
	var calls atomic.Int32
	b := s.deskAt(s.proxy(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPost && calls.Add(1) == 1 {
			server.ServeHTTP(httptest.NewRecorder(), r)
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		server.ServeHTTP(w, r)
	}), "")
	b.click(".bar button", "Approve")
	b.seeToast("it needs more approvals")
	if logged := len(s.entries("decide.approve")); logged != 1 || calls.Load() != 2 {
		t.Errorf("%d calls made %d entries, want 2 calls and 1 entry", calls.Load(), logged)
	}
}

func TestOnlyWhatTheRulesAllowIsOffered(t *testing.T) {
	s := newShop(t)
	quorum := s.submit(`{"title":"Quorum"}`, func(d *client.Draft) { d.Rule = "quorum:2" })
	s.submit(`{"title":"Late"}`, func(d *client.Draft) { d.Deadline = time.Now().Add(-time.Hour) })
	s.submit(`{"title":"For Bob"}`, func(d *client.Draft) { d.Reviewers = []string{bob} })
	b := s.desk("")
	b.see(".task", "0 of 2 approvals")
	b.see(".bar button:disabled", "Edit")
	b.click(".bar button", "Approve")
	b.see(".task", "The deadline has passed")
	b.see(".bar button:disabled", "Approve", "Edit")
	b.seeAll(rowTitles, "Late")
	b.choose("Whose drafts", "")
	b.click(rowTitles, "For Bob")
	b.see(".task", "You are not among this draft’s reviewers")
	b.click(rowTitles, "Quorum")
	b.see(".task", "You have approved this draft. It has 1 of 2 approvals.")
	b.seeNo(".bar", "Approve")
	s.wantState(quorum, "review_requested")
}

func TestDecidingSeveralAtOnce(t *testing.T) {
	s := newShop(t)
	tasks := s.titled("One", "Two", "Three", "Four", "Five")
	b := s.desk("")
	b.see(heading, "One")
	b.click(labelled("Select all the drafts shown"), "")
	b.click(labelled("Select Five"), "")
	b.click("button", "Decide together")
	b.seeAll("dialog .card > .content > .fields .text", "One", "Two", "Three", "Four")
	s.bobDecides(tasks[1], "decide.reject", "")
	s.replace(tasks[2], `{"title":"Changed"}`)
	b.click("dialog button", "Approve all")
	b.see("dialog", "Approved: 2 of 4", "bob@example.org rejected first", "A new draft has replaced the one shown")
	for i, state := range []string{"completed", "declined", "review_requested", "completed", "review_requested"} {
		s.wantState(tasks[i], state)
	}

	b.click("dialog button", "Close")
	b.see(heading, "Five")
	b.seeAll(rowTitles, "Five", "Changed")
	b.press("xjxbrOut of stock" + enter)
	b.seeToast("Rejected: 2 drafts")
	b.see(".inbox", "All clear")
	s.wantState(tasks[2], "declined")
	s.wantState(tasks[4], "declined")
}
