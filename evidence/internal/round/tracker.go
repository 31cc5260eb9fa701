package round

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
)

// A Tracker follows the reviews of one workspace. Give it the whole log, or all
// the entries of one task, in order.
//
// Of a settled task it keeps no content. Only a result shows that a task.complete
// opened no review, so in a log without results each of those is kept.
type Tracker struct {
	workspace
	tasks map[string]*task
	// rounds holds the last round of each task that is not settled.
	rounds map[string]*round
	// next is the seq that follows, for as long as no entry has been left out.
	next     int64
	partial  bool
	selected bool
	// workers are the people who have held some task that the log does not name.
	workers map[string]bool
}

type task struct {
	// assignee is "" if the entries do not show it.
	assignee string
	// kinds starts with the task's own, and goes on with those of the tasks that it replaced.
	kinds []string
	// submitters are the authors, people or not, of its rounds so far.
	submitters []string
	// authors are the people who may not decide in a new round. No one else counts anyway.
	authors []string
	// content is the digest of the task's latest output or draft.
	content   log.Hash
	claimedAt int64      // a seq, or 0
	erasure   *log.Entry // the last, or nil
}

// New returns a tracker. A caller that leaves out the log's first entry gives the
// workspace's review_rule, or "" if it does not know it.
func New(rule chap.Rule) *Tracker {
	return &Tracker{
		workspace: workspace{
			rule: rule, people: map[string]bool{}, removed: map[string]bool{},
			groups: groups{members: map[string][]string{}}, standIns: map[string]string{},
		},
		tasks:   map[string]*task{},
		rounds:  map[string]*round{},
		workers: map[string]bool{},
	}
}

// NewSelected returns a tracker for some of a log's entries, among which are the
// first and all that bear on one task.
func NewSelected() *Tracker {
	t := New("")
	t.selected = true
	return t
}

// Add takes the next entry, and may keep its bytes. It returns nil unless the
// entry is an accepted decide.approve, decide.override or decide.reject.
func (t *Tracker) Add(e log.Entry) *Decision {
	t.partial, t.next = !t.selected && (t.partial || e.Seq != t.next), e.Seq+1
	if e.Refused() {
		return nil
	}
	if e.Seq == 0 {
		t.start(e)
	}
	switch method := e.Method(); method {
	case "workspace.create", "workspace.configure":
		t.configure(e)
	case "workspace.set_group":
		t.setGroup(e)
	case "workspace.set_policy":
		t.setPolicy(e)
	case "workspace.remove_member":
		t.removeMember(e)
	case "notify.message":
		t.notify(e)
	case "participant.join":
		t.join(e.From())
	case "participant.leave":
		t.leave(e.From())
	case "participant.set_away":
		t.setAway(e)
	case "audit.redact":
		t.erase(e)
	case "task.create":
		t.create(e)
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
	case "approval.claim":
		t.task(e.StringParam("task_id")).claimedAt = e.Seq
	case "abstain.declare":
		t.abstain(e)
	case "control.cancel":
		t.settle(e, e.StringParam("task_id"), "cancelled")
	case "control.supersede":
		t.replace(e, e.StringParam("task_id"), "successor_task", "superseded")
	case "escalate.raise":
		t.replace(e, e.StringParam("original_task_id"), "new_task", "escalated")
	}
	return nil
}

func (t *Tracker) create(e log.Entry) {
	id := e.StringResult("task_id")
	t.assign(id, cmp.Or(e.StringParam("assignee"), e.StringParam("to")), "")
	if id != "" {
		t.task(id).kinds = []string{e.StringParam("kind")}
	}
}

// abstain ends a round, unless its policy lets the others go on.
func (t *Tracker) abstain(e log.Entry) {
	id, from := e.StringParam("task_id"), e.From()
	r := t.rounds[id]
	if !r.isOpen() || e.StringResult("state") != chap.StateReviewRequested {
		t.settle(e, id, "ended by an abstention")
		return
	}
	r.abstained = append(r.abstained, from)
	r.voidVotes(func(uri string) bool { return uri == from }, fmt.Sprintf("%s abstained at seq %d", from, e.Seq))
}

