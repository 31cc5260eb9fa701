package replay

import (
	"encoding/binary"
	"os"

	"golang.org/x/sync/errgroup"
)

// tailBytes is how much a spool gathers before it writes.
const tailBytes = 256 << 10

// A spool is a temporary file that is only appended to. It writes in the
// background, since a replay is one goroutine's work and has no time to spare.
type spool struct {
	file *os.File
	// tail follows the first flushed bytes. The last of those may still be on their way, in spare.
	flushed     int64
	tail, spare []byte
	writing     errgroup.Group
}

func newSpool() (*spool, error) {
	file, err := os.CreateTemp("", "chapd-replay-")
	if err != nil {
		return nil, err
	}
	return &spool{file: file}, os.Remove(file.Name())
}

// write appends a number, the lengths of some parts and the parts, and returns where they start.
func (s *spool) write(number int64, parts ...[]byte) (offset int64, _ error) {
	offset = s.flushed + int64(len(s.tail))
	s.tail = binary.BigEndian.AppendUint64(s.tail, uint64(number))
	for _, part := range parts {
		s.tail = binary.BigEndian.AppendUint32(s.tail, uint32(len(part)))
	}
	for _, part := range parts {
		s.tail = append(s.tail, part...)
	}
	if len(s.tail) < tailBytes {
		return offset, nil
	}
	return offset, s.flush()
}

// flush starts to write the tail. Its error is that of an earlier write.
func (s *spool) flush() error {
	if err := s.writing.Wait(); err != nil {
		return err
	}
	full := s.tail
	s.flushed += int64(len(full))
	s.tail, s.spare = s.spare[:0], full
	s.writing.Go(func() error {
		_, err := s.file.Write(full)
		return err
	})
	return nil
}

// read returns the number that write put at offset, and fills in the parts.
func (s *spool) read(offset int64, parts [][]byte) (int64, error) {
	header := make([]byte, 8+4*len(parts))
	if err := s.readAt(header, offset); err != nil {
		return 0, err
	}
	length := func(i int) int { return int(binary.BigEndian.Uint32(header[8+4*i:])) }
	total := 0
	for i := range parts {
		total += length(i)
	}
	data := make([]byte, total)
	if err := s.readAt(data, offset+int64(len(header))); err != nil {
		return 0, err
	}
	for i := range parts {
		n := length(i)
		parts[i], data = data[:n:n], data[n:]
	}
	return int64(binary.BigEndian.Uint64(header)), nil
}

func (s *spool) readAt(data []byte, offset int64) error {
	if offset >= s.flushed {
		copy(data, s.tail[offset-s.flushed:])
		return nil
	}
	if err := s.writing.Wait(); err != nil {
		return err
	}
	_, err := s.file.ReadAt(data, offset)
	return err
}

func (s *spool) close() error {
	_ = s.writing.Wait() // nothing in the file is needed any more
	return s.file.Close()
}
