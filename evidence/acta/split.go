package acta

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/log"
)

// maxSize is the size in bytes of the largest receipt.
const maxSize = 1 << 20

// A Text is a piece of input that should be one receipt.
type Text struct {
	File string
	Line int
	JSON []byte
}

// Hash returns the hash that a link to this receipt holds.
func (t Text) Hash() (log.Hash, error) {
	canonical, err := t.canonical()
	if err == nil {
		_, err = parse(canonical)
	}
	return log.Digest(canonical), err
}

func (t Text) canonical() ([]byte, error) {
	if bytes.HasPrefix(t.JSON, []byte("[")) {
		return nil, errors.New("a receipt is an object, not an array; jq -c '.[]' turns an array into JSON Lines")
	}
	if len(t.JSON) > maxSize {
		return nil, fmt.Errorf("larger than the limit of %d bytes for a receipt", maxSize)
	}
	return log.JCS(t.JSON)
}

// Split cuts UTF-8 input into receipts, in bounded memory. A receipt takes one
// line, or, if that line leaves an object open, all lines up to the next that
// starts with "{". So damage to one receipt never hides the next.
func Split(file string, r io.Reader) iter.Seq2[Text, error] {
	return func(yield func(Text, error) bool) {
		lines := bufio.NewReaderSize(r, 64<<10)
		for number := 1; ; number++ {
			text := Text{File: file, Line: number}
			raw, err := appendLine(nil, lines)
			if leavesOpen(raw) {
				for ; err == nil; number++ {
					var next []byte
					if next, err = lines.Peek(1); err != nil || next[0] == '{' {
						break
					}
					raw, err = appendLine(raw, lines)
				}
			}
			if err != nil && !errors.Is(err, io.EOF) {
				yield(Text{}, err)
				return
			}
			if text.JSON = raw; len(raw) <= maxSize {
				text.JSON = bytes.TrimSpace(raw)
			}
			if len(text.JSON) > 0 && !yield(text, nil) || err != nil {
				return
			}
		}
	}
}

// appendLine reads a whole line, but stops keeping it once text is too large.
func appendLine(text []byte, lines *bufio.Reader) ([]byte, error) {
	for {
		part, err := lines.ReadSlice('\n')
		if len(text) <= maxSize {
			text = append(text, part...)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return text, err
		}
	}
}

func leavesOpen(line []byte) bool {
	line = bytes.TrimSpace(line)
	return len(line) > 0 && (line[0] == '{' || line[0] == '[') &&
		!jsontext.Value(line).IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}
