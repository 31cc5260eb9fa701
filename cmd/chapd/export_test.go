package main

import (
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/testkit/chapdtest"
)

func TestExportNeedsATokenThatReadsAll(t *testing.T) {
	t.Parallel()
	server := chapdtest.Serve(t, "--auth", "token")
	admin := server.Client("shop", "")
	if err := admin.Call(t.Context(), "workspace.create", jsontext.Value("{}"), nil); err != nil {
		t.Fatal(err)
	}
	holder := func(token chap.Token) *shellUser {
		made, err := admin.CreateToken(t.Context(), token)
		if err != nil {
			t.Fatal(err)
		}
		return newShellUser(t, server.URL, "").with("CHAPD_TOKEN=" + made.Secret)
	}
	if got := holder(chap.Token{Participant: "agent:bot"}).expect(exitFailed, "--read-all", "",
		"export"); got.Stdout != "" {
		t.Errorf("a refused export printed %s", got.Stdout)
	}
	holder(chap.Token{Participant: "agent:bot", ReadAll: true}).expect(0, `"entries"`, "", "export")
}
