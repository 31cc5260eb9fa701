package rules

import (
	"fmt"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/log"
)

// The kinds of record that can be listed.
const (
	// The State of a member's record is one of [MemberTypes], for as long as it is a member.
	KindMember = "member"

	KindTask         = "task"
	KindWhisper      = "whisper"
	KindDeliberation = "deliberation"
)

// A Key names a record within a workspace. An ID is any text of at most 256 bytes.
type Key struct{ Kind, ID string }

// A Record is one piece of a workspace's state. Only the rules read Data; the
// other fields say where a store must file it. Records are replaced, never deleted.
type Record struct {
	Key
	Data []byte
	// State and Created place the record in lists. Created is the seq of the
	// entry that made it, or made it anew: a member can leave and join again. A
	// record with no State is in no list.
	State   string
	Created int64
	// Queued is the seq from which the record has waited for a person, or 0.
	Queued int64
	// Due is when the record's [Timer] is to be sent, or zero.
	Due time.Time
	// Deadline is when a queued task's review expires, or zero.
	Deadline time.Time
}

// State is a workspace's state and log, as of some [Head].
type State interface {
	// Record returns a record's data, or nil if there is none.
	Record(Key) ([]byte, error)
	// List returns the first records of a kind that are in one of the states,
	// in order of creation.
	List(kind string, states []string, limit int) ([]Record, error)
	// Entry returns an entry that is in the log.
	Entry(seq int64) (log.Entry, error)
}

// A Head is where a workspace stands. Size is 0 for one that does not exist
// yet; its Workspace then holds only the server's Defaults and Rules.
type Head struct {
	Size      int64
	Link      log.Hash
	Arrived   time.Time
	Workspace Workspace
}

// A Workspace is the part of the state that every call needs. Its slices are
// replaced, never changed, so a copy of the struct is a copy of the state.
type Workspace struct {
	Created          string       `json:"created"`
	Profiles         []string     `json:"profiles"`
	Paused           bool         `json:"paused,omitzero"`
	Mode             string       `json:"mode"`
	ModeCeiling      string       `json:"mode_ceiling"`
	StepUpWindow     int64        `json:"step_up_window_sec"`
	RoutingPolicyURI string       `json:"routing_policy_uri,omitzero"`
	SignaturePolicy  string       `json:"signature_policy"`
	JoinPolicy       string       `json:"join_policy"`
	ReviewRule       chap.Rule    `json:"review_rule"`
	RequireDigest    bool         `json:"require_digest,omitzero"`
	LogRefusals      *bool        `json:"log_refusals,omitzero"`
	Defaults         log.Defaults `json:"defaults,omitzero"`

	// Imported marks a read-only archive. Foreign marks one that chapd's rules
	// did not make.
	Imported bool `json:"imported,omitzero"`
	Foreign  bool `json:"foreign,omitzero"`

	EverJoined bool  `json:"ever_joined,omitzero"`
	Members    int64 `json:"members,omitzero"`
	Tasks      int64 `json:"tasks,omitzero"`
	Overrides  int64 `json:"overrides,omitzero"`

	// Rules is the version of the rules, or 0 for version 1.
	Rules int `json:"rules,omitzero"`
	// UpgradedSeq is the entry that ended version 1, and RecoveredSeq the latest
	// that accepted a loss. Each is 0 if there is none.
	UpgradedSeq  int64 `json:"upgraded_seq,omitzero"`
	RecoveredSeq int64 `json:"recovered_seq,omitzero"`
	// RecoveredAt is when that entry arrived, in Unix milliseconds.
	RecoveredAt int64     `json:"recovered_at,omitzero"`
	PausedBy    string    `json:"paused_by,omitzero"`
	Groups      int64     `json:"groups,omitzero"`
	GroupBytes  int       `json:"group_bytes,omitzero"`
	Policy      PolicyRef `json:"policy,omitzero"`
	Absences    int64     `json:"absences,omitzero"`
	// Erasable is set if content is sealed, as it has been since the entry after ErasableSeq.
	Erasable    bool      `json:"erasable,omitzero"`
	ErasableSeq int64     `json:"erasable_seq,omitzero"`
	Retention   Retention `json:"retention,omitzero"`
	MinACR      string    `json:"min_acr,omitzero"`
	HasSignIn   bool      `json:"has_sign_in,omitzero"`
	Invitations int64     `json:"invitations,omitzero"`
	EverRemoved bool      `json:"ever_removed,omitzero"`
}

// A record is a typed piece of state. file gives its Record, less the Data.
type record interface{ file() Record }

// A millis is a time in a record: Unix milliseconds, 0 for none.
type millis int64

func (m millis) String() string {
	if m == 0 {
		return ""
	}
	return log.FormatTime(time.UnixMilli(int64(m)))
}

// A reader reads typed state. It keeps the first fault of the store and gives
// nothing in place of what it could not read, so that rules need not check each
// read: whoever made the reader discards their answer if fault is set.
type reader struct {
	state State
	// ws is a copy, which a rule may change.
	ws Workspace
	// now is the time of the call, and 0 in a view.
	now   millis
	fault error
	// lastMembership saves reading a voter's groups again for each scope.
	lastMembership *membership
}

func (r *reader) check(err error) bool {
	if r.fault == nil {
		r.fault = err
	}
	return err == nil
}

func (r *reader) entry(seq int64) log.Entry {
	entry, err := r.state.Entry(seq)
	r.check(err)
	return entry
}

func load[T any](r *reader, kind, id string) *T {
	if id == "" {
		return nil
	}
	data, err := r.state.Record(Key{kind, id})
	if !r.check(err) || data == nil {
		return nil
	}
	if item := unpack[T](r, data); r.fault == nil {
		return item
	}
	return nil
}

func list[T any](r *reader, kind string, states []string, limit int) []*T {
	records, err := r.state.List(kind, states, limit)
	r.check(err)
	items := make([]*T, len(records))
	for i, record := range records {
		items[i] = unpack[T](r, record.Data)
	}
	return items
}

func unpack[T any](r *reader, data []byte) *T {
	item := new(T)
	if err := json.Unmarshal(data, item); err != nil {
		r.check(fmt.Errorf("reading a stored %T: %w", *item, err))
	}
	return item
}
