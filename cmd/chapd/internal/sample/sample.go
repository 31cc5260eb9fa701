// Package sample fills a workspace with the fictional work of a fictional shop,
// so that the review desk can be tried, tested and pictured.
package sample

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/rpc/client"
)

// Ann is the sample's admin. Every open draft and question waits for her.
const Ann = "human:ann@example.org"

const (
	bruno = "human:bruno@example.org"
	chloe = "human:chloe@example.org"

	reviewers = "group:reviewers"
	finance   = "group:finance"
)

const policy = `{"rules": [
	{"name": "everything", "reviewers": ["group:reviewers"]},
	{"name": "large refunds", "when": "context.kind == \"refund\" && context.draft.amount_minor > 20000",
		"reviewers": ["group:finance"], "approvals": 2, "escalate": {"after": "4h", "to": ["human:bruno@example.org"]}},
	{"name": "spending", "when": "[\"payment\", \"purchase_order\"].contains(context.kind)",
		"reviewers": ["group:finance"]}]}`

// A Shop is a sample workspace, and its members' tokens by URI. They are empty
// on a server without tokens.
type Shop struct {
	Workspace string
	Tokens    map[string]string
}

// Fill makes a closed workspace with the admin's client. Each call makes another.
func Fill(ctx context.Context, operator client.Client) (*Shop, error) {
	operator.As = chap.Operator
	s := &seeder{ctx: ctx, operator: &operator, tokens: map[string]string{}}
	s.create()
	s.admit(Ann, "admin")
	for _, uri := range []string{bruno, chloe, supportBot, refundBot, releaseBot, buyerBot, pricingBot, itBot} {
		s.admit(uri, "")
	}
	s.send(Ann, "workspace.set_group", `{"group":%q,"members":[%q,%q,%q]}`, reviewers, Ann, bruno, chloe)
	s.send(Ann, "workspace.set_group", `{"group":%q,"members":[%q,%q]}`, finance, Ann, chloe)
	s.send(Ann, "workspace.set_policy", `{"policy":%s}`, policy)
	lapsing := s.submit(lapsingRefund)
	s.finishedWork()
	s.openWork()
	if s.err == nil {
		_, s.err = s.as(lapsingRefund.agent).Wait(ctx, lapsing)
	}
	if s.err != nil {
		return nil, fmt.Errorf("filling the sample workspace: %w", s.err)
	}
	return &Shop{operator.Workspace, s.tokens}, nil
}

// A seeder keeps its first error, and does nothing after it.
type seeder struct {
	ctx      context.Context
	operator *client.Client
	tokens   map[string]string
	err      error
}

func (s *seeder) as(uri string) *client.Client {
	return &client.Client{Server: s.operator.Server, Workspace: s.operator.Workspace, As: uri, Token: s.tokens[uri]}
}

// create takes the first name that is free.
func (s *seeder) create() {
	const settings = `{"join_policy":"invite","require_digest":true,"erasable":true,
		"profiles":["core/1.0","review/1.0","audit-scitt/1.0","control/1.0","whisper/1.0","deliberation/1.0"]}`
	s.operator.Workspace = "example-shop"
	for n := 2; ; n++ {
		if _, err := s.operator.Describe(s.ctx); err != nil {
			break
		}
		s.operator.Workspace = fmt.Sprintf("example-shop-%d", n)
	}
	creator := *s.operator
	creator.As = ""
	s.err = creator.Call(s.ctx, "workspace.create", jsontext.Value(settings), nil)
}

func (s *seeder) admit(uri, role string) {
	if s.err != nil {
		return
	}
	var member *client.Client
	if member, s.err = s.operator.Invite(s.ctx, uri, role); s.err != nil {
		return
	}
	s.tokens[uri] = member.Token
	_, s.err = member.Join(s.ctx)
}

// send makes a call whose params are JSON, with verbs as in [fmt.Sprintf].
func (s *seeder) send(from, method, params string, args ...any) {
	if s.err == nil {
		s.err = s.as(from).Write(s.ctx, method, jsontext.Value(fmt.Sprintf(params, args...)), nil)
	}
}

