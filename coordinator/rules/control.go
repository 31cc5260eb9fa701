package rules

import (
	"cmp"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
)

var control = profile{"control", map[string]method{
	"control.pause":            define(pause, privileged),
	"control.resume":           define(resume, privileged|whilePaused),
	"control.cancel":           define(cancel, privileged, "task_id"),
	"control.supersede":        define(supersede, privileged, "task_id", "successor_task"),
	"control.set_mode_ceiling": define(setModeCeiling, privileged),
	"control.snapshot":         define(takeSnapshot, privileged),
	"control.rollback":         define(rollBack, privileged),
}}

type pauseParams struct {
	taskParams
	Scope          name `json:"scope"`
	ParticipantURI name `json:"participant_uri"`
	URI            name `json:"uri"`
	InFlightPolicy name `json:"in_flight_policy"`
}

type pauseResult struct {
	InFlightPolicy name   `json:"in_flight_policy,omitzero"`
	ParticipantURI string `json:"participant_uri,omitzero"`
	Paused         *bool  `json:"paused,omitzero"`
	Scope          string `json:"scope"`
	State          string `json:"state,omitzero"`
	TaskID         name   `json:"task_id,omitzero"`
	Workspace      string `json:"workspace,omitzero"`
}

func pause(s *step, p *pauseParams) (any, error)  { return s.setPaused(p, true) }
func resume(s *step, p *pauseParams) (any, error) { return s.setPaused(p, false) }

func (s *step) setPaused(p *pauseParams, paused bool) (any, error) {
	scope, err := choose("scope", p.Scope, "task", "task", "participant", "workspace")
	switch scope {
	case "task":
		state, err := s.pauseTask(p.TaskID, paused)
		return pauseResult{Scope: scope, State: state, TaskID: p.TaskID}, err
	case "participant":
		m := s.member(string(cmp.Or(p.ParticipantURI, p.URI)))
		if m == nil {
			return nil, invalid("participant_uri must name a member of this workspace")
		}
		if !paused && m.URI == s.call.From {
			return nil, forbidden("a participant cannot resume itself: another member must")
		}
		m.Paused = paused
		s.save(m)
		result := pauseResult{ParticipantURI: m.URI, Paused: &paused, Scope: scope}
		if paused {
			result.InFlightPolicy = cmp.Or(p.InFlightPolicy, "allow_to_complete")
		}
		return result, nil
	case "workspace":
		s.ws.Paused = paused
		return pauseResult{Scope: scope, State: s.ws.state(), Workspace: s.call.Workspace}, nil
	}
	return nil, err
}

func (s *step) pauseTask(id name, paused bool) (state string, _ error) {
	t, err := s.task(id)
	switch {
	case id == "":
		return "", invalid(`params.task_id is missing: name a task, or set scope to "participant" or "workspace"`)
	case err != nil:
		return "", err
	case paused && t.settled():
		return "", Refuse(CodeWrongTaskState, "the task is %s, so it cannot be paused", t.State)
	case paused:
		if t.State != StatePaused {
			t.PausedFrom = t.State
		}
		return s.move(t, StatePaused).State, nil
	case t.State != StatePaused:
		return "", Refuse(CodeWrongTaskState, "the task is %s, not paused", t.State)
	}
	return s.move(t, t.PausedFrom).State, nil
}

