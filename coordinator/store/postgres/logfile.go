package postgres

import (
	"context"
	"errors"
	"io"
	"os"
	"time"
)

const (
	maxLogBytes    = 8 << 20
	oldLogName     = logName + ".1"
	rotateInterval = time.Second
)

// rotateLog copies the end of a long log and empties it, since PostgreSQL keeps the file open. A pipe would
// lose no line between the two steps, but would break if chapd were killed.
func (f *folder) rotateLog(context.Context) error {
	info, err := f.log.Stat()
	if err != nil || info.Size() <= maxLogBytes {
		return err
	}
	tail, err := f.logTail(0, maxLogBytes)
	if err == nil {
		err = os.WriteFile(f.path(oldLogName), tail, 0o600)
	}
	f.logStart = 0
	return errors.Join(err, f.log.Truncate(0)) // on a full disk the copy fails, and the space is needed most
}

// logTail returns what the log holds from an offset on, or its last limit bytes if that is less.
func (f *folder) logTail(from, limit int64) ([]byte, error) {
	file, err := os.Open(f.path(logName))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	end, _ := file.Seek(0, io.SeekEnd)
	return io.ReadAll(io.NewSectionReader(file, max(from, end-limit), 2*limit)) // it may grow meanwhile
}
