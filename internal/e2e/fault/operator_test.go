package fault

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/internal/testkit/fixture"
	"github.com/chapd/chapd/internal/testkit/pgtest"
	"github.com/chapd/chapd/internal/testkit/witnesstest"
)

func TestServerWarnsOfSettingsThatLoseCalls(t *testing.T) {
	r := newRig(t)
	for want, url := range map[string]string{
		"":                   r.url,
		"synchronous_commit": r.url + "&synchronous_commit=off",
		"fsync":              pgtest.Start(t, map[string]string{"fsync": "off"}).URL(),
	} {
		log := chapdtest.ServeOn(t, url).Log()
		for _, setting := range []string{"fsync", "synchronous_commit"} {
			if strings.Contains(log, `WARN msg="`+setting+" is off") != (setting == want) {
				t.Errorf("with %q off, the log is wrong about %s:\n%s", want, setting, log)
			}
		}
	}
}

var rewrites = []string{"UPDATE entries SET arrived = now()", "DELETE FROM entries WHERE seq = 3", "TRUNCATE entries"}

func (s session) mustFail(sql, message string) {
	s.t.Helper()
	if _, err := s.Exec(s.t.Context(), sql); err == nil || !strings.Contains(err.Error(), message) {
		s.t.Errorf("%s: got %v, want %q", sql, err, message)
	}
}

func TestEntriesCannotBeRewritten(t *testing.T) {
	r := newRig(t)
	s, superuser := r.serve(), connect(t, r.url)
	superuser.use(r.open(s, "shop"))
	for _, sql := range rewrites {
		superuser.mustFail(sql, "append-only")
	}
	r.audit(s)
}

func TestNewerSchemaIsRefused(t *testing.T) {
	r := newRig(t)
	s := r.serve()
	s.Stop()
	connect(t, r.url).exec("UPDATE chapd_migrations SET version = version + 1")
	command := chapdtest.Command(t, "serve", "--listen", "127.0.0.1:0", "--database-url", r.url, "--data-dir", s.DataDir)
	var output bytes.Buffer
	command.Stderr = &output
	check(t, command.Start())
	defer func() { _ = command.Process.Kill() }()
	if err := receive(t, "the server to end", background(command.Wait)); err == nil || !strings.Contains(output.String(), "newer than this chapd") {
		t.Errorf("the server ended with %v:\n%s", err, &output)
	}
}

func TestDocumentedRoleServesButCannotRewrite(t *testing.T) {
	r, _ := newClusterRig(t)
	page, err := os.ReadFile(filepath.Join(fixture.Root(t), "docs", "operations.md"))
	check(t, err)
	scripts := regexp.MustCompile("(?s)```sql\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	if len(scripts) != 2 {
		t.Fatalf("the page has %d SQL scripts, want one for the roles and one for the grants", len(scripts))
	}
	as := func(role string) string { return r.url + "&dbname=audit&user=" + role }
	superuser := connect(t, r.url)
	for statement := range strings.SplitSeq(scripts[0][1], ";") {
		superuser.exec(statement)
	}
	chapdtest.ServeOn(t, as("chapd_owner")).Stop()
	owner := connect(t, as("chapd_owner"))
	for _, schema := range append(pgtest.Schemas(t, owner.Conn), "public") {
		owner.exec(strings.ReplaceAll(scripts[1][1], "public", schema))
	}
	r.url = as("chapd_server")

	hooked := make(chan struct{}, 1)
	hook := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		select {
		case hooked <- struct{}{}:
		default:
		}
	}))
	defer hook.Close()
	s := chapdtest.ServeOn(t, r.url, "--webhook-url", hook.URL, "--webhook-secret", "a secret for tests")
	caught := r.catchCall(locking)
	caught.deliver()
	caught.cut()
	r.expect(accepted, caught.answer)
	r.approved(s, caught.w)
	receive(t, "a webhook", hooked)

	withTokens := chapdtest.ServeOn(t, r.url, "--auth", "token")
	guarded := withTokens.Client(string(caught.w), "")
	token, err := guarded.CreateToken(t.Context(), chap.Token{Participant: ann})
	check(t, err)
	_, err = guarded.RevokeToken(t.Context(), token.ID)
	check(t, err)

	db := connect(t, r.url).use(caught.w)
	for _, sql := range append([]string{"DELETE FROM workspaces", "CREATE TABLE mine ()"}, rewrites...) {
		db.mustFail(sql, "permission denied")
	}
	db.mustFail("ALTER TABLE entries DISABLE TRIGGER USER", "must be owner")
	r.audit(s)

	_, err = withTokens.Client(string(caught.w), "agent:counted").Join(t.Context())
	check(t, err)
	withTokens.Stop() // it saves what the agent has stored today
	if strings.Contains(withTokens.Log(), "permission denied") {
		t.Error("the role lacks a right")
	}

	source := rigOn(t, pgtest.URL(t))
	elsewhere := source.serve()
	export, err := elsewhere.Client(string(source.open(elsewhere, "archive")), "").Export(t.Context())
	check(t, err)
	defer export.Close()
	_, err = s.Client("archive", "").Import(t.Context(), export)
	check(t, err)

	_, logKey := get(s, "/log-key")
	_, checkpoint := get(s, caught.w.path()+"/checkpoint")
	origin, _, _ := strings.Cut(checkpoint, "\n")
	address, key := witnesstest.Start(t, strings.TrimSpace(logKey), origin)
	s.Stop()
	s.Flags = append(s.Flags, "--witness", key+"@"+address)
	s.Start()
	for range 2 { // the first cosignature is inserted, and the next replaces it
		r.must(s, caught.w.create("witnessed"))
		await(t, "a cosignature", func() bool {
			_, checkpoint := get(s, caught.w.path()+"/checkpoint")
			return strings.Count(checkpoint, "\n— ") == 3
		})
	}
	if s.Stop(); strings.Contains(s.Log(), "permission denied") {
		t.Error("the server lacks a right")
	}
}
