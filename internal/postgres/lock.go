package postgres

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Two locks guard a folder. The one on the lock file is ours alone, and ends
// with this program. The one on the folder's handle is inherited, and ends with
// the last of our children. Process ids could not tell as much: they are reused,
// and a dead process keeps its id until somebody reaps it.

// claim takes the folder for this program.
func (f *folder) claim() (err error) {
	if f.lock, err = os.OpenFile(f.path(lockName), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return err
	}
	locked, err := tryLock(f.lock)
	if err == nil && !locked {
		return errors.New("another chapd is using it: stop that one, or choose another --data-dir")
	}
	return err
}

// evictOrphans ends what a killed owner left running, and clears its pid file.
// A server that somebody started by hand is left alone, and fails our start.
func (f *folder) evictOrphans(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for signalled := false; ; {
		locked, err := tryLock(f.handle)
		if err != nil {
			return err
		}
		pid, ours := f.ourPostmaster()
		if locked && ours {
			return os.Remove(f.path(dataName, "postmaster.pid"))
		} else if locked {
			return nil
		}
		if ours && !signalled {
			_ = syscall.Kill(pid, immediateShutdown) // it may have just ended
			signalled = true
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("PostgreSQL processes of an earlier run still hold %s; end them: %w", f.dir, ctx.Err())
		case <-time.After(pollInterval):
		}
	}
}

// recordPostmaster tells the folder's next owner which server was ours.
func (f *folder) recordPostmaster(pid int) error {
	if _, err := f.lock.WriteAt(fmt.Appendf(nil, "%-10d\n", pid), 0); err != nil {
		return err
	}
	return f.lock.Sync()
}

// ourPostmaster reports whether postmaster.pid names the server last recorded.
func (f *folder) ourPostmaster() (pid int, ours bool) {
	recorded, _ := os.ReadFile(f.path(lockName))
	pid, _ = f.postmaster()
	return pid, pid > 0 && strings.TrimSpace(string(recorded)) == strconv.Itoa(pid)
}

// postmaster reads postmaster.pid. What the file does not yet say is zero.
func (f *folder) postmaster() (pid int, status string) {
	const statusLine = 7
	content, _ := os.ReadFile(f.path(dataName, "postmaster.pid"))
	lines := strings.Split(string(content), "\n")
	pid, _ = strconv.Atoi(lines[0])
	if len(lines) > statusLine {
		status = strings.TrimSpace(lines[statusLine])
	}
	return pid, status
}

func tryLock(file *os.File) (bool, error) {
	err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("locking %s: %w", file.Name(), err)
	}
	return true, nil
}
