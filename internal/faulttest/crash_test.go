package faulttest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chapd/chapd/internal/chapdtest"
	"github.com/chapd/chapd/internal/pgtest"
)

func TestKilledServersAndACrashedDatabaseLoseNothing(t *testing.T) {
	r, cluster := newClusterRig(t)
	servers := []*server{r.serve(), r.serve(), r.serve()}
	load := r.startLoad(servers...)
	for i, s := range servers {
		load.advance(servers...)
		s.Kill()
		load.advance(servers[(i+1)%len(servers)])
		s.Start()
		load.advance(s)
		cluster.Crash()
		cluster.Restart()
	}
	load.advance(servers...)
	load.stop()
	r.audit(servers[0])
}

func TestPrivateDatabaseOutlivesAKilledServer(t *testing.T) {
	t.Parallel()
	r := rigOn(t, "")
	s := r.serve()
	load := r.startLoad(s)
	for range 2 {
		load.advance(s)
		s.Kill()
		s.Start()
	}
	load.advance(s)
	load.stop()
	// The fifth line of PostgreSQL's own file names its socket's folder.
	pid, err := os.ReadFile(filepath.Join(s.DataDir, "postgres", "data", "postmaster.pid"))
	check(t, err)
	sockets := strings.Split(string(pid), "\n")[4]
	if strings.HasPrefix(sockets, "/proc/") {
		sockets = filepath.Join(s.DataDir, "postgres", filepath.Base(sockets))
	}
	r.url = "user=chapd dbname=postgres port=5432 host=" + sockets
	r.audit(s)
}

// bothHosts returns a URL that names the standby first.
func bothHosts(primary, standby *pgtest.Cluster) string {
	return strings.Replace(primary.URL(), primary.Addr(), standby.Addr()+","+primary.Addr(), 1)
}

func TestServersFollowAFailover(t *testing.T) {
	r, primary := newClusterRig(t)
	standby := primary.Standby(t)
	a, b := chapdtest.ServeOn(t, bothHosts(primary, standby)), chapdtest.ServeOn(t, bothHosts(primary, standby))
	load := r.startLoad(a, b)
	load.advance(a, b)
	primary.Crash()
	standby.Promote()
	load.advance(a, b)
	load.stop()
	r.url = standby.URL()
	r.audit(a)
}

// A commit whose session ends while it waits for the standby is visible on the primary, and only there.
func TestCommitThatTheStandbyLacksIsNotAcknowledged(t *testing.T) {
	t.Parallel()
	const waiting = "pg_stat_activity WHERE wait_event = 'SyncRep'"
	const terminate, cancel = "pg_terminate_backend(pid, 60000)", "pg_cancel_backend(pid)"
	for name, fault := range map[string]struct {
		cut    string
		resend bool
	}{
		"when its session ends":          {cut: terminate},
		"when its wait is cancelled":     {cut: cancel},
		"to a caller who sends it again": {cut: terminate, resend: true},
	} {
		t.Run(name, func(t *testing.T) {
			r, primary := newClusterRig(t)
			standby := primary.Standby(t)
			s, other := chapdtest.ServeOn(t, bothHosts(primary, standby)), chapdtest.ServeOn(t, bothHosts(primary, standby))
			create := r.open(s, "shop").create("order").withKey("once")
			standby.Crash()
			db := connect(t, primary.URL())
			pending := r.sendLater(s, create)
			await(t, "the commit to wait", func() bool { return db.count(waiting) > 0 })
			again := fmt.Sprintf(" AND query_start > to_timestamp(%d / 1e6)", time.Now().UnixMicro())
			if fault.resend {
				s.Kill()
				r.expect(unknown, pending)
			}
			db.exec("SELECT " + fault.cut + " FROM " + waiting)
			if fault.resend {
				s, pending = other, r.sendLater(other, create)
			}
			await(t, "the server to wait for the standby again", func() bool {
				return len(pending) > 0 || db.count(waiting+again) > 0
			})
			if len(pending) > 0 {
				t.Fatalf("with no standby, the call was %v", <-pending)
			}
			primary.Crash()
			standby.Restart()
			standby.Promote()
			r.expect(accepted, pending)
			r.url = standby.URL()
			r.audit(s)
		})
	}
}
