package textfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func save(t *testing.T, content string) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return name
}

func TestRead(t *testing.T) {
	for saved, want := range map[string]string{
		"":                                 "",
		"1":                                "1",
		"é😀":                               "é😀",
		"\xef\xbb\xbfé😀":                   "é😀",
		"\xff\xfe\xe9\x00\x3d\xd8\x00\xde": "é😀",
		"\xfe\xff\x00\xe9\xd8\x3d\xde\x00": "é😀",
		"a\xffb":                           "a\xffb",
		"\xef\xbb\xbfa\xffb":               "a\xffb",
	} {
		if got, err := Read(save(t, saved), len(want)); err != nil || string(got) != want {
			t.Errorf("%q reads as %q, %v; want %q", saved, got, err, want)
		}
	}
}

func TestReadErrors(t *testing.T) {
	name := save(t, "12345")
	if _, err := Read(name, 4); err == nil || !strings.Contains(err.Error(), "limit of 4 bytes") {
		t.Errorf("a large file: %v", err)
	}
	if _, err := Read(name+"x", 4); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file: %v", err)
	}
}

func TestStandardInput(t *testing.T) {
	file, err := os.Open(save(t, "piped"))
	if err != nil {
		t.Fatal(err)
	}
	defer func(stdin *os.File) { os.Stdin = stdin }(os.Stdin)
	os.Stdin = file
	if got, err := Read("-", 5); err != nil || string(got) != "piped" {
		t.Errorf("got %q, %v", got, err)
	}
}
