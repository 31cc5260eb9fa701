package notary

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/mod/sumdb/tlog"
	"golang.org/x/sync/errgroup"

	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/repeat"
	"github.com/chapd/chapd/log/proof"
)

const (
	witnessInterval = time.Second
	witnessTimeout  = 5 * time.Second
	witnessBackoff  = time.Minute // at the longest
)

// A Witness is asked to cosign every workspace's checkpoints.
type Witness struct {
	Key proof.Witness
	// URL is the witness's prefix, without "/add-checkpoint".
	URL string
}

// A gatherer keeps the witnesses up with the logs, off the write path.
type gatherer struct {
	notary    *Notary
	store     *store.Store
	now       func() time.Time
	witnesses []Witness
	// keys are how the database knows the witnesses: a name outlasts its key.
	keys   []string
	probes sync.WaitGroup

	mu       sync.Mutex
	backoffs map[target]backoff
}

// A target is one witness's view of one workspace. With no workspace it stands for reaching the witness at all.
type target struct {
	workspace string
	witness   int
}

// A backoff is the pause after a target's latest failure.
type backoff struct {
	failures int
	until    time.Time
	// forked is set once the witness has been reported to hold another history.
	forked bool
}

// doubled returns the backoff with a longer pause, which begins at start.
func (b backoff) doubled(start time.Time) backoff {
	b.failures++
	b.until = start.Add(repeat.Backoff(b.failures, witnessBackoff))
	return b
}

func newGatherer(n *Notary, config Config) *gatherer {
	g := &gatherer{
		notary: n, store: config.Store, now: config.Now, witnesses: config.Witnesses,
		keys: []string{}, backoffs: map[target]backoff{},
	}
	if g.now == nil {
		g.now = time.Now
	}
	for _, w := range g.witnesses {
		g.keys = append(g.keys, w.Key.String())
	}
	return g
}

// cosigned returns the checkpoint with the most cosignatures among those of at least the given size, or "".
func (g *gatherer) cosigned(ctx context.Context, workspace string, size int64) (proof.Checkpoint, string, error) {
	signed, err := g.store.Cosigned(ctx, workspace, g.notary.LogKey(), g.keys, size)
	if err != nil || signed == "" {
		return proof.Checkpoint{}, "", err
	}
	checkpoint, err := proof.ParseCheckpoint(signed)
	return checkpoint, signed, err
}

// gather visits each workspace that some witness has not cosigned up to its head.
func (g *gatherer) gather(ctx context.Context) error {
	lags, err := g.store.WitnessLags(ctx, g.notary.LogKey(), g.keys) // after an error, those of the other shards
	due := map[string][]store.WitnessLag{}
	for _, lag := range lags {
		switch {
		case g.paused(target{lag.Workspace, lag.Witness}) || g.paused(target{witness: lag.Witness}):
		case g.unreachable(lag.Witness):
			g.probe(ctx, lag)
		default:
			due[lag.Workspace] = append(due[lag.Workspace], lag)
		}
	}
	var visits errgroup.Group
	visits.SetLimit(4)
	for workspace, lags := range due {
		visits.Go(func() error { return g.visit(ctx, workspace, lags) })
	}
	return errors.Join(err, visits.Wait())
}

// probe finds out whether an unreachable witness is back, and nobody waits for it. The
// next round asks again, so that its cosignature joins those of the others.
func (g *gatherer) probe(ctx context.Context, lag store.WitnessLag) {
	witness := target{witness: lag.Witness}
	g.mu.Lock()
	g.backoffs[witness] = g.backoffs[witness].doubled(g.now().Add(witnessTimeout))
	g.mu.Unlock()
	g.probes.Go(func() {
		if checkpoint, signed, err := g.notary.Sign(ctx, lag.Workspace); err != nil {
			g.note(ctx, target{lag.Workspace, lag.Witness}, err)
		} else {
			g.ask(ctx, lag, checkpoint, signed)
		}
	})
}

func (g *gatherer) visit(ctx context.Context, workspace string, lags []store.WitnessLag) error {
	checkpoint, signed, err := g.notary.Sign(ctx, workspace)
	if err != nil {
		for _, lag := range lags {
			g.note(ctx, target{workspace, lag.Witness}, err)
		}
		return nil //nolint:nilerr // noted, and tried again after a pause
	}
	cosigned := signed
	if earlier, gathered, err := g.cosigned(ctx, workspace, checkpoint.Size); err == nil && earlier == checkpoint {
		cosigned = gathered
	}
	var keys []string
	for _, lag := range lags {
		key := g.witnesses[lag.Witness].Key
		if _, lacking := key.Cosigned(cosigned); lacking == nil { // another server was first
			keys = append(keys, key.String())
		} else if g.unreachable(lag.Witness) {
			continue
		} else if lines := g.ask(ctx, lag, checkpoint, signed); lines != "" {
			cosigned, keys = cosigned+lines, append(keys, key.String())
		}
	}
	return g.store.SaveCosigned(ctx, workspace, g.notary.LogKey(), keys, checkpoint.Size, cosigned)
}

// ask returns a witness's cosignature, or notes why there is none and returns "".
func (g *gatherer) ask(ctx context.Context, lag store.WitnessLag, checkpoint proof.Checkpoint, signed string) string {
	prove := func(from int64) (tlog.TreeProof, error) {
		return tlog.ProveTree(checkpoint.Size, from, g.store.Hashes(ctx, lag.Workspace))
	}
	w := g.witnesses[lag.Witness]
	lines, err := w.Key.Cosign(ctx, &http.Client{Timeout: witnessTimeout}, w.URL, signed, lag.Size, prove)
	if _, silent := errors.AsType[net.Error](err); !silent {
		g.note(ctx, target{witness: lag.Witness}, nil)
		g.note(ctx, target{lag.Workspace, lag.Witness}, err)
	} else if !g.unreachable(lag.Witness) {
		g.note(ctx, target{witness: lag.Witness}, err)
	}
	return lines
}

// note backs off from a target that failed. It logs the first failure, and the
// first sign of a second history, whatever came before that.
func (g *gatherer) note(ctx context.Context, t target, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err == nil {
		delete(g.backoffs, t)
		return
	}
	b := g.backoffs[t]
	about := []any{"witness", g.witnesses[t.witness].Key.Name(), "workspace", cmp.Or(t.workspace, "*"), "error", err}
	if errors.Is(err, proof.ErrInconsistent) && !b.forked {
		b.forked = true
		slog.Error("the log key has signed two histories: "+
			"the database was restored or altered, or another server has the key", about...)
	} else if b.failures == 0 && ctx.Err() == nil {
		slog.Warn("no cosignature; trying again", about...)
	}
	g.backoffs[t] = b.doubled(g.now())
}

func (g *gatherer) backoff(t target) backoff {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.backoffs[t]
}

func (g *gatherer) unreachable(witness int) bool {
	return g.backoff(target{witness: witness}).failures > 0
}

func (g *gatherer) paused(t target) bool { return g.now().Before(g.backoff(t).until) }
