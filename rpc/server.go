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
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/semaphore"

	"github.com/chapd/chapd/coordinator"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/rpc/desk"
)

// Config is a server's settings.
type Config struct {
	// PublicURL's host is the one name, beside loopback, that requests may use.
	PublicURL *url.URL
	// AdminToken turns tokens on. Without it, anyone may do anything.
	AdminToken string
	// RateLimit is the requests a second that one token may make; 0 means no limit.
	RateLimit int
	// Metrics gets the server's metrics, and is served at /metrics.
	Metrics *prometheus.Registry
}

// A Server is an [http.Handler].
type Server struct {
	config      Config
	coordinator *coordinator.Coordinator
	pool        *pgxpool.Pool
	mux         *http.ServeMux
	gatekeeper  *gatekeeper
	calls       *prometheus.CounterVec
	latency     *prometheus.HistogramVec

	// These bound the memory that large requests and answers hold.
	uploads   *semaphore.Weighted
	parsing   sync.Mutex
	downloads chan struct{}
	catchUps  chan struct{}

	draining context.Context
	drain    context.CancelFunc
	// sockets is held for reading by each open WebSocket.
	sockets sync.RWMutex
}

// NewServer returns the server for a coordinator and its database.
func NewServer(c *coordinator.Coordinator, pool *pgxpool.Pool, config Config) *Server {
	s := &Server{
		config: config, coordinator: c, pool: pool, mux: http.NewServeMux(), gatekeeper: newGatekeeper(pool, config),
		uploads: semaphore.NewWeighted(uploadBudget), downloads: make(chan struct{}, maxDownloads), catchUps: make(chan struct{}, maxDownloads),
		calls: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "chapd_calls_total", Help: "JSON-RPC calls answered; code 0 is success, and overload is 503.",
		}, []string{"method", "code"}),
		latency: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "chapd_call_duration_seconds", Help: "Time from a call's arrival to the start of its answer.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 2, 16),
		}, []string{"method"}),
	}
	s.draining, s.drain = context.WithCancel(context.Background())
	config.Metrics.MustRegister(s.calls, s.latency)

	for pattern, handler := range map[string]http.Handler{
		"GET /{$}":      desk.Handler(),
		"GET /desk/":    desk.Handler(),
		"GET /healthz":  http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { sendText(w, "ok\n") }),
		"GET /readyz":   http.HandlerFunc(s.ready),
		"GET /metrics":  promhttp.HandlerFor(config.Metrics, promhttp.HandlerOpts{MaxRequestsInFlight: 8}),
		"GET /log-key":  http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { sendText(w, c.LogKey()+"\n") }),
		"GET /log-keys": http.HandlerFunc(s.logKeys),
	} {
		s.mux.Handle(pattern, handler)
	}
	for pattern, handler := range s.routes() {
		s.mux.Handle(pattern, s.closed(handler))
	}
	return s
}

// A request has passed the checks of [Server.closed].
type request struct {
	*http.Request
	caller caller
	// workspace is the one in the path, if there is one. The caller may read it.
	workspace string
}

// A handler returns an error only if it has written nothing.
type handler func(http.ResponseWriter, *request) error

// routes are closed: each needs a token, which must cover the path's workspace.
func (s *Server) routes() map[string]handler {
	const w = "/workspaces/{workspace}"
	return map[string]handler{
		"/":               s.noRoute,
		w:                 s.noRoute,
		w + "/":           s.noRoute,
		"GET /whoami":     s.whoAmI,
		"GET /workspaces": s.workspaces,

		"POST /chap":          s.post,
		"POST " + w + "/chap": s.post,
		"GET /chap":           s.socket,
		"GET " + w + "/chap":  s.socket,

		"GET " + w:                          s.describe,
		"GET " + w + "/audit":               s.export,
		"PUT " + w + "/audit":               adminOnly(s.importLog),
		"GET " + w + "/audit/{seq}":         s.resolve,
		"GET " + w + "/audit/{seq}/proof":   s.proof,
		"GET " + w + "/audit/{seq}/receipt": s.receipt,
		"GET " + w + "/checkpoint":          s.checkpoint,
		"GET " + w + "/consistency":         s.consistency,
		"GET " + w + "/events":              s.events,

		"GET " + w + "/api/tasks/{id}":    s.task,
		"GET " + w + "/api/tasks":         s.tasks,
		"GET " + w + "/api/reviews":       s.reviews,
		"GET " + w + "/api/whispers":      s.whispers,
		"GET " + w + "/api/deliberations": s.deliberations,
		"GET " + w + "/api/entries":       s.entries,
		"GET " + w + "/api/chain":         s.chain,

		"POST " + w + "/tokens":        s.tokenRoute(s.createToken),
		"GET " + w + "/tokens":         s.tokenRoute(s.listTokens),
		"DELETE " + w + "/tokens/{id}": s.tokenRoute(s.revokeToken),
	}
}

