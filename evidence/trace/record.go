// Package trace signs and verifies TRACE v0.2 Trust Records.
package trace

import (
	"cmp"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/mr-tron/base58"

	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/jwk"
)

// Profile is the only "eat_profile" that this package accepts.
const Profile = "tag:agentrust-io.com,2026:trace-v0.2"

// softwareOnly is the platform of a record that no hardware vouches for.
const softwareOnly = "software-only"

// A Record holds the members that every Trust Record has, and its references.
// [Verify] checks the optional members too, but does not decode them.
type Record struct {
	Profile string `json:"eat_profile"`
	// IssuedAt is in Unix seconds.
	IssuedAt int64  `json:"iat"`
	Subject  string `json:"subject"`
	Model    struct {
		Provider string `json:"provider"`
		ID       string `json:"model_id"`
	} `json:"model"`
	Runtime struct {
		Platform    string `json:"platform"`
		Measurement string `json:"measurement"`
	} `json:"runtime"`
	Policy struct {
		BundleHash      string `json:"bundle_hash"`
		EnforcementMode string `json:"enforcement_mode"`
	} `json:"policy"`
	DataClass string `json:"data_class"`
	Build     struct {
		SLSALevel int    `json:"slsa_level"`
		Digest    string `json:"digest"`
	} `json:"build_provenance"`
	Appraisal struct {
		Status   string `json:"status"`
		Verifier string `json:"verifier"`
	} `json:"appraisal"`
	Confirmation struct {
		// Key is the key that the record claims to be signed by.
		Key jwk.Key `json:"jwk"`
	} `json:"cnf"`
	References []log.Reference `json:"references,omitempty"`
}

// An Execution is what a program knows about something that it ran. Every field
// is optional.
type Execution struct {
	// At is when the record is issued. The default is now.
	At time.Time
	// Subject is a spiffe:// or did: URI. The default is the did:key of the signer.
	Subject string
	// Provider, Model and DataClass are "unknown" by default.
	Provider, Model, DataClass string
	// Policy is the digest of the policy that was enforced. If it is zero, the
	// record says that no policy was evaluated.
	Policy     log.Hash
	References []log.Reference
}

// Sign returns a signed software-only record of an execution, in canonical
// form. Its build digest is the SHA-256 of the running program. Sign refuses to
// make a record that does not fit the schema.
func Sign(execution Execution, key jwk.PrivateKey) ([]byte, error) {
	record, err := execution.record(key)
	if err != nil {
		return nil, err
	}
	raw, err := json.Marshal(record)
	if err != nil {
		return nil, err
	}
	unsigned, err := log.JCS(raw)
	if err != nil {
		return nil, err
	}
	if err := checkSchema(unsigned); err != nil {
		return nil, err
	}
	signature := base64.RawURLEncoding.EncodeToString(ed25519.Sign(key.Key, unsigned))
	return log.JCS(rawjson.With(unsigned, "signature", rawjson.Quote(signature)))
}

func (e Execution) record(key jwk.PrivateKey) (Record, error) {
	const unknown = "unknown"
	program, err := programDigest()
	if err != nil {
		return Record{}, fmt.Errorf("hashing this program for the record: %w", err)
	}
	signer := didKey(key)
	r := Record{
		Profile:    Profile,
		IssuedAt:   orNow(e.At).Unix(),
		Subject:    cmp.Or(e.Subject, signer),
		DataClass:  cmp.Or(e.DataClass, unknown),
		References: e.References,
	}
	r.Model.Provider, r.Model.ID = cmp.Or(e.Provider, unknown), cmp.Or(e.Model, unknown)
	r.Runtime.Platform, r.Runtime.Measurement = softwareOnly, log.Hash{}.String()
	r.Policy.BundleHash, r.Policy.EnforcementMode = e.Policy.String(), "enforce"
	if e.Policy == (log.Hash{}) {
		r.Policy.EnforcementMode = "declared"
	}
	r.Build.Digest = program.String()
	r.Appraisal.Status, r.Appraisal.Verifier = "none", signer
	r.Confirmation.Key = jwk.Key{Public: key.Key.Public()}
	return r, nil
}

func didKey(key jwk.PrivateKey) string {
	ed25519Multicodec := []byte{0xed, 0x01}
	return "did:key:z" + base58.Encode(append(ed25519Multicodec, key.Key.Public().(ed25519.PublicKey)...))
}

var programDigest = sync.OnceValues(func() (log.Hash, error) {
	name, err := os.Executable()
	if err != nil {
		return log.Hash{}, err
	}
	program, err := os.Open(name)
	if err != nil {
		return log.Hash{}, err
	}
	defer program.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, program)
	return log.Hash(hash.Sum(nil)), err
})

func orNow(t time.Time) time.Time {
	if t.IsZero() {
		return time.Now()
	}
	return t
}
