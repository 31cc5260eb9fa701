package proxy

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/sourcegraph/jsonrpc2"
)

const (
	maxMessageBytes = 64 << 20
	maxBatch        = 1000
)

// lax reads a message as its recipient might. The gate is the strict one.
var lax = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// readLines gives each line that is not blank to handle. The SDK's transports
// end a session at the first line that they cannot read, which one of the two
// ends might have put up with.
func readLines(r io.Reader, handle func(line []byte)) error {
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, 64<<10), maxMessageBytes)
	for lines.Scan() {
		if line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff"))); len(line) > 0 {
			handle(bytes.Clone(line))
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("a message is larger than the limit of %d MiB", maxMessageBytes>>20)
	}
	return lines.Err()
}

// split returns the messages of a batch, or else the line itself.
func split(line []byte) (messages []jsontext.Value, isBatch bool) {
	if line[0] == '[' && json.Unmarshal(line, &messages, lax) == nil && len(messages) > 0 {
		return messages, true
	}
	return []jsontext.Value{line}, false
}

// A lineWriter writes whole lines, from any goroutine.
type lineWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (l *lineWriter) write(message []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, err := l.w.Write(append(message[:len(message):len(message)], '\n'))
	return err
}

// An envelope is a message that is forwarded, or that answers a peer. Package jsonrpc2 cannot write
// those: it has no id that is null, negative or fractional, and it respells strings and reorders members.
type envelope struct {
	Version string         `json:"jsonrpc"`
	ID      jsontext.Value `json:"id,omitzero"`
	Method  *string        `json:"method,omitzero"`
	Params  jsontext.Value `json:"params,omitzero"`
	Result  jsontext.Value `json:"result,omitzero"`
	Error   jsontext.Value `json:"error,omitzero"`
}

// decode returns a message as the SDK reads it, and in a form that can be
// written again with nothing in it but JSON-RPC's own members, once each.
func decode(raw []byte) (jsonrpc.Message, envelope, error) {
	var e envelope
	if err := json.Unmarshal(raw, &e, lax); err != nil {
		return nil, e, err
	}
	if e.Method != nil {
		e.Result, e.Error = nil, nil
	} else if e.Params = nil; e.Error != nil {
		return &jsonrpc.Response{}, e, nil // the SDK refuses an error that has no id
	}
	message, err := jsonrpc.DecodeMessage(encode(e))
	return message, e, err
}

// encode writes JSON on one line. It is only given values that can be written.
func encode(value any) []byte {
	data, err := json.Marshal(value, lax, jsontext.PreserveRawStrings(true))
	if err != nil {
		panic(err)
	}
	return data
}

// request returns a request of the proxy's own. With an empty id it is a notification.
func request(id, method string, params any) []byte {
	r := jsonrpc2.Request{ID: jsonrpc2.ID{Str: id, IsString: true}, Notif: id == "", Method: method}
	_ = r.SetParams(jsontext.Value(encode(params))) // it is JSON already
	return encode(r)
}

func success(id jsontext.Value, result any) []byte {
	return encode(envelope{Version: "2.0", ID: id, Result: encode(result)})
}

func failure(id jsontext.Value, code int64, message string) []byte {
	if kind := id.Kind(); kind != '"' && kind != '0' {
		id = jsontext.Value("null")
	}
	refusal := jsonrpc2.Error{Code: code, Message: "chapd gate: " + message}
	return encode(envelope{Version: "2.0", ID: id, Error: encode(refusal)})
}

// A batch gathers the answers to the requests of one JSON-RPC batch.
type batch struct {
	mu      sync.Mutex
	awaited int
	answers [][]byte
	send    func([]byte)
}

// add takes the answer to one message of the batch, or nil if it has none.
func (b *batch) add(answer []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if answer != nil {
		b.answers = append(b.answers, answer)
	}
	if b.awaited--; b.awaited == 0 && b.answers == nil {
		b.send(nil)
	} else if b.awaited == 0 {
		b.send(fmt.Appendf(nil, "[%s]", bytes.Join(b.answers, []byte(","))))
	}
}
