package replay

import (
	"bufio"
	"encoding/binary"
	"os"
)

// A spool is a temporary file that is only appended to.
type spool struct {
	file   *os.File
	writer *bufio.Writer
	size   int64
}

func newSpool() (*spool, error) {
	file, err := os.CreateTemp("", "chapd-replay-")
	if err != nil {
		return nil, err
	}
	return &spool{file: file, writer: bufio.NewWriterSize(file, 256<<10)}, os.Remove(file.Name())
}

// write appends a number, the lengths of some parts and the parts, and returns where they start.
func (s *spool) write(number int64, parts ...[]byte) (offset int64, _ error) {
	data := binary.BigEndian.AppendUint64(s.writer.AvailableBuffer(), uint64(number))
	for _, part := range parts {
		data = binary.BigEndian.AppendUint32(data, uint32(len(part)))
	}
	for _, part := range parts {
		data = append(data, part...)
	}
	offset = s.size
	s.size += int64(len(data))
	_, err := s.writer.Write(data)
	return offset, err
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
	if offset+int64(len(data)) > s.size-int64(s.writer.Buffered()) {
		if err := s.writer.Flush(); err != nil {
			return err
		}
	}
	_, err := s.file.ReadAt(data, offset)
	return err
}
