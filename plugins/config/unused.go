package config

import (
	"slices"
	"strings"

	"spindle/plugins/config/layers"
	"spindle/plugins/config/tomldoc"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// newUnusedKeyWarnings returns one warning for each unknown key, and one for all the keys that have no effect.
func newUnusedKeyWarnings(keys []layers.UnusedKey) (warnings []protocol.ConfigWarningNotification) {
	var ineffective []string
	for _, key := range keys {
		switch key.Class {
		case layers.ClassUnknown:
			layerErr := key.Describe()
			warnings = append(warnings, newConfigWarning("Ignoring an "+layerErr.Message+".", layerErr))
		case layers.ClassHarmless:
			ineffective = append(ineffective, "`"+tomldoc.JoinPath(key.Path...)+"`")
		}
	}
	if len(ineffective) > 0 {
		slices.Sort(ineffective)
		summary := "These settings have no effect in Spindle: " + strings.Join(slices.Compact(ineffective), ", ") + "."
		warnings = append(warnings, protocol.ConfigWarningNotification{Summary: summary})
	}
	return warnings
}

// listThreadKeyWarnings returns the unused-key warnings of the project layers and the thread's overrides. Those of the other
// layers are sent when a connection opens.
func listThreadKeyWarnings(stack *layers.Stack) (warnings []string) {
	keys := slices.DeleteFunc(slices.Clone(stack.Unused), func(key layers.UnusedKey) bool {
		return key.Layer != stack.Overrides && key.Layer.Kind != services.LayerProject
	})
	for _, warning := range newUnusedKeyWarnings(keys) {
		warnings = append(warnings, warning.Summary)
	}
	return warnings
}
