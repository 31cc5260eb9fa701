package server_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/fxamacker/cbor/v2"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/gowebpki/jcs"
	"github.com/jackc/pgx/v5/pgconn"
	formats "github.com/transparency-dev/formats/log"
	merkle "github.com/transparency-dev/merkle/proof"
	"github.com/transparency-dev/merkle/rfc6962"
	"github.com/veraison/go-cose"
	"golang.org/x/mod/sumdb/note"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/internal/testkit/pgtest"
	"github.com/chapd/chapd/rpc/client"
)

// The checks in this file follow docs/formats.md, and use none of chapd's code.

var hasher = rfc6962.DefaultHasher

type inclusion struct {
	Entry struct {
		Seq      uint64         `json:"seq"`
		Arrived  string         `json:"arrived"`
		Envelope jsontext.Value `json:"envelope"`
		Prev     string         `json:"prev_hash"`
	} `json:"entry"`
	Result     jsontext.Value `json:"result"`
	Hashes     [][]byte       `json:"hashes"`
	Checkpoint string         `json:"checkpoint"`
}

func getProof(t *testing.T, c *client.Client, seq int) inclusion {
	return decode[inclusion](t, get(t, c, fmt.Sprintf("W/audit/%d/proof", seq)))
}

func getReceipt(t *testing.T, c *client.Client, seq int) []byte {
	return []byte(get(t, c, fmt.Sprintf("W/audit/%d/receipt", seq)))
}

func (p inclusion) record() []byte { return must(jcs.Transform(p.Entry.Envelope)) }

func (p inclusion) leafHash() []byte {
	link, result := sha256.Sum256(append(p.record(), p.Entry.Prev...)), sha256.Sum256(must(jcs.Transform(p.Result)))
	return hasher.HashLeaf(fmt.Appendf(nil, `{"arrived":%q,"link":"sha256:%x","result":"sha256:%x","seq":%d}`, p.Entry.Arrived, link, result, p.Entry.Seq))
}

// A logKey is the text at /log-key.
type logKey string

func getLogKey(t *testing.T, c *client.Client) logKey {
	return logKey(strings.TrimSpace(get(t, c, "/log-key")))
}

// open checks a checkpoint whose origin must be the key's name and then path.
func (k logKey) open(t *testing.T, signed, path string) *formats.Checkpoint {
	t.Helper()
	verifier := must(note.NewVerifier(string(k)))
	checkpoint, _, _, err := formats.ParseCheckpoint([]byte(signed), verifier.Name()+"/"+path, verifier)
	check(t, err)
	return checkpoint
}

func (k logKey) checkProof(t *testing.T, p inclusion, path string) {
	t.Helper()
	checkpoint := k.open(t, p.Checkpoint, path)
	check(t, merkle.VerifyInclusion(hasher, p.Entry.Seq, checkpoint.Size, p.leafHash(), p.Hashes, checkpoint.Hash))
}

func (k logKey) cose() cose.Verifier {
	typed := must(base64.StdEncoding.DecodeString(strings.SplitN(string(k), "+", 3)[2]))
	return must(cose.NewVerifier(cose.AlgorithmEdDSA, ed25519.PublicKey(typed[1:])))
}

// checkReceipt returns the receipt's subject.
func (k logKey) checkReceipt(t *testing.T, receipt []byte, p inclusion) string {
	t.Helper()
	var message cose.Sign1Message
	var path struct {
		_           struct{} `cbor:",toarray"`
		Size, Index uint64
		Hashes      [][]byte
	}
	check(t, message.UnmarshalCBOR(receipt))
	check(t, cbor.Unmarshal(message.Headers.Unprotected[int64(396)].(map[any]any)[int64(-1)].([]any)[0].([]byte), &path))
	message.Payload = must(merkle.RootFromInclusionProof(hasher, path.Index, path.Size, p.leafHash(), path.Hashes))
	check(t, message.Verify(nil, k.cose()))
	return claim(message, cose.CWTClaimSubject)
}

