package chap

import "time"

// A Token is a credential for one workspace: a participant's or an auditor's.
type Token struct {
	ID          string `json:"id,omitzero"`
	Participant string `json:"participant,omitzero"`
	Auditor     bool   `json:"auditor,omitzero"`
	// Kind is empty, "session" for a sign-in, or "invitation" for a link.
	Kind string `json:"kind,omitzero"`
	// ReadAll lets an agent read the whole workspace, and not its own tasks alone.
	ReadAll bool      `json:"read_all,omitzero"`
	Created time.Time `json:"created,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
	Revoked time.Time `json:"revoked,omitzero"`
	// Secret is what a client sends. It is known only when the token is made.
	Secret string `json:"token,omitzero"`
}

// A Membership is a person's name in a workspace.
type Membership struct {
	Workspace   string `json:"workspace"`
	Participant string `json:"participant"`
	// Needs is set on one that is not in force yet: "key", or "link" for the member's token.
	Needs string `json:"needs,omitzero"`
}

// A NewWorkspace holds the token of each of its members, by URI. A server
// without tokens gives none.
type NewWorkspace struct {
	Workspace string            `json:"workspace"`
	Tokens    map[string]string `json:"tokens"`
}
