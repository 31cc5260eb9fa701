package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/sourcegraph/jsonrpc2"

	"github.com/chapd/chapd/evidence/gate"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/number"
)

// inputTimeout is how long an approved call waits for the input that its tool asked for.
const inputTimeout = 10 * time.Minute

// callParams is all of a tool call that reaches the server.
type callParams struct {
	Name           string         `json:"name"`
	Arguments      jsontext.Value `json:"arguments,omitzero"`
	Meta           jsontext.Value `json:"_meta,omitzero"`
	Task           jsontext.Value `json:"task,omitzero"`
	InputResponses jsontext.Value `json:"inputResponses,omitzero"`
	RequestState   string         `json:"requestState,omitzero"`
}

func parseCall(req *jsonrpc.Request, raw jsontext.Value) (p callParams, _ error) {
	var all struct {
		callParams
		Others map[string]jsontext.Value `json:",embed"`
	}
	if err := json.Unmarshal(raw, &all); err != nil {
		_ = json.Unmarshal(raw, &p, lax) // the receipt names the tool if it can
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok && raw != nil {
			return p, fmt.Errorf("params%.200s: %w", syntax.JSONPointer, syntax.Err)
		}
		return p, errors.New("params must be an object with the tool's name as a string")
	}
	p = all.callParams
	for name := range all.Others {
		if strings.EqualFold(name, "name") || strings.EqualFold(name, "arguments") {
			return p, fmt.Errorf("params has %q, which must be in lower case", name)
		}
	}
	if req.Method != methodCall || !req.IsCall() {
		return p, errors.New(`a tool call must have an id, and exactly the method "tools/call"`)
	}
	return p, nil
}

// A toolCall is an exchange that passes through the gate.
type toolCall struct {
	exchange
	params callParams
	// ctx ends if the client cancels the call, or the session ends.
	ctx    context.Context
	answer chan []byte
	// task is set if the client was answered with one.
	task *task
	// decided lets the client's next message in. Calls that are not held reach
	// the server in the order in which they came.
	decided func()
}

var (
	errGaveUp   = errors.New("the client stopped waiting")
	errNoAnswer = fmt.Errorf("the MCP server did not answer: %w", gate.ErrOutcomeUnknown)
)

// An answerCache holds the latest approved calls' answers by task, for the equal calls that waited with them.
type answerCache = lru.Cache[string, []byte]

func newAnswerCache() *answerCache {
	cache, _ := lru.New[string, []byte](16)
	return cache
}

func (r *relay) newCall(id jsontext.Value, params callParams, reply func([]byte)) *toolCall {
	c := &toolCall{params: params, answer: make(chan []byte, 1)}
	c.exchange = exchange{id: id, key: requestKey(id), reply: reply}
	c.ctx, c.stop = context.WithCancelCause(r.live)
	c.answered = func(answer []byte) { c.answer <- answer }
	return c
}

func (p *callParams) asksForTask() bool { return p.Task.Kind() == '{' }

// startCall returns once the call has been sent on, denied or held.
func (r *relay) startCall(req *jsonrpc.Request, e envelope, reply func([]byte)) {
	params, err := parseCall(req, e.Params)
	if err != nil {
		reply(r.malformed(req, e.ID, params, err))
		return
	}
	decided := make(chan struct{})
	c := r.newCall(e.ID, params, reply)
	c.decided = sync.OnceFunc(func() { close(decided) })
	if !r.register(&c.exchange) {
		c.stop(nil)
		return
	}
	r.mu.Lock()
	if r.live.Err() != nil {
		c.decided()
	} else if !r.resume(c) {
		r.calls.Go(func() { r.runCall(c) })
	}
	r.mu.Unlock()
	<-decided
}

// malformed records the denial of a call that cannot be read, and returns its answer.
func (r *relay) malformed(req *jsonrpc.Request, id jsontext.Value, params callParams, cause error) []byte {
	denial := r.gate.Deny(params.Name, cause)
	if !req.IsCall() {
		return nil
	}
	if !params.asksForTask() {
		return notRun(id, denial)
	}
	t := r.newTask(gate.Explain(denial))
	defer t.end(notRun(id, denial))
	return t.created(id)
}

func (r *relay) runCall(c *toolCall) {
	decided := c.decided
	held, err := r.gate.Hold(c.ctx, gate.Call{
		Tool: c.params.Name, Arguments: c.params.Arguments, Held: func(string) { decided() },
	})
	status := ""
	if err != nil {
		status = gate.Explain(err)
	} else if held.TaskID != "" {
		status = "waiting for a person to review task " + held.TaskID
	}
	if c.params.asksForTask() && (status != "" || r.catalog.tool(c.params.Name).lacksTasks) {
		c = r.becomeTask(c, status)
	}
	if err != nil {
		r.finish(c, notRun(c.id, err))
		return
	}
	wait, token := held.Await, jsontext.Value(nil)
	if c.task == nil && held.TaskID != "" {
		wait, token = held.Resume, get(c.params.Meta, "progressToken")
	}
	stopProgress, releaseProgress := r.startProgress(token, status)
	defer releaseProgress()
	var answer []byte
	ran := false
	err = wait(c.ctx, func(_ context.Context, grant gate.Grant) (err error) {
		stopProgress()
		ran = true
		c, answer, err = r.runTool(c, grant)
		return err
	})
	stopProgress()
	switch {
	case c == nil:
	case !ran:
		r.finish(c, r.withoutRun(c, held.TaskID, err))
	case answer == nil:
		r.finish(c, failure(c.id, jsonrpc2.CodeInternalError, err.Error()))
	default:
		r.finish(c, answer)
	}
}

