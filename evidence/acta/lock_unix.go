//go:build unix

package acta

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// lock holds until the file is closed or the process ends.
func lock(file *os.File) error {
	err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return errLocked
	}
	return err
}
