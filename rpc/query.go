package rpc

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/chapd/chapd/coordinator"
)

const (
	defaultPage = 100
	maxPage     = 1000
	maxWait     = 5 * time.Minute
)

// A query reads a request's parameters, and keeps the first fault in them. An
// empty parameter counts as absent.
type query struct {
	url.Values
	err error
}

func (r *request) query() *query {
	values, err := url.ParseQuery(r.URL.RawQuery)
	q := &query{Values: values}
	q.check(err == nil, "the query is not properly percent-encoded")
	return q
}

func (q *query) check(ok bool, format string, args ...any) {
	if !ok && q.err == nil {
		q.err = fail(http.StatusBadRequest, format, args...)
	}
}

func (q *query) number(name string, fallback, least int64) int64 {
	if q.Get(name) == "" {
		return fallback
	}
	n, err := strconv.ParseInt(q.Get(name), 10, 64)
	q.check(err == nil && n >= least, "%s must be a whole number, at least %d", name, least)
	return n
}

func (q *query) oneOf(name, value string, allowed ...string) string {
	q.check(value == "" || slices.Contains(allowed, value), "%s must be one of %s", name, strings.Join(allowed, ", "))
	return value
}

func (q *query) limit() int { return int(min(q.number("limit", defaultPage, 1), maxPage)) }

func (q *query) paging(newestFirst bool) coordinator.Paging {
	paging := coordinator.Paging{Limit: q.limit(), NewestFirst: newestFirst}
	if order := q.oneOf("order", q.Get("order"), "oldest", "newest"); order != "" {
		paging.NewestFirst = order == "newest"
	}
	if after := q.number("cursor", -1, 0); after >= 0 {
		paging.After = &after
	}
	return paging
}

func (q *query) wait() time.Duration {
	if q.Get("wait") == "" {
		return 0
	}
	wait, err := time.ParseDuration(q.Get("wait"))
	q.check(err == nil && wait >= 0, "wait must be a duration, such as 30s")
	return min(wait, maxWait)
}
