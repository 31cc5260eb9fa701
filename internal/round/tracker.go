package round

import (
	"cmp"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
)

// A Tracker follows the reviews of one workspace. Give it the whole log, or all
// the entries of one task, in order.
//
// It forgets a settled task, but for the people who worked on it. Only a result
// shows that a task.complete opened no review, so in a log without results each is kept.
type Tracker struct {
	rule  rules.Rule
	tasks map[string]*task
	// next is the seq that follows, for as long as no entry has been left out.
	next    int64
	partial bool
	people  map[string]bool // the human members
	// workers are the people who have held some task that the log does not name.
	workers map[string]bool
}

type task struct {
	// assignee may be "" if it is no person, or if the entries do not show it.
	assignee string
	// authors are the people who may not decide in a new round. No one else counts anyway.
	authors []string
	round   *round
}

// New returns a tracker. A caller that leaves out the log's first entry gives the
// workspace's review_rule, or "" if it does not know it.
func New(rule rules.Rule) *Tracker {
	return &Tracker{rule: rule, tasks: map[string]*task{}, people: map[string]bool{}, workers: map[string]bool{}}
}

// Add takes the next entry, and may keep its bytes. It returns nil unless the
// entry is an accepted decide.approve, decide.override or decide.reject.
func (t *Tracker) Add(e log.Entry) *Decision {
	t.partial, t.next = t.partial || e.Seq != t.next, e.Seq+1
	if e.Refused() {
		return nil
	}
	if e.Seq == 0 {
		t.rule = rules.AnyOneApproves
	}
	switch method := e.Method(); method {
	case "workspace.create":
		t.rule = cmp.Or(rules.Rule(text(e, "review_rule")), rules.AnyOneApproves)
	case "participant.join":
		if rules.IsHuman(e.From()) {
			t.people[e.From()] = true
		}
	case "participant.leave":
		delete(t.people, e.From())
	case "task.create":
		t.assign(answer(e, "task_id"), cmp.Or(text(e, "assignee"), text(e, "to")), "")
	case "handoff.accept":
		t.acceptHandoff(e)
	case "task.route":
		t.route(e)
	case "task.update":
		t.update(e)
	case "task.complete":
		t.complete(e)
	case "review.request":
		t.request(e)
	case "decide.approve", "decide.override", "decide.reject":
		return t.decide(e, method)
	case "abstain.declare":
		t.settle(e, text(e, "task_id"), "ended by an abstention")
	case "control.cancel":
		t.settle(e, text(e, "task_id"), "cancelled")
	case "control.supersede":
		t.replace(e, text(e, "task_id"), "successor_task", "superseded")
	case "escalate.raise":
		t.replace(e, text(e, "original_task_id"), "new_task", "escalated")
	}
	return nil
}

// assign notes who holds a task. No envelope ties a new task to its id, or says
// whom a route chose, so without a result id is "". The one who held the task
// stays an author if they gave it up themselves.
func (t *Tracker) assign(id, assignee, by string) {
	switch {
	case id == "" && rules.IsHuman(assignee):
		t.workers[assignee] = true
	case id != "" && (rules.IsHuman(assignee) || t.tasks[id] != nil):
		k := t.task(id)
		if k.assignee == by && by != assignee {
			k.addAuthor(by)
		}
		k.assignee = assignee
	}
}

func (t *Tracker) acceptHandoff(e log.Entry) {
	ids := stringsIn(rawjson.Get(e.Result, "task_ids"))
	if len(ids) == 0 {
		t.assign("", e.From(), "")
	}
	for _, id := range ids {
		t.assign(id, e.From(), t.task(id).assignee) // only an assignee can propose a handoff
	}
}

func (t *Tracker) route(e log.Entry) {
	if selected := answer(e, "selected"); selected != "" {
		t.assign(text(e, "task_id"), selected, e.From())
		return
	}
	for _, candidate := range stringsIn(e.Param("candidates")) {
		t.assign("", candidate, "")
	}
}

func (t *Tracker) task(id string) *task {
	if t.tasks[id] == nil {
		t.tasks[id] = &task{}
	}
	return t.tasks[id]
}

func (k *task) addAuthor(uri string) {
	if rules.IsHuman(uri) {
		k.authors = union(k.authors, uri)
	}
}

// settle ends a task's round, if that is open. A settled task can be reviewed
// again, so the people who worked on it are kept.
func (t *Tracker) settle(e log.Entry, id, how string) {
	if k := t.tasks[id]; k != nil {
		k.round.fail(e, how)
		if k.round = nil; len(k.authors) == 0 && !rules.IsHuman(k.assignee) {
			delete(t.tasks, id)
		}
	}
}

