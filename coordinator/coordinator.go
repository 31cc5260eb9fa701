// Package coordinator orders calls, runs the rules on them, and commits state
// and entries together. Any number of coordinators may share one database: a
// workspace's head row orders them.
package coordinator

import (
	"cmp"
	"context"
	"hash/maphash"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/chapd/chapd/coordinator/notary"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/repeat"
	"github.com/chapd/chapd/log"
)

// Config is a coordinator's settings.
type Config struct {
	// PublicURL is where relying parties reach the server, with no final slash.
	PublicURL string
	// Retention, an ISO 8601 duration, goes into references if it is set.
	Retention string
	// Defaults are given to each new workspace.
	Defaults log.Defaults
	// Rules is the version of the rules for new workspaces; 0 means the latest.
	// Only under the latest are older workspaces upgraded.
	Rules int
	// Now gives the time at which calls arrive and timers fall due. It defaults to [time.Now].
	Now func() time.Time
	// OnCommit, if set, is told that a commit took a log from one size to another. It must not block.
	OnCommit func(workspace string, from, to int64, changed map[rules.Key]rules.Record)
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

// A Coordinator is safe for concurrent use.
type Coordinator struct {
	config Config
	store  *store.Store
	notary *notary.Notary
	// lanes holds each shard's lanes, among which seed deals out its workspaces.
	lanes     [][]*lane
	seed      maphash.Seed
	signers   *signers
	batchSize prometheus.Histogram

	stop    context.CancelFunc
	workers sync.WaitGroup
}

// Start starts a coordinator.
func Start(ctx context.Context, s *store.Store, n *notary.Notary, config Config) (*Coordinator, error) {
	config.Rules = cmp.Or(config.Rules, rules.Version)
	if config.Now == nil {
		config.Now = time.Now
	}
	c := &Coordinator{config: config, store: s, notary: n, seed: maphash.MakeSeed(), signers: newSigners(s)}
	if err := c.startLanes(); err != nil {
		return nil, err
	}
	err := c.upgradeWaiting(ctx)
	ctx, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	if err != nil {
		slog.Warn("upgrading workspaces failed; trying again", "error", err)
		c.every(ctx, time.Minute, "upgrading workspaces", c.upgradeWaiting)
	}
	for shard := range s.Shards() {
		c.workers.Go(func() { c.newTimers(shard).run(ctx) })
	}
	c.every(ctx, store.TokenFreshness/4, "renewing tokens", c.renewTokens)
	return c, nil
}

func (c *Coordinator) startLanes() error {
	c.batchSize = prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "chapd_batch_size", Help: "Calls in each committed batch.",
		Buckets: prometheus.ExponentialBuckets(1, 2, 9),
	})
	// A commit costs as much as several calls, so fewer, fuller batches win until processors are to spare.
	inAll := min(runtime.GOMAXPROCS(0)/2, 8)
	c.lanes = make([][]*lane, c.store.Shards())
	for shard := range c.lanes {
		for range max(inAll/len(c.lanes), 1) {
			l, err := c.newLane(shard)
			if err != nil {
				return err
			}
			c.lanes[shard] = append(c.lanes[shard], l)
		}
	}
	for _, l := range slices.Concat(c.lanes...) {
		c.workers.Go(l.run)
	}
	c.registerMetrics()
	return nil
}

// Close answers the calls that are queued, and stops.
func (c *Coordinator) Close() {
	c.stop()
	for _, l := range slices.Concat(c.lanes...) {
		l.queue.close()
	}
	c.workers.Wait()
}

func (c *Coordinator) every(ctx context.Context, pause time.Duration, name string, job func(context.Context) error) {
	c.workers.Go(func() { repeat.Every(ctx, pause, name, job) })
}

func (c *Coordinator) registerMetrics() {
	if c.config.Metrics == nil {
		return
	}
	c.config.Metrics.MustRegister(c.batchSize, prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "chapd_queue_depth", Help: "Calls that wait for a batch."},
		func() (depth float64) {
			for _, l := range slices.Concat(c.lanes...) {
				depth += float64(l.queue.depth())
			}
			return depth
		}), prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "chapd_frozen_workspaces", Help: "Workspaces whose logs have gone back."},
		func() float64 { return float64(len(c.notary.Forks())) }))
}

// cite names this server as the keeper of a reference.
func (c *Config) cite(workspace string, r log.Reference) *log.Reference {
	r.Resolver, r.Retention = c.PublicURL+"/workspaces/"+workspace, c.Retention
	return &r
}
