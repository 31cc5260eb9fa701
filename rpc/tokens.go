package rpc

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/rpc/auth"
)

func (s *Server) createToken(r *request) (any, error) {
	wanted, err := readTokenRequest(r)
	if err != nil {
		return nil, err
	}
	if err := s.checkNewcomer(r.Context(), r.caller, wanted.Participant); err != nil {
		return nil, err
	}
	token, err := s.coordinator.CreateToken(r.Context(), r.workspace, wanted)
	return created{token}, err
}

func readTokenRequest(r *request) (chap.Token, error) {
	const shape = `{"participant": URI} or {"auditor": true}, ` +
		`and optionally "read_all", and "expires" as an RFC 3339 time`
	var given struct {
		Participant string     `json:"participant"`
		Auditor     bool       `json:"auditor"`
		ReadAll     bool       `json:"read_all"`
		Expires     *time.Time `json:"expires"`
	}
	err := readJSON(r, &given, shape)
	wanted := chap.Token{Participant: given.Participant, ReadAll: given.ReadAll}
	switch {
	case err != nil:
		return wanted, err
	case given.Auditor == (given.Participant != ""):
		return wanted, errs.New(errs.Invalid, "send %s", shape)
	case given.Expires == nil:
	case given.Expires.Before(time.Now()):
		return wanted, errs.New(errs.Invalid, "expires is in the past")
	case given.Expires.UTC().Year() > 9999:
		return wanted, errs.New(errs.Invalid, "expires is after the year 9999: leave it out for a token that lasts")
	default:
		wanted.Expires = *given.Expires
	}
	if given.Auditor {
		return wanted, nil
	}
	return wanted, checkHolder(given.Participant)
}

// checkHolder refuses a URI for which there can be no token.
func checkHolder(uri string) error {
	if uri == chap.Operator {
		return errs.New(errs.Invalid, "%s is the server's own name: only the admin token speaks as it", uri)
	}
	return reclass(errs.Invalid, chap.CheckParticipant(uri))
}

// checkNewcomer allows the admin token any token, and a workspace's admin the first of someone whom they invited.
// Whoever makes a token can speak as its holder, so this never gives away a name that is in
// use, even after its removal, and the log shows who brought each holder in.
func (s *Server) checkNewcomer(ctx context.Context, admin auth.Caller, uri string) error {
	if admin.IsAdmin() {
		return nil
	}
	if uri == "" {
		return errs.New(errs.Forbidden, "an auditor's token needs the admin token")
	}
	issued, err := s.store.Tokens(ctx, admin.Workspace)
	if err != nil {
		return err
	}
	spoke, err := s.logHolds(ctx, admin.Workspace, log.Filter{From: uri}, func(log.Entry) bool { return true })
	if err != nil {
		return err
	}
	held := func(t chap.Token) bool { return t.Participant == uri && t.Kind != store.KindInvitation }
	if spoke || slices.ContainsFunc(issued, held) {
		return errs.New(errs.Forbidden,
			"%s is not new here: another token needs the admin token, since its maker could speak as %[1]s", uri)
	}
	invitations := log.Filter{From: admin.Participant, Method: "workspace.invite", Outcome: "accepted"}
	invited, err := s.logHolds(ctx, admin.Workspace, invitations, func(e log.Entry) bool {
		return e.StringParam("uri") == uri
	})
	if err == nil && !invited {
		return errs.New(errs.Forbidden, "invite %s first, as chapd member add does, or use the admin token", uri)
	}
	return err
}

// logHolds reports whether any entry that the filter's names select is wanted.
func (s *Server) logHolds(ctx context.Context, workspace string, f log.Filter, wanted func(log.Entry) bool,
) (bool, error) {
	f.ToSeq = math.MaxInt64
	for e, err := range s.store.Entries(ctx, workspace, f, true) {
		if err != nil || wanted(e) {
			return err == nil, err
		}
	}
	return false, nil
}

func (s *Server) listTokens(r *request) (any, error) {
	list, err := s.store.Tokens(r.Context(), r.workspace)
	return map[string]any{"tokens": list}, err
}

func (s *Server) revokeToken(r *request) (any, error) {
	token, err := s.coordinator.RevokeToken(r.Context(), r.workspace, r.PathValue("id"))
	if errors.Is(err, store.ErrUnknownToken) {
		return nil, errs.New(errs.NotFound, "the workspace has no token with that id: chapd token list shows the ids")
	}
	return token, err
}
