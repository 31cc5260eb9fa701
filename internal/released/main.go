// Command released saves what this version of chapd stores, for tests that hold
// every later version to it. Run it once for each release that changes a format,
// and never for a folder that exists:
//
//	go run ./internal/released internal/released/testdata/NAME
//
// The keys and the token in those folders guard nothing.
package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/store/postgres"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/internal/testkit/randomcalls"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/rpc/client"
)

// The demo makes the workspace "shop". Random calls make these, from seeds that
// turn on modes and logged refusals for the first, and signatures for the second.
var randomWorkspaces = map[string]struct{ seed, calls int }{"profiles": {3, 500}, "signed": {4, 100}}

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: released FOLDER")
		os.Exit(2)
	}
	if err := save(context.Background(), os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "released:", err)
		os.Exit(1)
	}
}

const (
	adminToken = "admin-token-of-a-sample"
	// The saved TRACE references name this address.
	address = "127.0.0.1:18080"
	url     = "http://" + address
)

func save(ctx context.Context, dir string) (err error) {
	scratch, err := os.MkdirTemp("", "chapd-released-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	chapd := filepath.Join(scratch, "chapd")
	if err := command(ctx, "go", "build", "-o", chapd, "./cmd/chapd").Run(); err != nil {
		return fmt.Errorf("building chapd: %w", err)
	}
	database, err := postgres.Start(ctx, postgres.Options{Dir: filepath.Join(scratch, "postgres")})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, database.Stop()) }()
	run := func(args ...string) *exec.Cmd {
		return command(ctx, chapd, append(args, "--listen", address, "--database-url", database.URL())...)
	}
	if err := run("demo", "--keep", dir).Run(); err != nil {
		return fmt.Errorf("chapd demo: %w", err)
	}
	data := filepath.Join(dir, "data")
	open := run("serve", "--data-dir", data, "--auth", "none")
	if err := whileServing(ctx, open, func() error { return fill(ctx, dir) }); err != nil {
		return err
	}
	closed := run("serve", "--data-dir", data, "--admin-token", adminToken)
	if err := whileServing(ctx, closed, func() error { return saveToken(ctx, dir) }); err != nil {
		return err
	}
	return dump(ctx, database.URL(), dir)
}

func command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr = os.Stderr
	return cmd
}

func whileServing(ctx context.Context, server *exec.Cmd, use func() error) (err error) {
	if err := server.Start(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Process.Signal(os.Interrupt), server.Wait()) }()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := client.Retry(ctx, func(ctx context.Context) error {
		_, err := (&client.Client{Server: url}).LogKeys(ctx)
		return err
	}); err != nil {
		return err
	}
	return use()
}

func saveToken(ctx context.Context, dir string) error {
	admin := client.Client{Server: url, Workspace: "shop", Token: adminToken}
	token, err := admin.CreateToken(ctx, chap.Token{Auditor: true})
	if err != nil {
		return err
	}
	return write(dir, "auditor.token", []byte(token.Secret))
}

// approvalRoute returns the route of the entry in which the demo's refund is approved.
func approvalRoute(ctx context.Context) (string, error) {
	shop := client.Client{Server: url, Workspace: "shop"}
	for entry, err := range shop.Entries(ctx, client.EntryFilter{Method: "decide.approve", NewestFirst: true}) {
		return fmt.Sprintf("/workspaces/shop/audit/%d", entry.Seq), err
	}
	return "", errors.New("the demo logged no approval")
}

func fill(ctx context.Context, dir string) error {
	approval, err := approvalRoute(ctx)
	if err != nil {
		return err
	}
	files := map[string]string{
		"log.key":      "/log-key",
		"proof.json":   approval + "/proof",
		"receipt.cose": approval + "/receipt",
	}
	for workspace, plan := range randomWorkspaces {
		calls := randomcalls.New(uint64(plan.seed), workspace)
		for range plan.calls {
			answer, err := read(http.Post(url+"/chap", "application/json", bytes.NewReader(calls.Next())))
			if err != nil {
				return err
			}
			answer, _ = log.JCS(answer)
			calls.Learn(rawjson.Get(answer, "result"))
		}
	}
	for _, workspace := range []string{"shop", "profiles", "signed"} {
		route := "/workspaces/" + workspace
		files[workspace+".json"] = route + "/audit"
		files[workspace+".checkpoint"] = route + "/checkpoint"
		files[workspace+".tasks.json"] = route + "/api/tasks"
	}
	for name, route := range files {
		body, err := read(http.Get(url + route))
		if err = errors.Join(err, write(dir, name, body)); err != nil {
			return err
		}
	}
	return nil
}

func read(response *http.Response, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode > http.StatusBadRequest {
		return nil, fmt.Errorf("%s: %s", response.Request.URL, response.Status)
	}
	return io.ReadAll(response.Body)
}

func write(dir, name string, content []byte) error {
	return os.WriteFile(filepath.Join(dir, name), content, 0o644)
}

// psqlOnly matches the lines of a dump that only psql, or only a newer PostgreSQL, takes.
var psqlOnly = regexp.MustCompile(`(?m)^(\\(un)?restrict|SET transaction_timeout) .*\n`)

// dump saves plain SQL, so that the tests need no program but the server.
func dump(ctx context.Context, databaseURL, dir string) error {
	program, err := postgres.Program(ctx, "pg_dump")
	if err != nil {
		return err
	}
	sql, err := exec.CommandContext(ctx, program, "--inserts", "--no-owner", "--dbname", databaseURL).Output()
	if err != nil {
		return fmt.Errorf("pg_dump: %w", err)
	}
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err = packer.Write(psqlOnly.ReplaceAll(sql, nil))
	return errors.Join(err, packer.Close(), write(dir, "database.sql.gz", packed.Bytes()))
}
