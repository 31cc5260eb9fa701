package rules

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/rawjson"
)

const (
	kindGroup      = "group"
	kindMembership = "membership"

	maxGroups    = 1000
	maxGroupSize = 1000
	// maxGroupBytes bounds the members' names in all groups together, which every descriptor lists.
	maxGroupBytes = 4 << 20
)

// A group is a named set of participants, who need not have joined. One with no
// members has been deleted.
type group struct {
	// Size comes first, so that it can be read without the members.
	Size    int      `json:"size,omitzero"`
	URI     string   `json:"uri"`
	Seq     int64    `json:"seq"`
	Members []string `json:"members,omitempty"`
}

func (g *group) file() Record {
	record := Record{Key: Key{kindGroup, g.URI}, Created: g.Seq}
	if g.Size > 0 {
		record.State = kindGroup
	}
	return record
}

// A membership lists one participant's groups, so that the cost of judging a
// vote does not grow with their size.
type membership struct {
	URI    string   `json:"uri"`
	Seq    int64    `json:"seq"`
	Groups []string `json:"groups,omitempty"`
	// Covers holds the absent people for whom it stands in.
	Covers []string `json:"covers,omitempty"`
}

func (m *membership) file() Record { return Record{Key: Key{kindMembership, m.URI}, Created: m.Seq} }

func (r *reader) group(uri string) *group {
	return cmp.Or(load[group](r, kindGroup, uri), &group{URI: uri})
}

func (r *reader) groupExists(uri string) bool {
	data, err := r.state.Record(Key{kindGroup, uri})
	return r.check(err) && rawjson.Get(data, "size") != nil
}

func (r *reader) groupsOf(uri string) []string { return r.membership(uri).Groups }

func (r *reader) membership(uri string) *membership {
	if r.lastMembership == nil || r.lastMembership.URI != uri {
		r.lastMembership = cmp.Or(load[membership](r, kindMembership, uri), &membership{URI: uri})
	}
	return r.lastMembership
}

// editMembership returns a participant's membership, which is stored as the call leaves it.
func (s *step) editMembership(uri string) *membership {
	for _, item := range s.changed {
		if m, ok := item.(*membership); ok && m.URI == uri {
			return m
		}
	}
	m := *s.membership(uri)
	m.Seq = s.pending.Seq
	s.changed = append(s.changed, &m)
	return &m
}

// inScope reports whether a scope takes in a member. Under version 1 every scope takes in everyone.
func (r *reader) inScope(scope, uri string) bool {
	if !r.ws.v2() || !chap.IsGroup(scope) {
		return chap.IsScope(scope)
	}
	return slices.Contains(r.groupsOf(uri), scope)
}

// addresses reports whether a list of recipients asks a member to decide: by
// name or, if it is a person, through a scope.
func (r *reader) addresses(to []string, uri string) bool {
	if slices.Contains(to, uri) {
		return true
	}
	if r.ws.v2() && !chap.IsHuman(uri) {
		return false
	}
	return slices.ContainsFunc(to, func(scope string) bool { return r.inScope(scope, uri) })
}

// peopleIn returns the people whom a scope takes in, or the first of very many.
func (r *reader) peopleIn(scope string) []string {
	if !chap.IsGroup(scope) {
		return r.people(maxGroupSize)
	}
	return slices.DeleteFunc(r.group(scope).Members, func(uri string) bool { return !chap.IsHuman(uri) })
}

// checkScopes refuses a recipient that is a scope with nobody in it.
func (s *step) checkScopes(field string, to ...string) error {
	if !s.ws.v2() {
		return nil
	}
	for _, uri := range to {
		switch {
		case chap.IsGroup(uri) && !s.groupExists(uri):
			return invalid("%s: there is no %s in this workspace: an admin makes one with workspace.set_group",
				field, uri)
		case chap.IsScope(uri) && !chap.IsGroup(uri) && uri != "workspace:"+s.call.Workspace:
			return invalid("%s: %s is not this workspace, which is workspace:%s", field, uri, s.call.Workspace)
		}
	}
	return nil
}

// groupURI takes a group's name with or without its prefix.
func groupURI(name name) (string, error) {
	bare := strings.TrimPrefix(string(name), "group:")
	uri := "group:" + bare
	if bare == "" || len(uri) > maxName || strings.ContainsFunc(bare, unicode.IsControl) {
		return "", invalid("group must be a name such as finance, of at most %d bytes and with no control characters",
			maxName-len("group:"))
	}
	return uri, nil
}

type setGroupParams struct {
	Group   name     `json:"group"`
	Members []string `json:"members"`
	// LinkedFor is the person at whose sign-in the server changes a linked group.
	LinkedFor name `json:"linked_for"`
}

func setGroup(s *step, p *setGroupParams) (any, error) {
	if err := s.needAdmin("change a group"); err != nil {
		return nil, err
	}
	uri, err := groupURI(p.Group)
	switch {
	case err != nil:
		return nil, err
	case p.Members == nil:
		return nil, invalid("params.members must be a list of participants; an empty one deletes the group")
	case len(p.Members) > maxGroupSize:
		return nil, invalid("params.members has %d items; the limit is %d", len(p.Members), maxGroupSize)
	}
	for _, member := range p.Members {
		if err := chap.CheckParticipant(member); err != nil {
			return nil, err
		}
	}
	g := s.group(uri)
	if p.LinkedFor != "" {
		if err := s.checkLinkedChange(g, string(p.LinkedFor), p.Members); err != nil {
			return nil, err
		}
	}
	s.setMembers(g, union(nil, p.Members...))
	if s.ws.Groups > maxGroups {
		return nil, invalid("the workspace has %d groups, which is the limit", maxGroups)
	}
	if s.ws.GroupBytes > maxGroupBytes {
		return nil, invalid("the members' names in all groups would pass %d MiB, which is the limit", maxGroupBytes>>20)
	}
	return fields{"group": g.URI, "size": g.Size}, nil
}

// setMembers replaces a group's members, and the memberships of those who come or go.
func (s *step) setMembers(g *group, members []string) {
	for _, uri := range without(g.Members, members...) {
		s.editMembership(uri).Groups = without(s.groupsOf(uri), g.URI)
	}
	for _, uri := range without(members, g.Members...) {
		s.editMembership(uri).Groups = union(s.groupsOf(uri), g.URI)
	}
	s.resize(g, members)
}

// leaveGroups takes a participant out of every group.
func (s *step) leaveGroups(uri string) {
	for _, name := range s.groupsOf(uri) {
		g := s.group(name)
		s.resize(g, without(g.Members, uri))
	}
	s.editMembership(uri).Groups = nil
}

func (s *step) resize(g *group, members []string) {
	switch {
	case g.Size == 0 && len(members) > 0:
		g.Seq = s.pending.Seq
		s.ws.Groups++
	case g.Size > 0 && len(members) == 0:
		s.ws.Groups--
	}
	s.ws.GroupBytes += len(strings.Join(members, "")) - len(strings.Join(g.Members, ""))
	g.Size, g.Members = len(members), members
	s.save(g)
}
