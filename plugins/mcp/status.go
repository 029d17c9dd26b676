package mcp

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"spindle/internal/panics"
	"spindle/sdk"
	"spindle/sdk/paging"
	"spindle/sdk/protocol"
)

func (m *manager) listStatus(
	ctx context.Context,
	_ *sdk.Call,
	params protocol.ListMcpServerStatusParams,
) (response protocol.ListMcpServerStatusResponse, err error) {
	if params.EnvironmentID != nil && (params.ServerName == nil || params.ThreadID == nil) {
		return response, protocol.InvalidRequest(protocol.KindInvalidParams, "environmentId requires serverName and threadId")
	}
	if err := checkLocalEnvironment(params.EnvironmentID); err != nil {
		return response, err
	}
	requestedAt := time.Now()
	v, release, err := m.acquireView(ctx, params.ThreadID)
	if err != nil {
		return response, err
	}
	defer release()
	servers := slices.DeleteFunc(
		slices.Clone(v.servers),
		func(s *server) bool { return params.ServerName != nil && s.name != *params.ServerName },
	)
	servers, response.NextCursor, err = paging.Page(servers, params.Cursor, params.Limit, "MCP servers")
	if err != nil {
		return response, err
	}
	withResources := protocol.Deref(params.Detail) != protocol.McpServerStatusDetailToolsAndAuthOnly
	response.Data = make([]protocol.McpServerStatus, len(servers))
	failures := make([]error, len(servers))
	var group sync.WaitGroup
	for i, s := range servers {
		describe := func() {
			status, b := &response.Data[i], v.bindings[s.name]
			*status = m.describeServer(s)
			if b != nil && params.ThreadID == nil { // without a thread there is no reload, so each request retries a failed server
				b.getSharedInstance(func(instance *serverInstance) bool {
					return instance.hasFailed() && instance.startedAt.Before(requestedAt)
				})
			}
			if b != nil {
				b.fillStatus(ctx, status, withResources)
			}
			if params.ThreadID == nil {
				status.RuntimeStatus = nil
			}
		}
		group.Go(func() { failures[i] = panics.Run(describe) })
	}
	group.Wait()
	return response, cmp.Or(ctx.Err(), errors.Join(failures...))
}

// describeServer returns the part of the status that is known without starting the server.
func (m *manager) describeServer(s *server) protocol.McpServerStatus {
	status := protocol.McpServerStatus{
		Name: s.name, PluginID: protocol.NullIfZero(s.bundleID),
		AuthStatus: protocol.McpAuthStatusUnsupported, RuntimeStatus: new(protocol.McpServerConnectionStatusDisabled),
	}
	address := s.parseURL()
	if address == nil {
		return status
	}
	// Omit the URL's userinfo and query, which may contain a key.
	origin := address.Scheme + "://" + address.Host
	status.HTTPOrigin, status.HTTPURL = &origin, new(origin+address.EscapedPath())
	if s.hasAuthorizationHeader() {
		status.AuthStatus = protocol.McpAuthStatusBearerToken
	} else if m.credentials.GetCredentials(s.name, s.URL).IsStored() {
		status.AuthStatus = protocol.McpAuthStatusOAuth
	}
	return status
}

// fillStatus waits for the server's startup and adds its tools and resources to status.
func (b *binding) fillStatus(ctx context.Context, status *protocol.McpServerStatus, withResources bool) {
	instance := b.getInstance()
	if err := awaitClosed(ctx, instance.done); err != nil {
		return
	}
	status.RuntimeStatus = new(protocol.McpServerConnectionStatusConnected)
	if instance.err != nil || instance == b.getDedicatedInstance() && !instance.isLive() {
		status.RuntimeStatus = new(protocol.McpServerConnectionStatusFailed)
	}
	if getErrorKind(instance.err, "") == kindLoginRequired || b.loginError.Load() != nil {
		status.RuntimeStatus, status.AuthStatus = new(
			protocol.McpServerConnectionStatusAuthenticationRequired,
		), protocol.McpAuthStatusNotLoggedIn
	}
	if instance.err != nil {
		status.ToolsError = new(instance.err.Error())
		return
	}
	tools := instance.getTools()
	status.ServerInfo, status.ServerCapabilities, status.ToolListMeta = instance.session.Info, instance.session.Capabilities, tools.Meta
	status.Tools = map[string]protocol.Tool{}
	for _, tool := range tools.List {
		if b.getServer().allowsTool(tool.Name) {
			status.Tools[tool.Name] = tool
		}
	}
	if withResources && instance.session.HasCapability("resources") {
		b.describeResources(ctx, status)
	}
}

// describeResources omits a list whose request fails, because the status has no field for that error.
func (b *binding) describeResources(ctx context.Context, status *protocol.McpServerStatus) {
	ctx, cancel := context.WithTimeout(ctx, b.getServer().getStartupTimeout())
	defer cancel()
	s, err := b.connect(ctx) // not the shared instance, whose session another thread may take
	if err == nil {
		status.Resources, err = s.Resources(ctx)
		status.ResourceTemplates, _ = s.ResourceTemplates(ctx) // many servers do not implement the method
	}
	if err != nil {
		b.thread.manager.plugin.Log().
			Warn("cannot list an MCP server's resources", "server", status.Name, "kind", getErrorKind(err, kindCallFailed))
	}
}
