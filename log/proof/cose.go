package proof

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/fxamacker/cbor/v2"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/chapd/chapd/log"
)

const (
	tagSign1       = 18
	algorithmEdDSA = -8
	rfc9162SHA256  = 1
	statementType  = "application/chap+json;version=0.3"
)

// The options are constant and valid, so neither call can fail.
var (
	encoding, _ = cbor.CoreDetEncOptions().EncMode()
	decoding, _ = cbor.DecOptions{DupMapKey: cbor.DupMapKeyEnforcedAPF}.DecMode()
)

// sign1 is a COSE_Sign1 (RFC 9052, section 4.2). A nil Payload is detached.
type sign1 struct {
	_           struct{} `cbor:",toarray"`
	Protected   []byte
	Unprotected struct {
		Proofs struct {
			Inclusion [][]byte `cbor:"-1,keyasint"`
		} `cbor:"396,keyasint,omitzero"`
	}
	Payload   []byte
	Signature []byte
}

type protectedHeader struct {
	Algorithm   int    `cbor:"1,keyasint"`
	ContentType string `cbor:"3,keyasint,omitempty"`
	KeyID       []byte `cbor:"4,keyasint"`
	Claims      claims `cbor:"15,keyasint"`
	Structure   int    `cbor:"395,keyasint,omitempty"`
}

type claims struct {
	Issuer  string `cbor:"1,keyasint"`
	Subject string `cbor:"2,keyasint"`
}

// inclusionPath is the proof inside a receipt (RFC 9942, section 5.2).
type inclusionPath struct {
	_      struct{} `cbor:",toarray"`
	Size   int64
	Index  int64
	Hashes [][]byte
}

// Receipt returns the RFC 9942 receipt for entry seq, given the hashes that lead
// from its leaf to the root of c. Its issuer is the key's name, its subject the
// origin, and its key id the RFC 9679 thumbprint of the key.
func (s *Signer) Receipt(c Checkpoint, seq int64, hashes []tlog.Hash) ([]byte, error) {
	if err := s.owns(c); err != nil {
		return nil, err
	}
	if seq < 0 || seq >= c.Size {
		return nil, fmt.Errorf("seq %d is not in a log of %d entries", seq, c.Size)
	}
	path := inclusionPath{Size: c.Size, Index: seq, Hashes: make([][]byte, len(hashes))}
	for i := range hashes {
		path.Hashes[i] = hashes[i][:]
	}
	message := s.sign1(protectedHeader{Claims: claims{s.key.name, c.Origin}, Structure: rfc9162SHA256}, c.Root[:])
	message.Unprotected.Proofs.Inclusion = [][]byte{encode(path)}
	return encode(cbor.Tag{Number: tagSign1, Content: message}), nil
}

// Statement returns a SCITT signed statement whose payload is the entry's
// record. The log key signs it, whoever is named as issuer.
func (s *Signer) Statement(issuer, workspace string, e log.Entry) ([]byte, error) {
	if issuer == "" || workspace == "" || !utf8.ValidString(issuer) || !utf8.ValidString(workspace) || len(e.Record) == 0 {
		return nil, errors.New("a statement needs an entry, and an issuer and a workspace in UTF-8")
	}
	message := s.sign1(protectedHeader{Claims: claims{issuer, workspace}, ContentType: statementType}, e.Record)
	message.Payload = e.Record
	return encode(cbor.Tag{Number: tagSign1, Content: message}), nil
}

func (s *Signer) sign1(header protectedHeader, payload []byte) sign1 {
	header.Algorithm, header.KeyID = algorithmEdDSA, s.key.thumbprint()
	protected := encode(header)
	return sign1{Protected: protected, Signature: ed25519.Sign(s.key.private, toBeSigned(protected, payload))}
}

