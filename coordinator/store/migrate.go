package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"time"

	"github.com/golang-migrate/migrate/v4"
	"github.com/golang-migrate/migrate/v4/database"
	"github.com/golang-migrate/migrate/v4/source/iofs"
	"github.com/jackc/pgx/v5"

	"github.com/chapd/chapd/migrations"
)

// prepareSchemas migrates the home schema and the shards, all in one transaction, and finds the shards.
// On a database that needs no change it needs only the right to read, and no Citus worker.
func (s *Store) prepareSchemas(ctx context.Context, tx pgx.Tx, wanted int) error {
	if err := lockSchema(ctx, tx); err != nil {
		return fmt.Errorf("waiting to migrate the schema: %w", err)
	}
	migrated, err := migrateUp(ctx, tx)
	if err != nil {
		return err
	}
	schemas, err := collect(ctx, tx, pgx.RowTo[string], `SELECT schema FROM shards ORDER BY number`)
	if err == nil && len(schemas) == 0 {
		migrated = true
		schemas, err = createShards(ctx, tx, max(wanted, 1))
	}
	if err != nil {
		return err
	}
	if wanted != 0 && wanted != len(schemas) {
		return fmt.Errorf("its number of shards was fixed at %d by its first start: leave out --shards", len(schemas))
	}
	if len(schemas) == 1 {
		s.shards = []shard{s.home}
		return nil
	}
	var citus bool
	err = tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_extension WHERE extname = 'citus')`).Scan(&citus)
	if err != nil {
		return err
	}
	s.shards = nil
	for _, name := range schemas {
		shard := shard{pool: s.home.pool, schema: pgx.Identifier{name}.Sanitize(), distributed: citus}
		if err := shard.prepare(ctx, tx, migrated); err != nil {
			return fmt.Errorf("schema %s: %w", name, err)
		}
		s.shards = append(s.shards, shard)
	}
	return nil
}

// createShards makes the empty schemas of a database's first start. One shard is the home schema itself.
func createShards(ctx context.Context, tx pgx.Tx, count int) (schemas []string, _ error) {
	var prefix string
	var used bool
	err := tx.QueryRow(ctx, `SELECT coalesce(nullif(current_schema(), 'public'), 'chapd'),
		EXISTS (SELECT FROM workspaces)`).Scan(&prefix, &used)
	if err != nil {
		return nil, err
	}
	if used {
		count = 1 // it is from before there were shards
	}
	var batch pgx.Batch
	for number := range count {
		name := ""
		if count > 1 {
			name = fmt.Sprintf("%s_shard_%d", prefix, number)
			batch.Queue(`CREATE SCHEMA ` + pgx.Identifier{name}.Sanitize())
		}
		batch.Queue(`INSERT INTO shards VALUES ($1, $2)`, number, name)
		schemas = append(schemas, name)
	}
	return schemas, tx.SendBatch(ctx, &batch).Close()
}

// prepare migrates a shard if the home schema was migrated. On Citus it also distributes it, once.
func (s shard) prepare(ctx context.Context, tx pgx.Tx, migrate bool) error {
	if _, err := tx.Exec(ctx, `SET LOCAL search_path = `+s.schema); err != nil {
		return err
	}
	distribute := false
	if s.distributed {
		// The one trigger only refuses changes, so it is safe on any node.
		const settings = `SET LOCAL citus.enable_unsafe_triggers = on;
			SET LOCAL citus.multi_shard_modify_mode = sequential`
		if _, err := tx.Exec(ctx, settings); err != nil {
			return err
		}
		err := tx.QueryRow(ctx, `SELECT NOT EXISTS (
			SELECT FROM pg_dist_schema WHERE schemaid = $1::text::regnamespace)`, s.schema).Scan(&distribute)
		if err != nil {
			return err
		}
	}
	if migrate {
		if _, err := migrateUp(ctx, tx); err != nil {
			return err
		}
	}
	if !s.distributed || (!migrate && !distribute) {
		return nil
	}
	// Citus cannot route a statement whose plan must be generic, or move a table with no key while it is written to.
	statements, err := collect(ctx, tx, pgx.RowTo[string], `
		SELECT format('ALTER FUNCTION %s RESET plan_cache_mode', oid::regprocedure) FROM pg_proc
		WHERE pronamespace = $1::text::regnamespace AND 'plan_cache_mode=force_generic_plan' = ANY (proconfig)
		UNION ALL SELECT format('ALTER TABLE %s REPLICA IDENTITY FULL', oid::regclass) FROM pg_class
		WHERE relnamespace = $1::text::regnamespace AND relkind = 'r' AND pg_get_replica_identity_index(oid) IS NULL
			AND relreplident <> 'f'`, s.schema)
	if err != nil {
		return err
	}
	for _, sql := range statements {
		if _, err := tx.Exec(ctx, sql); err != nil {
			return err
		}
	}
	if distribute {
		_, err = tx.Exec(ctx, `SELECT citus_schema_distribute($1::text::regnamespace)`, s.schema)
	}
	return err
}

// migrateUp applies the migrations that the current schema lacks, and reports whether there were any.
func migrateUp(ctx context.Context, tx pgx.Tx) (bool, error) {
	source, err := iofs.New(migrations.Files, ".")
	if err != nil {
		return false, err
	}
	migrator, err := migrate.NewWithInstance("embedded", source, "postgres", migrationDriver{ctx, tx})
	if err != nil {
		return false, err
	}
	switch err := migrator.Up(); {
	case errors.Is(err, fs.ErrNotExist):
		return false, fmt.Errorf("the database's schema is newer than this chapd: run a later version (%w)", err)
	case errors.Is(err, migrate.ErrNoChange):
		return false, nil
	case err != nil:
		return false, fmt.Errorf("migrating the schema: %w", err)
	}
	return true, nil
}

// lockSchema waits for as long as another server migrates. golang-migrate would give up after 15 seconds.
func lockSchema(ctx context.Context, tx pgx.Tx) error {
	if _, err := tx.Exec(ctx, `SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0`); err != nil {
		return err
	}
	notice := time.AfterFunc(time.Second, func() { slog.Info("waiting for another server to migrate the schema") })
	defer notice.Stop()
	_, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext('chapd migrations'))`)
	return err
}

