package store

import (
	"context"
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/proof"
)

// A Head is where a workspace's log stands.
type Head struct {
	rules.Head
	// Edge is the right edge of the Merkle tree.
	Edge []byte
	// Batch is the id of the change that appended last, or 0 if there is no such workspace.
	Batch int64
}

// Tree returns the log's Merkle tree.
func (h *Head) Tree() (proof.Tree, error) { return proof.LoadTree(h.Size, h.Edge) }

const headColumns = `workspace, batch, size, arrived, link, edge, settings`

// scanHead returns the workspace even if its settings cannot be read.
func scanHead(row pgx.Row) (workspace string, h Head, _ error) {
	var link, settings []byte
	if err := row.Scan(&workspace, &h.Batch, &h.Size, &h.Arrived, &link, &h.Edge, &settings); err != nil {
		return "", h, err
	}
	copy(h.Link[:], link)
	err := json.Unmarshal(settings, &h.Workspace)
	return workspace, h, err
}

// Head returns a workspace's latest head, or [errs.NotFound]. It outlasts a short outage.
func (s *Store) Head(ctx context.Context, workspace string) (Head, error) {
	const sql = `SELECT ` + headColumns + ` FROM workspaces WHERE workspace = $1`
	return Retry(ctx, func() (Head, error) {
		_, h, err := scanHead(queryRow(ctx, s.shard(workspace), sql, workspace))
		if errors.Is(err, pgx.ErrNoRows) {
			return h, errs.New(errs.NotFound, "%s", chap.UnknownWorkspace(workspace).Message)
		}
		return h, err
	})
}

// A Key names a record of a workspace.
type Key struct {
	Workspace string
	rules.Key
}

// Records returns a record for each key, in order, with State and Data set. One that does not exist has no Data.
func (s *Store) Records(ctx context.Context, keys []Key) ([]rules.Record, error) {
	byShard := make([][]Key, len(s.shards))
	for _, key := range keys {
		shard := s.ShardOf(key.Workspace)
		byShard[shard] = append(byShard[shard], key)
	}
	found := make([][]rules.Record, len(s.shards))
	for shard, db := range s.shards {
		var err error
		if found[shard], err = records(ctx, db, byShard[shard]); err != nil {
			return nil, err
		}
	}
	inOrder := make([]rules.Record, len(keys))
	for i, key := range keys {
		shard := s.ShardOf(key.Workspace)
		inOrder[i], found[shard] = found[shard][0], found[shard][1:]
	}
	return inOrder, nil
}

func records(ctx context.Context, db querier, keys []Key) ([]rules.Record, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	var batch pgx.Batch
	found := queueRecords(&batch, keys)
	return found, db.SendBatch(ctx, &batch).Close()
}

// queueRecords returns records that are filled in once the batch is sent.
func queueRecords(batch *pgx.Batch, keys []Key) []rules.Record {
	found := make([]rules.Record, len(keys))
	workspaces, kinds, ids := make([]string, len(keys)), make([]string, len(keys)), make([][]byte, len(keys))
	for i, key := range keys {
		found[i].Key = key.Key
		workspaces[i], kinds[i], ids[i] = key.Workspace, key.Kind, []byte(key.ID)
	}
	rest := found
	queueQuery(batch, func(row pgx.Rows) error {
		record := &rest[0]
		rest = rest[1:]
		return row.Scan(&record.State, &record.Data)
	}, `SELECT * FROM fetch_records($1, $2, $3)`, workspaces, kinds, ids)
	return found
}

// State is a workspace's [rules.State] as the database has it.
type State struct {
	ctx       context.Context
	db        querier
	workspace string
}

// State returns the state of a workspace. Its methods use ctx.
func (s *Store) State(ctx context.Context, workspace string) State {
	return State{ctx, s.shard(workspace), workspace}
}

// Record implements [rules.State].
func (s State) Record(key rules.Key) ([]byte, error) {
	found, err := records(s.ctx, s.db, []Key{{s.workspace, key}})
	if err != nil {
		return nil, err
	}
	return found[0].Data, nil
}

// Entry implements [rules.State].
func (s State) Entry(seq int64) (log.Entry, error) { return entry(s.ctx, s.db, s.workspace, seq) }
