// Package oidctest runs npm's oidc-provider for tests.
//
// Its login page takes an address, which is also the subject, and is verified. Options follow it
// as a query: ann@example.org?sub=7&unverified&group=a&group=b&acr=mfa&age=SECONDS&uri=URI&deny.
package oidctest

import (
	"bufio"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/oauth2"

	"github.com/chapd/chapd/internal/testkit/fixture"
)

//go:embed package.json package-lock.json provider.mjs
var source embed.FS

const clientID, clientSecret = "chapd", "secret-for-tests"

// A Provider is a running OpenID provider.
type Provider struct{ Issuer string }

// Start starts a provider, and ends it with the test. The first run installs it with npm.
func Start(t testing.TB) *Provider {
	t.Helper()
	if _, err := exec.LookPath("npm"); err != nil {
		fixture.Missing(t, "Node.js and npm")
	}
	node := exec.Command("node", filepath.Join(install(t), "provider.mjs"))
	input, err := node.StdinPipe()
	fixture.Check(t, err)
	output, err := node.StdoutPipe()
	fixture.Check(t, err)
	var complaints strings.Builder
	node.Stderr = &complaints
	fixture.Check(t, node.Start())
	t.Cleanup(func() {
		input.Close()
		if err := node.Wait(); err != nil {
			t.Errorf("the provider failed: %v\n%s", err, &complaints)
		}
	})
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if issuer, ok := strings.CutPrefix(lines.Text(), "issuer "); ok {
			return &Provider{issuer}
		}
	}
	t.Fatal("the provider did not start")
	return nil
}

// install returns a folder of the user's cache that holds the source and its packages.
func install(t testing.TB) string {
	cache, err := os.UserCacheDir()
	fixture.Check(t, err)
	digest := sha256.New()
	for _, name := range []string{"package-lock.json", "provider.mjs"} {
		content, err := source.ReadFile(name)
		fixture.Check(t, err)
		digest.Write(content)
	}
	dir := filepath.Join(cache, "chapd-test", fmt.Sprintf("oidc-%.6x", digest.Sum(nil)))
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	fixture.Check(t, os.MkdirAll(filepath.Dir(dir), 0o700))
	scratch, err := os.MkdirTemp(filepath.Dir(dir), "oidc-new-")
	fixture.Check(t, err)
	defer os.RemoveAll(scratch)
	fixture.Check(t, os.CopyFS(scratch, source))
	npm := exec.Command("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund")
	npm.Dir = scratch
	if output, err := npm.CombinedOutput(); err != nil {
		t.Fatalf("npm ci: %v\n%s", err, output)
	}
	_ = os.Rename(scratch, dir) // another test may have been quicker
	return dir
}

// Flags returns those that point chapd serve at the provider.
func (p *Provider) Flags() []string {
	return []string{"--oidc-issuer", p.Issuer, "--oidc-client-id", clientID, "--oidc-client-secret", clientSecret}
}

// LogIn opens an address that leads to the provider, logs in there, and returns
// where the provider then sends the browser. It does not go there.
func (p *Provider) LogIn(t testing.TB, jar http.CookieJar, address, login string) string {
	t.Helper()
	leaving := func(next *http.Request, via []*http.Request) error {
		if !strings.HasPrefix(next.URL.String(), p.Issuer+"/") && strings.HasPrefix(via[0].URL.String(), p.Issuer+"/") {
			return http.ErrUseLastResponse
		}
		return nil
	}
	browser := &http.Client{Jar: jar, CheckRedirect: leaving}
	page, err := browser.Get(address)
	fixture.Check(t, err)
	page.Body.Close()
	if !strings.HasPrefix(page.Request.URL.Path, "/interaction/") {
		t.Fatalf("%s led to %s (%s), not to the login page", address, page.Request.URL, page.Status)
	}
	answer, err := browser.PostForm(page.Request.URL.String(), url.Values{"login": {login}})
	fixture.Check(t, err)
	answer.Body.Close()
	return answer.Header.Get("Location")
}

// IDToken logs in as chapd's client would, and returns the ID token.
func (p *Provider) IDToken(t testing.TB, login, nonce string) string {
	t.Helper()
	config := oauth2.Config{
		ClientID: clientID, ClientSecret: clientSecret, RedirectURL: "http://127.0.0.1/", Scopes: []string{"openid"},
		Endpoint: oauth2.Endpoint{AuthURL: p.Issuer + "/auth", TokenURL: p.Issuer + "/token"},
	}
	jar, err := cookiejar.New(nil)
	fixture.Check(t, err)
	verifier := oauth2.GenerateVerifier()
	address := config.AuthCodeURL("state", oauth2.S256ChallengeOption(verifier),
		oauth2.SetAuthURLParam("nonce", nonce), oauth2.SetAuthURLParam("max_age", "86400"))
	back, err := url.Parse(p.LogIn(t, jar, address, login))
	fixture.Check(t, err)
	tokens, err := config.Exchange(t.Context(), back.Query().Get("code"), oauth2.VerifierOption(verifier))
	fixture.Check(t, err)
	return fmt.Sprint(tokens.Extra("id_token"))
}
