package rpc

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/chapd/chapd/coordinator/query"
)

var reportTypes = map[string]string{"csv": "text/csv; charset=utf-8", "json": typeJSON}

func (s *Server) report(r *request) (any, error) {
	q := &r.query
	format := cmp.Or(q.oneOf("format", q.Get("format"), "csv", "json"), "csv")
	wanted := query.ReportQuery{Filter: q.filter().Filter, Where: q.Get("where"), CSV: format == "csv"}
	for field := range strings.SplitSeq(q.Get("fields"), ",") {
		if field = strings.TrimSpace(field); field != "" && !slices.Contains(wanted.Fields, field) {
			wanted.Fields = append(wanted.Fields, field)
		}
	}
	q.check(utf8.ValidString(q.Get("fields")), "fields must be UTF-8")
	if q.err != nil {
		return nil, q.err
	}
	stream, err := s.reader.Report(r.Context(), r.workspace, wanted)
	r.saveAs(r.workspace + "-report." + format)
	return download{reportTypes[format], stream}, err
}

func (s *Server) insights(r *request) (any, error) {
	q := &r.query
	filter := q.filter()
	if q.err != nil {
		return nil, q.err
	}
	return s.reader.Insights(r.Context(), r.workspace, filter)
}
