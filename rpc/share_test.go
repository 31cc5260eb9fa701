package rpc_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/internal/testkit/pgtest"
	"github.com/chapd/chapd/rpc/client"
)

// A tenant is a workspace with tokens.
type tenant struct {
	t        *testing.T
	bot, ann *client.Client
}

func newTenant(t *testing.T, server *chapdtest.Server, id string) tenant {
	admin := server.Client(id, "")
	profiles := map[string]any{"profiles": []string{"core/1.0", "review/1.0", "control/1.0"}}
	check(t, admin.Write(t.Context(), "workspace.create", profiles, nil))
	join := func(uri string) *client.Client {
		member := server.Client(id, uri)
		_, err := member.Join(t.Context())
		check(t, err)
		return member
	}
	return tenant{t, join(bot), join(ann)}
}

func (n tenant) submit(bytes int) (taskID string) {
	n.t.Helper()
	taskID, err := n.bot.Submit(n.t.Context(), client.Draft{Content: strings.Repeat("x", bytes)})
	check(n.t, err)
	return taskID
}

func (n tenant) create(bytes int) error {
	params := map[string]any{"assignee": bot, "kind": "k", "input": strings.Repeat("x", bytes)}
	return n.bot.Call(n.t.Context(), "task.create", params, nil)
}

func (n tenant) get(path string) reply {
	return fetch(n.t, http.MethodGet, n.ann.Server+"/workspaces/"+n.ann.Workspace+path, "",
		"Authorization", "Bearer "+n.ann.Token)
}

// hold starts the same request on many connections, and reads only what a server that turns one away says.
func hold(t *testing.T, from *client.Client, count int, request, rest string) <-chan string {
	refusals := make(chan string, count)
	for range count {
		conn, err := net.Dial("tcp", strings.TrimPrefix(from.Server, "http://"))
		check(t, err)
		t.Cleanup(func() { conn.Close() })
		const head = "%s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nAuthorization: Bearer %s\r\n%s"
		_, err = fmt.Fprintf(conn, head, request, from.Token, rest)
		check(t, err)
		go func() {
			response, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // that would read it
			if err == nil && response.StatusCode != http.StatusOK {
				body, _ := io.ReadAll(response.Body)
				refusals <- response.Status + " " + string(body)
			}
		}()
	}
	return refusals
}

func refusal(t *testing.T, refusals <-chan string) string {
	t.Helper()
	select {
	case text := <-refusals:
		return text
	case <-time.After(patience):
		t.Fatal("nothing was refused")
		return ""
	}
}

