package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/testkit/chapdtest"
)

// holding returns another user of the same server, who has nothing but a token.
func (u *shellUser) holding(token string) *shellUser {
	holder := newShellUser(u.t, u.api.Server, "").with("CHAPD_WORKSPACE=", "CHAPD_TOKEN="+token)
	holder.api.Token = token
	return holder
}

// newOperator returns a user who has no token, on the machine of a new server that needs one.
func newOperator(t *testing.T) *shellUser {
	t.Parallel()
	server := chapdtest.Serve(t, "--auth=token")
	return newShellUser(t, server.URL, "").with("CHAPD_DATA_DIR=" + server.DataDir)
}

// closedShop has an operator run chapd init.
func closedShop(t *testing.T) (operator, bot, ann *shellUser) {
	operator = newOperator(t)
	printed := operator.expect(0, "", "", "init", "shop", "--admin", "human:ann", "--agent", "agent:bot", "--json")
	var created chap.NewWorkspace
	if err := json.Unmarshal([]byte(printed.Stdout), &created); err != nil || len(created.Tokens) != 2 {
		t.Fatalf("init printed %q: %v", printed.Stdout, err)
	}
	return operator, operator.holding(created.Tokens["agent:bot"]), operator.holding(created.Tokens["human:ann"])
}

func (u *shellUser) add(uri string, flags ...string) *shellUser {
	u.t.Helper()
	return u.holding(u.expect(0, "Added "+uri, "", append([]string{"member", "add", uri}, flags...)...).Stdout)
}

func TestInit(t *testing.T) {
	operator, _, ann := closedShop(t)
	workspace, err := ann.api.Describe(t.Context())
	if err != nil || workspace.JoinPolicy != "invite" || !workspace.RequireDigest || len(workspace.Members) != 2 {
		t.Errorf("init made %+v, %v", workspace, err)
	}
	operator.expect(1, "exists", "", "init", "shop", "--admin", "human:eve")
	operator.expect(1, "HTTP 400", "", "init", "other", "--admin", "agent:bot")
	operator.expect(1, "HTTP 400", "", "init", "other", "--admin", "human:ann", "--reviewer", "bob")
	operator.expect(2, "--admin", "", "init", "other")
	ann.expect(1, "admin token", "", "init", "other", "--admin", "human:ann")

	operator.expect(0, "\nhuman:bob  chapd_", "", "init", "other", "--admin", "human:ann", "--reviewer", "human:bob")
	operator.expect(0, "group:reviewers  human:ann, human:bob\n", "", "group", "list", "-w", "other")
}

func TestMembersAndGroupsDecideWhoReviews(t *testing.T) {
	operator, bot, ann := closedShop(t)
	bob, cy := ann.add("human:bob"), operator.add("human:cy")
	ann.expect(1, "a member already", "", "member", "add", "human:bob")
	ann.expect(2, "not a URI", "", "member", "add", "bob")
	bob.expect(1, "-32011", "", "group", "set", "finance", "human:bob")
	bot.expect(1, "-32011", "", "member", "add", "human:eve")
	ann.expect(0, "group:finance is now", "", "group", "set", "finance", "human:ann", "human:bob")
	ann.expect(0, "group:finance\n", "", "member", "list")

	id := bot.submit(`1`, "--reviewer", "group:finance", "--rule", "quorum:2")
	cy.decide(1, "-32011", "", "approve", id)
	bob.decide(0, "still waiting for group:reviewers, group:finance", "", "approve", id)
	operator.expect(0, "Removed human:bob", "", "member", "remove", "human:bob")
	bob.expect(1, "401", "", "inbox")
	operator.expect(0, "", "", "group", "set", "group:finance", "human:ann", "human:cy")
	ann.decide(0, "still waiting", "", "approve", id)
	cy.decide(0, "Approved: ", "", "approve", id)
	bot.expect(0, "approved by human:ann, human:cy\n", "", "show", id)

	operator.expect(1, "-32011", "", "member", "remove", "human:ann")
	operator.expect(0, "has the role admin", "", "member", "set-role", "human:cy", "admin")
	cy.expect(0, "Deleted group:finance", "", "group", "set", "finance")
	if groups := cy.expect(0, "", "", "group", "list",
		"--json").Stdout; groups != `{"group":"group:reviewers","members":["human:ann"]}`+"\n" {
		t.Errorf("the groups are %s", groups)
	}
}

func TestAnAgentsTokenDoesItsWorkAndReadsNoOthers(t *testing.T) {
	operator, bot, ann := closedShop(t)
	theirs := ann.add("agent:other").submit(`"a customer's data"`, "--reviewer", "human:ann")
	ann.decide(0, "Rejected", "", "reject", theirs)

	finish := bot.start(strings.NewReader(`{"amount":5}`), "submit", "--wait")
	id := ann.nextDraft()
	ann.decide(0, "Approved", "", "approve", id)
	finish(0, `{"amount":5}`)
	digest := bot.wantTask(id, chap.StateCompleted, `{"amount":5}`).Review.ArtefactDigest
	claim := []string{"call", "approval.claim", `{"task_id":"` + id + `","action_digest":"` + digest.String() + `"}`}
	bot.expect(0, `"claimed": true`, "", claim...)
	bot.expect(1, "-32901", "", claim...)

	bot.expect(1, "HTTP 40", "", "show", theirs)
	bot.expect(1, "HTTP 403", "", "export")
	bot.expect(1, "--read-all", "", "log")
	bot.expect(0, "approval.claim", "", "log", "--task", id)
	trusted := bot.holding(operator.expect(0, "", "", "token", "create", "--participant", "agent:bot",
		"--read-all").Stdout)
	trusted.expect(0, "a customer's data", "", "show", theirs)
	operator.expect(0, "agent:bot (reads all)", "", "token", "list")
}

func TestTheLocalAdminTokenGoesOnlyToItsOwnServer(t *testing.T) {
	operator, _, _ := closedShop(t)
	another := chapdtest.Serve(t, "--auth=token")
	operator.expect(1, "is not the server of", "", "member", "list", "--server", another.URL)
	operator.expect(1, "--data-dir", "", "member", "list", "--data-dir", t.TempDir())
	for url, want := range map[string]bool{
		"http://localhost:1": true, "http://127.0.0.1": true, "https://[::1]:1": true,
		"http://localhost.example": false, "http://localhost@example.org": false, "http://192.0.2.1": false, "%": false,
	} {
		if isLoopback(url) != want {
			t.Errorf("isLoopback(%q) is not %v", url, want)
		}
	}
}
