package turn

import (
	"slices"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/turn/model"
	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/tools/agent"
	"spindle/plugins/turn/tools/mcp"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// declareBuiltinTools returns the declarations of a request with every feature enabled, for a thread with environmentCount environments.
func declareBuiltinTools(t *testing.T, environmentCount int) []model.Tool {
	features := map[string]bool{
		"shell_tool": true, "view_image": true, "request_permissions_tool": true, "goals": true, "multi_agent": true,
		"default_mode_request_user_input": true,
	}
	config, err := turnconfig.NewConfig(services.Config{Effective: protocol.Raw("{}"), Features: features}, services.ConfigScope{}, "")
	assert.NoError(t, err)
	state := &services.ThreadState{Settings: services.Settings{Environments: make([]protocol.ThreadEnvironment, environmentCount)}}
	snapshot := &turnconfig.Snapshot{Thread: state, Settings: &state.Settings, Config: config}
	plugin := sdk.NewPlugin("turn")
	registry := tool.NewRegistry(snapshot)
	newThreadTools(plugin, nil, agent.NewTools(plugin, nil, nil), nil).NewToolset(nil).AddAgentTools(registry, snapshot)
	registry.AddTools(mcp.NewListResources(plugin), mcp.NewReadResource(plugin))
	return slices.Concat(registry.Declarations(), registry.Deferred())
}

func TestBuiltinTools_NamesAreReserved(t *testing.T) {
	declarations := declareBuiltinTools(t, 1)
	assert.Equal(t, "tool count", len(declarations), 23)
	var unreservedNames []string
	for _, declaration := range declarations {
		if !services.IsBuiltInTool(declaration.Name) {
			unreservedNames = append(unreservedNames, declaration.Name)
		}
	}
	assert.Equal(t, "names that a client may use", unreservedNames,
		[]string{"read_file", "search_files", "edit_file", "write_file", "tool_call"})
}

func TestBuiltinTools_EnvironmentParameter(t *testing.T) {
	single, multiple := declareBuiltinTools(t, 1), declareBuiltinTools(t, 2)
	var extendedNames []string
	for i, declaration := range multiple {
		const property = `"environment_id":{"type":"string","description":"Default: the first environment."},`
		before, after, found := strings.Cut(string(declaration.Parameters), property)
		assert.Equal(t, "other parameters of "+declaration.Name, before+after, string(single[i].Parameters))
		if found {
			extendedNames = append(extendedNames, declaration.Name)
		}
	}
	expected := []string{
		"exec_command", "write_stdin", "view_image", "request_permissions",
		"read_file", "search_files", "edit_file", "write_file", "apply_patch",
	}
	assert.Equal(t, "tools with environment_id", extendedNames, expected)
	assert.Equal(t, "tool count without an environment", len(declareBuiltinTools(t, 0)), len(single)-len(expected))
}
