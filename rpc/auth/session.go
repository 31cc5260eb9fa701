package auth

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/sourcegraph/jsonrpc2"
	"golang.org/x/oauth2"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/errs"
)

const (
	sessionPrefix = "chapd_session_"
	// codeLifetime leaves time to paste a terminal's code by hand.
	codeLifetime = 5 * time.Minute
	// groupsLifetime is how long after a sign-in its groups at the provider can put a person in a linked group.
	// Any later, they could undo a removal by an admin or by a newer sign-in.
	groupsLifetime = 5 * time.Minute
	// groupAttempts bounds how often a change to a linked group gives way to other people's.
	groupAttempts = 100
)

var errSignedOut = errs.New(errs.Unauthenticated,
	"the session has ended: sign in again, at the desk or with chapd login")

func (c Credential) isSession() bool { return strings.HasPrefix(c.secret, sessionPrefix) }

func (a *Authenticator) session(ctx context.Context, given Credential) (store.Session, error) {
	if !given.isSession() {
		return store.Session{}, errs.New(errs.Forbidden, "this needs a session, not a token: sign in first")
	}
	session, err := a.store.Session(ctx, given.secret)
	if errors.Is(err, store.ErrUnknownToken) {
		return session, errSignedOut
	}
	return session, err
}

// checkSession returns the member that a session stands for in the credential's workspace, or else the person.
func (a *Authenticator) checkSession(ctx context.Context, given Credential) (Caller, error) {
	if given.workspace == "" {
		return a.person(ctx, given)
	}
	grant, err := a.coordinator.CheckToken(ctx, store.SessionToken(given.secret, given.workspace))
	if err == nil {
		return holderOf(grant), nil
	} else if !errors.Is(err, store.ErrUnknownToken) {
		return Caller{}, err
	}
	if _, err := a.person(ctx, given); err != nil {
		return Caller{}, err
	}
	return Caller{}, errs.New(errs.Forbidden,
		"you are not signed in to workspace %.130q: once an admin has let you in, sign in again", given.workspace)
}

// person refuses a session that has lost every workspace that it had.
func (a *Authenticator) person(ctx context.Context, given Credential) (Caller, error) {
	session, err := a.session(ctx, given)
	if err != nil {
		return Caller{}, err
	}
	person := Caller{
		Role: rolePerson, ReadAll: true, Name: session.Identity.Name, Email: session.Identity.Email,
		Expires: session.Expires, Workspaces: []chap.Membership{},
	}
	for _, workspace := range slices.Sorted(slices.Values(session.Workspaces)) {
		token, err := a.store.Token(ctx, workspace, store.TokenID(store.SessionToken(given.secret, workspace)))
		if err != nil && !errors.Is(err, store.ErrUnknownToken) {
			return Caller{}, err
		}
		if err == nil && token.Revoked.IsZero() {
			m := chap.Membership{Workspace: workspace, Participant: token.Participant}
			person.Workspaces = append(person.Workspaces, m)
		}
	}
	if len(session.Workspaces) > 0 && len(person.Workspaces) == 0 {
		return Caller{}, errSignedOut
	}
	return person, nil
}

// SignIn starts a session, in every workspace that admits the person, and returns its secret.
func (a *Authenticator) SignIn(ctx context.Context, id *chap.Identity) (string, error) {
	secret := sessionPrefix + rand.Text() + rand.Text()
	if err := a.store.CreateSession(ctx, secret, id, time.Now().Add(a.config.Provider.SessionLifetime)); err != nil {
		return "", err
	}
	_, err := a.JoinAll(ctx, Credential{secret: secret})
	return secret, err
}

// SignOut ends a session, if the credential is one.
func (a *Authenticator) SignOut(ctx context.Context, given Credential) error {
	if !given.isSession() {
		return nil
	}
	if _, err := a.store.EndSession(ctx, given.secret); !errors.Is(err, store.ErrUnknownToken) {
		return err
	}
	return nil
}

// NewTerminalCode returns a code for a terminal that has sent a PKCE challenge.
func (a *Authenticator) NewTerminalCode(ctx context.Context, id *chap.Identity, challenge string) (string, error) {
	code := rand.Text()
	return code, a.store.CreateSession(ctx, terminalKey(code, challenge), id, time.Now().Add(codeLifetime))
}

// terminalKey lacks sessionPrefix, so it is good for no request.
func terminalKey(code, challenge string) string { return "terminal " + challenge + " " + code }

// RedeemTerminalCode spends a code, and returns the secret of a new session.
func (a *Authenticator) RedeemTerminalCode(ctx context.Context, code, verifier string) (string, error) {
	pending, err := a.store.EndSession(ctx, terminalKey(code, oauth2.S256ChallengeFromVerifier(verifier)))
	if errors.Is(err, store.ErrUnknownToken) {
		return "", errs.New(errs.Forbidden, "the code is wrong, used or expired: run chapd login again")
	} else if err != nil {
		return "", err
	}
	return a.SignIn(ctx, &pending.Identity)
}

// JoinAll brings a session into each further workspace that admits it, and returns
// those that need more from the person. One that fails does not hold up the others.
func (a *Authenticator) JoinAll(ctx context.Context, given Credential) (pending []chap.Membership, _ error) {
	session, err := a.session(ctx, given)
	if err != nil {
		return nil, err
	}
	workspaces, err := a.store.SignInWorkspaces(ctx, &session.Identity)
	if err != nil {
		return nil, err
	}
	for _, workspace := range workspaces {
		if slices.Contains(session.Workspaces, workspace) {
			continue
		}
		m, err := a.joinIfAdmitted(ctx, given.In(workspace), session)
		if err != nil {
			slog.Warn("signing in to a workspace failed", "workspace", workspace, "error", err)
		} else if m.Needs != "" {
			pending = append(pending, m)
		}
	}
	return pending, nil
}

