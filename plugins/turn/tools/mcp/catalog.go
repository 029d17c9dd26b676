// Package mcp adapts the tools of MCP servers, and has list_mcp_resources and read_mcp_resource.
package mcp

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/journal"
	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// ChangeCounter counts the changes to the tool list of any server, so that a running turn lists its tools only after one.
type ChangeCounter struct{ count atomic.Int64 }

// WatchChanges returns a counter that follows the mcp plugin's notifications. Call it before the plugin is served.
func WatchChanges(plugin *sdk.Plugin) *ChangeCounter {
	changes := &ChangeCounter{}
	sdk.Watch(plugin, services.McpToolsChanged, func(context.Context, protocol.Empty) { changes.count.Add(1) })
	return changes
}

// Listing is what a thread's servers offer to the model.
type Listing struct {
	Tools        []tool.Tool
	Instructions history.Section

	changeCount int64 // the value of the ChangeCounter before the tools were listed
}

// Catalog lists the MCP tools of one thread. It decodes the listing only when
// it has changed, which is rare. Only the active turn's loop may use it.
type Catalog struct {
	plugin  *sdk.Plugin
	changes *ChangeCounter
	encoded protocol.Raw
	decoded Listing
}

// NewCatalog returns the catalog of a thread.
func NewCatalog(plugin *sdk.Plugin, changes *ChangeCounter) *Catalog {
	return &Catalog{plugin: plugin, changes: changes}
}

func newMcpThread(snapshot *turnconfig.Snapshot) services.McpThread {
	return services.McpThread{
		ThreadID: snapshot.ThreadID, Scope: snapshot.Config.Scope, DisabledBundles: snapshot.Thread.Settings.DisabledPluginIDs,
	}
}

// LoadListing returns the listing for a turn's next request. previous is the listing of its last request, or nil for the first.
// If the mcp plugin is down, it emits a warning, and the turn continues with previous or without MCP tools.
func (c *Catalog) LoadListing(
	ctx context.Context, snapshot *turnconfig.Snapshot, events *journal.Emitter, previous *Listing,
) (*Listing, error) {
	changeCount := c.changes.count.Load()
	if previous != nil && previous.changeCount == changeCount {
		return previous, nil
	}
	listing, err := c.fetchListing(ctx, snapshot)
	switch {
	case err == nil, protocol.HasKind(err, protocol.KindPluginNotLoaded):
	case previous != nil && ctx.Err() == nil:
		events.EmitWarning("The list of MCP tools was not updated: " + err.Error())
		listing = *previous
	case protocol.HasKind(err, protocol.KindPluginUnavailable), protocol.HasKind(err, protocol.KindPluginDied):
		events.EmitWarning("This turn has no MCP tools: " + err.Error())
	default:
		return nil, err
	}
	listing.changeCount = changeCount
	return &listing, nil
}

// fetchListing returns an empty listing on an error.
func (c *Catalog) fetchListing(ctx context.Context, snapshot *turnconfig.Snapshot) (Listing, error) {
	empty := Listing{Instructions: newInstructionsSection(nil)}
	if !snapshot.Config.UsesMcp {
		return empty, nil
	}
	encoded, err := sdk.Invoke(ctx, c.plugin, protocol.Method[services.McpThread, protocol.Raw](services.McpTools), newMcpThread(snapshot))
	if err != nil {
		return empty, err
	}
	if !bytes.Equal(encoded, c.encoded) {
		var definitions []services.McpTool
		if err := protocol.Unmarshal(encoded, &definitions); err != nil {
			return empty, fmt.Errorf("cannot read the list of MCP tools: %w", err)
		}
		c.encoded = encoded
		c.decoded = Listing{Tools: c.newServerTools(definitions), Instructions: newInstructionsSection(definitions)}
	}
	return c.decoded, nil
}

// newServerTools gives each tool a name that is valid and unique within its server's namespace.
func (c *Catalog) newServerTools(definitions []services.McpTool) (tools []tool.Tool) {
	usedNames := map[[2]string]bool{}
	for _, definition := range definitions {
		namespace := getNamespace(definition)
		name := sanitizeName(definition.Name)
		for suffix := 2; usedNames[[2]string{namespace, name}]; suffix++ {
			name = fmt.Sprintf("%s_%d", sanitizeName(definition.Name), suffix)
		}
		usedNames[[2]string{namespace, name}] = true
		spec := &tool.Spec{
			Namespace: namespace, NamespaceDescription: "Tools of the MCP server " + definition.Server + ".",
			Name: name, Description: definition.Description, Parameters: definition.InputSchema,
			HookName: sdk.QualifyToolName(namespace, name),
		}
		tools = append(tools, tool.New(spec, serverTool{plugin: c.plugin, changes: c.changes, definition: definition}.runCall))
	}
	return tools
}

func getNamespace(definition services.McpTool) string {
	return "mcp__" + sanitizeName(definition.Server)
}

// sanitizeName also replaces hyphens, since stored histories refer to MCP tools by such names.
func sanitizeName(name string) string {
	return strings.ReplaceAll(sdk.SanitizeToolName(name), "-", "_")
}
