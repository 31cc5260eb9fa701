// Package dates reads dates as people type them.
package dates

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // a container may have no zones of its own
)

// A period is the time that a text names. It does not include its End. For a moment, the two are equal.
type period struct{ Start, End time.Time }

// A unit is a length of time by the calendar.
type unit struct{ months, days int }

// Some units. Weeks start on Monday.
var (
	Day   = unit{days: 1}
	Week  = unit{days: 7}
	Month = unit{months: 1}

	moment = unit{}
	units  = map[string]unit{"week": Week, "month": Month, "quarter": {months: 3}, "year": {months: 12}}
)

// Around returns the day, week, month, quarter or year that a time lies in.
func (u unit) Around(t time.Time) period {
	year, month, day := t.Date()
	switch {
	case u == moment:
		return period{t, t}
	case u.months == 0:
		day -= (int(t.Weekday()) + 6) % 7 % u.days
	default:
		month, day = month-(month-1)%time.Month(u.months), 1
	}
	return period{
		startOfDay(year, month, day, t.Location()),
		startOfDay(year, month+time.Month(u.months), day+u.days, t.Location()),
	}
}

// startOfDay allows for the zones whose clocks skip midnight.
func startOfDay(year int, month time.Month, day int, zone *time.Location) time.Time {
	start := time.Date(year, month, day, 0, 0, 0, 0, zone)
	if start.Hour() >= 12 {
		_, start = start.ZoneBounds()
	}
	return start
}

// noon returns a time within the day whose date, in UTC, is given.
func noon(date time.Time, zone *time.Location) time.Time {
	return time.Date(date.Year(), date.Month(), date.Day(), 12, 0, 0, 0, zone)
}

var layouts = map[unit][]string{
	moment: {
		time.RFC3339, "2006-1-2T15:04Z07:00", "2006-1-2 15:04:05Z07:00",
		"2006-1-2T15:04:05", "2006-1-2T15:04", "2006-1-2 15:04:05", "2006-1-2 15:04",
	},
	Day: {
		"2006-1-2", "2006/1/2", "2006.1.2", "20060102",
		"2 January 2006", "2 Jan 2006", "2-Jan-2006", "January 2 2006", "Jan 2 2006",
	},
	Month:         {"2006-1", "2006/1", "1/2006", "January 2006", "Jan 2006"},
	units["year"]: {"2006"},
}

var (
	ordinal  = regexp.MustCompile(`(\d)(?:ST|ND|RD|TH|\.) `)
	numeric  = regexp.MustCompile(`^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d{2})$`)
	quarter  = regexp.MustCompile(`^(?:(\d{4})[- ]?Q([1-4])|Q([1-4])[- /]?(\d{4}))$`)
	relative = regexp.MustCompile(`^(\d{1,5}) ?(MIN|MINUTES?|H|HOURS?|D|DAYS?|W|WEEKS?)(?: AGO)?$`)
	spans    = map[byte]time.Duration{'M': time.Minute, 'H': time.Hour, 'D': 24 * time.Hour, 'W': 7 * 24 * time.Hour}
)

// parse returns the period that a text names. A text with no zone is read in that of now.
func parse(text string, now time.Time) (period, error) {
	plain := strings.Join(strings.Fields(strings.ToUpper(strings.ReplaceAll(text, ",", " "))), " ")
	plain = ordinal.ReplaceAllString(plain, "$1 ")
	if p, ok := parseRelative(plain, now); ok {
		return p, nil
	}
	if parts := quarter.FindStringSubmatch(plain); parts != nil {
		year, month := number(parts[1]+parts[4]), time.Month(3*number(parts[2]+parts[3]))
		return units["quarter"].Around(time.Date(year, month, 1, 12, 0, 0, 0, now.Location())), nil
	}
	if parts := numeric.FindStringSubmatch(plain); parts != nil {
		return parseNumeric(text, parts[1], parts[2], parts[3], now.Location())
	}
	for u, forms := range layouts {
		for _, form := range forms {
			date, err := time.Parse(form, plain)
			switch {
			case err != nil:
			case u == moment:
				date, err = time.ParseInLocation(form, plain, now.Location())
				return moment.Around(date), err
			default:
				return u.Around(noon(date, now.Location())), nil
			}
		}
	}
	return period{}, notADate(text)
}

func notADate(text string) error {
	return fmt.Errorf("%.60q is not a date: write one such as 2026-07-01, 1 July 2026, 2026-Q3, yesterday or 30d", text)
}

func parseRelative(text string, now time.Time) (period, bool) {
	which, name, _ := strings.Cut(strings.ToLower(text), " ")
	u, named := units[name]
	switch parts := relative.FindStringSubmatch(text); {
	case text == "NOW":
		return moment.Around(now), true
	case text == "TODAY":
		return Day.Around(now), true
	case text == "YESTERDAY":
		return Day.Around(now.AddDate(0, 0, -1)), true
	case named && which == "this":
		return u.Around(now), true
	case named && which == "last":
		return u.Around(u.Around(now).Start.Add(-time.Hour)), true
	case parts != nil:
		seconds := int64(number(parts[1])) * int64(spans[parts[2][0]].Seconds())
		return moment.Around(time.Unix(now.Unix()-seconds, 0)), true
	}
	return period{}, false
}

// parseNumeric reads a date whose day or month may come first, if only one of those is possible.
func parseNumeric(text, first, second, year string, zone *time.Location) (period, error) {
	if len(year) == 2 {
		return period{}, fmt.Errorf("%q is ambiguous: write the year first and in full, such as 2026-07-01", text)
	}
	dayFirst, errDayFirst := time.Parse("2 1 2006", first+" "+second+" "+year)
	monthFirst, errMonthFirst := time.Parse("1 2 2006", first+" "+second+" "+year)
	isDayFirst, isMonthFirst := errDayFirst == nil, errMonthFirst == nil
	switch {
	case !isDayFirst && !isMonthFirst:
		return period{}, notADate(text)
	case !isDayFirst:
		return Day.Around(noon(monthFirst, zone)), nil
	case !isMonthFirst, dayFirst.Equal(monthFirst):
		return Day.Around(noon(dayFirst, zone)), nil
	}
	return period{}, fmt.Errorf("%q is ambiguous: write %s for %s, or %s for %s", text,
		dayFirst.Format(time.DateOnly), dayFirst.Format("2 January"),
		monthFirst.Format(time.DateOnly), monthFirst.Format("2 January"))
}

func number(digits string) int {
	n, _ := strconv.Atoi(digits) // a pattern has matched them
	return n
}

// latest is the last time that RFC 3339 can write.
var latest = time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC)

// Range returns the start of one period and the end of another. A text that is empty gives the zero time.
func Range(since, until string, now time.Time) (start, end time.Time, err error) {
	var first, last period
	if since != "" {
		if first, err = parse(since, now); err != nil {
			return start, end, fmt.Errorf("since: %w", err)
		}
	}
	if until != "" {
		if last, err = parse(until, now); err != nil {
			return start, end, fmt.Errorf("until: %w", err)
		}
		if last.End.Before(first.Start) || last.End.IsZero() {
			return start, end, fmt.Errorf("until: %.60q comes before since", until)
		}
	}
	if last.End.After(latest) {
		return first.Start, latest, nil
	}
	return first.Start, last.End, nil
}
