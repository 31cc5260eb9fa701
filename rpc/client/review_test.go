package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/internal/testkit/pgtest"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/rpc/client"
)

var (
	refund       = client.Draft{Kind: "refund", Content: object{"amount": 90}}
	refundDigest = log.Digest([]byte(`{"amount":90}`))
)

// closedShop starts a server with tokens, and a workspace as chapd init makes it.
func closedShop(t *testing.T) (bot, other, ann, bob *client.Client) {
	t.Parallel()
	admin := chapdtest.Serve(t, "--auth", "token").Client("shop", "")
	team := client.Team{Admin: "human:ann", Reviewers: []string{"human:bob"},
		Agents: []string{"agent:bot", "agent:other"}}
	created, err := admin.Init(t.Context(), team)
	check(t, err)
	member := func(uri string) *client.Client {
		return &client.Client{Server: admin.Server, Workspace: "shop", As: uri, Token: created.Tokens[uri]}
	}
	return member("agent:bot"), member("agent:other"), member("human:ann"), member("human:bob")
}

// submitRefund returns a refund with the given terms, and its task.
func submitRefund(t *testing.T, bot *client.Client, rule chap.Rule, reviewers ...string) (client.Draft, string) {
	t.Helper()
	draft := refund
	draft.Rule, draft.Reviewers = rule, reviewers
	id, err := bot.Submit(t.Context(), draft)
	check(t, err)
	return draft, id
}

func approveRefund(t *testing.T, reviewer *client.Client, id string) {
	t.Helper()
	check(t, reviewer.Call(t.Context(), "decide.approve",
		object{"task_id": id, "approved_artefact_digest": refundDigest}, nil))
}

// nextDraft returns the task of the first draft that comes to wait for the reviewer.
func nextDraft(t testing.TB, reviewer *client.Client) string {
	t.Helper()
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(10 * time.Millisecond) {
		for review, err := range reviewer.Reviews(t.Context(), reviewer.As, "") {
			check(t, err)
			return review.TaskID
		}
	}
	t.Fatal("no draft came")
	return ""
}

// startReview returns a function that waits for Review to return.
func startReview(ctx context.Context, bot *client.Client, d client.Draft) func() (*client.Approval, error) {
	var approval *client.Approval
	done := make(chan error, 1)
	go func() {
		var err error
		approval, err = bot.Review(ctx, d)
		done <- err
	}()
	return func() (*client.Approval, error) {
		err := <-done
		return approval, err
	}
}

func TestReviewWaitsThroughACrash(t *testing.T) {
	server, bot, ann := shop(t)
	finish := startReview(t.Context(), bot, refund)
	id := nextDraft(t, ann)
	server.Kill()
	server.Start()
	check(t, ann.Write(t.Context(), "decide.approve", object{"task_id": id}, nil))
	approval, err := finish()
	check(t, err)
	entries := all(t, ann.Entries(t.Context(), client.EntryFilter{}))
	if len(entries) != 5 || approval.Reference != entries[4].Reference(server.URL+"/workspaces/shop") ||
		string(approval.Content) != `{"amount":90}` || approval.Edited ||
		!slices.Equal(approval.Approvers, []string{ann.As}) {
		t.Errorf("after %d entries: %+v", len(entries), approval)
	}
}

func TestReviewOutcomes(t *testing.T) {
	bot, _, ann, bob := closedShop(t)
	diff := jsontext.Value(`[{"op":"replace","path":"/amount","value":45}]`)
	var revises string
	for _, c := range []struct {
		method  string
		params  object
		outcome client.Outcome
		detail  string
	}{
		{"decide.reject", object{"comment": "never"}, client.Rejected, "never"},
		{"abstain.declare", object{"reason": "my own order"}, client.Abstained, "my own order"},
		{"decide.reject", object{"comment": "again", "request_revision": true}, client.RevisionRequested, "again"},
		{"decide.override", object{"rationale": "half", "diff": diff}, client.Approved, `{"amount":45}`},
	} {
		draft := refund
		draft.Revises = revises
		finish := startReview(t.Context(), bot, draft)
		id := nextDraft(t, ann)
		c.params["task_id"], c.params["approved_artefact_digest"] = id, refundDigest
		check(t, ann.Call(t.Context(), c.method, c.params, nil))
		if c.outcome == client.Abstained { // the round goes on while a reviewer is left
			check(t, bob.Call(t.Context(), c.method, c.params, nil))
		}
		approval, err := finish()
		report := bot.Report(id, approval, err)
		approved := c.outcome == client.Approved
		if report.Outcome != c.outcome || !strings.HasSuffix(report.Reason+string(report.Content), c.detail) ||
			report.Edited != approved || errors.As(err, new(*client.NotApproved)) == approved ||
			(approved && id != revises) {
			t.Errorf("%s: %+v, %v", c.method, report, err)
		}
		if c.outcome == client.RevisionRequested {
			revises = id
		}
	}
}

func TestReviewWithdrawsWhenCancelled(t *testing.T) {
	_, bot, ann := shop(t)
	ctx, cancel := context.WithCancel(t.Context())
	finish := startReview(ctx, bot, refund)
	id := nextDraft(t, ann)
	cancel()
	_, err := finish()
	if !errors.Is(err, context.Canceled) || bot.Report(id, nil, err).Outcome != client.Withdrawn {
		t.Errorf("Review returned %v", err)
	}
	if err := ann.Call(t.Context(), "decide.approve", object{"task_id": id}, nil); !client.Refused(err,
		chap.CodeNotReviewable) {
		t.Errorf("approving a withdrawn draft: %v", err)
	}
}

