package proxy

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/sourcegraph/jsonrpc2"

	"github.com/chapd/chapd/internal/repeat"
)

const (
	headerSession = "Mcp-Session-Id"
	headerVersion = "Mcp-Protocol-Version"
	typeJSON      = "application/json"
	typeEvents    = "text/event-stream"

	// acceptLimit is how long a server may take to accept a notification.
	acceptLimit    = 10 * time.Second
	reconnectPause = time.Second
	maxReconnects  = 5
)

// A redirect could take the headers, and a call, to another server.
var upstreamClient = &http.Client{
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// Upstream is a streamable HTTP server. It gets the given headers and MCP's own, and no others.
func Upstream(address string, header http.Header) (Server, error) {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https") {
		return nil, errors.New("the upstream must be an http:// or https:// URL")
	}
	return func(ctx context.Context) (Peer, func() error, error) {
		output, outputEnd := io.Pipe()
		u := &upstream{address: address, header: header, output: outputEnd, schemas: map[string][]byte{}}
		u.lines.w = outputEnd
		u.ctx, u.stop = context.WithCancel(context.WithoutCancel(ctx))
		context.AfterFunc(ctx, func() { time.AfterFunc(killLimit, u.stop) })
		return Peer{output, u}, func() error { u.stop(); return output.Close() }, nil
	}, nil
}

// An upstream is one session with a streamable HTTP server, as lines in and out.
type upstream struct {
	address string
	header  http.Header
	output  *io.PipeWriter
	lines   lineWriter
	ctx     context.Context
	stop    context.CancelFunc

	requests sync.WaitGroup
	// abort holds, for each request in progress, the function that closes its stream.
	abort sync.Map
	// initialize is the client's request, with which a session that the server has ended is renewed.
	initialize atomic.Pointer[[]byte]
	renewing   sync.Mutex

	mu               sync.Mutex
	closed           bool
	session, version string
	// schemas are the tools' input schemas that mirror arguments in headers.
	schemas map[string][]byte
}

// Write takes one whole message. It waits for the server if what follows depends on that.
func (u *upstream) Write(line []byte) (int, error) {
	message := bytes.Clone(line)
	id, method := get(message, "id"), text(message, "method")
	u.mu.Lock()
	closed := u.closed
	if !closed {
		u.requests.Add(1)
	}
	u.mu.Unlock()
	switch {
	case closed:
		return 0, io.ErrClosedPipe
	case id == nil || method == "":
		defer u.requests.Done()
		u.notify(message)
	case method == methodInitialize:
		u.initialize.Store(&message)
		u.request(id, message)
	default:
		go u.request(id, message)
	}
	return len(line), nil
}

// Close lets the requests in progress finish for a while, and then ends the session.
func (u *upstream) Close() error {
	u.mu.Lock()
	u.closed = true
	session := u.session
	u.mu.Unlock()
	limit := time.AfterFunc(exitLimit, u.stop)
	defer limit.Stop()
	u.requests.Wait()
	u.stop()
	if session != "" {
		u.tell(context.Background(), killLimit/2, http.MethodDelete, nil)
	}
	return u.output.Close()
}

// tell sends a request whose answer is of no use.
func (u *upstream) tell(ctx context.Context, limit time.Duration, method string, message []byte) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if response, err := u.do(ctx, method, message, ""); err == nil {
		_ = response.Body.Close()
	}
}

func (u *upstream) notify(message []byte) {
	u.tell(u.ctx, acceptLimit, http.MethodPost, message)
	switch text(message, "method") {
	case methodInitialized:
		go u.listen()
	case methodCancelled:
		if abort, found := u.abort.Load(tokenKey(get(message, "params", "requestId"))); found {
			abort.(context.CancelFunc)()
		}
	}
}

