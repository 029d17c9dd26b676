package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"
)

// refreshMargin is how long before its expiry a token is replaced.
const refreshMargin = 30 * time.Second

// LoginRequiredError is the error of a request that the server rejected because it needs a login.
type LoginRequiredError struct {
	// Reauthenticate is true if the stored login has expired or lacks a scope.
	Reauthenticate bool
}

// Reason returns the predicate of a sentence whose subject is the server.
func (e *LoginRequiredError) Reason() string {
	if e.Reauthenticate {
		return "requires OAuth reauthentication"
	}
	return "is not logged in"
}

func (e *LoginRequiredError) Error() string { return "Auth required: the server " + e.Reason() }

// RoundTrip sends a request with the stored token. After a 401 response it refreshes the token and retries once.
func (c Credentials) RoundTrip(request *http.Request) (*http.Response, error) {
	token, err := c.getAccessToken(request.Context(), "")
	if err != nil {
		return nil, err
	}
	for retried := false; ; retried = true {
		response, err := sendWithToken(request, token)
		if err != nil || !isLoginChallenge(response) {
			return response, err
		}
		_ = response.Body.Close() // only its headers matter
		if request.Method == http.MethodPost {
			c.store.challenges.Store(c.key, response.Header)
		}
		rejectedToken := token
		if rejectedToken != "" && !retried && response.StatusCode == http.StatusUnauthorized {
			token, err = c.getAccessToken(request.Context(), rejectedToken)
			if err != nil {
				return nil, err
			}
		}
		if token == rejectedToken {
			return nil, &LoginRequiredError{Reauthenticate: rejectedToken != ""}
		}
	}
}

func sendWithToken(request *http.Request, token string) (_ *http.Response, err error) {
	request = request.Clone(request.Context())
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	if request.GetBody != nil {
		request.Body, err = request.GetBody()
		if err != nil {
			return nil, err
		}
	}
	return http.DefaultTransport.RoundTrip(request)
}

func isLoginChallenge(response *http.Response) bool {
	if response.StatusCode != http.StatusForbidden {
		return response.StatusCode == http.StatusUnauthorized
	}
	challenges, _ := oauthex.ParseWWWAuthenticate(response.Header.Values("WWW-Authenticate")) // a malformed header yields no challenge
	return slices.ContainsFunc(challenges, func(c oauthex.Challenge) bool { return c.Params["error"] == "insufficient_scope" })
}

// getAccessToken returns the access token, or "" without a login. It refreshes a token that is about to expire or equals
// rejectedToken.
func (c Credentials) getAccessToken(ctx context.Context, rejectedToken string) (string, error) {
	stored, err := c.read()
	if stored == nil {
		return "", err
	}
	initialToken := stored.AccessToken
	isExpiring := stored.ExpiresAtMs != 0 && time.Until(time.UnixMilli(stored.ExpiresAtMs)) < refreshMargin
	if stored.RefreshToken == "" || !isExpiring && initialToken != rejectedToken {
		return initialToken, nil
	}
	err = c.store.runLocked(ctx, func() (err error) {
		stored, err = c.read()
		if stored == nil || stored.AccessToken != initialToken {
			return err // another goroutine or process has changed the entry
		}
		// A refresh token may be single-use, so the refresh is never cancelled.
		if err := stored.refresh(context.WithoutCancel(ctx)); err != nil {
			return err
		}
		return c.write(stored)
	})
	switch {
	case stored == nil:
		return "", err
	case err != nil && initialToken != rejectedToken && time.Now().UnixMilli() < stored.ExpiresAtMs:
		return stored.AccessToken, nil // the token has not expired yet
	}
	return stored.AccessToken, err
}

func (e *entry) refresh(ctx context.Context) error {
	client := newIssuer(ctx, e.ServerURL, cmp.Or(e.Resource, e.ServerURL)).newClient()
	if e.TokenURL == "" {
		metadata, err := auth.GetAuthServerMetadata(ctx, e.Issuer, client)
		if e.Issuer == "" || err == nil && metadata == nil {
			return &LoginRequiredError{Reauthenticate: true}
		}
		if err != nil {
			return fmt.Errorf("cannot refresh the token: %w", err)
		}
		e.TokenURL = metadata.TokenEndpoint
	}
	config := oauth2.Config{ClientID: e.ClientID, ClientSecret: e.ClientSecret, Endpoint: oauth2.Endpoint{TokenURL: e.TokenURL}}
	if e.ClientSecret == "" {
		config.Endpoint.AuthStyle = oauth2.AuthStyleInParams
	}
	token, err := config.TokenSource(context.WithValue(ctx, oauth2.HTTPClient, client), &oauth2.Token{RefreshToken: e.RefreshToken}).Token()
	if rejection, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		if status := rejection.Response.StatusCode; status < http.StatusInternalServerError && status != http.StatusTooManyRequests {
			return &LoginRequiredError{Reauthenticate: true}
		}
		return fmt.Errorf("cannot refresh the token: the issuer responded with %s", rejection.Response.Status)
	}
	if err != nil {
		return fmt.Errorf("cannot refresh the token: %w", err)
	}
	e.setToken(token)
	return nil
}

func (e *entry) setToken(token *oauth2.Token) {
	e.AccessToken, e.RefreshToken, e.ExpiresAtMs = token.AccessToken, token.RefreshToken, 0
	if !token.Expiry.IsZero() {
		e.ExpiresAtMs = token.Expiry.UnixMilli()
	}
}
