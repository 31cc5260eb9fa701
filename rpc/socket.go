package rpc

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/chapd/chapd/internal/errs"
)

const (
	// socketIdleLimit closes a WebSocket that has carried no call for this long.
	socketIdleLimit = 10 * time.Minute
	// maxInFlight is how many unanswered calls a WebSocket holds before it stops reading.
	maxInFlight = 256
)

// A socket carries many calls at once. One goroutine reads frames and starts their calls, and
// another answers them, both in the order sent. So the calls behave as if they ran one at a time.
type socket struct {
	server  *Server
	conn    *websocket.Conn
	out     *outbox
	request *request
	// stall cuts the connection of a client that is idle, or stops in the middle of a frame.
	stall *time.Timer

	// starting is held while a call is started, and while the socket is closed between calls.
	starting sync.Mutex
	// workspace is the latest call's.
	workspace  string
	started    chan *exchange
	unanswered sync.WaitGroup
}

func (s *Server) socket(r *request) (any, error) {
	if r.Header.Get("Upgrade") == "" {
		return nil, errs.New(httpStatus(http.StatusUpgradeRequired),
			"POST a JSON-RPC call here, or open a WebSocket")
	}
	if s.draining.Err() != nil || !s.sockets.TryRLock() {
		return nil, errs.New(errs.Overloaded, "the server is shutting down")
	}
	defer s.sockets.RUnlock()
	// ServeHTTP has checked the origin.
	options := &websocket.AcceptOptions{Subprotocols: []string{"chap.v1"}, InsecureSkipVerify: true}
	out := &outbox{}
	conn, err := websocket.Accept(hijacker{r.w, out}, r.Request, options)
	if err != nil {
		return nil, nil //nolint:nilerr // Accept has answered
	}
	defer func() { _ = conn.CloseNow() }()
	conn.SetReadLimit(4 * maxRawCall)

	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	defer cancel()
	k := &socket{server: s, conn: conn, out: out, request: r, started: make(chan *exchange, maxInFlight)}
	k.stall = time.AfterFunc(socketIdleLimit, func() { _ = conn.CloseNow() })
	defer k.stall.Stop()
	go k.supervise(ctx)
	var answering sync.WaitGroup
	answering.Go(func() { k.answerCalls(ctx) })
	for k.serveFrame(ctx) == nil {
		k.stall.Reset(socketIdleLimit)
	}
	close(k.started)
	answering.Wait()
	return nil, nil
}

// supervise closes the socket when its token ends or the server drains.
func (k *socket) supervise(ctx context.Context) {
	tokenEnded := make(chan struct{})
	k.server.auth.OnEnd(ctx, k.request.credential, func() { close(tokenEnded) })
	select {
	case <-ctx.Done():
	case <-k.server.draining.Done():
		k.close(websocket.StatusGoingAway, "the server is shutting down")
	case <-tokenEnded:
		k.close(websocket.StatusPolicyViolation, "the token has ended")
	}
}

// close answers the calls that have been started, and closes the socket.
func (k *socket) close(status websocket.StatusCode, reason string) {
	k.starting.Lock()
	defer k.starting.Unlock()
	k.unanswered.Wait()
	_ = k.conn.Close(status, reason)
}

// serveFrame reads one frame and starts its call.
func (k *socket) serveFrame(ctx context.Context) error {
	_, frame, err := k.conn.Reader(context.Background()) // stall ends it, at less cost than a context
	if err != nil {
		return err
	}
	k.stall.Reset(stallLimit)
	x := k.server.newExchange(k.request)
	raw, err := x.receive(ctx, frame, -1)
	if errors.Is(err, errTooLong) {
		x.err = err
		_, err = io.Copy(io.Discard, frame)
	}
	k.stall.Stop()
	if err != nil {
		x.release()
		if isPassing(err) { // the call's id is unread, so an answer could not be matched to it
			k.close(websocket.StatusTryAgainLater, "too many large calls are under way; this one was not written")
		}
		return err
	}
	if !k.start(ctx, x, raw) {
		x.release()
		k.close(websocket.StatusGoingAway, "the server is shutting down")
		return k.server.draining.Err()
	}
	return nil
}