func claim(message cose.Sign1Message, label int64) string {
	return message.Headers.Protected[cose.HeaderLabelCWTClaims].(map[any]any)[label].(string)
}

func verifyReceipt(t *testing.T, c *client.Client, seq int, receipt []byte) error {
	return call(t, c, "audit.verify_receipt", `{"receipt":{"seq":%d,"cose":%q}}`, seq, base64.StdEncoding.EncodeToString(receipt))
}

func TestEvidenceHoldsUnderOtherLibraries(t *testing.T) {
	t.Parallel()
	const size = 11
	s := chapdtest.Serve(t)
	agent := newWorkspace(t, s, "w")
	key := getLogKey(t, agent)
	checkpoints := []*formats.Checkpoint{key.open(t, get(t, agent, "W/checkpoint"), "w")}
	for range size - 2 {
		grow(t, agent, 1)
		checkpoints = append(checkpoints, key.open(t, get(t, agent, "W/checkpoint"), "w"))
	}

	t.Run("every entry has a proof and a receipt", func(t *testing.T) {
		for seq := range size {
			p, receipt := getProof(t, agent, seq), getReceipt(t, agent, seq)
			key.checkProof(t, p, "w")
			if subject := key.checkReceipt(t, receipt, p); subject != checkpoints[0].Origin || p.Entry.Seq != uint64(seq) {
				t.Errorf("seq %d: a receipt from %s, and a proof of seq %d", seq, subject, p.Entry.Seq)
			}
			check(t, verifyReceipt(t, agent, seq, receipt))
		}
		wantStatus(t, agent, http.StatusNotFound, "GET W/audit/11/proof", "GET W/audit/11/receipt", "GET W/audit/-1/proof", "GET /workspaces/absent/checkpoint")
	})

	t.Run("every checkpoint extends those before it", func(t *testing.T) {
		for i, later := range checkpoints {
			for _, earlier := range checkpoints[:i+1] {
				path := fmt.Sprintf("W/consistency?from=%d&to=%d", earlier.Size, later.Size)
				path = strings.TrimSuffix(path, fmt.Sprint("&to=", size)) // the head is the default
				hashes := decode[inclusion](t, get(t, agent, path)).Hashes
				check(t, merkle.VerifyConsistency(hasher, earlier.Size, later.Size, hashes, earlier.Hash, later.Hash))
			}
		}
		wantStatus(t, agent, http.StatusBadRequest, "GET W/consistency", "GET W/consistency?from=3&to=2", "GET W/consistency?from=1&to=12")
	})

	t.Run("audit.verify_receipt refuses any other receipt", func(t *testing.T) {
		receipt := getReceipt(t, agent, 1)
		altered := slices.Clone(receipt)
		altered[len(altered)-1]++
		for _, bad := range [][]byte{altered, receipt[1:], {}, getReceipt(t, agent, 2), getReceipt(t, newWorkspace(t, s, "other"), 1)} {
			wantRefusal(t, verifyReceipt(t, agent, 1, bad), chap.CodeReceiptInvalid)
		}
		wantRefusal(t, verifyReceipt(t, agent, size, receipt), chap.CodeReceiptInvalid)
		wantRefusal(t, verifyReceipt(t, agent, -1, receipt), chap.CodeReceiptInvalid)
	})

	t.Run("audit.submit_to_scitt signs each entry in the range", func(t *testing.T) {
		var result struct {
			Note       string `json:"note"`
			Statements []struct {
				Seq  int    `json:"seq"`
				COSE []byte `json:"cose"`
			} `json:"statements"`
		}
		check(t, agent.Call(t.Context(), "audit.submit_to_scitt", jsontext.Value(`{"range":{"from_seq":2,"to_seq":5}}`), &result))
		if len(result.Statements) != 3 || !strings.Contains(result.Note, "not a registered SCITT service") {
			t.Fatalf("got %+v", result)
		}
		for i, statement := range result.Statements {
			var message cose.Sign1Message
			check(t, message.UnmarshalCBOR(statement.COSE))
			check(t, message.Verify(nil, key.cose()))
			if statement.Seq != 2+i || !bytes.Equal(message.Payload, getProof(t, agent, 2+i).record()) || claim(message, cose.CWTClaimSubject) != "w" {
				t.Errorf("statement %d is for seq %d: %s", i, statement.Seq, message.Payload)
			}
		}
	})

	t.Run("an archive has the same tree under another origin", func(t *testing.T) {
		archive := chapdtest.Serve(t).Client("w", "")
		succeed(archive.Import(t.Context(), strings.NewReader(get(t, agent, "W/audit"))))(t)
		key, p := getLogKey(t, archive), getProof(t, archive, 3)
		key.checkProof(t, p, "imported/w")
		checkpoint := key.open(t, get(t, archive, "W/checkpoint"), "imported/w")
		if !bytes.Equal(checkpoint.Hash, checkpoints[len(checkpoints)-1].Hash) || key.checkReceipt(t, getReceipt(t, archive, 3), p) != checkpoint.Origin {
			t.Errorf("the archive's checkpoint is %+v", checkpoint)
		}
	})

	t.Run("an entry altered in the database gets no receipt", func(t *testing.T) {
		altered := newWorkspace(t, s, "altered")
		sql(t, s, `SET LOCAL session_replication_role = replica; UPDATE entries SET arrived = '2001-01-01' WHERE workspace = 'altered'`)
		wantStatus(t, altered, http.StatusConflict, "GET W/audit/1/receipt")
	})
}

