package rules

import (
	"cmp"
	"maps"
	"os"
	"regexp"
	"strings"
	"testing"
)

// The page's tables must name each method, under its profile, with † if it is a read.
func TestConformancePageListsEveryMethod(t *testing.T) {
	page, err := os.ReadFile("../../docs/conformance.md")
	if err != nil {
		t.Fatal(err)
	}
	type listing struct {
		profile string
		read    bool
	}
	want, got := map[string]listing{}, map[string]listing{}
	for name, m := range methods {
		if !m.is(internal) {
			want[name] = listing{m.profile, m.is(read)}
		}
	}
	tables, _, _ := strings.Cut(string(page), "## Departures")
	heading := regexp.MustCompile("^\\| `([a-z-]+)` \\|")
	cell := regexp.MustCompile("`(\\w+\\.\\w+)`( †)?(?: \\(`([a-z-]+)`\\))?")
	profile := ""
	for row := range strings.Lines(tables) {
		if match := heading.FindStringSubmatch(row); match != nil {
			profile, row = match[1], "| |"+row[len(match[0]):]
		}
		if cells := strings.Split(strings.TrimPrefix(row, "| "), "|"); strings.HasPrefix(row, "|") {
			for _, match := range cell.FindAllStringSubmatch(cmp.Or(cells[0], cells[1]), -1) {
				got[match[1]] = listing{cmp.Or(match[3], profile), match[2] != ""}
			}
		}
	}
	if !maps.Equal(got, want) {
		t.Errorf("the page lists %v,\nand the rules have %v", got, want)
	}
}
