// Package policyfile reads a workspace's policy from YAML or JSON, knows the line of each part,
// and says what it asks of drafts.
package policyfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"github.com/chapd/chapd/coordinator/rules/policy"
	"github.com/chapd/chapd/internal/textfile"
	"github.com/chapd/chapd/log"
)

// maxBytes leaves room for comments around the largest policy.
const maxBytes = 4 * policy.MaxBytes

// lineBreak matches what YAML counts as one.
var lineBreak = regexp.MustCompile("\r\n|[\r\n\u0085\u2028\u2029]")

// pasted matches what copying from a page leaves where YAML's own syntax should be.
var pasted = regexp.MustCompile("(?m)^```|^[ -]*(\\w+:)? *\u00a0")

// A File is a policy that has passed every check that needs no workspace.
type File struct {
	*policy.Policy
	// JSON is the policy as the log holds it.
	JSON jsontext.Value

	name string
	root yaml.Node
}

// Read reads the named file, or standard input for "-".
func Read(name string) (*File, error) {
	text, err := textfile.Read(name, maxBytes)
	if err != nil {
		return nil, err
	}
	return Parse(name, text)
}

// Parse reads a policy's text. Its errors start with name.
func Parse(name string, text []byte) (_ *File, err error) {
	if len(text) > maxBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d bytes", name, maxBytes)
	}
	f := &File{name: name}
	if f.JSON, err = f.decode(text); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	f.Policy, err = policy.Parse(f.JSON)
	return f, f.Locate(err)
}

func (f *File) decode(text []byte) ([]byte, error) {
	if mistake := pasted.FindIndex(text); mistake != nil {
		line := len(lineBreak.FindAll(text[:mistake[1]], -1)) + 1
		return nil, fmt.Errorf("line %d has a Markdown fence or a no-break space, as pasted text may: "+
			"remove or retype it", line)
	}
	in := yaml.NewDecoder(bytes.NewReader(text))
	if err := in.Decode(&f.root); errors.Is(err, io.EOF) {
		return nil, errors.New("it holds no policy")
	} else if err != nil {
		return nil, fmt.Errorf("%w (indent with spaces, and put a when that starts with a quote or ! in single quotes)",
			err)
	}
	var next any
	if err := in.Decode(&next); next != nil || err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.New("it holds more than one document: put all the rules in one list")
	}
	if err := keepText(&f.root, lineBreak.Split(string(text), -1)); err != nil {
		return nil, err
	}
	var value any
	if err := f.root.Decode(&value); err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return log.JCS(encoded)
}

// keepText undoes what YAML makes of plain text: a name or a when stays a string,
// whatever it looks like. It refuses one that starts with !, which YAML takes for
// a tag and drops, so that "! context.draft.safe" would mean its opposite.
func keepText(node *yaml.Node, lines []string) error {
	for i, child := range node.Content {
		isScalarValue := node.Kind == yaml.MappingNode && i%2 == 1 && child.Kind == yaml.ScalarNode
		if isScalarValue && (node.Content[i-1].Value == "when" || node.Content[i-1].Value == "name") {
			if startsWith(lines, child, '!') {
				return fmt.Errorf("line %d: YAML gives a leading ! its own meaning: put the text in single quotes",
					child.Line)
			}
			child.Tag = "!!str"
		}
		if err := keepText(child, lines); err != nil {
			return err
		}
	}
	return nil
}

func startsWith(lines []string, node *yaml.Node, mark rune) bool {
	if node.Line > len(lines) {
		return false
	}
	line := []rune(lines[node.Line-1])
	return node.Column <= len(line) && line[node.Column-1] == mark
}

// Locate adds the file and line to a [*policy.Fault], and returns any other error as it is.
func (f *File) Locate(err error) error {
	fault, ok := errors.AsType[*policy.Fault](err)
	if !ok {
		return err
	}
	node := f.root.Content[0]
	line := node.Line
	for token := range jsontext.Pointer(fault.Pointer).Tokens() {
		key, value := child(node, token)
		if value == nil {
			break
		}
		node, line = value, key.Line
	}
	return fmt.Errorf("%s, line %d: %w", f.name, line, err)
}

// child returns a member of a mapping, or an item of a list as both key and value.
func child(node *yaml.Node, token string) (key, value *yaml.Node) {
	for i, item := range node.Content {
		switch {
		case node.Kind == yaml.SequenceNode && strconv.Itoa(i) == token:
			return item, item
		case node.Kind == yaml.MappingNode && i%2 == 0 && item.Value == token:
			return item, node.Content[i+1]
		}
	}
	return nil, nil
}

// Write writes a policy of the log as YAML that [Read] takes.
func Write(w io.Writer, document []byte) error {
	var file struct {
		Rules []struct {
			Name         string   `yaml:"name"`
			When         string   `yaml:"when,omitempty"`
			Reviewers    []string `yaml:"reviewers,flow"`
			Approvals    int      `yaml:"approvals,omitempty"`
			ExpiresAfter string   `yaml:"expires_after,omitempty"`
			Escalate     *struct {
				After string   `yaml:"after"`
				To    []string `yaml:"to"`
			} `yaml:"escalate,omitempty,flow"`
		} `yaml:"rules"`
	}
	if err := yaml.Unmarshal(document, &file); err != nil {
		return err
	}
	out := yaml.NewEncoder(w)
	out.SetIndent(2)
	return errors.Join(out.Encode(file), out.Close())
}