// A tap records what chapd sends to its database.
type tap struct {
	mu   sync.Mutex
	sent []byte
}

func (p *tap) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sent = append(p.sent, data...)
	return len(data), nil
}

func (p *tap) count(word string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return bytes.Count(p.sent, []byte(word))
}

// lead returns the URL that reaches a database through the tap.
func (p *tap) lead(t *testing.T, database string) string {
	config, listener := must(pgconn.ParseConfig(database)), must(net.Listen("tcp", "127.0.0.1:0"))
	network, address := pgconn.NetworkAddress(config.Host, config.Port)
	t.Cleanup(func() { listener.Close() })
	relay := func(to net.Conn, from io.Reader) {
		_, _ = io.Copy(to, from)
		to.Close()
	}
	go func() {
		for front, err := listener.Accept(); err == nil; front, err = listener.Accept() {
			back := must(net.Dial(network, address))
			go relay(back, io.TeeReader(front, p))
			go relay(front, back)
		}
	}()
	return (&url.URL{Scheme: "postgres", User: url.User(config.User), Host: listener.Addr().String(), Path: config.Database, RawQuery: "sslmode=disable"}).String()
}

func TestAProofCostsTheSameQueriesInAnyLog(t *testing.T) {
	t.Parallel()
	const workspace = "named-by-each-query"
	var tap tap
	agent := newWorkspace(t, chapdtest.ServeOn(t, tap.lead(t, pgtest.URL(t))), workspace)
	get(t, agent, "W/checkpoint")
	// The entry, the head, the hashes back to the last checkpoint and to the remembered head, cosignatures,
	// the path, and whether there is a standby.
	const most = 7
	for _, writers := range []int{1, 30} {
		queries := most + 1
		for try := 0; try < 5 && queries > most; try++ { // the search index may ask at the same moment
			var writing sync.WaitGroup
			for range writers {
				writing.Go(func() { grow(t, agent, 17) })
			}
			writing.Wait()
			before := tap.count(workspace)
			getProof(t, agent, 1)
			queries = tap.count(workspace) - before
		}
		if queries == 0 || queries > most {
			t.Errorf("after %d writers a proof took %d queries, want at most %d", writers, queries, most)
		}
	}
}
