package coordinator

// This file is the way of a write, from top to bottom:
//
//  1. Submit puts the call in the queue of its workspace's lane.
//  2. The lane takes all the calls that wait, as one batch.
//  3. It starts from the heads that it remembers, or locks the stored ones.
//  4. It runs the rules on each call in turn.
//  5. It commits heads, entries and records in one transaction.
//  6. It remembers what it wrote, and answers.

import (
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/sourcegraph/jsonrpc2"

	"github.com/chapd/chapd/coordinator/notary"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
)

// A Job is a call on its way through a lane.
type Job struct {
	config *Config
	notary *notary.Notary

	call   *rules.Call
	needs  []rules.Key
	queued time.Time
	// alone keeps the job out of others' batches, once it has been in one that PostgreSQL refused.
	alone bool
	// recovers marks the call that accepts a loss.
	recovers bool

	// The answer is provisional until done is closed.
	result     []byte
	reference  *log.Reference
	err        error
	endsTokens bool
	stored     int
	scanned    int
	done       chan struct{}
}

// Write runs a call that is not a read, and returns its result once that is
// committed. It takes no context, because a caller that leaves must not decide
// the fate of a batch. The error is a [*jsonrpc2.Error] or [errs.Overloaded].
func (c *Coordinator) Write(call *rules.Call) ([]byte, error) { return c.Submit(call).Wait() }

// Submit is the first half of [Coordinator.Write], and [Job.Wait] the second. Calls on one workspace take effect
// in the order in which they were submitted. A crash while a call is queued leaves nothing of it.
func (c *Coordinator) Submit(call *rules.Call) *Job {
	j := &Job{call: call}
	if err := c.store.CheckSpace(); err != nil && !mayUseReserve(call) {
		j.done = make(chan struct{})
		j.fail(err)
		return j
	}
	if call.Signed() {
		c.signers.precheck(call)
	}
	return c.submit(j)
}

// essential holds the methods that decide, stop, revoke or erase.
var essential = map[string]bool{
	"abstain.declare": true, "approval.claim": true, "approval.report": true,
	"whisper.answer": true, "deliberate.vote": true, "deliberate.close": true,
	"control.pause": true, "control.cancel": true, "audit.redact": true,
	"participant.leave": true, "participant.revoke_key": true, "participant.rotate_key": true,
	"workspace.remove_member": true, "workspace.set_group": true, "workspace.set_role": true,
}

// mayUseReserve reports whether a call is taken even when the disk is nearly full, as the server's own calls are.
func mayUseReserve(call *rules.Call) bool {
	const small = 16 << 10 // so that an agent cannot fill the reserve with a few reasons for cancelling
	return strings.HasPrefix(call.Method, "decide.") || (essential[call.Method] && len(call.Envelope) <= small)
}

func (c *Coordinator) submit(j *Job) *Job {
	j.config, j.notary = &c.config, c.notary
	j.needs, j.queued, j.done = j.call.Needs(), c.config.Now(), make(chan struct{})
	lanes := c.lanes[c.store.ShardOf(j.call.Workspace)]
	lane := lanes[maphash.String(c.seed, j.call.Workspace)%uint64(len(lanes))]
	if !lane.queue.add(j) {
		j.fail(errs.Overloaded)
	}
	return j
}

// A batch is one attempt to commit some jobs in one transaction.
type batch struct {
	lane       *lane
	tx         *store.Tx
	jobs       []*Job
	workspaces map[string]*pending
	// now is when its calls arrive.
	now time.Time
	// locked is set once the batch holds its head rows.
	locked bool
	// fault is the first error from the database while the rules ran.
	fault error
	// blocked jobs are those of workspaces that somebody else holds; postponed ones did not fit.
	applied, blocked, postponed []*Job
}

// run commits the lane's jobs, a batch at a time, until its queue is closed.
func (l *lane) run() {
	defer l.writer.Close()
	for jobs := l.queue.take(); jobs != nil; jobs = l.queue.take() {
		b := &batch{lane: l, jobs: jobs, workspaces: map[string]*pending{}}
		for _, j := range jobs {
			if id := j.call.Workspace; b.workspaces[id] == nil {
				b.workspaces[id] = &pending{batch: b, id: id}
			}
		}
		// A crash before Append returns leaves all of the batch or none of it, and nobody answered.
		// A caller who sends its idempotency_key again then gets the one result.
		if err := l.writer.Append(b.build); err != nil {
			b.retryOrFail(err)
		} else {
			b.finish()
		}
	}
}

