package server

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/chapd/chapd/coordinator/notary"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/durable"
	"github.com/chapd/chapd/internal/textfile"
	"github.com/chapd/chapd/log/jwk"
	"github.com/chapd/chapd/log/proof"
)

// Settings are the flags of chapd serve.
type Settings struct {
	Listen          string        `default:"127.0.0.1:8080" placeholder:"ADDRESS" help:"Where to listen."`
	DatabaseURL     string        `placeholder:"URL" help:"The PostgreSQL to use. Without it, chapd runs a private one in the data folder."`
	DatabaseTimeout time.Duration `default:"5s" placeholder:"5s" help:"How long a call waits for a database that is down. The other limits on waiting for it are multiples of this."`
	Shards          int           `placeholder:"N" help:"Spread workspaces over this many PostgreSQL schemas, which Citus distributes over its workers. It is fixed at the first start (default: 1)."`
	DataDir         string        `placeholder:"DIR" help:"Holds the signing key, each workspace's last head and checkpoint, the admin token and the private PostgreSQL (default: ~/.local/share/chapd)."`
	DiskReserve     uint32        `default:"256" placeholder:"256" help:"With fewer MiB than this free in the data folder, refuse new work, and keep taking decisions and revocations."`
	PublicURL       string        `placeholder:"URL" help:"Where others reach this server. It goes into TRACE references, and the server answers to its host."`
	AllowHost       []string      `placeholder:"NAME" help:"Also answer to this host name, such as the server's within a private network. May be repeated."`
	Auth            string        `enum:"none,token" default:"token" placeholder:"none|token" help:"Whether requests need a token. With none, whoever reaches the server can read every log and speak as anyone."`
	AdminToken      string        `placeholder:"TOKEN" help:"The admin token (default: one made in the data folder)."`
	RateLimit       int           `default:"50000" placeholder:"N" help:"Requests a second that one token may make on this server; 0 for no limit."`
	DailyLimit      int64         `default:"1000" placeholder:"MB" help:"Megabytes that one agent may store in a day; 0 for no limit."`
	MetricsListen   string        `placeholder:"ADDRESS" help:"Also serve /metrics here, with no token."`
	TLSCert         string        `name:"tls-cert" placeholder:"FILE" help:"Serve HTTPS with this PEM certificate chain."`
	TLSKey          string        `name:"tls-key" placeholder:"FILE" help:"The certificate's PEM private key."`
	SigningKey      string        `placeholder:"FILE" help:"The private JWK that signs checkpoints (default: one made in the data folder)."`
	Witness         []string      `placeholder:"KEY@URL" help:"Gather cosignatures from this C2SP witness. May be repeated."`
	LogRefusals     bool          `help:"New workspaces log refused calls, as in CHAP 0.3. TRACE's own verifier cannot replay such a log."`
	Rules           int           `placeholder:"1" help:"Keep version 1 of the rules, for CHAP 0.3's conformance harness, and upgrade no workspace."`
	Retention       string        `placeholder:"P1Y" help:"How long you undertake to keep entries, as an ISO 8601 duration, for TRACE references."`
	Notices         string        `placeholder:"FILE" help:"Send email, Slack messages and webhooks as this YAML file says."`
	WebhookURL      string        `placeholder:"URL" help:"Post review events here."`
	WebhookSecret   string        `placeholder:"SECRET" help:"Sign webhooks with this secret."`

	SignInSettings

	// NoSetupLink is for a caller that makes the first workspace itself.
	NoSetupLink bool `kong:"-"`
}

var isoDuration = regexp.MustCompile(`^P(\d+W|(\d+Y)?(\d+M)?(\d+D)?(T(\d+H)?(\d+M)?(\d+S)?)?)$`)

var hostName = regexp.MustCompile(`^[\w.-]+$`)

// check finds mistakes before anything is started or written.
func (s *Settings) check() error {
	switch {
	case s.Retention != "" &&
		(!isoDuration.MatchString(s.Retention) || s.Retention == "P" || strings.HasSuffix(s.Retention, "T")):
		return fmt.Errorf("--retention %q is not an ISO 8601 duration in whole numbers, such as P1Y or P90D",
			s.Retention)
	case (s.TLSCert == "") != (s.TLSKey == ""):
		return errors.New("--tls-cert and --tls-key go together")
	case (s.WebhookURL == "") != (s.WebhookSecret == ""):
		return errors.New("--webhook-url and --webhook-secret go together")
	case s.WebhookURL != "" && !isHTTP(s.WebhookURL):
		return errors.New("--webhook-url must be an http:// or https:// URL")
	case s.PublicURL != "" && (!isHTTP(s.PublicURL) || strings.ContainsAny(s.PublicURL, "?#@ ")):
		return errors.New("--public-url must be an http:// or https:// URL, with no user, query or fragment")
	case slices.ContainsFunc(s.AllowHost, func(name string) bool { return !hostName.MatchString(name) }):
		return errors.New("--allow-host takes a host's name alone, such as chapd: no scheme, port or *")
	case s.Auth == "none" && s.AdminToken != "":
		return errors.New("--admin-token has no effect with --auth none: leave one of them out")
	case !fitsHeader(s.AdminToken):
		return errors.New("--admin-token must fit in an HTTP header: no line break, and no space at either end")
	case s.Rules < 0 || s.Rules > rules.Version:
		return fmt.Errorf("--rules %d is not a version of the rules: leave it out for version %d",
			s.Rules, rules.Version)
	case s.Shards < 0 || s.Shards > store.MaxShards:
		return fmt.Errorf("--shards must be from 1 to %d", store.MaxShards)
	case s.DatabaseTimeout < 0:
		return errors.New("--database-timeout must not be negative")
	case s.DailyLimit < 0:
		return errors.New("--daily-limit must not be negative")
	case s.RateLimit < 0:
		return errors.New("--rate-limit must not be negative")
	}
	return nil
}

