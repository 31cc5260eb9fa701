package store

import (
	"cmp"
	"context"
	"fmt"
	"iter"

	"github.com/jackc/pgx/v5"

	"github.com/chapd/chapd/log"
)

const (
	// blockSize is the schema's.
	blockSize = 256
	// blocksAtOnce bounds the rows that one query may have to pass over.
	blocksAtOnce = 64
)

// indexBlock lists the senders and methods in the block of a workspace from one seq to another.
const indexBlock = `INSERT INTO blocks SELECT DISTINCT workspace, unnest(ARRAY[sender, method]), $2::bigint
	FROM entries WHERE workspace = $1 AND seq BETWEEN $2 AND $3 ON CONFLICT DO NOTHING`

// spans cuts a filter's range down to the parts that can hold its sender and
// method, in order or in reverse.
func spans(ctx context.Context, db querier, workspace string, f log.Filter, reverse bool) iter.Seq2[log.Filter, error] {
	return func(yield func(log.Filter, error) bool) {
		if f.TaskID != "" || f.From+f.Method == "" {
			yield(f, nil)
			return
		}
		for rest := f; rest.FromSeq < rest.ToSeq; {
			firsts, err := candidateBlocks(ctx, db, workspace, rest, reverse)
			if err != nil {
				yield(f, err)
				return
			}
			var joined []log.Filter
			for _, first := range firsts {
				block := rest
				block.FromSeq, block.ToSeq = max(first, rest.FromSeq), min(first+blockSize, rest.ToSeq)
				rest = beyond(rest, block.FromSeq, block.ToSeq, reverse)
				switch last := len(joined) - 1; {
				case last >= 0 && joined[last].ToSeq == block.FromSeq:
					joined[last].ToSeq = block.ToSeq
				case last >= 0 && joined[last].FromSeq == block.ToSeq:
					joined[last].FromSeq = block.FromSeq
				default:
					joined = append(joined, block)
				}
			}
			for _, span := range joined {
				if !yield(span, nil) {
					return
				}
			}
			if len(firsts) < blocksAtOnce {
				return
			}
		}
	}
}

// candidateBlocks returns the first seq of each of the next blocks that hold the
// filter's names. The block that is not yet complete counts as one of them.
func candidateBlocks(ctx context.Context, db querier, workspace string, f log.Filter, reverse bool,
) ([]int64, error) {
	direction := "ASC"
	if reverse {
		direction = "DESC"
	}
	return collectByIndex(ctx, db, pgx.RowTo[int64], fmt.Sprintf(`SELECT first_seq FROM (
			(SELECT first_seq FROM blocks b WHERE workspace = $1 AND name = $2 AND first_seq > $4 AND first_seq < $5
				AND (SELECT true FROM blocks WHERE (workspace, name, first_seq) = ($1, $3, b.first_seq))
			ORDER BY first_seq %[1]s LIMIT $6)
			UNION ALL SELECT size - size %% %[2]d FROM workspaces WHERE workspace = $1
		) candidates WHERE first_seq > $4 AND first_seq < $5 ORDER BY first_seq %[1]s LIMIT $6`,
		direction, blockSize),
		workspace, indexed(cmp.Or(f.From, f.Method)), indexed(cmp.Or(f.Method, f.From)),
		f.FromSeq-blockSize, f.ToSeq, blocksAtOnce)
}
