package config_test

import (
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/sdktest"
)

func TestRestrictingKeys_InConfigFile(t *testing.T) {
	t.Parallel()
	skills := files{"home/skills/deploy/SKILL.md": skillFile}
	subAgentTools := []string{"spawn_agent", "send_input", "wait_agent", "resume_agent", "close_agent"}
	for setting, removedTexts := range map[string][]string{
		"agents.enabled = false":              subAgentTools,
		"features.collab = false":             subAgentTools,
		"skills.include_instructions = false": {"SKILL-CATALOG-ENTRY"},
	} {
		t.Run(setting, func(t *testing.T) {
			f := startAgent(t, "", skills)
			assert.Contains(t, f.runNewThread(`{}`), removedTexts...)
			configPath := f.joinPath("home/config.toml")
			sdktest.WriteFile(t, configPath, setting+"\n"+sdktest.ReadFile(t, configPath))
			assert.NotContains(t, f.runNewThread(`{}`), removedTexts...)
		})
	}
}
