package rpc

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/internal/textfile"
	"github.com/chapd/chapd/log"
)

const maxImport = 8 << 30

func (s *Server) resolve(r *request) (any, error) {
	return s.reader.Resolve(r.Context(), r.workspace, r.seq)
}

func (s *Server) proof(r *request) (any, error) {
	return s.notary.Prove(r.Context(), r.workspace, r.seq)
}

func (s *Server) tlogProof(r *request) (any, error) {
	inclusion, err := s.notary.Prove(r.Context(), r.workspace, r.seq)
	if err != nil {
		return nil, err
	}
	return text(inclusion.TLogProof()), nil
}

func (s *Server) receipt(r *request) (any, error) {
	receipt, err := s.notary.Receipt(r.Context(), r.workspace, r.seq)
	if err == nil {
		send(r.w, http.StatusOK, "application/scitt-receipt+cose", receipt)
	}
	return nil, err
}

func (s *Server) bundle(r *request) (any, error) {
	id := r.PathValue("id")
	bundle, err := s.reader.Bundle(r.Context(), r.scope(), id)
	if err != nil {
		return nil, err
	}
	r.saveAs("approval-" + id + ".json")
	return bundle, nil
}

func (s *Server) checkpoint(r *request) (any, error) {
	signed, err := s.notary.Checkpoint(r.Context(), r.workspace)
	return text(signed), err
}

func (s *Server) consistency(r *request) (any, error) {
	q := &r.query
	from, to := q.number("from", -1, 0), q.number("to", -1, 0)
	if q.err != nil {
		return nil, q.err
	}
	hashes, err := s.notary.Consistency(r.Context(), r.workspace, from, to)
	return map[string]any{"hashes": hashes}, err
}

func (s *Server) logKey(*request) (any, error) { return text(s.notary.LogKey() + "\n"), nil }

func (s *Server) originKey(r *request) (any, error) {
	key, err := s.notary.OriginKey(r.Context(), r.workspace)
	return text(key + "\n"), err
}

// logKeys needs no token. It costs a query, so those who have none are counted.
func (s *Server) logKeys(r *request) (any, error) {
	if _, err := s.auth.Admit(r.Context(), r.credential); errors.Is(err, errs.RateLimited) {
		return nil, err
	}
	keys, err := s.store.LogKeys(r.Context())
	return text(strings.Join(keys, "\n") + "\n"), err
}

func (s *Server) chain(r *request) (any, error) {
	return s.notary.VerifyChain(r.Context(), r.workspace)
}

func (s *Server) export(r *request) (any, error) {
	stream, err := s.archive.Export(r.Context(), r.workspace)
	return download{typeJSON, stream}, err
}

// entryRange streams the entries from ≤ seq < to, as an export holds them.
func (s *Server) entryRange(r *request) (any, error) {
	size, err := s.reader.Size(r.Context(), r.workspace)
	if err != nil {
		return nil, err
	}
	q := &r.query
	filter := log.Filter{FromSeq: q.number("from", 0, 0), ToSeq: min(q.number("to", size, 0), size)}
	return download{typeJSON, func(out io.Writer) error {
		return log.WriteEntries(out, `{"entries":`, s.store.Entries(r.Context(), r.workspace, filter, false), "}\n")
	}}, q.err
}

func (s *Server) importLog(r *request) (any, error) {
	if err := needJSON(r); err != nil {
		return nil, err
	}
	if r.ContentLength > maxImport {
		return nil, errs.New(httpStatus(http.StatusRequestEntityTooLarge),
			"an export may have at most %d GiB", maxImport>>30)
	}
	body := pacedReader{http.MaxBytesReader(r.w, r.Body, maxImport), http.NewResponseController(r.w)}
	if err := s.archive.Import(r.Context(), r.workspace, textfile.Decode(body)); err != nil {
		_, _ = io.Copy(io.Discard, body) // most clients listen only once they have sent
		return nil, err
	}
	descriptor, err := s.reader.Describe(r.Context(), r.workspace)
	return created{descriptor}, err
}

func (s *Server) recoverLog(r *request) (any, error) {
	var given struct {
		Reason string `json:"reason"`
		Force  bool   `json:"force"`
	}
	if err := readJSON(r, &given, `an object, optionally with "reason" as text and "force": true`); err != nil {
		return nil, err
	}
	recovery, err := s.coordinator.Recover(r.Context(), r.workspace, given.Reason, given.Force)
	return created{recovery}, err
}

// A pacedReader gives the client a time limit for each piece of a long upload.
type pacedReader struct {
	body    io.Reader
	control *http.ResponseController
}

func (r pacedReader) Read(p []byte) (int, error) {
	_ = r.control.SetReadDeadline(time.Now().Add(stallLimit))
	n, err := r.body.Read(p)
	if err == io.EOF {
		_ = r.control.SetReadDeadline(time.Time{})
	}
	return n, err
}
