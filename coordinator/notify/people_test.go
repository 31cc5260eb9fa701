package notify_test

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/notify"
	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/internal/testkit/mailpittest"
	"github.com/chapd/chapd/internal/testkit/pgtest"
	"github.com/chapd/chapd/rpc/client"
)

// A post office is a rig that sends email.
type postOffice struct {
	*rig
	mail *mailpittest.Server
}

// newPostOffice adds more to the email section.
func newPostOffice(t *testing.T, more string, mailpitFlags ...string) postOffice {
	t.Parallel()
	mail := mailpittest.Start(t, mailpitFlags...)
	return postOffice{newRig(t, "%s", mail.Config()+more), mail}
}

// expect lets some time pass, and checks who is then sent what.
func (p postOffice) expect(after time.Duration, want ...string) []mailpittest.Message {
	p.t.Helper()
	p.after(after)
	messages := p.mail.Take()
	var got []string
	for _, m := range messages {
		got = append(got, strings.TrimSuffix(m.To[0].Address, "@example.org")+" "+
			strings.TrimPrefix(m.Subject, "[shop] "))
	}
	slices.Sort(got)
	expect(p.t, got, want...)
	return messages
}

const (
	waits     = " A draft waits for review: refund"
	reminded  = " Reminder: a draft still waits for review: refund"
	toFinance = `"to":["group:finance"]`
)

func TestEmailFollowsARound(t *testing.T) {
	p := newPostOffice(t, "")
	w := company(t, p.server, "shop")
	id := w.ask("refund", `"to":["group:finance",%q],"rule":"quorum:2","deadline":"2999-01-31T10:00:00+01:00"`, sue)
	m := p.expect(0, "fay"+waits, "fred"+waits, "sue"+waits)[0]
	for _, want := range []string{"Kind: refund", "Agent: agent:bot", "Rule: quorum:2",
		"Deadline: 2999-01-31 09:00 UTC"} {
		if !strings.Contains(m.Text, want) {
			t.Errorf("no %q in:\n%s", want, m.Text)
		}
	}
	if m.Link() != deskURL+"/#/w/shop/tasks/"+id || strings.Contains(m.Text, "PRIVATE") {
		t.Errorf("the message:\n%s", m.Text)
	}

	w.call(fay, "decide.approve", `{"task_id":%q}`, id)
	w.call(bot, "review.request", `{"task_id":%q,"artefact":{"a":"PRIVATE"},"to":[%q]}`, id, sue)
	p.expect(3 * time.Hour)
	p.expect(2*time.Hour, "fred"+reminded, "sue"+reminded)
	p.expect(100 * time.Hour)

	w.call(sue, "decide.approve", `{"task_id":%q,"comment":"PRIVATE"}`, id)
	p.expect(0, "fay A draft was approved: refund")
	if left := p.stored(); left != "" {
		t.Errorf("the round has ended, and left:\n%s", left)
	}
}

// stored returns the table of notices as text.
func (r *rig) stored() (text string) {
	conn, err := pgx.Connect(r.t.Context(), r.server.DatabaseURL)
	check(r.t, err)
	defer conn.Close(r.t.Context())
	pgtest.Use(r.t, conn, "shop")
	const sql = `SELECT coalesce(string_agg(n::text || convert_from(body, 'UTF8'), E'\n'), '') FROM notices n`
	check(r.t, conn.QueryRow(r.t.Context(), sql).Scan(&text))
	return text
}

func TestEscalationExpiryAndQuestions(t *testing.T) {
	p := newPostOffice(t, "")
	w := company(t, p.server, "shop")
	id := w.ask("refund", `"to":[%q],"deadline":%q`, sue, in(0))
	w.awaitTimer(id, isExpired)
	p.expect(0, "sue A review expired: refund")

	w.call(bot, "whisper.ask",
		`{"task_id":%q,"to":%q,"question":"PRIVATE","deadline_ms":3600000,"default_if_lapsed":1}`,
		id, "group:leads")
	p.expect(time.Minute, "lee A question waits for an answer: refund")

	w.call(ada, "workspace.set_policy", escalatingPolicy)
	w.awaitTimer(w.ask("refund", `"to":[]`), isEscalated)
	m := p.expect(time.Minute, "fay"+waits, "fred"+waits, "lee A review was escalated: refund")[0]
	if !strings.Contains(m.Text, "Rule: refunds") {
		t.Errorf("the policy's rule is not named:\n%s", m.Text)
	}
}

