package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/log/number"
	"github.com/chapd/chapd/rpc/client"
)

const (
	// defaultWait is under the minute after which many clients give up on a call.
	defaultWait   = 45
	maxWait       = 600
	progressEvery = 5 * time.Second
	defaultList   = 20
	maxList       = 200
)

var (
	reads  = &sdk.ToolAnnotations{ReadOnlyHint: true, OpenWorldHint: new(false)}
	writes = &sdk.ToolAnnotations{DestructiveHint: new(false), OpenWorldHint: new(false)}
)

type agent struct {
	client *client.Client
	// policy has the reviewers and the rule of every draft.
	policy client.Draft
}

// task returns one of the agent's own tasks.
func (a *agent) task(ctx context.Context, id string) (*chap.TaskView, error) {
	if id == "" {
		return nil, errors.New("task_id is missing: use the one that submit_draft returned")
	}
	task, err := a.client.Task(ctx, id)
	unreadable := client.HasStatus(err, http.StatusNotFound) || client.HasStatus(err, http.StatusForbidden)
	if unreadable || (err == nil && task.Assignee != a.client.As) {
		return nil, fmt.Errorf("task %s is not yours: list_tasks shows those that are", id)
	}
	return task, err
}

func (a *agent) report(task *chap.TaskView) client.Report {
	approval, err := a.policy.Outcome(task)
	return a.client.Report(task.TaskID, approval, err)
}

var submitTool = sdk.Tool{
	Name: "submit_draft", Title: "Submit a draft for review", Annotations: writes,
	Description: `Put a draft before human reviewers. ` +
		`Use it before you do or send anything that needs a person's approval. ` +
		`The content is an object with clearly named fields, or text, of at most 1 MB, ` +
		`and is all that an approval covers. The input may be the request that you are answering. ` +
		`With revises, the content replaces that task's draft; its kind and input stay. ` +
		`The tool returns at once with a task_id, and a link where a reviewer can decide. ` +
		`The draft is NOT approved yet: call wait_for_decision next. ` +
		`Each call starts a new review, so submit a draft once. Drafts are logged for good: leave secrets out.`,
}

type submitArguments struct {
	Content jsontext.Value `json:"content" jsonschema:"Exactly what you intend to do or send, complete."`
	Kind    string         `json:"kind,omitzero" jsonschema:"The sort of work, such as refund or email."`
	Input   jsontext.Value `json:"input,omitzero" jsonschema:"What a reviewer needs in order to judge the draft."`
	Revises string         `json:"revises,omitzero" jsonschema:"Only after revision_requested: that task_id."`
}

func (a *agent) submit(ctx context.Context, _ *sdk.CallToolRequest, in submitArguments,
) (report client.Report, _ error) {
	if in.Content == nil {
		return report, errors.New("content is missing: give the draft that is to be reviewed")
	}
	content, err := number.Wrap(in.Content)
	if err != nil {
		return report, fmt.Errorf("content: %w", err)
	}
	draft := a.policy
	draft.Kind, draft.Content, draft.Revises = in.Kind, jsontext.Value(content), in.Revises
	if in.Input != nil {
		input, err := number.Wrap(in.Input)
		if err != nil {
			return report, fmt.Errorf("input: %w", err)
		}
		draft.Input = jsontext.Value(input)
	}
	id, err := a.client.Submit(ctx, draft)
	return client.Report{TaskID: id, Outcome: client.Pending, Link: a.client.DeskLink(id)}, err
}

var waitTool = sdk.Tool{
	Name: "wait_for_decision", Title: "Wait for the decision", Annotations: reads,
	Description: `Wait for the reviewers' decision on a draft. ` +
		`It returns as soon as there is one, or when the time is up. The outcome is one of:
- "approved": go ahead with the returned content, not with your own copy; ` +
		`"edited" is true if a reviewer changed it. "reference" cites the approval in the audit log.
- "pending": no decision yet; "waiting_for" names whose votes are still needed. ` +
		`People can take minutes or hours. Call this tool again; do not act, and do not submit the draft again.
- "revision_requested": change the draft as "reason" asks, and call submit_draft with revises set to this task_id.
- "rejected": do not act. "reason" says why.
- "abstained", "expired", "withdrawn" or "no_decision": the review ended without an approval. Do not act.`,
}

type waitArguments struct {
	taskArguments
	Seconds *int `json:"timeout_seconds,omitzero" jsonschema:"How long to wait, from 0 to 600. Default: 45."`
}

type taskArguments struct {
	TaskID string `json:"task_id" jsonschema:"The task_id that submit_draft returned."`
}