func (s *Server) closed(next handler) http.Handler {
	serve := func(w http.ResponseWriter, r *request) (err error) {
		if r.caller, err = s.gatekeeper.admit(r.Context(), r.Header.Get("Authorization")); err != nil {
			return err
		}
		if r.workspace != "" {
			if err := r.caller.mayRead(r.workspace); err != nil {
				return err
			}
			if err := rules.CheckWorkspaceID(r.workspace); err != nil {
				return fail(http.StatusNotFound, "%s", refusalOf(err).Message)
			}
		}
		return next(w, r)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := serve(w, &request{Request: r, workspace: r.PathValue("workspace")}); err != nil {
			sendError(w, r, err)
		}
	})
}

// ServeHTTP refuses what a web page could make a browser send from elsewhere.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	paced := pacedWriter{w, http.NewResponseController(w)}
	defer paced.hurry()
	if s.draining.Err() != nil {
		w.Header().Set("Connection", "close")
	}
	origin := r.Header.Get("Origin")
	switch {
	case r.URL.Path != "/healthz" && r.URL.Path != "/readyz" && !s.isOurHost(r):
		sendError(paced, r, fail(http.StatusMisdirectedRequest, "this server does not answer to that Host: its operator sets its name with --public-url"))
	case origin != "" && origin != "http://"+r.Host && origin != "https://"+r.Host && origin != s.config.PublicURL.Scheme+"://"+s.config.PublicURL.Host:
		sendError(paced, r, fail(http.StatusForbidden, "requests from another Origin are refused"))
	default:
		s.mux.ServeHTTP(paced, r)
	}
}

// isOurHost defeats DNS rebinding.
func (s *Server) isOurHost(r *http.Request) bool {
	host := (&url.URL{Host: r.Host}).Hostname()
	if strings.EqualFold(host, s.config.PublicURL.Hostname()) || strings.EqualFold(host, "localhost") {
		return true
	}
	address, err := netip.ParseAddr(host)
	local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return err == nil && (address.IsLoopback() || (local != nil && local.AddrPort().Addr().Unmap() == address))
}

func (s *Server) noRoute(w http.ResponseWriter, r *request) error {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
		if _, pattern := s.mux.Handler(&http.Request{Method: method, URL: r.URL}); strings.HasPrefix(pattern, method) {
			allowed = append(allowed, method)
		}
	}
	if len(allowed) > 0 {
		w.Header().Set("Allow", strings.Join(allowed, ", "))
		return fail(http.StatusMethodNotAllowed, "this route takes %s", strings.Join(allowed, " or "))
	}
	if strings.HasPrefix(r.URL.Path, "/api/") {
		return fail(http.StatusNotFound, "read routes belong to a workspace: give the client the endpoint /workspaces/{workspace}/chap")
	}
	return fail(http.StatusNotFound, "no such route")
}

func (s *Server) ready(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
	defer cancel()
	switch {
	case s.draining.Err() != nil:
		sendError(w, r, fail(http.StatusServiceUnavailable, "the server is shutting down"))
	case s.pool.Ping(ctx) != nil:
		sendError(w, r, fail(http.StatusServiceUnavailable, "the database is not answering"))
	default:
		sendText(w, "ok\n")
	}
}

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
