package approval

import (
	"context"

	"spindle/sdk/protocol"
)

// ExternalTool describes a call of a tool that runs outside the sandbox: an MCP server's or a plugin's.
type ExternalTool struct {
	Kind        string // "MCP" or "plugin"
	Server      string
	Name        string
	Description string
	Message     string
	Arguments   protocol.Raw

	// SaveApproval stores a permanent approval. It is nil if an approval cannot outlast the session.
	SaveApproval func(ctx context.Context)
}

// elicitationMeta makes clients render an elicitation as an approval request.
type elicitationMeta struct {
	Kind        string             `json:"codex_approval_kind"`
	Persist     []string           `json:"persist"`
	Name        string             `json:"tool_name"`
	Description string             `json:"tool_description"`
	Params      protocol.Raw       `json:"tool_params"`
	Display     []displayParameter `json:"tool_params_display"`
}

type displayParameter struct {
	Name        string       `json:"name"`
	Value       protocol.Raw `json:"value"`
	DisplayName string       `json:"display_name"`
}

// PromptForExternalTool requests the approval of tool as an MCP elicitation.
func (u User) PromptForExternalTool(ctx context.Context, tool ExternalTool) (Decision, error) {
	meta := elicitationMeta{
		Kind: "mcp_tool_call", Persist: []string{"session"}, Name: tool.Name, Description: tool.Description, Params: tool.Arguments,
	}
	_ = protocol.Members(tool.Arguments, func(name []byte, value protocol.Raw) bool { // the dispatcher has validated the object
		meta.Display = append(meta.Display, displayParameter{Name: string(name), Value: value, DisplayName: string(name)})
		return true
	})
	if tool.SaveApproval != nil {
		meta.Persist = append(meta.Persist, "always")
	}
	var params protocol.McpServerElicitationRequestParams = &protocol.McpServerElicitationRequestParamsForm{
		ThreadID: u.events.ThreadID(), TurnID: new(u.events.TurnID()), ServerName: tool.Server, Meta: protocol.MustMarshal(meta),
		Message: tool.Message, RequestedSchema: protocol.Raw(`{"type":"object","properties":{}}`),
	}
	response, err := u.RequestApproval(ctx, protocol.McpServerElicitationRequest, params)
	if err != nil || response.Action != protocol.McpServerElicitationActionAccept {
		return Decline, err
	}
	persist := protocol.Text(protocol.Member(response.Meta, "persist"))
	if persist == "always" && tool.SaveApproval != nil {
		tool.SaveApproval(ctx)
	}
	if persist == "always" || persist == "session" {
		return AcceptForSession, nil
	}
	return Accept, nil
}
