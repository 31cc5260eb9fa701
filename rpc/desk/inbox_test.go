package desk_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chapd/chapd/rpc/client"
)

func TestTheInboxIsLiveSearchableAndSorted(t *testing.T) {
	s := newShop(t)
	b := s.desk("")
	b.see(".queue", "No drafts are waiting", "chapd submit")
	s.titled("Blue kettle", "Red kettle")
	s.submit(`{"title":"Blue pan"}`, func(d *client.Draft) { d.Kind, d.Deadline = "email", time.Now().Add(time.Hour) })
	b.seeAll(rowTitles, "Blue kettle", "Red kettle", "Blue pan")
	b.see(".task", "Blue kettle", "T-1")
	for _, order := range [][]string{
		{"deadline", "Blue pan", "Blue kettle", "Red kettle"},
		{"newest", "Blue pan", "Red kettle", "Blue kettle"},
		{"kind", "Blue pan", "Blue kettle", "Red kettle"},
	} {
		b.choose("Order", order[0])
		b.seeAll(rowTitles, order[1:]...)
	}
	b.press("/KETTLE red" + enter)
	b.seeAll(rowTitles, "Red kettle")
	b.see(heading, "Red kettle")
	b.press("/teapot")
	b.see(".queue", "No draft matches")
}

func TestASlowSearchOpensItsOwnFirstMatch(t *testing.T) {
	s := newShop(t)
	s.titled("Blue kettle", "Red kettle")
	answer := make(chan struct{})
	b := s.deskAt(s.proxy(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.URL.Query().Has("q") {
			select {
			case <-answer:
			case <-r.Context().Done():
			}
		}
		server.ServeHTTP(w, r)
	}), "")
	b.see(heading, "Blue kettle")
	b.press("/red" + enter)
	b.choose("Order", "newest") // its reading overtakes that of the search
	close(answer)
	b.see(heading, "Red kettle")
}

func TestTheDeskOutlivesARestart(t *testing.T) {
	s := newShop(t)
	s.titled("Before")
	b := s.desk("")
	b.see(heading, "Before")
	b.write(reasonField, "Half a thought")
	s.Kill()
	b.see(".connection", "Reconnecting")
	s.Start()
	s.titled("After")
	b.seeAll(rowTitles, "Before", "After")
	b.see(".connection", "Live")
	if got := b.value(reasonField); got != "Half a thought" {
		t.Errorf("the comment is now %q", got)
	}
}

func TestATabInTheBackgroundGivesUpItsStream(t *testing.T) {
	s := newShop(t)
	opened, closed := make(chan struct{}, 8), make(chan struct{}, 8)
	b := s.deskAt(s.proxy(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/events") {
			opened <- struct{}{}
			defer func() { closed <- struct{}{} }()
		}
		server.ServeHTTP(w, r)
	}), "")
	expect := func(event chan struct{}, what string) {
		select {
		case <-event:
		case <-time.After(patience):
			t.Fatalf("the stream was never %s", what)
		}
	}
	hide := func(hidden bool) {
		evaluate[bool](b, script(`Object.defineProperty(document, "hidden", {value: %s, configurable: true}).dispatchEvent(new Event("visibilitychange"))`, hidden))
	}
	expect(opened, "opened")
	hide(true)
	expect(closed, "closed")
	s.titled("Meanwhile")
	hide(false)
	expect(opened, "opened again")
	b.see(heading, "Meanwhile")
}

func TestALongQueueIsPagedAndItsRefreshesCoalesced(t *testing.T) {
	s := newShop(t)
	var reads atomic.Int64
	start := time.Now()
	b := s.deskAt(s.proxy(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/reviews") {
			reads.Add(1)
		}
		server.ServeHTTP(w, r)
	}), "")
	for i := range 130 {
		s.titled(fmt.Sprintf("Draft-%03d", i))
	}
	b.see(".summary", "First 100 of 130 open")
	b.count(".rows li", 100)
	if most := 3 + int64(time.Since(start)/(400*time.Millisecond)); reads.Load() > most {
		t.Errorf("the inbox was read %d times, want at most %d", reads.Load(), most)
	}
	b.click("button", "Show more")
	b.count(".rows li", 130)
	b.write(labelled("Search drafts"), "draft-129")
	b.seeAll(rowTitles, "Draft-129")
}

func TestHiddenCharactersAreMarkedAndNothingIsCutOff(t *testing.T) {
	s := newShop(t)
	s.submit(`{"pay\u200dee":"Ac\u200b\u200bme \u202edtL\udb40\udc41","amount ":"12",
		"memo":"` + strings.Repeat("x", 3000) + ` EUR 9,500","nest":` + strings.Repeat(`{"k":[`, 25) + `"the bottom"` + strings.Repeat("]}", 25) + `}`)
	b := s.desk("")
	b.see(".rows", "Hidden characters")
	b.see(".draft", "5 hidden characters", "EUR 9,500", "the bottom")
	b.seeAll(".draft mark", "U+0020", "U+200D", "U+200B ×2", "U+202E", "U+E0041")
	b.seeAll(".draft .quoted", "12")
	if evaluate[bool](b, `/\p{Cf}/u.test(document.body.textContent)`) {
		t.Error("a hidden character reached the page")
	}
	for _, width := range []int64{1440, 360} {
		b.resize(width, 800)
		wantWhole(b)
	}
}

func TestBlankLinesDoNotHideTheEndOfADraft(t *testing.T) {
	s := newShop(t)
	s.submit(`{"memo":"Pay EUR 5` + strings.Repeat(`\n`, 40) + `and EUR 9,500"}`)
	b := s.desk("")
	b.click("button", "The draft continues")
	b.seeNo("button", "The draft continues")
	b.count(".rows li", 1)
	b.press("xb")
	b.click("dialog button", "There is more to read")
	b.seeNo("dialog button", "There is more to read")
}

func TestMarkupStaysText(t *testing.T) {
	s := newShop(t)
	const markup = `<img src=x onerror=alert(1)><b>bold</b>`
	task := s.submit(fmt.Sprintf(`{"title":%q,%[1]q:"javascript:alert(1)"}`, markup), func(d *client.Draft) { d.Kind, d.Input = markup, markup })
	s.send(bot, "whisper.ask", `{"task_id":%q,"to":%q,"deadline_ms":600000,"question":%q,"default_if_lapsed":%[3]q,"options":[{"id":%[3]q}]}`, task, ann, markup)
	b := s.desk("")
	for _, place := range []string{".task", ".question", ".listing", ".gist"} {
		b.click(".top nav a", map[string]string{".task": "Inbox", ".question": "Questions", ".listing": "Tasks", ".gist": "Log"}[place])
		b.see(place, markup)
		b.count("main :is(img, b, [href^=javascript])", 0)
	}
}

func TestAFailedReadingIsShownAndTriedAgain(t *testing.T) {
	s := newShop(t)
	s.titled("One")
	var healthy atomic.Bool
	b := s.deskAt(s.proxy(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if strings.Contains(r.URL.Path, "/api/") && !healthy.Load() {
			http.Error(w, `{"error":"the server is overloaded"}`, http.StatusServiceUnavailable)
			return
		}
		server.ServeHTTP(w, r)
	}), "")
	b.see(".queue [role=alert]", "The server is overloaded.", "Try again")
	healthy.Store(true)
	b.see(heading, "One")
}
