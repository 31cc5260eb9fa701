package rules

import (
	"cmp"
	"slices"

	"github.com/chapd/chapd/chap"
)

var control = profile{"control", map[string]method{
	"control.pause":            define(pause, privileged),
	"control.resume":           define(resume, privileged|whilePaused),
	"control.cancel":           define(onTask(cancel), privileged, "task_id"),
	"control.supersede":        define(onTask(supersede), privileged, "task_id", "successor_task"),
	"control.set_mode_ceiling": define(setModeCeiling, privileged|unsealed),
	"control.snapshot":         define(takeSnapshot, privileged|unsealed),
	"control.rollback":         define(rollBack, privileged|unsealed),
}}

func cancel(s *step, t *task, _ *taskParams) (any, error) {
	switch {
	case t.settled():
		return nil, chap.Refuse(chap.CodeWrongTaskState, "the task is %s, so it cannot be cancelled", t.State)
	case s.isHeld(t):
		return nil, errHeld()
	}
	if err := s.needOwner(t, "cancel"); err != nil {
		return nil, err
	}
	return s.move(t, chap.StateCancelled), nil
}

type supersedeParams struct {
	taskParams
	Successor struct {
		Kind           name `json:"kind"`
		Assignee       name `json:"assignee"`
		Mode           name `json:"mode"`
		ReviewRequired bool `json:"review_required"`
	} `json:"successor_task"`
	Reason string `json:"reason"`
}

func supersede(s *step, old *task, p *supersedeParams) (any, error) {
	switch {
	case s.isHeld(old):
		return nil, errHeld()
	case p.Successor.Kind == "":
		return nil, invalid("params.successor_task.kind is missing: a task needs a kind")
	}
	if err := s.needControl(old, "supersede"); err != nil {
		return nil, err
	}
	successor := &task{
		Kind: string(p.Successor.Kind), Assignee: cmp.Or(string(p.Successor.Assignee), old.Assignee),
		Mode:           string(p.Successor.Mode),
		ReviewRequired: p.Successor.ReviewRequired || old.ReviewRequired,
	}
	if err := s.replace(old, successor, chap.StateSuperseded); err != nil {
		return nil, err
	}
	return struct {
		NewTaskID  string `json:"new_task_id"`
		Reason     string `json:"reason,omitzero"`
		Superseded string `json:"superseded_task_id"`
	}{successor.ID, p.Reason, old.ID}, nil
}

type ceilingParams struct {
	New    name   `json:"new_ceiling"`
	Alias  name   `json:"mode_ceiling"`
	Reason string `json:"reason"`
}

func setModeCeiling(s *step, p *ceilingParams) (any, error) {
	before := s.ws.ModeCeiling
	s.ws.ModeCeiling = string(cmp.Or(p.New, p.Alias))
	if !slices.Contains(modeOrder, s.ws.ModeCeiling) {
		return nil, invalid("params.new_ceiling must be shadow, trial or production")
	}
	if err := s.checkRaise(before); err != nil {
		return nil, err
	}
	return struct {
		Ceiling string `json:"mode_ceiling"`
		Reason  string `json:"reason,omitzero"`
	}{s.ws.ModeCeiling, p.Reason}, nil
}
