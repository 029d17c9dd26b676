//go:build interop

package interop

import (
	"path/filepath"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

// One server installs a bundle and trusts every hook; the other must list the same extensions.
func TestSharedHome_Extensions(t *testing.T) {
	for name, binaries := range map[string][2]string{"Codex first": {getPeerBinary(t), ""}, "Spindle first": {"", getPeerBinary(t)}} {
		t.Run(name, func(t *testing.T) {
			home, work, marketplaceDir := t.TempDir(), t.TempDir(), t.TempDir()
			const hooks = `{"hooks":{"PreToolUse":[{"matcher":"Bash","hooks":[
				{"type":"command","command":"echo \"<é>\u2028\t\" ${PLUGIN_ROOT}","statusMessage":"checking"},
				{"type":"mcp_tool","server":"s","tool":"t","input":{"z":[1,true,"x"],"a":{"b":2.5}}},
				{"type":"mcp_tool","server":"s","tool":"t"}]}]}}`
			for path, content := range map[string]string{
				home + "/hooks.json":          hooks,
				home + "/skills/tea/SKILL.md": "---\ndescription: Use when: thirsty\n---\n",
				marketplaceDir + "/.agents/plugins/marketplace.json": `{"name":"shop",` +
					`"plugins":[{"name":"kit","source":"./kit","category":"Tools"}]}`,
				marketplaceDir + "/kit/.codex-plugin/plugin.json": `{"name":"kit","version":"1.0.0","interface":{"displayName":"Kit"}}`,
				marketplaceDir + "/kit/hooks/hooks.json":          hooks,
				marketplaceDir + "/kit/hooks.md":                  "It sorts differently as a path and as a name.",
				marketplaceDir + "/kit/skills/toast/SKILL.md":     "---\ndescription: Toasts\n---\n",
			} {
				sdktest.WriteFile(t, path, content)
			}
			first := sdktest.Start(
				t,
				sdktest.Options{
					Binary: binaries[0],
					Home:   home,
					Work:   work,
					Model:  sdktest.NewModel(t),
					Config: "skills.bundled.enabled = false\n",
				},
			)
			root := sdktest.Call(first, protocol.MarketplaceAdd, protocol.MarketplaceAddParams{Source: marketplaceDir}).InstalledRoot
			sdktest.Call(
				first,
				protocol.PluginInstall,
				protocol.PluginInstallParams{
					MarketplacePath: new(filepath.Join(root, ".agents/plugins/marketplace.json")),
					PluginName:      "kit",
				},
			)
			sdktest.Call(first, protocol.SkillsConfigWrite, protocol.SkillsConfigWriteParams{Name: new("tea")})
			states := map[string]map[string]string{}
			for _, hook := range listExtensions(first).Hooks {
				states[hook.GetKey()] = map[string]string{"trusted_hash": hook.GetCurrentHash()}
			}
			sdktest.Call(first, protocol.ConfigBatchWrite, protocol.ConfigBatchWriteParams{
				Edits: []protocol.ConfigEdit{
					{KeyPath: "hooks.state", MergeStrategy: protocol.MergeStrategyUpsert, Value: protocol.Raw(sdktest.JSON(t, states))},
				},
			})
			expected := listExtensions(first)
			first.Stop()
			if len(expected.Hooks) != 6 || expected.Hooks[5].GetTrustStatus() != protocol.HookTrustStatusTrusted ||
				len(expected.Skills) != 2 ||
				len(expected.Marketplaces) != 1 {
				t.Fatalf("the first server has %s", sdktest.JSON(t, expected))
			}
			second := sdktest.Start(t, sdktest.Options{Binary: binaries[1], Home: home, Work: work})
			assert.Equal(t, "extensions of the second server", listExtensions(second), expected)
		})
	}
}

type extensions struct {
	Skills       []protocol.SkillMetadata
	Hooks        []protocol.HookMetadata
	Marketplaces []protocol.PluginMarketplaceEntry
}

func listExtensions(s *sdktest.Server) extensions {
	return extensions{
		Skills:       sdktest.Call(s, protocol.SkillsList, protocol.SkillsListParams{ForceReload: true}).Data[0].Skills,
		Hooks:        sdktest.Call(s, protocol.HooksList, protocol.HooksListParams{}).Data[0].Hooks,
		Marketplaces: sdktest.Call(s, protocol.PluginList, protocol.PluginListParams{}).Marketplaces,
	}
}
