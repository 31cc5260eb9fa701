package pgtest

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/chapd/chapd/internal/testkit/fixture"
)

// Shards returns the --shards of the servers that tests start: CHAPD_TEST_SHARDS, or on Citus 2, or else 0.
func Shards() int {
	shards, _ := strconv.Atoi(os.Getenv("CHAPD_TEST_SHARDS"))
	if shards == 0 && OnCitus() {
		return 2
	}
	return shards
}

// citus is a superuser's URL on the coordinator of a Citus cluster, whose workers take the same credentials.
var citus = os.Getenv("CHAPD_TEST_CITUS")

// OnCitus reports whether [URL] gives databases on the Citus cluster that CHAPD_TEST_CITUS names.
func OnCitus() bool { return citus != "" }

// citusURL makes a database on each node of the cluster, joins them, and drops them after the test.
func citusURL(t testing.TB) string {
	t.Helper()
	// Citus fails to add a node to two databases at once, so tests take turns, also across processes.
	turn, err := pgx.Connect(t.Context(), citus)
	fixture.Check(t, err)
	defer turn.Close(t.Context())
	if _, err := turn.Exec(t.Context(), `SELECT pg_advisory_lock(hashtext('chapd tests'))`); err != nil {
		t.Fatal(err)
	}
	var workers []string
	query(t, citus, `SELECT array_agg(nodename || ':' || nodeport) FROM pg_dist_node WHERE groupid <> 0`, &workers)
	name, coordinator := "chapd_test_"+strings.ToLower(rand.Text()), parse(t, citus)
	coordinator.Path = "/" + name
	for _, host := range append([]string{coordinator.Host}, workers...) {
		node := parse(t, citus)
		node.Host = host
		maintenance := node.String()
		query(t, maintenance, "CREATE DATABASE "+name+" TEMPLATE template0")
		t.Cleanup(func() { query(t, maintenance, "DROP DATABASE "+name+" WITH (FORCE)") })
		node.Path = coordinator.Path
		query(t, node.String(), "CREATE EXTENSION citus")

		join := "citus_add_node"
		if host == coordinator.Host {
			join = "citus_set_coordinator_host"
		}
		address, port, _ := net.SplitHostPort(host)
		query(t, coordinator.String(), fmt.Sprintf("SELECT %s('%s', %s)", join, address, port))
	}
	return coordinator.String()
}

// Schemas returns the search path of each shard of the database that conn is on, by number.
func Schemas(t testing.TB, conn *pgx.Conn) []string {
	t.Helper()
	rows, _ := conn.Query(context.Background(),
		`SELECT coalesce(nullif(schema, ''), 'public') FROM public.shards ORDER BY number`)
	schemas, err := pgx.CollectRows(rows, pgx.RowTo[string])
	fixture.Check(t, err)
	return schemas
}

// Use makes conn's statements find the tables of a workspace's shard.
func Use(t testing.TB, conn *pgx.Conn, workspace string) {
	t.Helper()
	schemas := Schemas(t, conn)
	sql := "SET search_path = " + schemas[shardOf(workspace, len(schemas))]
	if OnCitus() {
		sql += "; SET citus.enable_unsafe_triggers = on"
	}
	if _, err := conn.Exec(context.Background(), sql); err != nil {
		t.Fatal(err)
	}
}

// ReachWorkers returns what a transaction must first run for its SET LOCAL and its triggers to work on Citus.
func ReachWorkers() string {
	if !OnCitus() {
		return ""
	}
	return "SET LOCAL citus.enable_unsafe_triggers = on; SET LOCAL citus.propagate_set_commands = local;"
}

// shardOf is the documented formula, which the store must keep to.
func shardOf(workspace string, shards int) int {
	hash := sha256.Sum256([]byte(workspace))
	return int(binary.BigEndian.Uint32(hash[:]) % uint32(shards))
}