// request posts a request once, and sees that it is answered unless it is cancelled.
func (u *upstream) request(id jsontext.Value, message []byte) {
	defer u.requests.Done()
	ctx, cancel := context.WithCancel(u.ctx)
	defer cancel()
	u.abort.Store(tokenKey(id), cancel)
	s := &stream{upstream: u, id: id, method: text(message, "method")}
	response, err := u.post(ctx, message)
	dial, _ := errors.AsType[*net.OpError](err)
	refused := dial != nil && dial.Op == "dial"
	if err == nil {
		refused = response.StatusCode/100 == 3 || response.StatusCode/100 == 4
		err = s.read(response)
	}
	for tries := 0; !s.answered && s.lastEvent != "" && tries < maxReconnects && s.pause(ctx); tries++ {
		before := s.lastEvent
		if err = s.resume(ctx); s.lastEvent != before {
			tries = 0
		}
	}
	if s.answered {
		return
	}
	u.abort.Delete(tokenKey(id))
	if ctx.Err() == nil {
		err = cmp.Or(err, errors.New("its answer ended early"))
		answer := failure(id, jsonrpc2.CodeInternalError, "the MCP server did not answer: "+err.Error())
		if !refused {
			answer = set(answer, encode(lostAnswer), "error", "data")
		}
		_ = u.lines.write(answer)
	}
	if errors.Is(err, errSessionLost) {
		_ = u.output.CloseWithError(err)
	}
}

// post sends a request again if the server says that it knows no such session, and so has not
// acted on it. Servers end idle sessions much sooner than people review calls.
func (u *upstream) post(ctx context.Context, message []byte) (*http.Response, error) {
	response, err := u.do(ctx, http.MethodPost, message, "")
	if err != nil || !lostSession(response) || !u.renew(ctx, response.Request.Header.Get(headerSession)) {
		return response, err
	}
	_ = response.Body.Close()
	return u.do(ctx, http.MethodPost, message, "")
}

func lostSession(response *http.Response) bool {
	return response.StatusCode == http.StatusNotFound && response.Request.Header.Get(headerSession) != ""
}

// renew repeats the handshake, unless another request has, and reports whether there is a new session.
func (u *upstream) renew(ctx context.Context, lost string) bool {
	u.renewing.Lock()
	defer u.renewing.Unlock()
	u.mu.Lock()
	renewed := u.session != lost
	u.mu.Unlock()
	if renewed {
		return true
	}
	initialize := *u.initialize.Load()
	s := &stream{upstream: u, id: get(initialize, "id"), method: methodInitialize, quiet: true}
	response, err := u.do(ctx, http.MethodPost, initialize, "")
	if err != nil || s.read(response) != nil || !s.answered {
		return false
	}
	u.notify(request("", methodInitialized, struct{}{}))
	return true
}

// listen relays what the server sends of its own accord, if it has a stream for that.
func (u *upstream) listen() {
	s := &stream{upstream: u}
	for failures := 0; failures < maxReconnects; failures++ {
		switch err := s.resume(u.ctx); {
		case err == nil:
			failures = 0
		case errors.Is(err, statusError(http.StatusMethodNotAllowed)):
			return
		case errors.Is(err, errSessionLost):
			return // the next session has a stream of its own
		}
		if !s.pause(u.ctx) {
			return
		}
	}
}

func (u *upstream) do(ctx context.Context, method string, message []byte, lastEvent string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, u.address, bytes.NewReader(message))
	if err != nil {
		return nil, err
	}
	maps.Copy(request.Header, u.header)
	u.setHeaders(request.Header, message)
	if lastEvent != "" {
		request.Header.Set("Last-Event-Id", lastEvent)
	}
	response, err := upstreamClient.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return nil, failure.Err // the URL may hold a secret
	}
	return response, err
}

func (u *upstream) setHeaders(header http.Header, message []byte) {
	u.mu.Lock()
	defer u.mu.Unlock()
	header.Set("Accept", typeJSON+", "+typeEvents)
	if message != nil {
		header.Set("Content-Type", typeJSON)
	}
	if u.session != "" && text(message, "method") != methodInitialize {
		header.Set(headerSession, u.session)
	}
	params := get(message, "params")
	stated := text(params, "_meta", "io.modelcontextprotocol/protocolVersion")
	if version := cmp.Or(stated, u.version); version != "" {
		header.Set(headerVersion, version)
	}
	if stated == "" {
		return
	}
	// Since MCP 2026-07-28, headers repeat parts of the message.
	header.Set("Mcp-Method", text(message, "method"))
	if name := cmp.Or(text(params, "name"), text(params, "uri"), text(params, "taskId")); name != "" {
		header.Set("Mcp-Name", headerValue(name))
	}
	if text(message, "method") == methodCall {
		mirror(header, u.schemas[text(params, "name")], get(params, "arguments"))
	}
}

