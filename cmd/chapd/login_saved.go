package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"github.com/go-json-experiment/json"
	"github.com/google/renameio/v2"

	"github.com/chapd/chapd/internal/textfile"
	"github.com/chapd/chapd/rpc/client"
)

const (
	defaultServer = "http://127.0.0.1:8080"
	// logoutLimit keeps a server that has gone from holding up a login elsewhere.
	logoutLimit = 10 * time.Second
)

// A savedLogin is what chapd login keeps.
type savedLogin struct {
	Server string `json:"server"`
	Token  string `json:"token"`
}

func loginPath() (string, error) {
	config, err := os.UserConfigDir()
	return filepath.Join(config, "chapd", "login.json"), err
}

// loginFile is like loginPath, and makes the folder.
func loginFile() (string, error) {
	file, err := loginPath()
	if err != nil {
		return "", err
	}
	return file, os.MkdirAll(filepath.Dir(file), 0o700)
}

// readLogin returns the zero login if none is saved.
func readLogin() (login savedLogin, _ error) {
	file, err := loginPath()
	if err == nil {
		_, err = os.Stat(file)
	}
	if err != nil {
		return login, nil //nolint:nilerr // a service may have no home folder that it can read
	}
	text, err := textfile.Read(file, maxTokenFile)
	if err != nil || json.Unmarshal(text, &login) != nil || login.Server == "" || login.Token == "" {
		return savedLogin{}, fmt.Errorf("%s cannot be read as a login: run chapd login, or chapd logout", file)
	}
	return login, nil
}

func (l savedLogin) save() error {
	file, err := loginFile()
	if err != nil {
		return err
	}
	text, err := json.Marshal(l)
	if err != nil {
		return err
	}
	return renameio.WriteFile(file, append(text, '\n'), 0o600, renameio.WithStaticPermissions(0o600))
}

// end has the login's own server end it, if it is a session. Any other token stays in force.
func (l savedLogin) end(ctx context.Context) error {
	if l.Token == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, logoutLimit)
	defer cancel()
	person := client.Client{Server: l.Server, Token: l.Token}
	return person.LogOut(ctx)
}

// personalCommands use the saved login. An agent's commands must never speak as the person who shares its account.
var personalCommands = []string{
	"inbox", "show", "approve", "reject", "override", "member", "group", "policy", "token", "erase",
	"log", "export", "report", "search", "bundle",
}

// useLogin gives a command the saved login, unless it is told who is calling, or to call another server.
func useLogin(command *kong.Context) error {
	name, _, _ := strings.Cut(command.Command(), " ")
	flags, ok := command.Selected().Target.Addr().Interface().(interface{ connection() *clientFlags })
	if !ok || !slices.Contains(personalCommands, name) {
		return nil
	}
	f := flags.connection()
	if f.Token != "" || f.As != "" || os.Getenv("CHAPD_ADMIN_TOKEN") != "" ||
		isGiven(command, "data-dir", "CHAPD_DATA_DIR") {
		return nil
	}
	login, err := readLogin()
	sameServer := strings.TrimSuffix(f.Server, "/") == strings.TrimSuffix(login.Server, "/")
	if login.Token != "" && (sameServer || !isGiven(command, "server", "CHAPD_SERVER")) {
		f.Server, f.Token = login.Server, login.Token
	}
	return err
}

func (f *clientFlags) connection() *clientFlags { return f }

func isGiven(command *kong.Context, flag, variable string) bool {
	isFlag := func(step *kong.Path) bool { return step.Flag != nil && step.Flag.Name == flag }
	return os.Getenv(variable) != "" || slices.ContainsFunc(command.Path, isFlag)
}

type logoutCommand struct{}

func (*logoutCommand) Run(ctx context.Context) error {
	login, _ := readLogin() // one that cannot be read is only removed
	failure := login.end(ctx)
	file, err := loginPath()
	if err != nil {
		return err
	}
	if err := os.RemoveAll(file); err != nil {
		return err
	}
	if failure != nil {
		return fmt.Errorf("the login is forgotten here, but the server has not ended it: %w", failure)
	}
	tell("Signed out.")
	return nil
}