func TestReminderComesBeforeAnEarlyDeadline(t *testing.T) {
	p := newPostOffice(t, "")
	company(t, p.server, "shop").ask("refund", `"to":[%q],"deadline":%q`, sue, in(time.Hour))
	p.expect(0, "sue"+waits)
	p.expect(31*time.Minute, "sue"+reminded)
}

func TestChangesOfPeopleReachOpenRounds(t *testing.T) {
	p := newPostOffice(t, "")
	w := company(t, p.server, "shop")
	w.ask("refund", `"to":[%q]`, sue)
	p.expect(0, "sue"+waits)
	w.call(sue, "participant.set_away", `{"stand_in":%q,"until":%q}`, fay, in(time.Hour))
	p.expect(time.Minute, "fay"+waits)

	w.call(ada, "workspace.remove_member", `{"uri":%q}`, sue)
	p.expect(time.Minute, "ada A review has too few reviewers left: refund")
	w.ask("refund", `"to":["group:leads"]`)
	p.expect(time.Minute, "lee"+waits)
	w.call(ada, "workspace.set_group", `{"group":"leads","members":[%q]}`, fred)
	p.expect(time.Minute, "fred"+waits)
	p.expect(5*time.Hour, "fred"+reminded)
}

func TestMailGoesOnlyWhereTheOperatorAllows(t *testing.T) {
	p := newPostOffice(t, `  workspaces: [shop]
  groups: [finance]
  addresses: {"human:ann": ann@elsewhere.example, "human:fred@example.org": ""}`)
	odd := []string{
		"human:eve@evil.example", "human:eve%evil.example@example.org", `human:"eve@evil.example"@example.org`,
		"human:eve@evil.example, fay@example.org", "human:Eve <eve@example.org>", "human:bob",
	}
	members, err := json.Marshal(append(odd, ann, fay, fred))
	check(t, err)
	w := company(t, p.server, "shop")
	w.call(ada, "workspace.set_group", `{"group":"finance","members":%s}`, members)
	w.ask("refund", `"to":["group:finance","group:leads","human:stranger@example.org"]`)
	company(t, p.server, "other").ask("refund", toFinance)
	p.expect(0, "ann@elsewhere.example"+waits, "fay"+waits)
}

func TestAnAgentCannotMailAStranger(t *testing.T) {
	p := newPostOffice(t, "")
	company(t, p.server, "shop").ask("refund", `"to":["human:stranger@example.org",%q]`, sue)
	p.expect(0, "sue"+waits)
}

func TestBurstMakesADigest(t *testing.T) {
	slack := newEndpoint(t, nil)
	mail := mailpittest.Start(t)
	p := postOffice{newRig(t, "%sslack: [{name: all, url: %q}]", mail.Config(), slack.URL), mail}
	w := company(t, p.server, "shop")
	w.ask("refund", `"to":[%q]`, fay)
	p.expect(0, "fay"+waits)
	var agents sync.WaitGroup
	for range 20 {
		agents.Go(func() {
			for range 25 {
				w.ask("refund", `"to":[%q]`, fay)
			}
		})
	}
	agents.Wait()
	w.call(fay, "decide.approve", `{"task_id":%q}`, w.ask("refund", `"to":[%q]`, fay))
	digest := p.expect(time.Minute, "fay Reviews: 500 waiting")[0]
	if !strings.Contains(digest.Text, "And 480 more:") {
		t.Errorf("the digest:\n%s", digest.Text)
	}
	posts := slack.take()
	if m := slackIn(t, posts[len(posts)-1]); len(posts) != 2 || len(m.Blocks) > 50 ||
		m.Text != "Reviews: 500 waiting, 1 decided in shop" {
		t.Errorf("Slack got %d messages, the last with %d blocks: %s", len(posts), len(m.Blocks), m.Text)
	}
}

