package policyfile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/rules/policy"
	"github.com/chapd/chapd/log"
)

// CheckReviewers makes the server's check ahead of it, to name the line at fault.
func (f *File) CheckReviewers(workspace *chap.Descriptor) error {
	groups := map[string][]string{}
	for _, group := range workspace.Groups {
		groups[group.Group] = group.Members
	}
	return f.Locate(rules.CheckReviewers(f.Policy, workspace.ID, func(group string) []string { return groups[group] }))
}

// Explain says who would have to approve a canonical draft, in a line for each rule that matches.
func Explain(p *policy.Policy, kind, agent string, draft []byte) ([]string, error) {
	matched, err := p.Match(policy.Draft{Kinds: []string{kind}, Agents: []string{agent}, Content: draft})
	if err != nil {
		return nil, fmt.Errorf("the draft would be refused: %w", err)
	}
	var lines []string
	for _, rule := range matched {
		line := needs(rule.Name, *rule.Approvals, rule.Reviewers)
		if e := rule.Escalate; e != nil {
			line += fmt.Sprintf("; after %s also from %s", e.After, AnyOf(e.To))
		}
		if rule.ExpiresAfter != 0 {
			line += fmt.Sprintf("; expires after %s", rule.ExpiresAfter)
		}
		lines = append(lines, line)
	}
	return lines, nil
}

// HasDraft reports whether a task has a draft that [Demands] can judge.
func HasDraft(task *chap.TaskView) bool { return task.Review != nil && task.ErasedAt == "" }

// Demands says what a policy, which may be nil, asks of a task's latest draft.
func Demands(p *policy.Policy, task *chap.TaskView) string {
	if p == nil {
		return needs(policy.AsRequested, task.Review.Needed, task.Review.RequestedTo)
	}
	content, err := log.Canonical(task.Artefact)
	if err != nil {
		return "unreadable: " + err.Error()
	}
	agents := slices.Concat([]string{task.Assignee}, task.Review.Authors)
	matched, err := p.Match(policy.Draft{Kinds: []string{task.Kind}, Agents: agents, Content: content})
	if err != nil {
		return "refused: " + err.Error()
	}
	var parts []string
	for _, rule := range matched {
		parts = append(parts, needs(rule.Name, *rule.Approvals, rule.Reviewers))
	}
	slices.Sort(parts)
	return strings.Join(parts, "; ")
}

func needs(rule string, approvals int, reviewers []string) string {
	return fmt.Sprintf("%s: %d from %s", rule, approvals, AnyOf(reviewers))
}

// AnyOf lists people and groups, of whom any may vote.
func AnyOf(reviewers []string) string {
	var names []string
	for _, uri := range reviewers {
		names = append(names, strings.TrimPrefix(uri, "group:"))
	}
	return strings.Join(names, " or ")
}
