package proxy

import (
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	progressInterval = 5 * time.Second
	// progressStep is tiny because progress must grow, and the tool's own follows.
	progressStep = 1e-6
)

// A progress keeps a client that asked for it from giving up on a held call.
type progress struct {
	token   jsontext.Value
	send    func([]byte)
	done    chan struct{}
	ticking sync.WaitGroup
	// stop returns once no more notifications will be sent.
	stop func()
}

func (r *relay) newProgress(meta jsontext.Value) *progress {
	var m struct {
		Token jsontext.Value `json:"progressToken"`
	}
	_ = json.Unmarshal(meta, &m) // no token, no progress
	p := &progress{token: m.Token, send: r.tellClient, done: make(chan struct{})}
	p.stop = sync.OnceFunc(func() {
		close(p.done)
		p.ticking.Wait()
	})
	return p
}

func (p *progress) start(message string) {
	if kind := p.token.Kind(); kind != '"' && kind != '0' {
		return
	}
	p.ticking.Go(func() {
		for count := 1.0; ; count++ {
			p.send(request(nil, methodProgress, struct {
				Token    jsontext.Value `json:"progressToken"`
				Progress float64        `json:"progress"`
				Message  string         `json:"message"`
			}{p.token, count * progressStep, message}))
			select {
			case <-p.done:
				return
			case <-time.After(progressInterval):
			}
		}
	})
}
