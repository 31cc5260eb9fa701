package notify

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/wneessen/go-mail"
)

// The ways to reach a mail server.
const (
	tlsStart    = "starttls"
	tlsImplicit = "implicit"
	tlsNone     = "none"
)

// Email is the mail server, and who gets mail through it.
type Email struct {
	Server   string `yaml:"server"`
	TLS      string `yaml:"tls"`
	CAFile   string `yaml:"ca_file"`
	Username secret `yaml:"username"`
	Password secret `yaml:"password"`
	From     string `yaml:"from"`
	// A person's address is the one in Addresses, or else the one in their URI if it is at one of Domains.
	Domains   []string          `yaml:"domains"`
	Addresses map[string]string `yaml:"addresses"`
	Route     `yaml:",inline"`

	// tlsConfig is set by check.
	tlsConfig *tls.Config
}

// plainAddress leaves out quotes, % and !, with which one address can route mail to another.
var plainAddress = regexp.MustCompile(`^[A-Za-z0-9_+'=-]+(?:\.[A-Za-z0-9_+'=-]+)*@([A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*)$`)

// address returns "" for a person who gets no mail.
func (e *Email) address(person string) string {
	if mapped, ok := e.Addresses[person]; ok {
		return mapped
	}
	match := plainAddress.FindStringSubmatch(strings.TrimPrefix(person, "human:"))
	if match == nil || !slices.Contains(e.Domains, strings.ToLower(match[1])) {
		return ""
	}
	return match[0]
}

func (e *Email) recipients(v *view, concerned []string) []string {
	d := v.describe()
	routed := peopleIn(d, e.Groups)
	return slices.DeleteFunc(peopleIn(d, concerned), func(person string) bool {
		_, isRouted := slices.BinarySearch(routed, person)
		return e.address(person) == "" || len(e.Groups) > 0 && !isRouted
	})
}

func (e *Email) send(ctx context.Context, person string, m message) error {
	msg := mail.NewMsg(mail.WithNoDefaultUserAgent())
	if err := errors.Join(msg.From(e.From), msg.To(e.address(person))); err != nil {
		return refusal{error: err, tries: 1}
	}
	msg.Subject(subject(m))
	// With the same id, a mailbox shows once what is sent twice.
	_, domain, _ := strings.Cut(msg.GetFrom()[0].Address, "@")
	msg.SetMessageIDWithValue(m.id() + "@" + domain)
	msg.SetGenHeader("Auto-Submitted", "auto-generated")
	msg.SetBodyString(mail.TypeTextPlain, mailText(m))

	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	client, err := e.client(ctx)
	if err != nil {
		return err
	}
	err = client.DialAndSendWithContext(ctx, msg)
	if msg.IsDelivered() {
		return nil
	}
	if failure, ok := errors.AsType[*mail.SendError](err); ok && failure.Reason != mail.ErrSMTPMailFrom {
		if failure.ErrorCode()/100 == 5 {
			return refusal{error: failure, tries: triesIfRejected}
		}
	}
	return err
}

// client returns a client whose connection is closed when ctx ends.
func (e *Email) client(ctx context.Context) (*mail.Client, error) {
	dial := func(dialing context.Context, network, _ string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(dialing, network, e.Server)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { conn.Close() })
		if e.TLS == tlsImplicit {
			return tls.Client(conn, e.tlsConfig), nil
		}
		return conn, nil
	}
	options := []mail.Option{
		mail.WithDialContextFunc(dial), mail.WithTLSConfig(e.tlsConfig), mail.WithTimeout(sendTimeout),
	}
	if e.TLS != tlsStart {
		options = append(options, mail.WithTLSPolicy(mail.NoTLS))
	}
	if e.Username != "" {
		options = append(options, mail.WithOpportunisticSMTPAuth(mail.SMTPAuthPlain, mail.SMTPAuthLogin),
			mail.WithUsername(string(e.Username)), mail.WithPassword(string(e.Password)))
	}
	return mail.NewClient(e.tlsConfig.ServerName, options...)
}

// plainKind has nothing that a mail client would decode in a header.
var plainKind = regexp.MustCompile(`^[\w. -]{1,60}$`)

func subject(m message) string {
	text := fmt.Sprintf("[%s] %s", m.workspace, m.title)
	if kind := m.items[0].kind; len(m.items) == 1 && plainKind.MatchString(kind) {
		return text + ": " + kind
	}
	return text
}

func mailText(m message) string {
	var b strings.Builder
	for _, it := range m.items {
		fmt.Fprintf(&b, "%s.\n\n  %s\n\n%s\n\n", it.title, strings.Join(it.details, "\n  "), it.link)
	}
	if m.unlisted > 0 {
		fmt.Fprintf(&b, "And %d more:\n\n%s\n\n", m.unlisted, m.inbox)
	}
	fmt.Fprintf(&b, "-- \nSent by chapd for the workspace %s. Choose what you get in the desk, under your account.\n",
		m.workspace)
	return b.String()
}