// VerifyReceipt checks that a receipt is for e, with its seq, time and result,
// and returns the origin of the log that holds it. A receipt does not sign the
// size of the log. Its errors are classed as those of [Verifier.Open].
func (v *Verifier) VerifyReceipt(receipt []byte, e log.Entry) (origin string, err error) {
	message, header, path, err := parseReceipt(receipt)
	if err != nil {
		return "", fmt.Errorf("%w receipt: %w", ErrMalformed, err)
	}
	if header.Claims.Issuer != v.key.name && !bytes.Equal(header.KeyID, v.key.thumbprint()) {
		return "", fmt.Errorf("the receipt from %.200q is %w than %s", header.Claims.Issuer, ErrOtherKey, v.key.name)
	}
	if path.Index != e.Seq {
		return "", fmt.Errorf("the receipt is for seq %d, not %d", path.Index, e.Seq)
	}
	root, ok := path.root(leafHash(e, e.Link()))
	if !ok || !v.key.Verify(toBeSigned(message.Protected, root[:]), message.Signature) {
		return "", fmt.Errorf("the receipt does not hold for seq %d as given: the entry, its result or the receipt was altered", e.Seq)
	}
	c := Checkpoint{Origin: header.Claims.Subject}
	if !c.under(v.key.name) {
		return "", fmt.Errorf("the receipt's subject %.200q is not a workspace of %s", c.Origin, v.key.name)
	}
	if err := checkWorkspace(e, c.Workspace()); err != nil {
		return "", err
	}
	return c.Origin, nil
}

func parseReceipt(receipt []byte) (message sign1, header protectedHeader, path inclusionPath, err error) {
	var tagged cbor.RawTag
	if decoding.Unmarshal(receipt, &tagged) != nil || tagged.Number != tagSign1 ||
		decoding.Unmarshal(tagged.Content, &message) != nil || decoding.Unmarshal(message.Protected, &header) != nil {
		return message, header, path, errors.New("it is not a tagged COSE_Sign1")
	}
	switch proofs := message.Unprotected.Proofs.Inclusion; {
	case header.Algorithm != algorithmEdDSA || header.Structure != rfc9162SHA256:
		err = errors.New("it must be signed with EdDSA over an RFC9162_SHA256 tree")
	case message.Payload != nil:
		err = errors.New("its payload must be detached")
	case len(proofs) != 1 || decoding.Unmarshal(proofs[0], &path) != nil || path.Hashes == nil:
		err = errors.New("it must hold one inclusion proof")
	}
	return message, header, path, err
}

// root folds a leaf up the path (RFC 9162, section 2.1.3.2). tlog can only
// compare with a known root, and a receipt leaves its root out.
func (p inclusionPath) root(hash tlog.Hash) (root tlog.Hash, ok bool) {
	if p.Index < 0 || p.Index >= p.Size {
		return root, false
	}
	siblings := p.Hashes
	for node, last := p.Index, p.Size-1; last > 0; node, last = node/2, last/2 {
		if node == last && node%2 == 0 {
			continue // no sibling on this level
		}
		if len(siblings) == 0 || len(siblings[0]) != tlog.HashSize {
			return root, false
		}
		if sibling := tlog.Hash(siblings[0]); node%2 == 1 {
			hash = tlog.NodeHash(sibling, hash)
		} else {
			hash = tlog.NodeHash(hash, sibling)
		}
		siblings = siblings[1:]
	}
	return hash, len(siblings) == 0
}

// toBeSigned returns the Sig_structure (RFC 9052, section 4.4).
func toBeSigned(protected, payload []byte) []byte {
	return encode([]any{"Signature1", protected, []byte{}, payload})
}

// thumbprint returns the COSE key thumbprint (RFC 9679).
func (k noteKey) thumbprint() []byte {
	const okp, curveEd25519 = 1, 6
	sum := sha256.Sum256(encode(struct {
		Type  int    `cbor:"1,keyasint"`
		Curve int    `cbor:"-1,keyasint"`
		X     []byte `cbor:"-2,keyasint"`
	}{okp, curveEd25519, k.public[:]}))
	return sum[:]
}

// encode is only given this file's types, all of which CBOR can hold.
func encode(value any) []byte {
	encoded, err := encoding.Marshal(value)
	if err != nil {
		panic(err)
	}
	return encoded
}
