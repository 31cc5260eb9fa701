package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/sourcegraph/jsonrpc2"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/number"
)

const (
	// firstContact is short, so that a wrong address is an error and not a wait.
	firstContact = 3 * time.Second
	// withdrawLimit is how long a caller that has given up waits to take its draft back.
	withdrawLimit = 10 * time.Second
	// deadlineGrace lets word arrive of an approval that was just in time.
	deadlineGrace = time.Second
)

// Join makes the client's participant a member, with its key, unless it is one
// already, and returns the workspace's descriptor. Like any first join, it
// creates a workspace that does not exist.
func (c *Client) Join(ctx context.Context) (*chap.Descriptor, error) {
	if _, err := c.join(ctx, true); err != nil {
		return nil, err
	}
	return persist(ctx, restartLimit, c.Describe)
}

// join returns a descriptor without the other members.
func (c *Client) join(ctx context.Context, mayCreate bool) (*chap.Descriptor, error) {
	if err := chap.CheckParticipant(c.As); err != nil {
		return nil, errors.New(`a participant's URI is needed, such as "agent:refund-bot" or "human:ann@example.org"`)
	}
	describe := func(ctx context.Context) (*chap.Descriptor, error) { return c.DescribeFor(ctx, c.As) }
	workspace, err := persist(ctx, firstContact, describe)
	switch missing := HasStatus(err, http.StatusNotFound); {
	case missing && !mayCreate:
		return nil, fmt.Errorf("workspace %q does not exist: check its name, or start it with chapd init", c.Workspace)
	case !missing && err != nil:
		return nil, err
	}
	if workspace != nil && workspace.HasMember(c.As) {
		return workspace, nil
	}
	var params struct {
		Type string  `json:"type"`
		JWKS *keySet `json:"jwks,omitzero"`
	}
	params.Type, _, _ = strings.Cut(c.As, ":")
	params.JWKS = c.keySet()
	if err := c.Write(ctx, "participant.join", params, nil); err != nil {
		return nil, err
	}
	return persist(ctx, restartLimit, describe)
}

// A Draft is work that needs a person's approval.
type Draft struct {
	// Kind names the sort of work, such as "refund".
	Kind string
	// Content is what is reviewed, and Input what the work was done from. They marshal to JSON. A number
	// that CHAP cannot carry is logged as in {"$number":"49.99"}; only a [jsontext.Value] may hold that form itself.
	Content, Input any
	// Reviewers defaults to those of the workspace's policy, or else to every person in it, and Rule to the
	// workspace's. They only add to a policy. Where the workspace's mode requires review, the workspace
	// chooses both, and Deadline only ends the wait.
	Reviewers []string
	Rule      chap.Rule
	Deadline  time.Time
	// Key names the review for good: the same key finds the same review, from any process.
	Key string
	// Revises is the task whose reviewer asked for this revision. The new round
	// keeps that task's reviewers and rule, and its deadline unless that has passed.
	Revises string
	// OnPending, if set, is called once the draft is submitted, before [Client.Review] waits.
	OnPending func(taskID string)
}

// Submit joins the workspace if need be, puts a draft before its reviewers, and
// returns the task's id.
func (c *Client) Submit(ctx context.Context, d Draft) (taskID string, _ error) {
	content, input, err := d.encode(c.As)
	if err != nil {
		return "", err
	}
	// A workspace is for good, so none is created for a draft that it could not take.
	workspace, err := c.join(ctx, len(d.Reviewers) > 0 && d.Revises == "")
	if err != nil {
		return "", err
	}
	name, err := wrap(cmp.Or(d.Key, rand.Text()))
	if err != nil {
		return "", fmt.Errorf("the draft's key: %w", err)
	}
	key := log.Digest(name).String()
	if d.Revises != "" {
		return d.Revises, c.revise(ctx, d.Revises, content, key)
	}
	byMode, byPolicy := workspace.ReviewsByMode(), workspace.HasPolicy()
	required := byMode || (!byPolicy && len(d.Reviewers) == 0 && d.Rule == "" && d.Deadline.IsZero())
	if !byPolicy && (len(d.Reviewers) == 0 || byMode) {
		if d.Reviewers, err = c.otherPeople(ctx); err != nil {
			return "", err
		}
	}
	// A key may name a review that is open already, whatever its reviewers could do now.
	if d.Key == "" && (!byPolicy || len(d.Reviewers) > 0) {
		if err := d.checkReviewers(workspace); err != nil {
			return "", err
		}
	}
	var task struct {
		ID string `json:"task_id"`
	}
	err = c.Write(ctx, "task.create", object{
		"kind": cmp.Or(d.Kind, "draft"), "input": input, "assignee": c.As, "review_required": required,
		"idempotency_key": "create:" + key,
	}, &task)
	if err != nil {
		return "", err
	}
	if required {
		err = c.complete(ctx, task.ID, content, "open:"+key)
	} else {
		err = c.request(ctx, task.ID, &d, content, "open:"+key)
	}
	if errors.As(err, new(*Refusal)) && d.Key != "" {
		err = c.rejoin(ctx, task.ID, content, err)
	}
	return task.ID, err
}

