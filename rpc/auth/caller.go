// Package auth finds out who is calling, what they may do, and whether they have had their share of the server.
package auth

import (
	"time"

	"github.com/sourcegraph/jsonrpc2"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/query"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/errs"
)

const (
	roleAnyone      = "anyone"
	roleAdmin       = "admin"
	roleAuditor     = "auditor"
	roleParticipant = "participant"
	rolePerson      = "person"
)

// A Caller is whom a request speaks for. The zero Caller may do nothing.
type Caller struct {
	Role        string `json:"role"`
	Workspace   string `json:"workspace,omitzero"`
	Participant string `json:"participant,omitzero"`
	// ReadAll is set unless the caller is an agent that reads only its own tasks.
	ReadAll bool `json:"read_all,omitzero"`

	// The rest describes a person's session.
	Name       string            `json:"name,omitzero"`
	Email      string            `json:"email,omitzero"`
	Expires    time.Time         `json:"expires,omitzero"`
	Workspaces []chap.Membership `json:"workspaces,omitzero"`
}

// IsPerson reports whether the caller is a session, in no one workspace. See [Credential.In].
func (c Caller) IsPerson() bool { return c.Role == rolePerson }

// Memberships returns the workspaces of a session, or that of a token.
func (c Caller) Memberships() []chap.Membership {
	if c.Workspace == "" {
		return c.Workspaces
	}
	return []chap.Membership{{Workspace: c.Workspace, Participant: c.Participant}}
}

func holderOf(grant store.Grant) Caller {
	if grant.Auditor {
		return Caller{Role: roleAuditor, Workspace: grant.Workspace, ReadAll: true}
	}
	readAll := grant.ReadAll || !chap.IsAgent(grant.Participant)
	return Caller{Role: roleParticipant, Workspace: grant.Workspace, Participant: grant.Participant, ReadAll: readAll}
}

// Scope returns what the caller may read of a workspace that its token is for.
func (c Caller) Scope(workspace string) query.Scope {
	if c.ReadAll {
		return query.Scope{Workspace: workspace}
	}
	return query.Scope{Workspace: workspace, Agent: c.Participant}
}

// IsAdmin reports whether the caller is the server's admin, as everyone is while tokens are off.
func (c Caller) IsAdmin() bool { return c.Role == roleAdmin || c.Role == roleAnyone }

// MayRead refuses a workspace that is not the caller's.
func (c Caller) MayRead(workspace string) error {
	if !c.IsAdmin() && (c.Workspace == "" || c.Workspace != workspace) {
		return errs.New(errs.Forbidden, "this token is for workspace %q alone", c.Workspace)
	}
	return nil
}

// MayCall refuses a call that is not the caller's to send.
func (c Caller) MayCall(call *rules.Call) error {
	creates := call.Method == "workspace.create"
	switch err := c.MayRead(call.Workspace); {
	case err != nil || c.Role == roleAnyone:
		return err
	case c.Participant == chap.Operator: // an earlier release could make such a token
		return errs.New(errs.Forbidden, "only the admin token speaks as %s", chap.Operator)
	case c.Role == roleParticipant && creates && call.From == "":
		// CHAP's bridges send this at every start, and go on after a refusal.
		return chap.Refuse(jsonrpc2.CodeInvalidParams, "workspace %q exists already: join it", call.Workspace)
	case c.Role == roleParticipant && creates:
		return errs.New(errs.Forbidden, "only the admin token creates workspaces")
	case c.Role == roleParticipant && call.From != c.Participant && (call.From != "" || !call.IsRead()):
		return errs.New(errs.Forbidden, "this token speaks only as %s: put that in from", c.Participant)
	case c.Role == roleParticipant || call.IsRead():
		return nil
	case c.Role == roleAdmin && creates && call.From == "":
		return nil
	case c.Role == roleAdmin && call.From == chap.Operator && (creates || call.Manages()):
		return nil
	case c.Role == roleAdmin:
		return errs.New(errs.Forbidden, "the admin token cannot speak as a participant: "+
			"make a token with chapd token create. It only manages workspaces, from %s", chap.Operator)
	}
	return errs.New(errs.Forbidden, "an auditor's token only reads")
}