// build makes the batch's change. It writes nothing, so a crash here leaves
// only locks, which PostgreSQL frees when the connection ends.
//
// While no other server writes to the lane's workspaces, it runs the rules on what the lane remembers, and
// the commit checks that no head has moved: one round trip. Otherwise it locks the heads first, which takes more.
func (b *batch) build(tx *store.Tx, change *store.Change) error {
	b.tx = tx
	if b.recall() {
		for id, w := range b.workspaces {
			tx.Expect(id, w.base.Batch)
		}
	} else if err := b.lock(); err != nil {
		return err
	}
	if err := b.fetchForgotten(); err != nil {
		return err
	}
	if err := b.apply(); err != nil {
		return err
	}
	// Heads that stay as they are go in too, since the change may be sent again without the locks.
	for _, id := range slices.Sorted(maps.Keys(b.workspaces)) {
		if err := b.workspaces[id].addTo(change); err != nil {
			return err
		}
	}
	return nil
}

// recall starts each workspace from the head that the lane remembers, and
// reports whether they are likely all to be current.
func (b *batch) recall() bool {
	l := b.lane
	current := l.config.Now().After(l.sharedUntil)
	for id, w := range b.workspaces {
		base, known := l.heads.Get(id)
		w.startFrom(base)
		_, contended := l.contended[id]
		current = current && known && !contended && !l.notary.NeedsCheck(id, notary.HeadOf(base.Head))
	}
	return current
}

// fetchForgotten fetches the records that the jobs need and the lane does not remember.
func (b *batch) fetchForgotten() error {
	keys := b.needs(true)
	found, err := b.tx.Records(keys)
	if err != nil {
		return err
	}
	b.remember(keys, found)
	return nil
}

// lock locks the heads and fetches the records that the jobs need.
func (b *batch) lock() error {
	l := b.lane
	locks := map[string]*store.Lock{}
	for id := range b.workspaces {
		_, contended := l.contended[id]
		// Asking about the notary's latest head now spares servers that take turns a round trip under their locks.
		latest, _ := l.notary.Latest(id)
		locks[id] = &store.Lock{NoWait: contended, Size: latest.Size, Tip: latest.Tip}
	}
	keys := b.needs(false)
	found, err := b.tx.Lock(locks, keys)
	if err != nil {
		return err
	}
	b.locked = true
	for id, lock := range locks {
		b.workspaces[id].rebase(lock)
	}
	b.remember(keys, found)
	// The calls that came while it waited for its turn join it, so that servers take fewer turns.
	b.jobs, _, _ = l.queue.takeReady(b.jobs, func(id string) bool { return b.workspaces[id] != nil })
	return b.fault
}

// needs lists the records that the jobs are likely to ask for, each once.
func (b *batch) needs(onlyForgotten bool) (keys []store.Key) {
	listed := map[store.Key]bool{}
	for _, j := range b.jobs {
		w := b.workspaces[j.call.Workspace]
		for _, need := range j.needs {
			if _, known := w.cached(need); known && onlyForgotten {
				continue
			}
			if key := (store.Key{Workspace: w.id, Key: need}); !listed[key] {
				listed[key] = true
				keys = append(keys, key)
			}
		}
	}
	return keys
}

func (b *batch) remember(keys []store.Key, found []rules.Record) {
	for i, key := range keys {
		b.workspaces[key.Workspace].remember(key.Key, found[i].Data)
	}
}