type object = map[string]any

// encode checks a draft of the given author, and returns its content and input as they are logged.
func (d *Draft) encode(author string) (content, input jsontext.Value, err error) {
	content, err = wrap(d.Content)
	switch {
	case err != nil:
		return nil, nil, fmt.Errorf("the draft: %w", err)
	case string(content) == "null":
		return nil, nil, errors.New("the draft is empty")
	case len(content) > chap.MaxCallBytes:
		return nil, nil, fmt.Errorf("the draft is %d bytes long; a whole call may have %d",
			len(content), chap.MaxCallBytes)
	}
	for _, uri := range d.Reviewers {
		if uri == author || (!chap.IsScope(uri) && chap.CheckParticipant(uri) != nil) {
			return nil, nil, fmt.Errorf("%q could never review this draft: name a group, or a person such as human:ann",
				uri)
		}
	}
	if input = jsontext.Value("{}"); d.Input != nil {
		if input, err = wrap(d.Input); err != nil {
			return nil, nil, fmt.Errorf("the draft's input: %w", err)
		}
	}
	return content, input, d.Rule.Check()
}

// wrap returns a value's canonical form, with the numbers that CHAP cannot carry wrapped.
func wrap(value any) (jsontext.Value, error) {
	raw, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	wrapped, err := number.Wrap(raw)
	if _, isJSON := value.(jsontext.Value); isJSON && errors.Is(err, number.ErrReserved) {
		return log.Canonical(raw)
	}
	return wrapped, err
}

func (c *Client) request(ctx context.Context, id string, d *Draft, content jsontext.Value, key string) error {
	return c.Write(ctx, "review.request", struct {
		TaskID   string         `json:"task_id"`
		Artefact jsontext.Value `json:"artefact"`
		To       []string       `json:"to,omitempty"`
		Rule     chap.Rule      `json:"rule,omitzero"`
		Deadline time.Time      `json:"deadline,omitzero"`
		Key      string         `json:"idempotency_key"`
	}{id, content, d.Reviewers, d.Rule, d.Deadline, key}, nil)
}

// rejoin takes up the review that an earlier call with the same key opened. The server
// refuses a repeat that differs at all, as one with a later deadline does.
func (c *Client) rejoin(ctx context.Context, id string, content jsontext.Value, refusal error) error {
	task, err := c.awaitTask(ctx, id)
	switch {
	case err != nil:
		return err
	case task.Review == nil:
		return refusal
	case task.Review.ArtefactDigest != log.Digest(content):
		return noDecision(task, "its review is of another draft; a new draft needs a new key")
	}
	return nil
}

// awaitTask is [Client.Task] through a restart of the server.
func (c *Client) awaitTask(ctx context.Context, id string) (*chap.TaskView, error) {
	return persist(ctx, restartLimit, func(ctx context.Context) (*chap.TaskView, error) { return c.Task(ctx, id) })
}

// checkReviewers fails before there is a task, which a refused request for
// review would leave behind.
func (d *Draft) checkReviewers(workspace *chap.Descriptor) error {
	if len(d.Reviewers) == 0 {
		return fmt.Errorf("nobody could review this draft: name a reviewer, or add a person to %q", workspace.ID)
	}
	for _, uri := range d.Reviewers {
		if chap.IsGroup(uri) && !workspace.HasGroup(uri) && workspace.Rules > 1 {
			return &Refusal{Code: jsonrpc2.CodeInvalidParams, Message: uri + " does not exist: see chapd group list"}
		}
	}
	rule := cmp.Or(d.Rule, workspace.ReviewRule)
	everyone := slices.Compact(slices.Sorted(slices.Values(d.Reviewers)))
	if !slices.ContainsFunc(everyone, chap.IsScope) && rule != "" && !rule.Met(everyone, everyone) {
		return fmt.Errorf("rule %s needs more reviewers than %q", rule, d.Reviewers)
	}
	return nil
}

