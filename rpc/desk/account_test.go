package desk_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/testkit/chapdtest"
)

func TestANewcomerJoins(t *testing.T) {
	shareBrowser(t)
	s := openShop(t, "none")
	task := s.titled("One")[0]
	b := newTab(t)
	b.visit(s.URL)
	b.click("a", "shop")
	b.click("button", "Just read")
	b.see(heading, "One")
	b.seeNo(".bar", "Approve")
	b.click("button", "Choose a reviewer")
	b.write(".welcome input", " ann@example.org ")
	b.press(enter)
	b.see(".banners", "ann@example.org is not a member")
	b.click("button", "Join")
	b.see(".bar", "Approve")

	b.visit(s.URL + "/#/w/shop/tasks/" + task)
	b.click(".bar button", "Approve")
	b.see(strip, "Approved:")
	if by := s.task(task).Review.Decisions[0].Reviewer; by != ann {
		t.Errorf("approved by %q", by)
	}
}

func TestTokens(t *testing.T) {
	s := newShop(t)
	s.join(ann)
	task := s.titled("One", "Two")[0]
	reviewer, err := s.as("").CreateToken(t.Context(), chap.Token{Participant: ann})
	check(t, err)
	auditor, err := s.as("").CreateToken(t.Context(), chap.Token{Auditor: true})
	check(t, err)
	address := s.proxy(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		others := r.Header.Clone()
		others.Del("Authorization")
		if strings.Contains(fmt.Sprint(r.URL, others), reviewer.Secret) {
			t.Errorf("the token left the Authorization header in a request for %s", r.URL.Path)
		}
		server.ServeHTTP(w, r)
	})

	b := newTab(t)
	b.visit(address + "/#/w/shop/tasks/" + task)
	b.signIn("wrong")
	b.see("[role=alert]", "The token is wrong")
	b.signIn(reviewer.Secret)
	b.click(".bar button", "Approve")
	b.see(strip, "Approved: One")
	s.wantState(task, "completed")
	s.titled("Three")
	b.seeAll(rowTitles, "Two", "Three")

	b.write(reasonField, "Half a ")
	_, err = s.as("").RevokeToken(t.Context(), reviewer.ID)
	check(t, err)
	b.see(".banners", "was revoked")
	b.press("thought")
	b.click("button", "Sign in again")
	b.signIn(s.as(ann).Token)
	b.wantValue(reasonField, "Half a thought")

	other := b.sibling()
	other.visit(b.address())
	other.signIn(s.as(ann).Token)
	other.see(".top")
	b.click(".account", "")
	b.click("dialog button", "Sign out")
	other.see(".welcome", "Sign in")
	if kept := evaluate[int](other, "localStorage.length + sessionStorage.length"); kept != 0 {
		t.Errorf("after signing out, the other tab keeps %d items", kept)
	}

	for _, secret := range []string{auditor.Secret, chapdtest.AdminToken} {
		b.signIn(secret)
		b.see(".banners", "The desk is read-only")
		b.see(heading, "Two")
		b.seeNo(".bar", "Approve")
		b.click(".account", "")
		b.click("dialog button", "Sign out")
		b.see(".welcome", "Sign in")
	}
	if kept := evaluate[int](b, "localStorage.length + sessionStorage.length"); kept != 0 {
		t.Errorf("after signing out, the browser keeps %d items", kept)
	}
}

func TestPlainHTTPAwayFromLoopback(t *testing.T) {
	s := newShop(t)
	s.titled("One")
	b := s.deskAt(strings.Replace(s.withoutEvents(), "127.0.0.1", insecureHost, 1), "")
	b.see(".banners", "Deciding needs HTTPS")
	b.see(heading, "One")
	b.seeNo(".bar", "Approve")
}
