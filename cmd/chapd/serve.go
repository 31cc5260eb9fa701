package main

import (
	"context"
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/chapd/chapd/internal/server"
)

type serveCommand struct {
	server.Settings
	LogJSON bool `name:"log-json" help:"Write the server's own log as JSON."`
}

func (c *serveCommand) Run(ctx context.Context) error {
	var handler slog.Handler = slog.NewTextHandler(os.Stderr, nil)
	if c.LogJSON {
		handler = slog.NewJSONHandler(os.Stderr, nil)
	}
	slog.SetDefault(slog.New(handler))
	// The live heap is a few megabytes, so Go's default would collect a hundred times a second.
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetGCPercent(300)
		debug.SetMemoryLimit(110 << 20)
	}
	return server.Run(ctx, c.Settings, func(string) {})
}