func (c *Client) otherPeople(ctx context.Context) (uris []string, _ error) {
	for member, err := range c.members(ctx, "human", "") {
		if err != nil {
			return nil, err
		}
		if member.URI != c.As {
			uris = append(uris, member.URI)
		}
	}
	return uris, nil
}

// revise opens another round. Sent to a task that never had one, task.complete
// would release the content with no review.
func (c *Client) revise(ctx context.Context, id string, content jsontext.Value, key string) error {
	task, err := c.awaitTask(ctx, id)
	if err != nil {
		return err
	}
	isRepeat := task.Review != nil && task.Review.Round > 1 && task.Review.ArtefactDigest == log.Digest(content)
	switch {
	case task.Assignee != c.As:
		return fmt.Errorf("task %s is assigned to %s, who alone can revise it", id, task.Assignee)
	case task.Review == nil || (task.State != chap.StateInProgress && !isRepeat):
		return fmt.Errorf("task %s is %s: only a draft sent back, withdrawn or expired can be revised", id, task.State)
	}
	revision := log.Digest(fmt.Appendf(nil, "[%q,%s]", key, []byte(content)))
	return c.complete(ctx, id, content, "revise:"+revision.String())
}

func (c *Client) complete(ctx context.Context, id string, output jsontext.Value, key string) error {
	return c.Write(ctx, "task.complete", object{"task_id": id, "output": output, "idempotency_key": key}, nil)
}

// Withdraw takes the client's draft out of review.
func (c *Client) Withdraw(ctx context.Context, taskID string) error {
	return c.Write(ctx, "task.update", object{"task_id": taskID, "state": chap.StateInProgress}, nil)
}

// Review submits a draft and waits for the decision, through restarts of the
// server. It returns an Approval only if people approved; if they did not, the
// error is a [*NotApproved]. If ctx ends first, it withdraws the draft, unless that has a Key.
func (c *Client) Review(ctx context.Context, d Draft) (*Approval, error) {
	id, err := c.Submit(ctx, d)
	if err != nil && id != "" && ctx.Err() != nil && d.Key == "" {
		return nil, c.abandon(ctx, id) // the draft may have arrived, though no answer did
	} else if err != nil {
		return nil, err
	}
	if d.OnPending != nil {
		d.OnPending(id)
	}
	return c.Await(ctx, d, id)
}

var errLapsed = errors.New("the review's deadline passed with no decision")

// Await is the second half of [Client.Review], for a draft that was submitted
// as the given task.
func (c *Client) Await(ctx context.Context, d Draft, taskID string) (*Approval, error) {
	if !d.Deadline.IsZero() && d.Revises == "" {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, d.Deadline.Add(deadlineGrace), errLapsed)
		defer cancel()
	}
	task, err := c.Wait(ctx, taskID)
	mayReturn := d.Key != "" && !errors.Is(context.Cause(ctx), errLapsed)
	if err != nil && ctx.Err() != nil && !mayReturn {
		return nil, c.abandon(ctx, taskID)
	} else if err != nil {
		return nil, err
	}
	return d.Outcome(task)
}

// abandon withdraws a draft once ctx has ended. It returns why ctx ended, with a
// [*NotApproved] if the review is then known to be over.
func (c *Client) abandon(ctx context.Context, taskID string) error {
	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawLimit)
	defer cancel()
	failure := c.Withdraw(parting, taskID)
	task, err := c.Task(parting, taskID)
	switch {
	case err == nil && task.Review != nil && !task.Undecided() && Outcome(task.Review.Outcome) != Approved:
		return fmt.Errorf("%w; %w", ended(ctx), notApproved(task))
	case failure != nil:
		return fmt.Errorf("%w; task %s was not withdrawn: %w", ended(ctx), taskID, failure)
	}
	return fmt.Errorf("%w; task %s was withdrawn", ended(ctx), taskID)
}

// Claim spends an approval. Of all the calls for one approval only one returns
// nil, so a caller that acts only then acts at most once. The others get a
// [*Refusal] with [chap.CodeClaimed].
func (c *Client) Claim(ctx context.Context, approval *Approval) error {
	content, err := wrap(approval.Content)
	if err != nil {
		return fmt.Errorf("the approved content: %w", err)
	}
	return c.Write(ctx, "approval.claim", object{"task_id": approval.TaskID, "action_digest": log.Digest(content)}, nil)
}
