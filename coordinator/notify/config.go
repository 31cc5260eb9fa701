package notify

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/mail"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/textfile"
	"github.com/chapd/chapd/log"
)

// Config is the operator's file. Nothing else decides where the server connects.
type Config struct {
	Email    *Email     `yaml:"email"`
	Slack    []*Slack   `yaml:"slack"`
	Webhooks []*Webhook `yaml:"webhooks"`
	// RemindAfter is how long a draft waits before its one reminder.
	RemindAfter time.Duration `yaml:"remind_after"`
	// DigestInterval is the least time between two messages of one workspace to one recipient.
	DigestInterval time.Duration `yaml:"digest_interval"`
}

// A Route narrows a channel to some workspaces and groups. No list means all.
type Route struct {
	Workspaces   []string `yaml:"workspaces"`
	Groups       []string `yaml:"groups"`
	IncludeDraft bool     `yaml:"include_draft"`
}

// A secret is written as it is, or as ${NAME} for an environment variable.
type secret string

var variable = regexp.MustCompile(`^\$\{(\w+)\}$`)

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *secret) UnmarshalText(text []byte) error {
	*s = secret(text)
	if match := variable.FindSubmatch(text); match != nil {
		if *s = secret(os.Getenv(string(match[1]))); *s == "" {
			return fmt.Errorf("the environment variable %s is not set", match[1])
		}
	}
	return nil
}

// LoadConfig reads and checks the operator's file, if there is one, and adds a webhook, if there is a URL.
func LoadConfig(file, webhookURL, webhookSecret string) (Config, error) {
	config := Config{RemindAfter: 4 * time.Hour, DigestInterval: time.Minute}
	if file != "" {
		if err := config.read(file); err != nil {
			return config, err
		}
	}
	if webhookURL != "" {
		webhook := &Webhook{Name: "webhook", URL: secret(webhookURL), Secret: secret(webhookSecret)}
		config.Webhooks = append(config.Webhooks, webhook)
	}
	if err := config.check(); err != nil {
		return config, fmt.Errorf("%s: %w", file, err)
	}
	return config, nil
}

// yamlDetail matches what the YAML library's errors say of values, which may be secrets, and of Go's types.
var yamlDetail = regexp.MustCompile("(?s) `.*?`| '.*?'| in type \\S+")

func (c *Config) read(file string) error {
	text, err := textfile.Read(file, 1<<20)
	if err != nil {
		return err
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(c); err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: %s", file, yamlDetail.ReplaceAllString(err.Error(), ""))
	}
	if !errors.Is(decoder.Decode(new(yaml.Node)), io.EOF) {
		return fmt.Errorf("%s must hold one YAML document", file)
	}
	var document yaml.Node
	_ = yaml.Unmarshal(text, &document) // it has just been parsed
	if line := lineOfNull(&document); line != 0 {
		return fmt.Errorf("%s: line %d: a value is missing", file, line)
	}
	if c.Email == nil && len(c.Slack)+len(c.Webhooks) == 0 {
		return fmt.Errorf("%s has no email, slack or webhooks", file)
	}
	return nil
}

// lineOfNull finds a value that was left blank, or returns 0. A blank list of groups would route everything.
func lineOfNull(node *yaml.Node) int {
	if node.Tag == "!!null" {
		return node.Line
	}
	for _, child := range node.Content {
		if line := lineOfNull(child); line != 0 {
			return line
		}
	}
	return 0
}

// check also fills in defaults.
func (c *Config) check() error {
	if c.RemindAfter <= 0 || c.DigestInterval <= 0 {
		return errors.New("remind_after and digest_interval must be longer than 0, such as 4h and 1m")
	}
	if c.Email != nil {
		if err := c.Email.check(); err != nil {
			return fmt.Errorf("email: %w", err)
		}
	}
	for i, s := range c.Slack {
		if err := cmp.Or(checkEndpoint(s.Name, s.URL), s.check()); err != nil {
			return fmt.Errorf("slack, item %d: %w", i+1, err)
		}
	}
	for i, w := range c.Webhooks {
		if err := cmp.Or(checkEndpoint(w.Name, w.URL), w.check()); err != nil {
			return fmt.Errorf("webhooks, item %d: %w", i+1, err)
		}
	}
	seen := map[string]bool{}
	for _, d := range c.destinations() {
		if seen[d.name] || seen[d.id] {
			return fmt.Errorf("%s has the name or the URL of another destination", d.name)
		}
		seen[d.name], seen[d.id] = true, true
	}
	return nil
}

var destinationName = regexp.MustCompile(`^[\w.-]{1,64}$`)

