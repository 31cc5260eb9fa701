package store

import (
	"context"
	"encoding/hex"
	"errors"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
)

// The kinds of token, besides the plain one.
const (
	// KindSession is a session's access to one workspace. So whatever ends a member's tokens ends that too.
	KindSession = "session"
	// KindInvitation is a link, which is good only for [Store.RedeemInvitation].
	KindInvitation = "invitation"
)

// A Session is a person's sign-in.
type Session struct {
	Identity         chap.Identity
	Created, Expires time.Time
	// Workspaces are those in which it has been given a token.
	Workspaces []string
}

// CreateSession stores a session with no workspaces, and deletes those that have expired.
func (s *Store) CreateSession(ctx context.Context, secret string, id *chap.Identity, expires time.Time) error {
	claims, err := json.Marshal(id)
	if err != nil {
		return err
	}
	if _, err := exec(ctx, s.home, `DELETE FROM sessions WHERE expires < $1`, time.Now()); err != nil {
		return err
	}
	const sql = `INSERT INTO sessions (hash, ` + sessionColumns + `) VALUES ($1, $2, $3, $4, '{}')`
	return s.home.execDurably(ctx, sql, hashOf(secret), claims, time.Now(), expires)
}

const sessionColumns = `identity, created, expires, workspaces`

func scanSession(row pgx.Row) (session Session, _ error) {
	var claims []byte
	err := row.Scan(&claims, &session.Created, &session.Expires, &session.Workspaces)
	if errors.Is(err, pgx.ErrNoRows) || err == nil && !time.Now().Before(session.Expires) {
		return Session{}, ErrUnknownToken
	} else if err != nil {
		return Session{}, err
	}
	session.Expires = session.Expires.UTC()
	err = json.Unmarshal(claims, &session.Identity)
	return session, err
}

// Session returns a session that is in force, or [ErrUnknownToken].
func (s *Store) Session(ctx context.Context, secret string) (Session, error) {
	const sql = `SELECT ` + sessionColumns + ` FROM sessions WHERE hash = $1`
	return Retry(ctx, func() (Session, error) { return scanSession(queryRow(ctx, s.home, sql, hashOf(secret))) })
}

// EndSession ends a session and its tokens, and returns it. Of several calls, all but one get [ErrUnknownToken].
func (s *Store) EndSession(ctx context.Context, secret string) (Session, error) {
	session, err := s.Session(ctx, secret)
	if err != nil {
		return Session{}, err
	}
	known := session.Workspaces
	if err := s.revokeSession(ctx, secret, known...); err != nil {
		return Session{}, err
	}
	err = s.home.commit(ctx, func(tx pgx.Tx) (err error) {
		const sql = `DELETE FROM sessions WHERE hash = $1 RETURNING ` + sessionColumns
		session, err = scanSession(tx.QueryRow(ctx, sql, hashOf(secret)))
		return err
	})
	if err != nil {
		return Session{}, err
	}
	joinedMeanwhile := session.Workspaces[min(len(known), len(session.Workspaces)):]
	return session, s.revokeSession(ctx, secret, joinedMeanwhile...)
}

func (s *Store) revokeSession(ctx context.Context, secret string, workspaces ...string) error {
	for _, workspace := range workspaces {
		if err := s.RevokeToken(ctx, workspace, TokenID(SessionToken(secret, workspace))); err != nil {
			return err
		}
	}
	return nil
}

// SessionToken returns the secret of a session's token for a workspace.
func SessionToken(secret, workspace string) string {
	return tokenFor(workspace, hex.EncodeToString(hashOf(workspace+" "+secret)))
}

