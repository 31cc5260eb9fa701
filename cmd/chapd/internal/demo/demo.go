// Package demo tells chapd's story with real calls: an agent's refund is held by
// the gate, approved, run once, and verified afterwards.
package demo

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/cmd/chapd/internal/plain"
	"github.com/chapd/chapd/cmd/chapd/internal/render"
	"github.com/chapd/chapd/evidence"
	"github.com/chapd/chapd/evidence/acta"
	"github.com/chapd/chapd/evidence/audit"
	"github.com/chapd/chapd/evidence/trace"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/jwk"
	"github.com/chapd/chapd/rpc/client"
)

const (
	workspace = "shop"
	agentURI  = "agent:refund-bot"
	annURI    = "human:ann@example.org"
	policy    = `permit (principal, action, resource == Tool::"lookup_order");
permit (principal, action, resource == Tool::"refund")
when { context.arguments.amount_minor <= 2000 || context.approved };
`
	workspacePolicy = `{"policy": {"rules": [
		{"name": "refunds", "when": "context.kind == \"refund\"",
		"reviewers": ["group:reviewers"], "expires_after": "4h"}]}}`
	order     = "A-1042"
	timeLimit = time.Minute
)

// A story is the cast, and what each step leaves for the next.
type story struct {
	out                  io.Writer
	dir                  string
	operator, agent, ann *client.Client
	shop                 *shop

	task   *chap.TaskView
	refund chan answer
	export []byte
}

// Play tells the story on out. It needs the admin's client for a server that has
// no workspace named "shop", and leaves the evidence in dir. It fails if a step
// does not go as it is told.
func Play(ctx context.Context, out io.Writer, operator client.Client, dir string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	operator.Workspace, operator.As = workspace, chap.Operator
	s := &story{out: out, dir: dir, operator: &operator}
	defer func() {
		if s.shop != nil {
			cancel() // or a call that is still held would keep the shop open
			err = cmp.Or(err, s.shop.close())
		}
	}()
	for i, step := range []struct {
		title string
		play  func(context.Context) error
	}{
		{"An agent reaches a shop's MCP tools through the gate, under this policy:", s.open},
		{"The policy settles most calls by itself.", s.allowAndDeny},
		{"A large refund is held for review. The workspace's own policy says who must approve it.", s.hold},
		{"The demo plays the reviewer, Ann. Her signed decision must name the draft's digest.", s.approve},
		{"The gate checks her decision in the log, claims it, and runs the refund once.", s.runOnce},
		{"An auditor checks the gate's TRACE record against an export of the log.", s.verifyRecord},
		{"The gate signed a receipt for each of its decisions.", s.verifyReceipts},
		{"Somebody alters the amount in a copy of the log.", s.catchAlteration},
	} {
		fmt.Fprintf(out, "%d. %s\n", i+1, step.title)
		if err := step.play(ctx); err != nil {
			return fmt.Errorf("step %d of the demo: %w", i+1, err)
		}
		fmt.Fprintln(out)
	}
	_, err = fmt.Fprintln(out, "The evidence shows who approved which call, and that the gate let it through.\n"+
		"It does not show what the tool then did, or that no call went around the gate.")
	return err
}

func (s *story) say(format string, args ...any) {
	for line := range strings.Lines(fmt.Sprintf(format, args...)) {
		fmt.Fprintln(s.out, "  ", plain.Line(strings.TrimSuffix(line, "\n")))
	}
}

func (s *story) open(ctx context.Context) error {
	created, err := s.operator.Init(ctx, client.Team{Admin: annURI, Agents: []string{agentURI}})
	if err != nil {
		return err
	}
	member := func(uri string) *client.Client {
		return &client.Client{
			Server: s.operator.Server, Workspace: workspace, As: uri,
			Token: created.Tokens[uri], Key: new(jwk.Generate()),
		}
	}
	s.agent, s.ann = member(agentURI), member(annURI)
	keys := map[string][]jwk.Key{"keys": {s.ann.Key.Public()}}
	annsKey := map[string]any{"uri": annURI, "type": "human", "jwks": keys}
	if err := s.operator.Write(ctx, "workspace.invite", annsKey, nil); err != nil {
		return err
	}
	if err := s.operator.Write(ctx, "workspace.set_policy", jsontext.Value(workspacePolicy), nil); err != nil {
		return err
	}
	s.shop, err = openShop(ctx, s.agent, s.ann, s.dir)
	s.say("%s", policy)
	return err
}

func (s *story) allowAndDeny(ctx context.Context) error {
	lookup := s.shop.call(ctx, "lookup_order", toolArguments{Order: order})
	closure := s.shop.call(ctx, "close_account", toolArguments{Customer: "C-7"})
	if lookup.err != nil || !strings.Contains(fmt.Sprint(closure.err), "policy") || s.shop.runs("close_account") != 0 {
		return fmt.Errorf("the lookup gave %v, and the forbidden call %v", lookup, closure)
	}
	s.say("lookup_order   allowed: %s", lookup.text)
	s.say("close_account  denied: %v", closure.err)
	return nil
}

