package coordinator

import (
	"context"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/notary"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
)

// CreateToken makes a token with the wanted Participant, ReadAll and Expires.
// With no participant it is an auditor's.
func (c *Coordinator) CreateToken(ctx context.Context, workspace string, wanted chap.Token) (chap.Token, error) {
	if err := c.notary.RefuseFrozen(ctx, workspace); err != nil {
		return chap.Token{}, err
	}
	return c.store.IssueToken(ctx, workspace, wanted)
}

// CheckToken returns what a token grants. The error is [store.ErrUnknownToken] if it
// is not in force, and [errs.Conflict] if its workspace is frozen.
func (c *Coordinator) CheckToken(ctx context.Context, secret string) (store.Grant, error) {
	return c.store.CheckToken(ctx, secret, c.notary.RefuseFrozen)
}

// renewTokens spares a server with many tokens in use several queries for each. A log that stands
// just where the notary last saw it cannot have gone back; any other is left to [Coordinator.CheckToken].
func (c *Coordinator) renewTokens(ctx context.Context) error {
	return c.store.RenewTokens(ctx, func(workspace string, stored store.Head) bool {
		head := notary.HeadOf(stored)
		latest, known := c.notary.Latest(workspace)
		return known && head == latest && !c.notary.NeedsCheck(workspace, head)
	})
}

// RevokeToken ends a token, and logs that: at once on this server, and within
// [store.TokenFreshness] on others. The error is [store.ErrUnknownToken] if there is none with that id.
func (c *Coordinator) RevokeToken(ctx context.Context, workspace, id string) (chap.Token, error) {
	token, err := c.store.Token(ctx, workspace, id)
	if err != nil {
		return chap.Token{}, err
	}
	if err := c.notary.RefuseFrozen(ctx, workspace); err != nil {
		return chap.Token{}, err
	}
	h, err := c.store.Head(ctx, workspace)
	switch {
	case err != nil:
	case h.Workspace.Imported:
		err = c.notary.RevokeInArchive(ctx, workspace, id)
	case token.Revoked.IsZero():
		err = c.logRevocation(workspace, token)
	default:
		// A revocation is visible before the standby and the data folder have it. Signing waits for both.
		c.store.ForgetTokens()
		_, _, err = c.notary.Sign(ctx, workspace)
	}
	if err != nil {
		return chap.Token{}, err
	}
	return c.store.Token(ctx, workspace, id)
}

func (c *Coordinator) logRevocation(workspace string, token chap.Token) error {
	call, err := rules.RevokeToken(workspace, token.ID, token.Participant)
	if err != nil {
		return err
	}
	return c.writeOwn(&Job{call: call})
}