func (a *Authenticator) joinIfAdmitted(ctx context.Context, given Credential, session store.Session,
) (chap.Membership, error) {
	standing, err := a.standing(ctx, given.workspace, &session.Identity)
	m := chap.Membership{Workspace: given.workspace, Participant: standing.URI}
	switch {
	case err != nil:
	case standing.NeedsKey:
		m.Needs = "key"
	case standing.NeedsLink:
		m.Needs = "link"
	case standing.Admitted:
		err = a.join(ctx, given, session, standing.URI, nil)
	case standing.Bound:
		err = a.followGroups(ctx, given.workspace, standing.URI, session)
	}
	return m, err
}

func (a *Authenticator) standing(ctx context.Context, workspace string, id *chap.Identity) (rules.Standing, error) {
	head, err := a.store.Head(ctx, workspace)
	if err != nil {
		return rules.Standing{}, err
	}
	return rules.StandingOf(a.store.State(ctx, workspace), head.Head, id)
}

// JoinWithKeys brings a session into a workspace that needs a key of a newcomer.
func (a *Authenticator) JoinWithKeys(ctx context.Context, given Credential, workspace string, keys *chap.KeySet) error {
	session, err := a.session(ctx, given)
	if err != nil {
		return err
	}
	standing, err := a.standing(ctx, workspace, &session.Identity)
	if err != nil && !errors.Is(err, errs.NotFound) {
		return err
	}
	if !standing.Admitted || slices.Contains(session.Workspaces, workspace) {
		return errs.New(errs.Forbidden, "no workspace %q waits for you to join it", workspace)
	}
	return a.join(ctx, given.In(workspace), session, standing.URI, keys)
}

// Link binds the member that a token stands for to a session's identity.
func (a *Authenticator) Link(ctx context.Context, given Credential, token string) error {
	session, err := a.session(ctx, given)
	if err != nil {
		return err
	}
	grant, err := a.coordinator.CheckToken(ctx, token)
	if err != nil && !errors.Is(err, store.ErrUnknownToken) {
		return err
	}
	// A sign-in would outlast a token that expires.
	if grant.Kind != "" || !chap.IsHuman(grant.Participant) || !grant.Expires.IsZero() {
		return errs.New(errs.Forbidden, "linking needs a person's token that is in force and does not expire")
	}
	session.Identity.Via = chap.ViaLink
	return a.join(ctx, given.In(grant.Workspace), session, grant.Participant, nil)
}

// join logs a sign-in and the changes to linked groups. Only then does the session get its token.
func (a *Authenticator) join(ctx context.Context, given Credential, session store.Session, uri string,
	keys *chap.KeySet,
) error {
	workspace, id := given.workspace, &session.Identity
	call, err := JoinCall(workspace, uri, id.Name, keys)
	if err != nil {
		return err
	}
	call.Identify(id)
	if _, err := a.coordinator.Write(call); err != nil {
		return err
	}
	if err := a.followGroups(ctx, workspace, uri, session); err != nil {
		return err
	}
	wanted := chap.Token{Participant: uri, Expires: session.Expires}
	return a.store.GrantSession(ctx, given.secret, workspace, wanted, func(state rules.State) error {
		bound, err := rules.IsBound(state, uri, id)
		if err == nil && !bound {
			return errs.New(errs.Forbidden, "%s has just been removed", uri)
		}
		return err
	})
}

// JoinCall returns the call with which the server joins a person. The name and keys are optional.
func JoinCall(workspace, uri, name string, keys *chap.KeySet) (*rules.Call, error) {
	return rules.NewCall(rand.Text(), "participant.join", struct {
		Workspace string       `json:"workspace"`
		From      string       `json:"from"`
		Type      string       `json:"type"`
		Name      string       `json:"display_name,omitzero"`
		Keys      *chap.KeySet `json:"jwks,omitzero"`
	}{workspace, uri, "human", name, keys})
}

func (a *Authenticator) followGroups(ctx context.Context, workspace, uri string, session store.Session) error {
	groups, mayAdd := session.Identity.Groups, time.Since(session.Created) < groupsLifetime
	for range groupAttempts {
		head, err := a.store.Head(ctx, workspace)
		if err != nil {
			return err
		}
		calls, err := rules.FollowGroups(a.store.State(ctx, workspace), head.Head, workspace, uri, groups, mayAdd)
		if err != nil {
			return err
		}
		if stale, err := a.changeGroups(calls); !stale {
			return err
		}
	}
	return errs.Overloaded
}

// changeGroups reports whether the calls were made from groups that have changed since.
func (a *Authenticator) changeGroups(calls []*rules.Call) (stale bool, _ error) {
	for _, call := range calls {
		_, err := a.coordinator.Write(call)
		switch refusal, refused := errors.AsType[*jsonrpc2.Error](err); {
		case refused && refusal.Code == chap.CodeReviewConflict:
			return true, nil
		case refused && refusal.Code == jsonrpc2.CodeInvalidParams: // a full group must not keep anyone out
			slog.Warn("a linked group could not be changed", "workspace", call.Workspace, "error", refusal.Message)
		case err != nil:
			return false, err
		}
	}
	return false, nil
}
