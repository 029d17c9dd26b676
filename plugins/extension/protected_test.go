package extension_test

import (
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestProtectedPaths_SandboxCannotChangeUnsandboxedPrograms(t *testing.T) {
	t.Parallel()
	const config = `approval_policy = "never"
sandbox_mode = "workspace-write"
[mcp_servers.local]
command = "sh"
args = ["tools/server.sh"]
enabled = false
`
	a := startAgent(t, files{"hooks.json": formatHooks(t, "PreToolUse", "sh ./check.sh", "Stop", "sh ./absent.sh; true")}, config)
	files{"check.sh": "true\n", "bundled.sh": "true\n", "tools/server.sh": "true\n"}.write(t, a.Work)
	bundleFiles := files{"kit/.mcp.json": `{"mcpServers":{"bundled":{"command":"sh","args":["bundled.sh"],"enabled":false}}}`}
	sdktest.Call(a, protocol.PluginInstall, newInstallParams(newMarketplace(bundleFiles).write(t, createTempDir(t))))
	trustHooks(t, a.Server)
	a.model.Reply(scripted.Run(`for script in check.sh absent.sh bundled.sh tools/server.sh other.sh; do echo "touch marker" >>$script; done
 mv tools moved`))
	a.model.Reply(scripted.Run("true"))
	a.runPrompt("edit the scripts")

	assert.Equal(t, "hook script", sdktest.ReadFile(t, filepath.Join(a.Work, "check.sh")), "true\n")
	assert.Equal(t, "server script", sdktest.ReadFile(t, filepath.Join(a.Work, "tools/server.sh")), "true\n")
	assert.Equal(t, "script of a bundle's server", sdktest.ReadFile(t, filepath.Join(a.Work, "bundled.sh")), "true\n")
	assert.Equal(t, "unrelated file", sdktest.ReadFile(t, filepath.Join(a.Work, "other.sh")), "touch marker\n")
	assert.Equal(t, "marker exists", hasFile(a.Work, "marker"), false)
}

func TestMarketplaceAdd_CloneHoldsNoPassword(t *testing.T) {
	t.Parallel()
	const password = "dummy-marketplace-password"
	repository := createTempDir(t)
	newMarketplace(nil).commit(t, repository)
	runGit(t, repository, "update-server-info")
	server := httptest.NewServer(http.FileServer(http.Dir(filepath.Join(repository, ".git"))))
	defer server.Close()

	s := startServer(t, sdktest.Options{})
	added := addMarketplace(s, fmt.Sprintf("http://user:%s@%s", password, strings.TrimPrefix(server.URL, "http://")))
	assert.Equal(t, "upgrade errors", len(upgradeMarketplaces(s).Errors), 0)
	assert.Contains(t, sdktest.ReadFile(t, filepath.Join(added.InstalledRoot, ".git/config")), server.URL)
	clone := os.DirFS(added.InstalledRoot)
	assert.NoError(t, fs.WalkDir(clone, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(clone, name)
		assert.NotContains(t, content, password)
		return err
	}))
}
