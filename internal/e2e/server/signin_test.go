package server_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/internal/testkit/oidctest"
	"github.com/chapd/chapd/log/jwk"
	"github.com/chapd/chapd/rpc/client"
)

// A company is a provider, and two servers on one database. Each test has workspaces and domains of its own.
type company struct {
	idp           *oidctest.Provider
	server, other *chapdtest.Server
}

// A browser keeps cookies, and follows no redirect.
type browser struct {
	*testing.T
	company
	http *http.Client
}

func (c company) browser(t *testing.T) *browser {
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &browser{t, c, &http.Client{Jar: must(cookiejar.New(nil)), CheckRedirect: stay, Timeout: patience}}
}

// logIn returns the server's answer to the browser that comes back from the provider.
func (b *browser) logIn(query, login string) answer {
	b.Helper()
	return b.visit(b.idp.LogIn(b, b.http.Jar, b.server.URL+"/auth/login?"+query, login))
}

func (c company) signIn(t *testing.T, login string) *browser {
	t.Helper()
	b := c.browser(t)
	if got := b.logIn("", login).location(); got != c.server.URL+"/" {
		t.Fatalf("signing in as %s led to %s", login, got)
	}
	return b
}

func (b *browser) client(workspace, uri string) *client.Client {
	return &client.Client{Server: b.server.URL, Workspace: workspace, As: uri, HTTP: b.http}
}

func (b *browser) wantWorkspaces(want ...string) {
	b.Helper()
	var got []string
	for _, m := range succeed(b.client("", "").WhoAmI(b.Context()))(b.T).Session.Workspaces {
		got = append(got, m.Workspace)
	}
	if !slices.Equal(got, want) {
		b.Fatalf("the session is in %q, not %q", got, want)
	}
}

// visit sends a request with the cookies and with headers, which come as names and values.
func (b *browser) visit(address string, headers ...string) answer {
	request := must(http.NewRequestWithContext(b.Context(), http.MethodGet, address, nil))
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := b.http.Do(request)
	check(b.T, err)
	defer response.Body.Close()
	return answer{response.StatusCode, response.Header, string(must(io.ReadAll(response.Body)))}
}

func (a answer) location() string { return a.header.Get("Location") }

func (a answer) lastCookie() *http.Cookie {
	lines := a.header.Values("Set-Cookie")
	return must(http.ParseSetCookie(lines[len(lines)-1]))
}

// start returns the operator and the agent of a new workspace, with sign-in settings if they are given.
func (c company) start(t *testing.T, id, signIn string) (operator, agent *client.Client, adminToken string) {
	t.Helper()
	operator = c.server.Client(id, "")
	team := client.Team{Admin: "human:boss@" + id + ".test", Agents: []string{"agent:bot"}}
	created := succeed(operator.Init(t.Context(), team))(t)
	operator.As = chap.Operator
	if signIn != "" {
		check(t, call(t, operator, "workspace.set_sign_in", "%s", signIn))
	}
	agent = &client.Client{Server: c.server.URL, Workspace: id, As: "agent:bot", Token: created.Tokens["agent:bot"]}
	return operator, agent, created.Tokens[team.Admin]
}

func invitePerson(t *testing.T, admin *client.Client, uri string) {
	t.Helper()
	check(t, call(t, admin, "workspace.invite", `{"uri":%q,"type":"human"}`, uri))
}

