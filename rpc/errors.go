package rpc

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/sourcegraph/jsonrpc2"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/errs"
)

// An httpStatus is a class of error, like those of package errs, that only HTTP has.
type httpStatus int

func (s httpStatus) Error() string { return http.StatusText(int(s)) }

var statuses = map[error]int{
	errs.Invalid:         http.StatusBadRequest,
	errs.Unauthenticated: http.StatusUnauthorized,
	errs.Forbidden:       http.StatusForbidden,
	errs.NotFound:        http.StatusNotFound,
	errs.Conflict:        http.StatusConflict,
	errs.RateLimited:     http.StatusTooManyRequests,
	errs.Overloaded:      http.StatusServiceUnavailable,
}

var refusalStatuses = map[int64]int{
	jsonrpc2.CodeInternalError: http.StatusServiceUnavailable,
	chap.CodeStepUp:            http.StatusForbidden,
}

// statusOf says what a client may know of an error, and logs what it may not.
func statusOf(ctx context.Context, err error) (status int, message string) {
	// A route that writes to the log may be refused as a call is.
	if refusal, ok := errors.AsType[*jsonrpc2.Error](err); ok {
		return cmp.Or(refusalStatuses[refusal.Code], http.StatusConflict), refusal.Message
	}
	if status, ok := errors.AsType[httpStatus](err); ok {
		return int(status), err.Error()
	}
	for class, status := range statuses {
		if errors.Is(err, class) {
			return status, err.Error()
		}
	}
	if ctx.Err() == nil {
		slog.Error("a request failed", "error", err)
	}
	if store.Unreachable(err) {
		return http.StatusServiceUnavailable, "the database is not answering; try again"
	}
	return http.StatusInternalServerError, "the server failed; its log says why"
}

// isPassing reports whether a request was turned away only for now.
func isPassing(err error) bool {
	return errors.Is(err, errs.Overloaded) || errors.Is(err, errs.RateLimited)
}

// codeOf returns the JSON-RPC code of an error.
func codeOf(err error) int64 {
	if refusal, ok := errors.AsType[*jsonrpc2.Error](err); ok {
		return refusal.Code
	}
	if errors.Is(err, errs.Unauthenticated) || errors.Is(err, errs.Forbidden) {
		return chap.CodeNotAuthorised
	}
	return jsonrpc2.CodeInternalError
}

// refusalOf puts the error of a call in JSON-RPC's terms, and gives the HTTP status of the answer.
// An error that is not a refusal comes from before the queue, or from a read, so nothing was written.
func refusalOf(ctx context.Context, err error) (_ *jsonrpc2.Error, status int) {
	if refusal, ok := errors.AsType[*jsonrpc2.Error](err); ok && refusal.Code == jsonrpc2.CodeParseError {
		return refusal, http.StatusBadRequest
	} else if ok {
		return refusal, http.StatusOK
	}
	status, message := statusOf(ctx, err)
	if !errors.Is(err, errs.Forbidden) && !isPassing(err) {
		status = http.StatusOK
	}
	if code := codeOf(err); code != jsonrpc2.CodeInternalError {
		return chap.Refuse(code, "%s", message), status
	}
	return coordinator.Fault(true, message), status
}

// reclass gives a refusal of package chap the class that it has on a route. Any other error stays as it is.
func reclass(class, err error) error {
	if refusal, ok := errors.AsType[*jsonrpc2.Error](err); ok {
		return errs.New(class, "%s", refusal.Message)
	}
	return err
}
