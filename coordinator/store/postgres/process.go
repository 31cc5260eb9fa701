package postgres

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
)

// A process is a child that has started.
type process struct {
	*os.Process
	running context.Context // it ends with the process
	err     error           // how it ended, once it has
}

// command prepares a run of a program as the account. It has a process group of
// its own, out of reach of Ctrl-C, and sees neither our secrets nor the user's
// PG* variables.
func (a account) command(bin, name string, args ...string) *exec.Cmd {
	command := exec.Command(filepath.Join(bin, name), args...)
	command.Dir = "/"
	command.Env = []string{"LC_ALL=C", "TZ=UTC"}
	for _, name := range []string{"PATH", "LD_LIBRARY_PATH"} {
		if value, ok := os.LookupEnv(name); ok {
			command.Env = append(command.Env, name+"="+value)
		}
	}
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if a.separate {
		command.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(a.uid), Gid: uint32(a.gid)}
	}
	return command
}

// spawn starts a program that writes to the log and has the folder as descriptor 3.
func (f *folder) spawn(bin, name string, args ...string) (*process, error) {
	command := f.account.command(bin, name, args...)
	command.Stdout, command.Stderr = f.log, f.log
	command.ExtraFiles = []*os.File{f.handle}
	endWithParent(command.SysProcAttr)

	running, ended := context.WithCancel(context.Background())
	p := &process{running: running}
	started := make(chan error)
	go func() {
		// The kernel takes the starting thread for the parent, so that thread must
		// not pass to a goroutine that might end it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer ended()
		err := command.Start()
		p.Process = command.Process
		started <- err
		if err == nil {
			p.err = command.Wait()
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("starting %s: %w", name, err)
	}
	return p, nil
}
