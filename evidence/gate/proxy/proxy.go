// Package proxy puts a gate between an MCP client and an MCP server, over stdio or
// streamable HTTP. It relays JSON-RPC messages, so the two ends use whatever
// protocol version they agree on.
package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/sourcegraph/jsonrpc2"

	"github.com/chapd/chapd/evidence/gate"
)

const (
	methodInitialize  = "initialize"
	methodInitialized = "notifications/initialized"
	methodList        = "tools/list"
	methodCall        = "tools/call"
	methodCancelled   = "notifications/cancelled"
	methodProgress    = "notifications/progress"
)

var errHungUp = errors.New("the MCP session has ended")

// A Peer is one end of an MCP session: the proxy reads what it says from From,
// and writes to it through To.
type Peer struct {
	From io.Reader
	To   io.WriteCloser
}

// A relay is one session.
type relay struct {
	gate               *gate.Gate
	toClient, toServer lineWriter
	// live ends when either peer has gone. No call is held beyond it.
	live   context.Context
	hangUp context.CancelCauseFunc
	// serverGone is closed once no more answers can come.
	serverGone chan struct{}
	calls      sync.WaitGroup

	catalog catalog
	tasks   *lru.Cache[string, *task]
	answers *answerCache
	// progress holds the progress of each held call, by its token.
	progress sync.Map
	// edits holds the edit of each call that the server made a task of unasked, by that task's id.
	edits sync.Map

	mu      sync.Mutex
	pending map[jsonrpc.ID]*exchange
	// suspended holds the approved calls whose tool has asked the client for input.
	suspended map[string]chan *toolCall
}

// An exchange is a request of the client's that has no answer yet.
type exchange struct {
	id    jsontext.Value
	key   jsonrpc.ID
	reply func(answer []byte) // nil is no answer
	// answered takes the server's answer, or nil if the client has cancelled.
	answered func(answer []byte)
	// stop is a tool call's, and is first told why the client has cancelled.
	stop context.CancelCauseFunc
	// sent is set once the server may have seen the request.
	sent bool
}

// Relay passes messages between client and server, and every tool call through
// g, until the server's output ends. When the client's output ends, or ctx,
// it closes server.To, and leaves the reviews of held calls open. It is an error
// for the server to end first. Relay does not wait for a read that blocks.
func Relay(ctx context.Context, g *gate.Gate, client, server Peer) error {
	r := newRelay(ctx, g, client.To, server.To, newAnswerCache())
	clientErr := make(chan error, 1)
	go func() {
		if err := readLines(client.From, func(line []byte) { r.fromClient(line, r.tellClient) }); err != nil {
			clientErr <- fmt.Errorf("reading from the MCP client: %w", err)
		}
		r.hangUp(errHungUp)
	}()
	err := r.serve(server.From)
	select {
	case err = <-clientErr:
	default:
	}
	return cmp.Or(err, client.To.Close())
}

func newRelay(ctx context.Context, g *gate.Gate, client io.Writer, server io.WriteCloser, answers *answerCache) *relay {
	r := &relay{
		gate: g, toClient: lineWriter{w: client}, toServer: lineWriter{w: server}, answers: answers,
		serverGone: make(chan struct{}), catalog: catalog{tools: map[string]toolInfo{}},
		pending: map[jsonrpc.ID]*exchange{}, suspended: map[string]chan *toolCall{},
	}
	r.tasks, _ = lru.New[string, *task](maxTasks)
	r.live, r.hangUp = context.WithCancelCause(ctx)
	context.AfterFunc(r.live, func() { _ = server.Close() })
	return r
}

// serve returns once the server's output has ended, and every call has been answered.
func (r *relay) serve(server io.Reader) error {
	err := readLines(server, r.fromServer)
	if err != nil {
		err = fmt.Errorf("reading from the MCP server: %w", err)
	} else if r.live.Err() == nil {
		err = errors.New("the MCP server ended the session")
	}
	r.mu.Lock()
	r.hangUp(errHungUp) // under the lock, so that no call starts after this
	r.mu.Unlock()
	close(r.serverGone)
	r.calls.Wait()
	return err
}

func (r *relay) tellClient(message []byte) {
	if message != nil && r.toClient.write(message) != nil {
		r.hangUp(errHungUp)
	}
}

// fromClient takes a batch apart, so that the server only ever sees messages
// that were judged one by one. reply is called once, with nil if there is no answer.
func (r *relay) fromClient(line []byte, reply func([]byte)) {
	messages, isBatch := split(line)
	if len(messages) > maxBatch {
		message := fmt.Sprintf("a batch may hold at most %d messages", maxBatch)
		reply(failure(nil, jsonrpc2.CodeInvalidRequest, message))
		return
	}
	if isBatch {
		reply = (&batch{awaited: len(messages), send: reply}).add
	}
	for _, raw := range messages {
		r.dispatch(raw, reply)
	}
}

