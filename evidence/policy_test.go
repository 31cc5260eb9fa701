package evidence_test

import (
	"testing"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/evidence"
	"github.com/chapd/chapd/evidence/audit"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
)

const largeRefunds = `"policy":{"rules":[{"name":"large refunds","reviewers":["group:finance"],"approvals":2,` +
	`"when":"context.kind == \"refund\" && context.draft.amount > 1000","escalate":{"after":"30m","to":["human:lee"]}}]}`

// withPolicy has large refunds approved by Ann and Bob, and after half an hour by Lee too.
func (w *workspace) withPolicy() *workspace {
	w.call("human:lee", "participant.join", `"type":"human"`)
	w.call(chap.Operator, "workspace.set_group", `"group":"finance","members":["human:ann","human:bob"]`)
	w.call(chap.Operator, "workspace.set_policy", largeRefunds)
	return w
}

// escalate runs the timer of a task, which is named as in a call.
func (w *workspace) escalate(task string) log.Entry {
	w.ahead += time.Hour
	key := rules.Key{Kind: rules.KindTask, ID: rawjson.String(rawjson.Get([]byte("{"+task+"}"), "task_id"))}
	return w.apply(must(rules.Timer(w.state, "w", rules.Record{Key: key, Data: must(w.state.Record(key))})))
}

func TestAnApprovalUnderAPolicy(t *testing.T) {
	w := newWorkspace(t, "").withPolicy()
	group, policy := int64(len(w.entries)-2), int64(len(w.entries)-1)
	task := w.task(bot)
	w.request(bot, task, `"to":null`)
	first := w.call(ann, "decide.approve", task)
	expect(t, verify(t, w.entries.source(), options{}, first).Findings, audit.Fails, `"large refunds" was not met`)

	escalation := w.escalate(task)
	last := w.call("human:lee", "decide.approve", task)
	l := w.entries
	expect(t, verifyLog(t, l.export(), nil).Findings, evidence.Holds, "rules holds")
	for _, source := range []evidence.Source{l.source(), l.fetched(t), evidence.FromProofs(trust, l.proof(last.Seq))} {
		got := verify(t, source, options{}, last)
		wantApprovers(t, got, ann, "human:lee")
		expect(t, got.Findings, evidence.Holds, `for kind "refund": "large refunds" needs 2 from group:finance, human:lee`)
	}

	for name, forged := range map[string]entries{
		"a weaker policy":     l.with(policy, replacing(`"approvals":2`, `"approvals":1`)).rebuilt(),
		"another group":       l.with(group, replacing(ann, "human:eve")).rebuilt(),
		"an early escalation": l.with(escalation.Seq, func(e *log.Entry) { e.Arrived = first.Arrived }),
	} {
		t.Run(name, func(t *testing.T) {
			expect(t, verifyLog(t, forged.export(), nil).Findings, audit.Fails, "rules fails")
		})
	}
	half := l.with(last.Seq, func(e *log.Entry) {
		e.Result = []byte(`{"review":{"approvers":["human:lee"],"requirements":[{"approvals":2,"approvers":["human:lee","human:lee"],` +
			`"name":"large refunds","reviewers":["group:finance"]}],"rule":"any_one_approves"},"state":"completed"}`)
	})
	byProof := verify(t, evidence.FromProofs(trust, half.proof(last.Seq)), options{}, last)
	expect(t, byProof.Findings, audit.Fails, `"large refunds" was not met`)
}
