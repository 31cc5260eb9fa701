// Package audit checks a whole CHAP log: its chain, its rules, its signatures and
// a checkpoint. The verifiers in package evidence and the server's import share
// it, so it needs neither a database nor a client.
package audit

import (
	"errors"
	"fmt"

	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/proof"
)

// An Outcome is the answer of one check, or of a whole report.
type Outcome string

// A report fails if any check fails. Otherwise it holds unless one cannot tell.
const (
	Holds      Outcome = "holds"
	Fails      Outcome = "fails"
	CannotTell Outcome = "cannot-tell"
	// Skipped is the outcome of a check that did not apply, never of a report.
	Skipped Outcome = "skipped"
)

// A Check is one question put to the evidence.
type Check struct {
	Name    string  `json:"name"`
	Outcome Outcome `json:"outcome"`
	// Detail says what was found, for people.
	Detail string `json:"detail"`
	// Seq is the first entry at fault, if the fault is an entry's.
	Seq *int64 `json:"seq,omitzero"`
	// Cause is the error that ended the check, if one did.
	Cause error `json:"-"`
}

// Findings are what every report holds.
type Findings struct {
	Outcome Outcome `json:"outcome"`
	Checks  []Check `json:"checks"`
	// Notes point out what is odd, but decides nothing.
	Notes []string `json:"notes"`
	// NotEstablished lists what the evidence leaves open, even if it holds.
	NotEstablished []string `json:"not_established"`
}

// Add lists checks, and lowers the outcome to the worst of them.
func (f *Findings) Add(checks ...Check) {
	for _, c := range checks {
		f.Checks = append(f.Checks, c)
		switch {
		case c.Outcome == Fails, c.Outcome == CannotTell && f.Outcome != Fails, c.Outcome == Holds && f.Outcome == "":
			f.Outcome = c.Outcome
		}
	}
}

// Cause returns what the first check that has the report's outcome found. A fault
// of a record comes last, so that its age does not hide what was altered.
func (f *Findings) Cause() (detail string) {
	for _, c := range f.Checks {
		if c.Outcome == f.Outcome && c.Name != "record" {
			return c.Detail
		} else if c.Outcome == f.Outcome {
			detail = c.Detail
		}
	}
	return detail
}

// Note adds to Notes.
func (f *Findings) Note(format string, args ...any) {
	f.Notes = append(f.Notes, fmt.Sprintf(format, args...))
}

// LeaveOpen adds what to NotEstablished, if it applies.
func (f *Findings) LeaveOpen(applies bool, what string) {
	if applies {
		f.NotEstablished = append(f.NotEstablished, what)
	}
}

// Check returns a check with this outcome, whose Detail is formatted as by [fmt.Sprintf].
func (o Outcome) Check(name, format string, args ...any) Check {
	return Check{Name: name, Outcome: o, Detail: fmt.Sprintf(format, args...)}
}

// Faulted returns the check that err ended.
func Faulted(name string, err error) Check {
	c := Check{Name: name, Outcome: Fails, Detail: err.Error(), Cause: err}
	if at, ok := errors.AsType[*log.Break](err); ok {
		c.Seq = &at.Seq
	}
	for _, doubt := range []error{proof.ErrMalformed, proof.ErrOtherKey, proof.ErrNotCosigned, errors.ErrUnsupported} {
		if errors.Is(err, doubt) {
			c.Outcome = CannotTell
		}
	}
	return c
}

// Answer returns true, false or, if the check gave neither, nil.
func (c Check) Answer() *bool {
	if c.Outcome != Holds && c.Outcome != Fails {
		return nil
	}
	return new(c.Outcome == Holds)
}
