package desk_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/internal/testkit/oidctest"
	"github.com/chapd/chapd/rpc/client"
)

// byName returns a server's address in the form that passkeys need.
func byName(address string) string { return strings.Replace(address, "127.0.0.1", "localhost", 1) }

// addProvider restarts a server with a provider and any further flags, and returns its public address.
func addProvider(server *chapdtest.Server, provider *oidctest.Provider, flags ...string) string {
	server.Stop()
	server.Flags = append(server.Flags, "--public-url", byName(server.URL))
	server.Flags = append(append(server.Flags, provider.Flags()...), flags...)
	server.Start()
	return byName(server.URL)
}

func (b *tab) signInAs(login string) {
	b.t.Helper()
	b.click("button", "Sign in with")
	b.logIn(login)
}

// logIn fills in the provider's page.
func (b *tab) logIn(login string) {
	b.t.Helper()
	b.write("[name=login]", login)
	b.press(enter)
}

// account presses a button under the person's name.
func (b *tab) account(label string) {
	b.t.Helper()
	b.click(".account", "")
	b.click("dialog button", label)
}

func TestSigningInWithAProvider(t *testing.T) {
	s := newShop(t)
	address := addProvider(s.Server, oidctest.Start(t))
	task := s.titled("One")[0]
	depot := &shop{s.Server, t, map[string]*client.Client{"": s.Client("depot", "")}}
	depot.send("", "workspace.create", `{"profiles":[%s,"identity-oidc/1.0"]}`, allProfiles)
	depot.clients[bot] = s.Client("depot", bot)
	depot.join(bot)
	depot.titled("Two")

	b := newTab(t)
	b.visit(address + "/#/w/shop/tasks/" + task)
	b.signInAs("ann@example.org?deny")
	b.see("[role=alert]", "did not let you in")
	b.signInAs("ann@example.org?age=400")
	b.see(".welcome", "You are not in shop", "invite ann@example.org")

	const invitation = `{"uri":%q,"type":"human","role":"admin"}`
	s.send(chap.Operator, "workspace.invite", invitation, ann)
	operator := s.Client("depot", "")
	operator.As = chap.Operator
	check(t, operator.Call(t.Context(), "workspace.invite", jsontext.Value(fmt.Sprintf(invitation, ann)), nil))
	b.reload()
	b.ready("One")
	b.click(".brand", "")
	b.seeAll(".waiting .title", "One", "Two")
	inspect(b, "all-workspaces")
	b.click(".waiting", "Two")
	b.click(".bar button", "Approve")
	b.see(strip, "Approved: Two")

	// Her sign-in is too old for a privileged call.
	b.visit(address + "/#/w/depot/log")
	b.see(".listing")
	const makeToken = `import("/desk/http.js").then(({post}) => post("workspaces/depot/tokens", {auditor: true}))`
	if status := evaluate[int](b, makeToken+`.then(() => 201, ({status}) => status)`); status != 403 {
		t.Errorf("making a token got the status %d", status)
	}
	b.see("dialog", "needs a recent sign-in")
	b.reload()
	b.account("Signing keys")
	b.click("dialog button", "Use a key that this browser keeps")
	b.signInAs("ann@example.org")
	b.see(".listing")
	b.account("Signing keys")
	b.click("dialog button", "Use a key that this browser keeps")
	b.see("dialog summary", "Key ")
	b.click("dialog button", "Close")

	b.account("Sign out")
	b.see(".welcome", "Sign in with")
	b.visit(address + "/#/w/shop")

	// Bob has a token, and links it.
	b.click("summary", "Use a token")
	b.signIn(s.as(bob).Token)
	b.account("Link to")
	b.logIn("ann@example.org?sub=bob")
	b.see(".welcome", "ann@example.org", bob)
	b.click("button", "Link them")
	b.see(".account", "bob@example.org")
	if evaluate[bool](b, `import("/desk/http.js").then(({token}) => token() !== null)`) {
		t.Error("the browser still keeps the token")
	}
}