// start hands a call on to be answered, unless the server drains. It checks the token anew for each.
func (k *socket) start(ctx context.Context, x *exchange, raw []byte) bool {
	k.starting.Lock()
	defer k.starting.Unlock()
	if k.server.draining.Err() != nil {
		return false
	}
	if x.err == nil {
		x.request.caller, x.err = k.server.auth.Admit(ctx, x.request.credential)
		x.admit(ctx, raw)
	}
	// Only one workspace's writes are committed in order, so another's wait for them.
	if x.err == nil && x.call.Workspace != k.workspace {
		k.unanswered.Wait()
		k.workspace = x.call.Workspace
	}
	isRead := x.isRead()
	x.submit(ctx)
	k.unanswered.Add(1)
	k.started <- x
	if isRead { // it runs once the calls before it are answered, and must not see those after it
		k.unanswered.Wait()
	}
	return true
}

// answerCalls holds answers back for as long as the next is ready, so that those of one commit go out together.
func (k *socket) answerCalls(ctx context.Context) {
	held := 0
	flush := func() {
		k.closeOnError(k.out.flush())
		k.unanswered.Add(-held)
		held = 0
	}
	for x := range k.started {
		if !x.isReady() {
			flush()
		}
		x.finish(ctx)
		k.out.hold()
		k.closeOnError(k.reply(ctx, x))
		if held++; len(k.started) == 0 || held == maxInFlight {
			flush()
		}
	}
}

func (k *socket) closeOnError(err error) {
	if err != nil {
		_ = k.conn.CloseNow()
	}
}

func (k *socket) reply(ctx context.Context, x *exchange) error {
	var body []byte
	if x.stream != nil {
		var message io.WriteCloser
		var begun bool
		body, begun, x.err = deliver(x.turn, x.whole, func() (_ io.Writer, err error) {
			message, err = k.conn.Writer(ctx, websocket.MessageText)
			return message, err
		})
		if begun && x.err == nil {
			return message.Close()
		} else if begun {
			return x.err
		}
	}
	if x.stream == nil || x.err != nil {
		body, _ = x.encode(ctx)
	}
	return k.conn.Write(context.Background(), websocket.MessageText, body) // the outbox has the time limit
}

// An outbox lies between a WebSocket and its connection. It can hold frames back, to send many with one write.
type outbox struct {
	conn    net.Conn
	mu      sync.Mutex
	holding bool
	held    []byte
}

func (o *outbox) hold() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.holding = true
}

// flush sends what is held, and stops holding.
func (o *outbox) flush() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.holding = false
	return o.sendHeld()
}

func (o *outbox) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.holding && len(o.held)+len(p) <= smallAnswer {
		o.held = append(o.held, p...)
		return len(p), nil
	}
	if err := o.sendHeld(); err != nil {
		return 0, err
	}
	return len(p), o.send(p)
}

func (o *outbox) sendHeld() error {
	held := o.held
	o.held = held[:0]
	return o.send(held)
}

// send gives the client a time limit for each piece.
func (o *outbox) send(p []byte) error {
	for len(p) > 0 {
		_ = o.conn.SetWriteDeadline(time.Now().Add(stallLimit))
		n, err := o.conn.Write(p[:min(len(p), maxPiece)])
		if err != nil {
			return err
		}
		p = p[n:]
	}
	return nil
}

// A hijacker makes the WebSocket that takes over a connection write to an outbox.
type hijacker struct {
	http.ResponseWriter
	out *outbox
}

func (h hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(h.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	h.out.conn = conn
	buffers.Writer.Reset(h.out)
	return conn, buffers, nil
}
