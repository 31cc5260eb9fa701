package rpc

import (
	"context"
	"log/slog"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/chapd/chapd/internal/repeat"
	"github.com/chapd/chapd/rpc/auth"
)

// quotaInterval is how long a server keeps its counts of stored bytes to itself.
const quotaInterval = 3 * time.Second

// budgets holds all that requests could use up. Each gives a token and a workspace a share.
type budgets struct {
	// requests has no total of its own: the listener bounds connections.
	requests *auth.Budget
	// uploads, downloads and catchUps bound the memory that large requests and answers hold.
	uploads, downloads, catchUps *auth.Budget
	// reads keeps some of the database's connections free, and writes some of a lane's queue.
	reads, writes *auth.Budget
	stored        *auth.Quota
}

func newBudgets(config Config) *budgets {
	const noTotal, wait = math.MaxInt64, 3 * time.Second
	return &budgets{
		requests:  auth.NewBudget("requests, waits, streams and WebSockets open", 1280, noTotal, 0),
		uploads:   auth.NewBudget("bytes of large calls under way", maxRawCall, 4*maxRawCall, wait),
		downloads: auth.NewBudget("large answers under way", 16, 64, 0),
		catchUps:  auth.NewBudget("event streams catching up", 8, 32, stallLimit),
		reads:     auth.NewBudget("reads running", 3, noTotal, stallLimit),
		writes:    auth.NewBudget("writes under way", maxInFlight+64, noTotal, wait),
		stored:    auth.NewQuota(config.DailyLimit, config.RateLimit > 0),
	}
}

// Run keeps the daily counts of stored bytes in step with the database until ctx ends, and then saves them.
func (s *Server) Run(ctx context.Context) {
	if s.auth.Open || s.config.DailyLimit == 0 {
		return
	}
	sync := func(ctx context.Context) error {
		ctx, cancel := s.store.WithDeadline(context.WithoutCancel(ctx)) // a stop must not lose the counts under way
		defer cancel()
		return s.budgets.stored.Sync(ctx, s.store, time.Now())
	}
	_ = sync(ctx) // the next attempt logs a failure that lasts
	repeat.Every(ctx, quotaInterval, "saving agents' daily counts", sync)
	if err := sync(ctx); err != nil {
		slog.Warn("the last few seconds are missing from agents' daily counts", "error", err)
	}
}

func (r *request) holder() auth.Holder { return auth.HolderOf(r.caller, r.credential) }

// A turn is one of a caller's reads, which it holds while the server works for it
// and not while the server waits for it. One goroutine at a time may use it.
type turn struct {
	ctx     context.Context
	budgets *budgets
	holder  auth.Holder
	held    bool
}

func (s *Server) newTurn(ctx context.Context, r *request) *turn {
	return &turn{ctx: ctx, budgets: s.budgets, holder: r.holder()}
}

func (t *turn) take() error {
	err := t.budgets.reads.Take(t.ctx, t.holder, 1)
	t.held = err == nil
	return err
}

func (t *turn) give() {
	if t.held {
		t.budgets.reads.Give(t.holder, 1)
		t.held = false
	}
}

// A turnWriter is the writer that every handler gets. It brings the request's turn to [Server.sendStream].
type turnWriter struct {
	http.ResponseWriter
	turn *turn
}

func (w turnWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// inTurn returns a read that takes a turn for as long as it runs. It is for the handlers that mostly wait.
func inTurn[T any](r *request, read func() (T, error)) func() (T, error) {
	t := r.w.turn
	return func() (none T, _ error) {
		if err := t.take(); err != nil {
			return none, err
		}
		defer t.give()
		return read()
	}
}

// serveShare answers a request within its caller's share.
func (s *Server) serveShare(w http.ResponseWriter, r *request, allow func(*request) error, serve handler) error {
	t := s.newTurn(r.Context(), r)
	r.w = turnWriter{w, t}
	if r.Pattern != aliveRoute && r.Pattern != readyRoute { // nobody's share may make the server look dead
		if err := s.budgets.requests.Take(t.ctx, t.holder, 1); err != nil {
			w.Header().Set("Connection", "close") // or it would hold a connection all the same
			return err
		}
		defer s.budgets.requests.Give(t.holder, 1)
	}
	defer t.give()
	if takesTurn(r) {
		if err := t.take(); err != nil {
			return err
		}
	}
	if err := allow(r); err != nil {
		return err
	}
	answer, err := serve(r)
	if err != nil {
		return err
	}
	return s.respond(r, answer)
}

// takesTurn leaves out the requests that may mostly wait, and calls, which take their own turns. Of the
// routes that need no token it has only the one that reads the database at each request: all who have no
// token are one holder, and a sign-in waits for the provider.
func takesTurn(r *request) bool {
	switch {
	case r.caller.Role == "":
		return r.Pattern == logKeysRoute
	case r.Pattern == eventsRoute, r.Pattern == taskRoute, strings.HasSuffix(r.Pattern, "/chap"):
		return false
	case r.caller.IsAdmin(): // its imports and starts of workspaces are long
		return r.Method == http.MethodGet || r.Method == http.MethodHead || r.Pattern == alignRoute
	}
	return true
}