// replace settles a task in favour of the one that the named param describes,
// which inherits its authors.
func (t *Tracker) replace(e log.Entry, id, param, how string) {
	old, successor := *cmp.Or(t.tasks[id], &task{}), answer(e, "new_task_id")
	if old.assignee == e.From() {
		old.addAuthor(e.From())
	}
	for _, author := range old.authors {
		if successor == "" {
			t.workers[author] = true
		} else {
			t.task(successor).addAuthor(author)
		}
	}
	t.assign(successor, cmp.Or(rawjson.String(rawjson.Get(e.Param(param), "assignee")), old.assignee), "")
	t.settle(e, id, how)
}

func (t *Tracker) update(e log.Entry) {
	id := text(e, "task_id")
	switch state := text(e, "state"); state {
	case rules.StateInProgress:
		if k := t.tasks[id]; k != nil {
			k.round.fail(e, "withdrawn")
		}
	case rules.StateCompleted:
		t.task(id).addAuthor(e.From())
		fallthrough
	case rules.StateDeclined, rules.StateCancelled:
		t.settle(e, id, "cut short")
	}
}

// open starts a round, in which no earlier vote counts.
func (k *task) open(e log.Entry, r round) {
	k.round.fail(e, "replaced by another")
	k.addAuthor(k.assignee)
	r.request, r.draft, r.authors = e, log.Digest(draftIn(e)), k.authors
	r.output, k.round = r.draft, &r
}

func (t *Tracker) complete(e log.Entry) {
	id := text(e, "task_id")
	k := t.task(id)
	k.addAuthor(e.From())
	if answer(e, "state") == rules.StateCompleted {
		t.settle(e, id, "cut short")
		return
	}
	r := round{rule: t.rule, reviewersUnknown: true, presumed: e.Result == nil}
	if last := k.round; last != nil {
		r.rule, r.ruleDoubtful, r.reviewers, r.reviewersUnknown = last.rule, last.ruleDoubtful, last.reviewers, last.reviewersUnknown
	} else if t.rule == rules.AllApprove && !t.partial { // no other rule needs the names
		r.reviewers, r.reviewersUnknown = slices.Collect(maps.Keys(t.people)), false
	}
	r.reviewers = slices.DeleteFunc(slices.Clone(r.reviewers), func(uri string) bool {
		return uri == e.From() || uri == k.assignee || slices.Contains(k.authors, uri)
	})
	k.open(e, r)
}

func (t *Tracker) request(e log.Entry) {
	k, from := t.task(text(e, "task_id")), e.From()
	rule, to := rules.Rule(text(e, "rule")), stringsIn(e.Param("to"))
	r := k.round
	same := r != nil && !r.ended && r.draft == log.Digest(draftIn(e)) && (rule == "" || r.rule == "" || rule == r.rule)
	// An author cannot amend the review that task.complete opens, so then it opened none.
	if same && (!r.presumed || r.request.From() != from) {
		r.rule, r.reviewers = cmp.Or(r.rule, rule), union(r.reviewers, to...)
		return
	}
	// Asking for a review makes nobody an author, but being the assignee does.
	if t.partial || t.workers[from] {
		k.addAuthor(from)
	}
	k.open(e, round{
		rule: cmp.Or(rule, t.rule), ruleDoubtful: rule == "" && t.rule != rules.AnyOneApproves && e.Result == nil,
		reviewers: to, reviewersUnknown: same && rule != rules.AllApprove && t.rule != rules.AllApprove,
	})
}

func (t *Tracker) decide(e log.Entry, method string) *Decision {
	id := text(e, "task_id")
	d, k := &Decision{}, t.tasks[id]
	if k != nil && k.round != nil && !k.round.ended {
		d.round = k.round
		d.round.presumed = false
	}
	switch {
	case method == "decide.reject":
		d.void = "the draft was rejected"
		d.round.fail(e, "rejected")
		if string(e.Param("request_revision")) != "true" {
			t.settle(e, id, "rejected")
		}
		return d
	case d.round == nil && !rules.IsHuman(e.From()):
		d.void = e.From() + " is not a person"
		return d
	case d.round == nil:
		return d
	}
	d.void = d.round.whyVoid(e)
	if method == "decide.override" {
		d.round = d.round.override(e, d.void == "")
	} else {
		d.round.approve(e, d.void == "")
	}
	if k.round.ended {
		t.settle(e, id, "")
	}
	return d
}

func text(e log.Entry, param string) string { return rawjson.String(e.Param(param)) }

// answer returns a string in an entry's result, or "" in a log without results.
func answer(e log.Entry, field string) string { return rawjson.String(rawjson.Get(e.Result, field)) }

// stringsIn reads one string or a list of them.
func stringsIn(value []byte) (list []string) {
	if one := rawjson.String(value); one != "" {
		return []string{one}
	}
	if json.Unmarshal(value, &list) != nil {
		return nil
	}
	return union(list)
}
