package rpc_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/sourcegraph/jsonrpc2"
)

type socket struct {
	t   *testing.T
	ctx context.Context
	*websocket.Conn
}

func dial(t *testing.T, url string) socket {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	conn, _, err := websocket.Dial(ctx, url, &websocket.DialOptions{Subprotocols: []string{"other", "chap.v1"}}) //nolint:bodyclose // Dial does
	check(t, err)
	t.Cleanup(func() { _ = conn.CloseNow() })
	conn.SetReadLimit(-1)
	return socket{t, ctx, conn}
}

func (s socket) send(frame string) {
	s.t.Helper()
	check(s.t, s.Write(s.ctx, websocket.MessageText, []byte(frame)))
}

func (s socket) receive() reply {
	s.t.Helper()
	kind, frame, err := s.Read(s.ctx)
	check(s.t, err)
	same(s.t, "the frame's type", kind, websocket.MessageText)
	return reply{t: s.t, status: http.StatusOK, body: string(frame)}
}

func (s socket) ask(frame string) reply {
	s.t.Helper()
	s.send(frame)
	return s.receive()
}

func TestSocketRunsCallsInOrder(t *testing.T) {
	const calls = 50
	w := found(t, serve(t), "shop")
	s := dial(t, w.server.URL+"/chap")
	same(t, "the subprotocol", s.Subprotocol(), "chap.v1")
	for i := range calls {
		s.send(strings.Replace(w.envelope(bot, "task.create", taskParams("k", "1")), `"id":1`, fmt.Sprint(`"id":`, i), 1))
		s.send(w.envelope("", "workspace.describe"))
	}
	for i := range calls {
		s.receive().want(http.StatusOK, fmt.Sprintf(`"id":%d,"result"`, i))
		holds(t, s.receive().accepted(), fmt.Sprintf(`"task_count":%d,`, i+1))
	}
	for i, record := range w.records()[founded:] {
		holds(t, record, fmt.Sprintf(`{"id":%d,`, i))
	}
}

func TestSocketCarriesBigFramesAndOutlivesBadOnes(t *testing.T) {
	w := found(t, serve(t), "shop")
	s := dial(t, w.server.URL+"/chap")
	for range 3 {
		s.ask(w.sized(1 << 20)).accepted()
	}
	s.ask(w.sized(1<<20+1)).refused(jsonrpc2.CodeInvalidRequest, "1048576")
	s.ask(w.sized(5<<20)).refused(jsonrpc2.CodeInvalidRequest, "1048576")
	s.ask("{").refused(jsonrpc2.CodeParseError)
	s.ask("").refused(jsonrpc2.CodeParseError)
	s.ask(w.envelope("", "audit.resolve", `"id":"audit/99"`)).refused(jsonrpc2.CodeInvalidParams, "no entry")
	same(t, "a long read", s.ask(w.envelope("", "audit.read")).body, w.call("", "audit.read").body)
	holds(t, s.ask(w.envelope("", "audit.verify_chain")).accepted(), `"entries_checked":7`)
}

func TestSocketRefusesAForeignOrigin(t *testing.T) {
	options := &websocket.DialOptions{HTTPHeader: http.Header{"Origin": {"https://other.example"}}}
	_, _, err := websocket.Dial(t.Context(), serve(t).URL+"/chap", options) //nolint:bodyclose // Dial does
	holds(t, fmt.Sprint(err), "403")
}

func TestShutdownEndsSocketsAndStreams(t *testing.T) {
	w := found(t, serve(t), "shop")
	s, stream := dial(t, w.url("/chap")), w.follow("")
	s.ask(w.envelope("", "workspace.describe")).accepted()
	stopped := make(chan int)
	go func() { stopped <- w.server.Stop() }()
	_, _, err := s.Read(s.ctx)
	same(t, "the socket's end", websocket.CloseStatus(err), websocket.StatusGoingAway)
	same(t, "the stream's end", stream.next(), event{})
	same(t, "the exit status", <-stopped, 0)
}