func TestNoTokenStarvesABystander(t *testing.T) {
	const dailyLimit = "429 an agent may store 12 MB a day"
	server := serve(t, "--auth", "token", "--daily-limit", "12")
	bystander := newTenant(t, server, "bystander")
	bystander.submit(40_000)
	untilRefused := func(t *testing.T, write func() error) string {
		for range 2000 {
			if err := write(); err != nil {
				same(t, "the status is 429", client.HasStatus(err, http.StatusTooManyRequests), true)
				return "429 " + err.Error()
			}
		}
		return "nothing was refused"
	}

	hogs := map[string]func(t *testing.T, hog tenant){
		"uploads": func(t *testing.T, hog tenant) {
			hold(t, hog.bot, 6, "POST /chap", "Transfer-Encoding: chunked\r\n\r\nea60\r\n"+strings.Repeat(" ", 60_000))
		},
		"waits": func(t *testing.T, hog tenant) {
			wait := "GET /workspaces/waits/api/tasks/" + hog.submit(1) + "?wait=5m"
			holds(t, refusal(t, hold(t, hog.bot, 1300, wait, "\r\n")), "429", "one token may have 1280 requests")
			hog.get("").want(http.StatusOK)
		},
		"exports": func(t *testing.T, hog tenant) {
			for range 9 {
				check(t, hog.create(900_000))
			}
			refusals := hold(t, hog.ann, 32, "GET /workspaces/exports/audit", "\r\n")
			holds(t, refusal(t, refusals), "429", "16 large answers")
		},
		"searches": func(t *testing.T, hog tenant) {
			// Reads of a locked table stand for searches that take long.
			waiting := lock(t, server, "notice_choices")
			hold(t, hog.ann, 30, "GET /workspaces/searches/notices/choices/"+ann, "\r\n")
			await(t, "three reads, and no more, to hold a connection", func() bool { return waiting() == 3 })
		},
		"reviewers": func(t *testing.T, hog tenant) {
			var named []string
			for i := range 1000 {
				named = append(named, fmt.Sprintf("human:%0240d", i))
			}
			id, err := hog.bot.Submit(t.Context(), client.Draft{Content: "text", Reviewers: named[:1]})
			check(t, err)
			for more := range slices.Chunk(named, 250) {
				request := map[string]any{"task_id": id, "artefact": "text", "to": more}
				check(t, hog.bot.Call(t.Context(), "review.request", request, nil))
			}
			again := map[string]any{"task_id": id, "artefact": "text", "to": named[:1]}
			repeat := func() error { return hog.bot.Call(t.Context(), "review.request", again, nil) }
			holds(t, untilRefused(t, repeat), dailyLimit)
		},
		"snapshots": func(t *testing.T, hog tenant) {
			inParallel(t, 16, 1000/16, func() error { return hog.create(1) })
			snapshot := func() error { return hog.bot.Call(t.Context(), "control.snapshot", nil, nil) }
			holds(t, untilRefused(t, snapshot), "429", "may store")
		},
		"inputs": func(t *testing.T, hog tenant) {
			id := hog.submit(1)
			holds(t, untilRefused(t, func() error { return hog.create(900_000) }), dailyLimit)
			// The client does not wait for midnight, people still decide, and the agent can act on that.
			_, err := hog.bot.Submit(t.Context(), client.Draft{Content: "more"})
			holds(t, fmt.Sprint(err), "12 MB a day")
			check(t, hog.ann.Call(t.Context(), "decide.approve", map[string]any{"task_id": id}, nil))
			approval, err := hog.bot.Await(t.Context(), client.Draft{}, id)
			check(t, err)
			check(t, hog.bot.Claim(t.Context(), approval))
		},
	}
	for name, hog := range hogs {
		t.Run(name, func(t *testing.T) {
			hog(t, newTenant(t, server, name))
			bystander.t = t
			check(t, bystander.create(10_000))
			bystander.get("/api/reviews").want(http.StatusOK, strings.Repeat("x", 40_000))
			fetch(t, http.MethodGet, server.URL+"/readyz", "").want(http.StatusOK)
			holds(t, refusal(t, hold(t, bystander.bot, 1, "GET /a-new-connection", "\r\n")), "404")
		})
	}
}

func TestDailyLimitHoldsAcrossServersAndRestarts(t *testing.T) {
	flags := []string{"--auth", "token", "--daily-limit", "2"}
	first := serve(t, flags...)
	second := chapdtest.ServeOn(t, first.DatabaseURL, flags...)
	here := newTenant(t, first, "shop")
	there := tenant{t: t, bot: second.Client("shop", bot)}
	awaitLimit := func(n tenant) {
		await(t, "the daily limit", func() bool {
			time.Sleep(100 * time.Millisecond) // too slow to reach the limit by itself
			return client.HasStatus(n.create(1), http.StatusTooManyRequests)
		})
	}
	check(t, here.create(700_000))
	check(t, here.create(700_000))
	first.Stop()
	check(t, there.create(700_000))
	awaitLimit(there)
	first.Start()
	awaitLimit(here)
	check(t, newTenant(t, first, "other").create(700_000))

	db := connect(t, second)
	for _, schema := range pgtest.Schemas(t, db) {
		_, err := db.Exec(t.Context(), "UPDATE "+schema+".daily_bytes SET day = day - 1")
		check(t, err)
	}
	for range 2 {
		first.Stop()
		first.Start()
		check(t, here.create(700_000))
	}
}

// lock holds up every use of a table, and returns how to count those who wait for it.
func lock(t *testing.T, server *chapdtest.Server, table string) (waiting func() int) {
	tx, err := connect(t, server).Begin(t.Context())
	check(t, err)
	_, err = tx.Exec(t.Context(), "LOCK TABLE "+table)
	check(t, err)
	return func() (count int) {
		const sql = `SELECT count(*) FROM pg_locks WHERE relation = $1::text::regclass AND NOT granted
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`
		check(t, tx.QueryRow(t.Context(), sql, table).Scan(&count))
		return count
	}
}

