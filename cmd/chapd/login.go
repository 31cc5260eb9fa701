package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/term"

	"github.com/chapd/chapd/rpc/client"
)

// loginWait is how long the server lets a person take at the provider.
const loginWait = 15 * time.Minute

type loginCommand struct {
	Invitation string `arg:"" optional:"" help:"An invitation link, to accept it."`
	Server     string `placeholder:"URL" help:"The server (default: your last login's, or http://127.0.0.1:8080)."`
	Key        string `placeholder:"FILE" help:"Join with this private JWK where signatures are required."`
	ACR        string `name:"acr" help:"Ask the provider for this acr, where a workspace has min_acr."`
	Link       bool   `env:"-" help:"Then read a token of yours from standard input, and bind its member to you."`
	NoBrowser  bool   `help:"Only print the address at which to sign in."`
}

func (*loginCommand) Help() string {
	return "You sign in with the server's OpenID provider. If it has none, give an invitation link, " +
		"or your token on standard input. The commands of reviewers, admins and auditors then need no --token."
}

func (c *loginCommand) Run() error {
	ctx, cancel := context.WithTimeout(context.Background(), loginWait)
	defer cancel()
	last, _ := readLogin() // one that cannot be read is replaced
	flags := clientFlags{Server: cmp.Or(c.Server, last.Server, defaultServer), Key: c.Key}
	person, err := flags.unidentified()
	if err != nil {
		return err
	}
	// An invitation is good only once, so find out first that its token can be kept.
	if _, err := loginFile(); err != nil {
		return err
	}
	if person.Token, err = c.obtainToken(ctx, person); err != nil {
		return err
	}
	identity, err := person.WhoAmI(ctx)
	if client.HasStatus(err, http.StatusUnauthorized) {
		return err
	}
	if err := (savedLogin{person.Server, person.Token}).save(); err != nil {
		return err
	}
	if last.Token != person.Token {
		if err := last.end(ctx); err != nil {
			tell("Your last login is replaced here, but %s has not ended it: %v", last.Server, err)
		}
	}
	if err != nil {
		return err
	}
	if identity.Session == nil {
		tell("Signed in to %s as %s.", person.Server, cmp.Or(identity.Participant, identity.Role))
		return nil
	}
	return c.joinWorkspaces(ctx, person)
}

func (c *loginCommand) obtainToken(ctx context.Context, person *client.Client) (string, error) {
	if c.Invitation != "" {
		server, code, ok := strings.Cut(strings.TrimSpace(c.Invitation), "/#invite=")
		if !ok {
			return "", mistake("that is not an invitation link, which has /#invite= in it")
		}
		person.Server = server
		return person.AcceptInvitation(ctx, code)
	}
	address, err := person.LoginURL(ctx)
	if err != nil {
		return "", err
	}
	if address == "" {
		return readToken("This server has no OpenID provider. Your token:")
	}
	verifier := oauth2.GenerateVerifier()
	code, err := c.awaitCode(ctx, address, oauth2.S256ChallengeFromVerifier(verifier))
	if err != nil {
		return "", err
	}
	return person.RedeemCode(ctx, code, verifier)
}

// awaitCode has a browser sign in, and bring a code back to a loopback port (RFC 8252).
func (c *loginCommand) awaitCode(ctx context.Context, address, challenge string) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	answers := make(chan url.Values, 1)
	take := func(answer url.Values) bool {
		if answer.Get("state") != challenge {
			return false
		}
		select {
		case answers <- answer:
		default:
		}
		return true
	}
	server := &http.Server{ReadHeaderTimeout: 2 * time.Second}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !take(r.URL.Query()) {
			http.NotFound(w, r)
			return
		}
		fmt.Fprintln(w, "Go back to your terminal. You can close this tab.")
	})
	go func() { _ = server.Serve(listener) }()
	defer func() { _ = server.Shutdown(ctx) }()

	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	address += "?" + url.Values{"port": {port}, "challenge": {challenge}, "acr": {c.ACR}}.Encode()
	tell("Sign in at %s", address)
	if !c.NoBrowser {
		openBrowser(address)
	}
	if !c.Link {
		tell("If your browser is on another machine, it ends at an address that fails to load: paste that here.")
		go readPasted(take)
	}
	select {
	case <-ctx.Done():
		return "", errors.New("nobody signed in within 15 minutes")
	case answer := <-answers:
		if answer.Get("code") == "" {
			return "", fmt.Errorf("signing in failed (%s): try again, or ask the operator", answer.Get("error"))
		}
		return answer.Get("code"), nil
	}
}

func readPasted(take func(url.Values) bool) {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if pasted, err := url.Parse(strings.TrimSpace(lines.Text())); err != nil || !take(pasted.Query()) {
			tell("That is not the address at which this sign-in ends.")
		}
	}
}

// openBrowser may fail unnoticed, since the address is printed too.
func openBrowser(address string) {
	if !strings.HasPrefix(address, "https://") && !strings.HasPrefix(address, "http://") {
		return // the server chose it, and another scheme could start any program
	}
	opener := "xdg-open"
	if runtime.GOOS == "darwin" {
		opener = "open"
	}
	_ = exec.Command(opener, address).Start()
}

func readToken(prompt string) (string, error) {
	tell("%s", prompt)
	var line []byte
	if input := int(os.Stdin.Fd()); term.IsTerminal(input) {
		line, _ = term.ReadPassword(input)
	} else {
		line, _ = bufio.NewReader(os.Stdin).ReadSlice('\n')
	}
	token := strings.TrimSpace(strings.TrimPrefix(string(line), "\ufeff"))
	if token == "" {
		return "", mistake("no token was given on standard input")
	}
	return token, nil
}

func (c *loginCommand) joinWorkspaces(ctx context.Context, person *client.Client) error {
	if c.Link {
		token, err := readToken("The token to link:")
		if err != nil {
			return err
		}
		if _, err := person.LinkToken(ctx, token); err != nil {
			return err
		}
	}
	session, err := person.JoinAdmitted(ctx, "")
	if err != nil {
		return err
	}
	for _, m := range session.Pending {
		switch {
		case m.Needs == "link":
			tell("%s is a member of %s already. If that is you, run chapd login --link.", m.Participant, m.Workspace)
		case person.Key == nil:
			tell("Workspace %s requires signatures: run chapd key new, then chapd login --key FILE.", m.Workspace)
		default:
			if session, err = person.JoinAdmitted(ctx, m.Workspace); err != nil {
				return err
			}
		}
	}
	tell("Signed in to %s until %s.", person.Server, session.Expires.Local().Format(time.DateTime))
	for _, m := range session.Workspaces {
		tell("In workspace %s you are %s.", m.Workspace, m.Participant)
	}
	if len(session.Workspaces) == 0 {
		tell("You are in no workspace yet: ask an admin to let you in.")
	}
	return nil
}
