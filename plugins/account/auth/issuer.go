package auth

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"spindle/internal/httpclient"
	"spindle/sdk/protocol"
)

const (
	requestTimeout   = 15 * time.Second
	maxResponseBytes = 1 << 20
)

// Issuer is an OAuth server, and the client that the operator has registered with it.
type Issuer struct {
	URL      string `json:"issuer"`
	ClientID string `json:"client_id"`
}

// Check returns an error unless both URL and ClientID are set.
func (i Issuer) Check() error {
	if i.URL == "" || i.ClientID == "" {
		return errors.New(
			"no OAuth client is set: give `issuer` and `client_id` under plugins.account.settings in config.yaml, " +
				"or sign in with an API key",
		)
	}
	return nil
}

// CheckTokens returns an error if another server issued tokens, so that they are never sent to this one.
func (i Issuer) CheckTokens(tokens *Tokens) error {
	identity, _ := tokens.Identity() // a token without an iss claim is accepted
	if err := i.Check(); err != nil || identity.Issuer == "" || strings.TrimRight(identity.Issuer, "/") == i.getEndpointURL("") {
		return err
	}
	return fmt.Errorf("the stored tokens come from %s, not from the issuer in config.yaml", identity.Issuer)
}

func (i Issuer) getEndpointURL(path string) string { return strings.TrimRight(i.URL, "/") + path }

// newHTTPClient returns a client that follows no redirect, because one could send a token to another server.
func newHTTPClient() *http.Client {
	return &http.Client{Timeout: requestTimeout, CheckRedirect: httpclient.FollowNoRedirects}
}

func (i Issuer) newOAuthConfig(redirectURL string) *oauth2.Config {
	return &oauth2.Config{
		ClientID:    i.ClientID,
		RedirectURL: redirectURL,
		Scopes:      []string{"openid", "profile", "email", "offline_access"},
		Endpoint: oauth2.Endpoint{
			AuthURL:   i.getEndpointURL("/oauth/authorize"),
			TokenURL:  i.getEndpointURL("/oauth/token"),
			AuthStyle: oauth2.AuthStyleInParams,
		},
	}
}

// AuthURL returns the authorization URL to open in the user's browser.
func (i Issuer) AuthURL(redirectURL, state, verifier string) string {
	return i.newOAuthConfig(redirectURL).
		AuthCodeURL(state, oauth2.S256ChallengeOption(verifier), oauth2.SetAuthURLParam("id_token_add_organizations", "true"))
}

// Exchange exchanges an authorization code for tokens.
func (i Issuer) Exchange(ctx context.Context, redirectURL, code, verifier string) (*Credentials, error) {
	token, err := i.newOAuthConfig(redirectURL).
		Exchange(context.WithValue(ctx, oauth2.HTTPClient, newHTTPClient()), code, oauth2.VerifierOption(verifier))
	if statusErr, ok := errors.AsType[*oauth2.RetrieveError](err); ok { // its message includes the whole response body
		err = &StatusError{Status: statusErr.Response.StatusCode}
	}
	if err != nil {
		return nil, fmt.Errorf("token exchange failed: %w", err)
	}
	tokens := &Tokens{Access: token.AccessToken, Refresh: token.RefreshToken}
	tokens.ID, _ = token.Extra("id_token").(string)
	identity, err := tokens.Identity()
	tokens.AccountID = protocol.NullIfZero(identity.AccountID)
	return &Credentials{Mode: protocol.AuthModeChatgpt, Tokens: tokens, LastRefresh: formatNow()}, err
}

func formatNow() string { return time.Now().UTC().Format(time.RFC3339) }

// Refresh returns a copy of c with new tokens.
func (i Issuer) Refresh(ctx context.Context, c Credentials) (*Credentials, error) {
	var refreshed Tokens
	err := i.postJSON(
		ctx,
		"/oauth/token",
		map[string]string{"client_id": i.ClientID, "grant_type": "refresh_token", "refresh_token": c.Tokens.Refresh},
		&refreshed,
	)
	if err != nil {
		return nil, err
	}
	if refreshed.Access == "" {
		return nil, errors.New("the issuer sent no access token")
	}
	tokens := *c.Tokens
	tokens.Access, tokens.ID, tokens.Refresh = refreshed.Access, cmp.Or(refreshed.ID, tokens.ID), cmp.Or(refreshed.Refresh, tokens.Refresh)
	c.Tokens, c.LastRefresh = &tokens, formatNow()
	return &c, nil
}

// Revoke invalidates the refresh token.
func (i Issuer) Revoke(ctx context.Context, tokens *Tokens) error {
	return i.postJSON(
		ctx,
		"/oauth/revoke",
		map[string]string{"client_id": i.ClientID, "token": tokens.Refresh, "token_type_hint": "refresh_token"},
		nil,
	)
}

// StatusError is an issuer's response with a status other than 2xx.
type StatusError struct{ Status int }

func (e *StatusError) Error() string {
	return "the issuer responded with status " + strconv.Itoa(e.Status)
}

// HasStatus reports whether err is a [*StatusError] with one of statuses.
func HasStatus(err error, statuses ...int) bool {
	statusErr, ok := errors.AsType[*StatusError](err)
	return ok && slices.Contains(statuses, statusErr.Status)
}

func (i Issuer) postJSON(ctx context.Context, path string, fields map[string]string, reply any) error {
	body, err := protocol.Marshal(fields)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, i.getEndpointURL(path), bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := newHTTPClient().Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return &StatusError{Status: response.StatusCode}
	}
	data, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
	if err != nil || reply == nil {
		return err
	}
	if err := protocol.Unmarshal(data, reply); err != nil {
		return errors.New("the issuer's response is not the expected JSON")
	}
	return nil
}
