package extension_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

// The expected hashes are those that Codex computes for the same hooks.
func TestHookHash_MatchesCodex(t *testing.T) {
	t.Parallel()
	const command = `"type":"command","command":"echo <é> \"a\""`
	home := files{"hooks.json": strings.ReplaceAll(`{"hooks":{
		"PreToolUse":[
			{"matcher":"Bash","hooks":[{C}, {C,"timeout":5,"statusMessage":"s"}, {C,"timeout":0},
				 {C,"async":true}, {C,"commandWindows":"w"},
				{C,"additionalContextLimit":100}, {C,"additionalContextLimit":2500},
				 {"type":"mcp_tool","server":"s","tool":"t","input":{"a":1}}]},
			{"matcher":"","hooks":[{C}]}, {"hooks":[{C}]}],
		"SessionEnd":[{"matcher":"m","hooks":[{C,"timeout":50}]}],
		"Stop":[{"matcher":"m","hooks":[{C,"additionalContextLimit":7}]}]}}`, "{C", "{"+command)}.write(t, createTempDir(t))
	hooks := listHooks(startServer(t, sdktest.Options{Home: home})).Hooks
	assert.Equal(t, "hooks", mapSlice(hooks, func(h protocol.HookMetadata) string {
		return strings.TrimPrefix(h.GetKey(), home+"/hooks.json:") + " " + h.GetCurrentHash()[:19]
	}), []string{
		"pre_tool_use:0:0 sha256:eb923c0ae473", "pre_tool_use:0:1 sha256:2ddba1cabbb3", "pre_tool_use:0:2 sha256:1a3a666d3ba5",
		"pre_tool_use:0:3 sha256:1aa18501b40b", "pre_tool_use:0:4 sha256:eb923c0ae473", "pre_tool_use:0:5 sha256:ff247cd88fdf",
		"pre_tool_use:0:6 sha256:eb923c0ae473", "pre_tool_use:0:7 sha256:18a91f190295", "pre_tool_use:1:0 sha256:6dd6eacf57af",
		"pre_tool_use:2:0 sha256:65bd467e4f5f", "session_end:0:0 sha256:b0f6a8a2d4d9", "stop:0:0 sha256:41ad97bbd363",
	})
}

func TestHookHash_IncludesBundleFiles(t *testing.T) {
	t.Parallel()
	home := files{
		"plugins/cache/mk/p/local/.codex-plugin/plugin.json": `{"name": "p"}`,
		"plugins/cache/mk/p/local/hooks/hooks.json":          `{"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "x"}]}]}}`,
		"plugins/cache/mk/p/local/__pycache__/left-out.pyc":  "",
	}.write(t, createTempDir(t))
	const definition = "sha256:6f14477468be127a92604ce05b51030268ccd6077fa7a807515589cfcfc7fd17"
	const content = "sha256:564641c1ab4807c19a34c66b12ec4e82329426ee521a5de519449e9fd9e80a2f"
	s := startServer(t, sdktest.Options{Home: home, Config: "[plugins.\"p@mk\"]\nenabled = true\n"})
	h := listHooks(s).Hooks[0]
	assert.Equal(t, "key", h.GetKey(), "p@mk:hooks/hooks.json:stop:0:0")
	assert.Equal(t, "hash", h.GetCurrentHash(), definition+"/"+content)

	writeSetting(t, s, "hooks.state", map[string]map[string]string{h.GetKey(): {"trusted_hash": definition}})
	assert.Equal(t, "with the definition alone trusted", listTrustStatuses(s)[0], protocol.HookTrustStatusModified)
	writeSetting(t, s, "hooks.state", map[string]map[string]string{h.GetKey(): {"trusted_content_hash": content}})
	assert.Equal(t, "with the files trusted too", listTrustStatuses(s)[0], protocol.HookTrustStatusTrusted)
}

