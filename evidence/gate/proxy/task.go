package proxy

import (
	"crypto/rand"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/sourcegraph/jsonrpc2"

	"github.com/chapd/chapd/evidence/gate"
	"github.com/chapd/chapd/log"
)

const (
	// ownPrefix starts the ids of the proxy's own tasks and requests.
	ownPrefix = "chapd-gate-"
	// maxTasks is how many a session keeps. The one that was asked about longest ago goes first.
	maxTasks     = 1024
	pollInterval = time.Second

	statusWorking   = "working"
	statusCompleted = "completed"
	statusFailed    = "failed"
	statusCancelled = "cancelled"
)

// A task is an MCP task that the proxy answers for: a call that is held or denied,
// or whose tool has no tasks. It lasts as long as the session, and its review for longer.
type task struct {
	// call is the id under which the proxy sends the call, and keeps it in relay.pending.
	call string

	mu      sync.Mutex
	view    taskView
	answer  []byte
	waiters []func()
}

type taskView struct {
	ID           string `json:"taskId"`
	Status       string `json:"status"`
	Message      string `json:"statusMessage,omitzero"`
	CreatedAt    string `json:"createdAt"`
	UpdatedAt    string `json:"lastUpdatedAt"`
	TTL          *int64 `json:"ttl"`
	PollInterval int64  `json:"pollInterval"`
}

func ownID() string { return ownPrefix + rand.Text() }

func (r *relay) newTask(message string) *task {
	now := log.FormatTime(time.Now())
	t := &task{view: taskView{
		ID: ownID(), Status: statusWorking, Message: message,
		CreatedAt: now, UpdatedAt: now, PollInterval: pollInterval.Milliseconds(),
	}}
	r.tasks.Add(t.view.ID, t)
	return t
}

// created returns the answer to the call that became the task.
func (t *task) created(id jsontext.Value) []byte {
	return success(id, map[string]taskView{"task": t.snapshot()})
}

func (t *task) snapshot() taskView {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.view
}

func (t *task) tell(message string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.view.Status == statusWorking {
		t.view.Message, t.view.UpdatedAt = message, log.FormatTime(time.Now())
	}
}

// end takes the call's answer, or nil if it was cancelled. A tool's error completes
// the task, since clients do not fetch the result of one that failed.
func (t *task) end(answer []byte) {
	status, message := statusCompleted, ""
	switch {
	case answer == nil:
		status, answer = statusCancelled, failure(nil, jsonrpc2.CodeInvalidParams, "the task was cancelled")
	case get(answer, "result").Kind() != '{':
		status, message = statusFailed, text(answer, "error", "message")
	}
	t.mu.Lock()
	waiters := t.waiters
	if t.view.Status == statusWorking {
		t.view.Status, t.view.Message, t.view.UpdatedAt = status, message, log.FormatTime(time.Now())
		t.answer, t.waiters = answer, nil
	}
	t.mu.Unlock()
	for _, wake := range waiters {
		wake()
	}
}

// sendResult answers tasks/result, once the task has ended.
func (t *task) sendResult(id jsontext.Value, reply func([]byte)) {
	send := func() {
		answer := set(t.answer, id, "id")
		if get(answer, "result").Kind() == '{' {
			answer = set(answer, encode(t.view.ID), "result", "_meta", "io.modelcontextprotocol/related-task", "taskId")
		}
		reply(answer)
	}
	t.mu.Lock()
	working := t.view.Status == statusWorking
	if working {
		t.waiters = append(t.waiters, send)
	}
	t.mu.Unlock()
	if !working {
		send()
	}
}

func isOwnTask(method string, params []byte) bool {
	return strings.HasPrefix(method, "tasks/") && strings.HasPrefix(text(params, "taskId"), ownPrefix)
}

// answerForTask answers a request about one of the proxy's own tasks.
func (r *relay) answerForTask(e envelope, reply func([]byte)) {
	t, found := r.tasks.Get(text(e.Params, "taskId"))
	switch method := *e.Method; {
	case !found:
		reply(failure(e.ID, jsonrpc2.CodeInvalidParams,
			"this session has no such task: make the same call again, which joins its review"))
	case method == "tasks/get":
		reply(success(e.ID, t.snapshot()))
	case method == "tasks/result":
		t.sendResult(e.ID, reply)
	case method != "tasks/cancel":
		reply(failure(e.ID, jsonrpc2.CodeMethodNotFound, "the gate's tasks do not have this method"))
	case t.snapshot().Status != statusWorking:
		reply(failure(e.ID, jsonrpc2.CodeInvalidParams, "the task has ended"))
	default:
		t.end(nil)
		if r.cancel(requestKey(encode(t.call)), gate.ErrWithdrawn) {
			_ = r.toServer.write(request("", methodCancelled, map[string]string{"requestId": t.call}))
		}
		reply(success(e.ID, t.snapshot()))
	}
}

// becomeTask answers a call with a task, and returns the call that goes on in its place.
func (r *relay) becomeTask(c *toolCall, message string) *toolCall {
	t := r.newTask(message)
	t.call = ownID()
	inner := r.newCall(encode(t.call), c.params, t.end)
	inner.task, inner.decided = t, c.decided
	if r.catalog.tool(c.params.Name).lacksTasks {
		inner.params.Task = nil
	}
	r.mu.Lock()
	cancelled := r.pending[c.key] != &c.exchange
	if !cancelled {
		delete(r.pending, c.key)
		r.pending[inner.key] = &inner.exchange
	}
	r.mu.Unlock()
	if cancelled {
		inner.stop(nil)
		t.end(nil)
		return c
	}
	c.stop(nil)
	c.reply(t.created(c.id))
	return inner
}

// followTask waits for the result of a task that the server made of c.
func (r *relay) followTask(c *toolCall, taskID jsontext.Value) ([]byte, error) {
	params := map[string]jsontext.Value{"taskId": taskID}
	r.mu.Lock()
	r.pending[c.key] = &c.exchange // so that tasks/cancel finds it
	r.mu.Unlock()
	if c.task.snapshot().Status == statusWorking {
		select {
		case answer := <-r.ask("tasks/result", params):
			return answer, nil
		case <-r.serverGone:
			return nil, errNoAnswer
		case <-c.answer:
		}
	}
	r.ask("tasks/cancel", params)
	return nil, errNoAnswer
}

// ask sends the server a request of the proxy's own, whose answer the client does not see.
func (r *relay) ask(method string, params any) <-chan []byte {
	id, answer := ownID(), make(chan []byte, 1)
	r.register(&exchange{key: requestKey(encode(id)), sent: true, answered: func(a []byte) { answer <- a }})
	_ = r.toServer.write(request(id, method, params))
	return answer
}
