package rpc_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/rpc/client"
)

func TestMembersArePaged(t *testing.T) {
	w := found(t, serve(t), "shop")
	everyone := []string{ann, bob, bot}
	capabilities := `"capabilities":{"text":"` + strings.Repeat("x", 15_000) + `"}`
	for i := range 80 {
		everyone = append(everyone, fmt.Sprint("agent:", i))
		w.call(everyone[len(everyone)-1], "participant.join", `"type":"agent"`, capabilities).accepted()
	}
	const late = "human:late"
	w.join(late)
	everyone = append(everyone, late)

	first := decode[chap.Descriptor](t, w.call("", "workspace.describe").accepted())
	if len(first.Members) >= len(everyone) || first.MembersNext == "" {
		t.Errorf("the descriptor has %d members, and the cursor %q", len(first.Members), first.MembersNext)
	}
	people, _ := pages[string](w, "members", "type=human&limit=2", "uri")
	sameList(t, "the people", people, []string{ann, bob, late})
	w.get("?member="+late, `"members":[{"uri":"human:late"`)
	w.get("?member=human:nobody", `"members":[]`)

	agent := w.server.Client(w.id, "agent:79")
	whole, err := agent.Describe(t.Context())
	check(t, err)
	var described []string
	for _, member := range whole.Members {
		described = append(described, member.URI)
	}
	sameList(t, "the client's members", described, everyone)
	id, err := agent.Submit(t.Context(), client.Draft{Content: "text", Rule: "all_approve"})
	check(t, err)
	sameList(t, "the reviewers", w.task(id).Review.RequestedTo, people)
}

func TestDescriptorListsOnlyTheOldestInvitations(t *testing.T) {
	const listed = 10_000
	operator := serve(t, "--auth", "token", "--rate-limit", "0").Client("shop", "")
	check(t, operator.Write(t.Context(), "workspace.create", nil, nil))
	operator.As = chap.Operator
	conn, err := operator.Dial(t.Context())
	check(t, err)
	defer conn.Close()
	invite := func(uri string) error {
		return conn.Call(t.Context(), "workspace.invite", map[string]any{"uri": uri, "type": "human"}, nil)
	}
	var count atomic.Int64
	inParallel(t, 100, listed/100, func() error { return invite(fmt.Sprint("human:", count.Add(1))) })
	check(t, invite(ann))

	descriptor, err := operator.Describe(t.Context())
	check(t, err)
	same(t, "the invitations listed", len(descriptor.Invitations), listed)
	_, err = operator.CreateLink(t.Context(), client.Link{Participant: ann})
	check(t, err)
}
