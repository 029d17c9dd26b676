//go:build interop

package interop

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

// startWithSharedHome starts Spindle and Codex on one home directory, whose only configured URL is the scripted model's.
func startWithSharedHome(t *testing.T, config string) (spindle, codex *sdktest.Server) {
	t.Helper()
	spindle = sdktest.Start(t,
		sdktest.Options{Model: sdktest.NewModel(t), Config: "features.plugins = false\nfeatures.apps = false\n" + config})
	return spindle, sdktest.Start(t, sdktest.Options{Binary: getPeerBinary(t), Home: spindle.Home, Work: spindle.Work})
}

func TestSharedHome_AlternatingConfigWrites(t *testing.T) {
	t.Parallel()
	spindle, codex := startWithSharedHome(t, "# kept above\nFuture_Key = 'é <&>' # kept inline\n\n[tui]\nanimations = false\n")
	servers := []*sdktest.Server{spindle, codex}
	readConfig := func(s *sdktest.Server) protocol.ConfigReadResponse {
		return sdktest.Call(s, protocol.ConfigRead, protocol.ConfigReadParams{IncludeLayers: true})
	}
	version := readConfig(codex).Layers[0].Version
	for i, edit := range []struct{ keyPath, value string }{
		{"review_model", `"a"`},
		{"model_providers.local.request_max_retries", `2`},
		{"mcp_servers.Db", `{"command":"x","enabled":false,"env":{"API_Key":"k"},"tool_timeout_sec":2.0}`},
		{"mcp_servers.Db.env.Other", `"line\nline \"quoted\" \u2028"`},
		{"skills.config", `[{"name":"a","enabled":false},{"name":"b","enabled":false}]`},
		{`projects."/a.b/c"`, `{"trust_level":"trusted"}`},
		{"model_providers.second", `{"name":"Second","base_url":"http://127.0.0.1:1/v1"}`},
		{"skills.config", `[{"name":"b","enabled":false}]`},
		{"sandbox_workspace_write.writable_roots", `["relative"]`},
		{"approval_policy", `{"granular":{"sandbox_approval":true,"rules":false,"mcp_elicitations":true}}`},
		{"approval_policy", `"never"`},
		{"tui.animations", `true`},
		{"mcp_servers.Db.env", `null`},
		{"review_model", `null`},
	} {
		written := sdktest.Call(servers[i%2], protocol.ConfigValueWrite, protocol.ConfigValueWriteParams{
			KeyPath: edit.keyPath, Value: protocol.Raw(edit.value), MergeStrategy: protocol.MergeStrategyReplace, ExpectedVersion: &version,
		})
		version = written.Version
		fromSpindle, fromCodex := readConfig(spindle), readConfig(codex)
		if fromSpindle.Layers[0].Version != version || fromCodex.Layers[0].Version != version {
			t.Fatalf("after %s the versions differ: %s\n%s\n%s", edit.keyPath, version, sdktest.JSON(t, fromSpindle.Layers[0]),
				sdktest.JSON(t, fromCodex.Layers[0]))
		}
		assert.Equal(t, "origins after "+edit.keyPath, fromSpindle.Origins, fromCodex.Origins)
	}
	assert.Contains(t, sdktest.ReadFile(t, filepath.Join(spindle.Home, "config.toml")),
		"# kept above\nFuture_Key = 'é <&>' # kept inline\n")
}

func TestSharedHome_AlternatingLogins(t *testing.T) {
	t.Parallel()
	spindle, codex := startWithSharedHome(t, "model_providers.local.requires_openai_auth = true\n")
	assertAPIKey := func(expected string) {
		t.Helper()
		codex = codex.Restart() // Codex reads auth.json only at startup
		for _, s := range []*sdktest.Server{spindle, codex} {
			status := sdktest.Call(s, protocol.GetAuthStatus, protocol.GetAuthStatusParams{IncludeToken: new(true)})
			assert.Equal(t, "API key", protocol.Deref(status.AuthToken), expected)
		}
	}
	for i := range 4 {
		key := fmt.Sprint("sk-", i)
		sdktest.Call([]*sdktest.Server{spindle, codex}[i%2], protocol.AccountLoginStart,
			protocol.LoginAccountParams(&protocol.LoginAccountParamsAPIKey{APIKey: key}))
		assertAPIKey(key)
		if i >= 2 { // the server that did not sign in signs out
			sdktest.Call([]*sdktest.Server{codex, spindle}[i%2], protocol.AccountLogout, protocol.Empty{})
			assertAPIKey("")
		}
	}
}

func TestConfig_RecognizesCodexFeaturesAndKeys(t *testing.T) {
	t.Parallel()
	spindle, codex := startWithSharedHome(t, "")
	var args []string
	for _, feature := range sdktest.Call(codex, protocol.ExperimentalFeatureList, protocol.ExperimentalFeatureListParams{}).Data {
		args = append(args, "--disable", feature.Name)
	}
	withoutFeatures := sdktest.Start(t, sdktest.Options{Home: spindle.Home, Args: args})
	sdktest.Await(withoutFeatures, protocol.RemoteControlStatusChangedEvent)
	assert.Contains(t, strings.Join(args, " "), "shell_tool")
	assert.NotContains(t, sdktest.JSON(t, sdktest.Notifications(withoutFeatures, protocol.ConfigWarningEvent)),
		"unknown", "Invalid configuration")

	fromSpindle := sdktest.Call(spindle, protocol.ConfigRead, protocol.ConfigReadParams{}).Config
	codexConfig := sdktest.Call(codex, protocol.ConfigRead, protocol.ConfigReadParams{}).Config
	assert.NoError(t, protocol.Members(codexConfig, func(key []byte, fromCodex protocol.Raw) bool {
		value := protocol.Member(fromSpindle, string(key))
		if value == nil || fromCodex.Kind() != '{' && string(value) != string(fromCodex) {
			t.Errorf("%s is %s in Spindle and %s in Codex", key, value, fromCodex)
		}
		return true
	}))
}
