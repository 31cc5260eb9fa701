package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/cmd/chapd/internal/server"
	"github.com/chapd/chapd/internal/textfile"
	"github.com/chapd/chapd/log/jwk"
	"github.com/chapd/chapd/log/proof"
	"github.com/chapd/chapd/rpc/client"
)

const (
	giveAdminToken = "give the admin token with --token or CHAPD_TOKEN"
	nameFolder     = "name the server's folder with --data-dir, or " + giveAdminToken
	maxTokenFile   = 4 << 10
)

// adminFlags are the flags of every command that manages a server or a workspace.
type adminFlags struct {
	clientFlags
	DataDir string `placeholder:"DIR" help:"Where a local server's admin token is (default: ~/.local/share/chapd)."`
}

// operator returns a client with the token that was given, or else with the
// admin token of this machine's server. It may have no workspace.
func (f *adminFlags) operator(ctx context.Context) (*client.Client, error) {
	c, err := f.unidentified()
	if err != nil {
		return nil, err
	}
	identity, err := c.WhoAmI(ctx)
	if c.Token == "" && client.HasStatus(err, http.StatusUnauthorized) {
		if c.Token, err = f.localAdminToken(ctx, c); err != nil {
			return nil, err
		}
		identity, err = c.WhoAmI(ctx)
		if client.HasStatus(err, http.StatusUnauthorized) {
			err = fmt.Errorf("the server was started with another admin token than this machine's: %s", giveAdminToken)
		}
	}
	if err != nil {
		return nil, err
	}
	c.Workspace = cmp.Or(c.Workspace, identity.Workspace)
	switch identity.Role {
	case "admin":
		c.As, c.Key = chap.Operator, nil
	case "anyone":
		c.Token, c.As = "", cmp.Or(c.As, chap.Operator)
	default:
		c.As = ""
		return c, adopt(c, identity)
	}
	return c, nil
}

// admin returns an operator that has a workspace.
func (f *adminFlags) admin(ctx context.Context) (*client.Client, error) {
	c, err := f.operator(ctx)
	if err == nil && c.Workspace == "" {
		err = errNoWorkspace
	}
	return c, err
}

// describe returns an admin, and the descriptor of the workspace that it manages.
func (f *adminFlags) describe(ctx context.Context) (*client.Client, *chap.Descriptor, error) {
	admin, err := f.admin(ctx)
	if err != nil {
		return nil, nil, err
	}
	workspace, err := admin.Describe(ctx)
	return admin, workspace, err
}

// change sends a call that changes the workspace, and prints done once it is logged.
func (f *adminFlags) change(ctx context.Context, method string, params map[string]any, done string) error {
	admin, err := f.admin(ctx)
	if err != nil {
		return err
	}
	if err := admin.Write(ctx, method, params, nil); err != nil {
		return err
	}
	return say(done)
}

// localAdminToken returns the admin token that a server on this machine has: the
// one in CHAPD_ADMIN_TOKEN, or else in its data folder. The user did not give it
// to this command, so it fails unless c talks to that server.
func (f *adminFlags) localAdminToken(ctx context.Context, c *client.Client) (string, error) {
	if !isLoopback(c.Server) {
		return "", fmt.Errorf("%s is not a loopback address, so this machine's admin token is not sent there: %s",
			c.Server, giveAdminToken)
	}
	dir := f.DataDir
	if dir == "" {
		var err error
		if dir, err = server.DefaultDataDir(); err != nil {
			return "", err
		}
	}
	token := os.Getenv("CHAPD_ADMIN_TOKEN")
	if token == "" {
		text, err := textfile.Read(filepath.Join(dir, "admin-token"), maxTokenFile)
		if err != nil {
			return "", fmt.Errorf("%w: %s", err, nameFolder)
		}
		token = strings.TrimSpace(string(text))
	}
	err := checkServesFolder(ctx, c, dir)
	if errors.Is(err, fs.ErrNotExist) && (f.DataDir != "" || os.Getenv("CHAPD_ADMIN_TOKEN") != "") {
		return token, nil // the server keeps its key elsewhere, and the user has said which token to use
	}
	return token, err
}

func isLoopback(serverURL string) bool {
	parsed, err := url.Parse(serverURL)
	if err != nil {
		return false
	}
	address, err := netip.ParseAddr(parsed.Hostname())
	return parsed.Hostname() == "localhost" || (err == nil && address.IsLoopback())
}

// checkServesFolder tells the folder's server, by its log key, from another that
// a loopback port leads to, as a tunnel to another machine does.
func checkServesFolder(ctx context.Context, c *client.Client, dir string) error {
	key, err := jwk.ReadPrivate(filepath.Join(dir, "signing-key.jwk"))
	if err != nil {
		return fmt.Errorf("cannot tell whose server %s is (%w): %s", c.Server, err, nameFolder)
	}
	served, err := c.LogKeys(ctx)
	if err != nil {
		return err
	}
	if !slices.Contains(served, proof.NewSigner(key.Key).VerifierKey()) {
		return fmt.Errorf("%s is not the server of %s: %s", c.Server, dir, nameFolder)
	}
	return nil
}