func TestAnInvitationLink(t *testing.T) {
	s := newShop(t)
	s.titled("One")
	s.send(chap.Operator, "workspace.invite", `{"uri":%q,"type":"human"}`, ann)
	body := strings.NewReader(fmt.Sprintf(`{"participant":%q}`, ann))
	request, err := http.NewRequestWithContext(t.Context(), "POST", s.URL+"/workspaces/shop/invitations", body)
	check(t, err)
	request.Header.Set("Authorization", "Bearer "+chapdtest.AdminToken)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	check(t, err)
	defer response.Body.Close()
	var invitation struct{ Link string }
	check(t, json.NewDecoder(response.Body).Decode(&invitation))

	scanner, b := newTab(t), newTab(t)
	scanner.visit(invitation.Link)
	scanner.see("h1", "Join shop")
	b.visit(invitation.Link)
	b.click("button", "Accept the invitation")
	b.see("h1", "You have joined shop")
	b.reload()
	b.click("button", "Open the desk")
	b.click(".bar button", "Approve")
	b.see(strip, "Approved: One")
	scanner.reload()
	scanner.see("h1", "This link no longer works")
}

func TestBrowserNotifications(t *testing.T) {
	s := newShop(t)
	s.titled("Old")
	b := s.desk("")
	// A headless browser has no desktop to show one on.
	evaluate[bool](b, `(window.shown = [], document.hasFocus = () => false, window.Notification = class {
		static permission = "granted";
		static requestPermission = async () => "granted";
		constructor(title, {body}) { this.text = title + ": " + body; shown.push(this); }
		close() {}
	}, true)`)
	b.account("Notices")
	b.see("dialog", "This server sends you no email")
	b.click("label", "Notify me")
	await[bool](b, "a first look", `performance.getEntriesByType("resource").some((r) => /newest/.test(r.name))`)
	b.click("dialog button", "Close")
	s.titled("New")
	const want = "A draft waits for you in shop: refund, from agent:bot"
	if got := await[string](b, "a notification", `shown.map(({text}) => text).join("|")`); got != want {
		t.Errorf("the notifications are %q, want %q", got, want)
	}
	evaluate[bool](b, "(shown[0].onclick(), true)")
	b.see(heading, "New")
}

func TestNewcomersToASignedWorkspace(t *testing.T) {
	shareBrowser(t)
	server := chapdtest.Serve(t, "--auth", "token")
	address := addProvider(server, oidctest.Start(t))
	const settings = `{"join_policy":"invite","profiles":["core/1.0","review/1.0","security-signed/1.0"]}`
	check(t, server.Client("vault", "").Call(t.Context(), "workspace.create", jsontext.Value(settings), nil))

	admin := newTab(t)
	admin.plugIn()
	admin.visit(address + "/#token=" + server.Client("vault", ann).Token)
	admin.click("button", "Join")
	admin.seeNo(".banners", "not a member")
	admin.addPasskey()
	admin.account("Signing keys")
	admin.click("dialog summary", "Passkey ")
	inspect(admin, "keys")
	admin.visit(address + "/#/w/vault/admin/people")
	admin.write(labelled("Addresses"), "bob@example.org\ncy@example.org")
	admin.click(".card .primary", "Invite")
	admin.see(".notice", "2 people can now sign in")
	admin.click(labelled("New link: cy@example.org"), "")
	admin.click("dialog .primary", "Make the link")

	wantKey := func(b *tab) {
		t.Helper()
		b.account("Signing keys")
		b.click("dialog summary", "Key ")
		b.see("dialog", "Made in this browser")
	}
	b := newTab(t)
	b.visit(address + "/#/w/vault")
	b.signInAs("bob@example.org")
	b.see(".welcome", "vault waits for you")
	inspect(b, "newcomer")
	b.click("button", "Join vault")
	wantKey(b)

	b.visit(admin.shown("#invite="))
	b.click("button", "Accept the invitation")
	b.click("button", "Open the desk")
	b.see(".account", "cy@example.org")
	wantKey(b)
}
