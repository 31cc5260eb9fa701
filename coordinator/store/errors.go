package store

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/chapd/chapd/internal/repeat"
)

// SQLSTATEs. The first two are raised by chapd's own functions.
const (
	sqlHeadMoved          = "CH001"
	sqlNewerSchema        = "CH002"
	sqlReadOnly           = "25006"
	sqlNoSuchStatement    = "26000"
	sqlSerialization      = "40001"
	sqlDeadlock           = "40P01"
	sqlDuplicateStatement = "42P05"
	sqlDiskFull           = "53100"
	sqlLockTimeout        = "55P03"
	sqlCancelled          = "57014"
	sqlStartingUp         = "57P03"
)

var (
	errHeadMoved      = errors.New("another server appended first")
	errUnknownOutcome = errors.New("the outcome of a commit could not be learned")
	errUnconfirmed    = errors.New("the synchronous standby, or the Citus worker, did not confirm a commit")
)

// A Failure is a reason why [Writer.Append] did not succeed.
type Failure int

// Nothing was written after any failure but Unknown.
const (
	Refused     Failure = iota // PostgreSQL refused the data, or a stored row is damaged
	Unknown                    // the change may have been committed
	HeadMoved                  // another server appended first
	Locked                     // somebody else holds a workspace
	NewerSchema                // this server is too old to append
	Outage                     // the database is not answering, or has become a standby
	DiskFull                   // PostgreSQL has no room for the change
	Transient                  // the next attempt will not meet it
	Cancelled                  // a statement timed out or was cancelled
)

// Classify returns the kind of an error from [Writer.Append].
func Classify(err error) Failure {
	_, badRow := errors.AsType[pgx.ScanArgError](err)
	switch state := code(err); {
	case errors.Is(err, errUnknownOutcome):
		return Unknown
	case state == sqlHeadMoved, state == sqlSerialization, state == sqlDeadlock, errors.Is(err, errHeadMoved):
		return HeadMoved
	case state == sqlLockTimeout:
		return Locked
	case state == sqlNewerSchema:
		return NewerSchema
	case state == sqlNoSuchStatement, state == sqlDuplicateStatement:
		return Transient
	case state == sqlDiskFull:
		return DiskFull
	case state == sqlCancelled:
		return Cancelled
	case state == "" && !badRow, state == sqlReadOnly, Unreachable(err):
		return Outage
	}
	return Refused
}

// code returns the SQLSTATE of an error from PostgreSQL, or "".
func code(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code
	}
	return ""
}

// Failed reports whether err came from the database or the way to it, and not from the data that was read.
func Failed(err error) bool { return code(err) != "" || Unreachable(err) }

// Unreachable reports whether err is about the connection or the server, and
// not about the statement. A statement that was sent may then have committed.
func Unreachable(err error) bool {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		connection := strings.HasPrefix(failure.Code, "08")
		shutdown := strings.HasPrefix(failure.Code, "57") && failure.Code != sqlCancelled
		return connection || shutdown || failure.SeverityUnlocalized != "ERROR"
	}
	if _, stored := errors.AsType[*jsontext.SyntacticError](err); stored {
		return false // a row whose JSON is cut short gives io.ErrUnexpectedEOF too
	}
	_, network := errors.AsType[*net.OpError](err) // a file's errno would pass for a net.Error
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	late := pgconn.Timeout(err) || errors.Is(err, context.DeadlineExceeded)
	cut := errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF)
	return network || connecting || late || cut || pgconn.SafeToRetry(err)
}

// shardDown reports whether the Citus coordinator answered that it cannot reach a worker.
func shardDown(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && failure.SeverityUnlocalized == "ERROR" && strings.HasPrefix(failure.Code, "08")
}

// Retry repeats a read for a few seconds while the database is unreachable.
func Retry[T any](ctx context.Context, read func() (T, error)) (value T, err error) {
	err = repeat.While(ctx, DefaultTimeout, Unreachable, func() error {
		value, err = read()
		return err
	})
	return value, err
}
