package notify

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/internal/follow"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/log"
)

const (
	// turnNotices ends a workspace's turn early.
	turnNotices = 10_000
	// When a workspace's people change, its oldest open rounds are looked at again. These keep that
	// within one transaction: beyond the second, only admins are told.
	maxRechecked      = 10_000
	maxRecheckNotices = 100_000
)

// follow makes notices until no log is far ahead.
func (n *Notifier) follow(ctx context.Context) error {
	behind := func(ctx context.Context) ([]store.Cursor, error) { return n.store.Cursors(ctx, n.ids) }
	return follow.Logs(ctx, n.store, behind, n.advance)
}

// advance takes one turn at a log, and returns where it stopped. Servers may race at this: one of them commits.
func (n *Notifier) advance(ctx context.Context, c store.Cursor) (int64, error) {
	defer n.wakeSender()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	v, err := n.view(ctx, c.Workspace)
	if err != nil {
		return 0, err
	}
	t := &turn{view: v, now: n.now(), remindAfter: n.config.RemindAfter, ended: map[string]int64{}}
	for _, id := range c.Destinations {
		switch d := n.destination(id); {
		case !d.serves(c.Workspace) || v.head.Workspace.Imported:
		case d.webhook != nil:
			t.webhooks = append(t.webhooks, d)
		default:
			t.channels = append(t.channels, d)
		}
	}
	if len(t.webhooks)+len(t.channels) == 0 {
		return c.Size, n.store.Advance(ctx, c, c.Size, nil, nil)
	}
	entries, next, err := follow.Read(ctx, n.store, c)
	if err != nil {
		return 0, err
	}
	var taskIDs []string
	for _, e := range entries {
		taskIDs = append(taskIDs, taskOf(e))
	}
	t.note(t.KeepTasks(taskIDs))
	peopleChanged := false
	for _, e := range entries {
		if t.read(e); t.fault != nil {
			return 0, fmt.Errorf("entry %d: %w", e.Seq, t.fault)
		}
		peopleChanged = peopleChanged || changesPeople(e)
		if len(t.notices) >= turnNotices {
			next = e.Seq + 1
			break
		}
	}
	if peopleChanged && len(t.channels) > 0 {
		t.recheckOpenRounds()
	}
	if t.fault != nil {
		return 0, t.fault
	}
	return next, n.store.Advance(ctx, c, next, t.ended, t.notices)
}

// changesPeople reports whether an entry can change whom any open round waits for.
func changesPeople(e log.Entry) bool {
	switch actionOf(e) {
	case "workspace.set_group", "workspace.set_role", "workspace.remove_member", "participant.set_away",
		chap.NoticeAbsenceEnded, chap.NoticeLogRecovered:
		return true
	case "participant.join", "participant.leave":
		return chap.IsHuman(e.From())
	}
	return false
}

// A turn gathers the notices of some entries of one workspace.
type turn struct {
	*view
	now                time.Time
	remindAfter        time.Duration
	webhooks, channels []*destination

	notices []store.Notice
	// ended holds, for a task, a seq before which none of its rounds is open.
	ended map[string]int64
}

func (t *turn) read(e log.Entry) {
	taskID := taskOf(e)
	if taskID == "" {
		return
	}
	round := t.round(taskID, e.Seq)
	if ev := t.eventOf(e, round); ev != nil {
		t.tellWebhooks(e, ev)
		t.tellPeople(e, ev, round)
	}
	t.tellOfOpenRound(round, e.Arrived)
}

func (t *turn) tellWebhooks(e log.Entry, ev *event) {
	body, err := json.Marshal(ev)
	t.note(err)
	for _, d := range t.webhooks {
		if len(d.webhook.Events) == 0 || slices.Contains(d.webhook.Events, ev.Event) {
			t.add(d, "", store.Notice{TaskID: ev.TaskID, Seq: e.Seq, Type: ev.Event, Due: e.Arrived, Body: body})
		}
	}
}

func (t *turn) add(d *destination, recipient string, n store.Notice) {
	id := log.Digest(fmt.Appendf(nil, "%q %q %q %d %s %q", t.workspace, d.id, n.TaskID, n.Seq, n.Type, recipient))
	n.ID, n.Destination, n.Recipient = hex.EncodeToString(id[:12]), d.id, recipient
	t.notices = append(t.notices, n)
}

func (t *turn) recheckOpenRounds() {
	tasks, err := t.List(rules.KindTask, []string{chap.StateReviewRequested}, maxRechecked)
	t.note(err)
	for _, task := range tasks {
		round, err := rules.ViewRound(t.view, &t.head.Workspace, task.Data, task.Queued)
		if t.note(err); t.fault != nil {
			return
		}
		t.tellOfOpenRound(round, t.now)
	}
}
