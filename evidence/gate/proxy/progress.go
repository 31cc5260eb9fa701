package proxy

import (
	"context"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/internal/repeat"
)

const (
	progressInterval = 5 * time.Second
	// progressStep is tiny because progress must grow, and the tool's own follows.
	progressStep = 1e-6
)

// A progress keeps a client that asked for it from giving up on a held call.
type progress struct {
	mu sync.Mutex
	// last is the greatest value that the client has been sent.
	last float64
}

// tokenKey is the same for any two spellings of a progress token, and "" for no token.
func tokenKey(token jsontext.Value) string {
	if kind := token.Kind(); kind != '"' && kind != '0' {
		return ""
	}
	token = token.Clone()
	_ = token.Canonicalize()
	return string(token)
}

// startProgress notifies the client until stop returns. The tool's own progress is
// kept above the gate's until release is called.
func (r *relay) startProgress(token jsontext.Value, message string) (stop, release func()) {
	key := tokenKey(token)
	if key == "" {
		return func() {}, func() {}
	}
	p := new(progress)
	r.progress.Store(key, p)
	ctx, cancel := context.WithCancel(context.Background())
	var ticking sync.WaitGroup
	ticking.Go(func() {
		for more := true; more; more = repeat.Sleep(ctx, progressInterval) {
			r.tellClient(request("", methodProgress, struct {
				Token    jsontext.Value `json:"progressToken"`
				Progress float64        `json:"progress"`
				Message  string         `json:"message"`
			}{token, p.raise(0), message}))
		}
	})
	stop = func() {
		cancel()
		ticking.Wait()
	}
	return stop, func() { r.progress.CompareAndDelete(key, p) }
}

// raise returns a value that is at least the given one, and above all before it.
func (p *progress) raise(value float64) float64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if value <= p.last {
		value = p.last + progressStep
	}
	p.last = value
	return value
}

// raiseProgress takes a server's notification of progress.
func (r *relay) raiseProgress(notification []byte) []byte {
	p, held := r.progress.Load(tokenKey(get(notification, "params", "progressToken")))
	var value float64
	if !held || json.Unmarshal(get(notification, "params", "progress"), &value) != nil {
		return notification
	}
	return set(notification, encode(p.(*progress).raise(value)), "params", "progress")
}
