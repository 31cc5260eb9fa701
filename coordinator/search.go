package coordinator

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/log/store"
)

// plainRun matches text that JSON, PostgreSQL's escape encoding and LIKE all take as it is, or more loosely.
var plainRun = regexp.MustCompile(`[a-z0-9_.:@/-]+`)

// A sieve is the shelf of open reviews, less most of those that a search cannot
// find. It only saves reading them: [rules.ViewPending] has the last word.
type sieve struct {
	shelf
	patterns []string
}

func openReviews(search string) source {
	s := sieve{shelf: shelf{kind: rules.KindTask}}
	for _, run := range plainRun.FindAllString(strings.ToLower(search), -1) {
		s.patterns = append(s.patterns, "%"+run+"%")
	}
	if s.patterns == nil {
		return s.shelf
	}
	return s
}

// chunk compares in ASCII, so that the database's encoding and locale do not
// matter. It lets through İ and the Kelvin sign, whose lower cases are ASCII.
func (s sieve) chunk(from stored, past int64, reverse bool) (records []rules.Record, err error) {
	beyond, direction := walk(reverse)
	err = store.Query(from.ctx, from.db, func(rows pgx.Rows) error {
		var r rules.Record
		err := rows.Scan(&r.Created, &r.Queued, &r.Data)
		records = append(records, r)
		return err
	}, fmt.Sprintf(`
		SELECT created, queued, data FROM records, LATERAL (
			SELECT lower(encode(data
				|| (SELECT envelope FROM entries WHERE workspace = $1 AND seq = created)
				|| (SELECT envelope FROM entries WHERE workspace = $1 AND seq = queued), 'escape') COLLATE "C") OFFSET 0
		) AS task (text)
		WHERE workspace = $1 AND kind = $2 AND queued <> 0 AND queued %s $3 AND (text LIKE ALL ($5) OR text LIKE ANY ($6) OR text IS NULL)
		ORDER BY queued %s LIMIT $4`, beyond, direction),
		from.workspace, s.kind, past, shelfChunk, s.patterns, []string{`%\\304\\260%`, `%\\342\\204\\252%`})
	return records, err
}
