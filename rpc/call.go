package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/sourcegraph/jsonrpc2"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator"
	"github.com/chapd/chapd/coordinator/query"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/rpc/auth"
)

const (
	// maxRawCall leaves room for indentation and escapes, which the limit on a call does not count.
	maxRawCall = 4 * chap.MaxCallBytes
	// freeBytes is how much of a call is read without taking from the budget of uploads.
	freeBytes = 8 << 10
	// maxSettling bounds a claim or report that passes a quota.
	maxSettling = 1 << 10
	// maxForm bounds a JSON request that is not a call.
	maxForm = 16 << 10
)

var errTooLong = chap.Refuse(jsonrpc2.CodeInvalidRequest,
	"the call is too long: the limit is %d bytes in canonical form; store large content elsewhere and send its digest",
	chap.MaxCallBytes)

// An answer is the outcome of one call, on any transport. It is an error, or
// the result of a write, or the stream of a read.
type answer struct {
	id     []byte
	err    error
	result []byte
	stream query.Stream
}

// An exchange is one call on its way to its answer: receive, admit, submit, finish.
// Once err is set, the steps that are left only tidy up.
type exchange struct {
	answer
	server *Server
	// request is a copy, which is narrowed to the call's workspace.
	request request
	call    *rules.Call
	start   time.Time
	job     *coordinator.Job
	// turn is a read's. Whoever delivers the stream gives it back.
	turn *turn
	// uploaded is how much of the budget of uploads uploader holds for the call.
	uploader auth.Holder
	uploaded int64
}

func (s *Server) newExchange(r *request) *exchange {
	return &exchange{server: s, request: *r, uploader: r.holder()}
}

// receive reads a call of the given length, or -1, within the caller's share of the server's memory.
func (x *exchange) receive(ctx context.Context, body io.Reader, length int64) (raw []byte, err error) {
	if 0 <= length && length <= freeBytes {
		raw = make([]byte, length)
		_, err = io.ReadFull(body, raw)
		return raw, err
	}
	// A client that only announces a large call takes nothing from the others.
	if raw, err = io.ReadAll(io.LimitReader(body, freeBytes+1)); err != nil || len(raw) <= freeBytes {
		return raw, err
	}
	steps := []int64{length}
	if length < 0 {
		steps = []int64{chap.MaxCallBytes, maxRawCall} // few calls need the second
	} else if length > maxRawCall {
		return nil, errTooLong
	}
	uploads := x.server.budgets.uploads
	for _, limit := range steps {
		if err := uploads.Take(ctx, x.uploader, limit-x.uploaded); err != nil {
			return nil, err
		}
		x.uploaded = limit
		rest, err := io.ReadAll(io.LimitReader(body, limit+1-int64(len(raw))))
		if raw = slices.Concat(raw, rest); err != nil || int64(len(raw)) <= limit {
			x.uploaded = min(limit, int64(len(raw)))
			uploads.Give(x.uploader, limit-x.uploaded)
			return raw, err
		}
	}
	return nil, errTooLong
}

// release gives back what receive took.
func (x *exchange) release() {
	x.server.budgets.uploads.Give(x.uploader, x.uploaded)
	x.uploaded = 0
}

// admit parses the call, so that even a refusal has its id, and checks that it is the caller's to send.
func (x *exchange) admit(ctx context.Context, raw []byte) {
	x.start = time.Now()
	call, flaw := x.server.parse(raw)
	x.call, x.id, x.err = call, call.ID, cmp.Or(x.err, flaw)
	if x.err == nil {
		x.err = x.server.authorise(ctx, &x.request, call)
	}
}

func (x *exchange) isRead() bool { return x.err == nil && x.call.IsRead() }

// submit queues a write, within the caller's share.
func (x *exchange) submit(ctx context.Context) {
	if x.err != nil || x.isRead() {
		return
	}
	budgets, holder := x.server.budgets, x.request.holder()
	// An agent that has stored all that it may can still act on its approvals, and say how that went.
	if settles := strings.HasPrefix(x.call.Method, "approval.") && len(x.call.Envelope) < maxSettling; !settles {
		x.err = budgets.stored.Check(holder, x.start)
	}
	if x.err == nil {
		x.err = budgets.writes.Take(ctx, holder, 1)
	}
	if x.err == nil {
		x.job = x.server.coordinator.Submit(x.call)
	}
}

// isReady reports whether the answer needs no more of the database.
func (x *exchange) isReady() bool {
	if x.job == nil {
		return x.err != nil
	}
	select {
	case <-x.job.Done():
		return true
	default:
		return false
	}
}

// finish waits for a write's commit, or starts a read.
func (x *exchange) finish(ctx context.Context) {
	defer x.release()
	s := x.server
	if x.job != nil {
		x.result, x.err = x.job.Wait()
		s.budgets.writes.Give(x.request.holder(), 1)
		stored, scanned := x.job.Cost()
		s.budgets.stored.Count(x.request.holder(), stored, scanned, x.start)
	} else if x.isRead() {
		x.stream, x.err = x.read(ctx)
	}
	if x.call == nil {
		return
	}
	code := "0"
	switch {
	case errors.Is(x.err, errs.Overloaded):
		code = "503"
	case errors.Is(x.err, errs.RateLimited):
		code = "429"
	case x.err != nil:
		code = strconv.FormatInt(codeOf(x.err), 10)
	}
	s.calls.WithLabelValues(x.call.Method, code).Inc()
	s.latency.WithLabelValues(x.call.Method).Observe(time.Since(x.start).Seconds())
}

