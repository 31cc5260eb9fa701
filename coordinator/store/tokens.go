package store

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"golang.org/x/sync/semaphore"

	"github.com/chapd/chapd/chap"
)

// TokenFreshness is how long a server may go on honouring a token that another has revoked.
const TokenFreshness = 2 * time.Second

// A token is tokenPrefix + workspace in base64 + "." + secret, so that it leads to its shard.
// Only its hash is stored.
const tokenPrefix = "chapd_"

// ErrUnknownToken is returned for a token that does not exist, has expired or is revoked.
var ErrUnknownToken = errors.New("no such token is in force")

// A Grant is a token in force.
type Grant struct {
	chap.Token
	Workspace string
}

type tokenHash = [sha256.Size]byte

func hashOf(secret string) []byte {
	hash := sha256.Sum256([]byte(secret))
	return hash[:]
}

// TokenID returns the id of a token, given the token itself or its id.
func TokenID(token string) string {
	if strings.HasPrefix(token, tokenPrefix) {
		return idOf(sha256.Sum256([]byte(token)))
	}
	return token
}

func idOf(hash tokenHash) string { return hex.EncodeToString(hash[:8]) }

const tokenColumns = `id, kind, participant, read_all, created, expires, revoked`

func scanToken(row pgx.Row, more ...any) (t chap.Token, _ error) {
	var expires, revoked pgtype.Timestamptz
	fields := []any{&t.ID, &t.Kind, &t.Participant, &t.ReadAll, &t.Created, &expires, &revoked}
	err := row.Scan(append(fields, more...)...)
	if errors.Is(err, pgx.ErrNoRows) {
		return t, ErrUnknownToken
	}
	t.Auditor = t.Participant == ""
	t.Created, t.Expires, t.Revoked = t.Created.UTC(), expires.Time.UTC(), revoked.Time.UTC()
	return t, err
}

// IssueToken makes a token with the wanted Participant, ReadAll and Expires. With no
// participant it is an auditor's, and with no expiry it lasts.
func (s *Store) IssueToken(ctx context.Context, workspace string, wanted chap.Token) (token chap.Token, _ error) {
	err := s.shard(workspace).commit(ctx, func(tx pgx.Tx) (err error) {
		token, err = insertToken(ctx, tx, workspace, newToken(workspace), wanted)
		return err
	})
	return token, err
}

func tokenFor(workspace, secret string) string {
	return tokenPrefix + base64.RawURLEncoding.EncodeToString([]byte(workspace)) + "." + secret
}

func newToken(workspace string) string { return tokenFor(workspace, rand.Text()+rand.Text()) }

// insertToken returns [ErrUnknownToken] if the secret has been stored before.
func insertToken(ctx context.Context, tx pgx.Tx, workspace, secret string, wanted chap.Token) (chap.Token, error) {
	token, err := scanToken(tx.QueryRow(ctx, `
		INSERT INTO tokens (workspace, id, hash, kind, participant, read_all, created, expires)
		VALUES ($1, $2, $3, $4, $5, $6, now(), $7) ON CONFLICT DO NOTHING RETURNING `+tokenColumns,
		workspace, TokenID(secret), hashOf(secret),
		wanted.Kind, wanted.Participant, wanted.ReadAll, timeOrNull(wanted.Expires)))
	token.Secret = secret
	return token, err
}

// Tokens returns a workspace's tokens, oldest first.
func (s *Store) Tokens(ctx context.Context, workspace string) ([]chap.Token, error) {
	return collect(ctx, s.shard(workspace), func(row pgx.CollectableRow) (chap.Token, error) { return scanToken(row) },
		`SELECT `+tokenColumns+` FROM tokens WHERE workspace = $1 ORDER BY created`, workspace)
}

// Token returns the token with an id, whether or not it is in force.
func (s *Store) Token(ctx context.Context, workspace, id string) (chap.Token, error) {
	if _, err := hex.DecodeString(id); err != nil {
		return chap.Token{}, ErrUnknownToken
	}
	const sql = `SELECT ` + tokenColumns + ` FROM tokens WHERE workspace = $1 AND id = $2`
	return scanToken(queryRow(ctx, s.shard(workspace), sql, workspace, id))
}

