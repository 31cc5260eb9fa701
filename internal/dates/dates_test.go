package dates

import (
	"strings"
	"testing"
	"time"
)

func at(t testing.TB, zone string) time.Time {
	location, err := time.LoadLocation(zone)
	if err != nil {
		t.Fatal(err)
	}
	return time.Date(2026, 8, 13, 10, 30, 0, 0, location) // a Thursday
}

func TestPeriods(t *testing.T) {
	for want, texts := range map[string]string{
		"2026-07-13 00:00 to 2026-07-14 00:00": "2026-07-13|2026/7/13|20260713|13 July 2026|13. jul 2026|" +
			"July 13th, 2026|13/07/2026|7/13/2026|13.7.2026|13-Jul-2026| 2026-07-13 ",
		"2026-07-07 00:00 to 2026-07-08 00:00": "7/7/2026",
		"2026-07-01 00:00 to 2026-08-01 00:00": "2026-07|july 2026|7/2026|last month",
		"2026-07-01 00:00 to 2026-10-01 00:00": "2026-Q3|q3 2026|2026Q3|this quarter",
		"2026-04-01 00:00 to 2026-07-01 00:00": "last quarter",
		"2025-01-01 00:00 to 2026-01-01 00:00": "2025|Last Year",
		"2026-08-03 00:00 to 2026-08-10 00:00": "last week",
		"2026-08-12 00:00 to 2026-08-13 00:00": "yesterday",
		"2026-08-13 00:00 to 2026-08-14 00:00": "today",
		"2026-08-06 10:30 to 2026-08-06 10:30": "7d|1 week ago|168h|2026-08-06 10:30|2026-08-06T08:30:00.000Z",
	} {
		for text := range strings.SplitSeq(texts, "|") {
			now := at(t, "Europe/Berlin")
			format := func(t time.Time) string { return t.In(now.Location()).Format("2006-01-02 15:04") }
			if p, err := parse(text, now); err != nil || format(p.Start)+" to "+format(p.End) != want {
				t.Errorf("%q: got %v, %v; want %s", text, p, err, want)
			}
		}
	}
}

func TestADayWithNoMidnight(t *testing.T) {
	p, err := parse("2026-09-06", at(t, "America/Santiago"))
	if err != nil || p.Start.Format(time.DateTime) != "2026-09-06 01:00:00" || p.End.Sub(p.Start) != 23*time.Hour {
		t.Errorf("got %v, %v", p, err)
	}
}

func TestTheLastYearEndsInRFC3339(t *testing.T) {
	if _, end, err := Range("", "9999", at(t, "UTC")); err != nil || end.Year() != 9999 {
		t.Errorf("got %v, %v", end, err)
	}
}

func TestRefusals(t *testing.T) {
	for given, want := range map[[2]string]string{
		{"03/04/2026", ""}:     `is ambiguous: write 2026-04-03 for 3 April, or 2026-03-04 for 4 March`,
		{"", "13/04/26"}:       "is ambiguous",
		{"2026-02-30", ""}:     "is not a date",
		{"31/31/2026", ""}:     "is not a date",
		{"", "3m"}:             "is not a date",
		{"2026-07", "2026-05"}: "comes before since",
	} {
		if _, _, err := Range(given[0], given[1], at(t, "UTC")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", given, err, want)
		}
	}
}

func FuzzAPeriodDoesNotEndBeforeItStarts(f *testing.F) {
	for _, seed := range []string{"2026-Q4", "99999w", "0000", "1/1/0000", "last  week"} {
		f.Add(seed)
	}
	now := at(f, "America/Santiago")
	f.Fuzz(func(t *testing.T, text string) {
		if p, err := parse(text, now); err == nil && p.End.Before(p.Start) {
			t.Errorf("%q: %v", text, p)
		}
	})
}
