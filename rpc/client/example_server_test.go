package client_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/internal/chapdtest"
)

// An example is given no *testing.T, so exampleT stands in for one.
type exampleT struct {
	testing.TB
	cleanups []func()
}

func (*exampleT) Helper()                           {}
func (*exampleT) Failed() bool                      { return false }
func (*exampleT) Context() context.Context          { return context.Background() }
func (*exampleT) Fatal(args ...any)                 { panic(fmt.Sprint(args...)) }
func (*exampleT) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
func (t *exampleT) Cleanup(f func())                { t.cleanups = append(t.cleanups, f) }

func (t *exampleT) TempDir() string {
	dir, err := os.MkdirTemp("", "example-")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	return dir
}

func serveWithReviewer() (url string, stop func()) {
	t := new(exampleT)
	server := chapdtest.Serve(t)
	ann, decided := joined(t, server.Client("shop", "human:ann@example.org")), make(chan error)
	go func() {
		decided <- ann.Call(t.Context(), "decide.override", object{
			"task_id": nextDraft(t, ann), "rationale": "one of two items came back",
			"diff": jsontext.Value(`[{"op":"replace","path":"/amount_minor","value":4500}]`),
		}, nil)
	}()
	return server.URL, func() {
		check(t, <-decided)
		for _, cleanup := range slices.Backward(t.cleanups) {
			cleanup()
		}
	}
}
