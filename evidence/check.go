// Package evidence checks a CHAP log, and the approvals in it that a TRACE record
// cites, without trusting the server that kept it. It reads the logs of CHAP
// 0.2.13 and 0.3 coordinators as well as chapd's, and needs no database.
//
// Reports quote the evidence, so escape their text before showing it.
package evidence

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

func (f *Findings) add(checks ...Check) {
	for _, c := range checks {
		f.Checks = append(f.Checks, c)
		switch {
		case c.Outcome == Fails, c.Outcome == CannotTell && f.Outcome != Fails, c.Outcome == Holds && f.Outcome == "":
			f.Outcome = c.Outcome
		}
	}
}

func (f *Findings) note(format string, args ...any) {
	f.Notes = append(f.Notes, fmt.Sprintf(format, args...))
}

func (f *Findings) leaveOpen(applies bool, what string) {
	if applies {
		f.NotEstablished = append(f.NotEstablished, what)
	}
}

func check(name string, outcome Outcome, format string, args ...any) Check {
	return Check{Name: name, Outcome: outcome, Detail: fmt.Sprintf(format, args...)}
}

// faulted returns the check that err ended.
func faulted(name string, err error) Check {
	c := Check{Name: name, Outcome: Fails, Detail: err.Error()}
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

// answer returns true, false or, if the check gave neither, nil.
func (c Check) answer() *bool {
	if c.Outcome != Holds && c.Outcome != Fails {
		return nil
	}
	return new(c.Outcome == Holds)
}
