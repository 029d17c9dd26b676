package tool

import (
	"context"
	_ "embed" // for go:embed
	"fmt"
	"slices"
	"strings"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/model"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

// Deferred tools are reached through two ordinary functions, so that
// every wire API supports them and a search never changes the request's tool list.

const (
	// maxDeclaredBytes is the size of a group of external tools above which all of them are deferred.
	maxDeclaredBytes = 16 << 10

	// declarationOverheadBytes approximates the JSON around one tool's name, description and schema.
	declarationOverheadBytes = 80

	// maxNameListBytes limits a list of tool names in a description or an error.
	maxNameListBytes = 3 << 10
)

var (
	//go:embed tool_search.md
	toolSearchDefinition string
	//go:embed tool_call.md
	toolCallDefinition string

	toolSearch = Builtin{Name: "tool_search", Definition: toolSearchDefinition, TruncatesOutput: true}
	toolCall   = Builtin{Name: "tool_call", Definition: toolCallDefinition}
)

type toolSearchArgs struct {
	Query string `json:"query"`
}

type toolCallArgs struct {
	Name      string       `json:"name"`
	Arguments protocol.Raw `json:"arguments"`
}

// AddExternalTools is [Registry.AddTools], except that it defers tools if their declarations together exceed maxDeclaredBytes.
func (r *Registry) AddExternalTools(tools ...Tool) {
	size := 0
	for _, added := range tools {
		if spec := added.spec; !spec.IsDeferred {
			size += declarationOverheadBytes + len(spec.Namespace) + len(spec.Name) + len(spec.Description) + len(spec.Parameters)
		}
	}
	r.addTools(tools, size > maxDeclaredBytes)
}

// AddDeferredTools is [Registry.AddTools] for tools that the request does not declare. A direct call of one still runs.
func (r *Registry) AddDeferredTools(tools ...Tool) { r.addTools(tools, true) }

// AddSearchTools declares tool_search and tool_call if any tool is deferred. Call it after all other tools have been added.
func (r *Registry) AddSearchTools() {
	if len(r.deferred) == 0 {
		return
	}
	if _, isTaken := r.tools[toolCall.Name]; isTaken { // by a client's tool, which leaves no way to call a deferred one
		r.declarations = append(r.declarations, r.deferred...)
		r.deferred = nil
		return
	}
	search := toolSearch.Bind(func(_ context.Context, call *Call, args toolSearchArgs) (Result, error) {
		return NewTextResult(searchTools(r.deferred, args.Query, call.Snapshot.Config.OutputTokenLimit*history.BytesPerToken)), nil
	})
	search.spec = new(*search.spec)
	search.spec.Description += " " + formatToolNames(r.deferred)
	// This runs only for a call that unwrapCall has left unchanged.
	forward := toolCall.Bind(func(context.Context, *Call, toolCallArgs) (Result, error) {
		return nil, NewArgumentError("field `name` must be the name of a tool that tool_search has returned")
	})
	r.AddTools(search, forward)
}

// unwrapCall returns the call that item stands for if it is a valid call of tool_call, and otherwise item.
func (r *Registry) unwrapCall(item history.Item) history.Item {
	found, ok := r.findTool(item.Namespace, item.Name)
	if !ok || found.spec != toolCall.Spec() {
		return item
	}
	var args toolCallArgs
	arguments, err := parseArguments(item, found.spec.Parameters)
	if err != nil || protocol.Unmarshal(arguments, &args) != nil || args.Name == "" || args.Name == toolCall.Name {
		return item
	}
	item.Namespace = ""
	item.Name = args.Name
	item.Arguments = args.Arguments
	if !protocol.IsNull(args.Arguments) && args.Arguments.Kind() != '"' {
		item.Arguments = protocol.MustMarshal(string(args.Arguments))
	}
	return item
}

// formatToolNames lists the names of tools. If they exceed maxNameListBytes, each namespace is reduced to its tool count.
func formatToolNames(tools []model.Tool) string {
	var names []string
	toolCounts := map[string]int{}
	for _, listed := range tools {
		names = append(names, sdk.QualifyToolName(listed.Namespace, listed.Name))
		toolCounts[listed.Namespace]++
	}
	list := strings.Join(names, ", ")
	if len(list) <= maxNameListBytes {
		return list
	}
	for i, listed := range tools {
		if listed.Namespace != "" {
			names[i] = fmt.Sprintf("%s (%d tools)", sdk.QualifyToolName(listed.Namespace, "*"), toolCounts[listed.Namespace])
		}
	}
	list = strings.Join(slices.Compact(names), ", ")
	if len(list) <= maxNameListBytes {
		return list
	}
	return list[:max(0, strings.LastIndex(list[:maxNameListBytes], ", "))] + " and more"
}
