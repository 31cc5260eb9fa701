package log

import (
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"strings"

	"github.com/chapd/chapd/internal/rawjson"
)

// ErrUnsigned is returned for an envelope that has no "sig".
var ErrUnsigned = errors.New("the call has no sig")

// A Signature is the "sig" of an envelope, under security-signed/1.0.
type Signature struct {
	// KeyID names the key among those of the caller.
	KeyID string

	signed, value []byte
}

// Sign returns a canonical envelope with a "sig" added.
func Sign(envelope []byte, keyID string, key ed25519.PrivateKey) ([]byte, error) {
	value := base64.StdEncoding.EncodeToString(ed25519.Sign(key, rawjson.Without(envelope, "sig")))
	return Canonical(rawjson.With(envelope, "sig", rawjson.Quote("ed25519:"+keyID+":"+value)))
}

// ParseSignature reads the "sig" of a canonical envelope.
func ParseSignature(envelope []byte) (Signature, error) {
	sig := rawjson.Get(envelope, "sig")
	if len(sig) == 0 || sig[0] != '"' {
		return Signature{}, ErrUnsigned
	}
	parts := strings.Split(rawjson.String(sig), ":")
	if len(parts) != 3 || parts[0] != "ed25519" {
		return Signature{}, errors.New(`sig must be "ed25519:<kid>:<base64>"`)
	}
	value, err := base64.StdEncoding.DecodeString(parts[2])
	if err != nil || base64.StdEncoding.EncodeToString(value) != parts[2] {
		return Signature{}, errors.New("sig must end in standard, padded base64")
	}
	return Signature{KeyID: parts[1], signed: rawjson.Without(envelope, "sig"), value: value}, nil
}

// Verify reports whether the envelope was signed with key.
func (s Signature) Verify(key ed25519.PublicKey) bool {
	return len(key) == ed25519.PublicKeySize && ed25519.Verify(key, s.signed, s.value)
}
