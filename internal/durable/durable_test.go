package durable

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func TestOneWriterWins(t *testing.T) {
	dir := t.TempDir()
	name, winners := filepath.Join(dir, "file"), make(chan string, 8)
	var writers sync.WaitGroup
	for _, content := range strings.Fields("a b c d e f g h") {
		writers.Go(func() {
			if err := WriteNew(name, []byte(content)); err == nil {
				winners <- content
			} else if !errors.Is(err, fs.ErrExist) {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	content, _ := os.ReadFile(name)
	if entries, _ := os.ReadDir(dir); len(winners) != 1 || <-winners != string(content) || len(entries) != 1 {
		t.Errorf("content %q, files %v", content, entries)
	}
}

func TestErrorNamesTheFile(t *testing.T) {
	name := filepath.Join(t.TempDir(), "missing", "file")
	if err := WriteNew(name, nil); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), name) {
		t.Error(err)
	}
}
