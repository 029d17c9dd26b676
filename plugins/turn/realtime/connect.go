package realtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/coder/websocket"

	"spindle/plugins/turn/model"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const (
	// networkTimeout limits the handshake and each write.
	networkTimeout = 15 * time.Second

	maxEventBytes = 16 << 20
)

// connect opens the socket, and returns the settings to send on it.
func (s *session) connect(thread services.ThreadState) (*sessionSettings, error) {
	resolved, err := sdk.Invoke(s.ctx, s.plugin, services.ConfigResolve, services.ConfigScope{
		Cwd: thread.Settings.Cwd, Overrides: thread.Overrides,
	})
	if err != nil {
		return nil, err
	}
	var c config
	if err := protocol.Unmarshal(resolved.Effective, &c); err != nil {
		return nil, fmt.Errorf("the realtime settings in config.toml are invalid: %w", err)
	}
	settings, err := newSettings(s.params, c, thread)
	if err != nil {
		return nil, err
	}
	access, err := sdk.Invoke(s.ctx, s.plugin, services.AccountAccess, services.AccessParams{
		Config: resolved.Effective, Provider: thread.Settings.ModelProvider, Model: thread.Settings.Model,
	})
	if err != nil && !protocol.HasKind(err, services.KindNoCredentials) {
		return nil, err
	}
	s.provider = access.Provider
	s.provider.BaseURL = cmp.Or(c.BaseURL, s.provider.BaseURL)
	header := http.Header{
		"Originator": {thread.Originator}, "Session-Id": {thread.SessionID}, "Thread-Id": {s.threadID}, "X-Session-Id": {s.id},
	}
	for name, value := range s.provider.Headers {
		header.Set(name, value)
	}
	if header.Get("Authorization") == "" || header.Get("Chatgpt-Account-Id") != "" {
		return nil, errors.New("realtime conversation requires API key auth")
	}
	endpoint, err := buildSocketURL(s.provider, cmp.Or(protocol.Deref(s.params.Model), c.Model, defaultModel))
	if err != nil {
		return nil, err
	}
	return settings, s.dial(endpoint, header)
}

// buildSocketURL accepts a base URL that has no path, ends in /v1, or is the endpoint itself.
func buildSocketURL(provider services.Provider, voiceModel string) (*url.URL, error) {
	endpoint, err := model.BuildURL(provider, "")
	if err != nil {
		return nil, err
	}
	endpoint.Path = strings.TrimSuffix(endpoint.Path, "/")
	if endpoint.Path == "" {
		endpoint.Path = "/v1"
	}
	if strings.HasSuffix(endpoint.Path, "/v1") {
		endpoint.Path += "/realtime"
	}
	query := endpoint.Query()
	query.Set("model", voiceModel)
	endpoint.RawQuery = query.Encode()
	return endpoint, nil
}

func (s *session) dial(endpoint *url.URL, header http.Header) error {
	ctx, cancel := context.WithTimeout(s.ctx, networkTimeout)
	defer cancel()
	options := &websocket.DialOptions{HTTPClient: model.HTTPClient(), HTTPHeader: header}
	socket, _, err := websocket.Dial(ctx, endpoint.String(), options) //nolint:bodyclose // the library closes it
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err // the text of urlErr includes the query
	}
	if err != nil {
		return fmt.Errorf("failed to connect realtime websocket at %s: %w", model.FormatPublicURL(endpoint), err)
	}
	socket.SetReadLimit(maxEventBytes)
	s.socket = socket
	return nil
}
