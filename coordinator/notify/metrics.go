package notify

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
)

// scrapeTimeout is well within Prometheus's own, so that a slow database does not cost the other series.
const scrapeTimeout = 2 * time.Second

type metrics struct {
	sent, failures *prometheus.CounterVec
	timeToDecide   prometheus.Histogram
}

func (n *Notifier) registerMetrics(registry prometheus.Registerer) {
	perDestination := func(name, help string) *prometheus.CounterVec {
		counters := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"destination"})
		for _, d := range n.destinations {
			counters.WithLabelValues(d.name)
		}
		return counters
	}
	const day = 24 * 3600
	n.metrics = metrics{
		sent:     perDestination("chapd_notice_messages_total", "Events, messages and digests that were accepted."),
		failures: perDestination("chapd_notice_failures_total", "Attempts to send that failed."),
		timeToDecide: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "chapd_time_to_decide_seconds",
			Help:    "From a round's opening to the decision that ended it.",
			Buckets: []float64{10, 30, 60, 300, 900, 1800, 3600, 2 * 3600, 4 * 3600, 8 * 3600, day, 3 * day, 7 * day},
		}),
	}
	registry.MustRegister(n.metrics.sent, n.metrics.failures, n.metrics.timeToDecide)
	registry.MustRegister(scraped(n.collect))
}

// scraped is a collector that describes nothing, since its series come and go.
type scraped func(chan<- prometheus.Metric)

func (scraped) Describe(chan<- *prometheus.Desc)       {}
func (s scraped) Collect(out chan<- prometheus.Metric) { s(out) }

// Committed times the decisions in one of this server's commits, which took a log from one size on.
func (n *Notifier) Committed(from int64, changed map[rules.Key]rules.Record) {
	for _, record := range changed {
		if seq, opened := record.Decided(); seq != 0 && seq >= from {
			n.metrics.timeToDecide.Observe(max(n.now().Sub(opened), 0).Seconds())
		}
	}
}

func gauge(name, help string, labels ...string) func(float64, ...string) prometheus.Metric {
	desc := prometheus.NewDesc(name, help, labels, nil)
	return func(value float64, labels ...string) prometheus.Metric {
		return prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
}

// These are read from the database at each scrape, so every server gives the same values.
var (
	databaseUp   = gauge("chapd_database_up", "Whether the database answered this scrape.")
	openReviews  = gauge("chapd_open_reviews", "Drafts that wait for a decision.", "workspace")
	oldestReview = gauge("chapd_oldest_open_review_seconds", "The age of the oldest open review.", "workspace")
	unreadLog    = gauge("chapd_notice_unread_entries", "Entries that have not been read for notices yet.")
	waiting      = gauge("chapd_notices_waiting", "Notices that are due, and not yet sent.", "destination")
	oldestNotice = gauge("chapd_oldest_waiting_notice_seconds", "How long the oldest has been due.", "destination")
	setAside     = gauge("chapd_notices_set_aside", "Notices that the destination refused.", "destination")
	gone         = gauge("chapd_notice_destination_gone", "Whether the webhook has answered 410.", "destination")
)

func (n *Notifier) collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	up := n.collectReviews(ctx, out) == nil && n.collectNotices(ctx, out) == nil
	out <- databaseUp(oneIf(up))
}

func (n *Notifier) collectReviews(ctx context.Context, out chan<- prometheus.Metric) error {
	queues, err := n.store.ReviewQueues(ctx)
	for _, q := range queues {
		out <- openReviews(float64(q.Open), q.Workspace)
		out <- oldestReview(n.age(&q.Oldest), q.Workspace)
	}
	return err
}

func (n *Notifier) collectNotices(ctx context.Context, out chan<- prometheus.Metric) error {
	if len(n.destinations) == 0 {
		return nil
	}
	cursors, err := n.store.Cursors(ctx, n.ids)
	if err != nil {
		return err
	}
	var unread int64
	for _, c := range cursors {
		unread += c.Size - c.Next
	}
	out <- unreadLog(float64(unread))
	backlogs, err := n.store.Backlogs(ctx, store.NoticeFilter{Destinations: n.ids}, n.now())
	for id, b := range backlogs {
		name := n.destination(id).name
		out <- waiting(float64(b.Waiting), name)
		out <- oldestNotice(n.age(b.Oldest), name)
		out <- setAside(float64(b.SetAside), name)
		out <- gone(oneIf(b.Gone), name)
	}
	return err
}

func (n *Notifier) age(since *time.Time) float64 {
	if since == nil {
		return 0
	}
	return max(n.now().Sub(*since), 0).Seconds()
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
