package log

import (
	"strconv"

	"github.com/gowebpki/jcs"
	lru "github.com/hashicorp/golang-lru/v2"
)

// sortedOutlines holds what jcs made of recent outlines of up to maxKeptOutline bytes. A client repeats a few.
var sortedOutlines, _ = lru.New[string, []byte](256) // it fails only for a size of 0

const maxKeptOutline = 1 << 10

// reorder returns the canonical form of a text that [survey] found plain. Only the order of its members
// can change, so jcs is given its outline: the text with its values replaced by 0, 1, 2 and so on.
func reorder(plain []byte) ([]byte, error) {
	values := make([][]byte, 0, 16)
	outline := replaceValues(make([]byte, 0, 256), plain, func(out, value []byte) []byte {
		values = append(values, value)
		return strconv.AppendInt(out, int64(len(values)-1), 10)
	})
	sorted, err := sortOutline(string(outline))
	if err != nil {
		return nil, err
	}
	return replaceValues(make([]byte, 0, len(plain)), sorted, func(out, number []byte) []byte {
		i, _ := strconv.Atoi(string(number))
		return append(out, values[i]...)
	}), nil
}

func sortOutline(outline string) ([]byte, error) {
	if sorted, ok := sortedOutlines.Get(outline); ok {
		return sorted, nil
	}
	sorted, err := jcs.Transform([]byte(outline))
	if err == nil && len(outline) <= maxKeptOutline {
		sortedOutlines.Add(outline, sorted)
	}
	return sorted, err
}

// replaceValues appends a plain text to out, but has replace append each string, number, boolean and null.
func replaceValues(out, plain []byte, replace func(out, value []byte) []byte) []byte {
	for len(plain) > 0 {
		rest, isScalar := skipScalar(plain)
		if !isScalar {
			rest = plain[1:]
		}
		token := plain[:len(plain)-len(rest)]
		if isName := len(rest) > 0 && rest[0] == ':'; isScalar && !isName {
			out = replace(out, token)
		} else {
			out = append(out, token...)
		}
		plain = rest
	}
	return out
}