// apply runs the rules on each job in turn, each seeing the changes of those before it.
func (b *batch) apply() error {
	b.now = b.lane.config.Now()
	resultBytes := 0
	for _, j := range b.jobs {
		w := b.workspaces[j.call.Workspace]
		if w.heldAt != 0 {
			b.blocked = append(b.blocked, j)
			continue
		}
		if resultBytes > 2*maxBatchBytes { // small calls can have large results
			b.postponed = append(b.postponed, j)
			continue
		}
		w.scanned = 0
		outcome, err := w.run(j)
		if b.fault != nil {
			return b.fault
		}
		j.result, j.reference, j.endsTokens = outcome.Result, outcome.Reference, outcome.Revoked != nil
		j.stored, j.scanned = sizeOf(&outcome), w.scanned
		switch {
		case err != nil:
			j.err = Fault(true, explain(j.call, err))
		case outcome.Refusal != nil:
			j.err = outcome.Refusal
		default:
			j.err = nil // an earlier attempt may have set it
		}
		b.applied = append(b.applied, j)
		resultBytes += len(j.result)
	}
	return nil
}

// sizeOf returns about how many bytes an outcome writes.
func sizeOf(outcome *rules.Outcome) int {
	e := outcome.Entry
	if e == nil {
		return 0
	}
	size := len(e.Record) + len(e.Result) + len(e.Openings)
	for _, record := range outcome.Records {
		size += len(record.Data)
	}
	return size
}

// explain logs a fault that is one call's alone, and returns what its caller may know.
func explain(call *rules.Call, err error) string {
	slog.Error("a call failed", "workspace", call.Workspace, "method", call.Method, "error", err)
	if fork, ok := errors.AsType[*notary.Fork](err); ok {
		return fork.Error()
	}
	return "the server could not run this call; nothing was written, and its log says why"
}

// finish runs after the commit: it updates what the lane remembers, then answers. A crash here
// leaves calls that are logged and unanswered. The lane's memory is only a cache.
func (b *batch) finish() {
	l := b.lane
	l.failing = false
	for id, w := range b.workspaces {
		switch {
		case w.heldAt != 0:
			l.contend(id, w.heldAt)
			l.queue.pause(id, lockedPause)
		case w.writable():
			w.committed()
		default:
			l.heads.Remove(id)
		}
	}
	for _, j := range b.applied {
		close(j.done)
	}
	if len(b.applied) > 0 {
		l.batchSize.Observe(float64(len(b.applied)))
	}
	l.queue.putBack(b.postponed)
	l.retry(b.blocked, l.lockedLimit, lockedMessage)
}

// irrevocable holds the methods that spend an approval or take a right away.
var irrevocable = map[string]bool{
	"approval.claim": true, "participant.revoke_key": true, "participant.rotate_key": true,
	"workspace.remove_member": true, "workspace.set_group": true, "workspace.set_role": true,
}

// Wait returns the call's result once that is committed. The head of an irrevocable call is in the data folder
// by then, so that no restore of the database undoes it unnoticed. A crash forgets other heads of the last second.
func (j *Job) Wait() ([]byte, error) {
	<-j.done
	if j.err != nil {
		return nil, j.err
	}
	if j.endsTokens || irrevocable[j.call.Method] {
		if err := j.notary.Save(j.call.Workspace); err != nil {
			slog.Error("saving a head failed", "workspace", j.call.Workspace, "error", err)
			return nil, Fault(false, "the call was committed, but the server could not write to its data folder")
		}
	}
	if j.reference == nil {
		return j.result, nil
	}
	reference, err := json.Marshal(j.config.cite(j.call.Workspace, *j.reference))
	if err != nil {
		return nil, Fault(false, "the call was committed, but its answer could not be written")
	}
	return rawjson.With(j.result, "reference", reference), nil
}

// Done returns a channel that is closed once the call has been committed or has failed.
func (j *Job) Done() <-chan struct{} { return j.done }

// Cost returns about how many bytes the call wrote, and how many of tasks it went through, once it is done.
func (j *Job) Cost() (stored, scanned int) { return j.stored, j.scanned }

func (j *Job) fail(err error) {
	j.err, j.stored = err, 0
	close(j.done)
}

const (
	lockedMessage  = "another database session holds this workspace; nothing was written, so try again"
	outageMessage  = "the database is not answering; nothing was written, so try again"
	slowMessage    = "the database gave up on a statement for this workspace; nothing was written, so try again"
	fullMessage    = "the database's disk is full; nothing was written, so try again once its operator has made room"
	refusedMessage = "the database refused the write; nothing was written, and the server's log says why"
	schemaMessage  = "this server is older than the database's schema; nothing was written, so upgrade the server"
	unknownMessage = "the database stopped answering during the commit: " +
		"read the log, or resend with the same idempotency_key"
)

