package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/go-json-experiment/json"
	"golang.org/x/term"

	"github.com/chapd/chapd/cmd/chapd/internal/plain"
	"github.com/chapd/chapd/log"
)

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// say prints lines, which may hold other people's text.
func say(lines ...string) error { return sayTo(os.Stdout, lines...) }

func sayTo(out io.Writer, lines ...string) error {
	for _, line := range lines {
		if _, err := fmt.Fprintln(out, plain.Line(line)); err != nil {
			return err
		}
	}
	return nil
}

// tell writes a line for the user, apart from the command's output.
func tell(format string, args ...any) {
	fmt.Fprintln(os.Stderr, plain.Line(fmt.Sprintf(format, args...)))
}

// printStream copies text exactly, unless a terminal would obey something in it.
func printStream(text io.Reader) error {
	if !isTerminal(os.Stdout) {
		_, err := io.Copy(os.Stdout, text)
		return err
	}
	lines := bufio.NewScanner(text)
	lines.Buffer(nil, log.MaxEntryBytes)
	for lines.Scan() {
		fmt.Println(plain.Line(lines.Text()))
	}
	return lines.Err()
}

// printText prints text exactly, unless a terminal would obey something in it.
func printText(text string) error {
	if isTerminal(os.Stdout) {
		text = plain.Lines(text)
	}
	_, err := fmt.Print(text)
	return err
}

func newTable() *tabwriter.Writer { return tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0) }

// printRow writes a row of a table, whose cells may be other people's text.
func printRow(table *tabwriter.Writer, cells ...string) {
	for i, cell := range cells {
		cells[i] = plain.Line(cell)
	}
	fmt.Fprintln(table, strings.Join(cells, "\t"))
}

// printList prints items as lines of JSON, or as a table.
func printList[T any](items []T, asJSON bool, heading []string, row func(T) []string) error {
	if asJSON {
		for _, item := range items {
			if err := printJSON(item); err != nil {
				return err
			}
		}
		return nil
	}
	table := newTable()
	printRow(table, heading...)
	for _, item := range items {
		printRow(table, row(item)...)
	}
	return table.Flush()
}

// printJSON prints a value on one line, with nothing in it that a terminal would obey.
func printJSON(value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return say(string(data))
}
