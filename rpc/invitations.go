package rpc

import (
	"context"
	"errors"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/rpc/auth"
)

const (
	linkLifetime    = 7 * 24 * time.Hour
	maxLinkLifetime = 30 * 24 * time.Hour
)

var errSpentLink = errs.New(errs.Forbidden, "this link has been used, has expired or was withdrawn: ask for a new one")

// createLink is for whoever could make the person's token, since the link gives one.
func (s *Server) createLink(r *request) (any, error) {
	wanted := struct {
		Participant string    `json:"participant"`
		Expires     time.Time `json:"expires"`
	}{Expires: time.Now().Add(linkLifetime)}
	if err := readJSON(r, &wanted, `{"participant": URI}, and optionally "expires" as an RFC 3339 time`); err != nil {
		return nil, err
	}
	uri := wanted.Participant
	if left := time.Until(wanted.Expires); left <= 0 || left > maxLinkLifetime {
		return nil, errs.New(errs.Invalid, "expires must be within the next 30 days")
	}
	if !chap.IsHuman(uri) {
		return nil, errs.New(errs.Invalid,
			"a link is for a person, such as human:bob@example.org: an agent gets a token")
	}
	workspace, err := s.reader.DescribeFor(r.Context(), r.workspace, uri)
	if err != nil {
		return nil, err
	}
	switch invited, err := rules.IsInvited(s.store.State(r.Context(), r.workspace), uri); {
	case err != nil:
		return nil, err
	case workspace.Frozen != "":
		return nil, errs.New(errs.Conflict, "workspace %q is frozen: %s", workspace.ID, workspace.Frozen)
	case !workspace.HasMember(uri) && !invited:
		return nil, errs.New(errs.Conflict, "invite %.300q first, as chapd member invite does", uri)
	case !workspace.HasMember(uri) && workspace.Advertises("identity-oidc"):
		return nil, errs.New(errs.Conflict, "people join this workspace by signing in: send them its address")
	}
	if err := s.checkNewcomer(r.Context(), r.caller, uri); err != nil {
		return nil, err
	}
	token, err := s.store.IssueInvitation(r.Context(), r.workspace, uri, wanted.Expires)
	// The code is in the fragment, which a browser sends to no server.
	link := s.config.PublicURL.String() + "/#invite=" + token.Secret
	return created{map[string]any{"id": token.ID, "participant": uri, "expires": token.Expires, "link": link}}, err
}

type linkRequest struct {
	Code string       `json:"code"`
	Keys *chap.KeySet `json:"jwks"`
}

// openLink returns a link that is in force, and its workspace.
func (s *Server) openLink(ctx context.Context, code string) (store.Grant, *chap.Descriptor, error) {
	link, err := s.coordinator.CheckToken(ctx, code)
	if errors.Is(err, store.ErrUnknownToken) || err == nil && link.Kind != store.KindInvitation {
		return link, nil, errSpentLink
	} else if err != nil {
		return link, nil, err
	}
	workspace, err := s.reader.DescribeFor(ctx, link.Workspace, link.Participant)
	return link, workspace, err
}

func (s *Server) showLink(r *request) (any, error) {
	var given linkRequest
	if err := readJSON(r, &given, `{"code": CODE}`); err != nil {
		return nil, err
	}
	link, workspace, err := s.openLink(r.Context(), given.Code)
	if err != nil {
		return nil, err
	}
	return map[string]any{
		"workspace": link.Workspace, "participant": link.Participant, "expires": link.Expires,
		"needs_key": workspace.Advertises("security-signed") && !workspace.HasMember(link.Participant),
	}, nil
}

// acceptLink joins first, so that a join which is refused does not spend the link.
func (s *Server) acceptLink(r *request) (any, error) {
	var given linkRequest
	if err := readJSON(r, &given, `{"code": CODE}, and optionally "jwks"`); err != nil {
		return nil, err
	}
	link, workspace, err := s.openLink(r.Context(), given.Code)
	if err != nil {
		return nil, err
	}
	if !workspace.HasMember(link.Participant) {
		join, err := auth.JoinCall(link.Workspace, link.Participant, "", given.Keys)
		if err != nil {
			return nil, err
		}
		if _, err := s.coordinator.Write(join); err != nil {
			return nil, err
		}
	}
	token, err := s.store.RedeemInvitation(r.Context(), link)
	if errors.Is(err, store.ErrUnknownToken) {
		return nil, errSpentLink
	}
	return created{map[string]string{
		"workspace": link.Workspace, "participant": link.Participant, "token": token.Secret,
	}}, err
}