func (s *story) hold(ctx context.Context) error {
	s.refund = make(chan answer, 1)
	go func() { s.refund <- s.shop.call(ctx, "refund", toolArguments{Order: order, Amount: 12500}) }()
	var progress string
	select {
	case progress = <-s.shop.progress:
	case early := <-s.refund:
		return fmt.Errorf("the refund was not held: %v", early)
	}
	for review, err := range s.ann.Reviews(ctx, s.ann.As, "") {
		if err == nil {
			s.task, err = s.ann.Task(ctx, review.TaskID)
		}
		if err != nil {
			return err
		}
	}
	if s.task == nil || s.shop.runs("refund") != 0 {
		return errors.New("the refund is not waiting for Ann")
	}
	s.say("the agent is told: %s", progress)
	s.say("the draft: %s", s.task.Artefact)
	for _, q := range s.task.Review.Requirements {
		s.say("it needs %s", render.Requirement(q))
	}
	return nil
}

func (s *story) approve(ctx context.Context) error {
	var result struct {
		Reference log.Reference `json:"reference"`
	}
	approve := func(draft []byte) error {
		params := map[string]any{"task_id": s.task.TaskID, "approved_artefact_digest": log.Digest(draft)}
		return s.ann.Call(ctx, "decide.approve", params, &result)
	}
	if err := approve(withSmallerAmount(s.task.Artefact)); !client.Refused(err, chap.CodeDigestMismatch) {
		return unexpected("the approval of another draft", err)
	}
	s.say("with the digest of a refund of 1250: refused (code %d)", chap.CodeDigestMismatch)
	if err := approve(s.task.Artefact); err != nil {
		return err
	}
	s.say("with the digest of this draft: logged as %s", result.Reference.ID)
	return nil
}

func withSmallerAmount(text []byte) []byte {
	return bytes.ReplaceAll(text, []byte(`"amount_minor":12500`), []byte(`"amount_minor":1250`))
}

func unexpected(what string, err error) error {
	return fmt.Errorf("%s was not refused as it should be: %w", what, cmp.Or(err, errors.New("it was accepted")))
}

func (s *story) runOnce(ctx context.Context) error {
	refund := <-s.refund
	if runs := s.shop.runs("refund"); refund.err != nil || runs != 1 {
		return fmt.Errorf("the refund ran %d times, and gave %v", runs, refund)
	}
	s.say("the agent gets its answer: %s", refund.text)
	err := s.agent.Claim(ctx, &client.Approval{TaskID: s.task.TaskID, Content: s.task.Artefact})
	if !client.Refused(err, chap.CodeClaimed) {
		return unexpected("a second claim", err)
	}
	s.say("a second claim of the same approval: refused (code %d)", chap.CodeClaimed)
	return nil
}

func (s *story) read(folder string) ([]byte, error) {
	return os.ReadFile(filepath.Join(s.dir, folder, s.task.TaskID+".json"))
}

func (s *story) recordOptions() trace.Options {
	return trace.Options{Keys: jwk.Set{s.agent.Key.Public()}}
}

// audit checks the record against an export, trusting only the two public keys.
func (s *story) audit(ctx context.Context, export []byte) (*evidence.Approval, error) {
	record, recordErr := s.read("records")
	action, actionErr := s.read("actions")
	if err := cmp.Or(recordErr, actionErr); err != nil {
		return nil, err
	}
	source := evidence.FromExport(bytes.NewReader(export), nil)
	reports, err := evidence.VerifyApproval(ctx, record, source, evidence.ApprovalOptions{
		Record: s.recordOptions(), Action: action, Approver: s.ann.As, ApproverKeys: jwk.Set{s.ann.Key.Public()},
	})
	if err != nil {
		return nil, err
	}
	return &reports[0], nil
}

func (s *story) verifyRecord(ctx context.Context) error {
	stream, err := s.ann.Export(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	if s.export, err = io.ReadAll(stream); err != nil {
		return err
	}
	report, err := s.audit(ctx, s.export)
	if err != nil {
		return err
	}
	if report.Outcome != audit.Holds || report.Verdict != evidence.Confirmed {
		return fmt.Errorf("the verdict is %s: %s", report.Verdict, report.Cause())
	}
	s.say("%s: %s signed %s, for exactly the call that the gate let through",
		report.Verdict, report.Entry.From, report.Reference.ID)
	return nil
}

func (s *story) verifyReceipts(ctx context.Context) error {
	text, recordErr := s.read("records")
	receipts, err := os.ReadFile(filepath.Join(s.dir, acta.FileName))
	if err := cmp.Or(recordErr, err); err != nil {
		return err
	}
	record, err := trace.Verify(text, s.recordOptions())
	if err != nil {
		return err
	}
	options := acta.Options{Keys: s.recordOptions().Keys, Call: s.task.Artefact, References: record.References[1:]}
	summary, err := acta.Verify(ctx, acta.Split(acta.FileName, bytes.NewReader(receipts)), options,
		func(r acta.Result) error {
			s.say("%s: %-5s %s", r.Outcome, r.Decision, r.Tool)
			return nil
		})
	if err != nil {
		return err
	}
	if summary.Outcome != acta.Valid || summary.Record != acta.Pass || summary.Chains != 1 {
		return fmt.Errorf("the receipts are %s: %v", summary.Outcome, summary.Problems)
	}
	s.say("the %d receipts are one chain, which leads to the head that the record cites", summary.Receipts)
	return nil
}

func (s *story) catchAlteration(ctx context.Context) error {
	report, err := s.audit(ctx, withSmallerAmount(s.export))
	if err != nil {
		return err
	}
	if report.Outcome != audit.Fails || report.Verdict != evidence.Contradicted {
		return fmt.Errorf("the altered log gives %s", report.Verdict)
	}
	s.say("%s: %s", report.Verdict, report.Cause())
	return nil
}
