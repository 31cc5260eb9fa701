package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"strings"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/evidence/gate"
	"github.com/chapd/chapd/evidence/gate/hook"
)

const (
	// exitBlock is the one status that makes the host block a call.
	exitBlock = 2
	// hookMargin is how long a hook may take beyond its hold. With maxHookHold, that is
	// within the 600 seconds after which the host, by default, lets the call run.
	hookMargin  = 30 * time.Second
	maxHookHold = 9 * time.Minute
)

type hookCommand struct {
	Judge    hookJudgeCommand    `cmd:"" default:"withargs" help:"Judge a Claude Code event. This is the default."`
	Settings hookSettingsCommand `cmd:"" help:"Print the Claude Code settings that run the hook with these flags."`
	Policy   hookPolicyCommand   `cmd:"" help:"Print a starter policy for shell and file tools."`
}

// openForHook also notes in c the workspace and the participant that a token stands for.
func (c *gateFlags) openForHook(ctx context.Context) (*gate.Gate, error) {
	if c.Hold > maxHookHold {
		return nil, mistake("a hook's --hold may be at most %v", maxHookHold)
	}
	config, err := c.config(ctx)
	if err != nil {
		return nil, err
	}
	c.Workspace, c.As = config.Client.Workspace, config.Client.As
	config.Logger = slog.New(slog.DiscardHandler) // the model reads standard error
	return gate.Open(config)
}

type hookJudgeCommand struct{ gateFlags }

// Run fails only with exitBlock, which is also the status of a panic and of a mistake in the flags.
func (c *hookJudgeCommand) Run(ctx context.Context) error {
	debug.SetTraceback("single") // GOTRACEBACK=crash would end a panic with a signal
	ctx, stop := untilHangUp(ctx)
	defer stop()
	limit := min(c.Hold, maxHookHold) + hookMargin
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer within %v", limit))
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- c.judge(ctx) }()
	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err == nil {
		return nil
	}
	if exit, ok := errors.AsType[exitError](err); ok {
		err = exit.cause
	}
	return exitError{exitBlock, fmt.Errorf("the hook failed: %w", err)}
}

func (c *hookJudgeCommand) judge(ctx context.Context) error {
	event, err := hook.Read(os.Stdin)
	if err != nil {
		return err
	}
	c.Session = cmp.Or(c.Session, event.Session)
	g, err := c.openForHook(ctx)
	if err != nil {
		return err
	}
	defer g.Close()
	return hook.Answer(ctx, g, event, os.Stdout)
}

type hookSettingsCommand struct{ gateFlags }

// Run opens the gate, so that a mistake shows now and not as a denial of every call.
func (c *hookSettingsCommand) Run(ctx context.Context) error {
	g, err := c.openForHook(ctx)
	if err != nil {
		return err
	}
	defer g.Close()
	if chap.IsHuman(c.As) {
		return fmt.Errorf("these settings would have the agent act as %s, a person: give the agent's token or URI",
			c.As)
	}
	command, err := c.command()
	if err != nil {
		return err
	}
	settings, err := hook.Settings(command, c.Hold+2*hookMargin)
	if err != nil {
		return err
	}
	if c.Token != "" {
		tell("Settings get shared, so these hold no token. Start Claude Code with the agent's in CHAPD_TOKEN.")
	}
	_, err = fmt.Printf("%s\n", settings)
	return err
}

// command returns a shell command that runs the hook with these flags, from any folder.
func (c *hookSettingsCommand) command() (string, error) {
	program, err := os.Executable()
	if err != nil {
		return "", err
	}
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	absolute := func(file string) string {
		if filepath.IsAbs(file) {
			return file
		}
		return filepath.Join(dir, file)
	}
	flags := [][2]string{
		{"server", c.Server}, {"workspace", c.Workspace}, {"as", c.As},
		{"key", absolute(c.Key)}, {"policy", absolute(c.Policy)}, {"evidence-dir", absolute(c.EvidenceDir)},
		{"rule", c.Rule}, {"hold", c.Hold.String()}, {"timeout", c.Timeout.String()},
		{"acta-revision", c.ActaRevision}, {"session", c.Session},
		{"subject", c.Subject}, {"model", c.Model}, {"data-class", c.DataClass},
	}
	for _, uri := range c.Reviewer {
		flags = append(flags, [2]string{"reviewer", uri})
	}
	for _, pin := range c.ReviewerKey {
		uri, file, _ := strings.Cut(pin, "=")
		flags = append(flags, [2]string{"reviewer-key", uri + "=" + absolute(file)})
	}
	words := []string{shellWord(program), "hook"}
	for _, flag := range flags {
		if flag[1] != "" {
			words = append(words, "--"+flag[0]+"="+shellWord(flag[1]))
		}
	}
	return strings.Join(words, " "), nil
}

var plainShellWord = regexp.MustCompile(`^[\w@:/.=+-]+$`)

func shellWord(text string) string {
	if plainShellWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

type hookPolicyCommand struct{}

func (hookPolicyCommand) Run() error {
	_, err := fmt.Print(hook.StarterPolicy)
	return err
}
