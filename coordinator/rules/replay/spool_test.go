package replay

import (
	"bytes"
	"errors"
	"os"
	"testing"
)

func TestSpoolGivesBackWhatWasWritten(t *testing.T) {
	s, err := newSpool()
	if err != nil {
		t.Fatal(err)
	}
	defer s.close()
	part := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, i%7*tailBytes/5) }
	var offsets []int64
	for i := range 30 {
		offset, err := s.write(int64(i), part(i), nil)
		if err != nil {
			t.Fatal(err)
		}
		offsets = append(offsets, offset)
		for _, j := range []int{i, max(0, i-1), i / 2} {
			var parts [2][]byte
			number, err := s.read(offsets[j], parts[:])
			if err != nil || number != int64(j) || !bytes.Equal(parts[0], part(j)) || len(parts[1]) > 0 {
				t.Fatalf("after write %d, write %d reads as %d with %d bytes: %v", i, j, number, len(parts[0]), err)
			}
		}
	}
}

func TestSpoolReportsAFailedWrite(t *testing.T) {
	s, err := newSpool()
	if err != nil {
		t.Fatal(err)
	}
	s.file.Close()
	full := make([]byte, tailBytes)
	_, _ = s.write(0, full) // it fails in the background
	if _, err := s.write(1, full); !errors.Is(err, os.ErrClosed) {
		t.Errorf("the next write gives %v", err)
	}
}