func checkEndpoint(name string, address secret) error {
	parsed, err := url.Parse(string(address))
	switch {
	case !destinationName.MatchString(name):
		return errors.New("name must be 1 to 64 of A-Z a-z 0-9 _ . -")
	case err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "":
		return errors.New("url must be an http:// or https:// URL")
	}
	return nil
}

// checkNotEmpty refuses [], which reads as none, where leaving the list out means all.
func checkNotEmpty(field string, list []string) error {
	if list != nil && len(list) == 0 {
		return fmt.Errorf("%s is empty: leave it out for all", field)
	}
	return nil
}

func checkWorkspaces(patterns []string) error {
	for _, pattern := range patterns {
		if chap.CheckWorkspaceID(strings.ReplaceAll(pattern, "*", "x")) != nil {
			return fmt.Errorf("workspaces: %.200q is not a workspace's id, in which * stands for any text", pattern)
		}
	}
	return checkNotEmpty("workspaces", patterns)
}

func (w *Webhook) check() error {
	if w.Secret == "" {
		return errors.New("secret is missing")
	}
	for _, name := range w.Events {
		if !slices.Contains(eventNames, name) {
			return fmt.Errorf("events: %.200q is not one of %s", name, strings.Join(eventNames, ", "))
		}
	}
	return cmp.Or(checkNotEmpty("events", w.Events), checkWorkspaces(w.Workspaces))
}

func (r *Route) check() error {
	for i, name := range r.Groups {
		r.Groups[i] = "group:" + strings.TrimPrefix(name, "group:")
	}
	return cmp.Or(checkNotEmpty("groups", r.Groups), checkWorkspaces(r.Workspaces))
}

func (e *Email) check() error {
	host, port, err := net.SplitHostPort(e.Server)
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil || host == "" {
		return errors.New("server must be a host and a port, such as smtp.example.org:587")
	}
	if e.TLS == "" && port == "465" {
		e.TLS = tlsImplicit
	}
	e.TLS = cmp.Or(e.TLS, tlsStart)
	_, badFrom := mail.ParseAddress(e.From)
	switch {
	case !slices.Contains([]string{tlsStart, tlsImplicit, tlsNone}, e.TLS):
		return errors.New("tls must be starttls, implicit or none")
	case (e.Username == "") != (e.Password == ""):
		return errors.New("username and password go together")
	case e.Password != "" && e.TLS == tlsNone:
		return errors.New("with tls: none the password would cross the network in the clear")
	case badFrom != nil:
		return errors.New("from must be an address, such as chapd@example.org")
	}
	e.tlsConfig = &tls.Config{ServerName: host}
	if e.CAFile != "" {
		pem, err := textfile.Read(e.CAFile, 1<<20)
		if err != nil {
			return fmt.Errorf("ca_file: %w", err)
		}
		e.tlsConfig.RootCAs = x509.NewCertPool()
		if !e.tlsConfig.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("ca_file: %s holds no PEM certificate", e.CAFile)
		}
	}
	return cmp.Or(e.checkPeople(), e.Route.check())
}

func (e *Email) checkPeople() error {
	if len(e.Domains)+len(e.Addresses) == 0 {
		return errors.New("domains is missing: list those that mail may go to, such as [example.org]")
	}
	for i, domain := range e.Domains {
		if e.Domains[i] = strings.ToLower(domain); !plainAddress.MatchString("a@" + domain) {
			return fmt.Errorf("domains: %.200q is not a domain, such as example.org", domain)
		}
	}
	for person, address := range e.Addresses {
		if !chap.IsHuman(person) {
			return fmt.Errorf("addresses: %.200q is not a person, such as human:ann", person)
		}
		if _, err := mail.ParseAddress(address); err != nil && address != "" {
			return fmt.Errorf("addresses: %.200q is not an address", address)
		}
	}
	return nil
}

// destinations gives each its key in the database. A webhook's is a hash of its URL, which may be a secret.
func (c *Config) destinations() (list []*destination) {
	add := func(d destination, queues int) {
		d.sending = make(chan struct{}, queues)
		list = append(list, &d)
	}
	if e := c.Email; e != nil {
		add(destination{id: "email", name: "email", Route: e.Route, channel: e}, mailQueues)
	}
	for _, s := range c.Slack {
		add(destination{id: "slack:" + s.Name, name: s.Name, Route: s.Route, channel: s}, slackQueues)
	}
	for _, w := range c.Webhooks {
		id := log.Digest([]byte(w.URL)).String()
		add(destination{id: id, name: w.Name, Route: Route{Workspaces: w.Workspaces}, webhook: w}, webhookQueues)
	}
	return list
}
