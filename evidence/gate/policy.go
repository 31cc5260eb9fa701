package gate

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"

	"github.com/cedar-policy/cedar-go"
	"github.com/cedar-policy/cedar-go/x/exp/ast"

	"github.com/chapd/chapd/evidence/acta"
	"github.com/chapd/chapd/internal/cedarjson"
	"github.com/chapd/chapd/internal/textfile"
	"github.com/chapd/chapd/log"
)

const (
	maxPolicyBytes = 1 << 20
	toolType       = "Tool"
)

var errNotPermitted = errors.New("the policy does not permit it")

// A Policy is a set of Cedar policies. Its request has the principal
// Agent::"<uri>", the action Action::"call" and the resource Tool::"<name>".
// Its context holds approved, arguments, and the arguments again with every
// number a decimal, as rounded_down and rounded_up.
type Policy struct {
	set    *cedar.PolicySet
	digest log.Hash
	// attributes and tools are the names that the policy mentions.
	attributes, tools cedarjson.Names
}

// ReadPolicy reads a policy from a file.
func ReadPolicy(file string) (*Policy, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, maxPolicyBytes+1))
	if err != nil {
		return nil, err
	}
	return ParsePolicy(file, content)
}

// ParsePolicy reads the content of a policy file. The digest in receipts covers
// the content and the file's base name.
func ParsePolicy(file string, content []byte) (*Policy, error) {
	if len(content) > maxPolicyBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d bytes", file, maxPolicyBytes)
	}
	text, err := io.ReadAll(textfile.Decode(bytes.NewReader(content)))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	// The parser would not end a comment at a carriage return, and so pass over a forbid after it.
	text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	set, err := cedar.NewPolicySetFromBytes(file, text)
	if err != nil {
		return nil, fmt.Errorf("%s is not a Cedar policy: %w", file, err)
	}
	if len(maps.Collect(set.All())) == 0 {
		return nil, fmt.Errorf("%s holds no policy, so every call would be denied", file)
	}
	p := &Policy{set, acta.PolicyDigest(file, content), cedarjson.Names{}, cedarjson.Names{}}
	for _, policy := range set.All() {
		p.noteNames((*ast.Policy)(policy.AST()))
	}
	return p, nil
}

func (p *Policy) noteNames(policy *ast.Policy) {
	noteTool := func(value cedar.Value) {
		if entity, ok := value.(cedar.EntityUID); ok && entity.Type == toolType {
			p.tools.Add(entity.ID)
		}
	}
	switch scope := policy.Resource.(type) {
	case ast.ScopeTypeEq:
		noteTool(scope.Entity)
	case ast.ScopeTypeIn:
		noteTool(scope.Entity)
	case ast.ScopeTypeIsIn:
		noteTool(scope.Entity)
	}
	for _, condition := range policy.Conditions {
		ast.Inspect(ast.NewNode(condition.Body), func(node ast.IsNode) bool {
			if value, ok := node.(ast.NodeValue); ok {
				noteTool(value.Value)
			}
			p.attributes.AddAttributes(node)
			return true
		})
	}
}

// A Verdict is what a policy makes of a call.
type Verdict string

// A call is denied, held for review, or run at once.
const (
	Deny   Verdict = "deny"
	Review Verdict = "review"
	Permit Verdict = "permit"
)

// A Judgement is a verdict, with the draft that reviewers would get.
type Judgement struct {
	Verdict Verdict
	// Draft is canonical JSON. Its task's kind would be the tool's name.
	Draft []byte
}

// Judge says what a gate would do with a call, and needs no server. A gate
// denies a call that gives an error: it is malformed, or the policy fails on it.
func (p *Policy) Judge(agent, tool string, arguments []byte) (Judgement, error) {
	a, err := newAction(tool, arguments)
	if err != nil {
		return Judgement{Verdict: Deny}, err
	}
	verdict, err := p.judge(agent, a)
	return Judgement{verdict, a.canonical}, err
}

func (p *Policy) judge(agent string, a *action) (Verdict, error) {
	if permitted, err := p.permits(agent, a, false); err != nil {
		return Deny, err
	} else if permitted {
		return Permit, nil
	}
	if permitted, err := p.permits(agent, a, true); !permitted {
		return Deny, err
	}
	return Review, nil
}

// permits reports whether agent may make the call. It must be permitted both as
// it is written and as a lenient tool may read it. Cedar skips a forbid that
// fails to evaluate, so any such failure is an error here.
func (p *Policy) permits(agent string, a *action, approved bool) (bool, error) {
	if permitted, err := p.evaluate(agent, a, approved, false); !permitted {
		return false, err
	}
	return p.evaluate(agent, a, approved, true)
}

func (p *Policy) evaluate(agent string, a *action, approved, lenient bool) (bool, error) {
	tool := cedar.String(a.tool)
	if lenient {
		tool = p.tools.Respell(a.tool)
	}
	context := a.tree.Context("arguments", p.attributes, lenient)
	context["approved"] = cedar.Boolean(approved)
	decision, diagnostic := cedar.Authorize(p.set, cedar.EntityMap{}, cedar.Request{
		Principal: cedar.NewEntityUID("Agent", cedar.String(agent)),
		Action:    cedar.NewEntityUID("Action", "call"),
		Resource:  cedar.NewEntityUID(toolType, tool),
		Context:   cedar.NewRecord(context),
	})
	if len(diagnostic.Errors) > 0 {
		failure := diagnostic.Errors[0]
		return false, fmt.Errorf("the policy at line %d cannot be evaluated for this call: %.300s",
			failure.Position.Line, failure.Message)
	}
	return decision == cedar.Allow, nil
}