// migrationDriver is a golang-migrate driver that works inside one transaction.
// The library's own driver takes a session lock, which PgBouncer loses, and
// leaves the schema marked dirty if the server is killed.
type migrationDriver struct {
	ctx context.Context
	tx  pgx.Tx
}

func (t migrationDriver) exec(sql string, args ...any) error {
	_, err := t.tx.Exec(t.ctx, sql, args...)
	return err
}

func (t migrationDriver) Run(migration io.Reader) error {
	sql, err := io.ReadAll(migration)
	if err != nil {
		return err
	}
	return t.exec(string(sql))
}

func (t migrationDriver) Version() (version int, dirty bool, err error) {
	var exists bool
	err = t.tx.QueryRow(t.ctx, `SELECT EXISTS (SELECT FROM pg_tables
		WHERE tablename = 'chapd_migrations' AND schemaname = ANY (current_schemas(false)))`).Scan(&exists)
	if err != nil || !exists {
		return database.NilVersion, false, err
	}
	err = t.tx.QueryRow(t.ctx, `SELECT version, dirty FROM chapd_migrations`).Scan(&version, &dirty)
	return version, dirty, err
}

func (t migrationDriver) SetVersion(version int, dirty bool) error {
	err := t.exec(`CREATE TABLE IF NOT EXISTS chapd_migrations (version bigint NOT NULL, dirty boolean NOT NULL);
		DELETE FROM chapd_migrations`)
	if err != nil {
		return err
	}
	return t.exec(`INSERT INTO chapd_migrations VALUES ($1, $2)`, version, dirty)
}

func (migrationDriver) Lock() error                          { return nil }
func (migrationDriver) Unlock() error                        { return nil }
func (migrationDriver) Close() error                         { return nil }
func (migrationDriver) Drop() error                          { return errors.ErrUnsupported }
func (migrationDriver) Open(string) (database.Driver, error) { return nil, errors.ErrUnsupported }
