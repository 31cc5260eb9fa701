package evidence_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/rules/replay"
	"github.com/chapd/chapd/evidence"
	"github.com/chapd/chapd/evidence/audit"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/jwk"
	"github.com/chapd/chapd/log/proof"
)

const (
	ann, bob, bot, pal = "human:ann", "human:bob", "agent:bot", "agent:pal"
	signedProfiles     = `"profiles":["core/1.0","review/1.0","security-signed/1.0"]`
	draft              = `{"amount":1250,"rate":{"$number":"0.175"}}`
)

var (
	logKey = proof.NewSigner(jwk.Generate().Key)
	trust  = audit.Trust{LogKey: logKey.Verifier()}
)

// A workspace makes a log as the server does, without a database.
type workspace struct {
	t     testing.TB
	state *replay.Replay
	keys  map[string]jwk.PrivateKey // of the members who sign
	// joinedWith holds the key of every member.
	joinedWith map[string]jwk.PrivateKey
	entries    entries
	version    int
	// ahead moves the clock.
	ahead time.Duration
}

// newWorkspace has four members, who sign if the settings ask for that.
func newWorkspace(t testing.TB, settings string) *workspace {
	return workspaceUnder(t, rules.Version, settings)
}

func workspaceUnder(t testing.TB, version int, settings string) *workspace {
	return startWorkspace(t, version, settings, 0)
}

func newWorkspaceAt(t testing.TB, ahead time.Duration) *workspace {
	return startWorkspace(t, rules.Version, "", ahead)
}

func startWorkspace(t testing.TB, version int, settings string, ahead time.Duration) *workspace {
	state, err := replay.New()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { state.Close() })
	w := &workspace{t: t, state: state, version: version, ahead: ahead}
	w.keys, w.joinedWith = map[string]jwk.PrivateKey{}, map[string]jwk.PrivateKey{}
	w.call(ann, "workspace.create", settings)
	for _, uri := range []string{ann, bob, bot, pal} {
		key := jwk.Generate()
		w.joinedWith[uri] = key
		w.call(uri, "participant.join", fmt.Sprintf(`"type":%q,"jwks":{"keys":[%s]}`, uri[:5], public(key)))
		if strings.Contains(settings, signedProfiles) {
			w.keys[uri] = key
		}
	}
	return w
}

