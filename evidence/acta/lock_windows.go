package acta

import (
	"errors"
	"math"
	"os"

	"golang.org/x/sys/windows"
)

// lock holds until the file is closed or the process ends. It takes a byte far
// past the end, because Windows keeps readers out of a locked range too.
func lock(file *os.File) error {
	err := windows.LockFileEx(windows.Handle(file.Fd()), windows.LOCKFILE_EXCLUSIVE_LOCK|windows.LOCKFILE_FAIL_IMMEDIATELY,
		0, 1, 0, &windows.Overlapped{OffsetHigh: math.MaxInt32})
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return errLocked
	}
	return err
}
