// Package notify tells webhooks, Slack and people's mailboxes about reviews, apart from the write path.
//
// One follower reads each log and puts notices in the database, in the transaction that moves its cursor
// (follow.go). Each recipient's notices form a queue, which one server at a time sends from (send.go). So a
// notice is made exactly once, and sent twice only if a server fails between sending it and noting that.
package notify

import (
	"context"
	"fmt"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/repeat"
)

const (
	pollInterval = 200 * time.Millisecond
	sendTimeout  = 30 * time.Second
)

// A Notifier is safe for concurrent use.
type Notifier struct {
	store        *store.Store
	config       Config
	publicURL    string
	destinations []*destination
	ids          []string // of the destinations, in order
	metrics      metrics

	now func() time.Time
	// timeout bounds one attempt, and lease is how long a queue stays with a server that has died.
	timeout, lease time.Duration
	// wake gets a token when a queue may have become ready.
	wake chan struct{}
}

// A destination is a webhook, a Slack channel or the mail server.
type destination struct {
	// id is its key in the database, and name what the operator calls it.
	id, name string
	Route
	// Either webhook is set, and gets each event, or channel, which gets messages for people.
	webhook *Webhook
	channel channel
	// sending holds a token for each of its queues that this server is sending from.
	sending chan struct{}
}

// A channel carries messages for people.
type channel interface {
	// recipients returns who gets a notice that concerns some people and groups.
	recipients(v *view, concerned []string) []string
	send(ctx context.Context, recipient string, m message) error
}

func (d *destination) serves(workspace string) bool {
	return len(d.Workspaces) == 0 || slices.ContainsFunc(d.Workspaces, func(pattern string) bool {
		matched, _ := path.Match(pattern, workspace) // checkWorkspaces has seen the pattern
		return matched
	})
}

// New returns a notifier for a configuration from [LoadConfig]. A destination that the
// database has not seen starts at the present. publicURL is the server's, for links to the desk.
func New(ctx context.Context, s *store.Store, config Config, publicURL string, registry prometheus.Registerer,
) (*Notifier, error) {
	n := &Notifier{
		store: s, config: config, publicURL: publicURL, destinations: config.destinations(),
		now: time.Now, timeout: sendTimeout, lease: 10 * time.Second, wake: make(chan struct{}, 1),
	}
	for _, d := range n.destinations {
		if err := s.AddDestination(ctx, d.id); err != nil {
			return nil, fmt.Errorf("registering %s for notices: %w", d.name, err)
		}
		n.ids = append(n.ids, d.id)
	}
	n.registerMetrics(registry)
	return n, nil
}

// Run makes and sends notices until ctx ends.
func (n *Notifier) Run(ctx context.Context) {
	if len(n.destinations) == 0 {
		return
	}
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { repeat.Every(ctx, pollInterval, "following the logs for notices", n.follow) })
	repeat.Every(ctx, 0, "looking for notices to send", func(ctx context.Context) error {
		select {
		case <-n.wake:
		case <-time.After(pollInterval):
		}
		return n.dispatch(ctx, &running)
	})
}

func (n *Notifier) wakeSender() {
	select {
	case n.wake <- struct{}{}:
	default:
	}
}

func (n *Notifier) destination(id string) *destination {
	return n.destinations[slices.Index(n.ids, id)]
}
