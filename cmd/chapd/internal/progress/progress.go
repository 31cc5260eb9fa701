// Package progress shows, on a terminal, how far a long read has come.
package progress

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/chapd/chapd/cmd/chapd/internal/plain"
	"github.com/chapd/chapd/internal/textfile"
)

const (
	delay     = 500 * time.Millisecond
	interval  = 100 * time.Millisecond
	eraseLine = "\r\x1b[K"
)

// Reader returns r with a progress line on standard error, if that is a
// terminal and the reading lasts. A total of 0 or less is unknown. Close clears
// the line, and leaves r open.
func Reader(r io.Reader, total int64, label string) io.ReadCloser {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return io.NopCloser(r)
	}
	return &meter{source: r, screen: os.Stderr, label: plain.Line(label), total: total, due: time.Now().Add(delay)}
}

// Open returns the text of the named file, or of standard input for "-", as
// UTF-8 and with a progress line. Close clears the line and closes the file.
func Open(name, label string) (io.ReadCloser, error) {
	file, err := textfile.Open(name)
	if err != nil {
		return nil, err
	}
	var total int64
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		total = info.Size()
	}
	metered := Reader(bufio.NewReaderSize(file, 64<<10), total, label)
	return text{textfile.Decode(metered), metered, file}, nil
}

type text struct {
	io.Reader
	meter, file io.Closer
}

func (t text) Close() error {
	_ = t.meter.Close() // cannot fail
	return t.file.Close()
}

type meter struct {
	source      io.Reader
	screen      io.Writer
	label       string
	done, total int64
	due         time.Time
	shown       bool
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.source.Read(p)
	m.done += int64(n)
	if now := time.Now(); err == nil && now.After(m.due) {
		m.due, m.shown = now.Add(interval), true
		fmt.Fprint(m.screen, eraseLine+m.line())
	}
	return n, err
}

// line is short enough not to wrap, since only one row can be erased.
func (m *meter) line() string {
	const megabyte = 1e6
	if m.total <= 0 {
		return fmt.Sprintf("%.50s: %.1f MB", m.label, float64(m.done)/megabyte)
	}
	return fmt.Sprintf("%.50s: %d%% of %.1f MB", m.label, min(100, 100*m.done/m.total), float64(m.total)/megabyte)
}

func (m *meter) Close() error {
	if m.shown {
		m.shown = false
		fmt.Fprint(m.screen, eraseLine)
	}
	return nil
}
