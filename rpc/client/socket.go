package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"github.com/sourcegraph/jsonrpc2"

	"github.com/chapd/chapd/chap"
)

// A Conn sends calls over one WebSocket. Goroutines may share it: their calls are in flight
// together, and are committed together.
type Conn struct {
	client *Client
	rpc    *jsonrpc2.Conn
	frames *frames
}

// writeLimit is how long sending one call may take, before the connection is given up.
const writeLimit = time.Minute

// Dial opens a WebSocket to the server.
func (c *Client) Dial(ctx context.Context) (*Conn, error) {
	//nolint:bodyclose // Dial owns the response's body.
	socket, response, err := websocket.Dial(ctx, c.server()+"/chap", &websocket.DialOptions{
		HTTPClient: cmp.Or(c.HTTP, defaultHTTP), HTTPHeader: c.header(), Subprotocols: []string{"chap.v1"},
	})
	if err != nil && response != nil && response.StatusCode != http.StatusSwitchingProtocols {
		return nil, c.httpError(response)
	} else if err != nil {
		return nil, &unreachableError{err}
	}
	socket.SetReadLimit(maxAnswer)
	f := &frames{socket: socket}
	return &Conn{c, jsonrpc2.NewConn(context.WithoutCancel(ctx), f, ignore{}, jsonrpc2.SetLogger(ignore{})), f}, nil
}

// Call is like [Client.Call]. Once the server has closed the connection, the error wraps a [websocket.CloseError].
func (c *Conn) Call(ctx context.Context, method string, params, result any) error {
	envelope, err := c.client.envelope(method, params)
	if err != nil {
		return err
	}
	if len(envelope) > chap.MaxCallBytes { // the server's refusal might not have the call's id
		message := fmt.Sprintf("the call is %d bytes long and the limit is %d", len(envelope), chap.MaxCallBytes)
		return &Refusal{Code: jsonrpc2.CodeInvalidRequest, Message: message}
	}
	var call struct {
		ID     jsonrpc2.ID    `json:"id"`
		Params jsontext.Value `json:"params"`
		Sig    string         `json:"sig"`
	}
	if err := json.Unmarshal(envelope, &call); err != nil {
		return err
	}
	options := []jsonrpc2.CallOption{jsonrpc2.PickID(call.ID)}
	if call.Sig != "" {
		options = append(options, jsonrpc2.ExtraField("sig", call.Sig))
	}
	var answer jsontext.Value
	done := make(chan error, 1)
	go func() { done <- c.rpc.Call(ctx, method, call.Params, &answer, options...) }() // its sending ignores ctx
	select {
	case err = <-done:
	case <-ctx.Done():
		return ctx.Err()
	}
	if failure, ok := errors.AsType[*jsonrpc2.Error](err); ok {
		return asRefusal(failure)
	}
	if closed := c.frames.closed.Load(); err != nil && closed != nil {
		return fmt.Errorf("the server closed the connection: %w", *closed)
	}
	if err != nil || result == nil {
		return err
	}
	return json.Unmarshal(answer, result)
}

// Close closes the connection. Calls in flight fail, and may have taken effect.
func (c *Conn) Close() error { return c.rpc.Close() }

// frames carries one message in each WebSocket frame. jsonrpc2's types are
// written for the first version of package json.
type frames struct {
	socket *websocket.Conn
	closed atomic.Pointer[websocket.CloseError]
}

func (f *frames) WriteObject(message any) error {
	data, err := jsonv1.Marshal(message)
	if err == nil {
		// The first version escapes <, > and &, which could take a call past the size limit.
		data, err = jsontext.AppendFormat(nil, data)
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), writeLimit)
	defer cancel()
	return f.socket.Write(ctx, websocket.MessageText, data)
}

func (f *frames) ReadObject(message any) error {
	_, data, err := f.socket.Read(context.Background())
	if closed, ok := errors.AsType[websocket.CloseError](err); ok && closed.Code != websocket.StatusNormalClosure {
		f.closed.Store(&closed)
	}
	if err != nil {
		return err
	}
	return jsonv1.Unmarshal(data, message)
}

func (f *frames) Close() error { return f.socket.Close(websocket.StatusNormalClosure, "") }

// ignore takes requests from the server, which sends none, and what jsonrpc2 would print.
type ignore struct{}

func (ignore) Handle(context.Context, *jsonrpc2.Conn, *jsonrpc2.Request) {}
func (ignore) Printf(string, ...any)                                     {}
