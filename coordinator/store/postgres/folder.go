package postgres

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
)

const (
	dataName    = "data"
	stagingName = "data.new"
	socketsName = "run"
	lockName    = "lock"
	logName     = "postgres.log"
	pidName     = "postmaster.pid"

	socketPrefix = ".s.PGSQL."
)

// A folder is a server's folder, held for one run.
type folder struct {
	dir      string
	account  account
	lock     *os.File // locked while this program uses the folder
	handle   *os.File // dir itself, which every child inherits
	log      *os.File
	logStart int64  // where this run's part of the log begins
	sockets  string // the socket's folder, as clients name it
}

func openFolder(dir string) (*folder, error) {
	if dir == "" {
		return nil, errors.New("PostgreSQL needs a folder")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	f := &folder{dir: dir}
	if err := f.open(); err != nil {
		f.close()
		return nil, fmt.Errorf("opening the database folder %s: %w", dir, err)
	}
	return f, nil
}

func (f *folder) open() (err error) {
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return err
	}
	if uid, _, err := owner(f.dir); err != nil {
		return err
	} else if uid != os.Geteuid() {
		return fmt.Errorf("it belongs to user %d: run chapd as that user, or take the folder over with chown -R", uid)
	}
	if err := f.claim(); err != nil {
		return err
	}
	if f.account, err = chooseAccount(f.path(dataName)); err != nil {
		return err
	}
	if f.account.separate {
		// The account may pass through to what it owns, and change nothing here.
		if err := os.Chmod(f.dir, 0o711); err != nil {
			return err
		}
	}
	if f.handle, err = os.Open(f.dir); err != nil {
		return err
	}
	if f.log, err = os.OpenFile(f.path(logName), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
		return err
	}
	f.logStart, err = f.log.Seek(0, io.SeekEnd)
	return err
}

// close frees the folder, however far open got.
func (f *folder) close() {
	if f.sockets != "" {
		_ = os.RemoveAll(f.sockets)
	}
	_ = f.log.Close()
	_ = f.handle.Close()
	// Closing alone would leave the lock with any child that is between fork and exec.
	_ = syscall.Flock(int(f.lock.Fd()), syscall.LOCK_UN)
	_ = f.lock.Close()
}

func (f *folder) path(name ...string) string {
	return filepath.Join(f.dir, filepath.Join(name...))
}

// childPath is path as a child must spell it. A separate account may be barred
// from the folders above ours, which can hold keys. On Linux it goes in by the
// handle that it inherits, and so needs no right to them and no capability.
func (f *folder) childPath(name string) string {
	if f.account.separate && runtime.GOOS == "linux" {
		return "/proc/self/fd/3/" + name
	}
	return f.path(name)
}

// major returns the cluster's major version, or "" if there is no cluster yet.
func (f *folder) major() (string, error) {
	if _, err := os.Lstat(f.path(dataName)); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	content, err := os.ReadFile(f.path(dataName, "PG_VERSION"))
	major := strings.TrimSpace(string(content))
	if err == nil && major == "" {
		err = errors.New("PG_VERSION is empty")
	}
	if err != nil {
		return "", fmt.Errorf("%s is no PostgreSQL cluster that can be used: "+
			"restore it, or move it away to start empty: %w", f.path(dataName), err)
	}
	return major, nil
}

// initialize makes the cluster under another name and then renames it, so that
// a kill at any point leaves a whole cluster or none.
func (f *folder) initialize(ctx context.Context, bin string) error {
	if err := f.makeEmpty(stagingName); err != nil {
		return err
	}
	initdb, err := f.spawn(bin, "initdb", "--pgdata", f.childPath(stagingName), "--username", superuser,
		"--auth", "trust", "--encoding", "UTF8", "--locale", "C", "--data-checksums")
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		_ = syscall.Kill(-initdb.Pid, syscall.SIGKILL)
		<-initdb.running.Done()
		return fmt.Errorf("waiting for initdb: %w", ctx.Err())
	case <-initdb.running.Done():
	}
	if initdb.err != nil {
		return f.failure("initdb failed", initdb.err)
	}
	if err := os.Rename(f.path(stagingName), f.path(dataName)); err != nil {
		return err
	}
	if f.logStart, err = f.log.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	return f.handle.Sync()
}

// makeSocketFolder makes a folder that only the account and root can enter, and
// returns its path for the child.
func (f *folder) makeSocketFolder() (path string, err error) {
	const longestSocket = 103 // macOS; Linux allows 107
	// To clients a comma separates hosts, and to the server a quote ends the path.
	if len(f.path(socketsName, socketPrefix+"65535")) <= longestSocket && !strings.ContainsAny(f.dir, `,"`) {
		f.sockets = f.path(socketsName)
		return f.childPath(socketsName), f.makeEmpty(socketsName)
	}
	// Not $TMPDIR, which may be just as deep, or closed to the account.
	if f.sockets, err = os.MkdirTemp("/tmp", "chapd-socket-"); err != nil {
		return "", fmt.Errorf("%s cannot hold a Unix socket: choose a shorter path, or make /tmp writable: %w",
			f.dir, err)
	}
	return f.sockets, f.account.adopt(f.sockets)
}

// makeEmpty gives the account a new folder, in place of what an earlier run left.
func (f *folder) makeEmpty(name string) error {
	if err := os.RemoveAll(f.path(name)); err != nil {
		return err
	}
	if err := os.Mkdir(f.path(name), 0o700); err != nil {
		return err
	}
	return f.account.adopt(f.path(name))
}

// failure describes a child's failure with the end of what this run logged.
func (f *folder) failure(what string, cause error) error {
	if cause == nil {
		cause = errors.New("it was told to stop")
	}
	logged, err := f.logTail(f.logStart, 2000)
	tail := strings.TrimSpace(string(logged))
	if err != nil {
		tail = err.Error()
	}
	barred := strings.Contains(tail, "Permission denied") || strings.Contains(tail, `directory "/proc`)
	if f.account.separate && barred {
		tail += fmt.Sprintf("\nPostgreSQL refuses to run as root, so it runs as user %d, who must be able to "+
			"reach %s (on Linux, through /proc). Run chapd as an ordinary user, or choose another folder.",
			f.account.uid, f.dir)
	}
	return fmt.Errorf("%s (%w); %s ends:\n%s", what, cause, f.path(logName), tail)
}
