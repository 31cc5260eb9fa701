package query

import (
	"context"
	"math"

	"github.com/go-json-experiment/json"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
)

// Describe returns a workspace's descriptor, with as many members as fit in a page.
func (r *Reader) Describe(ctx context.Context, workspace string) (*chap.Descriptor, error) {
	descriptor, err := r.settings(ctx, workspace)
	if err != nil {
		return nil, err
	}
	page, err := r.Members(ctx, workspace, "", Paging{Limit: math.MaxInt})
	if err != nil {
		return nil, err
	}
	if page.Next != nil {
		descriptor.MembersNext = page.Next.String()
	}
	descriptor.Members = make([]chap.MemberView, len(page.Items))
	for i, item := range page.Items {
		if err := json.Unmarshal(item, &descriptor.Members[i]); err != nil {
			return nil, err
		}
	}
	return descriptor, nil
}

// DescribeFor returns a workspace's descriptor, with no member but the given one, if it is one.
func (r *Reader) DescribeFor(ctx context.Context, workspace, uri string) (*chap.Descriptor, error) {
	descriptor, err := r.settings(ctx, workspace)
	if err != nil {
		return nil, err
	}
	state := r.store.State(ctx, workspace)
	data, err := state.Record(rules.Key{Kind: rules.KindMember, ID: uri})
	if data == nil {
		return descriptor, err
	}
	member, err := rules.ViewMember(state, nil, data)
	if member != nil {
		descriptor.Members = []chap.MemberView{*member}
	}
	return descriptor, err
}

// Members lists the members of one type, or of all, in the order in which they joined.
func (r *Reader) Members(ctx context.Context, workspace, ofType string, paging Paging) (*Page, error) {
	from := store.List{Kind: rules.KindMember, Order: store.ByState, States: rules.MemberTypes()}
	if ofType != "" {
		from.States = []string{ofType}
	}
	return list(ctx, r, workspace, r.listed(ctx, workspace, from, paging), paging, rules.ViewMember)
}
