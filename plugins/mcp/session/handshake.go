package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"spindle/internal/version"
	"spindle/sdk/protocol"
)

const (
	// statelessVersion has no initialize handshake: every request carries the version and the client's capabilities.
	statelessVersion = "2026-07-28"

	methodDiscover   = "server/discover"
	methodInitialize = "initialize"

	// probeTimeout limits the wait for an older HTTP server that ignores server/discover.
	// A newer server that exceeds it is probed again after it has rejected initialize.
	probeTimeout = 2 * time.Second
)

// handshakeVersions are the supported versions that use initialize, preferred first.
var handshakeVersions = []string{"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"}

type clientCapabilities struct {
	Elicitation protocol.Raw `json:"elicitation"`
	Extensions  protocol.Raw `json:"extensions,omitempty"`
}

// serverDescription has the members that the results of initialize and server/discover share.
type serverDescription struct {
	Capabilities protocol.Raw            `json:"capabilities"`
	ServerInfo   *protocol.McpServerInfo `json:"serverInfo"`
	Instructions protocol.Raw            `json:"instructions"`
}

func newClientInfo() mcp.Implementation {
	return mcp.Implementation{Name: "spindle", Title: "Spindle", Version: version.Number}
}

// negotiateVersion tries server/discover and initialize until one succeeds.
//
// A stdio server gets initialize first, because many older ones exit or hang on any other first message.
// An HTTP server gets server/discover first, unless an earlier session has found that it uses initialize.
func (s *Session) negotiateVersion(ctx context.Context) error {
	capabilities := clientCapabilities{protocol.Raw(`{"form":{},"url":{}}`), s.options.Extensions}
	if s.options.IsHandshakeOnly {
		return s.initialize(ctx, capabilities)
	}
	var discoverErr error
	if s.remote != nil && !s.remote.endpoint.UsesHandshake.Load() {
		discoverErr = s.discoverServer(ctx, capabilities, probeTimeout)
		if discoverErr == nil || s.Err() != nil || ctx.Err() != nil {
			return discoverErr
		}
	}
	err := s.initialize(ctx, capabilities)
	if s.remote != nil {
		s.remote.endpoint.UsesHandshake.Store(err == nil)
	}
	if err == nil || s.Err() != nil || ctx.Err() != nil {
		return err
	}
	if discoverErr == nil || errors.Is(discoverErr, ErrTimeout) {
		discoverErr = s.discoverServer(ctx, capabilities, 0)
	}
	if discoverErr == nil || discoverErr.Error() == err.Error() {
		return discoverErr
	}
	return fmt.Errorf("%s: %w; %s: %w", methodInitialize, err, methodDiscover, discoverErr)
}

func (s *Session) discoverServer(ctx context.Context, capabilities clientCapabilities, timeout time.Duration) error {
	meta := map[string]protocol.Raw{
		mcp.MetaKeyProtocolVersion:    protocol.MustMarshal(statelessVersion),
		mcp.MetaKeyClientInfo:         protocol.MustMarshal(newClientInfo()),
		mcp.MetaKeyClientCapabilities: protocol.MustMarshal(capabilities),
	}
	var result struct {
		serverDescription
		SupportedVersions []string `json:"supportedVersions"`
		Meta              struct {
			ServerInfo *protocol.McpServerInfo `json:"io.modelcontextprotocol/serverInfo"`
		} `json:"_meta"`
	}
	request := Request{Method: methodDiscover, Meta: meta, Timeout: timeout}
	err := s.Call(ctx, request, &result)
	if suggestsStatelessVersion(err) {
		err = s.Call(ctx, request, &result)
	}
	if err != nil {
		return err
	}
	if !slices.Contains(result.SupportedVersions, statelessVersion) {
		return fmt.Errorf("the server's protocol versions %q do not include %s", result.SupportedVersions, statelessVersion)
	}
	if result.Meta.ServerInfo != nil {
		result.ServerInfo = result.Meta.ServerInfo
	}
	s.setDescription(result.serverDescription)
	s.statelessMeta.Store(&meta)
	return nil
}

// suggestsStatelessVersion reports whether err is a version error that offers statelessVersion, after which MCP requires a retry.
func suggestsStatelessVersion(err error) bool {
	var data mcp.UnsupportedProtocolVersionData
	rejection, ok := errors.AsType[*protocol.Error](err)
	return ok && rejection.Code == mcp.CodeUnsupportedProtocolVersion && protocol.Unmarshal(rejection.Data, &data) == nil &&
		slices.Contains(data.Supported, statelessVersion)
}

func (s *Session) initialize(ctx context.Context, capabilities clientCapabilities) error {
	params := struct {
		ProtocolVersion string             `json:"protocolVersion"`
		Capabilities    clientCapabilities `json:"capabilities"`
		ClientInfo      mcp.Implementation `json:"clientInfo"`
	}{handshakeVersions[0], capabilities, newClientInfo()}
	var result struct {
		serverDescription
		ProtocolVersion string `json:"protocolVersion"`
	}
	if err := s.Call(ctx, Request{Method: methodInitialize, Params: params}, &result); err != nil {
		return err
	}
	if !slices.Contains(handshakeVersions, result.ProtocolVersion) {
		return fmt.Errorf("the server uses protocol version %q; the supported versions are %q", result.ProtocolVersion, handshakeVersions)
	}
	s.setDescription(result.serverDescription)
	if s.remote != nil {
		s.remote.version.Store(&result.ProtocolVersion)
	}
	return s.write(ctx, &jsonrpc.Request{Method: "notifications/initialized"})
}

func (s *Session) setDescription(description serverDescription) {
	s.Info = description.ServerInfo
	s.Capabilities = description.Capabilities
	s.Instructions = protocol.Text(description.Instructions)
}

func (s *Session) isStateless() bool { return s.statelessMeta.Load() != nil }

// isStatelessHTTP reports whether the session uses statelessVersion on streamable HTTP.
func (s *Session) isStatelessHTTP() bool { return s.remote != nil && s.isStateless() }
