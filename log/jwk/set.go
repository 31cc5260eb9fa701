package jwk

import (
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/chapd/chapd/internal/textfile"
)

const maxFileSize = 1 << 20

// A Set holds the keys that a verifier trusts.
type Set []Key

// ReadSet reads a file, or standard input for "-", with [ParseSet].
func ReadSet(file string) (Set, error) {
	text, err := textfile.Read(file, maxFileSize)
	if err != nil {
		return nil, fmt.Errorf("reading the key: %w", err)
	}
	set, err := ParseSet(text)
	if err != nil {
		return nil, fmt.Errorf("reading the key %s: %w", file, err)
	}
	return set, nil
}

// ParseSet reads a JWK, a JWK Set, or an Ed25519 public key in hex. As RFC 7517
// asks, it passes over the keys in a JWK Set that are of another kind or use.
// The result is never empty, and no two of its keys have the same ID.
func ParseSet(text []byte) (Set, error) {
	text = bytes.TrimSpace(text)
	if !bytes.HasPrefix(text, []byte("{")) {
		return parseHex(text)
	}
	var document struct {
		Keys []members `json:"keys"`
	}
	if err := unmarshal(text, &document); err != nil {
		return nil, err
	}
	if document.Keys == nil {
		key, err := Parse(text)
		if err != nil {
			return nil, err
		}
		return Set{key}, nil
	}
	var set Set
	passedOver := errors.New("it is empty")
	taken := map[string]bool{}
	for i, m := range document.Keys {
		key, err := m.key()
		switch {
		case errors.Is(err, errors.ErrUnsupported):
			passedOver = err
			continue
		case err != nil:
			return nil, fmt.Errorf("key %d of the set: %w", i+1, err)
		case key.ID != "" && taken[key.ID]:
			return nil, fmt.Errorf("two keys of the set have the kid %.100q", key.ID)
		}
		set, taken[key.ID] = append(set, key), true
	}
	if len(set) == 0 {
		return nil, fmt.Errorf("the JWK Set holds no usable key: %w", passedOver)
	}
	return set, nil
}

func parseHex(text []byte) (Set, error) {
	point, err := hex.AppendDecode(nil, text)
	if err != nil || len(point) != ed25519.PublicKeySize {
		return nil, errors.New("not a JWK, a JWK Set, or an Ed25519 public key as 64 hex digits")
	}
	public, err := ed25519Key(point)
	if err != nil {
		return nil, err
	}
	return Set{{Public: public}}, nil
}

// Find returns the key whose ID is kid, or else the first that has it as its
// [Key.IssuerID] or [Key.Thumbprint].
func (s Set) Find(kid string) (Key, bool) {
	if kid == "" {
		return Key{}, false
	}
	for _, key := range s {
		if key.ID == kid {
			return key, true
		}
	}
	for _, key := range s {
		if key.IssuerID() == kid || key.Thumbprint() == kid {
			return key, true
		}
	}
	return Key{}, false
}
