// Package rpc is the way in to a coordinator: JSON-RPC over HTTP and WebSocket,
// the read routes and the desk, behind one check of who may call.
package rpc

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/singleflight"

	"github.com/chapd/chapd/coordinator"
	"github.com/chapd/chapd/coordinator/archive"
	"github.com/chapd/chapd/coordinator/notary"
	"github.com/chapd/chapd/coordinator/notify"
	"github.com/chapd/chapd/coordinator/query"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/rpc/auth"
	"github.com/chapd/chapd/rpc/desk"
)

// Config is a server's settings.
type Config struct {
	auth.Config
	// Hosts are names that requests may use, beside loopback and the public URL's.
	Hosts []string
	// DailyLimit is the megabytes that an agent may store in a day; 0 means no limit.
	DailyLimit int64
	// Rules is the coordinator's version of the rules; 0 means the latest.
	Rules int
	// Metrics gets the server's metrics, and is served to the admin at /metrics.
	Metrics *prometheus.Registry
	// Notifier answers the routes of notices.
	Notifier *notify.Notifier
}

// A Server is an [http.Handler].
type Server struct {
	config      Config
	coordinator *coordinator.Coordinator
	reader      *query.Reader
	notary      *notary.Notary
	archive     *archive.Archive
	store       *store.Store
	mux         *http.ServeMux
	auth        *auth.Authenticator
	calls       *prometheus.CounterVec
	latency     *prometheus.HistogramVec
	metrics     http.Handler
	pings       singleflight.Group

	budgets *budgets
	// parsing is held while a large call is parsed.
	parsing sync.Mutex

	draining context.Context
	drain    context.CancelFunc
	// sockets is held for reading by each open WebSocket.
	sockets sync.RWMutex
}

// NewServer returns the server for a coordinator and its database.
func NewServer(c *coordinator.Coordinator, reader *query.Reader, n *notary.Notary, db *store.Store, config Config,
) *Server {
	s := &Server{
		config: config, coordinator: c, reader: reader, notary: n, archive: archive.New(db), store: db,
		mux: http.NewServeMux(), auth: auth.New(c, db, config.Config),
		budgets: newBudgets(config),
		calls: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "chapd_calls_total",
			Help: "JSON-RPC calls answered; code 0 is success, overload is 503, and a limit 429.",
		}, []string{"method", "code"}),
		latency: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "chapd_call_duration_seconds", Help: "Time from a call's arrival to the start of its answer.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 2, 16),
		}, []string{"method"}),
	}
	s.draining, s.drain = context.WithCancel(context.Background())
	config.Metrics.MustRegister(s.calls, s.latency)
	s.metrics = promhttp.HandlerFor(config.Metrics, promhttp.HandlerOpts{MaxRequestsInFlight: 8})

	s.mux.Handle("GET /{$}", desk.Handler())
	s.mux.Handle("GET /desk/", desk.Handler())
	s.addRoutes()
	return s
}

// ServeHTTP refuses what a web page could make a browser send from elsewhere.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	paced := pacedWriter{w, http.NewResponseController(w)}
	defer paced.setDeadline()
	if s.draining.Err() != nil {
		w.Header().Set("Connection", "close")
	}
	if err := s.checkHostAndOrigin(r); err != nil {
		sendError(paced, r, err)
		return
	}
	s.mux.ServeHTTP(paced, auth.TakeURLToken(r))
}

func (s *Server) checkHostAndOrigin(r *http.Request) error {
	if r.URL.Path != "/healthz" && r.URL.Path != "/readyz" && !s.isOurHost(r) {
		return errs.New(httpStatus(http.StatusMisdirectedRequest),
			"this server does not answer to that Host: its operator names it with --public-url or --allow-host")
	}
	switch r.Header.Get("Origin") {
	case "", "http://" + r.Host, "https://" + r.Host, s.config.PublicURL.Scheme + "://" + s.config.PublicURL.Host:
		return nil
	}
	return errs.New(errs.Forbidden, "requests from another Origin are refused")
}

// isOurHost defeats DNS rebinding.
func (s *Server) isOurHost(r *http.Request) bool {
	host := (&url.URL{Host: r.Host}).Hostname()
	is := func(name string) bool { return strings.EqualFold(host, name) }
	if is(s.config.PublicURL.Hostname()) || is("localhost") || slices.ContainsFunc(s.config.Hosts, is) {
		return true
	}
	address, err := netip.ParseAddr(host)
	local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return err == nil && (address.IsLoopback() || (local != nil && local.AddrPort().Addr().Unmap() == address))
}

// ready lets concurrent checks share one ping, so that no number of them takes a second connection.
func (s *Server) ready(_ *request) (any, error) {
	if s.draining.Err() != nil {
		return nil, errs.New(errs.Overloaded, "the server is shutting down")
	}
	_, err, _ := s.pings.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		return nil, s.store.Ping(ctx)
	})
	if err != nil {
		return nil, errs.New(errs.Overloaded, "the database is not answering")
	}
	return text("ok\n"), nil
}

// Metrics returns the handler of /metrics, which asks for no token.
func (s *Server) Metrics() http.Handler { return s.metrics }

// Drain ends waits, event streams and WebSockets, each once its call in flight
// is answered, and returns when the WebSockets are closed or ctx ends. Other
// requests are still served, with a word to close their connections.
func (s *Server) Drain(ctx context.Context) error {
	s.drain()
	closed := make(chan struct{})
	go func() {
		s.sockets.Lock()
		defer s.sockets.Unlock()
		close(closed)
	}()
	select {
	case <-closed:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("closing WebSockets: %w", ctx.Err())
	}
}
