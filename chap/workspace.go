package chap

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/sourcegraph/jsonrpc2"

	"github.com/chapd/chapd/log"
)

// CheckWorkspaceID refuses an id that no workspace can have.
func CheckWorkspaceID(id string) error {
	const marks = "_.:-"
	alien := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9') && (r < 'A' || r > 'Z') && !strings.ContainsRune(marks, r)
	}
	if id == "" || len(id) > 128 || strings.ContainsFunc(id, alien) || strings.ContainsAny(id[:1], marks) {
		return Refuse(jsonrpc2.CodeInvalidParams,
			"workspace must be a string of 1 to 128 of A-Z a-z 0-9 _ . : - that starts with a letter or digit")
	}
	return nil
}

// A Descriptor is the result of workspace.describe.
type Descriptor struct {
	ID               string       `json:"id"`
	Created          string       `json:"created"`
	State            string       `json:"state"`
	Mode             string       `json:"mode"`
	ModeCeiling      string       `json:"mode_ceiling"`
	MaxEnvelopeBytes int          `json:"max_envelope_bytes"`
	StepUpWindow     int64        `json:"step_up_window_sec"`
	Profiles         []string     `json:"profiles"`
	Members          []MemberView `json:"members"`
	AuditCount       int64        `json:"audit_count"`
	TaskCount        int64        `json:"task_count"`
	OverrideCount    int64        `json:"override_count"`
	EvidenceHead     log.Hash     `json:"evidence_head"`
	RoutingPolicyURI string       `json:"routing_policy_uri,omitzero"`
	SignaturePolicy  string       `json:"signature_policy"`
	JoinPolicy       string       `json:"join_policy"`
	ReviewRule       Rule         `json:"review_rule"`
	RequireDigest    bool         `json:"require_digest"`
	LogRefusals      bool         `json:"log_refusals"`
	Rules            int          `json:"rules"`
	Groups           []GroupView  `json:"groups"`
	// MembersNext is set if Members holds only the first of them. It is the cursor at which api/members goes on.
	MembersNext string `json:"members_next,omitzero"`
	// MinACR is the acr that step-up asks for.
	MinACR      string           `json:"min_acr,omitzero"`
	SignIn      *SignInSettings  `json:"sign_in,omitzero"`
	Invitations []InvitationView `json:"invitations,omitzero"`
	// Policy is null if the workspace has none.
	Policy jsontext.Value `json:"policy"`
	// Erasable is set if content is sealed, and RetainContent if it is erased after a time.
	Erasable      bool          `json:"erasable"`
	RetainContent string        `json:"retain_content,omitzero"`
	Absences      []AbsenceView `json:"absences,omitzero"`
	// Frozen says why the server takes no calls for the workspace, if it takes none.
	Frozen string `json:"frozen,omitzero"`
	// Imported marks a read-only archive, which has entries and no other state.
	Imported bool `json:"imported,omitzero"`
	// Resolver is the address that TRACE records cite.
	Resolver string `json:"resolver"`
}

// HasMember reports whether a participant has joined.
func (d *Descriptor) HasMember(uri string) bool {
	return slices.ContainsFunc(d.Members, func(m MemberView) bool { return m.URI == uri })
}

// HasGroup reports whether a group exists.
func (d *Descriptor) HasGroup(uri string) bool {
	return slices.ContainsFunc(d.Groups, func(g GroupView) bool { return g.Group == uri })
}

// ReviewsByMode reports whether the workspace itself chooses who reviews each task.
func (d *Descriptor) ReviewsByMode() bool { return d.Mode == "trial" && d.Advertises("modes") }

// HasPolicy reports whether the workspace has a policy.
func (d *Descriptor) HasPolicy() bool { return d.Policy.Kind() == '{' }

// Advertises reports whether the workspace has any version of a profile, such as "control".
func (d *Descriptor) Advertises(profile string) bool {
	return slices.ContainsFunc(d.Profiles, func(id string) bool { return strings.HasPrefix(id, profile+"/") })
}

// An AbsenceView names who votes in a person's place, and until when.
type AbsenceView struct {
	URI     string `json:"uri"`
	StandIn string `json:"stand_in"`
	Until   string `json:"until"`
}

// A GroupView is a group. Its members need not have joined.
type GroupView struct {
	Group   string   `json:"group"`
	Members []string `json:"members"`
}

// A MemberView is a member of a workspace.
type MemberView struct {
	URI          string         `json:"uri"`
	Type         string         `json:"type"`
	Role         string         `json:"role"`
	Joined       string         `json:"joined"`
	DisplayName  string         `json:"display_name,omitzero"`
	Capabilities jsontext.Value `json:"capabilities,omitempty"`
	Scopes       []string       `json:"scopes,omitempty"`
	Paused       bool           `json:"paused,omitzero"`
	// Issuer and Subject are set once the member is bound to an OpenID identity.
	Issuer  string `json:"oidc_iss,omitzero"`
	Subject string `json:"oidc_sub,omitzero"`
	// JWKS holds the keys in force, and KeyHistory all that the member has held.
	JWKS       *KeySet   `json:"jwks,omitzero"`
	KeyHistory []KeyView `json:"key_history,omitempty"`
}

// A KeyView is a key and its history.
type KeyView struct {
	JWK           jsontext.Value `json:"jwk"`
	ID            string         `json:"kid"`
	ValidFrom     string         `json:"valid_from"`
	ValidUntil    string         `json:"valid_until,omitzero"`
	RevokedAt     string         `json:"revoked_at,omitzero"`
	RevokedReason string         `json:"revoked_reason,omitzero"`
}

// A KeySet is a JWK Set.
type KeySet struct {
	Keys []jsontext.Value `json:"keys"`
}

// A Recovery is a loss that has been accepted.
type Recovery struct {
	// Seq is that of the entry which logs the loss.
	Seq int64 `json:"seq"`
	// Kept is the number of entries that the database had, and Remembered the
	// number that the log once had, or 0 if that is not known.
	Kept       int64 `json:"kept"`
	Remembered int64 `json:"remembered"`
	// Origin is that of the workspace's checkpoints from now on.
	Origin string `json:"origin"`
}
