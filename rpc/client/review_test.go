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

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/internal/pgtest"
	"github.com/chapd/chapd/rpc/client"
)

var refund = client.Draft{Kind: "refund", Content: object{"amount": 90}}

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
		string(approval.Content) != `{"amount":90}` || approval.Edited || !slices.Equal(approval.Approvers, []string{ann.As}) {
		t.Errorf("after %d entries: %+v", len(entries), approval)
	}
}

func TestReviewOutcomes(t *testing.T) {
	_, bot, ann := shop(t)
	diff := jsontext.Value(`[{"op":"replace","path":"/amount","value":45}]`)
	var revises string
	for _, c := range []struct {
		method  string
		params  object
		outcome client.Outcome
		detail  string
	}{
		{"decide.reject", object{"comment": "never"}, client.Rejected, "never"},
		{"abstain.declare", object{"reason": "my own order"}, client.NoDecision, "abstained: my own order"},
		{"decide.reject", object{"comment": "again", "request_revision": true}, client.RevisionRequested, "again"},
		{"decide.override", object{"rationale": "half", "diff": diff}, client.Approved, `{"amount":45}`},
	} {
		draft := refund
		draft.Revises = revises
		finish := startReview(t.Context(), bot, draft)
		id := nextDraft(t, ann)
		c.params["task_id"] = id
		check(t, ann.Call(t.Context(), c.method, c.params, nil))
		approval, err := finish()
		report := bot.Report(id, approval, err)
		approved := c.outcome == client.Approved
		if report.Outcome != c.outcome || !strings.HasSuffix(report.Reason+string(report.Content), c.detail) ||
			report.Edited != approved || errors.As(err, new(*client.NotApproved)) == approved || (approved && id != revises) {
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
	if _, err := finish(); !errors.Is(err, context.Canceled) || strings.Contains(err.Error(), "cannot reach") {
		t.Errorf("Review returned %v", err)
	}
	if err := ann.Call(t.Context(), "decide.approve", object{"task_id": id}, nil); !client.Refused(err, rules.CodeNotReviewable) {
		t.Errorf("approving a withdrawn draft: %v", err)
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
		check(t, bot.Call(ctx, "review.request", object{"task_id": id, "artefact": content, "to": []string{decider.As}}, nil))
		check(t, decider.Call(ctx, "decide.approve", object{"task_id": id}, nil))
		if approval, err := bot.Await(ctx, draft, id); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("approved by %s: %+v, %v", decider.As, approval, err)
		}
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
