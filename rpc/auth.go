package rpc

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/time/rate"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/internal/cache"
	"github.com/chapd/chapd/internal/tokens"
	"github.com/chapd/chapd/rpc/client"
)

const (
	roleAnyone      = "anyone"
	roleAdmin       = "admin"
	roleAuditor     = "auditor"
	roleParticipant = "participant"
)

// A caller is whom a request speaks for. The zero caller may do nothing.
type caller struct {
	client.Identity
	tokenID string
}

func (c caller) isAdmin() bool { return c.Role == roleAdmin || c.Role == roleAnyone }

func (c caller) mayRead(workspace string) error {
	if !c.isAdmin() && (c.Workspace == "" || c.Workspace != workspace) {
		return fail(http.StatusForbidden, "this token is for workspace %q alone", c.Workspace)
	}
	return nil
}

func (c caller) mayCall(call *rules.Call) error {
	switch err := c.mayRead(call.Workspace); {
	case err != nil || c.Role == roleAnyone:
		return err
	case c.Role == roleParticipant && call.Method == "workspace.create":
		return fail(http.StatusForbidden, "only the admin token creates workspaces")
	case c.Role == roleParticipant && call.From != c.Participant && (call.From != "" || !call.IsRead()):
		return fail(http.StatusForbidden, "this token speaks only as %s: put that in from", c.Participant)
	case c.Role == roleParticipant || call.IsRead():
		return nil
	case c.Role == roleAdmin && call.Method == "workspace.create" && call.From == "":
		return nil
	case c.Role == roleAdmin:
		return fail(http.StatusForbidden, "the admin token cannot speak as a participant: make a token with chapd token create")
	}
	return fail(http.StatusForbidden, "an auditor's token only reads")
}

func adminOnly(next handler) handler {
	return func(w http.ResponseWriter, r *request) error {
		if !r.caller.isAdmin() {
			return fail(http.StatusForbidden, "this needs the admin token")
		}
		return next(w, r)
	}
}

// A gatekeeper turns an Authorization header into a caller.
type gatekeeper struct {
	open      bool
	adminHash [sha256.Size]byte
	tokens    *tokens.Store
	rateLimit int

	mu       sync.Mutex
	limiters *cache.Cache[caller, *rate.Limiter]
}

func newGatekeeper(pool *pgxpool.Pool, config Config) *gatekeeper {
	return &gatekeeper{
		open: config.AdminToken == "", adminHash: sha256.Sum256([]byte(config.AdminToken)), tokens: tokens.NewStore(pool),
		rateLimit: config.RateLimit, limiters: cache.New[caller, *rate.Limiter](4096),
	}
}

// identify is also what a long request repeats, to notice that its token has ended.
func (g *gatekeeper) identify(ctx context.Context, authorization string) (caller, error) {
	if g.open {
		return caller{Identity: client.Identity{Role: roleAnyone}}, nil
	}
	scheme, secret, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return caller{}, fail(http.StatusUnauthorized, "this server needs a token: send Authorization: Bearer TOKEN, or give chapd --token")
	}
	secret = strings.TrimLeft(secret, " ")
	if hash := sha256.Sum256([]byte(secret)); subtle.ConstantTimeCompare(hash[:], g.adminHash[:]) == 1 {
		return caller{Identity: client.Identity{Role: roleAdmin}}, nil
	}
	grant, err := g.tokens.Check(ctx, secret)
	if errors.Is(err, tokens.ErrUnknown) {
		return caller{}, fail(http.StatusUnauthorized, "the token is unknown, expired or revoked: ask the server's admin for a new one")
	} else if err != nil {
		return caller{}, err
	}
	role := roleParticipant
	if grant.Auditor {
		role = roleAuditor
	}
	return caller{client.Identity{Role: role, Workspace: grant.Workspace, Participant: grant.Participant}, grant.ID}, nil
}

// onEnd calls ended if the token expires or is revoked before ctx ends.
func (g *gatekeeper) onEnd(ctx context.Context, authorization string, ended func()) {
	if g.open {
		return
	}
	time.AfterFunc(tokens.Freshness, func() {
		if ctx.Err() != nil {
			return
		}
		_, err := g.identify(ctx, authorization)
		if _, refused := errors.AsType[*statusError](err); refused {
			ended()
		} else {
			g.onEnd(ctx, authorization, ended)
		}
	})
}

// admit identifies a caller and counts one request against its token.
func (g *gatekeeper) admit(ctx context.Context, authorization string) (caller, error) {
	c, err := g.identify(ctx, authorization)
	if err != nil || g.open || g.rateLimit == 0 {
		return c, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	limiter, ok := g.limiters.Get(c)
	if !ok {
		limiter = rate.NewLimiter(rate.Limit(g.rateLimit), g.rateLimit)
		g.limiters.Put(c, limiter, 1)
	}
	if !limiter.Allow() {
		return caller{}, fail(http.StatusTooManyRequests, "this token may make %d requests a second; nothing was written", g.rateLimit)
	}
	return c, nil
}

func (s *Server) whoAmI(w http.ResponseWriter, r *request) error {
	return s.sendJSON(w, r.caller.Identity)
}
