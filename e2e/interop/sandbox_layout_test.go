//go:build interop

package interop

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

const dummyCredential = "dummy-credential-value"

func TestSandboxLayout_PackageManagersWorkWithCredentials(t *testing.T) {
	t.Parallel()
	userHome, work := t.TempDir(), t.TempDir()
	for path, text := range map[string]string{
		".npmrc":                  "init-license=kept\n//127.0.0.1/:_authToken=%s\n",
		".config/pip/pip.conf":    "[global]\ntimeout = 7\nindex-url = http://user:%s@127.0.0.1/simple\n",
		".cargo/config.toml":      "[alias]\nkept = \"metadata --offline --format-version 1\"\n[registry]\ntoken = \"%s\"\n",
		".cargo/credentials.toml": "[registry]\ntoken = \"%s\"\n",
		".config/go/env":          "GOPRIVATE=kept\nGOPROXY=http://user:%s@127.0.0.1\n",
		".netrc":                  "machine 127.0.0.1 login user password %s\n",
		".git-credentials":        "http://user:%s@127.0.0.1\n",
		".pypirc":                 "[pypi]\npassword = %s\n",
		".ssh/id_ed25519":         "%s\n",
	} {
		sdktest.WriteFile(t, filepath.Join(userHome, path), fmt.Sprintf(text, dummyCredential))
	}
	for path, text := range map[string]string{
		"package.json": `{"name":"a","version":"1.0.0","scripts":{"test":"echo tested"}}`,
		"Cargo.toml":   "[package]\nname = \"a\"\nversion = \"1.0.0\"\nedition = \"2021\"\n",
		"src/lib.rs":   "",
		"go.mod":       "module a\n",
		"a.go":         "package a\n",
	} {
		sdktest.WriteFile(t, filepath.Join(work, path), text)
	}
	s := sdktest.Start(t, sdktest.Options{Work: work, Env: []string{
		"HOME=" + userHome,
		"XDG_CONFIG_HOME=",
		"CARGO_HOME=",
		"GOPRIVATE=",
		"GOENV=",
		"PIP_CONFIG_FILE=" + userHome + "/.config/pip/pip.conf",
		"NPM_CONFIG_USERCONFIG=" + userHome + "/.npmrc",
		"npm_config_update_notifier=false",
		"PIP_DISABLE_PIP_VERSION_CHECK=1",
		"RUSTUP_HOME=" + cmp.Or(os.Getenv("RUSTUP_HOME"), os.Getenv("HOME")+"/.rustup"),
	}})
	for _, hasNetwork := range []bool{false, true} {
		for script, expected := range map[string]string{
			"npm config get init-license; npm install --offline --no-audit >&2; npm test >&2": "kept",
			"pip config list; pip list >&2":        "global.timeout='7'",
			"cargo kept":                           `"name":"a"`,
			"go env GOPRIVATE; go build ./...":     "kept",
			"git init -q repo; git -C repo status": "No commits yet",
		} {
			result := sdktest.Call(s, protocol.CommandExec, protocol.CommandExecParams{
				Command: []string{"sh", "-ec", script + "; rm -rf repo"}, DisableTimeout: true,
				SandboxPolicy: &protocol.SandboxPolicyWorkspaceWrite{NetworkAccess: hasNetwork},
			})
			assert.Equal(t, fmt.Sprintf("exit code of %q, network %t: %s", script, hasNetwork, result.Stderr), result.ExitCode, 0)
			assert.Contains(t, result.Stdout, expected)
		}
	}
}

func TestSandboxLayout_RemoteEnvironment(t *testing.T) {
	cache, err := os.UserCacheDir() // the exec-server requires a home outside /tmp
	assert.NoError(t, err)
	userHome, err := os.MkdirTemp(cache, "spindle-remote-home-")
	assert.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(userHome)) })
	hidden := []string{".ssh/id_ed25519", ".pgpass", ".npmrc", ".codex/sessions/a", ".codex/auth.json", "private/secret"}
	for _, path := range append([]string{".codex/skills/a/SKILL.md", "private/open/a", "work/a"}, hidden...) {
		sdktest.WriteFile(t, filepath.Join(userHome, path), "_authToken="+dummyCredential)
	}
	f := &remoteThread{t: t, model: sdktest.NewModel(t), work: userHome + "/work"}
	f.Server = sdktest.Start(t, sdktest.Options{Model: f.model, Config: fmt.Sprintf(`
[permissions.dev]
extends = ":read-only"
filesystem = { "%[1]s/private" = "deny", "%[1]s/private/open" = "write" }
`, userHome)})
	sdktest.WriteFile(t, f.Home+"/rules/default.rules", `prefix_rule(pattern=["head"])`+"\n"+`prefix_rule(pattern=["touch"])`)
	t.Setenv("HOME", userHome)
	address, _ := startExecServer(t, userHome+"/.codex", "ws://127.0.0.1:0")
	sdktest.Call(f, protocol.EnvironmentAdd, protocol.EnvironmentAddParams{EnvironmentID: "remote", ExecServerURL: address})
	f.id = f.StartThread(protocol.ThreadStartParams{
		Permissions: new("dev"), Environments: []protocol.TurnEnvironmentParams{{EnvironmentID: "remote", Cwd: f.work}},
	})
	for _, path := range hidden {
		f.assertStepOutput(scripted.Run(`echo "[$(cat ../`+path+` 2>/dev/null)]"`), "[]")
	}
	f.assertStepOutput(scripted.Run("cat ../.codex/skills/a/SKILL.md"), dummyCredential)

	// The allow rules escalate these commands.
	f.assertStepOutput(scripted.Run("touch ../outside"), "code 0")
	f.assertStepOutput(scripted.Run("head ../.pgpass"), dummyCredential)
	f.assertStepOutput(scripted.Run("touch ../private/open/b"), "code 0")
	f.assertStepOutput(scripted.Run("head ../private/secret"), "head: cannot open")
}
