package mcp

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"

	"spindle/internal/httpclient"
	"spindle/plugins/mcp/session"
	"spindle/sdk/protocol"
	"spindle/sdk/secrets"
)

// inheritedVariables are the only environment variables that a server inherits by default.
var inheritedVariables = []string{
	"HOME", "LOGNAME", "USER", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "LANG", "LC_ALL", "__CF_USER_TEXT_ENCODING",
	"SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "REQUESTS_CA_BUNDLE",
}

func (m *manager) newTransport(s *server) (session.Transport, error) {
	switch {
	case s.configErr != nil:
		return nil, s.configErr
	case s.Command != "":
		return s.newProcess(), nil
	}
	endpoint, err := s.newEndpoint()
	usesHandshake, _ := m.usesHandshake.LoadOrStore(s.URL, new(atomic.Bool))
	endpoint.UsesHandshake = usesHandshake.(*atomic.Bool)
	if !s.hasAuthorizationHeader() {
		endpoint.Transport = m.credentials.GetCredentials(s.name, s.URL)
	}
	return endpoint, err
}

func (s *server) newProcess() session.Process {
	process := session.Process{Command: s.Command, Args: s.Args, Dir: s.Cwd, Env: map[string]string{}, Secrets: secrets.InArguments(s.Args)}
	for _, name := range inheritedVariables {
		if value, ok := os.LookupEnv(name); ok {
			process.Env[name] = value
		}
	}
	setSecretVariable := func(name, value string) {
		process.Env[name] = value
		process.Secrets = append(process.Secrets, value)
	}
	for _, entry := range s.EnvVars {
		name := cmp.Or(protocol.Text(entry), protocol.Text(protocol.Member(entry, "name")))
		if value, ok := os.LookupEnv(name); ok {
			setSecretVariable(name, value)
		}
	}
	for name, value := range s.Env {
		setSecretVariable(name, value)
	}
	return process
}

// newEndpoint returns an endpoint with the configured headers and without the stored OAuth token.
func (s *server) newEndpoint() (session.Endpoint, error) {
	endpoint := session.Endpoint{URL: s.URL, Header: http.Header{}, Transport: http.DefaultTransport}
	if s.parseURL() == nil {
		return endpoint, errors.New("its url is not an http or https address")
	}
	for name, value := range s.HTTPHeaders {
		endpoint.Header.Set(name, value)
	}
	for name, variable := range s.EnvHTTPHeaders {
		if value := strings.TrimSpace(os.Getenv(variable)); value != "" {
			endpoint.Header.Set(name, value)
		}
	}
	if s.BearerTokenEnvVar != "" {
		token := strings.TrimSpace(os.Getenv(s.BearerTokenEnvVar))
		if token == "" {
			return endpoint, fmt.Errorf("the variable %s, which bearer_token_env_var names, is not set", s.BearerTokenEnvVar)
		}
		endpoint.Header.Set("Authorization", "Bearer "+token)
	}
	return endpoint, nil
}

// hasAuthorizationHeader reports whether the settings supply an Authorization header, which replaces OAuth.
func (s *server) hasAuthorizationHeader() bool {
	endpoint, _ := s.newEndpoint() // a missing token is reported when the server starts
	return s.BearerTokenEnvVar != "" || endpoint.Header.Get("Authorization") != ""
}

// parseURL returns nil unless the server has a valid HTTP or HTTPS url.
func (s *server) parseURL() *url.URL { return httpclient.ParseURL(s.URL) }