func wantHTTP(t *testing.T, err error, status int) {
	t.Helper()
	if statusOf(err) != status || status == http.StatusOK && err != nil {
		t.Errorf("got %v, want HTTP %d", err, status)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func groupOf(t *testing.T, c *client.Client, group string) []string {
	for _, g := range succeed(c.Describe(t.Context()))(t).Groups {
		if g.Group == group {
			return g.Members
		}
	}
	return nil
}

func wantVerified(t *testing.T, c *client.Client) {
	t.Helper()
	verifyLog(t, c, get(t, c, "W/checkpoint"), 0, "")
}

func TestSigningIn(t *testing.T) {
	t.Parallel()
	c := company{idp: oidctest.Start(t)}
	key, _ := newSigningKey(t)
	flags := append(c.idp.Flags(), "--auth", "token", "--signing-key", key)
	c.server = chapdtest.Serve(t, flags...)
	c.other = chapdtest.ServeOn(t, c.server.DatabaseURL, append(flags, "--public-url", c.server.URL)...)
	for name, test := range map[string]func(*testing.T){
		"one sign-in and one inbox":    c.testInbox,
		"who gets in":                  c.testAdmission,
		"an address is not a member":   c.testBinding,
		"linked groups":                c.testLinkedGroups,
		"the groups of an old session": c.testOldGroups,
		"the session":                  c.testSession,
		"the way back":                 c.testCallback,
		"removal":                      c.testRemoval,
		"a recovery":                   c.testRecovery,
		"a signed workspace":           c.testSignedWorkspace,
		"oidc_token and step-up":       c.testStepUp,
		"step-up on an admin's routes": c.testStepUpOnRoutes,
		"invitation links":             c.testLinks,
		"the terminal":                 c.testTerminal,
		"an invitation in a terminal":  c.testTerminalInvitation,
		"a link does not outlive OIDC": c.testLinkEndsAtSignIn,
	} {
		t.Run(name, test)
	}
	if log := c.server.Log(); strings.Contains(log, "eyJ") || strings.Contains(log, "chapd_session") {
		t.Errorf("a credential is in the server's log:\n%s", log)
	}
}

func submitTo(t *testing.T, agent *client.Client, operator *client.Client, uri string) string {
	t.Helper()
	check(t, call(t, operator, "workspace.set_group", `{"group":"reviewers","members":[%q]}`, uri))
	draft := client.Draft{Content: "for " + agent.Workspace, Reviewers: []string{"group:reviewers"}}
	return succeed(agent.Submit(t.Context(), draft))(t)
}

func (c company) testInbox(t *testing.T) {
	const ann = "human:ann@inbox.test"
	second, secondAgent, _ := c.start(t, "inbox-2", `{"domains":["inbox.test"]}`)
	first, firstAgent, _ := c.start(t, "inbox-1", "")
	c.start(t, "inbox-closed", `{"domains":["elsewhere.test"]}`)
	invitePerson(t, first, ann)
	b := c.signIn(t, "Ann@Inbox.test")
	b.wantWorkspaces("inbox-1", "inbox-2")
	older, newer := submitTo(t, secondAgent, second, ann), submitTo(t, firstAgent, first, ann)
	inbox := b.visit(c.other.URL + "/inbox").body
	if i, j := strings.Index(inbox, older), strings.Index(inbox, newer); i < 0 || j < i {
		t.Errorf("the inbox lacks a draft, or is out of order: %s", inbox)
	}
	if list := b.visit(c.other.URL + "/workspaces").body; strings.Count(list, `"id"`) != 2 {
		t.Errorf("the workspaces are %s", list)
	}
	member := b.client("inbox-1", ann)
	digest := succeed(member.Task(t.Context(), newer))(t).Review.ArtefactDigest
	check(t, call(t, member, "decide.approve", `{"task_id":%q,"approved_artefact_digest":%q}`, newer, digest))
	wantHTTP(t, write(t, b.client("inbox-1", "agent:bot")), http.StatusForbidden)
	stranger := b.client("inbox-closed", ann)
	wantHTTP(t, errorOf(stranger.Describe(t.Context())), http.StatusForbidden)
	wantHTTP(t, call(t, stranger, "audit.read", `{}`), http.StatusForbidden)
	wantHTTP(t, call(t, stranger, "participant.join", `{"type":"human"}`), http.StatusForbidden)
	wantHTTP(t, errorOf(stranger.Init(t.Context(), client.Team{Admin: ann})), http.StatusForbidden)
	wantVerified(t, first)
}

func (c company) testAdmission(t *testing.T) {
	operator, _, _ := c.start(t, "admit", `{"domains":["admit.test"],"provider_groups":["admit-staff"]}`)
	check(t, call(t, operator, "workspace.configure", `{"join_policy":"open"}`))
	for _, login := range []string{
		"a@admit.test?unverified", "b@sub.admit.test", "c@admit.test.evil.test", "d@x.test?group=admit-other",
		"g@admit.test@x.test",
	} {
		b := c.signIn(t, login)
		b.wantWorkspaces()
		if list := b.visit(c.server.URL + "/workspaces").body; strings.Contains(list, "admit") {
			t.Errorf("%s sees %s", login, list)
		}
	}
	invitePerson(t, operator, "human:kim@x.test")
	c.signIn(t, "\u212aim@x.test").wantWorkspaces()
	c.signIn(t, "e@x.test?group=admit-staff").wantWorkspaces("admit")
	c.signIn(t, "e@x.test").wantWorkspaces()

	late := c.signIn(t, "f@x.test?unverified&sub=f-1")
	check(t, call(t, operator, "workspace.invite", `{"uri":"human:fay","type":"human","oidc_sub":"f-1"}`))
	joined := succeed(late.client("", "").JoinAdmitted(t.Context(), ""))(t).Workspaces
	if !slices.Equal(joined, []chap.Membership{{Workspace: "admit", Participant: "human:fay"}}) {
		t.Errorf("the invited subject is in %v", joined)
	}
}

func (c company) testBinding(t *testing.T) {
	operator, _, bossToken := c.start(t, "bind", `{"domains":["bind.test"]}`)
	c.signIn(t, "ann@bind.test?sub=first-ann").wantWorkspaces("bind")
	c.signIn(t, "ann@bind.test?sub=second-ann").wantWorkspaces()
	renamed := succeed(c.signIn(t, "anne@bind.test?sub=first-ann").client("", "").WhoAmI(t.Context()))(t).Session
	if len(renamed.Workspaces) != 1 || renamed.Workspaces[0].Participant != "human:ann@bind.test" {
		t.Errorf("under a new address Ann is %v", renamed.Workspaces)
	}

	boss := c.signIn(t, "boss@bind.test")
	session := succeed(boss.client("", "").JoinAdmitted(t.Context(), ""))(t)
	if len(session.Workspaces) != 0 || len(session.Pending) != 1 || session.Pending[0].Needs != "link" {
		t.Fatalf("an existing member's address gave %+v", session)
	}
	brief := chap.Token{Participant: "human:boss@bind.test", Expires: time.Now().Add(time.Hour)}
	for _, token := range []string{"", chapdtest.AdminToken, succeed(operator.CreateToken(t.Context(), brief))(t).Secret} {
		wantHTTP(t, errorOf(boss.client("", "").LinkToken(t.Context(), token)), http.StatusForbidden)
	}
	succeed(boss.client("", "").LinkToken(t.Context(), bossToken))(t)
	c.signIn(t, "boss@bind.test").wantWorkspaces("bind")
	thief := c.signIn(t, "thief@x.test").client("", "")
	wantHTTP(t, errorOf(thief.LinkToken(t.Context(), bossToken)), http.StatusConflict)
	wantVerified(t, operator)
}

func (c company) testLinkedGroups(t *testing.T) {
	operator, _, _ := c.start(t, "links", `{"domains":["links.test"],"linked_groups":{"finance":"money"}}`)
	var everyone sync.WaitGroup
	for i := range 6 {
		b := c.browser(t)
		back := c.idp.LogIn(t, b.http.Jar, c.server.URL+"/auth/login", fmt.Sprintf("p%d@links.test?group=money&group=chess", i))
		everyone.Go(func() { b.visit(back) })
	}
	everyone.Wait()
	c.signIn(t, "p0@links.test")
	if got := groupOf(t, operator, "group:finance"); len(got) != 5 || slices.Contains(got, "human:p0@links.test") {
		t.Errorf("the group holds %q", got)
	}
	if log := get(t, operator, "W/audit"); strings.Count(log, `"linked_for"`) != 7 || strings.Contains(log, "chess") {
		t.Errorf("the log lacks a change, or has a group that is none of its business:\n%s", log)
	}
	wantVerified(t, operator)
}

func (c company) testOldGroups(t *testing.T) {
	const boss, links = "human:boss@old.test", `"linked_groups":{"finance":"old-money","legal":"old-law"}`
	operator, _, bossToken := c.start(t, "old", "{"+links+"}")
	setGroup := func(group, members string) {
		check(t, call(t, operator, "workspace.set_group", `{"group":%q,"members":[%s]}`, group, members))
	}
	wantGroup := func(group string, want ...string) {
		t.Helper()
		if got := groupOf(t, operator, group); !slices.Equal(got, want) {
			t.Errorf("%s holds %q, not %q", group, got, want)
		}
	}
	session := c.signIn(t, "boss@old.test?group=old-money").client("", "")
	newcomer := c.signIn(t, "new@old.test?group=old-money")
	succeed(session.LinkToken(t.Context(), bossToken))(t)
	wantGroup("group:finance", boss)

	sql(t, c.server, `UPDATE sessions SET created = now() - interval '6 minutes' WHERE identity LIKE '%old-money%'`)
	setGroup("finance", "")
	setGroup("legal", `"`+boss+`"`)
	succeed(session.LinkToken(t.Context(), bossToken))(t)
	invitePerson(t, operator, "human:new@old.test")
	succeed(newcomer.client("", "").JoinAdmitted(t.Context(), ""))(t)
	newcomer.wantWorkspaces("old")
	wantGroup("group:finance")
	wantGroup("group:legal")

	c.signIn(t, "new@old.test?group=old-money")
	wantGroup("group:finance", "human:new@old.test")
}

func (c company) testSession(t *testing.T) {
	c.start(t, "session", `{"domains":["session.test"]}`)
	b, workspace := c.browser(t), c.server.URL+"/workspaces/session"
	cookie := b.logIn("", "ann@session.test").lastCookie()
	if !cookie.HttpOnly || cookie.SameSite != http.SameSiteLaxMode || cookie.MaxAge != 12*3600 {
		t.Errorf("the cookie is %s", cookie)
	}
	for _, request := range []struct {
		status  int
		headers []string
	}{
		{http.StatusOK, []string{"Sec-Fetch-Site", "same-origin", "Origin", c.server.URL}},
		{http.StatusUnauthorized, []string{"Sec-Fetch-Site", "cross-site"}},
		{http.StatusUnauthorized, []string{"Sec-Fetch-Site", "same-site"}},
		{http.StatusForbidden, []string{"Origin", "http://elsewhere.test"}},
		{http.StatusUnauthorized, []string{"Authorization", "Bearer wrong"}},
	} {
		if got := b.visit(workspace, request.headers...); got.status != request.status {
			t.Errorf("with %q: got %d, want %d", request.headers, got.status, request.status)
		}
	}
	holder := &client.Client{Server: c.other.URL, Workspace: "session", Token: cookie.Value}
	wantHTTP(t, errorOf(holder.Describe(t.Context())), http.StatusOK)
	check(t, b.client("", "").LogOut(t.Context()))
	await(t, "the other server to end the session", func() bool {
		return statusOf(errorOf(holder.Describe(t.Context()))) == http.StatusUnauthorized
	})

	lapsed := c.signIn(t, "bob@session.test")
	sql(t, c.server, `UPDATE tokens SET expires = now() WHERE participant = 'human:bob@session.test';
		UPDATE sessions SET expires = now() WHERE 'session' = ANY (workspaces)`)
	for _, address := range []string{workspace, c.server.URL + "/whoami"} {
		if got := lapsed.visit(address); got.status != http.StatusUnauthorized {
			t.Errorf("an expired session got %d at %s", got.status, address)
		}
	}
}

func (c company) testCallback(t *testing.T) {
	wantLed := func(response answer, page string) {
		t.Helper()
		if got := response.location(); got != c.server.URL+"/"+page {
			t.Errorf("the browser was sent to %q, not %q", got, page)
		}
	}
	b, next := c.browser(t), "#/w/shop/tasks/1"
	back := c.idp.LogIn(t, b.http.Jar, c.server.URL+"/auth/login?next="+url.QueryEscape(next), "ann@x.test")
	wantLed(c.browser(t).visit(back), "#/?sign_in_error=expired")
	wantLed(b.visit(strings.Replace(back, c.server.URL, c.other.URL, 1)), next)
	wantLed(b.visit(back), "#/?sign_in_error=expired")
	wantLed(c.browser(t).logIn("", "ann@x.test?deny"), "#/?sign_in_error=denied")

	// A code is no use in another attempt.
	victim, thief := c.browser(t), c.browser(t)
	stolen := must(url.Parse(c.idp.LogIn(t, victim.http.Jar, c.server.URL+"/auth/login", "ann@x.test"))).Query()
	stolen.Set("state", must(url.Parse(thief.visit(c.server.URL+"/auth/login").location())).Query().Get("state"))
	wantLed(thief.visit(c.server.URL+"/auth/callback?"+stolen.Encode()), "#/?sign_in_error=provider")

	for _, query := range []string{"next=//evil.test", "next=@evil.test", "port=4000", "port=70000&challenge=x"} {
		if got := b.visit(c.server.URL + "/auth/login?" + query); got.status != http.StatusBadRequest {
			t.Errorf("%s got %d", query, got.status)
		}
	}
}

func (c company) testRemoval(t *testing.T) {
	const ann, settings = "human:ann@removal.test", `{"domains":["removal.test"]}`
	first, _, _ := c.start(t, "removal-1", settings)
	second, _, _ := c.start(t, "removal-2", settings)
	b := c.signIn(t, "ann@removal.test")
	events, err := b.http.Get(c.other.URL + "/workspaces/removal-1/events")
	check(t, err)
	defer events.Body.Close()
	check(t, call(t, first, "workspace.remove_member", `{"uri":%q}`, ann))
	wantHTTP(t, errorOf(b.client("removal-1", ann).Describe(t.Context())), http.StatusForbidden)
	check(t, errorOf(io.Copy(io.Discard, events.Body)))
	c.signIn(t, "ann@removal.test").wantWorkspaces("removal-2")
	invitePerson(t, first, ann)
	succeed(b.client("", "").JoinAdmitted(t.Context(), ""))(t)
	b.wantWorkspaces("removal-2")
	check(t, call(t, second, "workspace.remove_member", `{"uri":%q}`, ann))
	wantHTTP(t, errorOf(b.client("", "").WhoAmI(t.Context())), http.StatusUnauthorized)
	c.signIn(t, "ann@removal.test").wantWorkspaces("removal-1")
}

func (c company) testRecovery(t *testing.T) {
	const settings = `{"domains":["recovery.test"]}`
	operator, _, _ := c.start(t, "recovery", settings)
	before := c.signIn(t, "ann@recovery.test")
	succeed(operator.Recover(t.Context(), "restored", true))(t)
	wantHTTP(t, errorOf(before.client("", "").WhoAmI(t.Context())), http.StatusUnauthorized)
	c.signIn(t, "ann@recovery.test").wantWorkspaces()
	check(t, call(t, operator, "workspace.set_sign_in", settings))
	c.signIn(t, "ann@recovery.test").wantWorkspaces("recovery")
}

func (c company) testSignedWorkspace(t *testing.T) {
	operator := c.server.Client("signed", "")
	check(t, call(t, operator, "workspace.create", `{"profiles":["core/1.0","security-signed/1.0"],"join_policy":"invite"}`))
	admin := c.server.Client("signed", "human:root")
	admin.Key = new(jwk.Generate())
	succeed(admin.Join(t.Context()))(t)
	check(t, call(t, admin, "workspace.set_sign_in", `{"domains":["signed.test"]}`))
	ann := c.signIn(t, "ann@signed.test").client("signed", "human:ann@signed.test")
	if pending := succeed(ann.JoinAdmitted(t.Context(), ""))(t).Pending; len(pending) != 1 || pending[0].Needs != "key" {
		t.Fatalf("pending: %v", pending)
	}
	ann.Key = new(jwk.Generate())
	succeed(ann.JoinAdmitted(t.Context(), "signed"))(t)
	check(t, call(t, ann, "task.create", `{"kind":"k","input":{},"assignee":%q}`, ann.As))
	c.signIn(t, "ann@signed.test").wantWorkspaces("signed")
	wantVerified(t, operator)
}

func (c company) testStepUp(t *testing.T) {
	operator := c.server.Client("step", "")
	check(t, call(t, operator, "workspace.create", `{"profiles":["core/1.0","identity-oidc/1.0"],"min_acr":"mfa"}`))
	ann, key := c.server.Client("step", "human:ann"), jwk.Generate()
	join := func(token string) error {
		keys := map[string]any{"keys": []jwk.Key{key.Public()}}
		params := map[string]any{"type": "human", "role": "admin", "oidc_token": token, "jwks": keys}
		return ann.Call(t.Context(), "participant.join", params, nil)
	}
	idToken := func(options string) string {
		return c.idp.IDToken(t, "ann@step.test?uri=human:ann&"+options, key.Public().Thumbprint())
	}
	manage := func(admin *client.Client) error { return call(t, admin, "workspace.configure", `{}`) }
	stale := idToken("acr=mfa&age=400")
	wantRefusal(t, join(""), chap.CodeBadCredential)
	wantRefusal(t, join(stale[:len(stale)-8]+"AAAAAAAA"), chap.CodeBadCredential)
	wantRefusal(t, join(oidctest.Start(t).IDToken(t, "ann@step.test?uri=human:ann", "n")), chap.CodeBadCredential)
	wantRefusal(t, join(c.idp.IDToken(t, "bob@step.test", "n")), chap.CodeIdentityMismatch)
	check(t, join(stale))
	wantRefusal(t, manage(ann), chap.CodeStepUp)
	check(t, join(idToken("acr=password")))
	wantRefusal(t, manage(ann), chap.CodeStepUp)
	check(t, join(idToken("acr=mfa")))
	check(t, manage(ann))

	b := c.signIn(t, "ann@step.test?age=400")
	wantRefusal(t, manage(b.client("step", ann.As)), chap.CodeStepUp)
	b.logIn("step_up=1&acr=mfa", "ann@step.test?acr=mfa")
	check(t, manage(b.client("step", ann.As)))
	if log := get(t, operator, "W/audit"); strings.Contains(log, "eyJ") {
		t.Errorf("a token is in the log:\n%s", log)
	}
	wantVerified(t, operator)
}

func (c company) testStepUpOnRoutes(t *testing.T) {
	operator := c.server.Client("routes", "")
	check(t, call(t, operator, "workspace.create", `{"profiles":["core/1.0","identity-oidc/1.0"],"join_policy":"invite"}`))
	operator.As = chap.Operator
	check(t, call(t, operator, "workspace.invite", `{"uri":"human:ann@routes.test","type":"human","role":"admin"}`))
	ann := c.signIn(t, "ann@routes.test").client("routes", "human:ann@routes.test")
	check(t, call(t, ann, "workspace.invite", `{"uri":"agent:new","type":"agent"}`))
	invitePerson(t, ann, "human:new")
	other := succeed(operator.CreateToken(t.Context(), chap.Token{Participant: "agent:other"}))(t)
	changes := func() []error {
		return []error{
			errorOf(ann.CreateToken(t.Context(), chap.Token{Participant: "agent:new"})),
			errorOf(ann.RevokeToken(t.Context(), other.ID)),
			errorOf(ann.DiscardNotices(t.Context(), chap.NoticeSelection{})),
		}
	}

	c.signIn(t, "ann@routes.test?age=400")
	for _, err := range append(changes(), errorOf(ann.CreateLink(t.Context(), client.Link{Participant: "human:new"}))) {
		wantHTTP(t, err, http.StatusForbidden)
		wantParts(t, fmt.Sprint(err), "sign in again")
	}
	succeed(ann.Tokens(t.Context()))(t)
	c.signIn(t, "ann@routes.test")
	for _, err := range changes() {
		check(t, err)
	}
}

func codeOfLink(link *client.Link) string { return strings.SplitN(link.URL, "#invite=", 2)[1] }

func (c company) testLinks(t *testing.T) {
	const bob = "human:bob"
	operator, agent, bossToken := c.start(t, "link", "")
	boss := &client.Client{Server: c.server.URL, Workspace: "link", As: "human:boss@link.test", Token: bossToken}
	guest := &client.Client{Server: c.server.URL}
	wantHTTP(t, errorOf(boss.CreateLink(t.Context(), client.Link{Participant: bob})), http.StatusConflict)
	invitePerson(t, boss, bob)
	wantHTTP(t, errorOf(agent.CreateLink(t.Context(), client.Link{Participant: bob})), http.StatusForbidden)
	newCode := func() string {
		return codeOfLink(succeed(boss.CreateLink(t.Context(), client.Link{Participant: bob}))(t))
	}
	expired := newCode()
	sql(t, c.server, `UPDATE tokens SET expires = now() WHERE workspace = 'link' AND kind = 'invitation'`)
	wantHTTP(t, errorOf(guest.AcceptInvitation(t.Context(), expired)), http.StatusForbidden)
	replaced, code := newCode(), newCode()
	for _, wrong := range []string{replaced, bossToken, ""} {
		wantHTTP(t, errorOf(guest.AcceptInvitation(t.Context(), wrong)), http.StatusForbidden)
	}
	wantHTTP(t, errorOf((&client.Client{Server: c.server.URL, Token: code}).WhoAmI(t.Context())), http.StatusUnauthorized)
	for range 2 {
		wantParts(t, send(t, guest, "POST /invitations/show", fmt.Sprintf(`{"code":%q}`, code)).body, bob)
	}
	var accepted atomic.Int32
	var guests sync.WaitGroup
	for _, server := range []*chapdtest.Server{c.server, c.other, c.server, c.other} {
		guests.Go(func() {
			token, err := (&client.Client{Server: server.URL}).AcceptInvitation(t.Context(), code)
			if err == nil {
				accepted.Add(1)
				wantHTTP(t, write(t, &client.Client{Server: server.URL, Workspace: "link", As: bob, Token: token}), http.StatusOK)
			}
		})
	}
	if guests.Wait(); accepted.Load() != 1 {
		t.Errorf("the link worked %d times", accepted.Load())
	}
	wantHTTP(t, errorOf(boss.CreateLink(t.Context(), client.Link{Participant: bob})), http.StatusForbidden)
	recovery := succeed(operator.CreateLink(t.Context(), client.Link{Participant: bob}))(t)
	check(t, call(t, boss, "workspace.remove_member", `{"uri":%q}`, bob))
	wantHTTP(t, errorOf(guest.AcceptInvitation(t.Context(), codeOfLink(recovery))), http.StatusForbidden)
}

func (c company) testLinkEndsAtSignIn(t *testing.T) {
	const cat = "human:cat@both.test"
	operator, _, _ := c.start(t, "both", "")
	invitePerson(t, operator, cat)
	link := succeed(operator.CreateLink(t.Context(), client.Link{Participant: cat}))(t)
	c.signIn(t, "cat@both.test").wantWorkspaces("both")
	wantHTTP(t, errorOf(operator.AcceptInvitation(t.Context(), codeOfLink(link))), http.StatusForbidden)
}

func (c company) testTerminal(t *testing.T) {
	const ann = "human:ann@terminal.test"
	home := t.TempDir()
	run := func(status int, words string, args ...string) string { return runAt(t, home, status, words, args...) }
	var tasks []string
	for _, id := range []string{"terminal-1", "terminal-2"} {
		operator, agent, bossToken := c.start(t, id, "")
		as := []string{"--server", c.server.URL, "--token", bossToken}
		run(0, "terminal.test", append([]string{"member", "admit", "--domain", "terminal.test"}, as...)...)
		run(0, "follows", append([]string{"group", "link", "legal", "law"}, as...)...)
		tasks = append(tasks, submitTo(t, agent, operator, ann))
	}
	for _, pasted := range []bool{true, false} {
		login := chapdtest.Command(t, "login", "--server", c.server.URL, "--no-browser")
		login.Env = append(login.Env, "HOME="+home, "XDG_CONFIG_HOME="+home)
		input, output := must(login.StdinPipe()), bufio.NewReader(must(login.StderrPipe()))
		check(t, login.Start())
		address := strings.TrimSpace(strings.TrimPrefix(must(output.ReadString('\n')), "Sign in at"))
		b := c.browser(t)
		back := must(url.Parse(b.logIn(must(url.Parse(address)).RawQuery, "ann@terminal.test?group=law").location()))
		thief := &client.Client{Server: c.server.URL}
		wantHTTP(t, errorOf(thief.RedeemCode(t.Context(), back.Query().Get("code"), "guess")), http.StatusForbidden)
		if pasted {
			fmt.Fprintln(input, back)
		} else {
			b.visit(back.String())
		}
		wantParts(t, string(must(io.ReadAll(output))), "In workspace terminal-2 you are "+ann)
		check(t, login.Wait())
	}
	wantParts(t, run(0, "2 waiting", "inbox"), "terminal-1", tasks[0], "terminal-2", tasks[1])
	run(0, "for terminal-2", "show", tasks[1])
	run(0, "", "approve", tasks[1])
	run(0, "1 waiting", "inbox")
	run(0, "group:legal", "group", "list", "-w", "terminal-1")
	run(2, "terminal-1, terminal-2", "log")
	run(1, "needs a token", "inbox", "--server", c.other.URL, "-w", "terminal-1")
	run(1, "needs a token", "call", "audit.read", "{}", "--server", c.server.URL, "-w", "terminal-1")
	run(0, "Signed out", "logout")
	run(2, "chapd login", "inbox")
}

func (c company) testTerminalInvitation(t *testing.T) {
	home := t.TempDir()
	_, _, bossToken := c.start(t, "guest", "")
	invite := []string{"member", "invite", "Bob@guest.test", "--server", c.server.URL, "--token", bossToken}
	runAt(t, home, 0, c.server.URL+"/#/w/guest", invite...)
	link := runAt(t, home, 0, "works once", append(invite, "--link")...)
	runAt(t, home, 0, "as human:bob@guest.test", "login", link)
	runAt(t, home, 1, "has been used", "login", link)
	runAt(t, home, 0, "Nothing waits for human:bob@guest.test", "inbox")
}

// runAt is like wantRun, for a user with the given home folder.
func runAt(t *testing.T, home string, status int, words string, args ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	command := chapdtest.Command(t, args...)
	command.Env = append(command.Env, "HOME="+home, "XDG_CONFIG_HOME="+home, "XDG_CACHE_HOME="+home)
	command.Stdout, command.Stderr = &stdout, &stderr
	_ = command.Run()
	if command.ProcessState.ExitCode() != status || !strings.Contains(stdout.String()+stderr.String(), words) {
		t.Errorf("chapd %q: got %v\n%s%s\nwant status %d and %q", args, command.ProcessState, &stdout, &stderr, status, words)
	}
	return stdout.String()
}

func TestAProviderThatIsDownStopsOnlySigningIn(t *testing.T) {
	t.Parallel()
	down := httptest.NewServer(http.NotFoundHandler())
	defer down.Close()
	s := chapdtest.Serve(t, "--oidc-issuer", down.URL, "--oidc-client-id", "chapd", "--auth", "token")
	check(t, write(t, newWorkspace(t, s, "shop")))
	got := company{server: s}.browser(t).visit(s.URL + "/auth/login").location()
	wantParts(t, got, "sign_in_error=provider")
}

func TestCookiesUnderHTTPSAreSecure(t *testing.T) {
	t.Parallel()
	flags := append(oidctest.Start(t).Flags(), "--auth", "token", "--public-url", "https://chapd.test")
	s := chapdtest.Serve(t, flags...)
	response := company{server: s}.browser(t).visit(s.URL + "/auth/login")
	if cookie := response.lastCookie(); !cookie.Secure || !strings.HasPrefix(cookie.Name, "__Host-") {
		t.Errorf("the cookie is %s", cookie)
	}
	wantParts(t, response.location(), "https%3A%2F%2Fchapd.test%2Fauth%2Fcallback")
}

func TestSignInSettingsAreChecked(t *testing.T) {
	t.Parallel()
	wantRun(t, 1, "needs both", "serve", "--oidc-issuer", "https://idp.test")
	wantRun(t, 1, "must be an https", "serve", "--oidc-issuer", "http://idp.test", "--oidc-client-id", "x")
	wantRun(t, 1, "in the clear", "serve", "--oidc-issuer", "https://idp.test", "--oidc-client-id", "x",
		"--public-url", "http://chapd.test")
}
