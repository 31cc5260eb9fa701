package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/evidence/gate"
	"github.com/chapd/chapd/evidence/gate/proxy"
	"github.com/chapd/chapd/log/jwk"
)

// gateFlags are those of chapd gate and chapd hook.
type gateFlags struct {
	clientFlags
	Policy string `required:"" placeholder:"FILE" help:"The Cedar policy."`

	Reviewer []string `placeholder:"URI" help:"A person or group whose votes count. Optional under a policy."`

	ReviewerKey []string `placeholder:"URI=FILE" help:"Count only approvals signed with the reviewer's key in FILE."`
	Rule        string   `help:"any_one_approves, all_approve or quorum:N. The default is the workspace's."`

	Hold    time.Duration `default:"50s" help:"How long a call waits before the agent is told to make it again."`
	Timeout time.Duration `default:"24h" help:"How long a review stays open, and its approval then stays usable."`

	EvidenceDir  string `required:"" placeholder:"DIR" help:"Where receipts, records and approved calls go."`
	ActaRevision string `default:"02" enum:"02,03" help:"The revision of Acta that receipts follow: 02 or 03."`
	Session      string `placeholder:"ID" help:"The session_id in receipts. The default is random, or a hook's host's."`
	Subject      string `placeholder:"URI" help:"The spiffe:// or did: subject of records. The default is the key's."`
	Model        string `placeholder:"PROVIDER/ID" help:"The agent's model, for records. The default is unknown."`
	DataClass    string `placeholder:"CLASS" help:"The data class in records, such as internal. Default: unknown."`
}

type gateCommand struct {
	gateFlags
	Upstream       string   `placeholder:"URL" help:"Guard this streamable HTTP server, and not a command."`
	UpstreamHeader []string `placeholder:"NAME:VALUE" sep:"none" help:"Send the upstream this header."`

	Listen       string   `env:"-" placeholder:"ADDR" help:"Serve streamable HTTP here, such as 127.0.0.1:8090."`
	ListenToken  string   `placeholder:"TOKEN" help:"The bearer token that clients of --listen must send."`
	ListenOrigin []string `placeholder:"ORIGIN" help:"Allow requests with this Origin. Any other is refused."`

	Command []string `arg:"" optional:"" help:"After --, the command that starts the MCP server."`
}

func (c *gateCommand) Run(ctx context.Context) error {
	ctx, stop := untilHangUp(ctx)
	defer stop()
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil)))
	server, err := c.server()
	if err != nil {
		return err
	}
	if c.Listen != "" && (len(c.ListenToken) < proxy.MinTokenLength || c.ListenToken == c.Token) {
		return mistake("--listen needs a token of its own, of %d characters or more, in CHAPD_LISTEN_TOKEN "+
			"or --listen-token (see: openssl rand -hex 16)", proxy.MinTokenLength)
	}
	config, err := c.config(ctx)
	if err != nil {
		return err
	}
	config.Target = cmp.Or(c.Upstream, fmt.Sprintf("%q", c.Command))
	g, err := gate.Open(config)
	if err != nil {
		return err
	}
	defer g.Close()
	if c.Listen == "" {
		return proxy.Serve(ctx, g, proxy.Peer{From: os.Stdin, To: os.Stdout}, server)
	}
	socket, err := net.Listen("tcp", c.Listen)
	if err != nil {
		return err
	}
	slog.Info("listening", "url", "http://"+socket.Addr().String()+"/mcp")
	listener := &proxy.Listener{Gate: g, Server: server, Token: c.ListenToken, Origins: c.ListenOrigin}
	return listener.Serve(ctx, socket)
}

// untilHangUp also catches SIGPIPE. Otherwise a client that has gone would end
// the gate at its next write, with its server still running.
func untilHangUp(ctx context.Context) (context.Context, context.CancelFunc) {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return signal.NotifyContext(ctx, syscall.SIGHUP)
}

func (c *gateCommand) server() (proxy.Server, error) {
	if (c.Upstream == "") == (len(c.Command) == 0) {
		return nil, mistake("name one MCP server: its command after --, or its URL with --upstream")
	}
	if c.Upstream == "" {
		return proxy.Process(c.Command[0], c.Command[1:]...), nil
	}
	header := http.Header{}
	for _, line := range c.UpstreamHeader {
		name, value, found := strings.Cut(line, ":")
		if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, mistake(`--upstream-header must be NAME:VALUE, such as "Authorization: Bearer TOKEN"`)
		}
		header.Add(name, strings.TrimSpace(value))
	}
	server, err := proxy.Upstream(c.Upstream, header)
	if err != nil {
		return nil, mistake("%w", err)
	}
	return server, nil
}

func (c *gateFlags) config(ctx context.Context) (config gate.Config, err error) {
	config = gate.Config{
		Reviewers: c.Reviewer, Rule: chap.Rule(c.Rule), ReviewerKeys: map[string]jwk.Set{},
		Timeout: c.Timeout, Hold: max(c.Hold, time.Nanosecond), // zero would be the default
		EvidenceDir: c.EvidenceDir, Session: c.Session, Subject: c.Subject, DataClass: c.DataClass,
	}
	if c.ActaRevision == "03" {
		config.ActaRevision = 3
	}
	config.Provider, config.Model, _ = strings.Cut(c.Model, "/")
	switch {
	case c.Key == "" || c.Key == "-":
		return config, mistake("--key must name the file of the key that signs receipts (see: chapd key new)")
	case c.Model != "" && (config.Provider == "" || config.Model == ""):
		return config, mistake("--model must be PROVIDER/ID")
	case c.Timeout <= 0:
		return config, mistake("--timeout must be more than 0")
	case c.Hold < 0:
		return config, mistake("--hold must not be negative")
	}
	for _, pin := range c.ReviewerKey {
		uri, file, _ := strings.Cut(pin, "=")
		if file == "" || file == "-" {
			return config, mistake("--reviewer-key %q must be URI=FILE", pin)
		}
		keys, err := jwk.ReadSet(file)
		if err != nil {
			return config, err
		}
		config.ReviewerKeys[uri] = append(config.ReviewerKeys[uri], keys...)
	}
	if config.Policy, err = gate.ReadPolicy(c.Policy); err != nil {
		return config, err
	}
	config.Client, err = c.participant(ctx)
	return config, err
}

type eraseActionsCommand struct {
	EvidenceDir string   `required:"" placeholder:"DIR" help:"The gate's evidence folder."`
	Tasks       []string `arg:"" name:"task" help:"The tasks whose calls are to go."`
}

func (c *eraseActionsCommand) Run() error {
	erased, err := gate.EraseActions(c.EvidenceDir, c.Tasks)
	for _, id := range c.Tasks {
		if slices.Contains(erased, id) {
			tell("erased the action of %s", id)
		} else if err == nil {
			tell("%s has no action in this folder", id)
		}
	}
	return err
}
