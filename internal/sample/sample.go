// Package sample fills a workspace with the fictional work of a fictional shop,
// so that the review desk can be tried, tested and pictured.
package sample

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/rpc/client"
)

// The sample's people. Every open draft and question waits for ann.
const (
	ann   = "human:ann@example.org"
	bruno = "human:bruno@example.org"
	chloe = "human:chloe@example.org"
)

// Seed makes a workspace on a server that has no tokens, and returns its id.
// Each call makes another.
func Seed(ctx context.Context, server string) (workspace string, err error) {
	s := &seeder{ctx: ctx, server: server}
	s.create()
	for _, uri := range []string{ann, bruno, chloe} {
		if s.err == nil {
			_, s.err = s.as(uri).Join(ctx)
		}
	}
	s.finishedWork()
	s.openWork()
	if s.err != nil {
		return "", fmt.Errorf("filling the sample workspace: %w", s.err)
	}
	return s.workspace, nil
}

// A seeder keeps its first error, and does nothing after it.
type seeder struct {
	ctx               context.Context
	server, workspace string
	err               error
}

func (s *seeder) as(uri string) *client.Client {
	return &client.Client{Server: s.server, Workspace: s.workspace, As: uri}
}

// create takes the first name that is free.
func (s *seeder) create() {
	const profiles = `{"profiles":["core/1.0","review/1.0","audit-scitt/1.0","control/1.0","whisper/1.0","deliberation/1.0"]}`
	s.workspace = "example-shop"
	for n := 2; ; n++ {
		if _, err := s.as("").Describe(s.ctx); err != nil {
			break
		}
		s.workspace = fmt.Sprintf("example-shop-%d", n)
	}
	s.err = s.as("").Call(s.ctx, "workspace.create", jsontext.Value(profiles), nil)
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
	rule           rules.Rule
	dueIn          time.Duration
	revises        string
}

func (s *seeder) submit(d draft) (taskID string) {
	work := client.Draft{
		Kind: d.kind, Input: jsontext.Value(cmp.Or(d.input, "{}")), Content: jsontext.Value(d.content),
		Reviewers: []string{ann, bruno, chloe}, Rule: d.rule, Revises: d.revises,
	}
	if d.dueIn != 0 {
		work.Deadline = time.Now().Add(d.dueIn).UTC().Truncate(time.Second)
	}
	if s.err == nil {
		taskID, s.err = s.as(d.agent).Submit(s.ctx, work)
	}
	return taskID
}

// finishedWork gives the list of tasks and the log one of each outcome.
func (s *seeder) finishedWork() {
	for i, outcome := range []string{rules.OutcomeSucceeded, rules.OutcomeFailed, rules.OutcomeUnknown} {
		d := refund(100 + i)
		task := s.submit(d)
		s.send(bruno, "decide.approve", `{"task_id":%q,"comment":"Matches the returns policy."}`, task)
		content, err := log.Canonical([]byte(d.content))
		s.err = cmp.Or(s.err, err)
		s.send(d.agent, "approval.claim", `{"task_id":%q,"action_digest":%q}`, task, log.Digest(content))
		if outcome != rules.OutcomeUnknown {
			s.send(d.agent, "approval.report", `{"task_id":%q,"outcome":%q}`, task, outcome)
		}
	}
	s.send(chloe, "decide.override", `{"task_id":%q,"rationale":"Postage is not refunded.","diff":[{"op":"replace","path":"/amount_minor","value":1900}]}`, s.submit(refund(103)))
	s.send(ann, "decide.reject", `{"task_id":%q,"comment":"This order was refunded last week."}`, s.submit(refund(104)))
	s.send(bruno, "control.pause", `{"scope":"task","task_id":%q,"reason":"Release freeze until Monday."}`, s.submit(deploy(100)))
	s.send(chloe, "control.cancel", `{"task_id":%q,"reason":"The customer rang us instead."}`, s.submit(email(100)))
}

func (s *seeder) openWork() {
	revised := apology
	revised.revises = s.submit(firstApology)
	s.send(bruno, "decide.reject", `{"task_id":%q,"request_revision":true,"comment":"Don't promise a date that the carrier has not confirmed, and offer the usual 15%%."}`, revised.revises)
	s.submit(revised)

	s.submit(priceChange)
	s.submit(suspectPayment)
	release := s.submit(migration)
	s.send(chloe, "decide.approve", `{"task_id":%q,"comment":"Rehearsed on staging; the rollback works."}`, release)
	order := s.submit(purchaseOrder)
	s.submit(announcement)
	for i := range 34 {
		s.submit([]func(int) draft{refund, email, refund, deploy, access}[i%5](i))
	}

	s.send(purchaseOrder.agent, "whisper.ask", `{"task_id":%q,"to":[%q,%q],"deadline_ms":86400000,"urgency":"high",
		"question":"The supplier is out of the 1.7 litre kettle. Order the 1.5 litre one instead?","default_if_lapsed":"wait",
		"options":[{"id":"swap","label":"Order the smaller one"},{"id":"wait","label":"Wait for stock"}]}`, order, ann, bruno)
	s.send(migration.agent, "deliberate.open", `{"deliberation_id":"dlb_freeze","task_id":%q,"to":[%q,%q,%q],"rule":"quorum:2",
		"question":"Should the release freeze start on Thursday, a day early?"}`, release, ann, bruno, chloe)
	s.send(bruno, "deliberate.vote", `{"deliberation_id":"dlb_freeze","vote":"yea"}`)
}
