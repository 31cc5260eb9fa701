package rpc

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/chapd/chapd/coordinator/query"
	"github.com/chapd/chapd/internal/errs"
)

const (
	defaultPage = 100
	maxPage     = 1000
	maxWait     = 5 * time.Minute
)

// A urlQuery reads a request's parameters, and keeps the first fault in them. An
// empty parameter counts as absent.
type urlQuery struct {
	url.Values
	err error
}

// parseQuery refuses what a route would otherwise ignore: a misspelt filter must not select everything.
func parseQuery(raw string, known []string) (url.Values, error) {
	values, err := url.ParseQuery(raw)
	if err != nil {
		return nil, errs.New(errs.Invalid, "the query is not properly percent-encoded")
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		switch {
		case !slices.Contains(known, name):
			takes := cmp.Or(strings.Join(known, ", "), "none")
			return nil, errs.New(errs.Invalid, "unknown query parameter %.40q: this route takes %s", name, takes)
		case len(values[name]) > 1:
			return nil, errs.New(errs.Invalid, "the query parameter %q is repeated: give it once", name)
		}
	}
	return values, nil
}

func (q *urlQuery) check(ok bool, format string, args ...any) {
	if !ok && q.err == nil {
		q.err = errs.New(errs.Invalid, format, args...)
	}
}

func (q *urlQuery) number(name string, fallback, least int64) int64 {
	if q.Get(name) == "" {
		return fallback
	}
	n, err := strconv.ParseInt(q.Get(name), 10, 64)
	q.check(err == nil && n >= least, "%s must be a whole number, at least %d", name, least)
	return n
}

func (q *urlQuery) oneOf(name, value string, allowed ...string) string {
	q.check(value == "" || slices.Contains(allowed, value), "%s must be one of %s", name, strings.Join(allowed, ", "))
	return value
}

// someOf reads a list with commas between its items. It returns each item once, and nil for none.
func (q *urlQuery) someOf(name string, allowed ...string) []string {
	items := strings.FieldsFunc(q.Get(name), func(r rune) bool { return r == ',' || r == ' ' })
	for _, item := range items {
		q.oneOf(name, item, allowed...)
	}
	return sortedSet(items)
}

func (q *urlQuery) limit() int { return int(min(q.number("limit", defaultPage, 1), maxPage)) }

func (q *urlQuery) paging(newestFirst bool) query.Paging {
	paging := query.Paging{Limit: q.limit(), NewestFirst: newestFirst}
	if order := q.oneOf("order", q.Get("order"), "oldest", "newest"); order != "" {
		paging.NewestFirst = order == "newest"
	}
	if text := q.Get("cursor"); text != "" {
		after, err := query.ParseCursor(text)
		q.check(err == nil, "cursor must be the next of an earlier page")
		paging.After = &after
	}
	return paging
}

func (q *urlQuery) filter() query.Filter {
	filter, err := query.ParseFilter(q.Values, time.Now())
	q.err = cmp.Or(q.err, err)
	return filter
}

// byDeadline reads the parameter sort.
func (q *urlQuery) byDeadline() bool {
	sorted := q.oneOf("sort", q.Get("sort"), "deadline") != ""
	q.check(!sorted || q.Get("order") == "", "give sort or order, not both")
	return sorted
}

func (q *urlQuery) wait() time.Duration {
	if q.Get("wait") == "" {
		return 0
	}
	wait, err := time.ParseDuration(q.Get("wait"))
	q.check(err == nil && wait >= 0, "wait must be a duration, such as 30s")
	return min(wait, maxWait)
}
