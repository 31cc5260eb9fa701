package progress

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestLine(t *testing.T) {
	for _, c := range []struct {
		total int64
		pause time.Duration
		want  string
	}{
		{4e6, delay / 4, ""},
		{4e6, delay, eraseLine + "Reading: 50% of 4.0 MB" + eraseLine},
		{0, delay, eraseLine + "Reading: 2.0 MB" + eraseLine},
	} {
		synctest.Test(t, func(t *testing.T) {
			var screen strings.Builder
			m := &meter{source: strings.NewReader(strings.Repeat("x", 4e6)), screen: &screen, label: "Reading",
				total: c.total, due: time.Now().Add(delay)}
			for _, pause := range []time.Duration{0, c.pause + 1, interval / 2} {
				time.Sleep(pause)
				if n, err := m.Read(make([]byte, 1e6)); n != 1e6 || err != nil {
					t.Fatal(n, err)
				}
			}
			if err := m.Close(); err != nil || screen.String() != c.want {
				t.Errorf("screen = %q, %v; want %q", screen.String(), err, c.want)
			}
		})
	}
}

func TestOpen(t *testing.T) {
	name := filepath.Join(t.TempDir(), "text")
	if _, err := Open(name, "Reading"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file: %v", err)
	}
	if err := os.WriteFile(name, []byte("\xff\xfeo\x00k\x00"), 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := Open(name, "Reading")
	if err != nil {
		t.Fatal(err)
	}
	if text, err := io.ReadAll(file); string(text) != "ok" || err != nil || file.Close() != nil {
		t.Errorf("read %q, %v", text, err)
	}
}