func TestRequestsThatAreNotCallsHaveAShare(t *testing.T) {
	server := serve(t, "--auth", "token")
	hog, bystander := newTenant(t, server, "hog"), newTenant(t, server, "bystander")
	wantThree := func(t *testing.T, waiting func() int) {
		await(t, "three reads", func() bool { return waiting() >= 3 })
		time.Sleep(300 * time.Millisecond)
		same(t, "the connections held", waiting(), 3)
	}
	t.Run("whatever their method", func(t *testing.T) {
		const body = `{"notices":{}}`
		waiting := lock(t, server, "notice_choices")
		rest := fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(body), body)
		hold(t, hog.ann, 30, "PUT /workspaces/hog/notices/choices/"+ann, rest)
		wantThree(t, waiting)
		bystander.get("").want(http.StatusOK)
	})
	t.Run("and those with no token do not hold up the health checks", func(t *testing.T) {
		waiting := lock(t, server, "log_keys")
		hold(t, &client.Client{Server: server.URL}, 30, "GET /log-keys", "\r\n")
		wantThree(t, waiting)
		for _, path := range []string{"/healthz", "/readyz", "/log-key", "/auth"} {
			fetch(t, http.MethodGet, server.URL+path, "").want(http.StatusOK)
		}
	})
}

func inParallel(t *testing.T, goroutines, times int, do func() error) {
	t.Helper()
	var group errgroup.Group
	for range goroutines {
		group.Go(func() (err error) {
			for i := 0; i < times && err == nil; i++ {
				err = do()
			}
			return err
		})
	}
	check(t, group.Wait())
}

func TestSocketCarriesManyCallsAtOnce(t *testing.T) {
	const calls = 600
	w := found(t, serve(t), "shop")
	other := found(t, w.server, "other")
	numbered := func(w workspace, i int) string {
		return strings.Replace(w.envelope(bot, "task.create", taskParams("k", "1")), `"id":1`, fmt.Sprint(`"id":`, i), 1)
	}
	commits := func() (count int) {
		row := connect(t, w.server).QueryRow(t.Context(), `SELECT count(DISTINCT batch) FROM entries`)
		check(t, row.Scan(&count))
		return count
	}

	// More calls than may be in flight are sent, with no answer read.
	s := dial(t, w.server.URL+"/chap")
	for i := range calls {
		s.send(numbered(w, i))
	}
	s.send("{")
	s.send(numbered(other, calls))
	s.send(w.envelope("", "workspace.describe"))
	for i := range calls {
		s.receive().want(http.StatusOK, fmt.Sprintf(`"id":%d,"result"`, i))
	}
	s.receive().want(http.StatusOK, `"error"`)
	s.receive().want(http.StatusOK, fmt.Sprintf(`"id":%d,"result"`, calls))
	holds(t, s.receive().accepted(), fmt.Sprintf(`"task_count":%d,`, calls))
	for i, record := range w.records()[founded:] {
		holds(t, record, fmt.Sprintf(`{"id":%d,`, i))
	}
	if n := commits(); n >= calls {
		t.Errorf("%d calls took %d commits", calls, n)
	}

	t.Run("for the goroutines of the Go client", func(t *testing.T) {
		conn, err := w.server.Client(w.id, bot).Dial(t.Context())
		check(t, err)
		defer conn.Close()
		var ids sync.Map
		inParallel(t, 32, 4, func() error {
			var task struct {
				ID string `json:"task_id"`
			}
			err := conn.Call(t.Context(), "task.create", map[string]any{"assignee": bot, "kind": "k", "input": 1}, &task)
			if _, twice := ids.LoadOrStore(task.ID, true); twice && err == nil {
				return fmt.Errorf("two calls got the task %q", task.ID)
			}
			return err
		})
	})

	t.Run("and answers at shutdown all that it wrote", func(t *testing.T) {
		before := w.size()
		for i := range 200 {
			s.send(numbered(w, i))
		}
		s.receive().accepted()
		stopped := make(chan int)
		go func() { stopped <- w.server.Stop() }()
		answered := int64(1)
		for _, _, err := s.Read(s.ctx); err == nil; _, _, err = s.Read(s.ctx) {
			answered++
		}
		same(t, "the exit status", <-stopped, 0)
		w.server.Start()
		same(t, "the calls answered", answered, w.size()-before)
	})
}
