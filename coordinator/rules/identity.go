package rules

import (
	"cmp"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log/jwk"
)

// identity-oidc/1.0 has no methods: it makes people join with a credential, and enforces step-up.
var identityOIDC = profile{name: "identity-oidc"}

// A binding ties a member to an issuer and a subject, and holds its latest authentication.
type binding struct {
	Issuer   string `json:"iss"`
	Subject  string `json:"sub"`
	ACR      string `json:"acr,omitzero"`
	AuthTime int64  `json:"auth_time,omitzero"`
	// Conditional is set if a domain or a provider's group admitted it. It signs in only while one does.
	Conditional bool `json:"conditional,omitzero"`
}

// boundTo accepts a nil member, and one that has left.
func (m *member) boundTo(id *chap.Identity) bool {
	return m != nil && m.Identity != nil && m.Identity.Issuer == id.Issuer && m.Identity.Subject == id.Subject
}

// IDToken returns the oidc_token of a join, for the server to verify. The envelope holds only its digest.
func (c *Call) IDToken() string { return c.idToken }

// Identify says that the server has an OpenID provider, and whom it has verified
// the sender of a join to be. id is nil for any other call, and for a join with no credential.
func (c *Call) Identify(id *chap.Identity) { c.hasVerifier, c.identity = true, id }

// identifyFrom takes the server's word from a logged result.
func (c *Call) identifyFrom(result []byte) {
	var id *chap.Identity
	if c.Method == "participant.join" && json.Unmarshal(rawjson.Get(result, "identity"), &id) != nil {
		id = nil // the comparison of results finds a malformed one
	}
	c.Identify(id)
}

// identity returns that of a join's sender, or nil.
func (s *step) identity() *chap.Identity {
	if !s.ws.v2() {
		return nil
	}
	return s.call.identity
}

func (s *step) canVerify() bool { return s.ws.v2() && s.call.hasVerifier }

func wrongIdentity(format string, args ...any) error {
	return chap.Refuse(chap.CodeIdentityMismatch, format, args...)
}

// checkCredential refuses a join that needs a credential and has none, or has somebody else's.
func (s *step) checkCredential(invited *invitation) error {
	id, from := s.identity(), s.call.From
	pinned := invited != nil && invited.Subject != ""
	switch {
	case id == nil && (pinned || chap.IsHuman(from) && s.ws.advertises(identityOIDC.name)):
		return chap.Refuse(chap.CodeBadCredential, "%s must sign in, or join with an oidc_token", from)
	case id == nil:
		return nil
	case id.Participant != "" && id.Participant != from:
		return wrongIdentity("the provider says that this is %s, not %s", id.Participant, from)
	case pinned && invited.Subject != id.Subject:
		return wrongIdentity("the invitation of %s is for another subject", from)
	}
	if other := s.memberBoundTo(id); other != nil && !other.Left && other.URI != from {
		return wrongIdentity("this person is a member already, as %s: an admin must remove that one first", other.URI)
	}
	return nil
}

// bindNewcomer checks a newcomer's credential, and returns the keys that it brings.
func (s *step) bindNewcomer(m *member, invited *invitation, offered []*key) ([]*key, error) {
	id := s.identity()
	if err := s.checkCredential(invited); err != nil || id == nil {
		return offered, err
	}
	if !s.namesNewcomer(id, m.URI, invited) {
		return nil, wrongIdentity("nothing shows that this person is %s: an admin can invite them with oidc_sub", m.URI)
	}
	if id.Via != chap.ViaToken {
		if invited == nil {
			return nil, forbidden("no admin has let %s in: ask one for an invitation", m.URI)
		}
		if s.closedByRecovery(invited.Seq) {
			return nil, errClosedByRecovery
		}
		// Whoever made a token or a link for this name must not speak as the person who now has it.
		s.revoked = &Revocation{Participant: m.URI}
		s.bind(m, id, invited.standing)
		return offered, nil
	}
	bound, err := boundKeys(id, offered)
	if err != nil {
		return nil, err
	}
	s.bind(m, id, false)
	switch {
	case len(bound) > 0:
		return bound, nil
	case len(offered) > 0 && m.Type == typeHuman && (invited == nil || len(invited.Keys) == 0):
		return nil, wrongIdentity("the token binds none of these keys: put one in cnf.jwk, or its thumbprint in nonce")
	}
	return offered, nil
}

// namesNewcomer reports whether a URI that is no member's is this identity's to take. An address
// is enough only for a name that nobody has had, or that an admin has invited since. The provider's
// claim to a name is not enough either while the name is bound to another subject.
func (r *reader) namesNewcomer(id *chap.Identity, uri string, invited *invitation) bool {
	former := load[member](r, KindMember, uri)
	byAdmin := invited != nil && !invited.standing
	switch {
	case former.boundTo(id), invited != nil && invited.Subject == id.Subject:
		return true
	case id.Participant == uri:
		return former == nil || former.Identity == nil || byAdmin
	case id.Via == chap.ViaToken:
		return !chap.IsHuman(uri)
	}
	return id.Email != "" && uri == "human:"+id.Email && (former == nil || byAdmin)
}

