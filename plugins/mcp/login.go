package mcp

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"
	"uuid"

	"spindle/internal/panics"
	"spindle/plugins/mcp/oauth"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

const defaultLoginTimeout = 5 * time.Minute

// loginRegistry holds at most one pending login per server name.
type loginRegistry struct{ byName sync.Map }

type pendingLogin struct {
	cancel context.CancelCauseFunc
	done   chan struct{}
}

// replaceLogin cancels the server's previous login and waits for it, because it may hold the callback port.
func (l *loginRegistry) replaceLogin(name string, next *pendingLogin) {
	previous, ok := l.byName.Swap(name, next)
	if ok {
		previous.(*pendingLogin).cancel(errors.New("a newer login has replaced it"))
		<-previous.(*pendingLogin).done
	}
}

func (m *manager) startLogin(
	ctx context.Context,
	call *sdk.Call,
	params protocol.McpServerOauthLoginParams,
) (response protocol.McpServerOauthLoginResponse, err error) {
	s, options, err := m.getLoginOptions(ctx, params)
	if err != nil {
		return response, err
	}
	timeout := defaultLoginTimeout
	if params.TimeoutSecs != nil {
		timeout = secondsToDuration(float64(max(*params.TimeoutSecs, 1)))
	}
	ctx, cancel := context.WithCancelCause(m.plugin.Context())
	pending := &pendingLogin{cancel: cancel, done: make(chan struct{})}
	m.logins.replaceLogin(s.name, pending)
	unpin := m.plugin.Pin()
	finish := func() {
		cancel(nil)
		unpin()
		m.logins.byName.CompareAndDelete(s.name, pending)
		close(pending.done)
	}
	login, err := m.credentials.GetCredentials(s.name, s.URL).StartLogin(ctx, options)
	if err != nil {
		finish()
		return response, protocol.Internal(kindLoginFailed, "failed to login to MCP server '%s': %v", s.name, err)
	}
	outcome := protocol.McpServerOauthLoginCompletedNotification{
		Name:     s.name,
		ThreadID: params.ThreadID,
		LoginID:  new(uuid.NewV7().String()),
	}
	call.After(func() {
		go func() {
			timer := time.AfterFunc(timeout, func() { cancel(errors.New("timed out waiting for the OAuth callback")) })
			defer timer.Stop()
			err := panics.Catch(func() error { return login.Wait(ctx) })
			finish()
			panics.Log(func() { m.completeLogin(s, outcome, err) })
		}()
	})
	return protocol.McpServerOauthLoginResponse{AuthorizationURL: login.URL, LoginID: outcome.LoginID}, nil
}

func (m *manager) completeLogin(s *server, outcome protocol.McpServerOauthLoginCompletedNotification, err error) {
	outcome.Success = err == nil
	if outcome.Success {
		// Restart before notifying, so that a client that then lists the servers sees this one starting.
		m.restartIfDown(time.Now(), func(other *server) bool { return other.name == s.name && other.URL == s.URL })
	} else {
		outcome.Error = new(err.Error())
	}
	sdk.Notify(m.plugin, sdk.ToAll, protocol.McpServerOauthLoginCompletedEvent, outcome)
}

func (m *manager) getLoginOptions(
	ctx context.Context,
	params protocol.McpServerOauthLoginParams,
) (_ *server, options oauth.Options, err error) {
	if err := checkLocalEnvironment(params.EnvironmentID); err != nil {
		return nil, options, err
	}
	scope, err := m.getScope(ctx, params.ThreadID)
	if err != nil {
		return nil, options, err
	}
	resolved, err := m.resolveSettings(ctx, scope, nil)
	if err != nil {
		return nil, options, err
	}
	index := slices.IndexFunc(resolved.servers, func(s *server) bool { return s.name == params.Name })
	if index < 0 {
		return nil, options, protocol.InvalidRequest(kindUnknownServer, "No MCP server named '%s' found.", params.Name)
	}
	s := resolved.servers[index]
	if s.URL == "" {
		return nil, options, protocol.InvalidRequest(
			protocol.KindNotSupported,
			"OAuth login is only supported for streamable HTTP servers.",
		)
	}
	endpoint, err := s.newEndpoint()
	registration := protocol.Deref(params.ClientRegistration)
	err = cmp.Or(s.configErr, err, s.checkLogin(resolved.CredentialsStore, registration))
	if err != nil {
		return nil, options, protocol.InvalidRequest(kindLoginFailed, "failed to login to MCP server '%s': %v", s.name, err)
	}
	options = oauth.Options{
		ClientID:     s.OAuth.ClientID,
		ClientSecret: s.OAuth.ClientSecret,
		Register:     registration != protocol.McpServerOauthClientRegistrationCimd,
		CallbackURL:  cmp.Or(s.OAuth.CallbackURL, resolved.CallbackURL),
		CallbackPort: cmp.Or(s.OAuth.CallbackPort, resolved.CallbackPort),
		Scopes:       s.Scopes,
		Resource:     s.OAuthResource,
		Server:       endpoint.NewClient(),
	}
	if registration != protocol.McpServerOauthClientRegistrationDcr {
		options.MetadataURL = s.OAuth.ClientMetadataURL
	}
	if params.Scopes != nil {
		options.Scopes = params.Scopes
	}
	return s, options, nil
}

func (s *server) checkLogin(store string, registration protocol.McpServerOauthClientRegistration) error {
	switch {
	case !slices.Contains([]string{"", "auto", "file"}, store):
		return errors.New(`tokens can be stored only in a file: set mcp_oauth_credentials_store to "file" or "auto"`)
	case s.hasAuthorizationHeader():
		return errors.New("its settings supply an Authorization header, which a login would not replace")
	case registration == protocol.McpServerOauthClientRegistrationCimd && s.OAuth.ClientMetadataURL == "":
		return errors.New("registration by a metadata document needs oauth.client_metadata_url")
	}
	return nil
}
