// Package mailpittest runs Mailpit, a mail server that keeps what it is sent.
package mailpittest

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/chapd/chapd/internal/testkit/fixture"
	"github.com/chapd/chapd/internal/testkit/pgtest"
)

// The account that the server asks for.
const (
	Username = "chapd"
	Password = "password-for-tests"
)

// A Server takes mail on loopback only, and passes none on. Its methods fail the test that made it.
type Server struct {
	// Address is that of its SMTP listener, whose certificate is in CAFile.
	Address, CAFile string

	t   testing.TB
	api string
}

// Start runs a server until the test ends. It requires a password and, with no flags, STARTTLS.
func Start(t testing.TB, flags ...string) *Server {
	t.Helper()
	if _, err := exec.LookPath("mailpit"); err != nil {
		fixture.Missing(t, "mailpit on the PATH")
	}
	dir := t.TempDir()
	s := &Server{
		Address: fmt.Sprint("127.0.0.1:", pgtest.FreePort(t)), CAFile: filepath.Join(dir, "cert.pem"),
		t: t, api: fmt.Sprint("127.0.0.1:", pgtest.FreePort(t)),
	}
	key := filepath.Join(dir, "key.pem")
	fixture.WriteCertificate(t, "mailpit", s.CAFile, key)
	if len(flags) == 0 {
		flags = []string{"--smtp-require-starttls"}
	}
	process := exec.Command("mailpit", append(flags, "--smtp", s.Address, "--listen", s.api,
		"--smtp-tls-cert", s.CAFile, "--smtp-tls-key", key, "--database", filepath.Join(dir, "mail.db"),
		"--disable-version-check", "--smtp-disable-rdns")...)
	process.Env = []string{"MP_SMTP_AUTH=" + Username + ":" + Password}
	fixture.EndWithTests(process)
	fixture.Check(t, process.Start())
	t.Cleanup(func() {
		_ = process.Process.Kill()
		_ = process.Wait()
	})
	fixture.Await(s.t, "Mailpit to start", func() bool { return s.get("/api/v1/info", new(any)) == nil })
	return s
}

// Config returns the email section of a file of notices, which sends to everyone at example.org.
func (s *Server) Config() string {
	return fmt.Sprintf("email:\n  server: %s\n  ca_file: %s\n  username: %s\n  password: %s\n"+
		"  from: chapd@example.org\n  domains: [example.org]\n", s.Address, s.CAFile, Username, Password)
}

// Flags returns the flags with which chapd serve uses [Server.Config], and waits only a second for a digest.
func (s *Server) Flags() []string {
	file := filepath.Join(s.t.TempDir(), "notices.yaml")
	fixture.Check(s.t, os.WriteFile(file, []byte(s.Config()+"digest_interval: 1s\n"), 0o600))
	return []string{"--notices", file}
}

// A Message is an email as Mailpit has parsed it.
type Message struct {
	ID, Subject, Text, HTML string
	To, Cc, Bcc             []struct{ Address string }
}

var link = regexp.MustCompile(`https?://\S+`)

// Link returns the first link in the text.
func (m Message) Link() string { return link.FindString(m.Text) }

// Take returns the messages that have arrived, oldest first, and deletes them.
func (s *Server) Take() []Message {
	s.t.Helper()
	messages := s.list()
	for _, m := range messages {
		s.delete(m)
	}
	return messages
}

// Await returns and deletes the first message to an address whose subject holds some text.
func (s *Server) Await(address, subject string) (found Message) {
	s.t.Helper()
	fixture.Await(s.t, fmt.Sprintf("mail to %s about %q", address, subject), func() bool {
		return slices.ContainsFunc(s.list(), func(m Message) bool {
			found = m
			return m.To[0].Address == address && strings.Contains(m.Subject, subject)
		})
	})
	s.delete(found)
	return found
}

func (s *Server) list() []Message {
	s.t.Helper()
	var page struct {
		Messages []Message `json:"messages"`
	}
	fixture.Check(s.t, s.get("/api/v1/messages?limit=1000", &page))
	for i, m := range page.Messages {
		fixture.Check(s.t, s.get("/api/v1/message/"+url.PathEscape(m.ID), &page.Messages[i]))
	}
	slices.Reverse(page.Messages)
	return page.Messages
}

func (s *Server) delete(m Message) {
	s.t.Helper()
	body := strings.NewReader(fmt.Sprintf(`{"IDs":[%q]}`, m.ID))
	request, _ := http.NewRequest(http.MethodDelete, "http://"+s.api+"/api/v1/messages", body) // the URL is valid
	response, err := http.DefaultClient.Do(request)
	fixture.Check(s.t, err)
	response.Body.Close()
}

func (s *Server) get(path string, into any) error {
	response, err := http.Get("http://" + s.api + path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return json.UnmarshalRead(response.Body, into)
}