// A draft's input and content are JSON.
type draft struct {
	agent, kind    string
	input, content string
	rule           chap.Rule
	dueIn          time.Duration
	revises        string
}

func (s *seeder) submit(d draft) (taskID string) {
	work := client.Draft{
		Kind: d.kind, Input: jsontext.Value(cmp.Or(d.input, "{}")), Content: jsontext.Value(d.content),
		Rule: d.rule, Revises: d.revises,
	}
	if d.dueIn != 0 {
		work.Deadline = time.Now().Add(d.dueIn).UTC().Truncate(time.Millisecond)
	}
	if s.err == nil {
		taskID, s.err = s.as(d.agent).Submit(s.ctx, work)
	}
	return taskID
}

// decide submits a draft and has a person decide it. more holds the other params.
func (s *seeder) decide(d draft, person, method, more string) (taskID string) {
	taskID = s.submit(d)
	s.send(person, method, `{"task_id":%q,"approved_artefact_digest":%q,%s}`, taskID, s.digest(d), more)
	return taskID
}

func (s *seeder) digest(d draft) log.Hash {
	content, err := log.Canonical([]byte(d.content))
	s.err = cmp.Or(s.err, err)
	return log.Digest(content)
}

// finishedWork gives the list of tasks and the log one of each outcome.
func (s *seeder) finishedWork() {
	for i, outcome := range []string{chap.OutcomeSucceeded, chap.OutcomeFailed, chap.OutcomeUnknown} {
		d := refund(100 + i)
		task := s.decide(d, bruno, "decide.approve", `"comment":"Matches the returns policy."`)
		s.send(d.agent, "approval.claim", `{"task_id":%q,"action_digest":%q}`, task, s.digest(d))
		if outcome != chap.OutcomeUnknown {
			s.send(d.agent, "approval.report", `{"task_id":%q,"outcome":%q}`, task, outcome)
		}
	}
	s.decide(refund(103), chloe, "decide.override",
		`"rationale":"Postage is not refunded.","diff":[{"op":"replace","path":"/amount_minor","value":1900}]`)
	s.decide(refund(104), Ann, "decide.reject", `"comment":"This order was refunded last week."`)
	s.send(refundBot, "task.update", `{"task_id":%q,"state":"in_progress"}`, s.submit(refund(105)))
	s.send(bruno, "control.pause", `{"scope":"task","task_id":%q,"reason":"Release freeze until Monday."}`,
		s.submit(deploy(100)))
	s.send(chloe, "control.cancel", `{"task_id":%q,"reason":"The customer rang us instead."}`, s.submit(email(100)))
}

func (s *seeder) openWork() {
	revised := apology
	revised.revises = s.decide(firstApology, bruno, "decide.reject", `"request_revision":true,
		"comment":"Don't promise a date that the carrier has not confirmed, and offer the usual 15%."`)
	s.submit(revised)

	s.submit(priceChange)
	s.submit(suspectPayment)
	release := s.decide(migration, chloe, "decide.approve", `"comment":"Rehearsed on staging; the rollback works."`)
	order := s.submit(purchaseOrder)
	s.submit(announcement)
	for i := range 34 {
		s.submit([]func(int) draft{refund, email, refund, deploy, access}[i%5](i))
	}

	s.send(purchaseOrder.agent, "whisper.ask", `{"task_id":%q,"to":[%q,%q],"deadline_ms":86400000,"urgency":"high",
		"question":"The supplier is out of the 1.7 litre kettle. Order the 1.5 litre one instead?",
		"options":[{"id":"swap","label":"Order the smaller one"},{"id":"wait","label":"Wait for stock"}],
		"default_if_lapsed":"wait"}`, order, Ann, bruno)
	s.send(migration.agent, "deliberate.open", `{"deliberation_id":"dlb_freeze","task_id":%q,"to":[%q,%q,%q],
		"rule":"quorum:2","question":"Should the release freeze start on Thursday, a day early?"}`,
		release, Ann, bruno, chloe)
	s.send(bruno, "deliberate.vote", `{"deliberation_id":"dlb_freeze","vote":"yea"}`)
}