func fitsHeader(token string) bool {
	return strings.TrimSpace(token) == token && !strings.ContainsFunc(token, unicode.IsControl)
}

func isHTTP(address string) bool {
	parsed, err := url.Parse(address)
	return err == nil && (parsed.Scheme == "http" || parsed.Scheme == "https") && parsed.Hostname() != ""
}

// DefaultDataDir returns the data folder of a server that is given none.
func DefaultDataDir() (string, error) {
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("give --data-dir, since there is no home folder: %w", err)
	}
	return filepath.Join(cmp.Or(os.Getenv("XDG_DATA_HOME"), filepath.Join(home, ".local", "share")), "chapd"), nil
}

func (s *Settings) makeDataDir() (err error) {
	if s.DataDir == "" {
		if s.DataDir, err = DefaultDataDir(); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(s.DataDir, 0o700); err != nil {
		return fmt.Errorf("%w; choose another folder with --data-dir", err)
	}
	return nil
}

// localURL is where this machine reaches the listener.
func (s *Settings) localURL(address *net.TCPAddr) string {
	if address.IP.IsUnspecified() {
		address = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: address.Port}
	}
	if s.TLSCert != "" {
		return "https://" + address.String()
	}
	return "http://" + address.String()
}

// publicURL is where others reach the listener, with no final slash.
func (s *Settings) publicURL(address *net.TCPAddr) string {
	if s.PublicURL == "" && address.IP.IsUnspecified() {
		slog.Warn("no --public-url: TRACE references will name " + s.localURL(address) +
			", and requests to any host name but localhost are refused")
	}
	return strings.TrimRight(cmp.Or(s.PublicURL, s.localURL(address)), "/")
}

func (s *Settings) signer() (*proof.Signer, error) {
	file := s.SigningKey
	if file == "" {
		file = filepath.Join(s.DataDir, "signing-key.jwk")
		if err := jwk.Generate().WriteNew(file); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
	key, err := jwk.ReadPrivate(file)
	if err != nil {
		return nil, fmt.Errorf("the signing key: %w", err)
	}
	return proof.NewSigner(key.Key), nil
}

// adminToken returns "" if tokens are off.
func (s *Settings) adminToken(address *net.TCPAddr) (string, error) {
	if s.Auth == "none" {
		slog.Warn("tokens are off: anyone who reaches this server can read every log and speak as anyone")
		return "", nil
	}
	if !address.IP.IsLoopback() && s.TLSCert == "" && !strings.HasPrefix(s.PublicURL, "https://") {
		slog.Warn("tokens will cross the network in the clear: give --tls-cert and --tls-key, or put TLS in front")
	}
	token, err := s.AdminToken, error(nil)
	if token == "" {
		token, err = keptAdminToken(filepath.Join(s.DataDir, "admin-token"))
	}
	if err == nil && len(token) < 16 {
		slog.Warn("an admin token of under 16 characters is easy to guess: give none, and one is made")
	}
	return token, err
}

// keptAdminToken reads the token in a file, which it makes if there is none.
func keptAdminToken(file string) (string, error) {
	if err := durable.WriteNew(file, []byte("chapd_admin_"+rand.Text()+rand.Text()+"\n")); err != nil &&
		!errors.Is(err, fs.ErrExist) {
		return "", err
	}
	slog.Info("the admin token is in " + file)
	text, err := textfile.Read(file, 4<<10)
	token := strings.TrimSpace(string(text))
	if err == nil && (token == "" || !fitsHeader(token)) {
		err = fmt.Errorf("%s must hold one line, the admin token: remove it to have a new one made", file)
	}
	return token, err
}

func (s *Settings) witnesses() (witnesses []notary.Witness, _ error) {
	for _, given := range s.Witness {
		text, address, _ := strings.Cut(given, "@http")
		key, err := proof.ParseWitness(text)
		if address = "http" + address; !isHTTP(address) {
			return nil, errors.New("--witness takes the witness's verifier key, then @, then its URL")
		} else if err != nil {
			return nil, fmt.Errorf("--witness: %w", err)
		}
		if slices.ContainsFunc(witnesses, func(w notary.Witness) bool { return w.Key.String() == key.String() }) {
			return nil, fmt.Errorf("--witness names %s twice: give each witness once", key.Name())
		}
		witnesses = append(witnesses, notary.Witness{Key: key, URL: strings.TrimSuffix(address, "/")})
	}
	return witnesses, nil
}
