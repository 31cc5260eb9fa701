package proxy

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"mime"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sourcegraph/jsonrpc2"

	"github.com/chapd/chapd/evidence/gate"
	"github.com/chapd/chapd/internal/repeat"
)

const (
	// MinTokenLength keeps a listener's token from being guessed.
	MinTokenLength = 16

	maxSessions = 64
	// idleLimit ends a session that has no request and no stream open. Few clients end theirs.
	idleLimit    = 30 * time.Minute
	pingInterval = 15 * time.Second
	ioLimit      = time.Minute
	// backlog is how many messages wait for a client that has no stream open.
	backlog = 256
)

// A Listener serves MCP over streamable HTTP. Each client's session has a session of its own with Server.
type Listener struct {
	Gate   *gate.Gate
	Server Server
	// Token is the bearer token that every request must have.
	Token string
	// Origins are the values of Origin that are allowed. A request with none needs none.
	Origins []string

	ctx      context.Context
	answers  *answerCache
	running  sync.WaitGroup
	mu       sync.Mutex
	sessions map[string]*session
}

// Serve serves on any path until ctx ends, and then ends every session.
func (l *Listener) Serve(ctx context.Context, socket net.Listener) error {
	if len(l.Token) < MinTokenLength {
		_ = socket.Close()
		return fmt.Errorf("the listener needs a token of %d characters or more", MinTokenLength)
	}
	ctx, stop := context.WithCancel(ctx)
	l.ctx, l.answers, l.sessions = ctx, newAnswerCache(), map[string]*session{}
	server := &http.Server{Handler: http.HandlerFunc(l.handle), ReadHeaderTimeout: ioLimit, IdleTimeout: ioLimit}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(socket) }()
	go l.endIdle()
	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	l.mu.Lock()
	stop() // under the lock, so that no session starts after this
	l.mu.Unlock()
	l.running.Wait()
	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), killLimit/2)
	defer cancel()
	_ = server.Shutdown(parting) // the last answers go out
	_ = server.Close()
	return err
}

func refuse(w http.ResponseWriter, status int, message string) {
	w.Header().Set("Content-Type", typeJSON)
	w.WriteHeader(status)
	_, _ = w.Write(failure(nil, jsonrpc2.CodeInvalidRequest, message))
}

func (l *Listener) handle(w http.ResponseWriter, r *http.Request) {
	if origin := r.Header.Get("Origin"); origin != "" && !slices.Contains(l.Origins, origin) {
		refuse(w, http.StatusForbidden, "this Origin is not allowed")
		return
	}
	if !l.authorized(r) {
		w.Header().Set("WWW-Authenticate", "Bearer")
		refuse(w, http.StatusUnauthorized, "send the gate's listening token, as Authorization: Bearer TOKEN")
		return
	}
	var body []byte
	switch r.Method {
	case http.MethodGet, http.MethodDelete:
	case http.MethodPost:
		if body = readBody(w, r); body == nil {
			return
		}
	default:
		w.Header().Set("Allow", "GET, POST, DELETE")
		refuse(w, http.StatusMethodNotAllowed, "MCP uses GET, POST and DELETE")
		return
	}
	s := l.enter(w, r.Header.Get(headerSession), body)
	if s == nil {
		return
	}
	defer l.leave(s)
	switch r.Method {
	case http.MethodPost:
		s.post(w, r, body)
	case http.MethodGet:
		s.stream(w, r, nil)
	case http.MethodDelete:
		s.relay.hangUp(errHungUp)
		w.WriteHeader(http.StatusNoContent)
	}
}

func (l *Listener) authorized(r *http.Request) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	got, want := sha256.Sum256([]byte(token)), sha256.Sum256([]byte(l.Token))
	return strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

// readBody returns nil once it has refused the request.
func readBody(w http.ResponseWriter, r *http.Request) []byte {
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != typeJSON {
		refuse(w, http.StatusUnsupportedMediaType, "Content-Type must be "+typeJSON)
		return nil
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxMessageBytes))
	if body = bytes.TrimSpace(body); err != nil {
		refuse(w, http.StatusRequestEntityTooLarge, fmt.Sprintf("a message may have %d MiB", maxMessageBytes>>20))
		return nil
	} else if len(body) == 0 {
		refuse(w, http.StatusBadRequest, "the body is empty")
		return nil
	}
	return body
}

// enter returns a request's session, or nil once it has refused the request.
func (l *Listener) enter(w http.ResponseWriter, id string, body []byte) *session {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.sessions[id]
	switch {
	case id != "" && (s == nil || s.relay.live.Err() != nil):
		refuse(w, http.StatusNotFound, "the session has ended: initialize a new one")
		return nil
	case id != "":
	case text(body, "method") != methodInitialize:
		refuse(w, http.StatusBadRequest, "start a session with initialize, and then send its "+headerSession)
		return nil
	case l.ctx.Err() != nil || !l.makeRoom():
		refuse(w, http.StatusServiceUnavailable, "the gate has no room for another session")
		return nil
	default:
		var err error
		if s, err = l.start(); err != nil {
			slog.Error("a session could not start", "error", err)
			refuse(w, http.StatusBadGateway, "the MCP server could not be started")
			return nil
		}
		w.Header().Set(headerSession, s.id)
	}
	s.open++
	return s
}

func (l *Listener) leave(s *session) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s.open--
	s.used = time.Now()
}

// makeRoom ends the session that has been idle for longest, if need be. l.mu is held.
func (l *Listener) makeRoom() bool {
	if len(l.sessions) < maxSessions {
		return true
	}
	var oldest *session
	for _, s := range l.sessions {
		if s.open == 0 && (oldest == nil || s.used.Before(oldest.used)) {
			oldest = s
		}
	}
	if oldest != nil {
		oldest.relay.hangUp(errHungUp)
		delete(l.sessions, oldest.id)
	}
	return oldest != nil
}

func (l *Listener) endIdle() {
	for repeat.Sleep(l.ctx, time.Minute) {
		l.mu.Lock()
		for _, s := range l.sessions {
			if s.open == 0 && time.Since(s.used) > idleLimit {
				s.relay.hangUp(errHungUp)
			}
		}
		l.mu.Unlock()
	}
}

// start starts a session. l.mu is held.
func (l *Listener) start() (*session, error) {
	ctx, stop := context.WithCancel(l.ctx)
	peer, wait, err := l.Server(ctx)
	if err != nil {
		stop()
		return nil, err
	}
	s := &session{id: rand.Text(), unrelated: make(chan []byte, backlog), ended: make(chan struct{})}
	s.relay = newRelay(ctx, l.Gate, s, peer.To, l.answers)
	l.sessions[s.id] = s
	l.running.Go(func() {
		defer stop()
		err := s.relay.serve(peer.From)
		close(s.ended)
		if exit := wait(); err != nil {
			slog.Warn("a session ended", "error", errors.Join(err, exit))
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.sessions, s.id)
	})
	return s, nil
}
