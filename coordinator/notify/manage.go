package notify

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/log"
)

// maxFailedListed bounds the notices in a status.
const maxFailedListed = 1000

// filter selects notices in one workspace or, with none, in all.
func (n *Notifier) filter(workspace string, which chap.NoticeSelection) (store.NoticeFilter, error) {
	f := store.NoticeFilter{Workspace: workspace, ID: which.ID, Destinations: []string{}}
	for _, d := range n.destinations {
		if (workspace == "" || d.serves(workspace)) && (which.Destination == "" || which.Destination == d.name) {
			f.Destinations = append(f.Destinations, d.id)
		}
	}
	switch {
	case which.Destination != "" && len(f.Destinations) == 0:
		return f, errs.New(errs.NotFound, "there is no destination %.100q", which.Destination)
	case strings.Trim(which.ID, "0123456789abcdef") != "":
		return f, errs.New(errs.Invalid, "%.100q is not a notice's id", which.ID)
	}
	return f, nil
}

// Status tells what waits and what is set aside, in one workspace or, with none, in all.
func (n *Notifier) Status(ctx context.Context, workspace string) (status chap.NoticeStatus, _ error) {
	f, err := n.filter(workspace, chap.NoticeSelection{})
	if err != nil {
		return status, err
	}
	backlogs, err := n.store.Backlogs(ctx, f, n.now())
	if err != nil {
		return status, err
	}
	for _, id := range f.Destinations {
		b := backlogs[id]
		name := n.destination(id).name
		shown := chap.DestinationView{Name: name, Waiting: b.Waiting, SetAside: b.SetAside, Gone: b.Gone}
		if b.Oldest != nil {
			shown.Oldest, shown.Error = log.FormatTime(b.Oldest.Truncate(time.Millisecond)), b.Error
		}
		status.Destinations = append(status.Destinations, shown)
	}
	failed, err := n.store.FailedNotices(ctx, f, maxFailedListed)
	for _, notice := range failed {
		notice.Destination = n.destination(notice.Destination).name
		status.SetAside = append(status.SetAside, notice)
	}
	return status, err
}

// Resume ends the pause of each selected destination that asked for one, or said that it was gone.
func (n *Notifier) Resume(ctx context.Context, workspace string, which chap.NoticeSelection) error {
	f, err := n.filter(workspace, which)
	if err != nil || which.ID != "" {
		return err
	}
	return n.store.ResumeDestinations(ctx, f.Destinations)
}

// Resend queues notices that are set aside, and counts them.
func (n *Notifier) Resend(ctx context.Context, workspace string, which chap.NoticeSelection) (int, error) {
	f, err := n.filter(workspace, which)
	if err != nil {
		return 0, err
	}
	return n.store.ResendNotices(ctx, f)
}

// Discard gives up notices that are set aside, and counts them.
func (n *Notifier) Discard(ctx context.Context, workspace string, which chap.NoticeSelection) (int, error) {
	f, err := n.filter(workspace, which)
	if err != nil {
		return 0, err
	}
	return n.store.DiscardNotices(ctx, f)
}

// person returns a view of a workspace that has the person as a member or in a group.
func (n *Notifier) person(ctx context.Context, workspace, person string) (*view, error) {
	v, err := n.view(ctx, workspace)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(peopleIn(v.describe(), []string{person}), person) {
		v.note(errs.New(errs.NotFound, "%.300q is not a person of workspace %q", person, workspace))
	}
	return v, v.fault
}

// Choices returns what a person gets by email.
func (n *Notifier) Choices(ctx context.Context, workspace, person string) (choices chap.NoticeChoices, _ error) {
	v, err := n.person(ctx, workspace, person)
	if err != nil {
		return choices, err
	}
	email := n.config.Email
	if email != nil && n.destination("email").serves(workspace) && len(email.recipients(v, []string{person})) > 0 {
		choices.Email = email.address(person)
	}
	muted, err := n.store.Muted(ctx, workspace, person)
	choices.Notices = map[string]bool{}
	for _, noticeType := range noticeTypes {
		choices.Notices[noticeType] = !slices.Contains(muted, noticeType)
	}
	return choices, err
}

// Choose replaces a person's choices. A type that is left out is on.
func (n *Notifier) Choose(ctx context.Context, workspace, person string, wanted map[string]bool) error {
	var muted []string
	for noticeType, on := range wanted {
		if !slices.Contains(noticeTypes, noticeType) {
			return errs.New(errs.Invalid, "notices: %.100q is not one of %s",
				noticeType, strings.Join(noticeTypes, ", "))
		}
		if !on {
			muted = append(muted, noticeType)
		}
	}
	if _, err := n.person(ctx, workspace, person); err != nil {
		return err
	}
	return n.store.SetMuted(ctx, workspace, person, muted)
}
