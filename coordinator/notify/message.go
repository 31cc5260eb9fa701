package notify

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/go-json-experiment/json"
	"golang.org/x/net/publicsuffix"
	"golang.org/x/text/unicode/norm"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
)

const (
	// A digest covers up to maxDigested notices, and spells out the first maxListed.
	maxDigested = 5000
	maxListed   = 20
	// These are in characters.
	maxName  = 100
	maxDraft = 1000
)

// A message tells one recipient of one notice, or is a digest of several.
type message struct {
	// title is in chapd's own words. workspace and each item's details have passed through inert.
	title, workspace string
	items            []item
	// unlisted counts the notices that have no item. inbox is where to see them.
	unlisted int
	inbox    string
	// notices are all that it settles.
	notices []store.Notice
}

// id is the same each time that the same notices are sent.
func (m *message) id() string {
	hash := sha256.New()
	for _, n := range m.notices {
		hash.Write([]byte(n.ID))
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// An item is one notice in words.
type item struct {
	title, link string
	kind        string
	details     []string
}

var titles = map[string]struct{ one, many string }{
	typeWaiting:    {"A draft waits for review", "waiting"},
	typeReminder:   {"Reminder: a draft still waits for review", "still waiting"},
	typeEscalated:  {"A review was escalated", "escalated"},
	typeExpired:    {"A review expired", "expired"},
	typeDecided:    {"", "decided"},
	typeQuestion:   {"A question waits for an answer", "asking a question"},
	typeUnmeetable: {"A review has too few reviewers left", "short of reviewers"},
}

// urgency ranks the notices that say the same of a task. A message has only the highest.
var urgency = map[string]int{typeReminder: 1, typeWaiting: 2, typeEscalated: 3}

// compose returns a queue's next message, and drops the notices that are no longer true or wanted.
func (n *Notifier) compose(ctx context.Context, d *destination, q store.Queue) (m message, _ error) {
	due, err := n.store.DueNotices(ctx, q, n.now(), maxDigested)
	if err != nil {
		return m, err
	}
	muted, err := n.store.Muted(ctx, q.Workspace, q.Recipient)
	if err != nil {
		return m, err
	}
	v, err := n.view(ctx, q.Workspace)
	if err != nil {
		return m, err
	}
	var taskIDs []string
	for _, notice := range due {
		taskIDs = append(taskIDs, notice.TaskID)
	}
	v.note(v.KeepTasks(taskIDs))
	// The person may have left since, or the operator changed the routes.
	if q.Recipient != everyone && len(d.channel.recipients(v, []string{q.Recipient})) == 0 {
		muted = noticeTypes
	}
	var stale []store.Notice
	known := map[string]facts{}
	for _, notice := range due {
		var f facts
		v.note(json.Unmarshal(notice.Body, &f))
		stillTrue := v.stillTrue(d.channel, notice, f)
		if v.fault != nil {
			return m, v.fault
		}
		if stillTrue && !slices.Contains(muted, notice.Type) {
			m.notices, known[notice.ID] = append(m.notices, notice), f
		} else {
			stale = append(stale, notice)
		}
	}
	if err := n.store.DropNotices(ctx, q.Workspace, stale); err != nil || len(m.notices) == 0 {
		return m, err
	}
	m.write(v, known)
	if first := m.notices[0]; len(m.items) == 1 && d.IncludeDraft && known[first.ID].Round != 0 {
		m.items[0].addDraft(v, first.TaskID)
	}
	return m, v.fault
}

// write puts the message's notices into words.
func (m *message) write(v *view, known map[string]facts) {
	highest := map[string]int{}
	for _, n := range m.notices {
		highest[n.TaskID] = max(highest[n.TaskID], urgency[n.Type])
	}
	counts := map[string]int{}
	for _, n := range m.notices {
		if rank := urgency[n.Type]; rank != 0 && rank < highest[n.TaskID] {
			continue
		}
		counts[n.Type]++
		if len(m.items) < maxListed {
			m.items = append(m.items, known[n.ID].item(n.Type, v.link(n.TaskID)))
		} else {
			m.unlisted++
		}
	}
	m.title, m.workspace, m.inbox = m.items[0].title, inert(v.workspace, maxName), v.link("")
	if len(m.items) == 1 {
		return
	}
	var parts []string
	for _, noticeType := range noticeTypes {
		if count := counts[noticeType]; count > 0 {
			parts = append(parts, fmt.Sprint(count, " ", titles[noticeType].many))
		}
	}
	m.title = "Reviews: " + strings.Join(parts, ", ")
}

func (f facts) item(noticeType, link string) item {
	it := item{title: titles[noticeType].one, link: link, kind: inert(f.Kind, maxName)}
	if noticeType == typeDecided {
		it.title = strings.TrimSuffix(f.Summary, ".")
	}
	deadline := ""
	if at, err := time.Parse(time.RFC3339, f.Deadline); err == nil {
		deadline = at.UTC().Format("2006-01-02 15:04 UTC")
	}
	for _, detail := range [][2]string{
		{"Kind", f.Kind}, {"Agent", f.Agent}, {"Rule", strings.Join(f.Rules, ", ")},
		{"Deadline", deadline}, {"By", f.By},
	} {
		if detail[1] != "" {
			it.details = append(it.details, detail[0]+": "+inert(detail[1], maxName))
		}
	}
	return it
}

// addDraft reads the draft of an open round as the message is sent, so that nothing erased is ever sent or kept.
func (it *item) addDraft(v *view, taskID string) {
	pending, err := rules.ViewPending(v, &v.head.Workspace, v.record(rules.KindTask, taskID), "")
	if v.note(err); pending != nil {
		it.details = append(it.details, "Draft: "+inert(string(pending.Artefact), maxDraft))
	}
}

// oneLine cuts text to about limit characters, and spells out those that would break a line or be invisible.
func oneLine(text string, limit int) string {
	var b strings.Builder
	for _, r := range text {
		if limit <= 0 {
			return b.String() + "…"
		}
		shown := string(r)
		if !unicode.IsPrint(r) {
			shown = strings.Trim(strconv.QuoteRune(r), "'")
			limit -= len(shown) - 1
		}
		b.WriteString(shown)
		limit--
	}
	return b.String()
}

var (
	// A link starts with a scheme or two slashes, or is a host's address. A mention is an @ that starts a word.
	linkStart = regexp.MustCompile(`(?i)\b(mailto|tel|sms|https?):|:[/\\]|\\\\|www\.|\d\.\d+\.\d+\.\d|(^|[^\pL\pN])@`)
	// Browsers take other scripts' full stops for dots.
	domainEnd   = regexp.MustCompile(`[.。．｡][\pL\pM\pN]+(--[\pL\pN]+)?`)
	countryCode = regexp.MustCompile(`^[a-z]{2}$`)
	breakUp     = strings.NewReplacer(":", "[:]", ".", "[.]", "@", "[@]", `\\`, `\[\]`)
)

// inert returns others' text as one line in which no mail or chat client finds a link or a mention.
// They link bare names too, so example.com is written example[.]com.
func inert(text string, limit int) string {
	text = linkStart.ReplaceAllStringFunc(oneLine(text, limit), breakUp.Replace)
	return domainEnd.ReplaceAllStringFunc(text, func(match string) string {
		runes := []rune(match)
		label := strings.ToLower(norm.NFKC.String(string(runes[1:])))
		_, isTopLevel := publicsuffix.PublicSuffix("x." + label)
		isTopLevel = isTopLevel || countryCode.MatchString(label) // the list has some only with a second level
		if isTopLevel || strings.ContainsFunc(label, func(r rune) bool { return r > unicode.MaxASCII }) {
			return "[" + string(runes[0]) + "]" + string(runes[1:])
		}
		return match
	})
}
