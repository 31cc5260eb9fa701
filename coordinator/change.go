package coordinator

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/store"
)

const appendBatch = `SELECT append_batch($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14,
	$15, $16, $17, $18, $19, $20, $21, $22, $23, $24, $25, $26, $27)`

// A change is all that one call of append_batch writes, column by column.
type change struct {
	id    int64
	heads struct {
		workspace            []string
		seen, size           []int64
		arrived              []time.Time
		link, edge, settings [][]byte
	}
	entries store.Rows
	records struct {
		recordKeys
		state           []string
		created, queued []int64
		due             []pgtype.Timestamptz
		data            [][]byte
	}
	// One entry is enough to tell whether the change was committed.
	lastWorkspace string
	lastSeq       int64
}

func newChange() *change { return &change{id: 1 + rand.Int64N(math.MaxInt64-1)} }

// addHead moves a head to h, on condition that batch seen was the last to move it.
func (c *change) addHead(workspace string, seen int64, h head) error {
	settings, err := json.Marshal(&h.Workspace)
	to := &c.heads
	to.workspace, to.seen, to.size = append(to.workspace, workspace), append(to.seen, seen), append(to.size, h.Size)
	to.arrived, to.link = append(to.arrived, h.Arrived), append(to.link, slices.Clone(h.Link[:]))
	to.edge, to.settings = append(to.edge, h.edge), append(to.settings, settings)
	return err
}

func (c *change) addEntry(workspace string, e log.Entry, hashes []byte, method, sender, taskID string) {
	c.entries.Add(workspace, e, hashes, method, sender, taskID)
	c.lastWorkspace, c.lastSeq = workspace, e.Seq
}

func (c *change) addRecord(workspace string, r rules.Record) {
	to := &c.records
	to.add(workspace, r.Key)
	to.state, to.created, to.queued = append(to.state, r.State), append(to.created, r.Created), append(to.queued, r.Queued)
	to.due, to.data = append(to.due, pgtype.Timestamptz{Time: r.Due, Valid: !r.Due.IsZero()}), append(to.data, r.Data)
}

func (c *change) args() []any {
	h, r := &c.heads, &c.records
	return slices.Concat(
		[]any{c.id, h.workspace, h.seen, h.size, h.arrived, h.link, h.edge, h.settings},
		c.entries.Args(),
		[]any{r.workspace, r.kind, r.id, r.state, r.created, r.queued, r.due, r.data})
}

// confirm reports whether the change is in the log. It is a write, since a
// commit whose session was cut can be visible before a synchronous standby has
// it, and a later commit waits until the standby has both.
func (c *change) confirm(ctx context.Context, pool *pgxpool.Pool) (bool, error) {
	tag, err := pool.Exec(ctx, `
		UPDATE workspaces SET size = size
		WHERE workspace = $1 AND EXISTS (SELECT FROM entries WHERE workspace = $1 AND seq = $2 AND batch = $3)`,
		c.lastWorkspace, c.lastSeq, c.id)
	return err == nil && tag.RowsAffected() == 1, err
}
