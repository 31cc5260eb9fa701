package client

import (
	"context"
	"net/http"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/log/jwk"
)

// A Session is a person's sign-in.
type Session struct {
	Expires    time.Time         `json:"expires"`
	Workspaces []chap.Membership `json:"workspaces"`
	// Pending is set by [Client.JoinAdmitted].
	Pending []chap.Membership `json:"pending,omitzero"`
}

// LoginURL returns where a browser signs in, or "" if the server has no OpenID provider.
func (c *Client) LoginURL(ctx context.Context) (string, error) {
	offer, err := exchange[map[string]string](ctx, c, http.MethodGet, "/auth", nil)
	if err != nil {
		return "", err
	}
	return (*offer)["login"], nil
}

// RedeemCode returns the token of a session, for the code that a browser brought to a terminal.
func (c *Client) RedeemCode(ctx context.Context, code, verifier string) (string, error) {
	return c.obtainToken(ctx, "/auth/token", map[string]any{"code": code, "verifier": verifier})
}

// AcceptInvitation spends the code of a link, joins with the client's key if it has one, and returns a token.
func (c *Client) AcceptInvitation(ctx context.Context, code string) (string, error) {
	return c.obtainToken(ctx, "/invitations/accept", map[string]any{"code": code, "jwks": c.keySet()})
}

func (c *Client) obtainToken(ctx context.Context, path string, request any) (string, error) {
	token, err := exchange[chap.Token](ctx, c, http.MethodPost, path, request)
	if err != nil {
		return "", err
	}
	return token.Secret, nil
}

type keySet struct {
	Keys []jwk.Key `json:"keys"`
}

func (c *Client) keySet() *keySet {
	if c.Key == nil {
		return nil
	}
	return &keySet{[]jwk.Key{c.Key.Public()}}
}

// JoinAdmitted brings the client's session into each further workspace that admits
// it. If workspace is not empty, that one needs a key, and gets the client's.
func (c *Client) JoinAdmitted(ctx context.Context, workspace string) (*Session, error) {
	request := map[string]any{"workspace": workspace, "jwks": c.keySet()}
	return exchange[Session](ctx, c, http.MethodPost, "/auth/join", request)
}

// LinkToken binds the member that a token stands for to the person whose session the client has.
func (c *Client) LinkToken(ctx context.Context, token string) (*Session, error) {
	return exchange[Session](ctx, c, http.MethodPost, "/auth/link", map[string]string{"token": token})
}

// LogOut ends the client's session. It leaves any other token in force.
func (c *Client) LogOut(ctx context.Context) error {
	_, err := exchange[struct{}](ctx, c, http.MethodPost, "/auth/logout", struct{}{})
	return err
}

// A Link gives a token to the first who accepts it.
type Link struct {
	ID          string    `json:"id,omitzero"`
	Participant string    `json:"participant"`
	Expires     time.Time `json:"expires,omitzero"`
	URL         string    `json:"link,omitzero"`
}

// CreateLink makes a link with the given Participant, who is invited, and Expires.
func (c *Client) CreateLink(ctx context.Context, wanted Link) (*Link, error) {
	return fetch[Link](ctx, c, http.MethodPost, "/invitations", wanted)
}
