package mcp

import (
	"context"
	_ "embed" // for go:embed

	"spindle/plugins/turn/tool"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

//go:embed read_mcp_resource.md
var readResourceDefinition string

var readResource = tool.Builtin{Name: "read_mcp_resource", Definition: readResourceDefinition}

type readResourceArgs struct {
	Server string `json:"server"`
	URI    string `json:"uri"`
}

// NewReadResource returns the read_mcp_resource tool.
func NewReadResource(plugin *sdk.Plugin) tool.Tool {
	return readResource.Bind(func(ctx context.Context, call *tool.Call, args readResourceArgs) (tool.Result, error) {
		return runWithResourceItem(call, args.Server, func() (any, error) {
			params := protocol.McpResourceReadParams{ThreadID: &call.Snapshot.ThreadID, Server: args.Server, URI: args.URI}
			response, err := sdk.Invoke(ctx, plugin, protocol.McpServerResourceRead, params)
			return response.Contents, err
		})
	})
}
