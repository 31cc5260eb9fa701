package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// signInServer takes any token but "wrong", and passes on each that it is asked to end.
func signInServer(t *testing.T) (server *httptest.Server, ended chan string) {
	ended = make(chan string, 10)
	server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		if token == "wrong" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		if r.URL.Path == "/auth/logout" {
			ended <- token
		}
		fmt.Fprint(w, "{}")
	}))
	t.Cleanup(server.Close)
	return server, ended
}

func TestALoginEndsTheOneThatItReplaces(t *testing.T) {
	t.Parallel()
	here, endedHere := signInServer(t)
	there, endedThere := signInServer(t)
	ann := newShellUser(t, here.URL, "").with("XDG_CONFIG_HOME=" + t.TempDir())
	wantEnded := func(ended chan string, want string) {
		t.Helper()
		got := ""
		for len(ended) > 0 {
			got += <-ended
		}
		if got != want {
			t.Fatalf("ended %q, want %q", got, want)
		}
	}
	ann.expect(0, "Signed in", "first", "login")
	ann.expect(0, "Signed in", "first", "login")
	ann.expect(exitFailed, "401", "wrong", "login")
	wantEnded(endedHere, "")

	ann.expect(0, "Signed in", "second", "login")
	wantEnded(endedHere, "first")

	ann.expect(0, "Signed in", "third", "login", "--server", there.URL)
	wantEnded(endedHere, "second")
	wantEnded(endedThere, "")

	there.Close()
	ann.expect(0, there.URL+" has not ended it", "fourth", "login")
	ann.expect(0, "Signed out", "", "logout")
	wantEnded(endedHere, "fourth")
}
