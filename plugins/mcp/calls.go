package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	"spindle/plugins/mcp/session"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// toolCall is a call from a turn or from a client.
type toolCall struct {
	Name      string       `json:"name"`
	Arguments protocol.Raw `json:"arguments"`

	server   string
	meta     map[string]protocol.Raw
	origin   origin
	progress func(message string) error
}

func (m *manager) callInTurn(
	ctx context.Context,
	_ *sdk.Call,
	params services.McpCallParams,
	emit func(string) error,
) (services.McpResult, error) {
	// The turn's scope may be older than the thread's; applying it would restart servers.
	if cached := m.getCachedView(params.ThreadID); cached != nil {
		params.McpThread = cached.scope
	}
	threadView, err := m.getView(ctx, params.McpThread)
	if err != nil {
		return services.McpResult{}, err
	}
	toolsBefore := threadView.getServerTools(params.Server)
	result, err := threadView.callTool(ctx, toolCall{
		server: params.Server, Name: params.Tool, Arguments: params.Arguments, progress: emit,
		origin: origin{turnID: params.TurnID, unattended: params.Unattended},
	})
	return services.McpResult{
		Result:       protocol.McpToolCallResult{Meta: result.Meta, Content: result.Content, StructuredContent: result.StructuredContent},
		IsError:      protocol.Deref(result.IsError),
		ToolsChanged: err == nil && !toolsBefore.Equal(threadView.getServerTools(params.Server)),
	}, err
}

func (m *manager) callDirectly(
	ctx context.Context,
	call *sdk.Call,
	params protocol.McpServerToolCallParams,
) (result protocol.McpServerToolCallResponse, err error) {
	if err := checkLocalEnvironment(params.EnvironmentID); err != nil {
		return result, err
	}
	directCall := toolCall{server: params.Server, Name: params.Tool, Arguments: params.Arguments, origin: m.getOrigin(call)}
	directCall.meta, err = decodeMeta(params.Meta)
	if err != nil {
		return result, err
	}
	threadView, err := m.getLoadedView(ctx, params.ThreadID)
	if err != nil {
		return result, err
	}
	return threadView.callTool(ctx, directCall)
}

func (v *view) callTool(ctx context.Context, call toolCall) (result protocol.McpServerToolCallResponse, err error) {
	b, err := v.getBinding(call.server)
	if err != nil {
		return result, err
	}
	server := b.getServer()
	if !server.allowsTool(call.Name) {
		return result, protocol.Internal(kindToolDisabled, "tool '%s' is disabled for MCP server '%s'", call.Name, server.name)
	}
	errorPrefix := fmt.Sprintf("tool call failed for `%s/%s`", server.name, call.Name)
	if protocol.IsNull(call.Arguments) {
		call.Arguments = protocol.Raw("{}")
	} else if call.Arguments.Kind() != '{' {
		return result, protocol.Internal(protocol.KindInvalidParams, "%s: MCP tool arguments must be a JSON object", errorPrefix)
	}
	meta := map[string]protocol.Raw{}
	maps.Copy(meta, call.meta)
	meta["threadId"], err = protocol.Marshal(b.thread.id)
	if err != nil {
		return result, err
	}
	request := session.Request{
		Method:  session.CallTool,
		Params:  call,
		Meta:    meta,
		Timeout: server.getToolTimeout(),
		Handler: b.thread.newRequestHandler(server.name, call.origin),
		Origin:  call.origin,
	}
	if call.progress != nil {
		request.OnNotification = func(_ string, params protocol.Raw) error { return call.progress(formatProgress(params)) }
	}
	err = b.call(ctx, request, &result)
	return result, wrapCallError(errorPrefix, err)
}

// formatProgress returns the notification's message, or "progress/total" if it has none.
func formatProgress(params protocol.Raw) string {
	count := string(protocol.Member(params, "progress"))
	if total := protocol.Member(params, "total"); !protocol.IsNull(total) {
		count += "/" + string(total)
	}
	return cmp.Or(protocol.Text(protocol.Member(params, "message")), count)
}

func (m *manager) readResource(
	ctx context.Context,
	call *sdk.Call,
	params protocol.McpResourceReadParams,
) (result protocol.McpResourceReadResponse, err error) {
	if params.OriginCallID != nil && params.ThreadID == nil {
		return result, protocol.InvalidRequest(protocol.KindInvalidParams, "originCallId requires threadId")
	}
	if err := checkLocalEnvironment(params.EnvironmentID); err != nil {
		return result, err
	}
	threadView, release, err := m.acquireView(ctx, params.ThreadID)
	if err != nil {
		return result, err
	}
	defer release()
	b, err := threadView.getBinding(params.Server)
	if err != nil {
		return result, err
	}
	target := struct {
		URI string `json:"uri"`
	}{params.URI}
	requestOrigin := m.getOrigin(call)
	err = b.call(ctx, session.Request{
		Method: "resources/read", Params: target, Meta: params.Meta, Timeout: b.getServer().getToolTimeout(),
		Handler: b.thread.newRequestHandler(params.Server, requestOrigin), Origin: requestOrigin,
	}, &result)
	result.OriginCallID = nil // discard any value that the server sent
	return result, wrapCallError(fmt.Sprintf("resources/read failed for `%s`", params.Server), err)
}

// wrapCallError converts err to a protocol error that begins with prefix. Protocol errors and cancellations pass unchanged.
func wrapCallError(prefix string, err error) error {
	if _, ok := errors.AsType[*protocol.Error](err); ok || err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	return protocol.Internal(getErrorKind(err, kindCallFailed), "%s: %v", prefix, err)
}

func decodeMeta(raw protocol.Raw) (meta map[string]protocol.Raw, err error) {
	if protocol.IsNull(raw) {
		return nil, nil
	}
	if err := protocol.Unmarshal(raw, &meta); err != nil {
		return nil, protocol.InvalidRequest(protocol.KindInvalidParams, "_meta must be a JSON object")
	}
	return meta, nil
}

func checkLocalEnvironment(environmentID *string) error {
	if environmentID != nil && *environmentID != services.LocalEnvironmentID {
		return protocol.InvalidRequest(protocol.KindNotSupported, "MCP servers in the environment `%s` are not supported", *environmentID)
	}
	return nil
}
