package rules

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/log"
)

const (
	kindSignIn      = "sign-in"
	kindSignInIndex = "sign-in-index"
)

var signInKey = Key{kindSignIn, "settings"}

// signInSettings is the record of workspace.set_sign_in.
type signInSettings struct {
	chap.SignInSettings
	Seq int64 `json:"seq"`
}

func (c *signInSettings) file() Record { return Record{Key: signInKey, Created: c.Seq} }

func (r *reader) signIn() *signInSettings {
	if !r.ws.HasSignIn {
		return &signInSettings{}
	}
	return cmp.Or(load[signInSettings](r, signInKey.Kind, signInKey.ID), &signInSettings{})
}

func domainOf(id *chap.Identity) string { return id.Email[strings.LastIndex(id.Email, "@")+1:] }

func (c *signInSettings) admits(id *chap.Identity) bool {
	listed := func(group string) bool { return slices.Contains(c.ProviderGroups, group) }
	return slices.Contains(c.Domains, domainOf(id)) || slices.ContainsFunc(id.Groups, listed)
}

func (c *signInSettings) ignores(providerGroup string) bool {
	linked := slices.Collect(maps.Values(c.LinkedGroups))
	return !slices.Contains(c.ProviderGroups, providerGroup) && !slices.Contains(linked, providerGroup)
}

// standingInvitation stands for an invitation where the settings admit someone who has signed in.
func (r *reader) standingInvitation(id *chap.Identity, uri string) *invitation {
	if id == nil || id.Via != chap.ViaSession || r.barred(uri) || r.wasRemoved(id) || !r.signIn().admits(id) {
		return nil
	}
	return &invitation{URI: uri, Role: "participant", standing: true}
}

// wasRemoved follows the subject, so that a new address is no way back in.
func (r *reader) wasRemoved(id *chap.Identity) bool {
	bound := r.indexed(subjectKey(id.Issuer, id.Subject))
	removed, _ := r.removal(bound.URI)
	return removed > bound.Seq
}

func (r *reader) stillAdmits(m *member, id *chap.Identity) bool {
	return m.Identity == nil || !m.Identity.Conditional || r.signIn().admits(id)
}

var errClosedByRecovery = forbidden("the log was recovered, so signing in waits for an admin: see chapd member admit")

// closedByRecovery reports whether a membership or an invitation that dates from seq admits no sign-in.
// A recovery may have undone removals, so what is older counts again only once an admin has renewed the settings.
func (r *reader) closedByRecovery(seq int64) bool {
	return max(seq, r.signIn().Seq) < r.ws.RecoveredSeq
}

// An indexEntry leads from a subject, a domain or a provider's group to this workspace, and
// from a subject to its URI. It is never deleted, so what it leads to must be checked.
type indexEntry struct {
	key Key
	URI string `json:"uri,omitzero"`
	Seq int64  `json:"seq"`
}

func (e *indexEntry) file() Record { return Record{Key: e.key, Created: e.Seq} }

func indexKey(what, name string) Key {
	return Key{kindSignInIndex, log.Digest([]byte(what + "\n" + name)).String()}
}

// subjectKey takes no issuer for a subject that is only invited.
func subjectKey(issuer, subject string) Key { return indexKey("subject "+issuer, subject) }

func (s *step) index(key Key, uri string) { s.save(&indexEntry{key, uri, s.pending.Seq}) }

func (r *reader) indexed(key Key) *indexEntry {
	return cmp.Or(load[indexEntry](r, key.Kind, key.ID), &indexEntry{})
}

// memberBoundTo returns a member, which may have left, or nil.
func (r *reader) memberBoundTo(id *chap.Identity) *member {
	if m := load[member](r, KindMember, r.indexed(subjectKey(id.Issuer, id.Subject)).URI); m.boundTo(id) {
		return m
	}
	return nil
}

type setSignInParams struct {
	Domains        names           `json:"domains"`
	ProviderGroups names           `json:"provider_groups"`
	LinkedGroups   map[string]name `json:"linked_groups"`
}

var domainName = regexp.MustCompile(`^[a-z0-9-]+(\.[a-z0-9-]+)*$`)

func setSignIn(s *step, p *setSignInParams) (any, error) {
	if err := s.needAdmin("change who may sign in"); err != nil {
		return nil, err
	}
	links, err := linksOf(p.LinkedGroups)
	if err != nil {
		return nil, err
	}
	c := &signInSettings{Seq: s.pending.Seq}
	c.ProviderGroups, c.LinkedGroups = union(nil, p.ProviderGroups...), links
	for _, domain := range p.Domains {
		if !domainName.MatchString(strings.ToLower(domain)) {
			return nil, invalid("domains: %q is not a domain such as example.org; name each subdomain too", domain)
		}
		c.Domains = union(c.Domains, strings.ToLower(domain))
	}
	if err := s.checkLinks(c); err != nil {
		return nil, err
	}
	for _, domain := range c.Domains {
		s.index(indexKey("domain", domain), "")
	}
	for _, group := range c.ProviderGroups {
		s.index(indexKey("group", group), "")
	}
	s.ws.HasSignIn = true
	s.save(c)
	return fields{"configured": true}, nil
}