// assign notes who holds a task. No envelope ties a new task to its id, or says
// whom a route chose, so without a result id is "". The one who held the task
// stays an author if they gave it up themselves.
func (t *Tracker) assign(id, assignee, by string) {
	switch {
	case id == "" && chap.IsHuman(assignee):
		t.workers[assignee] = true
	case id != "":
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
	if selected := e.StringResult("selected"); selected != "" {
		t.assign(e.StringParam("task_id"), selected, e.From())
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
	if chap.IsHuman(uri) {
		k.authors = union(k.authors, uri)
	}
}

// submit notes who brought some content.
func (k *task) submit(from string, content log.Hash) {
	k.addAuthor(from)
	k.content = content
}

// settle ends a task's round, if that is open. The task can be reviewed again.
func (t *Tracker) settle(e log.Entry, id, how string) {
	t.rounds[id].fail(e, how)
	delete(t.rounds, id)
}

// replace settles a task in favour of the one that the named param describes,
// which inherits its authors.
func (t *Tracker) replace(e log.Entry, id, param, how string) {
	old, successor := *cmp.Or(t.tasks[id], &task{}), e.StringResult("new_task_id")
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
	if successor != "" {
		k := t.task(successor)
		k.kinds, k.submitters = old.kinds, old.submitters
		if kind := rawjson.String(rawjson.Get(e.Param(param), "kind")); kind != "" {
			k.kinds = append([]string{kind}, without(old.kinds, kind)...)
		}
	}
	t.settle(e, id, how)
}

func (t *Tracker) update(e log.Entry) {
	id := e.StringParam("task_id")
	switch state := e.StringParam("state"); state {
	case chap.StateInProgress:
		t.rounds[id].fail(e, "withdrawn")
	case chap.StateCompleted:
		t.task(id).addAuthor(e.From())
		fallthrough
	case chap.StateDeclined, chap.StateCancelled:
		t.settle(e, id, "cut short")
	}
}

// open starts a round, in which no earlier vote counts.
func (t *Tracker) open(e log.Entry, id string, content []byte, r *round) {
	t.rounds[id].fail(e, "replaced by another")
	k := t.task(id)
	k.addAuthor(k.assignee)
	r.task, r.request, r.output, r.authors = k, e, r.draft, k.authors
	r.policy, r.kinds, r.erased = t.policy, k.kinds, content == nil
	if !r.erased {
		r.contents = [][]byte{content}
	}
	if r.policy != nil {
		assignee := cmp.Or(k.assignee, e.From())
		if e.Method() == "task.complete" {
			k.submitters = union(k.submitters, e.From())
		}
		k.submitters = union(k.submitters, assignee)
		r.agents = append([]string{assignee}, without(k.submitters, assignee)...)
	}
	t.rounds[id] = r
}

func (t *Tracker) complete(e log.Entry) {
	id := e.StringParam("task_id")
	content, draft := draftOf(e)
	k := t.task(id)
	k.submit(e.From(), draft)
	if e.StringResult("state") == chap.StateCompleted {
		t.settle(e, id, "cut short")
		return
	}
	r := &round{draft: draft, rule: t.rule, reviewersUnknown: true, presumed: e.Result == nil}
	last := t.rounds[id]
	if last != nil {
		r.rule, r.ruleDoubtful = last.rule, last.ruleDoubtful
		r.reviewers, r.reviewersUnknown = union(last.reviewers, last.added...), last.reviewersUnknown
		if !last.lapsed(e) && !last.expiresFirst() {
			r.deadline = last.deadline
		}
	}
	if last == nil || last.unaddressed {
		// Without a policy, such a round asks everyone.
		r.unaddressed, r.reviewers, r.reviewersUnknown = t.policy != nil, nil, t.policy == nil
		if t.policy == nil && r.rule == chap.AllApprove && !t.partial { // no other rule needs the names
			r.reviewers, r.reviewersUnknown = slices.Collect(maps.Keys(t.people)), false
		}
	}
	r.reviewers = without(r.reviewers, union(k.authors, e.From(), k.assignee)...)
	t.open(e, id, content, r)
}

func (t *Tracker) request(e log.Entry) {
	id, from := e.StringParam("task_id"), e.From()
	content, draft := draftOf(e)
	rule, to := chap.Rule(e.StringParam("rule")), stringsIn(e.Param("to"))
	// Coordinators have ignored a deadline that is not RFC 3339, which leaves this one zero.
	deadline, _ := time.Parse(time.RFC3339, strings.ToUpper(e.StringParam("deadline")))
	r := t.rounds[id]
	same := r.isOpen() && r.draft == draft && (rule == "" || r.rule == "" || rule == r.rule)
	if e.Result != nil && rawjson.Get(e.Result, "amended") == nil {
		same = false // the round had run out of time, though its expiry was not logged yet
	}
	// An author cannot amend the review that task.complete opens, so then it opened none.
	if same && (!r.presumed || r.request.From() != from) {
		r.rule = cmp.Or(r.rule, rule)
		if r.onlyNamed {
			r.added = union(r.added, to...)
		} else {
			r.reviewers = union(r.reviewers, to...)
		}
		if e.StringParam("deadline") != "" {
			r.deadline = deadline
		}
		return
	}
	// Only one who asks for a review of what another has submitted is no author.
	if k := t.task(id); draft != k.content || t.workers[from] {
		if t.policy != nil && draft != k.content {
			k.submitters = union(k.submitters, from)
		}
		k.submit(from, draft)
	}
	t.open(e, id, content, &round{
		draft: draft, rule: cmp.Or(rule, t.rule), reviewers: to, deadline: deadline, unaddressed: len(to) == 0,
		onlyNamed:        len(to) > 0 && string(e.Param("only_named")) == "true" && (t.groups.real || t.partial),
		ruleDoubtful:     rule == "" && t.rule != chap.AnyOneApproves && e.Result == nil,
		reviewersUnknown: same && rule != chap.AllApprove && t.rule != chap.AllApprove,
	})
}

func (t *Tracker) decide(e log.Entry, method string) *Decision {
	id := e.StringParam("task_id")
	d, r := &Decision{tracker: t, from: e.From()}, t.rounds[id]
	if r.isOpen() {
		d.round, r.presumed = r, false
		r.decisions = append(r.decisions, d)
	}
	switch {
	case method == "decide.reject":
		d.void = reasonRejected
		r.fail(e, "rejected")
		if string(e.Param("request_revision")) != "true" {
			t.settle(e, id, "rejected")
		}
		return d
	case d.round == nil && !chap.IsHuman(d.from):
		d.void = d.from + " is not a person"
		return d
	case d.round == nil:
		return d
	}
	d.void = r.whyVoid(e)
	if !r.reviewersUnknown && !t.groups.addresses(r.reviewers, d.from) {
		d.outside = d.from + " was not among the reviewers"
	}
	if counts := d.void == "" && d.outside == ""; method == "decide.override" {
		d.round = r.override(e, counts)
	} else {
		r.approve(e, counts, &t.workspace)
	}
	if d.void == "" {
		d.round.cast(e, &t.workspace)
	}
	if r.ended {
		d.round.close(e, &t.workspace)
		delete(t.rounds, id)
	}
	return d
}

// stringsIn reads one string or a list of them, as a set. A lone empty string names nothing.
func stringsIn(value []byte) []string {
	if string(value) == `""` {
		return nil
	}
	return union(rawjson.Strings(value))
}
