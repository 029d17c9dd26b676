package mcp

import (
	"cmp"
	"context"
	_ "embed" // for go:embed

	"spindle/plugins/turn/tool"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

//go:embed list_mcp_resources.md
var listResourcesDefinition string

var listResources = tool.Builtin{Name: "list_mcp_resources", Definition: listResourcesDefinition}

type listResourcesArgs struct {
	Server string `json:"server"`
}

type serverResources struct {
	Server    string                      `json:"server"`
	Resources []protocol.Resource         `json:"resources"`
	Templates []protocol.ResourceTemplate `json:"templates"`
}

// NewListResources returns the list_mcp_resources tool.
func NewListResources(plugin *sdk.Plugin) tool.Tool {
	return listResources.Bind(func(ctx context.Context, call *tool.Call, args listResourcesArgs) (tool.Result, error) {
		params := protocol.ListMcpServerStatusParams{ThreadID: &call.Snapshot.ThreadID, ServerName: protocol.NullIfZero(args.Server)}
		return runWithResourceItem(call, cmp.Or(args.Server, "codex"), func() (any, error) { return fetchAllPages(ctx, plugin, params) })
	})
}

func fetchAllPages(ctx context.Context, plugin *sdk.Plugin, params protocol.ListMcpServerStatusParams) ([]serverResources, error) {
	var servers []serverResources
	for {
		page, err := sdk.Invoke(ctx, plugin, protocol.McpServerStatusList, params)
		for _, server := range page.Data {
			servers = append(servers, serverResources{
				Server: server.Name, Resources: server.Resources, Templates: server.ResourceTemplates,
			})
		}
		if err != nil || page.NextCursor == nil {
			return servers, err
		}
		params.Cursor = page.NextCursor
	}
}
