// Package server puts a running chapd together: database, coordinator, webhooks
// and listener, started in that order and stopped in the reverse.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/chapd/chapd/cmd/chapd/internal/version"
	"github.com/chapd/chapd/coordinator"
	"github.com/chapd/chapd/coordinator/notary"
	"github.com/chapd/chapd/coordinator/notify"
	"github.com/chapd/chapd/coordinator/query"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/coordinator/store/postgres"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/rpc"
	"github.com/chapd/chapd/rpc/auth"
)

const (
	maxConnections = 4096
	// drainGrace lets a request that is already on the wire arrive, and learn
	// that its connection is closing.
	drainGrace = 250 * time.Millisecond
	drainLimit = 45 * time.Second
)

// Run serves until ctx ends, then drains. It calls ready with the server's local
// URL once requests are answered.
func Run(ctx context.Context, s Settings, ready func(url string)) (err error) {
	witnesses, err := s.witnesses()
	if err = cmp.Or(err, s.check(), s.checkSignIn()); err != nil {
		return err
	}
	notices, err := notify.LoadConfig(s.Notices, s.WebhookURL, s.WebhookSecret)
	if err != nil {
		return fmt.Errorf("--notices: %w", err)
	}
	server := newHTTPServer(nil)
	listener, err := s.listen(server)
	if err != nil {
		return err
	}
	defer listener.Close()
	var metricsListener net.Listener
	if s.MetricsListen != "" {
		if metricsListener, err = net.Listen("tcp", s.MetricsListen); err != nil {
			return fmt.Errorf("%w; choose another address with --metrics-listen", err)
		}
		defer metricsListener.Close()
	}
	if err := s.makeDataDir(); err != nil {
		return err
	}
	address := listener.Addr().(*net.TCPAddr)
	signer, err := s.signer()
	if err != nil {
		return err
	}
	adminToken, err := s.adminToken(address)
	if err != nil {
		return err
	}
	publicURL := s.publicURL(address)
	public, err := url.Parse(publicURL)
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if s.DatabaseURL == "" {
		private, failure := postgres.Start(ctx, postgres.Options{Dir: filepath.Join(s.DataDir, "postgres")})
		if failure != nil {
			return failure
		}
		defer func() { err = errors.Join(err, private.Stop()) }()
		go func() {
			<-private.Done()
			stop()
		}()
		s.DatabaseURL = private.URL()
	}
	db, err := store.Open(ctx, s.DatabaseURL, store.Options{
		Timeout: s.DatabaseTimeout, Shards: s.Shards,
		Folders: []string{s.DataDir, filepath.Join(s.DataDir, "postgres")}, Reserve: uint64(s.DiskReserve) << 20,
	})
	if err != nil {
		return err
	}
	defer db.Close()

	if s.Rules == 1 {
		slog.Warn("--rules 1 is for CHAP's conformance harness: " +
			"under it a draft can be released that no reviewer approved")
	}
	// The ballast is never touched, so it takes no memory itself. It lets as much garbage gather between collections,
	// which would otherwise run many times a second. A higher GOGC would multiply the heap that large calls need.
	ballast := make([]byte, 32<<20)
	defer runtime.KeepAlive(ballast)
	metrics := newRegistry()
	n, err := notary.Open(ctx, notary.Config{Store: db, Signer: signer, DataDir: s.DataDir, Witnesses: witnesses})
	if err != nil {
		return err
	}
	defer n.Close()
	defer start(ctx, n.Run)()
	reader := query.New(query.Config{Store: db, Notary: n, PublicURL: publicURL, Retention: s.Retention})
	defer start(ctx, reader.Run)()
	notifier, err := notify.New(ctx, db, notices, publicURL, metrics)
	if err != nil {
		return err
	}
	defer start(ctx, notifier.Run)()
	committed := func(workspace string, from, to int64, changed map[rules.Key]rules.Record) {
		reader.Committed(workspace, from, to, changed)
		notifier.Committed(from, changed)
	}
	c, err := coordinator.Start(ctx, db, n, coordinator.Config{
		PublicURL: publicURL, Retention: s.Retention, Defaults: log.Defaults{LogRefusals: s.LogRefusals},
		OnCommit: committed, Metrics: metrics, Rules: s.Rules,
	})
	if err != nil {
		return err
	}
	defer c.Close()

	provider := s.provider(ctx, publicURL)
	handler := rpc.NewServer(c, reader, n, db, rpc.Config{
		Config: auth.Config{PublicURL: public, AdminToken: adminToken, RateLimit: s.RateLimit, Provider: provider},
		Rules:  s.Rules, Metrics: metrics, DailyLimit: s.DailyLimit,
		Notifier: notifier, Hosts: s.AllowHost,
	})
	defer start(ctx, handler.Run)()
	if metricsListener != nil {
		defer serveMetrics(metricsListener, handler.Metrics()).Close()
	}
	if adminToken != "" && !s.NoSetupLink {
		if err := printSetupLink(ctx, db, publicURL); err != nil {
			return err
		}
	}
	slog.Info("listening", "url", s.localURL(address), "version", version.String(), "tokens", adminToken != "",
		"data_dir", s.DataDir, "log_key", n.LogKey())
	ready(s.localURL(address))
	return serve(ctx, server, listener, handler)
}

// start runs a job until stop is called, even after ctx ends: the server needs it while it drains.
func start(ctx context.Context, run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var job sync.WaitGroup
	job.Go(func() { run(ctx) })
	return func() {
		cancel()
		job.Wait()
	}
}

// printSetupLink uses standard output, since the link is a secret and the log goes elsewhere.
func printSetupLink(ctx context.Context, db *store.Store, publicURL string) error {
	code, err := db.NewSetupCode(ctx)
	if err != nil {
		return fmt.Errorf("making the first start's link: %w", err)
	}
	if code != "" {
		fmt.Printf("To start your first workspace, open this link. It works once.\n\n    %s/#setup=%s\n\n"+
			"Without a browser, use chapd init.\n", publicURL, code)
	}
	return nil
}

func (s *Settings) listen(server *http.Server) (net.Listener, error) {
	config, err := s.tlsConfig()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", s.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	closeIdle := func() {
		server.SetKeepAlivesEnabled(false)
		server.SetKeepAlivesEnabled(true)
	}
	if listener = limitListener(listener, maxConnections, closeIdle); config != nil {
		listener = tls.NewListener(listener, config)
	}
	return listener, nil
}

func newHTTPServer(handler http.Handler) *http.Server {
	return &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       15 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    16 << 10,
		ErrorLog:          slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
	}
}

func serve(ctx context.Context, server *http.Server, listener net.Listener, handler *rpc.Server) error {
	server.Handler = handler
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	slog.Info("draining")
	deadline, cancel := context.WithTimeout(context.Background(), drainLimit)
	defer cancel()
	err := handler.Drain(deadline)
	time.Sleep(drainGrace)
	if err = errors.Join(err, server.Shutdown(deadline)); err != nil {
		slog.Warn("cutting the requests that are still running", "error", err)
		return server.Close()
	}
	return nil
}
