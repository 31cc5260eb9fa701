package coordinator

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/mod/sumdb/tlog"
	"golang.org/x/sync/errgroup"

	"github.com/chapd/chapd/log/proof"
	"github.com/chapd/chapd/log/store"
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

// cosigned returns the checkpoint with the most cosignatures among those of at
// least the given size, or "".
func (c *Coordinator) cosigned(ctx context.Context, workspace string, size int64) (checkpoint proof.Checkpoint, signed string, err error) {
	err = c.pool.QueryRow(ctx, `
		SELECT checkpoint FROM cosigned WHERE workspace = $1 AND log_key = $2 AND size >= $3
		ORDER BY cardinality(string_to_array(checkpoint, E'\n')) DESC, size DESC LIMIT 1`, workspace, c.LogKey(), size).Scan(&signed)
	if errors.Is(err, pgx.ErrNoRows) {
		return checkpoint, "", nil
	}
	if err == nil {
		checkpoint, err = proof.ParseCheckpoint(signed)
	}
	return checkpoint, signed, err
}

// A gatherer keeps the witnesses up with the logs, off the write path.
type gatherer struct {
	*Coordinator
	names []string

	mu       sync.Mutex
	setbacks map[errand]setback
}

// An errand is one witness's view of one workspace.
type errand struct {
	workspace string
	witness   int
}

type setback struct {
	pause time.Duration
	until time.Time
}

func newGatherer(c *Coordinator) *gatherer {
	g := &gatherer{Coordinator: c, setbacks: map[errand]setback{}}
	for _, w := range c.config.Witnesses {
		g.names = append(g.names, w.Key.Name())
	}
	return g
}

// gather visits each workspace that some witness has not cosigned up to its head.
func (g *gatherer) gather(ctx context.Context) error {
	behind := map[string]map[int]int64{} // the size that each witness cosigned last
	var e errand
	var size int64
	rows, _ := g.pool.Query(ctx, `
		SELECT w.workspace, n.position - 1, coalesce(c.size, 0)
		FROM workspaces w CROSS JOIN unnest($2::text[]) WITH ORDINALITY AS n (witness, position)
		LEFT JOIN cosigned c ON (c.workspace, c.log_key, c.witness) = (w.workspace, $1, n.witness)
		WHERE coalesce(c.size, 0) < w.size`, g.LogKey(), g.names)
	if _, err := pgx.ForEachRow(rows, []any{&e.workspace, &e.witness, &size}, func() error {
		if time.Now().After(g.setbacks[e].until) {
			if behind[e.workspace] == nil {
				behind[e.workspace] = map[int]int64{}
			}
			behind[e.workspace][e.witness] = size
		}
		return nil
	}); err != nil {
		return err
	}
	var visits errgroup.Group
	visits.SetLimit(4)
	for workspace, sizes := range behind {
		visits.Go(func() error { return g.visit(ctx, workspace, sizes) })
	}
	return visits.Wait()
}

func (g *gatherer) visit(ctx context.Context, workspace string, sizes map[int]int64) error {
	checkpoint, signed, err := g.sign(ctx, workspace)
	if err != nil {
		for witness := range sizes {
			g.note(ctx, errand{workspace, witness}, err)
		}
		return nil //nolint:nilerr // noted, and tried again after a pause
	}
	cosigned := signed
	if earlier, gathered, err := g.cosigned(ctx, workspace, checkpoint.Size); err == nil && earlier == checkpoint {
		cosigned = gathered
	}
	var names []string
	for witness, size := range sizes {
		w := g.config.Witnesses[witness]
		lines, err := w.Key.Cosign(ctx, &http.Client{Timeout: witnessTimeout}, w.URL, signed, size, func(from int64) (tlog.TreeProof, error) {
			return tlog.ProveTree(checkpoint.Size, from, store.Hashes(ctx, g.pool, workspace))
		})
		if g.note(ctx, errand{workspace, witness}, err); err == nil {
			cosigned, names = cosigned+lines, append(names, g.names[witness])
		}
	}
	_, err = g.pool.Exec(ctx, `
		INSERT INTO cosigned SELECT $1, $2, unnest($3::text[]), $4, $5
		ON CONFLICT (workspace, log_key, witness) DO UPDATE SET size = excluded.size, checkpoint = excluded.checkpoint
		WHERE cosigned.size <= excluded.size`, workspace, g.LogKey(), names, checkpoint.Size, cosigned)
	return err
}

// note backs off from an errand that failed, and logs the first failure.
func (g *gatherer) note(ctx context.Context, e errand, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	last, failing := g.setbacks[e]
	if err == nil {
		delete(g.setbacks, e)
		return
	}
	if !failing && ctx.Err() == nil {
		slog.Warn("no cosignature; trying again", "witness", g.names[e.witness], "workspace", e.workspace, "error", err)
	}
	pause := min(max(2*last.pause, witnessInterval), witnessBackoff)
	g.setbacks[e] = setback{pause, time.Now().Add(pause)}
}