// renew records a member's latest authentication, and returns the keys that its credential binds.
func (s *step) renew(offered []*key) ([]*key, error) {
	id, m := s.identity(), s.sender
	if err := s.checkCredential(nil); err != nil || id == nil {
		return nil, err
	}
	switch {
	case m.Identity != nil && !m.boundTo(id):
		return nil, wrongIdentity("%s is bound to another issuer or subject", m.URI)
	case m.Identity == nil && id.Participant != m.URI && id.Via != chap.ViaLink:
		return nil, wrongIdentity("%s is a member already: link this sign-in to it with its token", m.URI)
	case id.Via == chap.ViaSession && s.closedByRecovery(m.Seq):
		return nil, errClosedByRecovery
	case id.Via == chap.ViaSession && !s.stillAdmits(m, id):
		return nil, forbidden("%s is no longer in a domain or a group that this workspace admits", m.URI)
	}
	s.bind(m, id, m.Identity != nil && m.Identity.Conditional)
	bound, err := boundKeys(id, offered)
	if err != nil {
		return nil, err
	}
	return bound, s.register(m, notAmong(bound, m.Keys)...)
}

func (s *step) bind(m *member, id *chap.Identity, conditional bool) {
	if !m.boundTo(id) {
		s.index(subjectKey(id.Issuer, id.Subject), m.URI)
	}
	m.Identity = &binding{id.Issuer, id.Subject, id.ACR, id.AuthTime, conditional}
}

// boundKeys returns the key that a token binds, if it binds one.
func boundKeys(id *chap.Identity, offered []*key) ([]*key, error) {
	bound := keyNamedByNonce(id, offered)
	if id.Key != nil {
		parsed, err := jwk.Parse(id.Key)
		if err != nil || holdsPrivateKey(id.Key) {
			return nil, chap.Refuse(chap.CodeBadCredential, "the token's cnf.jwk is not a usable public key")
		}
		kid := cmp.Or(shortString(rawjson.Get(id.Key, "kid")), parsed.Thumbprint())
		bound = &key{ID: kid, JWK: rawjson.With(id.Key, "kid", rawjson.Quote(kid))}
	}
	if bound == nil {
		return nil, nil
	}
	if others := notAmong(offered, []*key{bound}); len(others) > 0 {
		return nil, wrongIdentity("the token binds the key %q, and not %q", bound.ID, others[0].ID)
	}
	return []*key{bound}, nil
}

func keyNamedByNonce(id *chap.Identity, offered []*key) *key {
	for _, k := range offered {
		if parsed, err := jwk.Parse(k.JWK); err == nil && parsed.Thumbprint() == id.Nonce {
			return k
		}
	}
	return nil
}

// statedIdentity is what a join's result says of its sender: no more than the rules rest on.
func (s *step) statedIdentity(offered []*key) *chap.Identity {
	if s.identity() == nil {
		return nil
	}
	id := *s.identity()
	id.Name = ""
	id.Groups = slices.DeleteFunc(slices.Clone(id.Groups), s.signIn().ignores)
	if keyNamedByNonce(&id, offered) == nil {
		id.Nonce = ""
	}
	return &id
}

// checkStepUp refuses a privileged call by someone whose authentication is too old or too weak.
func (s *step) checkStepUp() error {
	if !s.call.method.is(privileged) {
		return nil
	}
	return s.checkAuthentication(s.sender, s.pending.Arrived)
}

// CheckStepUp refuses a member who could not make a privileged call now, for want of a step-up.
func CheckStepUp(state State, head Head, uri string, now time.Time) error {
	r := &reader{state: state, ws: head.Workspace}
	refusal := r.checkAuthentication(r.member(uri), now)
	return cmp.Or(r.fault, refusal)
}

func (r *reader) checkAuthentication(m *member, now time.Time) error {
	if m == nil || !r.ws.advertises(identityOIDC.name) {
		return nil
	}
	if m.Type != typeHuman && m.Identity == nil {
		return nil
	}
	last, window := cmp.Or(m.Identity, &binding{}), r.ws.StepUpWindow
	age := now.Unix() - last.AuthTime
	stale := chap.Refuse(chap.CodeStepUp, "this needs a sign-in within the last %d seconds: sign in again", window)
	switch {
	case last.AuthTime == 0:
		return withData(stale, map[string]int64{"window_sec": window})
	case age > window:
		return withData(stale, map[string]int64{"window_sec": window, "age_sec": age})
	case r.ws.MinACR != "" && last.ACR != r.ws.MinACR:
		weak := chap.Refuse(chap.CodeStepUp, "this needs a sign-in with the acr %q: sign in again", r.ws.MinACR)
		return withData(weak, map[string]string{"required_acr": r.ws.MinACR, "acr": last.ACR})
	}
	return nil
}

// checkIdentityProfile refuses profiles that take on identity-oidc with no verifier, or drop it.
func (s *step) checkIdentityProfile(had bool) error {
	switch has := s.ws.advertises(identityOIDC.name); {
	case has && !had && !s.canVerify():
		return invalid("identity-oidc/1.0 needs rules version 2 and an OpenID provider: start chapd with --oidc-issuer")
	case had && !has:
		return forbidden("identity-oidc/1.0 cannot be dropped: keep it in profiles")
	}
	return nil
}
