package notify

import (
	"cmp"
	"context"
	"slices"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
)

// A view reads a workspace through the rules for one piece of work. It keeps its first
// fault, after which what it gives means nothing: nothing may be stored or sent unless fault is nil.
type view struct {
	*store.CachedState
	workspace  string
	head       rules.Head
	publicURL  string
	descriptor *chap.Descriptor
	fault      error
}

func (n *Notifier) view(ctx context.Context, workspace string) (*view, error) {
	head, err := n.store.Head(ctx, workspace)
	state := n.store.CachedState(ctx, workspace)
	return &view{CachedState: state, workspace: workspace, head: head.Head, publicURL: n.publicURL}, err
}

func (v *view) note(err error) { v.fault = cmp.Or(v.fault, err) }

func (v *view) record(kind, id string) []byte {
	data, err := v.Record(rules.Key{Kind: kind, ID: id})
	v.note(err)
	return data
}

// round returns the round that was a task's latest just after entry seq.
func (v *view) round(taskID string, seq int64) *rules.Round {
	data := v.record(rules.KindTask, taskID)
	if data == nil {
		return &rules.Round{TaskID: taskID}
	}
	round, err := rules.ViewRound(v, &v.head.Workspace, data, seq)
	v.note(err)
	return round
}

// awaitedBy returns a test of whether a person's vote would help a round now.
func (v *view) awaitedBy(round *rules.Round) func(person string) bool {
	return func(person string) bool {
		awaited, err := round.Awaits(person)
		v.note(err)
		return awaited
	}
}

func (v *view) describe() *chap.Descriptor {
	if v.descriptor == nil {
		d, err := rules.ViewWorkspace(v, v.workspace, v.head)
		v.descriptor = d
		v.note(err)
	}
	return v.descriptor
}

// link returns the address in the desk of a task or, with none, of the inbox.
func (v *view) link(taskID string) string {
	inbox := v.publicURL + "/#/w/" + v.workspace
	if taskID == "" {
		return inbox
	}
	return inbox + "/tasks/" + taskID
}

// peopleIn returns the people whom a list of URIs and scopes takes in. It leaves out a name that is
// neither a member's nor in a group, since any agent can address any name.
func peopleIn(d *chap.Descriptor, list []string) []string {
	var people []string
	everyone := slices.Contains(list, "workspace:"+d.ID)
	listed := map[string]bool{}
	for _, uri := range list {
		listed[uri] = true
	}
	for _, member := range d.Members {
		if everyone || listed[member.URI] {
			people = append(people, member.URI)
		}
	}
	for _, group := range d.Groups {
		for _, uri := range group.Members {
			if listed[group.Group] || listed[uri] {
				people = append(people, uri)
			}
		}
	}
	slices.Sort(people)
	return slices.DeleteFunc(slices.Compact(people), func(uri string) bool { return !chap.IsHuman(uri) })
}
