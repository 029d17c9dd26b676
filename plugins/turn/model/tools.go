package model

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"spindle/plugins/turn/model/schema"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// Function is a tool as it is declared to the model. Its name includes the
// namespace, since most servers ignore or reject namespace declarations.
type Function struct {
	Name        string       `json:"name"`
	Description string       `json:"description"`
	Parameters  protocol.Raw `json:"parameters"`
}

// toolFormat has everything that the declaration of a tool depends on.
type toolFormat struct {
	wireAPI services.WireAPI
	dialect schema.Dialect
}

// limitTools omits the tools that exceed the profile's limit, with a warning. It omits
// the last ones that have a namespace first, since the agent's own tools have none.
func (r *PreparedRequest) limitTools() {
	limit := r.Target.MaxTools
	if limit == 0 || len(r.Tools) <= limit {
		return
	}
	ordered := slices.Concat(
		slices.DeleteFunc(slices.Clone(r.Tools), func(tool Tool) bool { return tool.Namespace != "" }),
		slices.DeleteFunc(slices.Clone(r.Tools), func(tool Tool) bool { return tool.Namespace == "" }),
	)
	const maxListedNames = 10
	var names []string
	for _, tool := range ordered[limit:min(len(ordered), limit+maxListedNames)] {
		names = append(names, sdk.QualifyToolName(tool.Namespace, tool.Name))
	}
	if len(ordered) > limit+maxListedNames {
		names = append(names, fmt.Sprintf("and %d more", len(ordered)-limit-maxListedNames))
	}
	r.AddWarning(fmt.Sprintf("This provider accepts %d tools and the thread has %d, so the model cannot use %s. "+
		"Choose the tools with `enabled_tools` or `disabled_tools` in [mcp_servers.NAME].", limit, len(ordered), strings.Join(names, ", ")))
	r.Tools = ordered[:limit]
}

func (t Tool) equal(other Tool) bool {
	return t.Name == other.Name && t.Namespace == other.Namespace && t.Description == other.Description &&
		t.NamespaceDescription == other.NamespaceDescription && bytes.Equal(t.Parameters, other.Parameters)
}

// toFunctions converts tools. A namespace's description is appended to that of its first tool.
func toFunctions(tools []Tool, dialect schema.Dialect) []Function {
	functions := make([]Function, len(tools))
	for i, tool := range tools {
		converted := schema.ConvertTool(tool.Parameters, dialect)
		name := joinToolName(tool.Namespace, tool.Name)
		functions[i] = Function{Name: name, Description: tool.Description, Parameters: converted.Parameters}
		if converted.Note != "" {
			functions[i].Description += "\n\n" + converted.Note
		}
		if tool.NamespaceDescription != "" && (i == 0 || tools[i-1].Namespace != tool.Namespace) {
			functions[i].Description += "\n\nAbout the " + tool.Namespace + " tools: " + tool.NamespaceDescription
		}
	}
	return functions
}

// joinToolName returns the function name under which a tool is declared.
func joinToolName(namespace, name string) string {
	return sdk.NormalizeToolName(sdk.QualifyToolName(namespace, name), sdk.MaxToolNameLength)
}
