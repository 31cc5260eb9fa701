package rpc

import (
	"encoding/base64"
	"fmt"
	"log/slog"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/rpc/auth"
)

const (
	// loginLifetime is how long a person may take at the provider.
	loginLifetime = 15 * time.Minute
	maxNext       = 1000
)

// A login is a sign-in under way. Its browser keeps it in a cookie, so that any server can finish it.
type login struct {
	auth.Attempt
	// Next is the desk's page to return to.
	Next string `json:"next,omitzero"`
	// Port and Challenge are those of the terminal that is signing in, if one is.
	Port      int64  `json:"port,omitzero"`
	Challenge string `json:"challenge,omitzero"`
}

// loginCookie is named for the attempt, so that several tabs can sign in at once.
func loginCookie(state string) string { return fmt.Sprintf("chapd_login_%.8s", state) }

var pkceChallenge = regexp.MustCompile(`^[\w-]{43}$`)

func (s *Server) offersSignIn() bool { return s.config.Provider != nil && !s.auth.Open }

func (s *Server) describeSignIn(*request) (any, error) {
	offer := map[string]string{}
	if s.offersSignIn() {
		issuer, err := url.Parse(s.config.Provider.Issuer)
		if err != nil {
			return nil, err
		}
		offer["login"], offer["provider"] = s.config.PublicURL.String()+"/auth/login", issuer.Host
	}
	return offer, nil
}

func (s *Server) startLogin(r *request) (any, error) {
	q := &r.query
	l := login{Attempt: auth.NewAttempt(), Next: q.Get("next"), Challenge: q.Get("challenge")}
	l.Port = q.number("port", 0, 1024)
	q.check(l.Next == "" || strings.HasPrefix(l.Next, "#") && len(l.Next) <= maxNext,
		"next must be a page of the desk, such as #/w/shop")
	q.check(l.Port <= 65535 && (l.Port != 0) == pkceChallenge.MatchString(l.Challenge),
		"a terminal gives its loopback port and an S256 challenge")
	if q.err != nil {
		return nil, q.err
	}
	kept, err := json.Marshal(l)
	if err != nil {
		return nil, errs.New(errs.Invalid, "next and challenge must be UTF-8")
	}
	// Any program on the person's machine could listen on the port, so a terminal never signs in unseen.
	stepUp := q.Get("step_up") != "" || l.Port != 0
	address, err := s.config.Provider.LoginURL(r.Context(), l.Attempt, stepUp, q.Get("acr"))
	if err != nil {
		return s.failLogin(l, "provider"), nil //nolint:nilerr // the browser is told
	}
	s.auth.SetCookie(r.w, loginCookie(l.State), base64.RawURLEncoding.EncodeToString(kept), loginLifetime)
	return redirection(address), nil
}

func (s *Server) finishLogin(r *request) (any, error) {
	answer := r.URL.Query()
	state := answer.Get("state")
	var l login
	kept, err := base64.RawURLEncoding.DecodeString(s.auth.Cookie(r.Request, loginCookie(state)))
	if err != nil || json.Unmarshal(kept, &l) != nil || l.State != state {
		return s.failLogin(login{}, "expired"), nil //nolint:nilerr // the browser is told
	}
	s.auth.SetCookie(r.w, loginCookie(state), "", 0)
	if refusal := answer.Get("error"); refusal != "" {
		slog.Info("the provider refused a sign-in", "error", fmt.Sprintf("%.100s", refusal))
		return s.failLogin(l, "denied"), nil
	}
	id, err := s.config.Provider.Exchange(r.Context(), l.Attempt, answer.Get("code"))
	if err != nil {
		slog.Warn("a sign-in failed", "error", err)
		return s.failLogin(l, "provider"), nil
	}
	address, err := s.welcome(r, l, id)
	if err != nil {
		slog.Error("starting a session failed", "error", err)
		return s.failLogin(l, "server"), nil
	}
	return redirection(address), nil
}

// welcome gives a terminal its code, or a browser a session in place of its last. It returns where the browser goes.
func (s *Server) welcome(r *request, l login, id *chap.Identity) (string, error) {
	if l.Port != 0 {
		code, err := s.auth.NewTerminalCode(r.Context(), id, l.Challenge)
		return l.terminalURL("code", code), err
	}
	secret, err := s.auth.SignIn(r.Context(), id)
	if err != nil {
		return "", err
	}
	if err := s.auth.SignOut(r.Context(), auth.Bearer(s.auth.Cookie(r.Request, auth.SessionCookie))); err != nil {
		return "", err
	}
	s.auth.SetCookie(r.w, auth.SessionCookie, secret, s.config.Provider.SessionLifetime)
	return s.config.PublicURL.String() + "/" + l.Next, nil
}

func (l login) terminalURL(name, value string) string {
	return fmt.Sprintf("http://127.0.0.1:%d/?%s", l.Port, url.Values{name: {value}, "state": {l.Challenge}}.Encode())
}

// failLogin passes on a word of ours, and none of the provider's text.
func (s *Server) failLogin(l login, reason string) redirection {
	if l.Port != 0 {
		return redirection(l.terminalURL("error", reason))
	}
	return redirection(s.config.PublicURL.String() + "/#/?sign_in_error=" + reason)
}

func (s *Server) redeemTerminalCode(r *request) (any, error) {
	var given struct {
		Code     string `json:"code"`
		Verifier string `json:"verifier"`
	}
	if err := readJSON(r, &given, `{"code": CODE, "verifier": VERIFIER}`); err != nil {
		return nil, err
	}
	secret, err := s.auth.RedeemTerminalCode(r.Context(), given.Code, given.Verifier)
	return created{map[string]string{"token": secret}}, err
}

func (s *Server) logOut(r *request) (any, error) {
	if err := readJSON(r, &struct{}{}, "{}"); err != nil {
		return nil, err
	}
	if err := s.auth.SignOut(r.Context(), r.credential); err != nil {
		return nil, err
	}
	s.auth.SetCookie(r.w, auth.SessionCookie, "", 0)
	return struct{}{}, nil
}

func (s *Server) joinWorkspaces(r *request) (any, error) {
	var given struct {
		Workspace string       `json:"workspace"`
		Keys      *chap.KeySet `json:"jwks"`
	}
	if err := readJSON(r, &given, `{}, or {"workspace": ID, "jwks": {"keys": [JWK]}}`); err != nil {
		return nil, err
	}
	if given.Workspace != "" {
		if err := chap.CheckWorkspaceID(given.Workspace); err != nil {
			return nil, reclass(errs.Invalid, err)
		}
		if err := s.auth.JoinWithKeys(r.Context(), r.credential, given.Workspace, given.Keys); err != nil {
			return nil, err
		}
	}
	return s.joinAll(r)
}

func (s *Server) linkToken(r *request) (any, error) {
	var given struct {
		Token string `json:"token"`
	}
	if err := readJSON(r, &given, `{"token": TOKEN}`); err != nil {
		return nil, err
	}
	if err := s.auth.Link(r.Context(), r.credential, strings.TrimSpace(given.Token)); err != nil {
		return nil, err
	}
	return s.joinAll(r)
}

// joinAll brings the caller's session into every workspace that admits it, and describes it.
func (s *Server) joinAll(r *request) (any, error) {
	pending, err := s.auth.JoinAll(r.Context(), r.credential)
	if err != nil {
		return nil, err
	}
	person, err := s.auth.Check(r.Context(), r.credential)
	return struct {
		auth.Caller
		Pending []chap.Membership `json:"pending"`
	}{person, pending}, err
}