func public(key jwk.PrivateKey) []byte { return must(key.Public().MarshalJSON()) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// call returns the entry that a call makes, accepted or refused.
func (w *workspace) call(from, method, params string) log.Entry {
	w.t.Helper()
	params = strings.TrimSuffix(fmt.Sprintf(`"workspace":"w","from":%q,%s`, from, params), ",")
	envelope := must(log.Canonical(fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%d,"method":%q,"params":{%s}}`, len(w.entries), method, params)))
	if key, signs := w.keys[from]; signs {
		envelope = must(log.Sign(envelope, key.ID, key.Key))
	}
	return w.apply(must(rules.Admit(envelope)))
}

func (w *workspace) apply(call *rules.Call) log.Entry {
	w.t.Helper()
	head := w.state.Head()
	if head.Size == 0 && w.version > 1 {
		head.Workspace.Rules = w.version
	}
	outcome := must(rules.Apply(w.state, head, call, time.Now().Add(w.ahead)))
	if outcome.Entry == nil || w.state.Keep(outcome) != nil {
		w.t.Fatalf("%s was not logged: %v", call.Method, outcome.Refusal)
	}
	w.entries = append(w.entries, *outcome.Entry)
	return *outcome.Entry
}

// task gives the bot a task, and returns the params that name it.
func (w *workspace) task(creator string) string {
	created := w.call(creator, "task.create", `"kind":"refund","input":{},"assignee":"agent:bot"`)
	return fmt.Sprintf(`"task_id":%s`, rawjson.Get(created.Result, "task_id"))
}

// review puts the draft before everyone, and returns the params that name its task.
func (w *workspace) review(rule string) string {
	task := w.task(bot)
	w.call(bot, "review.request", fmt.Sprintf(`%s,"artefact":%s,"to":"workspace:w","rule":%q`, task, draft, rule))
	return task
}

func (w *workspace) rotate(uri string) {
	fresh := jwk.Generate()
	w.call(uri, "participant.rotate_key", fmt.Sprintf(`"old_kid":%q,"new_jwk":%s`, w.keys[uri].ID, public(fresh)))
	w.keys[uri] = fresh
}

// entries are a log, true or forged.
type entries []log.Entry

// with returns a copy in which one entry is changed.
func (l entries) with(seq int64, change func(*log.Entry)) entries {
	l = slices.Clone(l)
	change(&l[seq])
	return l
}

func replacing(old, text string) func(*log.Entry) {
	return func(e *log.Entry) { e.Record = bytes.Replace(e.Record, []byte(old), []byte(text), 1) }
}

// rebuilt returns a copy with its seqs and its chain made whole again.
func (l entries) rebuilt() entries {
	l = slices.Clone(l)
	var head log.Hash
	for i := range l {
		l[i].Seq, l[i].Prev = int64(i), head
		head = l[i].Link()
	}
	return l
}

// foreign returns the log as another coordinator would have kept it: with no
// results, and with links that the tasks' ids do not derive from.
func (l entries) foreign() entries {
	return l.with(0, replacing(`"id":0`, `"id":"0"`)).stripped().rebuilt()
}

func (l entries) stripped() entries {
	l = slices.Clone(l)
	for i := range l {
		l[i].Result = nil
	}
	return l
}

func (l entries) export() string {
	header := log.Header{Workspace: "w", ChainHead: new(l[len(l)-1].Link())}
	if l[0].Result != nil {
		header.Format, header.Defaults = log.Format, &log.Defaults{LogRefusals: true}
	}
	var out strings.Builder
	must(0, log.WriteExport(&out, header, func(yield func(log.Entry, error) bool) {
		for _, e := range l {
			yield(e, nil)
		}
	}))
	return out.String()
}

func (l entries) source() evidence.Source {
	return evidence.FromExport(strings.NewReader(l.export()), nil)
}

type hashes []tlog.Hash

func (h hashes) ReadHashes(indexes []int64) (read []tlog.Hash, _ error) {
	for _, i := range indexes {
		read = append(read, h[i])
	}
	return read, nil
}

// prove builds the tree with tlog, which the verifier does not use for that.
func (l entries) prove(seq int64, origin string) proof.Inclusion {
	var stored hashes
	for _, e := range l {
		stored = append(stored, must(tlog.StoredHashes(e.Seq, e.AppendLeaf(nil, e.Link()), stored))...)
	}
	size := int64(len(l))
	signed := must(logKey.Sign(proof.Checkpoint{Origin: origin, Size: size, Root: must(tlog.TreeHash(size, stored))}))
	return proof.Inclusion{Entry: l[seq], Hashes: must(tlog.ProveRecord(size, seq, stored)), Checkpoint: signed}
}

func (l entries) proof(seq int64) proof.Inclusion { return l.prove(seq, logKey.Origin("w", false)) }

func (l entries) anchor() *audit.Anchor {
	return &audit.Anchor{Checkpoint: l.proof(0).Checkpoint, Trust: trust}
}

// expect wants an outcome, and some text in the findings. A check reads "name outcome: detail".
func expect(t *testing.T, f audit.Findings, want audit.Outcome, text string) {
	t.Helper()
	lines := slices.Concat(f.Notes, f.NotEstablished)
	for _, c := range f.Checks {
		lines = append(lines, fmt.Sprintf("%s %s: %s", c.Name, c.Outcome, c.Detail))
	}
	if all := strings.Join(lines, "\n"); f.Outcome != want || !strings.Contains(all, text) {
		t.Errorf("the outcome is %s; want %s, and %q in:\n%s", f.Outcome, want, text, all)
	}
}