// mirror sets the header of each argument whose schema names one.
func mirror(header http.Header, schema, value jsontext.Value) {
	if name := text(schema, "x-mcp-header"); name != "" && value != nil && value.Kind() != 'n' {
		plain := string(value)
		if value.Kind() == '"' {
			plain = text(value)
		}
		header.Set("Mcp-Param-"+name, headerValue(plain))
	}
	for name, property := range members(get(schema, "properties")) {
		mirror(header, property, get(value, name))
	}
}

func headerValue(value string) string {
	unsafe := strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' })
	if unsafe || value != strings.TrimSpace(value) || strings.HasPrefix(value, "=?base64?") {
		return "=?base64?" + base64.StdEncoding.EncodeToString([]byte(value)) + "?="
	}
	return value
}

type statusError int

func (s statusError) Error() string {
	return fmt.Sprintf("HTTP %d %s", int(s), http.StatusText(int(s)))
}

var errSessionLost = errors.New("it has ended the session")

// A stream is what the server sends for one request, or with no id of its own accord.
type stream struct {
	*upstream
	id     jsontext.Value
	method string
	// quiet keeps the answer from the client, who did not ask.
	quiet     bool
	answered  bool
	lastEvent string
	retry     time.Duration
}

// pause waits for as long as the server has asked, and returns false if ctx ends first.
func (s *stream) pause(ctx context.Context) bool {
	return repeat.Sleep(ctx, cmp.Or(s.retry, reconnectPause))
}

func (s *stream) resume(ctx context.Context) error {
	response, err := s.do(ctx, http.MethodGet, nil, s.lastEvent)
	if err != nil {
		return err
	}
	return s.read(response)
}

func (s *stream) read(response *http.Response) error {
	defer response.Body.Close()
	if s.method == methodInitialize && response.StatusCode == http.StatusOK {
		s.mu.Lock()
		s.session = cmp.Or(response.Header.Get(headerSession), s.session)
		s.mu.Unlock()
	}
	kind, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	switch {
	case lostSession(response):
		return errSessionLost
	case kind == typeEvents && response.StatusCode == http.StatusOK:
		return s.readEvents(response.Body)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxMessageBytes))
	if err != nil {
		return err
	}
	switch refusal := get(body, "error"); {
	case response.StatusCode == http.StatusOK && kind == typeJSON:
		s.deliver(body)
		return nil
	case response.StatusCode/100 == 4 && s.id != nil && get(refusal, "code").Kind() == '0':
		s.deliver(encode(envelope{Version: "2.0", ID: s.id, Error: refusal}))
		return nil
	}
	return statusError(response.StatusCode)
}

func (s *stream) readEvents(body io.Reader) error {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxMessageBytes)
	var data []byte
	event := s.lastEvent
	for !s.answered && len(data) < maxMessageBytes && lines.Scan() {
		field, value, _ := bytes.Cut(lines.Bytes(), []byte(":"))
		value = bytes.TrimPrefix(value, []byte(" "))
		switch {
		case len(lines.Bytes()) == 0: // only a blank line shows that an event is whole
			s.deliver(data)
			data, s.lastEvent = nil, event
		case string(field) == "data":
			data = append(append(data, value...), ' ')
		case string(field) == "id":
			event = string(value)
		case string(field) == "retry":
			milliseconds, _ := strconv.ParseUint(string(value), 10, 16)
			s.retry = time.Duration(milliseconds) * time.Millisecond
		}
	}
	return lines.Err()
}

// deliver passes on a message, and learns from it what later headers must say.
func (s *stream) deliver(message jsontext.Value) {
	if message.Compact(lax, jsontext.PreserveRawStrings(true)) != nil {
		return
	}
	if s.id != nil && get(message, "method") == nil && tokenKey(get(message, "id")) == tokenKey(s.id) {
		s.answered = true
		if s.learn(message); s.quiet {
			return
		}
		s.abort.Delete(tokenKey(s.id)) // before the client can use the id again
	}
	_ = s.lines.write(message)
}

func (s *stream) learn(answer []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch s.method {
	case methodInitialize:
		s.version = text(answer, "result", "protocolVersion")
	case methodList:
		for _, tool := range items(answer, "result", "tools") {
			s.schemas[text(tool, "name")] = get(tool, "inputSchema")
		}
	}
}