func cancel(s *step, p *taskParams) (any, error) {
	t, err := s.task(p.TaskID)
	switch {
	case err != nil:
		return nil, err
	case t.settled():
		return nil, Refuse(CodeWrongTaskState, "the task is %s, so it cannot be cancelled", t.State)
	case s.isHeld(t):
		return nil, errHeld()
	}
	return s.move(t, StateCancelled), nil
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

func supersede(s *step, p *supersedeParams) (any, error) {
	old, err := s.task(p.TaskID)
	switch {
	case err != nil:
		return nil, err
	case s.isHeld(old):
		return nil, errHeld()
	case p.Successor.Kind == "":
		return nil, invalid("params.successor_task.kind is missing: a task needs a kind")
	}
	successor := &task{
		Kind: string(p.Successor.Kind), Assignee: cmp.Or(string(p.Successor.Assignee), old.Assignee), Mode: string(p.Successor.Mode),
		ReviewRequired: p.Successor.ReviewRequired || old.ReviewRequired,
	}
	if err := s.replace(old, successor, StateSuperseded); err != nil {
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
	s.ws.ModeCeiling = string(cmp.Or(p.New, p.Alias))
	if !slices.Contains(modeOrder, s.ws.ModeCeiling) {
		return nil, invalid("params.new_ceiling must be shadow, trial or production")
	}
	return struct {
		Ceiling string `json:"mode_ceiling"`
		Reason  string `json:"reason,omitzero"`
	}{s.ws.ModeCeiling, p.Reason}, nil
}

const (
	kindSnapshot = "snapshot"
	// A list in a snapshot ends at whichever of these it reaches first.
	maxSnapshotItems = 1000
	maxSnapshotBytes = 256 << 10
)

// A snapshot names the entry whose result holds its content.
type snapshot struct {
	ID  string `json:"id"`
	Seq int64  `json:"seq"`
}

func (s *snapshot) file() Record { return Record{Key: Key{kindSnapshot, s.ID}, Created: s.Seq} }

type snapshotContent struct {
	AuditSeq int64    `json:"audit_seq"`
	Include  []string `json:"include"`
	Label    name     `json:"label,omitzero"`
	State    struct {
		AuditSeq         int64            `json:"audit_seq,omitzero"`
		Members          []snapshotMember `json:"members,omitempty"`
		ModeCeiling      string           `json:"mode_ceiling,omitzero"`
		OpenTasks        []snapshotTask   `json:"open_tasks,omitempty"`
		RoutingPolicyURI string           `json:"routing_policy_uri,omitzero"`
	} `json:"state"`
	// Truncated names the lists that were cut short.
	Truncated []string `json:"truncated,omitempty"`
	Workspace string   `json:"workspace"`
}

type snapshotMember struct {
	Role   string   `json:"role"`
	Scopes []string `json:"scopes,omitempty"`
	Type   string   `json:"type"`
	URI    string   `json:"uri"`
}

type snapshotTask struct {
	Assignee string `json:"assignee"`
	ID       string `json:"id"`
	Kind     string `json:"kind"`
	State    string `json:"state"`
}

// summarise lists records by the fields that T shares with them, within a snapshot's limits.
func summarise[T any](s *step, content *snapshotContent, slice, kind string, states []string) []T {
	var items []T
	size := 0
	for _, item := range list[T](&s.reader, kind, states, maxSnapshotItems+1) {
		encoded, err := json.Marshal(item)
		s.check(err)
		if size += len(encoded); len(items) == maxSnapshotItems || size > maxSnapshotBytes {
			content.Truncated = append(content.Truncated, slice)
			break
		}
		items = append(items, *item)
	}
	return items
}

type snapshotParams struct {
	Include names `json:"include"`
	Label   name  `json:"label"`
}

func takeSnapshot(s *step, p *snapshotParams) (any, error) {
	if p.Include == nil {
		p.Include = names{"members", "open_tasks", "mode_ceiling"}
	} else if len(p.Include) == 0 {
		return nil, invalid("params.include is empty: name what to keep, or leave it out")
	}
	content := &snapshotContent{AuditSeq: s.pending.Seq, Include: p.Include, Label: p.Label, Workspace: s.call.Workspace}
	for _, slice := range union(nil, p.Include...) {
		switch slice {
		case "members":
			content.State.Members = summarise[snapshotMember](s, content, slice, kindMember, memberTypes)
		case "open_tasks":
			content.State.OpenTasks = summarise[snapshotTask](s, content, slice, KindTask, openStates)
		case "mode_ceiling":
			content.State.ModeCeiling = s.ws.ModeCeiling
		case "policy":
			content.State.RoutingPolicyURI = s.ws.RoutingPolicyURI
		case "audit", "all":
			content.State.AuditSeq = s.pending.Seq
		}
	}
	canonical, err := encode(content)
	saved := &snapshot{s.newID("art_"), s.pending.Seq}
	s.save(saved)
	type artefact struct {
		Content     *snapshotContent `json:"content"`
		ContentHash log.Hash         `json:"content_hash"`
		ID          string           `json:"id"`
		Kind        string           `json:"kind"`
		ProducedAt  string           `json:"produced_at"`
		ProducedBy  string           `json:"produced_by"`
	}
	return struct {
		Artefact artefact `json:"artefact"`
		AuditSeq int64    `json:"audit_seq"`
		ID       string   `json:"snapshot_artefact_id"`
	}{artefact{content, log.Digest(canonical), saved.ID, "snapshot", s.now.String(), s.call.From}, saved.Seq, saved.ID}, err
}

type rollbackParams struct {
	ID      name   `json:"to_snapshot_artefact_id"`
	Alias   name   `json:"snapshot_artefact_id"`
	Short   name   `json:"snapshot_id"`
	Restore names  `json:"what_to_restore"`
	Reason  string `json:"reason"`
}

func rollBack(s *step, p *rollbackParams) (any, error) {
	id := string(cmp.Or(p.ID, p.Alias, p.Short))
	saved := load[snapshot](&s.reader, kindSnapshot, id)
	switch {
	case id == "":
		return nil, invalid("params.to_snapshot_artefact_id is missing: name the snapshot")
	case saved == nil:
		return nil, Refuse(CodeUnknownSnapshot, "snapshot %q is not in this workspace: use the id that control.snapshot returned", id)
	case p.Restore != nil && len(p.Restore) == 0:
		return nil, invalid("params.what_to_restore is empty: name what to restore, or leave it out")
	}
	content := unpack[snapshotContent](&s.reader, rawjson.Get(s.entry(saved.Seq).Result, "artefact", "content"))
	if p.Restore == nil {
		p.Restore = content.Include
	}
	var restored []string
	if slices.Contains(p.Restore, "mode_ceiling") && content.State.ModeCeiling != "" {
		s.ws.ModeCeiling, restored = content.State.ModeCeiling, append(restored, "mode_ceiling")
	}
	if slices.Contains(p.Restore, "members") && len(content.State.Members) > 0 {
		if slices.Contains(content.Truncated, "members") {
			return nil, invalid("the snapshot holds only some of the members: leave members out of what_to_restore")
		}
		s.restoreMembers(content.State.Members)
		restored = append(restored, "members")
	}
	return struct {
		AuditSeq int64    `json:"audit_seq"`
		Reason   string   `json:"reason,omitzero"`
		Restored []string `json:"restored"`
		ID       string   `json:"rolled_back_to"`
	}{saved.Seq, p.Reason, restored, id}, nil
}

// restoreMembers neither grants nor removes the role admin, since any member may roll back.
func (s *step) restoreMembers(saved []snapshotMember) {
	for _, was := range saved {
		if m := s.member(was.URI); m != nil {
			if m.Role != roleAdmin && was.Role != roleAdmin {
				m.Role = was.Role
			}
			m.Scopes = was.Scopes
			s.save(m)
		}
	}
}