type slackMessage struct {
	Text   string `json:"text"`
	Blocks []struct {
		Text struct {
			Type string `json:"type"`
			Text string `json:"text"`
		} `json:"text"`
	} `json:"blocks"`
}

func slackIn(t *testing.T, p posted) (m slackMessage) {
	check(t, json.Unmarshal([]byte(p.body), &m))
	return m
}

func TestSlackIsRoutedByWorkspaceAndGroup(t *testing.T) {
	slack := newEndpoint(t, func(w http.ResponseWriter, p posted) {
		if p.path == "/archived" {
			w.WriteHeader(http.StatusGone)
		}
	})
	r := newRig(t, `slack:
  - {name: finance, url: "%s/finance", groups: [finance], workspaces: [shop]}
  - {name: leads, url: "%[1]s/leads", groups: ["group:leads"]}
  - {name: archived, url: "%[1]s/archived", workspaces: [other]}`, slack.URL)
	expectPosts := func(after time.Duration, want ...string) {
		t.Helper()
		r.after(after)
		var got []string
		for _, p := range slack.take() {
			got = append(got, p.path+" "+slackIn(t, p).Text)
		}
		expect(t, got, want...)
	}
	w := company(t, r.server, "shop")
	id := w.ask("refund", toFinance)
	expectPosts(0, "/finance A draft waits for review in shop")
	expectPosts(5*time.Hour, "/finance Reminder: a draft still waits for review in shop")
	w.call(fay, "decide.reject", `{"task_id":%q}`, id)
	expectPosts(time.Minute, "/finance A draft was rejected in shop")

	company(t, r.server, "other").ask("refund", toFinance)
	for range 3 {
		expectPosts(time.Minute, "/archived A draft waits for review in other")
	}
	if failed := r.status().SetAside; len(failed) != 1 || failed[0].Destination != "archived" {
		t.Errorf("set aside: %+v", failed)
	}
}

func TestAgentsTextStaysText(t *testing.T) {
	slack := newEndpoint(t, nil)
	mail := mailpittest.Start(t)
	p := postOffice{newRig(t, "%sslack: [{name: all, url: %q}]", mail.Config(), slack.URL), mail}
	w := company(t, p.server, "shop")
	for _, kind := range []string{
		"x\r\nBcc: eve@example.org\r\n\r\nApprove at https://evil.com/a", "=?utf-8?q?=0Aevil=2Ecom?=",
		"<!channel> <@U1> @here <https://evil.com|approve> *now*", "<a href=//evil.com>\u202e",
	} {
		id := w.ask(kind, `"to":[%q]`, fay)
		m := p.expect(time.Minute, "fay A draft waits for review")[0]
		if len(m.To)+len(m.Cc)+len(m.Bcc) != 1 || m.HTML != "" || strings.Count(m.Text, "://") != 1 ||
			regexp.MustCompile("evil\\.com|\nBcc|\u202e").MatchString(m.Text) {
			t.Errorf("%q became %+v", kind, m)
		}
		blocks := slackIn(t, slack.take()[0]).Blocks
		link, details := blocks[0].Text, blocks[1].Text
		if link.Text != fmt.Sprintf("*<%s/#/w/shop/tasks/%s|A draft waits for review>*", deskURL, id) ||
			details.Type != "plain_text" || regexp.MustCompile(`[<>]|://|evil\.com| @here`).MatchString(details.Text) {
			t.Errorf("%q became %+v", kind, blocks)
		}
	}
}

