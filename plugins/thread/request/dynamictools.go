package request

import (
	"slices"
	"strings"
	"unicode/utf8"

	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// The limits of the Responses API.
const (
	maxToolNameLength             = 128
	maxNamespaceNameLength        = 64
	maxNamespaceDescriptionLength = 1024

	reservedNamespaces = "api_tool browser computer container file_search functions image_gen multi_tool_use " +
		"python python_user_visible submodel_delegator terminal tool_search web"
)

func newInvalidToolError(format string, args ...any) error {
	return protocol.InvalidRequest("invalidDynamicTool", format, args...)
}

// CheckDynamicTools validates the names and schemas of the tools that a client defines.
func CheckDynamicTools(specs []protocol.DynamicToolSpec) error {
	names, namespaces := map[string]bool{}, map[string]bool{}
	for _, spec := range specs {
		var err error
		switch spec := spec.(type) {
		case *protocol.DynamicToolSpecFunction:
			err = checkTopLevelFunction(spec, names)
		case *protocol.DynamicToolSpecNamespace:
			err = checkNamespace(spec, namespaces)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func checkTopLevelFunction(function *protocol.DynamicToolSpecFunction, seen map[string]bool) error {
	switch err := checkFunction(function.Name, function.InputSchema, seen); {
	case err != nil:
		return err
	case services.IsBuiltInTool(function.Name):
		return newInvalidToolError("dynamic tool name is reserved: %s", function.Name)
	case function.DeferLoading:
		return newInvalidToolError("deferred dynamic tool must include a namespace: %s", function.Name)
	}
	return nil
}

func checkNamespace(namespace *protocol.DynamicToolSpecNamespace, seen map[string]bool) error {
	switch err := checkToolName("namespace", namespace.Name, maxNamespaceNameLength, seen); {
	case err != nil:
		return err
	case utf8.RuneCountInString(namespace.Description) > maxNamespaceDescriptionLength:
		return newInvalidToolError("dynamic tool namespace description must be at most %d characters", maxNamespaceDescriptionLength)
	case slices.Contains(strings.Fields(reservedNamespaces), namespace.Name):
		return newInvalidToolError("dynamic tool namespace collides with a reserved Responses API namespace: %s", namespace.Name)
	case len(namespace.Tools) == 0:
		return newInvalidToolError("dynamic tool namespace must contain at least one tool: %s", namespace.Name)
	}
	names := map[string]bool{}
	for _, tool := range namespace.Tools {
		if function, ok := tool.(*protocol.DynamicToolNamespaceToolFunction); ok {
			if err := checkFunction(function.Name, function.InputSchema, names); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkFunction(name string, schema protocol.Raw, seen map[string]bool) error {
	if err := checkToolName("name", name, maxToolNameLength, seen); err != nil {
		return err
	}
	if schema.Kind() != '{' || protocol.Text(protocol.Member(schema, "type")) == "null" {
		const format = "dynamic tool input schema is not supported for %s: it must be a JSON Schema object that allows arguments"
		return newInvalidToolError(format, name)
	}
	return nil
}

func checkToolName(label, name string, limit int, seen map[string]bool) error {
	switch trimmed := strings.TrimSpace(name); {
	case trimmed == "":
		return newInvalidToolError("dynamic tool %s must not be empty", label)
	case trimmed != name:
		return newInvalidToolError("dynamic tool %s has leading/trailing whitespace: %s", label, name)
	case !sdk.HasOnlyToolNameRunes(name):
		return newInvalidToolError("dynamic tool %s must match ^[a-zA-Z0-9_-]+$ to match Responses API: %s", label, name)
	case len(name) > limit:
		return newInvalidToolError("dynamic tool %s must be at most %d characters to match Responses API: %s", label, limit, name)
	case name == "mcp" || strings.HasPrefix(name, "mcp__"):
		return newInvalidToolError("dynamic tool %s is reserved: %s", label, name)
	case seen[name]:
		return newInvalidToolError("duplicate dynamic tool %s: %s", label, name)
	}
	seen[name] = true
	return nil
}