func (x *exchange) read(ctx context.Context) (query.Stream, error) {
	s, r := x.server, &x.request
	x.turn = s.newTurn(ctx, r)
	if err := x.turn.take(); err != nil {
		return nil, err
	}
	stream, err := s.reader.Read(ctx, r.caller.Scope(x.call.Workspace), x.call)
	if err != nil {
		x.turn.give()
		return nil, err
	}
	return s.whileAllowed(r, stream), nil
}

// authorise narrows a request to its call's workspace, and refuses a call that is not its caller's to send.
func (s *Server) authorise(ctx context.Context, r *request, call *rules.Call) (err error) {
	if r.caller.IsPerson() {
		r.credential = r.credential.In(call.Workspace)
		if r.caller, err = s.auth.Check(ctx, r.credential); err != nil {
			return err
		}
	}
	if err := r.caller.MayCall(call); err != nil {
		return err
	}
	if r.workspace != "" && call.Workspace != r.workspace {
		return chap.Refuse(jsonrpc2.CodeInvalidParams, "params.workspace must be %q at this endpoint", r.workspace)
	}
	return s.config.Provider.Identify(ctx, call)
}

// parse parses large calls one at a time: canonicalising takes many times their size.
func (s *Server) parse(raw []byte) (*rules.Call, error) {
	if len(raw) > 64<<10 {
		s.parsing.Lock()
		defer s.parsing.Unlock()
	}
	return rules.Admit(raw)
}

// opening returns a response up to the value of its result or error. A [jsonrpc2.Response] would
// not do: it cannot echo an id that is null, negative or a fraction, or stream a result.
func (a answer) opening(member string) []byte {
	if a.id == nil {
		a.id = []byte("null")
	}
	out := make([]byte, 0, len(a.id)+len(a.result)+40)
	return fmt.Appendf(out, `{"jsonrpc":"2.0","id":%s,"%s":`, a.id, member)
}

// encode returns an answer that is not a stream, and its HTTP status.
func (a answer) encode(ctx context.Context) (body []byte, status int) {
	if a.err == nil {
		return append(append(a.opening("result"), a.result...), "}\n"...), http.StatusOK
	}
	refusal, status := refusalOf(ctx, a.err)
	encoded, _ := json.Marshal(refusal, jsontext.AllowInvalidUTF8(true)) // a message may quote a bad call
	return slices.Concat(a.opening("error"), encoded, []byte("}\n")), status
}

// whole is the stream of the entire answer to a read.
func (a answer) whole(w io.Writer) error {
	_, err := w.Write(a.opening("result"))
	if err == nil {
		err = a.stream(w)
	}
	if err == nil {
		_, err = io.WriteString(w, "}\n")
	}
	return err
}

func needJSON(r *request) error {
	given := r.Header.Get("Content-Type")
	if given == typeJSON {
		return nil
	}
	if media, _, _ := mime.ParseMediaType(given); media != typeJSON {
		return errs.New(httpStatus(http.StatusUnsupportedMediaType), "send Content-Type: application/json")
	}
	return nil
}

// readJSON reads a request that is not a call. shape says what to send instead of a bad one.
func readJSON(r *request, into any, shape string) error {
	if err := needJSON(r); err != nil {
		return err
	}
	if json.UnmarshalRead(io.LimitReader(r.Body, maxForm), into, json.RejectUnknownMembers(true)) != nil {
		return errs.New(errs.Invalid, "send %s, in at most %d KiB", shape, maxForm>>10)
	}
	return nil
}

func (s *Server) post(r *request) (any, error) {
	if err := needJSON(r); err != nil {
		return nil, err
	}
	ctx, x := r.Context(), s.newExchange(r)
	defer x.release()
	if r.ContentLength > freeBytes && r.ContentLength <= maxRawCall {
		x.err = s.budgets.stored.Check(x.uploader, time.Now()) // it spares the parsing of what would be refused
	}
	var raw []byte
	if x.err == nil {
		raw, x.err = x.receive(ctx, r.Body, r.ContentLength)
	}
	switch {
	case x.err == nil:
		x.admit(ctx, raw)
		x.submit(ctx)
		x.finish(ctx)
	case errors.Is(x.err, errTooLong), isPassing(x.err):
		x.release()
		_, _ = io.CopyN(io.Discard, r.Body, 4*maxRawCall) // most clients listen only once they have sent
	default:
		return nil, errs.New(httpStatus(http.StatusRequestTimeout),
			"the call did not arrive whole and in time; nothing was written")
	}
	if x.stream != nil {
		if x.err = sendStream(turnWriter{r.w, x.turn}, typeJSON, x.whole); x.err == nil {
			return nil, nil
		}
	}
	body, status := x.encode(ctx)
	setRetryAfter(r.w, x.err)
	send(r.w, status, typeJSON, body)
	return nil, nil
}