func (a *agent) wait(ctx context.Context, request *sdk.CallToolRequest, in waitArguments,
) (report client.Report, _ error) {
	limit := time.Duration(min(max(*cmp.Or(in.Seconds, new(defaultWait)), 0), maxWait)) * time.Second
	task, err := a.task(ctx, in.TaskID)
	if err != nil {
		return report, err
	}
	for waited := time.Duration(0); task.Undecided() && waited < limit; waited += progressEvery {
		if token := request.Params.GetProgressToken(); token != nil {
			_ = request.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ // the wait is of use without it
				ProgressToken: token, Progress: waited.Seconds(), Total: limit.Seconds(),
				Message: "Waiting for a reviewer: " + a.client.DeskLink(in.TaskID),
			})
		}
		spell, cancel := context.WithTimeout(ctx, min(progressEvery, limit-waited))
		decided, err := a.client.Wait(spell, in.TaskID)
		cancel()
		if err == nil {
			return a.report(decided), nil
		}
		if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return report, err
		}
	}
	// Some reviewers may have voted since. If the server is down, the draft is pending all the same.
	if latest, err := a.task(ctx, in.TaskID); err == nil {
		task = latest
	}
	return a.report(task), nil
}

var withdrawTool = sdk.Tool{
	Name: "withdraw_draft", Title: "Withdraw a draft", Annotations: writes,
	Description: `Take back a draft that is still pending, because it is wrong or no longer needed. ` +
		`It leaves the reviewers' inbox, and stays in the audit log.`,
}

func (a *agent) withdraw(ctx context.Context, _ *sdk.CallToolRequest, in taskArguments,
) (report client.Report, _ error) {
	task, err := a.task(ctx, in.TaskID)
	if err != nil {
		return report, err
	}
	if task.State == chap.StatePaused {
		return report, errors.New("the task is paused: its draft can be withdrawn once it is resumed")
	}
	if !task.Undecided() {
		return report, fmt.Errorf("there is nothing to withdraw: the review is over, with the outcome %q",
			a.report(task).Outcome)
	}
	return client.Report{TaskID: in.TaskID, Outcome: client.Withdrawn}, a.client.Withdraw(ctx, in.TaskID)
}

var getTool = sdk.Tool{
	Name: "get_task", Title: "Read a task", Annotations: reads,
	Description: `Read one of your tasks without waiting: its input, the draft that you submitted, ` +
		`its reviewers, and its outcome as in wait_for_decision.`,
}

type taskDetail struct {
	client.Report
	Kind      string         `json:"kind"`
	State     string         `json:"state"`
	Input     jsontext.Value `json:"input"`
	Draft     jsontext.Value `json:"draft"`
	Reviewers []string       `json:"reviewers"`
}

func (a *agent) get(ctx context.Context, _ *sdk.CallToolRequest, in taskArguments) (*taskDetail, error) {
	task, err := a.task(ctx, in.TaskID)
	if err != nil {
		return nil, err
	}
	detail := &taskDetail{
		Report: a.report(task), Kind: task.Kind, State: task.State,
		Input: number.Readable(task.Input), Draft: number.Readable(task.Artefact),
	}
	if task.Review != nil {
		detail.Reviewers = task.Review.RequestedTo
	}
	return detail, nil
}

var listTool = sdk.Tool{
	Name: "list_tasks", Title: "List your tasks", Annotations: reads,
	Description: `List your tasks, newest first, each with its outcome as in wait_for_decision. ` +
		`Use it to find a task_id again; get_task gives the content.`,
}

type listArguments struct {
	Pending bool   `json:"pending_only,omitzero" jsonschema:"List only drafts that still wait for a decision."`
	Kind    string `json:"kind,omitzero" jsonschema:"List only tasks of this kind."`
	Limit   int    `json:"limit,omitzero" jsonschema:"How many to list, at most 200. Default: 20."`
}

type taskList struct {
	Tasks []taskSummary `json:"tasks"`
	More  bool          `json:"more"`
}

type taskSummary struct {
	TaskID    string         `json:"task_id"`
	Kind      string         `json:"kind"`
	Outcome   client.Outcome `json:"outcome"`
	CreatedAt string         `json:"created_at"`
}

func (a *agent) list(ctx context.Context, _ *sdk.CallToolRequest, in listArguments) (list taskList, _ error) {
	filter := client.TaskFilter{Kind: in.Kind, Assignee: a.client.As}
	limit := min(cmp.Or(max(in.Limit, 0), defaultList), maxList)
	if in.Pending {
		filter.Outcome = client.Pending
	}
	for task, err := range a.client.Tasks(ctx, filter) {
		if list.More = len(list.Tasks) == limit; err != nil || list.More {
			return list, err
		}
		list.Tasks = append(list.Tasks, taskSummary{task.TaskID, task.Kind, a.report(&task).Outcome, task.CreatedAt})
	}
	return list, nil
}