func TestHooksList_Sources(t *testing.T) {
	t.Parallel()
	work := files{".codex/hooks.json": formatHooks(t, "Stop", "project")}.write(t, createTempDir(t))
	s := startServer(t, sdktest.Options{
		Home: files{"hooks.json": formatHooks(t, "Stop", "json")}.write(t, createTempDir(t)), Work: work,
		Config: "[[hooks.Stop]]\n[[hooks.Stop.hooks]]\ntype = \"command\"\ncommand = \"toml\"\n",
		Args:   []string{"-c", `hooks.Stop=[{hooks=[{type="command",command="flag"}]}]`},
	})
	listKeys := func() []string { return mapSlice(listHooks(s).Hooks, protocol.HookMetadata.GetKey) }
	json, toml := s.Home+"/hooks.json:stop:0:0", s.Home+"/config.toml:stop:0:0"
	project, flag := work+"/.codex/hooks.json:stop:0:0", "/<session-flags>/config.toml:stop:0:0"
	assert.Equal(t, "in an untrusted project", listKeys(), []string{json, toml, flag})
	assert.Contains(t, listHooks(s).Warnings[0], "loading hooks from both")

	writeSetting(t, s, "projects", map[string]map[string]string{work: {"trust_level": "trusted"}})
	assert.Equal(t, "in a trusted project", listKeys(), []string{json, toml, project, flag})

	files{
		".codex/config.toml": fmt.Sprintf("[hooks.state.%q]\ntrusted_hash = %q\n", project, listHooks(s).Hooks[2].GetCurrentHash()),
	}.write(t, work)
	assert.Equal(t, "a project that trusts its own hook", listTrustStatuses(s)[2], protocol.HookTrustStatusUntrusted)

	writeSetting(t, s, "features.hooks", false)
	assert.Equal(t, "with the feature off", listKeys(), nil, equateEmpty)
}

func TestHooksList_WarnsOfInvalidDefinitions(t *testing.T) {
	t.Parallel()
	s := startServer(t, sdktest.Options{})
	const validHook = `"Stop":[{"hooks":[{"type":"command","command":"true"}]}]`
	for _, c := range []struct {
		text, warning string
		hooks         int
	}{
		{"\ufeff{\"hooks\":\r\n{" + validHook + "}}\r\n", "", 1},
		{"{\"hooks\":\n{" + validHook + ",\n}}", "hooks.json: line 3", 0},
		{`{"hooks":[]}`, "must be a table of events", 0},
		{`{"hooks":{"PreToolUze":[],` + validHook + `}}`, `unknown hook event "PreToolUze"`, 1},
		{`{` + validHook + `}`, "has no `hooks`", 0},
		{`{"hooks":{"PreToolUse":[{"type":"command","command":"true"}],` + validHook + `}}`, "has no `hooks`", 1},
		{`{"hooks":{"PreToolUse":[{"matcher":"(","hooks":[]}],` + validHook + `}}`, `invalid matcher "("`, 1},
		{`{"hooks":{"PreToolUse":[{"hooks":[{"type":"prompt"}]}],` + validHook + `}}`, `type "prompt" are not supported`, 1},
		{`{"hooks":{"PreToolUse":[{"hooks":[{"type":"command"}]}],` + validHook + `}}`, "has no command", 1},
		{`{"hooks":{"PreToolUse":[{"hooks":[{"timeout":"5"}]}],` + validHook + `}}`, "`/0/hooks/0/timeout` has the wrong type", 1},
		{`{"hooks":{"PreModelRequest":[{"hooks":[{"type":"command","command":"true"}]}]}}`, "PreModelRequest hooks are not supported", 1},
	} {
		sdktest.WriteFile(t, filepath.Join(s.Home, "hooks.json"), c.text)
		entry := listHooks(s)
		assert.Contains(t, strings.Join(entry.Warnings, "\n"), c.warning)
		assert.Equal(t, "warns for "+c.text, len(entry.Warnings) > 0, c.warning != "")
		assert.Equal(t, "the hooks of "+c.text, len(entry.Hooks), c.hooks)
	}
}