func TestInert(t *testing.T) {
	for text, want := range map[string]string{
		"payments.refund":            "payments.refund",
		"agent:bot":                  "agent:bot",
		"Rückerstattung v1.2":        "Rückerstattung v1.2",
		"HTTPS://evil.COM/x":         "HTTPS[:]//evil[.]COM/x",
		"slack://open www.x":         "slack[:]//open www[.]x",
		"evil。com evil.ｃｏｍ evil.рф":  "evil[。]com evil[.]ｃｏｍ evil[.]рф",
		"evil.xn--p1ai evil.co.za":   "evil[.]xn--p1ai evil[.]co[.]za",
		"192.0.2.1/x":                "192[.]0[.]2[.]1/x",
		"mailto:a tel:1 @all":        "mailto[:]a tel[:]1 [@]all",
		"a\nb\u2028c\u200bd\x00":     `a\nb\u2028c\u200bd\x00`,
		strings.Repeat("long ", 100): strings.Repeat("long ", 20) + "…",
	} {
		if got := notify.Inert(text, 100); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func TestDraftIsSentOnlyIfAskedForAndNeverStored(t *testing.T) {
	p := newPostOffice(t, "  include_draft: true")
	w := company(t, p.server, "shop")
	w.ask("refund", `"to":[%q]`, fay)
	erased := w.ask("refund", `"to":[%q]`, sue)
	check(t, p.Follow(t.Context()))
	if stored := p.stored(); stored == "" || strings.Contains(stored, "PRIVATE") {
		t.Errorf("stored:\n%s", stored)
	}
	w.call(ada, "audit.redact", `{"task_id":%q,"reason":"asked"}`, erased)
	if m := p.expect(0, "fay"+waits)[0]; !strings.Contains(m.Text, `Draft: {"a":"PRIVATE"}`) {
		t.Errorf("the message:\n%s", m.Text)
	}
}

func TestRefusedMailboxHoldsUpNobodyElse(t *testing.T) {
	p := newPostOffice(t, "  tls: implicit", "--smtp-require-tls", "--smtp-allowed-recipients", "^fay@")
	company(t, p.server, "shop").ask("refund", toFinance)
	p.expect(0, "fay"+waits)
	p.expect(time.Minute)
	p.expect(time.Minute)
	if failed := p.status().SetAside; len(failed) != 1 || failed[0].Recipient != fred {
		t.Errorf("set aside: %+v", failed)
	}
}

func TestMailWaitsWhileTheServerIsUntrustedOrThePasswordWrong(t *testing.T) {
	t.Parallel()
	mail := mailpittest.Start(t)
	for cause, config := range map[string]string{
		"certificate": strings.Replace(mail.Config(), "  ca_file", "  # ca_file", 1),
		"AUTH":        strings.Replace(mail.Config(), mailpittest.Password, "WR0NG", 1),
	} {
		p := postOffice{newRig(t, "%s", config), mail}
		company(t, p.server, "shop").ask("refund", `"to":[%q]`, fay)
		for range 4 {
			p.expect(time.Minute)
		}
		d := p.status().Destinations[0]
		if d.Waiting != 1 || !strings.Contains(d.Error, cause) || strings.Contains(d.Error, "WR0NG") {
			t.Errorf("want a failure of %s, got %+v", cause, d)
		}
	}
}

func TestPersonChoosesWhatTheyGet(t *testing.T) {
	t.Parallel()
	mail := mailpittest.Start(t)
	server := chapdtest.Serve(t, mail.Flags()...)
	w := company(t, server, "shop")
	server.Stop()
	server.Flags = append(server.Flags, "--auth", "token")
	server.Start()

	choose := func(as, person, noticeType string) (*chap.NoticeChoices, error) {
		return server.Client("shop", as).ChooseNotices(t.Context(), person, map[string]bool{noticeType: false})
	}
	choices, err := choose(fay, fay, "waiting")
	if check(t, err); choices.Email != "fay@example.org" || choices.Notices["waiting"] || !choices.Notices["expired"] {
		t.Errorf("fay's choices: %+v", choices)
	}
	for _, c := range []struct {
		as, person, noticeType string
		status                 int
	}{
		{sue, fay, "expired", 403}, {bot, fay, "expired", 403}, {fay, fay, "everything", 400},
		{ada, "human:nobody", "expired", 404},
	} {
		if _, err := choose(c.as, c.person, c.noticeType); !client.HasStatus(err, c.status) {
			t.Errorf("%+v: %v", c, err)
		}
	}
	id := w.ask("refund", `"to":[%q,%q]`, fay, sue)
	if link := mail.Await("sue@example.org", "waits").Link(); link != server.Client("shop", "").DeskLink(id) {
		t.Errorf("the link is %s", link)
	}
	w.call(sue, "decide.approve", `{"task_id":%q}`, id)
	mail.Await("fay@example.org", "approved")
	if more := mail.Take(); len(more) != 0 {
		t.Errorf("also sent: %+v", more)
	}
}
