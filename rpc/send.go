package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/query"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/rpc/auth"
)

const (
	// stallLimit is how long a client may take over one step of sending or receiving.
	stallLimit = 10 * time.Second
	// smallAnswer is how much is sent without taking from the budget of downloads.
	smallAnswer = 32 << 10
	// maxPiece is how much a client must take within stallLimit.
	maxPiece = 128 << 10

	typeJSON = "application/json"
)

func sendError(w http.ResponseWriter, r *http.Request, err error) {
	status, message := statusOf(r.Context(), err)
	if passing := status >= 500 || status == http.StatusTooManyRequests; passing && isEventSource(r) {
		// An EventSource comes back after a stream that ends at once, whereas any status but 200 stops it for good.
		send(w, http.StatusOK, typeEvents, fmt.Appendf(nil, ": %d %q\n%s", status, message, retryField))
		return
	}
	body := fmt.Appendf(nil, `{"error":%s`, rawjson.Quote(message))
	if codeOf(err) == chap.CodeStepUp { // so that a client can offer to sign in again
		body = fmt.Appendf(body, `,"code":%d`, chap.CodeStepUp)
	}
	send(w, status, typeJSON, append(body, "}\n"...))
}

func setRetryAfter(w http.ResponseWriter, err error) {
	if limit, ok := errors.AsType[*auth.LimitError](err); ok {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(limit.RetryAfter.Seconds()))))
	}
}

var (
	noSniff = []string{"nosniff"}
	noStore = []string{"no-store"}
)

func setHeaders(w http.ResponseWriter, contentType string) http.Header {
	header := w.Header()
	header["Content-Type"] = []string{contentType}
	header["X-Content-Type-Options"], header["Cache-Control"] = noSniff, noStore
	return header
}

func send(w http.ResponseWriter, status int, contentType string, body []byte) {
	header := setHeaders(w, contentType)
	header["Content-Length"] = []string{strconv.Itoa(len(body))}
	switch status {
	case http.StatusUnauthorized:
		header.Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		header.Set("Retry-After", cmp.Or(header.Get("Retry-After"), "1"))
	}
	w.WriteHeader(status)
	_, _ = w.Write(body) // a client that has left needs no more
}

// sendStream cuts the connection if the stream fails midway, so that the client
// cannot take a part for the whole.
func sendStream(w turnWriter, contentType string, stream query.Stream) error {
	small, begun, err := deliver(w.turn, stream, func() (io.Writer, error) {
		setHeaders(w, contentType)
		return w, nil
	})
	switch {
	case err != nil && begun:
		panic(http.ErrAbortHandler)
	case err == nil && !begun:
		send(w, http.StatusOK, contentType, small)
	}
	return err
}

// deliver runs a stream, and ends the turn. A small answer is returned, unsent. A larger one
// counts as a download, and goes to the writer that begin gives.
func deliver(t *turn, stream query.Stream, begin func() (io.Writer, error)) (small []byte, begun bool, _ error) {
	defer t.give()
	var out io.Writer
	write := func(p []byte) (err error) {
		if !begun {
			if err := t.budgets.downloads.Take(t.ctx, t.holder, 1); err != nil {
				return err
			}
			begun = true
			if out, err = begin(); err != nil {
				return err
			}
			if _, err = out.Write(small); err != nil {
				return err
			}
		}
		_, err = out.Write(p)
		return err
	}
	defer func() {
		if begun {
			t.budgets.downloads.Give(t.holder, 1)
		}
	}()
	var failure error
	err := stream(writerFunc(func(p []byte) (int, error) {
		if !begun && len(small)+len(p) <= smallAnswer {
			small = append(small, p...)
			return len(p), nil
		}
		t.give()
		if failure == nil {
			failure = write(p)
		}
		if failure == nil {
			failure = t.take()
		}
		return len(p), failure
	}))
	if begun && err != nil && failure == nil && !errors.Is(err, context.Canceled) {
		slog.Error("an answer was cut short", "error", err)
	}
	return small, begun, cmp.Or(failure, err)
}

// whileAllowed cuts a long answer short once its credential has ended.
func (s *Server) whileAllowed(r *request, stream query.Stream) query.Stream {
	return func(w io.Writer) error {
		return stream(writerFunc(func(p []byte) (int, error) {
			if _, err := s.auth.Check(r.Context(), r.credential); err != nil {
				return 0, err
			}
			return w.Write(p)
		}))
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// A pacedWriter gives the client a time limit for each piece, and none for the
// whole: an export may be long, and an event stream idle.
type pacedWriter struct {
	http.ResponseWriter
	control *http.ResponseController
}

func (w pacedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w pacedWriter) setDeadline()   { _ = w.control.SetWriteDeadline(time.Now().Add(stallLimit)) }
func (w pacedWriter) clearDeadline() { _ = w.control.SetWriteDeadline(time.Time{}) }

func (w pacedWriter) Write(p []byte) (written int, err error) {
	defer w.clearDeadline()
	for len(p) > written && err == nil {
		w.setDeadline()
		var n int
		n, err = w.ResponseWriter.Write(p[written:min(len(p), written+maxPiece)])
		written += n
	}
	return written, err
}

func (w pacedWriter) FlushError() error {
	w.setDeadline()
	defer w.clearDeadline()
	return w.control.Flush()
}