// GrantSession gives a session its token for a workspace, unless it has had one. It fails if allowed does.
// No entry is logged from then until the token is stored, so a removal either fails allowed or ends the token.
func (s *Store) GrantSession(ctx context.Context, secret, workspace string, wanted chap.Token,
	allowed func(rules.State) error,
) error {
	wanted.Kind = KindSession
	err := s.whileLogStands(ctx, workspace, func(tx pgx.Tx) error {
		if err := allowed(State{ctx, tx, workspace}); err != nil {
			return err
		}
		const prune = `DELETE FROM tokens WHERE workspace = $1 AND kind = $2 AND expires < $3`
		if _, err := tx.Exec(ctx, prune, workspace, KindSession, time.Now()); err != nil {
			return err
		}
		_, err := insertToken(ctx, tx, workspace, SessionToken(secret, workspace), wanted)
		if errors.Is(err, ErrUnknownToken) {
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	err = s.home.execDurably(ctx, `UPDATE sessions SET workspaces = array_append(workspaces, $2)
		WHERE hash = $1 AND $2 <> ALL (workspaces)`, hashOf(secret), workspace)
	if err != nil {
		return err
	}
	// A sign-out meanwhile did not know of this token.
	if _, err = s.Session(ctx, secret); errors.Is(err, ErrUnknownToken) {
		return s.revokeSession(ctx, secret, workspace)
	}
	return err
}

// whileLogStands commits a transaction during which nothing is appended to a workspace.
func (s *Store) whileLogStands(ctx context.Context, workspace string, write func(pgx.Tx) error) error {
	ctx, cancel := s.WithDeadline(ctx)
	defer cancel()
	return s.shard(workspace).commit(ctx, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT FROM workspaces WHERE workspace = $1 FOR SHARE`, workspace); err != nil {
			return err
		}
		return write(tx)
	})
}

// IssueInvitation makes a link's token for a participant, and ends any earlier one.
func (s *Store) IssueInvitation(ctx context.Context, workspace, participant string, expires time.Time,
) (token chap.Token, _ error) {
	defer s.ForgetTokens()
	err := s.shard(workspace).commit(ctx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `UPDATE tokens SET revoked = $4
			WHERE workspace = $1 AND participant = $2 AND kind = $3 AND revoked IS NULL`,
			workspace, participant, KindInvitation, time.Now())
		if err != nil {
			return err
		}
		wanted := chap.Token{Participant: participant, Kind: KindInvitation, Expires: expires}
		token, err = insertToken(ctx, tx, workspace, newToken(workspace), wanted)
		return err
	})
	return token, err
}

// RedeemInvitation spends a link, and returns a plain token in its place.
// Of several calls, all but one get [ErrUnknownToken].
func (s *Store) RedeemInvitation(ctx context.Context, link Grant) (token chap.Token, _ error) {
	defer s.ForgetTokens()
	err := s.whileLogStands(ctx, link.Workspace, func(tx pgx.Tx) error {
		spent, err := exec(ctx, tx, `UPDATE tokens SET revoked = $4
			WHERE workspace = $1 AND id = $2 AND kind = $3 AND revoked IS NULL AND expires > $4`,
			link.Workspace, link.ID, KindInvitation, time.Now())
		if err != nil {
			return err
		}
		if spent == 0 {
			return ErrUnknownToken
		}
		wanted := chap.Token{Participant: link.Participant}
		token, err = insertToken(ctx, tx, link.Workspace, newToken(link.Workspace), wanted)
		return err
	})
	return token, err
}

// SignInWorkspaces returns, in order, the workspaces that hold any of [rules.SignInKeys].
func (s *Store) SignInWorkspaces(ctx context.Context, id *chap.Identity) ([]string, error) {
	var kinds []string
	var ids [][]byte
	for _, key := range rules.SignInKeys(id) {
		kinds, ids = append(kinds, key.Kind), append(ids, []byte(key.ID))
	}
	workspaces, err := collectAll(ctx, s, pgx.RowTo[string], `SELECT DISTINCT workspace FROM records
		WHERE kind IN ('invitation', 'sign-in-index') AND kind = ANY ($1) AND id = ANY ($2)`, kinds, ids)
	slices.Sort(workspaces)
	return workspaces, err
}