// withoutRun returns the answer to a call that did not itself run.
func (r *relay) withoutRun(c *toolCall, taskID string, err error) []byte {
	if denial, ok := errors.AsType[*gate.Denial](err); ok && denial.Reason == gate.ReasonDuplicate {
		if answer, found := r.answers.Get(taskID); found {
			return set(answer, c.id, "id")
		}
	}
	return notRun(c.id, err)
}

// runTool runs a call to its end. It returns the request that is to be answered, if
// there still is one, the answer, and the call's outcome.
func (r *relay) runTool(c *toolCall, grant gate.Grant) (*toolCall, []byte, error) {
	if c.task != nil {
		c.task.tell("running")
	}
	answer, err := r.forward(c, grant.Arguments)
	for err == nil && grant.TaskID != "" && text(answer, "result", "resultType") == "input_required" {
		if c = r.suspend(c, answer, text(answer, "result", "requestState")); c == nil {
			return nil, nil, gate.ErrOutcomeUnknown
		}
		answer, err = r.forward(c, grant.Arguments)
	}
	if c.task != nil && get(answer, "result", "task", "taskId") != nil {
		answer, err = r.followTask(c, get(answer, "result", "task", "taskId"))
	}
	if err != nil || grant.TaskID == "" {
		return c, answer, err
	}
	outcome := outcomeOf(answer)
	if grant.Edited {
		e := edit{grant.EditNote(), r.catalog.tool(c.params.Name)}
		if id := cmp.Or(text(answer, "result", "taskId"), text(answer, "result", "task", "taskId")); id != "" {
			r.edits.Store(id, e)
		} else {
			answer = e.addTo(answer)
		}
	}
	if !errors.Is(outcome, gate.ErrOutcomeUnknown) {
		r.answers.Add(grant.TaskID, answer)
	}
	return c, answer, outcome
}

// forward sends a call with the arguments that were granted, and returns the
// server's answer. It goes on waiting after the client has hung up, since the
// answer tells the outcome.
func (r *relay) forward(c *toolCall, arguments jsontext.Value) ([]byte, error) {
	r.mu.Lock()
	c.sent = c.ctx.Err() == nil
	sent := c.sent
	r.mu.Unlock()
	if !sent {
		return nil, fmt.Errorf("the call was not sent: %w", context.Cause(c.ctx))
	}
	params := c.params
	params.Arguments = arguments
	err := r.toServer.write(encode(envelope{Version: "2.0", ID: c.id, Method: new(methodCall), Params: encode(params)}))
	c.decided()
	if err != nil {
		return nil, fmt.Errorf("the call was not sent: %w", err)
	}
	var answer []byte
	select {
	case answer = <-c.answer:
	case <-r.serverGone:
		if len(c.answer) > 0 {
			answer = <-c.answer
		}
	}
	if answer == nil {
		return nil, errNoAnswer
	}
	return answer, nil
}

func (r *relay) finish(c *toolCall, answer []byte) {
	r.mu.Lock()
	if r.pending[c.key] == &c.exchange {
		delete(r.pending, c.key)
	}
	r.mu.Unlock()
	if cause := context.Cause(c.ctx); errors.Is(cause, gate.ErrWithdrawn) || errors.Is(cause, errGaveUp) {
		answer = nil
	}
	c.stop(nil)
	c.reply(answer)
	c.decided()
}

// suspend passes on a tool's request for input, and returns the call with which
// the client goes on, or nil. Since MCP 2026-07-28 that is a new request with
// the same arguments and the server's state. It continues what was approved.
func (r *relay) suspend(c *toolCall, answer []byte, state string) *toolCall {
	key, next := c.params.continuation(state), make(chan *toolCall, 1)
	r.mu.Lock()
	r.suspended[key] = next
	r.mu.Unlock()
	r.finish(c, answer)
	select {
	case c := <-next:
		return c
	case <-r.live.Done():
	case <-time.After(inputTimeout):
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.suspended[key] == next {
		delete(r.suspended, key)
	}
	if len(next) > 0 {
		return <-next
	}
	return nil
}

// resume hands a call to the suspended one that it continues. r.mu is held.
func (r *relay) resume(c *toolCall) bool {
	if len(r.suspended) == 0 || (c.params.RequestState == "" && c.params.InputResponses == nil) {
		return false
	}
	key := c.params.continuation(c.params.RequestState)
	next, ok := r.suspended[key]
	if ok {
		delete(r.suspended, key)
		next <- c
	}
	return ok
}

func (p *callParams) continuation(state string) string {
	arguments, err := number.Wrap(p.Arguments)
	if err != nil {
		arguments = p.Arguments
	}
	return log.Digest(encode([]string{p.Name, cmp.Or(string(arguments), "{}"), state})).String()
}
