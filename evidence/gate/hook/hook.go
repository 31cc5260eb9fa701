// Package hook lets a gate judge the tool calls of Claude Code, one event at a time.
package hook

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/evidence/gate"
)

// StarterPolicy is a Cedar policy for shell and file tools.
//
//go:embed starter.cedar
var StarterPolicy string

const (
	beforeUse    = "PreToolUse"
	afterUse     = "PostToolUse"
	afterFailure = "PostToolUseFailure"

	maxEventBytes = 64 << 20
)

// An Event is what the host gives a hook on standard input.
type Event struct {
	Name        string         `json:"hook_event_name"`
	Session     string         `json:"session_id"`
	Dir         string         `json:"cwd"`
	Tool        string         `json:"tool_name"`
	Input       jsontext.Value `json:"tool_input"`
	UseID       string         `json:"tool_use_id"`
	Interrupted bool           `json:"is_interrupt"`
}

// Read reads one event, and does not wait for the input to close.
func Read(r io.Reader) (e Event, _ error) {
	// The gate is strict about tool_input, and gives its denial a receipt.
	lax := json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if err := json.UnmarshalDecode(jsontext.NewDecoder(io.LimitReader(r, maxEventBytes), lax), &e); err != nil {
		return e, fmt.Errorf("standard input is not a hook's event of at most %d MiB: %w", maxEventBytes>>20, err)
	}
	if e.Name != beforeUse && e.Name != afterUse && e.Name != afterFailure {
		return e, fmt.Errorf("hook_event_name is %.50q, not %s, %s or %s", e.Name, beforeUse, afterUse, afterFailure)
	}
	return e, nil
}

// A decision is the answer to PreToolUse.
type decision struct {
	Event      string         `json:"hookEventName"`
	Permission string         `json:"permissionDecision"`
	Reason     string         `json:"permissionDecisionReason"`
	Input      jsontext.Value `json:"updatedInput,omitzero"`
	// Context reaches the model, which the reason for an "allow" does not.
	Context string `json:"additionalContext,omitzero"`
}

func (d decision) write(w io.Writer) error {
	d.Event = beforeUse
	answer, err := json.Marshal(map[string]decision{"hookSpecificOutput": d}, jsontext.AllowInvalidUTF8(true))
	if err == nil {
		_, err = w.Write(append(answer, '\n'))
	}
	return err
}

// Answer writes the answer to an event, if it has one. After an error the caller must block the call.
func Answer(ctx context.Context, g *gate.Gate, e Event, w io.Writer) error {
	ticket := fmt.Sprintf("%q %q", e.Session, e.UseID)
	switch {
	case e.Name == afterUse:
		return g.Finish(ticket, nil)
	case e.Name == afterFailure && e.Interrupted:
		return g.Finish(ticket, gate.ErrOutcomeUnknown)
	case e.Name == afterFailure:
		return g.Finish(ticket, errors.New("the tool failed"))
	}
	held, err := g.Hold(ctx, gate.Call{Tool: e.Tool, Arguments: e.arguments(), Dir: e.Dir, Ticket: ticket})
	if err == nil {
		err = held.Resume(ctx, func(_ context.Context, grant gate.Grant) error { return allow(w, grant) })
	}
	if errors.As(err, new(*gate.Pending)) || errors.As(err, new(*gate.Denial)) {
		return decision{Permission: "deny", Reason: gate.Explain(err)}.write(w)
	}
	return err
}

// arguments leaves out a shell command's description. It has no effect, a model rewords
// it when it repeats the command, and it need not tell a reviewer the truth.
func (e *Event) arguments() jsontext.Value {
	var input map[string]jsontext.Value
	if (e.Tool != "Bash" && e.Tool != "PowerShell") || json.Unmarshal(e.Input, &input) != nil {
		return e.Input
	}
	delete(input, "description")
	arguments, err := json.Marshal(input)
	if err != nil {
		return e.Input
	}
	return arguments
}

// allow says nothing of a call that no person approved, which leaves it to the host's own permissions.
func allow(w io.Writer, grant gate.Grant) error {
	if grant.TaskID == "" {
		return nil
	}
	d := decision{Permission: "allow", Reason: "chapd gate: approved as task " + grant.TaskID, Input: grant.Arguments}
	if grant.Edited {
		d.Reason, d.Context = grant.EditNote(), grant.EditNote()
	}
	return d.write(w)
}

// Settings returns the host's settings that run a shell command for every tool, for at most limit.
func Settings(command string, limit time.Duration) ([]byte, error) {
	type hook struct {
		Type      string `json:"type"`
		Command   string `json:"command"`
		Timeout   int    `json:"timeout"`
		OnFailure string `json:"onFailure,omitzero"`
	}
	type matcher struct {
		Matcher string `json:"matcher"`
		Hooks   []hook `json:"hooks"`
	}
	after := hook{Type: "command", Command: command, Timeout: int(limit.Seconds())}
	// Only status 2 blocks a call, and a program that is missing or killed gives another.
	before := hook{"command", command + " || exit 2", after.Timeout, "block"}
	return json.Marshal(map[string]map[string][]matcher{"hooks": {
		beforeUse:    {{"*", []hook{before}}},
		afterUse:     {{"*", []hook{after}}},
		afterFailure: {{"*", []hook{after}}},
	}}, json.Deterministic(true), jsontext.WithIndent("  "))
}
