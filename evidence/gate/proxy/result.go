package proxy

import (
	"errors"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/chapd/chapd/evidence/gate"
)

const (
	resultComplete = "complete"

	// noteMember holds the note of an edit in structuredContent.
	noteMember = "chapd_gate"
	noteSchema = `{"type":"string","description":"Present if a reviewer edited the call."}`

	// lostAnswer is the data of an error that stands in for an answer which never came.
	lostAnswer = "chapd: outcome unknown"
)

// outcomeOf returns what a tool's answer says of its call, as a [gate.Tool] would.
func outcomeOf(answer []byte) error {
	failure, result := get(answer, "error"), get(answer, "result")
	kind := text(result, "resultType")
	switch {
	case failure.Kind() == '{' && text(failure, "data") != lostAnswer:
		return errors.New("the server refused the call")
	case result.Kind() != '{':
		return gate.ErrOutcomeUnknown
	case get(result, "task").Kind() == '{' || (kind != "" && kind != resultComplete):
		return gate.ErrOutcomeUnknown // the work goes on out of the gate's sight
	case get(result, "isError").Kind() == 't':
		return errors.New("the tool failed")
	}
	return nil
}

// notRun answers with a tool error, which clients show to the model, and not
// with a protocol error, which many keep from it.
func notRun(id jsontext.Value, err error) []byte {
	return success(id, struct {
		Content []mcp.Content `json:"content"`
		IsError bool          `json:"isError"`
		Type    string        `json:"resultType"`
	}{[]mcp.Content{&mcp.TextContent{Text: gate.Explain(err)}}, true, resultComplete})
}

// An edit is a reviewer's change to a call, of which the agent must be told.
type edit struct {
	note string
	tool toolInfo
}

// addTo puts the note wherever a host may look in an object that has a "result" or an "error".
func (e edit) addTo(answer []byte) []byte {
	if get(answer, "error").Kind() == '{' {
		return set(answer, encode(text(answer, "error", "message")+" ("+e.note+")"), "error", "message")
	}
	result := get(answer, "result")
	if result.Kind() != '{' {
		return answer
	}
	content, note := items(result, "content"), e.note
	switch structured := get(result, "structuredContent"); {
	case structured == nil:
	case structured.Kind() == '{' && !e.tool.refusesNote:
		result = set(result, encode(note), "structuredContent", noteMember)
	default:
		// Only an error result may leave out what the schema asks for.
		if get(result, "isError").Kind() != 't' {
			note += ". The call succeeded, so do not repeat it: this is marked as an error only to tell of the edit"
		}
		note += ". Its result: " + string(structured)
		result = set(set(result, nil, "structuredContent"), []byte("true"), "isError")
	}
	content = append(content, encode(&mcp.TextContent{Text: note}))
	return set(answer, set(result, encode(content), "content"), "result")
}
