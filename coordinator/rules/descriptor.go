package rules

import (
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
)

// MemberTypes returns the types that a member may have.
func MemberTypes() []string { return slices.Clone(memberTypes) }

// ViewWorkspace returns the descriptor of a workspace whose members fit in memory, less its Resolver and Frozen.
func ViewWorkspace(state State, id string, head Head) (*chap.Descriptor, error) {
	d, err := ViewSettings(state, id, head)
	r := &reader{state: state, fault: err}
	for _, m := range list[member](r, KindMember, memberTypes, maxMembers) {
		d.Members = append(d.Members, m.view())
	}
	return d, r.fault
}

// ViewSettings is [ViewWorkspace] without the members.
func ViewSettings(state State, id string, head Head) (*chap.Descriptor, error) {
	w, r := head.Workspace, &reader{state: state, ws: head.Workspace}
	d := &chap.Descriptor{
		ID: id, Created: w.Created, State: w.state(), Mode: w.Mode, ModeCeiling: w.ModeCeiling,
		MaxEnvelopeBytes: chap.MaxCallBytes, StepUpWindow: w.StepUpWindow, Profiles: w.Profiles,
		AuditCount: head.Size, TaskCount: w.Tasks, OverrideCount: w.Overrides, EvidenceHead: head.Link,
		RoutingPolicyURI: w.RoutingPolicyURI, SignaturePolicy: w.SignaturePolicy, JoinPolicy: w.JoinPolicy,
		ReviewRule: w.ReviewRule, RequireDigest: w.RequireDigest, LogRefusals: w.logsRefusals(), Imported: w.Imported,
		Rules: w.Version(), Erasable: w.Erasable, RetainContent: string(w.Retention), MinACR: w.MinACR,
	}
	if w.Policy.isSet() {
		d.Policy = r.entry(w.Policy.Seq).Param("policy")
	}
	if w.HasSignIn {
		d.SignIn = &r.signIn().SignInSettings
	}
	if w.Invitations > 0 {
		for _, i := range list[invitation](r, kindInvitation, []string{kindInvitation}, maxMembers) {
			d.Invitations = append(d.Invitations, chap.InvitationView{URI: i.URI, Role: i.Role})
		}
	}
	if w.Absences > 0 {
		for _, a := range list[absence](r, kindAbsence, []string{kindAbsence}, maxMembers) {
			d.Absences = append(d.Absences, chap.AbsenceView{URI: a.URI, StandIn: a.StandIn, Until: a.Until.String()})
		}
	}
	if w.Groups > 0 {
		for _, g := range list[group](r, kindGroup, []string{kindGroup}, maxGroups) {
			d.Groups = append(d.Groups, chap.GroupView{Group: g.URI, Members: g.Members})
		}
	}
	return d, r.fault
}

// IsInvited reports whether a URI has an open invitation. A descriptor lists only the oldest of those.
func IsInvited(state State, uri string) (bool, error) {
	r := &reader{state: state}
	invited := r.invitation(uri) != nil
	return invited, r.fault
}

// ViewMember returns nil for the record of one who has left.
func ViewMember(state State, _ *Workspace, data []byte) (*chap.MemberView, error) {
	r := &reader{state: state}
	if m := unpack[member](r, data); r.fault == nil && !m.Left {
		return new(m.view()), nil
	}
	return nil, r.fault
}

func (m *member) view() chap.MemberView {
	view := chap.MemberView{
		URI: m.URI, Type: m.Type, Role: m.Role, Joined: m.Joined.String(), DisplayName: m.DisplayName,
		Capabilities: jsontext.Value(m.Capabilities), Scopes: m.Scopes, Paused: m.Paused,
	}
	if m.Identity != nil {
		view.Issuer, view.Subject = m.Identity.Issuer, m.Identity.Subject
	}
	if len(m.Keys) > 0 {
		view.JWKS = &chap.KeySet{}
	}
	for _, k := range m.Keys {
		if k.inForce() {
			view.JWKS.Keys = append(view.JWKS.Keys, k.JWK)
		}
		view.KeyHistory = append(view.KeyHistory, chap.KeyView{
			JWK: k.JWK, ID: k.ID, ValidFrom: k.ValidFrom.String(), ValidUntil: k.ValidUntil.String(),
			RevokedAt: k.RevokedAt.String(), RevokedReason: k.RevokedReason,
		})
	}
	return view
}
