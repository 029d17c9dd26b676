package layers

import (
	"maps"
	"slices"

	"spindle/plugins/config/tomldoc"
)

// Feature is a feature flag that Spindle implements.
type Feature struct {
	Name        string
	Default     bool
	Description string
}

// Features lists the implemented feature flags.
var Features = []Feature{
	{"apps", true, "List the apps that installed bundles declare."},
	{"default_mode_request_user_input", false, "Let the model ask questions outside plan mode."},
	{"goals", true, "Let a thread work towards a goal over many turns."},
	{"hooks", true, "Run trusted hooks."},
	{"instant_interrupt", true, "Stop the model's answer as soon as a turn is steered."},
	{"mcp_2026_07_28", true, "Connect to MCP servers with protocol version 2026-07-28."},
	{"multi_agent", true, "Let the model start sub-agents."},
	{"plugins", true, "Load installed bundles."},
	{"request_permissions_tool", false, "Let the model ask for a wider sandbox."},
	{"shell_tool", true, "Let the model run commands."},
	{"unified_exec_tty", true, "Let the model run commands in a pseudoterminal."},
	{"view_image", true, "Let the model look at image files."},
	{"write_stdin_approval", true, "Ask before the model sends input to a process that has more permissions than its thread."},
}

// IsFeature reports whether Spindle or Codex has a feature of this name.
func IsFeature(name string) bool { return getKeyTree().children["features"].findChild(name) != nil }

// ResolveFeatureAlias returns the current name of a feature.
func ResolveFeatureAlias(name string) string {
	if node := getKeyTree().children["features"].children[name]; node != nil && node.class == classAlias {
		return node.value
	}
	return name
}

// resolveFeatures merges, in rising precedence, the defaults, overrides, each enabled layer and the requirements.
func (s *Stack) resolveFeatures(overrides map[string]bool) map[string]bool {
	enabled := make(map[string]bool, len(Features))
	for _, feature := range Features {
		enabled[feature.Name] = feature.Default
	}
	maps.Copy(enabled, overrides)
	for _, layer := range slices.Backward(s.Layers) {
		if layer.DisabledReason == "" {
			maps.Copy(enabled, readFeatures(layer.Table))
		}
	}
	maps.Copy(enabled, readFeatures(s.Requirements.table))
	return enabled
}

// readFeatures returns one layer's [features] by current name. If a name and its alias disagree, the feature is off.
func readFeatures(table tomldoc.Table) map[string]bool {
	configured, _ := table["features"].(tomldoc.Table)
	enabled := map[string]bool{}
	for key, value := range configured {
		name := ResolveFeatureAlias(key)
		wasEnabled, isRepeated := enabled[name]
		if isEnabled, isSet := readEnabled(value); isSet {
			enabled[name] = isEnabled && (wasEnabled || !isRepeated)
		}
	}
	return enabled
}

// readEnabled returns value if it is a boolean, or its `enabled` key if it is a table.
func readEnabled(value any) (isEnabled, isSet bool) {
	if options, isTable := value.(tomldoc.Table); isTable {
		value = options["enabled"]
	}
	isEnabled, isSet = value.(bool)
	return isEnabled, isSet
}
