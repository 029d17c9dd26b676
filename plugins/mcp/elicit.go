package mcp

import (
	"cmp"
	"context"
	"slices"
	"uuid"

	"spindle/internal/httpclient"
	"spindle/internal/jsonscan"
	"spindle/plugins/mcp/session"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// origin identifies the call during which a server sent a request: a turn's call, a client's call, or neither (the zero value).
type origin struct {
	turnID     string
	unattended bool
	caller     *client
}

func (m *manager) getOrigin(call *sdk.Call) origin {
	if call.Client == nil {
		return origin{}
	}
	return origin{caller: m.getOrAddClient(*call.Client)}
}

// elicitation is the params of a server's elicitation request.
type elicitation struct {
	Meta            map[string]protocol.Raw `json:"_meta"`
	Mode            string                  `json:"mode"`
	Message         string                  `json:"message"`
	RequestedSchema protocol.Raw            `json:"requestedSchema"`
	URL             string                  `json:"url"`
	ElicitationID   string                  `json:"elicitationId"`
}

// elicitationResult is the response to an elicitation. MCP does not allow null members in it.
type elicitationResult struct {
	Action  protocol.McpServerElicitationAction `json:"action"`
	Content protocol.Raw                        `json:"content,omitzero"`
	Meta    protocol.Raw                        `json:"_meta,omitzero"`
}

func (t *thread) newRequestHandler(serverName string, requestOrigin origin) session.RequestHandler {
	return func(ctx context.Context, method string, params protocol.Raw) (protocol.Raw, error) {
		if err := t.checkClientSupport(ctx, method, requestOrigin); err != nil {
			return nil, err
		}
		var requested elicitation
		if err := protocol.Unmarshal(params, &requested); err != nil {
			return nil, protocol.InvalidParams(protocol.KindInvalidParams, "%v", jsonscan.SanitizeError(err))
		}
		request, err := requested.toClientRequest(method)
		if err != nil {
			return nil, err
		}
		request.SetThreadID(t.id)
		request.SetTurnID(protocol.NullIfZero(requestOrigin.turnID))
		request.SetServerName(serverName)
		return protocol.Marshal(requested.buildResult(t.elicit(ctx, request, requestOrigin)))
	}
}

// checkClientSupport rejects a method whose extension the receiving client has not declared.
func (t *thread) checkClientSupport(ctx context.Context, method string, requestOrigin origin) error {
	var extension string
	switch method {
	case "elicitation/create":
		return nil
	case "openai/form":
		extension = extensionForm
	case "openai/elicitation/create":
		extension = extensionElicitation
	}
	isDeclared := false
	if requestOrigin.caller != nil {
		isDeclared = requestOrigin.caller.extensions[extension] != nil
	} else if extension != "" {
		common, err := t.manager.getCommonExtensions(ctx, t.id)
		isDeclared = err == nil && protocol.Member(common, extension) != nil
	}
	if !isDeclared {
		return protocol.NewError(protocol.CodeMethodNotFound, protocol.KindNotSupported, "the client does not support %s", method)
	}
	return nil
}

func (e *elicitation) toClientRequest(method string) (_ protocol.McpServerElicitationRequestParams, err error) {
	var meta protocol.Raw
	delete(e.Meta, "progressToken")
	if len(e.Meta) > 0 {
		meta, err = protocol.Marshal(e.Meta)
		if err != nil {
			return nil, err
		}
	}
	switch {
	case e.Mode == "url" && httpclient.ParseURL(e.URL) == nil:
		return nil, protocol.InvalidParams(protocol.KindInvalidParams, "url must be an http or https address")
	case e.Mode == "url":
		return &protocol.McpServerElicitationRequestParamsURL{
			Meta:          meta,
			Message:       e.Message,
			URL:           e.URL,
			ElicitationID: cmp.Or(e.ElicitationID, uuid.NewV7().String()), // MCP 2026-07-28 has no id
		}, nil
	case e.Mode != "" && e.Mode != "form":
		return nil, protocol.InvalidParams(protocol.KindNotSupported, "the mode %q is not supported", e.Mode)
	case e.RequestedSchema.Kind() != '{':
		return nil, protocol.InvalidParams(protocol.KindInvalidParams, "requestedSchema must be an object")
	case method == "openai/form":
		return &protocol.McpServerElicitationRequestParamsOpenaiForm{
			Meta:            meta,
			Message:         e.Message,
			RequestedSchema: e.RequestedSchema,
		}, nil
	case method == "openai/elicitation/create":
		return &protocol.McpServerElicitationRequestParamsOpenaiFormVariant{
			Meta:            meta,
			Message:         e.Message,
			RequestedSchema: e.RequestedSchema,
		}, nil
	}
	return &protocol.McpServerElicitationRequestParamsForm{Meta: meta, Message: e.Message, RequestedSchema: e.RequestedSchema}, nil
}

// elicit sends the request to the client. The action is "decline" if policy forbids elicitation, and "cancel" if the request fails.
func (t *thread) elicit(
	ctx context.Context,
	request protocol.McpServerElicitationRequestParams,
	requestOrigin origin,
) (response protocol.McpServerElicitationRequestResponse) {
	p := t.manager.plugin
	if !t.canElicit(ctx, requestOrigin) {
		response.Action = protocol.McpServerElicitationActionDecline
		return response
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	isSentToSubscribers := true
	if requestOrigin.caller != nil {
		defer context.AfterFunc(requestOrigin.caller.ctx, cancel)()
		subscribers, _ := p.Subscribers(ctx, t.id) // on an error, the request goes only to the caller
		isSentToSubscribers = slices.Equal(subscribers, []uint64{requestOrigin.caller.id})
	}
	var err error
	if isSentToSubscribers {
		response, err = services.AskWaiting(
			ctx,
			p,
			t.id,
			protocol.ThreadActiveFlagWaitingOnApproval,
			protocol.McpServerElicitationRequest,
			request,
		)
	} else {
		response, err = sdk.Ask(ctx, p, sdk.ToConnection(requestOrigin.caller.id), protocol.McpServerElicitationRequest, request)
	}
	if err != nil {
		return protocol.McpServerElicitationRequestResponse{Action: protocol.McpServerElicitationActionCancel}
	}
	return response
}

func (t *thread) canElicit(ctx context.Context, requestOrigin origin) bool {
	if t.id == noThread {
		return false
	}
	if requestOrigin.turnID != "" {
		return !requestOrigin.unattended
	}
	state, err := t.manager.loadThread(ctx, t.id)
	if granular, ok := state.Settings.ApprovalPolicy.(*protocol.AskForApprovalGranular); ok {
		return granular.Granular.McpElicitations
	}
	return err == nil && state.Settings.ApprovalPolicy != protocol.AskForApprovalNever
}

// buildResult converts the client's response. For an accepted form it fills omitted fields with their defaults, as MCP requires.
func (e *elicitation) buildResult(response protocol.McpServerElicitationRequestResponse) elicitationResult {
	result := elicitationResult{Action: response.Action}
	if !protocol.IsNull(response.Meta) {
		result.Meta = response.Meta
	}
	if response.Action != protocol.McpServerElicitationActionAccept || e.Mode == "url" {
		return result
	}
	content := map[string]protocol.Raw{}
	isMalformed := !protocol.IsNull(response.Content) && protocol.Unmarshal(response.Content, &content) != nil
	if isMalformed {
		result.Content = response.Content // the server rejects content that is not an object
		return result
	}
	// The error is ignored because a form may have no properties.
	_ = protocol.Members(protocol.Member(e.RequestedSchema, "properties"), func(name []byte, field protocol.Raw) bool {
		if _, isSet := content[string(name)]; !isSet && !protocol.IsNull(protocol.Member(field, "default")) {
			content[string(name)] = protocol.Member(field, "default")
		}
		return true
	})
	result.Content, _ = protocol.Marshal(content) // cannot fail: content was decoded from JSON
	return result
}
