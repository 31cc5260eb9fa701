package rules

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/rawjson"
)

// Limits on what the state keeps. Drafts, inputs and comments stay in the log,
// and are bounded only by the size of a call.
const (
	maxName   = chap.MaxNameBytes
	maxList   = 256      // items in a list of names
	maxObject = 16 << 10 // bytes of capabilities or routing hints
)

// A name is a short string. Null is the empty name, as for every optional param.
type name string

func (n *name) UnmarshalJSON(value []byte) error {
	if value[0] != '"' && value[0] != 'n' {
		return errors.New("must be a string")
	}
	return (*label)(n).UnmarshalJSON(value)
}

// A label is a name for which CHAP takes any JSON. A value that is not a string
// stands for its JSON text.
type label string

func (l *label) UnmarshalJSON(value []byte) error {
	*l = label(rawjson.Text(value))
	if len(*l) > maxName {
		return fmt.Errorf("is %d bytes long; the limit for a name is %d", len(*l), maxName)
	}
	return nil
}

// names is a list of names. It is nil when absent, and empty when sent empty.
type names []string

func (n *names) UnmarshalJSON(value []byte) error {
	if value[0] == 'n' {
		return nil
	}
	var items []*string
	if json.Unmarshal(value, &items) != nil || slices.Contains(items, nil) {
		return errors.New("must be a list of strings")
	}
	if len(items) > maxList {
		return fmt.Errorf("has %d items; the limit is %d", len(items), maxList)
	}
	*n = make(names, len(items))
	for i, item := range items {
		if len(*item) > maxName {
			return fmt.Errorf("has an item of %d bytes; the limit for a name is %d", len(*item), maxName)
		}
		(*n)[i] = *item
	}
	return nil
}

// recipients is one URI or a list of them, without repeats.
type recipients []string

func (r *recipients) UnmarshalJSON(value []byte) error {
	if value[0] == '"' {
		value = slices.Concat([]byte("["), value, []byte("]"))
	}
	var list names
	if err := list.UnmarshalJSON(value); err != nil {
		return err
	}
	if slices.Contains(list, "") {
		return errors.New("must not hold an empty URI")
	}
	*r = union(nil, list...)
	return nil
}

// An object is a small JSON object that the rules keep without reading it.
type object jsontext.Value

func (o *object) UnmarshalJSON(value []byte) error {
	switch {
	case value[0] == 'n':
	case value[0] != '{':
		return errors.New("must be an object")
	case len(value) > maxObject:
		return fmt.Errorf("is %d bytes long; the limit is %d", len(value), maxObject)
	default:
		*o = slices.Clone(value)
	}
	return nil
}

func (o object) MarshalJSON() ([]byte, error) { return o, nil }

// An instant is an RFC 3339 time, or the zero time if it is absent or empty.
type instant time.Time

func (i *instant) UnmarshalJSON(value []byte) error {
	text := rawjson.Text(value)
	parsed, ok := parseTime(text)
	if !ok && text != "" {
		return errors.New("must be an RFC 3339 time, such as 2026-01-31T09:00:00Z")
	}
	*i = instant(parsed)
	return nil
}

// parseTime reads an RFC 3339 time, whose T and Z may be in either case.
func parseTime(text string) (time.Time, bool) {
	if text == "" { // as most deadlines are, and an error is costly to make
		return time.Time{}, false
	}
	parsed, err := time.Parse(time.RFC3339, strings.ToUpper(text))
	return parsed, err == nil
}

// decode reads the canonical object at a place in a call into a struct. Names
// match exactly.
func decode(place string, object []byte, into any) error {
	err := json.Unmarshal(object, into)
	fault, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return err
	}
	field := place + strings.ReplaceAll(string(fault.JSONPointer), "/", ".")
	if fault.Err != nil {
		return invalid("%.200s %v", field, fault.Err)
	}
	switch fault.GoType.Kind() {
	case reflect.String:
		return invalid("%.200s must be a string", field)
	case reflect.Bool:
		return invalid("%.200s must be true or false", field)
	case reflect.Int64:
		return invalid("%.200s must be a whole number", field)
	case reflect.Slice:
		return invalid("%.200s must be a list", field)
	default:
		return invalid("%.200s must be an object", field)
	}
}

// choose returns value, or fallback if it is empty, provided that it is allowed.
func choose(field string, value name, fallback string, allowed ...string) (string, error) {
	if value == "" {
		return fallback, nil
	}
	if !slices.Contains(allowed, string(value)) {
		return "", invalid("%s is %q; it must be one of %s", field, value, strings.Join(allowed, ", "))
	}
	return string(value), nil
}

// checkID refuses the ids that would be unsafe in a JavaScript client.
func checkID(field string, id name) error {
	if id == "__proto__" || id == "constructor" || id == "prototype" {
		return invalid("%s must not be %q: choose another", field, id)
	}
	return nil
}

// shortString returns the text of a string that could be a name, or else "".
func shortString(value []byte) string {
	if text := rawjson.String(value); len(text) <= maxName {
		return text
	}
	return ""
}

func isNull(value []byte) bool { return len(value) == 0 || value[0] == 'n' }

func orNull(value []byte) []byte {
	if len(value) == 0 {
		return []byte("null")
	}
	return value
}

// without returns a copy of list that lacks the items.
func without(list []string, items ...string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(item string) bool { return slices.Contains(items, item) })
}

// union returns list with the new, non-empty items added. It never writes to list.
func union(list []string, items ...string) []string {
	list = slices.Clip(list)
	if len(items) == 0 {
		return list
	}
	seen := map[string]bool{"": true}
	for _, item := range list {
		seen[item] = true
	}
	for _, item := range items {
		if !seen[item] {
			list, seen[item] = append(list, item), true
		}
	}
	return list
}
