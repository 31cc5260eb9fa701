package auth

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/store"
)

const (
	megabyte = 1_000_000
	day      = 24 * time.Hour

	// What a call stores beyond ordinaryWrite is paced, since it holds up the writes of others. A participant
	// may store paceBurst of that at once and paceRate a second after it, and a workspace twice as much.
	ordinaryWrite = 8 << 10
	paceRate      = 2 * megabyte
	paceBurst     = 64 * megabyte
)

// A Quota limits what participants store. It counts a call once that has been committed, and learns of
// other servers' calls only in [Quota.Sync], so a participant can pass a limit by a few seconds' worth.
type Quota struct {
	dailyMB int64
	paced   bool

	mu     sync.Mutex
	usages *simplelru.LRU[Holder, *usage]
}

type usage struct {
	day    time.Time
	stored int64
	// unsaved is the part of stored that the database has not been given.
	unsaved int64
	// paidUntil is when the pace will have caught up with what was stored.
	paidUntil time.Time
}

// NewQuota returns a quota under which an agent stores dailyMB megabytes a day, or any number if that is 0.
func NewQuota(dailyMB int64, paced bool) *Quota {
	usages, _ := simplelru.NewLRU[Holder, *usage](64<<10, nil) // it fails only for a size of 0
	return &Quota{dailyMB: dailyMB, paced: paced, usages: usages}
}

// Check returns a [*LimitError] if the holder may store nothing now.
func (q *Quota) Check(h Holder, now time.Time) error {
	if h.participant == "" {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	own, all := q.usageOf(h.workspace, h.participant, now), q.usageOf(h.workspace, "", now)
	// People must be able to decide, and to remove an agent, whatever the agents have used.
	isAgent := !chap.IsHuman(h.participant)
	const lead = paceBurst / paceRate * time.Second
	const pace = "one %s may store %d MB a second in large calls, after a burst of %d MB"
	switch {
	case isAgent && q.dailyMB > 0 && own.stored/megabyte >= q.dailyMB:
		return overLimit(own.day.Add(day).Sub(now),
			"an agent may store %d MB a day, from midnight UTC: the server's --daily-limit sets that", q.dailyMB)
	case own.paidUntil.Sub(now) > lead:
		return overLimit(own.paidUntil.Sub(now)-lead, pace, "participant", paceRate/megabyte, paceBurst/megabyte)
	case isAgent && all.paidUntil.Sub(now) > lead:
		return overLimit(all.paidUntil.Sub(now)-lead, pace, "workspace", 2*paceRate/megabyte, 2*paceBurst/megabyte)
	}
	return nil
}

// Count counts what one call stored, and paces that with what it scanned.
func (q *Quota) Count(h Holder, stored, scanned int, now time.Time) {
	if h.participant == "" {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	own := q.usageOf(h.workspace, h.participant, now)
	own.stored += int64(stored)
	own.unsaved += int64(stored)
	if bytes := stored + scanned; q.paced && bytes > ordinaryWrite {
		cost := time.Duration(bytes-ordinaryWrite) * time.Second / paceRate
		own.owe(cost, now)
		q.usageOf(h.workspace, "", now).owe(cost/2, now)
	}
}

func (u *usage) owe(cost time.Duration, now time.Time) {
	u.paidUntil = now.Add(max(u.paidUntil.Sub(now), 0) + cost)
}

// usageOf goes by participant, so that a second token brings no second quota.
func (q *Quota) usageOf(workspace, participant string, now time.Time) *usage {
	key := Holder{workspace: workspace, participant: participant}
	u, known := q.usages.Get(key)
	if !known {
		u = &usage{}
		q.usages.Add(key, u)
	}
	if today := now.Truncate(day); today.After(u.day) {
		u.day, u.stored, u.unsaved = today, 0, 0
	}
	return u
}

// Sync adds this server's counts to the database's, and learns which agents have reached the daily limit.
// After a failure the counts are not sent again, since they may have arrived.
func (q *Quota) Sync(ctx context.Context, db *store.Store, now time.Time) error {
	today := now.Truncate(day)
	addErr := db.AddUsages(ctx, today, q.takeUnsaved(today))
	atLimit, readErr := db.UsagesFrom(ctx, today, q.dailyMB)
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, total := range atLimit {
		if u := q.usageOf(total.Workspace, total.Participant, now); u.day.Equal(today) {
			u.stored = max(u.stored, total.Bytes)
		}
	}
	return errors.Join(addErr, readErr)
}

func (q *Quota) takeUnsaved(today time.Time) (unsaved []store.Usage) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, h := range q.usages.Keys() {
		if u, _ := q.usages.Peek(h); u.unsaved > 0 && u.day.Equal(today) && !chap.IsHuman(h.participant) {
			unsaved = append(unsaved, store.Usage{Workspace: h.workspace, Participant: h.participant, Bytes: u.unsaved})
			u.unsaved = 0
		}
	}
	return unsaved
}
