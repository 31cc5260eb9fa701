// Package log defines CHAP's audit log: canonical JSON, the entry, the chain
// that links entries, and the export that carries a whole log. It needs no
// database, so that verifiers can use it.
package log

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
)

// A Hash is a SHA-256 hash, written "sha256:" and 64 lowercase hex digits. The
// zero Hash is the head of an empty chain.
type Hash [sha256.Size]byte

const (
	hashPrefix = "sha256:"
	hashLength = len(hashPrefix) + 2*sha256.Size
)

// Digest returns the digest of a JSON value, given its canonical form.
func Digest(canonical []byte) Hash { return sha256.Sum256(canonical) }

// ParseHash reads a hash in exactly the form that [Hash.String] writes.
func ParseHash(text string) (Hash, error) {
	var h Hash
	err := h.UnmarshalText([]byte(text))
	return h, err
}

func (h Hash) String() string { return string(h.appendTo(make([]byte, 0, hashLength))) }

// MarshalText implements [encoding.TextMarshaler].
func (h Hash) MarshalText() ([]byte, error) { return h.appendTo(make([]byte, 0, hashLength)), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (h *Hash) UnmarshalText(text []byte) error {
	if len(text) == hashLength {
		var written [hashLength]byte
		_, err := hex.Decode(h[:], text[len(hashPrefix):])
		if err == nil && string(h.appendTo(written[:0])) == string(text) {
			return nil
		}
	}
	return fmt.Errorf("%.80q is not %q followed by 64 lowercase hex digits", string(text), hashPrefix)
}

func (h Hash) appendTo(b []byte) []byte { return hex.AppendEncode(append(b, hashPrefix...), h[:]) }
