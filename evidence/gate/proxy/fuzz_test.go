package proxy_test

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/chapd/chapd/evidence/gate/proxy"
)

// A recorder is a server that keeps what it is sent, and ends with its input.
type recorder struct {
	mu    sync.Mutex
	heard []byte
	io.Closer
}

func (r *recorder) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.heard = append(r.heard, p...)
	return len(p), nil
}

// FuzzWhatReachesTheServer reads the relay's output with encoding/json, which
// ignores case and lets the last duplicate win.
func FuzzWhatReachesTheServer(f *testing.F) {
	f.Add(callLine("1", `{"name":"refund","arguments":{"amount_minor":1,"Amount_minor":9000}}`))
	f.Add(callLine(`"a"`, `{"name":"refund","arguments":{"amount_minor":2000},"_meta":{"progressToken":1}}`))
	f.Add("[" + callLine("1", `{"name":"lookup_order","NAME":"x"}`) +
		`,{"jsonrpc":"2.0","id":1,"error":{},"Method":"tools/call"}]`)
	f.Add(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1},"method":"tools/call"}`)
	g := openGate(f, nil, f.TempDir())
	f.Fuzz(func(t *testing.T, input string) {
		output, end := io.Pipe()
		server, client := &recorder{Closer: end}, &recorder{Closer: io.NopCloser(nil)}
		must(t, proxy.Relay(t.Context(), g, proxy.Peer{From: strings.NewReader(input), To: client},
			proxy.Peer{From: output, To: server}))
		for line := range bytes.Lines(server.heard) {
			var message struct {
				Method string
				Params struct {
					Name      string
					Arguments struct {
						Amount float64 `json:"amount_minor"`
					}
				}
			}
			_ = json.Unmarshal(line, &message) // it decodes what it can
			p := message.Params
			permitted := p.Name == "lookup_order" || (p.Name == "refund" && p.Arguments.Amount <= 2000)
			if !json.Valid(line) || line[0] != '{' || (strings.EqualFold(message.Method, "tools/call") && !permitted) {
				t.Errorf("the server got %s", line)
			}
		}
	})
}
