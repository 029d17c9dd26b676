package services

import (
	"spindle/sdk"
	"spindle/sdk/protocol"
)

// Methods of the mcp plugin. Call them only if [Config].UsesMcp is true.
var (
	// McpAttach starts discovery for a thread that has just been loaded, and
	// reports each server's status to its subscribers. It does not wait.
	McpAttach = newRepeatableMethod[McpThread, protocol.Empty]("private/mcp/attach")

	// McpTools lists a thread's tools, and attaches the thread if necessary. A server that fails or is slow to start is
	// omitted, unless it is required: that is an error.
	McpTools = newRepeatableMethod[McpThread, []McpTool]("private/mcp/tools")

	// McpCall runs a tool that the turn has already approved. Its events are the
	// server's progress messages.
	McpCall = sdk.StreamMethod[McpCallParams, McpResult, string]{Name: "private/mcp/call"}

	// McpToolsChanged is sent to the plugins when the tool list of any running server has changed.
	McpToolsChanged = protocol.Notification[protocol.Empty]{Name: "private/mcp/toolsChanged"}
)

// McpThread identifies a thread and the config scope that defines its servers.
type McpThread struct {
	ThreadID        string      `json:"threadId"`
	Scope           ConfigScope `json:"scope"`
	DisabledBundles []string    `json:"disabledBundles"`
}

// McpTool is a tool of an MCP server. Name is the server's own name for it, not sanitized.
type McpTool struct {
	Server      string       `json:"server"`
	Name        string       `json:"name"`
	Description string       `json:"description"`
	InputSchema protocol.Raw `json:"inputSchema"`
	BundleID    string       `json:"bundleId,omitzero"`

	ReadOnlyHint *bool `json:"readOnlyHint"`

	// Approval is the configured mode for the tool: "auto", "prompt" or "approve".
	Approval string `json:"approval"`

	// ServerInstructions is the server's guidance for the model. Only the first tool of each server has it.
	ServerInstructions string `json:"serverInstructions,omitzero"`
}

// McpCallParams describes a tool call that a turn requests with [McpCall].
type McpCallParams struct {
	McpThread
	TurnID    string       `json:"turnId"`
	Server    string       `json:"server"`
	Tool      string       `json:"tool"`
	Arguments protocol.Raw `json:"arguments"`

	// Unattended declines the server's elicitations without prompting the user.
	Unattended bool `json:"unattended"`
}

// McpResult is a tool's result, including a failure that the tool itself reports.
type McpResult struct {
	Result  protocol.McpToolCallResult `json:"result"`
	IsError bool                       `json:"isError"`

	// ToolsChanged is true if the server's tool list changed during the call. [McpToolsChanged] may arrive after the result.
	ToolsChanged bool `json:"toolsChanged,omitzero"`
}
