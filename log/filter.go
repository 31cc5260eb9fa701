package log

import "time"

// A Filter selects the entries with FromSeq ≤ seq < ToSeq that match each of its
// other fields that is set.
type Filter struct {
	FromSeq, ToSeq       int64
	Method, From, TaskID string
	// Outcome is "accepted" or "refused".
	Outcome string
	// Since and Until select Since ≤ arrived < Until.
	Since, Until time.Time
}
