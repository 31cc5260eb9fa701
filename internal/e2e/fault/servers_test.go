package fault

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/internal/testkit/pgtest"
	"github.com/chapd/chapd/internal/testkit/randomcalls"
	"github.com/chapd/chapd/log"
)

// openingEntries is the length of a log that [rig.open] has made.
const openingEntries = 4

func together(n int, run func(i int)) {
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() { run(i) })
	}
	running.Wait()
}

func TestConcurrentCallsMakeOneChain(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name, options           string
		servers, clients, calls int
	}{
		{"two servers", "", 2, 16, 100},
		{"a pool of two connections", "&pool_max_conns=2", 1, 20, 5},
		{"two servers with one connection each", "&pool_max_conns=1", 2, 8, 10},
		{"two servers where transactions are serializable", "&default_transaction_isolation=serializable", 2, 8, 25},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := newRig(t)
			var servers []*server
			for range test.servers {
				servers = append(servers, chapdtest.ServeOn(t, r.url+test.options))
			}
			w := r.open(servers[0], "shop")
			together(test.clients, func(i int) {
				for range test.calls {
					r.send(servers[i%len(servers)], w.create("order"))
				}
			})
			r.expectNoFailure()
			if got, want := len(r.audit(servers[0])[w])-openingEntries, test.clients*test.calls; got != want {
				t.Errorf("%d new entries, want %d", got, want)
			}
		})
	}
}

// Under load, servers soon lock the heads. This is the first that one hears of another.
func TestLoneServerRefusesNothingOnStaleState(t *testing.T) {
	r := newRig(t)
	lone, other := r.serve(), r.serve()
	w := r.open(lone, "shop")
	task := r.must(lone, w.create("order")).field("task_id")
	r.must(other, w.request(task, "draft", ""))
	r.must(lone, w.approve(ann, task, "draft"))
	r.audit(lone)
}

func TestFollowerSeesEachEntryOnceAmongRollbacks(t *testing.T) {
	if pgtest.OnCitus() {
		t.Skip("on Citus a commit that fails at its very end may have landed, so its calls are answered as unknown")
	}
	const clients, calls = 8, 20
	r := newRig(t)
	servers := []*server{r.serve(), r.serve()}
	w := r.open(servers[0], "shop")
	connect(t, r.url).use(w).exec(`
		CREATE FUNCTION balk() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'poisoned'; END $$;
		CREATE CONSTRAINT TRIGGER poison AFTER INSERT ON entries INITIALLY DEFERRED
			FOR EACH ROW WHEN (position('poison'::bytea IN NEW.envelope) > 0) EXECUTE FUNCTION balk()`)
	followed := background(func() (links []log.Hash) {
		for e, err := range servers[0].Client(string(w), "").Follow(t.Context(), 0) {
			if links = append(links, e.Link()); err != nil || string(e.Param("input")) == `"last"` {
				break
			}
		}
		return links
	})
	together(clients, func(i int) {
		for n := range calls {
			input, want := "order", accepted
			if n%5 == i%5 {
				input, want = "poison", unwritten
			}
			if a := r.send(servers[i%2], w.create(input)); a.fate() != want {
				t.Errorf("%s was %v, want %s", input, a, want)
			}
		}
	})
	r.must(servers[1], w.create("last"))
	links, entries := receive(t, "the follower", followed), r.audit(servers[0])[w]
	if !slices.EqualFunc(links, entries, func(link log.Hash, e log.Entry) bool { return link == e.Link() }) {
		t.Errorf("the %d entries followed are not the %d of the log", len(links), len(entries))
	}
}

func TestServersWorkThroughPgBouncer(t *testing.T) {
	r, _ := newClusterRig(t)
	pooled := pgtest.Bouncer(t, r.url)
	migrating, ctx := errgroup.WithContext(t.Context())
	for range 4 {
		migrating.Go(func() error {
			pool, err := store.Open(ctx, pooled, store.Options{Shards: pgtest.Shards()})
			if err == nil {
				pool.Close()
			}
			return err
		})
	}
	check(t, migrating.Wait())

	a, b := chapdtest.ServeOn(t, pooled), chapdtest.ServeOn(t, pooled)
	w := r.open(a, "shop")
	task := r.submit(a, w)
	woken := background(func() string {
		_, view := get(a, w.path()+"/api/tasks/"+task+"?wait=5m")
		return view
	})
	load := r.startLoad(a, b)
	load.advance(a, b)
	r.must(b, w.approve(ann, task, "draft"))
	if view := receive(t, "the waiter to wake", woken); !strings.Contains(view, `"output":"draft"`) {
		t.Errorf("the waiter got %s", view)
	}
	load.advance(a, b)
	load.stop()
	r.expectNoFailure()
	r.audit(a)
}

func TestRandomCallsThroughTwoServersReplay(t *testing.T) {
	const seeds, calls = 8, 250
	r := newRig(t)
	servers := []*server{withLanes(r.serve(), 1), withLanes(r.serve(), 4)}
	together(seeds, func(seed int) {
		generator := randomcalls.New(uint64(seed), fmt.Sprint("random-", seed))
		for n := range calls {
			envelope := generator.Next()
			if call, err := rules.Admit(envelope); err == nil && call.IsRead() {
				continue
			}
			// In runs of different lengths, so that what a server remembers is now current and now stale.
			generator.Learn(r.post(servers[n/(1+seed)%2], envelope).Result)
		}
	})
	r.expectNoFailure()
	if logs := r.audit(servers[0]); len(logs) != seeds || r.tally(accepted) < seeds*calls/4 {
		t.Errorf("%d workspaces, and only %d calls accepted", len(logs), r.tally(accepted))
	}
}
