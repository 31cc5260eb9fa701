package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/chapd/chapd/chap"
)

// CreateToken makes a token with the given Participant or Auditor, ReadAll and Expires.
// Like the other token methods, it needs the admin token.
func (c *Client) CreateToken(ctx context.Context, t chap.Token) (*chap.Token, error) {
	return fetch[chap.Token](ctx, c, http.MethodPost, "/tokens", t)
}

// Tokens lists the workspace's tokens, oldest first.
func (c *Client) Tokens(ctx context.Context) ([]chap.Token, error) {
	list, err := fetch[struct {
		Tokens []chap.Token `json:"tokens"`
	}](ctx, c, http.MethodGet, "/tokens", nil)
	if err != nil {
		return nil, err
	}
	return list.Tokens, nil
}

// RevokeToken ends a token, on every server within seconds.
func (c *Client) RevokeToken(ctx context.Context, id string) (*chap.Token, error) {
	return fetch[chap.Token](ctx, c, http.MethodDelete, "/tokens/"+url.PathEscape(id), nil)
}

// An Identity is whom the server takes a caller for.
type Identity struct {
	// Role is admin, auditor, participant, person for a session, or anyone on a server without tokens.
	Role        string `json:"role"`
	Workspace   string `json:"workspace,omitzero"`
	Participant string `json:"participant,omitzero"`
	// ReadAll is false for an agent that reads only its own tasks.
	ReadAll bool `json:"read_all,omitzero"`
	// Session is set for the role person.
	Session *Session `json:",embed"`
}

// WhoAmI returns the identity that the client's token stands for.
func (c *Client) WhoAmI(ctx context.Context) (Identity, error) {
	identity, err := exchange[Identity](ctx, c, http.MethodGet, "/whoami", nil)
	if err != nil {
		return Identity{}, err
	}
	return *identity, nil
}
