package log

import (
	"bytes"
	"unicode/utf8"
)

// survey reports whether jcs would return b unchanged but for the order of its
// names (plain), and whether those are unique and in order, at a small part of
// jcs's cost. It says no to whatever takes thought (long numbers, \u escapes,
// names outside ASCII) and leaves that to jcs; FuzzCanonical holds the two together.
//
// With jsontext in its place, BenchmarkVerifyLog takes over 20% more processor time.
func survey(b []byte) (plain, sorted bool) {
	s := surveyor{sorted: true}
	rest, ok := s.skipValue(b, MaxDepth)
	return ok && len(rest) == 0, s.sorted
}

type surveyor struct{ sorted bool }

func (s *surveyor) skipValue(b []byte, levels int) (rest []byte, ok bool) {
	if len(b) == 0 || levels == 0 {
		return nil, false
	}
	switch b[0] {
	case '{':
		return s.skipItems(b, '}', levels-1)
	case '[':
		return s.skipItems(b, ']', levels-1)
	}
	return skipScalar(b)
}

func skipScalar(b []byte) (rest []byte, ok bool) {
	switch b[0] {
	case '"':
		return skipString(b)
	case 't':
		return bytes.CutPrefix(b, []byte("true"))
	case 'f':
		return bytes.CutPrefix(b, []byte("false"))
	case 'n':
		return bytes.CutPrefix(b, []byte("null"))
	case '0':
		return b[1:], true
	}
	b = bytes.TrimPrefix(b, []byte("-"))
	digits := 0
	for digits < len(b) && '0' <= b[digits] && b[digits] <= '9' {
		digits++
	}
	return b[digits:], 0 < digits && digits <= 15 && b[0] != '0'
}

func (s *surveyor) skipItems(b []byte, closer byte, levels int) (rest []byte, ok bool) {
	if len(b) > 1 && b[1] == closer {
		return b[2:], true
	}
	var name []byte
	for {
		b = b[1:]
		if closer == '}' {
			if name, b, ok = s.skipName(b, name); !ok {
				return nil, false
			}
		}
		if b, ok = s.skipValue(b, levels); !ok || len(b) == 0 {
			return nil, false
		}
		if b[0] != ',' {
			return b[1:], b[0] == closer
		}
	}
}

// skipName passes a name and its colon.
func (s *surveyor) skipName(b, previous []byte) (name, rest []byte, ok bool) {
	if len(b) == 0 || b[0] != '"' {
		return nil, nil, false
	}
	end := 1
	for end < len(b) && ' ' <= b[end] && b[end] < utf8.RuneSelf && b[end] != '"' && b[end] != '\\' {
		end++
	}
	rest, ok = bytes.CutPrefix(b[end:], []byte(`":`))
	s.sorted = s.sorted && bytes.Compare(previous, b[1:end]) < 0
	return b[1:end], rest, ok
}

func skipString(b []byte) (rest []byte, ok bool) {
	for at := 1; at < len(b); at++ {
		switch c := b[at]; {
		case c == '"':
			return b[at+1:], utf8.Valid(b[1:at])
		case c == '\\':
			if at++; at == len(b) || bytes.IndexByte([]byte(`"\bfnrt`), b[at]) < 0 {
				return nil, false
			}
		case c < ' ':
			return nil, false
		}
	}
	return nil, false
}