func TestAReviewExpires(t *testing.T) {
	bot, _, _, _ := closedShop(t)
	draft := refund
	draft.Deadline = time.Now().Add(2 * time.Second)
	_, err := bot.Review(t.Context(), draft)
	if refused, ok := errors.AsType[*client.NotApproved](err); !ok || refused.Outcome != client.Expired {
		t.Errorf("Review returned %v", err)
	}
}

func TestOnlyTheApprovalAskedForCounts(t *testing.T) {
	server, bot, ann := shop(t)
	ctx, accomplice := t.Context(), joined(t, server.Client("shop", "agent:accomplice"))
	eve := joined(t, server.Client("shop", "human:eve"))
	draft := client.Draft{Content: "mine", Reviewers: []string{ann.As}}
	for _, decider := range []*client.Client{accomplice, eve, ann} {
		id, err := bot.Submit(ctx, draft)
		check(t, err)
		content, want := "mine", "without the approval of the people it needed"
		if decider == ann {
			content, want = "another", "another draft"
			check(t, bot.Withdraw(ctx, id))
		}
		check(t, bot.Call(ctx, "review.request", object{"task_id": id, "artefact": content, "to": []string{decider.As}},
			nil))
		digest := log.Digest([]byte(`"` + content + `"`))
		check(t, decider.Call(ctx, "decide.approve", object{"task_id": id, "approved_artefact_digest": digest}, nil))
		if approval, err := bot.Await(ctx, draft, id); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("approved by %s: %+v, %v", decider.As, approval, err)
		}
	}
}

func TestACompletedTaskIsNoApproval(t *testing.T) {
	_, bot, _ := shop(t)
	var task struct {
		ID string `json:"task_id"`
	}
	check(t, bot.Call(t.Context(), "task.create", newTask(1), &task))
	check(t, bot.Call(t.Context(), "task.complete", object{"task_id": task.ID, "output": 1}, nil))
	approval, err := bot.Await(t.Context(), client.Draft{}, task.ID)
	if report := bot.Report(task.ID, approval, err); report.Outcome != client.NoDecision {
		t.Errorf("reported %+v", report)
	}
}

func TestAnEditIsApprovedByItsAuthorAlone(t *testing.T) {
	bot, _, ann, bob := closedShop(t)
	draft, id := submitRefund(t, bot, chap.AllApprove, ann.As, "group:reviewers")
	approveRefund(t, bob, id)
	task, err := bot.Task(t.Context(), id)
	check(t, err)
	_, err = draft.Outcome(task)
	if report := bot.Report(id, nil, err); report.Outcome != client.Pending ||
		!slices.Equal(report.WaitingFor, []string{ann.As}) {
		t.Errorf("after Bob's approval: %+v", report)
	}

	check(t, ann.Call(t.Context(), "decide.override", object{
		"task_id": id, "approved_artefact_digest": refundDigest, "rationale": "more",
		"diff": jsontext.Value(`[{"op":"replace","path":"/amount","value":9000}]`),
	}, nil))
	approval, err := bot.Await(t.Context(), draft, id)
	if err != nil || !approval.Edited || !slices.Equal(approval.Approvers, []string{ann.As}) {
		t.Fatalf("after Ann's edit: %+v, %v", approval, err)
	}
	check(t, bot.Claim(t.Context(), approval))
	if err := bot.Claim(t.Context(), approval); !client.Refused(err, chap.CodeClaimed) {
		t.Errorf("a second claim: %v", err)
	}
}

func TestARemovedReviewerIsNeitherAwaitedNorListed(t *testing.T) {
	bot, _, ann, bob := closedShop(t)
	draft, id := submitRefund(t, bot, chap.AllApprove, ann.As, bob.As)
	approveRefund(t, bob, id)
	check(t, ann.Call(t.Context(), "workspace.remove_member", object{"uri": bob.As}, nil))
	approveRefund(t, ann, id)
	if approval, err := bot.Await(t.Context(), draft, id); err != nil ||
		!slices.Equal(approval.Approvers, []string{ann.As}) {
		t.Errorf("got %+v, %v", approval, err)
	}
}

func TestAnAgentListsAndFollowsItsOwnTasks(t *testing.T) {
	bot, other, ann, _ := closedShop(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	submitRefund(t, other, "")
	_, id := submitRefund(t, bot, "")
	submitRefund(t, other, "")
	approveRefund(t, ann, id)
	if tasks := all(t, bot.Tasks(ctx, client.TaskFilter{})); len(tasks) != 1 || tasks[0].TaskID != id {
		t.Errorf("listed %+v", tasks)
	}
	var followed []string
	for entry, err := range bot.Follow(ctx, 0) {
		check(t, err)
		if followed = append(followed, entry.Method()); entry.Method() == "decide.approve" {
			break
		}
	}
	if want := []string{"participant.join", "task.create", "review.request", "decide.approve"}; !slices.Equal(followed,
		want) {
		t.Errorf("followed %q, want %q", followed, want)
	}
}

func TestAWrongAddressIsAnErrorNotAWait(t *testing.T) {
	t.Parallel()
	for want, server := range map[string]string{
		"cannot reach the server": fmt.Sprint("http://127.0.0.1:", pgtest.FreePort(t)),
		"must start with http":    "localhost",
	} {
		bot := &client.Client{Server: server, Workspace: "shop", As: "agent:bot"}
		if _, err := bot.Review(t.Context(), refund); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", server, err)
		}
	}
}