// RevokeToken ends a token with no entry in the log: at once on this server, and within [TokenFreshness] on others.
func (s *Store) RevokeToken(ctx context.Context, workspace, id string) error {
	defer s.ForgetTokens()
	return s.shard(workspace).execDurably(ctx,
		`UPDATE tokens SET revoked = now() WHERE workspace = $1 AND id = $2 AND revoked IS NULL`, workspace, id)
}

// CheckToken returns what a token grants. Whenever the token is looked up in the
// database, guard may refuse its workspace.
func (s *Store) CheckToken(ctx context.Context, secret string, guard func(context.Context, string) error,
) (Grant, error) {
	hash := sha256.Sum256([]byte(secret))
	grant, fresh := s.tokens.get(hash)
	if !fresh {
		var err error
		if grant, err = Retry(ctx, func() (Grant, error) { return s.lookUpToken(ctx, secret, guard) }); err != nil {
			return Grant{}, err
		}
	}
	expired := !grant.Expires.IsZero() && !time.Now().Before(grant.Expires)
	if expired || !grant.Revoked.IsZero() {
		return Grant{}, ErrUnknownToken
	}
	return grant, nil
}

func (s *Store) lookUpToken(ctx context.Context, secret string, guard func(context.Context, string) error,
) (Grant, error) {
	encoded, _, _ := strings.Cut(strings.TrimPrefix(secret, tokenPrefix), ".")
	decoded, err := base64.RawURLEncoding.DecodeString(encoded)
	workspace := string(decoded)
	if err != nil || chap.CheckWorkspaceID(workspace) != nil {
		return Grant{}, ErrUnknownToken
	}
	if err := s.tokens.lookups.Acquire(ctx, 1); err != nil {
		return Grant{}, err
	}
	defer s.tokens.lookups.Release(1)
	hash := sha256.Sum256([]byte(secret))
	if grant, fresh := s.tokens.get(hash); fresh {
		return grant, nil
	}
	asked := time.Now()
	var stored []byte
	const sql = `SELECT ` + tokenColumns + `, hash FROM tokens WHERE workspace = $1 AND id = $2`
	token, err := scanToken(queryRow(ctx, s.shard(workspace), sql, workspace, idOf(hash)), &stored)
	if err != nil {
		return Grant{}, err
	}
	if subtle.ConstantTimeCompare(stored, hash[:]) != 1 {
		return Grant{}, ErrUnknownToken
	}
	if err := guard(ctx, workspace); err != nil {
		return Grant{}, err
	}
	grant := Grant{token, workspace}
	s.tokens.put(hash, cachedGrant{grant, asked, asked})
	return grant, nil
}

// ForgetTokens has every token looked up again, since some have ended.
func (s *Store) ForgetTokens() {
	s.tokens.mu.Lock()
	defer s.tokens.mu.Unlock()
	s.tokens.forgotten = time.Now()
}

type tokenCache struct {
	// lookups keeps guesses from taking every connection.
	lookups *semaphore.Weighted

	mu     sync.Mutex
	grants *simplelru.LRU[tokenHash, *cachedGrant]
	// forgotten voids what was read before it, also by lookups that were under way.
	forgotten time.Time
}

type cachedGrant struct {
	Grant
	read, used time.Time
}

func newTokenCache() *tokenCache {
	grants, _ := simplelru.NewLRU[tokenHash, *cachedGrant](8192, nil) // it fails only for a size of 0
	return &tokenCache{lookups: semaphore.NewWeighted(2), grants: grants}
}

func (c *tokenCache) get(hash tokenHash) (_ Grant, fresh bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	cached, known := c.grants.Get(hash)
	if !known {
		return Grant{}, false
	}
	cached.used = time.Now()
	return cached.Grant, cached.used.Sub(cached.read) < TokenFreshness && cached.read.After(c.forgotten)
}

// put keeps the later reading, so that a slow lookup cannot undo a revocation.
func (c *tokenCache) put(hash tokenHash, grant cachedGrant) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if last, known := c.grants.Peek(hash); !known {
		c.grants.Add(hash, &grant)
	} else if !grant.read.Before(last.read) {
		last.Grant, last.read = grant.Grant, grant.read
	}
}
