package coordinator

import (
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/chapd/chapd/coordinator/notary"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/cache"
)

const (
	// How long a workspace is left alone: after it was found locked, and after it has held the lane up.
	lockedPause = 25 * time.Millisecond
	longPause   = time.Second
	// outagePause separates a lane's attempts while the database is down.
	outagePause = 100 * time.Millisecond
)

// A lane commits the calls of some of one shard's workspaces, and remembers
// their recent heads and records. Only its own goroutine uses it, but for the queue.
type lane struct {
	config    *Config
	notary    *notary.Notary
	batchSize prometheus.Histogram
	writer    *store.Writer
	queue     *queue
	// How long a call waits for a database that is down, and for a workspace that somebody else holds.
	outageLimit, lockedLimit time.Duration

	heads   *simplelru.LRU[string, cachedHead]
	records map[string]*cache.Cache[cacheKey, []byte] // by kind
	lists   *cache.Cache[cacheKey, cachedList]        // by kind
	epoch   uint64

	// sharedUntil is when the lane stops expecting other servers to write to its workspaces.
	sharedUntil time.Time
	// contended holds the workspaces that somebody else may hold for long.
	contended map[string]contention
	failing   bool
}

// An epoch stands for a workspace for as long as the lane has seen every
// change to it. A new epoch forgets the workspace's records at no cost.
type (
	cachedHead struct {
		store.Head
		epoch uint64
	}
	cacheKey struct {
		epoch uint64
		rules.Key
	}
)

type cachedList struct {
	query   string
	records []rules.Record
}

type contention struct {
	// checked is when the lane last looked for a frozen holder.
	checked time.Time
	// batch is the one at which the head stood, or 0 if that is not known.
	batch int64
}

func (c *Coordinator) newLane(shard int) (*lane, error) {
	writer, err := c.store.NewWriter(shard)
	if err != nil {
		return nil, err
	}
	heads, err := simplelru.NewLRU[string, cachedHead](8192, nil)
	return &lane{
		config:      &c.config,
		notary:      c.notary,
		batchSize:   c.batchSize,
		writer:      writer,
		queue:       newQueue(),
		outageLimit: c.store.Timeout(),
		lockedLimit: 3 * c.store.Timeout(),
		heads:       heads,
		records:     map[string]*cache.Cache[cacheKey, []byte]{},
		lists:       cache.New[cacheKey, cachedList](256 << 10),
		contended:   map[string]contention{},
	}, err
}

// recordsOf keeps each kind apart, so that a stream of new tasks does not push out the members.
func (l *lane) recordsOf(kind string) *cache.Cache[cacheKey, []byte] {
	records := l.records[kind]
	if records == nil {
		records = cache.New[cacheKey, []byte](1 << 20)
		l.records[kind] = records
	}
	return records
}

// share notes that another server writes to the lane's workspaces, so that it locks heads for a while.
func (l *lane) share() { l.sharedUntil = l.config.Now().Add(2 * l.outageLimit) }

// contend marks a workspace as one not to wait for, and now and then looks for a
// frozen holder. If its head moves, the holders are taking turns: the lane waits
// for its own turn again, since it might never find the row free.
func (l *lane) contend(workspace string, batch int64) {
	c, known := l.contended[workspace]
	switch {
	case !known:
		c.checked = l.config.Now()
	case c.batch != 0 && batch != 0 && batch != c.batch:
		delete(l.contended, workspace)
		return
	case l.config.Now().Sub(c.checked) > l.outageLimit/5:
		c.checked = l.config.Now()
		l.writer.EvictFrozen(workspace)
	}
	l.contended[workspace] = contention{c.checked, batch}
}
