package demo

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/internal/testkit/pgtest"
	"github.com/chapd/chapd/rpc/client"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestTheStory(t *testing.T) {
	var out strings.Builder
	if err := Play(t.Context(), &out, *chapdtest.Serve(t, "--auth", "token").Client("", ""), t.TempDir()); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	t.Log("\n" + out.String())
	rest := out.String()
	for _, part := range []string{"allowed", "denied", "waiting for a person", "-32074", "refunded 12500", "-32901",
		"approval-confirmed", "3 receipts", "approval-contradicted"} {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			t.Fatalf("%q is missing, or out of order", part)
		}
	}
}

func TestTheStoryFailsWhenTheServerMisbehaves(t *testing.T) {
	for step, lie := range map[string][2]string{
		"step 4": {"-32074", "-32000"},
		"step 5": {"-32901", "-32000"},
		"step 6": {`"assignee":"agent:refund-bot","from"`, `"assignee":"agent:refund-bop","from"`},
	} {
		t.Run(step, func(t *testing.T) {
			target, err := url.Parse(chapdtest.Serve(t, "--auth", "token").URL)
			if err != nil {
				t.Fatal(err)
			}
			liar := httptest.NewServer(&httputil.ReverseProxy{
				Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) },
				ErrorHandler: func(w http.ResponseWriter, _ *http.Request,
					_ error) {
					w.WriteHeader(http.StatusBadGateway)
				},
				ModifyResponse: func(r *http.Response) error {
					defer r.Body.Close()
					body, err := io.ReadAll(r.Body)
					r.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(body, []byte(lie[0]), []byte(lie[1]))))
					return err
				},
			})
			defer liar.Close()
			operator := client.Client{Server: liar.URL, Token: chapdtest.AdminToken}
			if err := Play(t.Context(), io.Discard, operator, t.TempDir()); err == nil ||
				!strings.HasPrefix(err.Error(), step) {
				t.Errorf("got %v", err)
			}
		})
	}
}
