package desk_test

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/chapd/chapd/rpc/desk"
)

func get(path, etag string) *httptest.ResponseRecorder {
	request, answer := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
	request.Header.Set("If-None-Match", etag)
	desk.Handler().ServeHTTP(answer, request)
	return answer
}

func TestEveryFileIsServedUnderThePolicy(t *testing.T) {
	check(t, fs.WalkDir(os.DirFS("static"), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		path := "/desk/" + name
		if name == "index.html" {
			path = "/"
		}
		answer := get(path, "")
		header, policy := answer.Header(), answer.Header().Get("Content-Security-Policy")
		if answer.Code != http.StatusOK || header.Get("Content-Type") == "" || header.Get("X-Content-Type-Options") != "nosniff" ||
			!strings.Contains(policy, "frame-ancestors 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s: status %d, %v", path, answer.Code, header)
		}
		if status := get(path, header.Get("ETag")).Code; status != http.StatusNotModified {
			t.Errorf("%s with its ETag: status %d", path, status)
		}
		return nil
	}))
	for _, path := range []string{"/desk/", "/desk/ui", "/desk/index.html", "/desk/package.json", "/other"} {
		if status := get(path, "").Code; status != http.StatusNotFound {
			t.Errorf("%s: status %d", path, status)
		}
	}
}
