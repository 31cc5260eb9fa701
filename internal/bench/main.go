// Command bench measures chapd, with tokens on, against PostgreSQL's own tools and Tessera, and
// prints the figures as Markdown tables. Run it from the checkout, on a Linux machine that is otherwise idle:
//
//	go run ./internal/bench
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/chapd/chapd/coordinator/store/postgres"
)

// A plan says what to measure, and how much.
type plan struct {
	rows     []string
	duration time.Duration // of one timed run
	rounds   int
	// entries is the size of the large log, and ten times that of the small one.
	entries int64
}

// wants reports whether the plan has a row, or the row's table.
func (p plan) wants(table, row string) bool {
	return slices.Contains(p.rows, table) || slices.Contains(p.rows, row)
}

func rowNames() []string {
	names := []string{"speed"}
	for _, c := range comparisons {
		names = append(names, c.name)
	}
	names = append(names, "share")
	for _, h := range hogs {
		names = append(names, h.name)
	}
	return append(names, "long", "large")
}

func main() {
	var p plan
	rows := flag.String("rows", "speed,share,long,large", "tables or rows to measure: "+strings.Join(rowNames(), ","))
	binary := flag.String("chapd", "", "the program to measure (default: one built from this checkout)")
	flag.DurationVar(&p.duration, "duration", 2*time.Second, "the length of each timed run, in whole seconds")
	flag.IntVar(&p.rounds, "rounds", 3, "how many runs each figure is the median of")
	flag.Int64Var(&p.entries, "entries", 1_000_000, "the calls of the long run, and so the size of the large log")
	flag.Parse()
	debug.SetGCPercent(800) // the load shares the processors with what it measures
	p.rows = strings.Split(*rows, ",")
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, p, *binary)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (p plan) check() error {
	for _, row := range p.rows {
		if !slices.Contains(rowNames(), row) {
			return fmt.Errorf("there is no row %q: choose among %s", row, strings.Join(rowNames(), ","))
		}
	}
	if p.duration < time.Second || p.rounds < 1 || p.entries < 10_000 {
		return errors.New("give at least 1s, 1 round and 10000 entries")
	}
	return nil
}

func run(ctx context.Context, p plan, binary string) (err error) {
	if err := p.check(); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "chapd-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if binary == "" {
		binary = filepath.Join(dir, "chapd-binary")
		if err := build(ctx, "cmd/chapd", binary); err != nil {
			return err
		}
	}
	r := &rig{dir: dir, binary: binary, cluster: filepath.Join(dir, "postgres")}
	database, err := postgres.Start(ctx, postgres.Options{Dir: r.cluster})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, database.Stop()) }()
	r.database = database.URL()
	for _, table := range []func(context.Context, plan) error{r.speed, r.share, r.largeLog} {
		if err := table(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

// build builds the program in a folder of the checkout.
func build(ctx context.Context, folder, binary string) error {
	if output, err := exec.CommandContext(ctx, "go", "build", "-C", folder, "-o", binary).CombinedOutput(); err != nil {
		return fmt.Errorf("building %s, from the top of the checkout: %w\n%s", folder, err, output)
	}
	return nil
}

// A table prints its heading before its first row.
type table struct {
	columns []string
	begun   bool
}

func (t *table) row(format string, args ...any) {
	if !t.begun {
		fmt.Printf("\n| %s |\n|%s\n", strings.Join(t.columns, " | "), strings.Repeat("---|", len(t.columns)))
		t.begun = true
	}
	fmt.Printf("| "+format+" |\n", args...)
}

type number interface{ ~float64 | ~int64 }

func median[T number](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }

// medianBy returns the median of one figure of each item.
func medianBy[Item any, T number](items []Item, figure func(Item) T) T {
	values := make([]T, len(items))
	for i, item := range items {
		values[i] = figure(item)
	}
	return median(values)
}

// medianOf takes a measurement several times.
func medianOf[T number](times int, measure func() (T, error)) (T, error) {
	values := make([]T, times)
	for i := range values {
		var err error
		if values[i], err = measure(); err != nil {
			return 0, err
		}
	}
	return median(values), nil
}

func spread(ratios []float64) string {
	return fmt.Sprintf("%.2f (%.2f to %.2f)", median(ratios), slices.Min(ratios), slices.Max(ratios))
}

func ms(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }
