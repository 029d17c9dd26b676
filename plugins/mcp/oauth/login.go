package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"

	"spindle/internal/oauthflow"
	"spindle/internal/panics"
)

// Options configure a login. It uses the first of ClientID, MetadataURL and Register that is set and that the issuer supports.
type Options struct {
	ClientID, ClientSecret string
	MetadataURL            string
	Register               bool

	// Scopes and Resource override the values that the server advertises.
	Scopes   []string
	Resource string

	// CallbackURL is the redirect URI. If it is empty, the listener's URL is used.
	CallbackURL  string
	CallbackPort int

	// Server is the client for the MCP server. It sends the configured headers and no token.
	Server *http.Client
}

// Login is an authorization that waits for the user.
type Login struct {
	// URL is the page that the user must open.
	URL string

	credentials Credentials
	options     Options
	issuer      *issuer
	listener    *oauthflow.Listener
	state       string
	urlReady    chan struct{}
	redirects   chan oauthflow.Redirect
	result      chan error
}

// StartLogin discovers the server's issuer and registers the client. ctx limits the whole login.
// On success the caller must call [Login.Wait].
func (c Credentials) StartLogin(ctx context.Context, options Options) (_ *Login, err error) {
	l := &Login{
		credentials: c,
		options:     options,
		urlReady:    make(chan struct{}),
		redirects:   make(chan oauthflow.Redirect, 1),
		result:      make(chan error, 1),
	}
	l.issuer = newIssuer(ctx, c.url, "")
	if err := l.listen(); err != nil {
		return nil, err
	}
	go func() { l.result <- panics.Catch(func() error { return l.authorize(ctx) }) }()
	select {
	case <-l.urlReady:
		return l, nil
	case err := <-l.result:
		l.listener.Close()
		return nil, err
	}
}

// Wait returns when the tokens are stored or the login has failed. ctx must be the context passed to StartLogin.
func (l *Login) Wait(ctx context.Context) error {
	_, err := l.listener.Wait(ctx, l.state, func(redirect oauthflow.Redirect) error {
		l.redirects <- redirect
		return <-l.result
	})
	return err
}

func (l *Login) listen() (err error) {
	// Each server has its own callback path, so that one server's issuer cannot complete another server's login.
	digest := strings.TrimPrefix(l.credentials.key, l.credentials.name+"|")
	path, port := "/callback/"+digest, l.options.CallbackPort
	if l.options.CallbackURL != "" {
		callback, err := url.Parse(l.options.CallbackURL)
		if err != nil {
			return fmt.Errorf("invalid callback URL: %w", err)
		}
		path = cmp.Or(callback.Path, "/")
		if port == 0 {
			_, _ = fmt.Sscan(callback.Port(), &port) // without a port in the URL, any free port is used
		}
	}
	l.listener, err = oauthflow.Listen(port, path)
	return err
}

func (l *Login) authorize(ctx context.Context) error {
	handler, err := auth.NewAuthorizationCodeHandler(l.newHandlerConfig(ctx))
	if err != nil {
		return err
	}
	probe, err := http.NewRequestWithContext(
		ctx,
		http.MethodPost,
		l.credentials.url,
		strings.NewReader(`{"jsonrpc":"2.0","id":0,"method":"ping"}`),
	)
	if err != nil {
		return err
	}
	challenge, err := l.getChallenge(probe)
	if err != nil {
		return err
	}
	return handler.Authorize(ctx, probe, &http.Response{StatusCode: http.StatusUnauthorized, Header: challenge, Body: http.NoBody})
}

// getChallenge returns the headers of the server's last 401 or 403 response, or sends probe to obtain them.
func (l *Login) getChallenge(probe *http.Request) (http.Header, error) {
	if cached, ok := l.credentials.store.challenges.Load(l.credentials.key); ok {
		return cached.(http.Header), nil
	}
	probe.Header.Set("Content-Type", "application/json")
	probe.Header.Set("Accept", "application/json, text/event-stream")
	client := *l.options.Server
	client.Timeout = issuerTimeout
	response, err := client.Do(probe)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return nil, fmt.Errorf("cannot reach the server: %w", failure.Err) // omit the URL, which may contain a key
	}
	return response.Header, response.Body.Close()
}

