package client_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/chapd/chapd/rpc/client"
)

// dialPeer connects to a WebSocket server that does only what serve does.
func dialPeer(t *testing.T, serve func(*websocket.Conn)) *client.Conn {
	peer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if socket, err := websocket.Accept(w, r, nil); err == nil {
			serve(socket)
			_ = socket.CloseNow()
		}
	}))
	t.Cleanup(peer.Close)
	conn, err := (&client.Client{Server: peer.URL, Workspace: "shop", As: "agent:a"}).Dial(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return conn
}

func TestACallThatCannotBeSentEndsWithItsContext(t *testing.T) {
	conn := dialPeer(t, func(*websocket.Conn) { <-t.Context().Done() })
	params := map[string]string{"input": strings.Repeat("x", 900_000)}
	var calls sync.WaitGroup
	for range 32 { // more than the kernel's buffers hold
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
			defer cancel()
			if err := conn.Call(ctx, "task.create", params, nil); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("the call ended with %v", err)
			}
		})
	}
	calls.Wait()
}

func TestACallSaysWhyTheServerClosed(t *testing.T) {
	conn := dialPeer(t, func(socket *websocket.Conn) {
		_, _, _ = socket.Read(t.Context())
		_ = socket.Close(websocket.StatusPolicyViolation, "the token has ended")
	})
	for range 2 { // one in flight, and one after
		err := conn.Call(t.Context(), "workspace.describe", nil, nil)
		if websocket.CloseStatus(err) != websocket.StatusPolicyViolation || !strings.Contains(err.Error(), "has ended") {
			t.Errorf("the call ended with %v", err)
		}
	}
}