func linksOf(given map[string]name) (map[string]string, error) {
	if len(given) > maxList {
		return nil, invalid("linked_groups has %d items; the limit is %d", len(given), maxList)
	}
	links := map[string]string{}
	for _, group := range slices.Sorted(maps.Keys(given)) {
		uri, err := groupURI(name(group))
		if err != nil {
			return nil, err
		}
		if given[group] == "" || links[uri] != "" {
			return nil, invalid("linked_groups must name one of the provider's groups for %s", uri)
		}
		links[uri] = string(given[group])
	}
	return links, nil
}

// checkLinks keeps the server from changing the groups of a workspace that trusts only signatures.
func (s *step) checkLinks(c *signInSettings) error {
	if len(c.LinkedGroups) > 0 && s.ws.advertises(securitySigned.name) {
		return invalid("a workspace that requires signatures cannot have linked_groups: only its admins change groups")
	}
	return nil
}

// checkLinkedChange holds the server's change of a linked group to one person. So of
// two changes that were made from the same list, the second is refused and made again.
func (s *step) checkLinkedChange(g *group, uri string, members []string) error {
	switch {
	case !s.fromOperator() || s.signIn().LinkedGroups[g.URI] == "":
		return invalid("linked_for is for the server's own changes to a linked group")
	case !slices.Equal(without(g.Members, uri), without(members, uri)) || s.member(uri) == nil:
		return chap.Refuse(chap.CodeReviewConflict, "%s or %s has changed meanwhile", g.URI, uri)
	}
	return nil
}

// SignInKeys returns records of which a workspace holds at least one if it may admit an identity.
func SignInKeys(id *chap.Identity) []Key {
	keys := []Key{
		subjectKey(id.Issuer, id.Subject), subjectKey("", id.Subject), indexKey("domain", domainOf(id)),
		{kindInvitation, "human:" + id.Email}, {kindInvitation, id.Participant},
	}
	for _, group := range id.Groups {
		keys = append(keys, indexKey("group", group))
	}
	return keys
}

// A Standing is where someone who has signed in stands in a workspace.
type Standing struct {
	// URI is their name there, or "" if they could have none.
	URI string
	// Bound is set if they are that member already, and Admitted if a join would be accepted.
	Bound, Admitted bool
	// NeedsKey is set if their join must bring a key. NeedsLink is set if the
	// name is that of a member whom nothing binds.
	NeedsKey, NeedsLink bool
}

// StandingOf foretells a join, and decides nothing: the join does.
func StandingOf(state State, head Head, id *chap.Identity) (Standing, error) {
	r := &reader{state: state, ws: head.Workspace}
	standing := Standing{URI: r.nameOf(id)}
	uri := standing.URI
	switch m := r.member(uri); {
	case !chap.IsHuman(uri) || chap.CheckParticipant(uri) != nil:
		standing.URI = ""
	case m == nil:
		invited := cmp.Or(r.invitation(uri), r.standingInvitation(id, uri))
		standing.Admitted = invited != nil && r.namesNewcomer(id, uri, invited) && !r.closedByRecovery(invited.Seq)
		standing.NeedsKey = standing.Admitted && r.ws.mustSign(typeHuman) && len(invited.Keys) == 0
	case m.Identity == nil:
		standing.Admitted = id.Participant == uri && !r.closedByRecovery(m.Seq)
		standing.NeedsLink = !standing.Admitted
	case m.boundTo(id):
		standing.Bound, standing.Admitted = true, r.stillAdmits(m, id) && !r.closedByRecovery(m.Seq)
	}
	return standing, r.fault
}

func (r *reader) nameOf(id *chap.Identity) string {
	bound := r.memberBoundTo(id)
	invited := r.invitation(r.indexed(subjectKey("", id.Subject)).URI)
	switch {
	case bound != nil && !bound.Left:
		return bound.URI
	case invited != nil && invited.Subject == id.Subject:
		return invited.URI
	case bound != nil:
		return bound.URI
	}
	return cmp.Or(id.Participant, "human:"+id.Email)
}

// IsBound reports whether a URI is that of a member who is bound to an identity.
func IsBound(state State, uri string, id *chap.Identity) (bool, error) {
	r := &reader{state: state}
	bound := r.member(uri).boundTo(id)
	return bound, r.fault
}

// FollowGroups returns the calls that take a member out of the linked groups whose
// provider's groups they are not in and, with mayAdd, put them in the others.
func FollowGroups(state State, head Head, workspace, uri string, providerGroups []string, mayAdd bool) ([]*Call, error) {
	r := &reader{state: state, ws: head.Workspace}
	links := r.signIn().LinkedGroups
	var calls []*Call
	for _, group := range slices.Sorted(maps.Keys(links)) {
		belongs := slices.Contains(providerGroups, links[group])
		if belongs == slices.Contains(r.groupsOf(uri), group) || belongs && !mayAdd {
			continue
		}
		members := without(r.group(group).Members, uri)
		if belongs {
			members = append(members, uri)
		}
		call, err := NewCall("", "workspace.set_group", map[string]any{
			"workspace": workspace, "from": chap.Operator, "group": group, "members": members, "linked_for": uri,
		})
		if err != nil {
			return nil, err
		}
		calls = append(calls, call)
	}
	return calls, r.fault
}