// retryOrFail decides what becomes of the jobs of a batch that did not commit.
func (b *batch) retryOrFail(err error) {
	l, first := b.lane, b.jobs[0].call
	switch failure := store.Classify(err); {
	case failure == store.Unknown:
		slog.Error("answering a batch as unknown", "calls", len(b.jobs), "error", err)
		for _, j := range b.jobs {
			j.fail(Fault(false, unknownMessage))
		}
	case failure == store.Transient:
		l.queue.putBack(b.jobs)
	case failure == store.HeadMoved && !b.locked:
		l.share()
		l.queue.putBack(b.jobs)
	case failure == store.HeadMoved:
		l.retry(b.jobs, l.lockedLimit, lockedMessage)
	case failure == store.NewerSchema:
		slog.Error(schemaMessage)
		l.retry(b.jobs, 0, schemaMessage)
	case failure == store.Locked:
		for id, w := range b.workspaces {
			l.contend(id, 0)
			if b.locked && w.base.Batch == 0 {
				l.queue.pause(id, longPause) // somebody is creating it, and there is no row to pass over
			}
		}
		l.retry(b.jobs, l.lockedLimit, lockedMessage)
	case failure == store.Outage:
		if !l.failing {
			slog.Error("the database is not answering", "error", err)
		}
		l.failing = true
		l.retry(b.jobs, l.outageLimit, outageMessage)
		time.Sleep(outagePause)
	case len(b.jobs) > 1:
		// One call is to blame. Each now runs alone, so that only that one fails.
		for _, j := range b.jobs {
			j.alone = true
		}
		l.queue.putBack(b.jobs)
	case failure == store.Cancelled:
		// Each of the workspace's other calls would hold the lane for as long.
		slog.Error("a statement timed out or was cancelled", "workspace", first.Workspace, "error", err)
		l.queue.pause(first.Workspace, longPause)
		l.retry(append(b.jobs, l.queue.remove(first.Workspace)...), 0, slowMessage)
	case failure == store.DiskFull:
		l.retry(b.jobs, 0, fullMessage)
	default:
		slog.Error("the database refused a write", "workspace", first.Workspace, "method", first.Method, "error", err)
		l.retry(b.jobs, 0, refusedMessage)
	}
}

// retry queues jobs again, but fails those that have waited for longer than limit.
func (l *lane) retry(jobs []*Job, limit time.Duration, otherwise string) {
	var again []*Job
	for _, j := range jobs {
		if limit > 0 && l.config.Now().Sub(j.queued) < limit {
			again = append(again, j)
		} else {
			j.fail(Fault(true, otherwise))
		}
	}
	l.queue.putBack(again)
}

// Fault returns the answer for a fault of the server. Its reason is "store" if
// nothing was written, and otherwise "unknown".
func Fault(nothingWritten bool, message string) *jsonrpc2.Error {
	reason := "unknown"
	if nothingWritten {
		reason = "store"
	}
	fault := &jsonrpc2.Error{Code: jsonrpc2.CodeInternalError, Message: message}
	fault.SetError(map[string]string{"reason": reason})
	return fault
}

// writeOwn runs a call of the server's own, and returns its failure as one of [errs].
func (c *Coordinator) writeOwn(j *Job) error {
	_, err := c.submit(j).Wait()
	refusal, ok := errors.AsType[*jsonrpc2.Error](err)
	switch {
	case !ok:
		return err
	case refusal.Code != jsonrpc2.CodeInternalError:
		return errs.New(errs.Conflict, "%s", refusal.Message)
	case rawjson.String(rawjson.Get(*refusal.Data, "reason")) == "store":
		return errs.New(errs.Overloaded, "%s", refusal.Message)
	}
	return fmt.Errorf("the server's own %s: %w", j.call.Method, err)
}

// writeOnce runs a call that any server may send, and that the rules accept only once.
func (c *Coordinator) writeOnce(call *rules.Call) error {
	if err := c.writeOwn(&Job{call: call}); !errors.Is(err, errs.Conflict) {
		return err
	}
	return nil
}