func (l *Login) newHandlerConfig(ctx context.Context) *auth.AuthorizationCodeHandlerConfig {
	redirect := cmp.Or(l.options.CallbackURL, l.listener.URL())
	config := &auth.AuthorizationCodeHandlerConfig{
		RedirectURL: redirect, Client: l.issuer.newClient(), RequestRefreshToken: true, AcceptUnadvertisedIss: true,
		AuthorizationCodeFetcher: l.fetchCode, ScopeFilter: l.selectScopes,
		NewTokenSource: func(_ context.Context, client *oauth2.Config, token *oauth2.Token) (oauth2.TokenSource, error) {
			return oauth2.StaticTokenSource(token), l.saveToken(ctx, client, token)
		},
	}
	if l.options.ClientID != "" {
		config.PreregisteredClient = &oauthex.ClientCredentials{ClientID: l.options.ClientID}
		if l.options.ClientSecret != "" {
			config.PreregisteredClient.ClientSecretAuth = &oauthex.ClientSecretAuth{ClientSecret: l.options.ClientSecret}
		}
		return config
	}
	if l.options.MetadataURL != "" {
		config.ClientIDMetadataDocumentConfig = &auth.ClientIDMetadataDocumentConfig{URL: l.options.MetadataURL}
	}
	if l.options.Register {
		config.DynamicClientRegistrationConfig = &auth.DynamicClientRegistrationConfig{Metadata: &oauthex.ClientRegistrationMetadata{
			ClientName: "Spindle", RedirectURIs: []string{redirect}, TokenEndpointAuthMethod: "none",
			GrantTypes: []string{"authorization_code", "refresh_token"}, ResponseTypes: []string{"code"},
		}}
	}
	return config
}

// selectScopes adds the scopes of the stored login to the advertised ones, so that a new login loses none.
func (l *Login) selectScopes(advertised []string) []string {
	if l.options.Scopes != nil {
		return slices.Clone(l.options.Scopes)
	}
	if stored, _ := l.credentials.read(); stored != nil { // an invalid file is reported by saveToken
		return slices.Compact(slices.Sorted(slices.Values(slices.Concat(advertised, stored.Scopes))))
	}
	return advertised
}

func (l *Login) fetchCode(ctx context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
	page, err := url.Parse(args.URL)
	if err != nil {
		return nil, err
	}
	query := page.Query()
	l.issuer.resource = cmp.Or(l.options.Resource, query.Get("resource"))
	query.Set("resource", l.issuer.resource)
	if scopes := strings.Fields(query.Get("scope")); len(scopes) > 1 { // the SDK lists them in map iteration order
		query.Set("scope", strings.Join(slices.Sorted(slices.Values(scopes)), " "))
	}
	page.RawQuery = query.Encode()
	l.URL, l.state = page.String(), query.Get("state")
	close(l.urlReady)
	select {
	case redirect := <-l.redirects:
		return &auth.AuthorizationResult{Code: redirect.Code, State: redirect.State, Iss: redirect.Issuer}, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (l *Login) saveToken(ctx context.Context, client *oauth2.Config, token *oauth2.Token) error {
	c := l.credentials
	stored := &entry{
		ServerName: c.name, ServerURL: c.url, Issuer: l.issuer.name, Resource: l.issuer.resource, Scopes: client.Scopes,
		ClientID: client.ClientID, ClientSecret: client.ClientSecret, TokenURL: client.Endpoint.TokenURL,
	}
	if granted, _ := token.Extra("scope").(string); granted != "" {
		stored.Scopes = strings.Fields(granted)
	}
	stored.setToken(token)
	c.store.challenges.Delete(c.key)
	return c.store.runLocked(ctx, func() error { return c.write(stored) })
}
