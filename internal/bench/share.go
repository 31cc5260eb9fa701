package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/chapd/chapd/rpc/client"
)

// A hog is a row of the table of shares: one token that takes all it can.
type hog struct {
	name, title string
	// start returns once the hog has used up any burst that it is allowed. It goes on until ctx ends.
	start func(ctx context.Context, s *server, t team) error
}

var hogs = []hog{
	{"uploads", "Holds two slow chunked uploads of 60 KB", holdUploads},
	{"waits", "Holds 4,096 waits", holdWaits},
	{"exports", "Reads 32 exports slowly", holdExports},
	{"searches", "Repeats ten searches at once over 100 drafts of 900 KB", repeatSearches},
	{"reviewers", "Names 1,000 long reviewers, and repeats a short `review.request`", repeatRequests},
	{"snapshots", "Repeats `control.snapshot` over 1,000 open tasks", repeatSnapshots},
	{"inputs", "Sends inputs of 900 KB, four at once", repeatInputs},
}

var largeText = strings.Repeat(note, 900_000/len(note))

func (r *rig) share(ctx context.Context, p plan) error {
	t := table{columns: []string{"One token", "A bystander's median alone", "Beside it", "Ratio", "99th percentile"}}
	for _, h := range hogs {
		if !p.wants("share", h.name) {
			continue
		}
		standBy := func(ctx context.Context, own *rig) error { return own.standBy(ctx, p, h, &t) }
		if err := r.apart(ctx, h.name, standBy); err != nil {
			return err
		}
	}
	return nil
}

// standBy times a bystander in another workspace, on a server with the default limits. Any error of theirs is fatal.
func (r *rig) standBy(ctx context.Context, p plan, h hog, t *table) error {
	s, err := r.serve(ctx)
	if err != nil {
		return err
	}
	teams, err := s.found(ctx, 2, plainTeam)
	if err != nil {
		return err
	}
	bystander := teams[1]
	if _, err := bystander.submit(ctx, 4, largeText[:10_000]); err != nil {
		return err
	}
	alone, err := bystander.visit(ctx, s, p.duration)
	if err != nil {
		return err
	}
	if err := h.start(ctx, s, teams[0]); err != nil {
		return err
	}
	beside, err := bystander.visit(ctx, s, p.duration)
	if err != nil {
		return fmt.Errorf("the bystander: %w", err)
	}
	t.row("%s | %s | %s | %.2f | %s", h.title, ms(alone.p50), ms(beside.p50), beside.p50.Seconds()/alone.p50.Seconds(),
		ms(beside.p99))
	return nil
}

// visit repeats a write of 10 KB on a new connection, and a read of an inbox of 40 KB.
func (t team) visit(ctx context.Context, s *server, duration time.Duration) (figures, error) {
	var latencies []time.Duration
	for begun := time.Now(); time.Since(begun) < duration; time.Sleep(5 * time.Millisecond) {
		start, own := time.Now(), &connection{server: s.address}
		_, err := (&caller{exchange: own.exchange}).call(t.agent, "task.create",
			`"assignee":"%s","kind":"note","input":"%s"`, agent, largeText[:10_000])
		own.close()
		if err == nil {
			_, err = s.fetch(ctx, io.Discard, t.reviewer.Token, t.path("/api/reviews"), "")
		}
		if err != nil {
			return figures{}, err
		}
		latencies = append(latencies, time.Since(start))
	}
	return summarise(latencies, duration), nil
}

// submit opens reviews, and returns the last one's task.
func (t team) submit(ctx context.Context, count int, text string) (taskID string, err error) {
	for i := 0; i < count && err == nil; i++ {
		taskID, err = t.agent.Submit(ctx, client.Draft{Content: text, Reviewers: []string{reviewer}})
	}
	return taskID, err
}

func holdUploads(ctx context.Context, s *server, t team) error {
	const request = "POST /chap " + headers + "Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n"
	_, err := hold(ctx, s.address, 2, fmt.Sprintf(request, t.agent.Token, 60_000, largeText[:60_000]))
	return err
}

func holdWaits(ctx context.Context, s *server, t team) error {
	taskID, err := t.submit(ctx, 1, note)
	if err == nil {
		_, err = hold(ctx, s.address, 4096, t.wait(taskID))
		time.Sleep(2 * time.Second) // for each to read its task or be refused
	}
	return err
}

func holdExports(ctx context.Context, s *server, t team) error {
	_, err := t.submit(ctx, 20, largeText)
	if err == nil {
		_, err = hold(ctx, s.address, 32, get(t.path("/audit"), t.reviewer.Token))
		time.Sleep(time.Second)
	}
	return err
}

func repeatSearches(ctx context.Context, s *server, t team) error {
	if _, err := t.submit(ctx, 100, largeText); err != nil {
		return err
	}
	return flood(ctx, 10, time.Second, func() error {
		_, err := s.fetch(ctx, io.Discard, t.agent.Token, t.path("/api/reviews?q=parcel+nowhere"), "")
		return err
	})
}

func repeatRequests(ctx context.Context, _ *server, t team) error {
	var reviewers []string
	for i := range 1000 {
		reviewers = append(reviewers, fmt.Sprintf("human:%0240d", i))
	}
	taskID, err := t.agent.Submit(ctx, client.Draft{Content: "text", Reviewers: reviewers[:1]})
	for more := range slices.Chunk(reviewers, 250) {
		request := object{"task_id": taskID, "artefact": "text", "to": more}
		err = errors.Join(err, t.agent.Call(ctx, "review.request", request, nil))
	}
	if err != nil {
		return err
	}
	request := object{"task_id": taskID, "artefact": "text", "to": reviewers[:1]}
	return flood(ctx, 16, burstLimit, func() error { return t.agent.Call(ctx, "review.request", request, nil) })
}

func repeatSnapshots(ctx context.Context, s *server, t team) error {
	open := load{servers: []string{s.address}, teams: []team{t}, clients: 16, cycles: 1000, leaveOpen: true}
	if _, err := open.run(ctx); err != nil {
		return err
	}
	return flood(ctx, 16, burstLimit, func() error { return t.agent.Call(ctx, "control.snapshot", nil, nil) })
}

func repeatInputs(ctx context.Context, _ *server, t team) error {
	task := object{"assignee": agent, "kind": "note", "input": largeText}
	return flood(ctx, 4, burstLimit, func() error { return t.agent.Call(ctx, "task.create", task, nil) })
}

// burstLimit is how long a flood of writes may take to meet its limit.
const burstLimit = 20 * time.Second

// flood repeats a request on several goroutines until ctx ends. After a 429 each pauses for a tenth of
// what it was asked to, since the hog's own work would take the processors from the server.
// It returns at the first 429 or other error, or after warmUp.
func flood(ctx context.Context, goroutines int, warmUp time.Duration, request func() error) error {
	first := make(chan error, 1)
	var once sync.Once
	for range goroutines {
		go func() {
			for ctx.Err() == nil {
				if err := request(); err != nil {
					once.Do(func() { first <- err })
					time.Sleep(100 * time.Millisecond)
				}
			}
		}()
	}
	select {
	case err := <-first:
		if !client.HasStatus(err, http.StatusTooManyRequests) {
			return err
		}
	case <-time.After(warmUp):
	}
	return nil
}
