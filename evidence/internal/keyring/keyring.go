// Package keyring works out from a log's accepted entries which calls needed a
// signature under security-signed/1.0, and which keys were in force for them.
//
// The rules keep a history of keys too, which cannot serve here. It exists only in
// a replay of a whole log of chapd's, and the verifiers also read the logs of other
// coordinators, and the few entries of a bundle.
package keyring

import (
	"cmp"
	"crypto/ed25519"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/jwk"
)

// A Ring is the history of one workspace's keys. It checks no signature by
// itself: its keys are as good as the entries that it was given. The zero Ring
// is empty and ready.
type Ring struct {
	// signed is on while the workspace requires signatures, and agentsExempt while only people need give them.
	signed, agentsExempt setting
	erasable             setting
	participants         map[string]*participant
}

// A setting lists the entries that turned it on, then off, and so on.
type setting []int64

func (s *setting) set(seq int64, on bool) {
	if on != s.at(math.MaxInt64) {
		*s = append(*s, seq)
	}
}

// at reports whether the setting was on when an entry arrived.
func (s *setting) at(seq int64) bool {
	before, _ := slices.BinarySearch(*s, seq)
	return before%2 == 1
}

type participant struct {
	member bool
	// credential marks one who joined with a token, which can bind a key that the log does not show.
	credential bool
	pinned     []jsontext.Value
	keys       map[string][]*key // by kid, which can be used again after leaving
}

// A key is in force for the entries with since < seq ≤ until.
type key struct {
	jwk.Key
	passkey      *log.Passkey // or nil
	since, until int64
}

// Add takes the next entry.
func (r *Ring) Add(e log.Entry) {
	if e.Refused() {
		return
	}
	switch e.Method() {
	case "workspace.create":
		if e.Seq == 0 { // no later one can have been accepted, and it needs no signature
			r.configure(e)
			r.setProfiles(e)
		}
	case "workspace.configure":
		r.configure(e)
	case "workspace.remove_member":
		p := r.participant(e.StringParam("uri"))
		p.leave(e.Seq)
		p.pinned = nil
	case "workspace.set_profiles":
		r.setProfiles(e)
	case "workspace.invite":
		if p := r.participant(e.StringParam("uri")); p.member {
			p.register(e.Seq, keysIn(e)...)
		} else {
			p.pinned = keysIn(e)
		}
	case "participant.join":
		r.participant(e.From()).join(e)
	case "participant.leave":
		r.participant(e.From()).leave(e.Seq)
	case "participant.rotate_key":
		p := r.participant(e.From())
		p.retire(e.Seq, e.StringParam("old_kid"))
		p.register(e.Seq, e.Param("new_jwk"))
	case "participant.add_key":
		r.participant(e.From()).register(e.Seq, e.Param("jwk"))
	case "participant.revoke_key":
		r.participant(e.StringParam("target_uri")).retire(e.Seq, e.StringParam("kid"))
	}
}

func (r *Ring) setProfiles(e log.Entry) {
	var profiles []string
	_ = json.Unmarshal(e.Param("profiles"), &profiles) // anything else names no profile
	signed := slices.ContainsFunc(profiles, func(id string) bool { return strings.HasPrefix(id, "security-signed/") })
	r.signed.set(e.Seq, signed)
}

func (r *Ring) configure(e log.Entry) {
	if policy := e.StringParam("signature_policy"); policy != "" {
		r.agentsExempt.set(e.Seq, policy == "humans")
	}
	// Only chapd's rules seal content, and only their replay can show that it was rightly erased.
	if string(e.Param("erasable")) == "true" && e.Result != nil {
		r.erasable.set(e.Seq, true)
	}
}

// IsErased reports whether an entry's content was sealed, and is not there.
func (r *Ring) IsErased(e log.Entry) bool {
	return r.erasable.at(e.Seq) && e.LacksOpening() && (&rules.Workspace{Erasable: true}).IsErased(e)
}

func (r *Ring) participant(uri string) *participant {
	if r.participants == nil {
		r.participants = map[string]*participant{}
	}
	if r.participants[uri] == nil {
		r.participants[uri] = &participant{keys: map[string][]*key{}}
	}
	return r.participants[uri]
}

func keysIn(e log.Entry) []jsontext.Value { return rawjson.Items(rawjson.Get(e.Param("jwks"), "keys")) }

func (p *participant) join(e log.Entry) {
	if e.StringParam("oidc_token") != "" || e.StringParam("vc_presentation") != "" {
		p.credential = true
	}
	if p.member {
		return // a join is unsigned, so a second one changes no keys
	}
	if len(p.pinned) == 0 {
		p.pinned = keysIn(e)
	}
	p.register(e.Seq, p.pinned...)
	p.member, p.pinned = true, nil
}

func (p *participant) leave(seq int64) {
	p.member = false
	for id := range p.keys {
		p.retire(seq, id)
	}
}

func (p *participant) register(seq int64, jwks ...jsontext.Value) {
	for _, raw := range jwks {
		if id := rawjson.String(rawjson.Get(raw, "kid")); id != "" {
			parsed, _ := jwk.Parse(raw) // a key that cannot be read verifies nothing
			parsed.ID = id
			p.keys[id] = append(p.keys[id], &key{parsed, log.ParsePasskey(raw), seq, math.MaxInt64})
		}
	}
}

func (p *participant) retire(seq int64, id string) {
	for _, k := range p.keys[id] {
		k.until = min(k.until, seq)
	}
}

// ErrErased is the error for a sig that names a key in force, over content that is gone.
var ErrErased = errors.New("the content that was signed has been erased")

// A Signer is what a ring knows of one entry's signature.
type Signer struct {
	// Required says that the coordinator had to verify a signature on this call.
	Required bool
	// Key is the sender's key in force that the sig names. It is zero if there is none.
	Key jwk.Key

	signature log.Signature
	passkey   *log.Passkey
	flaw      error
}

// Signer looks up an entry, accepted or refused, as things stood when it arrived.
// The ring must have had the log at least up to that entry.
func (r *Ring) Signer(e log.Entry) Signer {
	var s Signer
	s.flaw = log.ErrUnsigned
	if rawjson.Get(e.Envelope(), "sig") != nil {
		s.signature, s.flaw = log.ParseSignature(e.Open(e.Envelope()))
	}
	signed := r.signed.at(e.Seq)
	if !signed && !s.Signed() {
		return s
	}
	from, at := e.From(), e.Seq
	switch e.Method() {
	case "participant.join":
		at++ // it may be signed by a key that it brings
	case "workspace.create", "notify.message": // the coordinator itself sends the latter
	default:
		s.Required = signed && (s.Signed() || !r.agentsExempt.at(e.Seq) || !strings.HasPrefix(from, "agent:"))
	}
	if s.flaw != nil {
		return s
	}
	k, err := cmp.Or(r.participants[from], &participant{}).find(s.signature.KeyID, at)
	s.Key, s.passkey, s.flaw = k.Key, k.passkey, err
	if err == nil && r.IsErased(e) {
		s.flaw = ErrErased
	}
	return s
}

func (p *participant) find(id string, seq int64) (key, error) {
	err := fmt.Errorf("the sender held no key with the kid %q", id)
	if p.credential {
		err = fmt.Errorf("the log does not show key %q, and reading one from a credential is an %w",
			id, errors.ErrUnsupported)
	}
	for _, k := range p.keys[id] {
		if k.since < seq && seq <= k.until {
			return *k, nil
		} else if k.since < seq {
			err = fmt.Errorf("key %q went out of force at seq %d", id, k.until)
		}
	}
	return key{}, err
}

// Signed reports whether the entry has a sig, good or bad.
func (s Signer) Signed() bool { return !errors.Is(s.flaw, log.ErrUnsigned) }

// Verify returns nil if the entry is signed by Key. The error is
// [log.ErrUnsigned] if it has no sig, and wraps [errors.ErrUnsupported] if the
// sig may be good but cannot be checked. Any goroutine may call it.
func (s Signer) Verify() error {
	if s.flaw != nil {
		return s.flaw
	}
	public, _ := s.Key.Public.(ed25519.PublicKey)
	if !s.signature.Verify(public) && !s.signature.VerifyPasskey(s.passkey) {
		return fmt.Errorf("sig is not a signature of this call by key %q", s.Key.ID)
	}
	return nil
}