// dispatch handles one message of the client's, and sees that reply is called once.
func (r *relay) dispatch(raw jsontext.Value, reply func([]byte)) {
	message, e, err := decode(raw)
	req, _ := message.(*jsonrpc.Request)
	switch {
	case err != nil && !raw.IsValid(lax):
		reply(failure(nil, jsonrpc2.CodeParseError, "the line is not JSON"))
	case err != nil:
		reply(failure(e.ID, jsonrpc2.CodeInvalidRequest, "not a JSON-RPC 2.0 message"))
	case req != nil && mayBeCall(req.Method):
		r.startCall(req, e, reply)
	case req != nil && req.IsCall() && isOwnTask(req.Method, e.Params):
		r.answerForTask(e, reply)
	case req != nil && req.IsCall():
		x := &exchange{id: e.ID, key: req.ID, reply: reply, sent: true}
		x.answered = func(answer []byte) { reply(r.amend(req.Method, e.Params, answer)) }
		if r.register(x) {
			_ = r.toServer.write(encode(e)) // a server that has gone ends the session
		}
	default:
		if req == nil || req.Method != methodCancelled || r.cancel(cancellation(e.Params)) {
			_ = r.toServer.write(encode(e))
		}
		reply(nil)
	}
}

// amend makes the few changes to answers that the gate needs.
func (r *relay) amend(method string, params, answer []byte) []byte {
	switch method {
	case methodInitialize:
		return r.catalog.initialized(params, answer)
	case methodList:
		return r.catalog.listed(answer)
	case "tasks/get", "tasks/result":
		found, edited := r.edits.Load(text(params, "taskId"))
		if status := get(answer, "result"); edited && method == "tasks/get" && status != nil {
			return set(answer, found.(edit).addTo(status), "result") // it may hold the call's result
		} else if edited && method == "tasks/result" {
			return found.(edit).addTo(answer)
		}
	}
	return answer
}

// mayBeCall reports whether any server might take a method for a tool call.
func mayBeCall(method string) bool {
	method, _, _ = strings.Cut(method, "\x00")
	return strings.EqualFold(strings.TrimSpace(method), methodCall)
}

// register refuses a request whose answer could be taken for another's.
func (r *relay) register(x *exchange) bool {
	r.mu.Lock()
	_, taken := r.pending[x.key]
	if !taken {
		r.pending[x.key] = x
	}
	r.mu.Unlock()
	if taken {
		x.reply(failure(x.id, jsonrpc2.CodeInvalidRequest, "a request with this id is still in progress"))
	}
	return !taken
}

// clientTimeout matches the reasons that clients give when their own time limit ends a request.
var clientTimeout = regexp.MustCompile(`(?i)time[d ]*out|deadline exceeded`)

// cancellation returns the request that a notification cancels, and why.
func cancellation(params jsontext.Value) (jsonrpc.ID, error) {
	key := requestKey(get(params, "requestId"))
	if clientTimeout.MatchString(text(params, "reason")) {
		return key, errGaveUp
	}
	return key, gate.ErrWithdrawn
}

func requestKey(id jsontext.Value) jsonrpc.ID {
	var value any
	_ = json.Unmarshal(id, &value, lax) // what is no id names no request
	key, _ := jsonrpc.MakeID(value)
	return key
}

// abandon stops the wait of each held call in a line whose answer can no longer reach the
// client. Were it to run unheard, the agent would ask for it a second time.
func (r *relay) abandon(line []byte) {
	messages, _ := split(line)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, message := range messages {
		if x := r.pending[requestKey(get(message, "id"))]; x != nil && !x.sent {
			x.stop(errGaveUp)
		}
	}
}

// cancel ends an exchange, and reports whether the server should hear of it.
func (r *relay) cancel(key jsonrpc.ID, cause error) bool {
	r.mu.Lock()
	x := r.pending[key]
	delete(r.pending, key)
	sent := x == nil || x.sent
	if x != nil && x.stop != nil {
		x.stop(cause)
	}
	r.mu.Unlock()
	if x != nil {
		x.answered(nil)
	}
	return sent
}

// fromServer passes on the server's messages as they were written.
func (r *relay) fromServer(line []byte) {
	messages, _ := split(line)
	for _, raw := range messages {
		var e envelope
		if json.Unmarshal(raw, &e, lax) != nil || e.Version == "" {
			slog.Warn("the MCP server wrote a line that is not JSON-RPC", "line", fmt.Sprintf("%.200s", []byte(raw)))
			continue
		}
		key := requestKey(e.ID)
		r.mu.Lock()
		x := r.pending[key]
		isAnswer := e.Method == nil && x != nil && x.sent
		if isAnswer {
			delete(r.pending, key)
		}
		r.mu.Unlock()
		switch {
		case isAnswer:
			x.answered(raw)
		case e.Method != nil && *e.Method == methodProgress:
			r.tellClient(r.raiseProgress(raw))
		default:
			r.tellClient(raw)
		}
	}
}
