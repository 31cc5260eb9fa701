package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/internal/testkit/fixture"
)

func TestExportImportsElsewhereAsPowerShellSavesIt(t *testing.T) {
	bot, ann := shellUsers(t)
	ann.decide(0, "", "", "approve", bot.submit(`{"payee":"Zoë\u202e😀"}`))
	export := ann.expect(0, "Zoë\u202e😀", "", "export").Stdout
	saved, err := unicode.UTF16(unicode.LittleEndian,
		unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(export, "\n", "\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	keeper := newShellUser(t, chapdtest.Serve(t).URL, "")
	keeper.with("CHAPD_WORKSPACE=another").expect(0, "read-only archive "+keeper.api.Server+"/workspaces/shop\n", saved,
		"import", "-")
	if again := keeper.expect(0, `"imported":true`, "", "export").Stdout; strings.Replace(again, `"imported":true,`, "",
		1) != export {
		t.Errorf("exported\n%s\nand then\n%s", export, again)
	}
	keeper.expect(exitFailed, "exists already", export, "import", "-")
}

func TestImportTakesTheFixtureAndRefusesItsTwin(t *testing.T) {
	t.Parallel()
	good := fixture.Path(t, "chap-approval-outcome", "chap-audit-log.json")
	keeper := newShellUser(t, chapdtest.Serve(t).URL, "").with("CHAPD_WORKSPACE=wsp_refund_review")
	keeper.expect(exitFailed, "nothing was imported: seq 10", "", "import",
		strings.Replace(good, "log.json", "log-altered.json", 1))
	keeper.expect(exitFailed, "not a CHAP export", "seq,method\n", "import", "-")
	keeper.expect(exitFailed, "no such file", "", "import", "missing.json")
	keeper.expect(exitFailed, "does not exist", "", "export")
	keeper.expect(0, `"audit_count":12`, "", "import", "--json", good)
	keeper.expect(0, "Within policy.", "", "export")
}

func TestExportFailsWhenItIsCutShortOrIsNoExport(t *testing.T) {
	t.Parallel()
	for message, answer := range map[string]http.HandlerFunc{
		"the export is incomplete": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "1000")
			_, _ = io.WriteString(w, `{"format":"chapd-audit-export/1","entries":[`)
		},
		"is it a chapd server?": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>Sign in</html>") },
	} {
		server := httptest.NewServer(answer)
		defer server.Close()
		newShellUser(t, server.URL, "").expect(exitFailed, message, "", "export")
	}
}
