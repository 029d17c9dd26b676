package exec_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func newProfileScript(text string) protocol.CommandExecParams {
	params := newScriptParams(nil, text)
	params.PermissionProfile = new("dev")
	return params
}

func replaceByRename(t *testing.T, path, text string) {
	t.Helper()
	temporary := t.TempDir() + "/new"
	if !strings.HasPrefix(path, os.TempDir()) { // a rename stays on one file system
		temporary = path + ".new"
	}
	sdktest.WriteFile(t, temporary, text)
	assert.NoError(t, os.Rename(temporary, path))
}

func TestDeniedFile_ReplacedOutsideWritableRoots(t *testing.T) {
	t.Parallel()
	requireSandbox(t)
	dir, err := os.MkdirTemp("/var/tmp", "spindle-test-") // /tmp is a writable root
	assert.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	sdktest.WriteFile(t, dir+"/existing", "secret")
	sdktest.WriteFile(t, dir+"/open", "open\n")
	s := sdktest.Start(t, sdktest.Options{Config: fmt.Sprintf(`
[permissions.dev]
extends = ":workspace"
filesystem = { "%[1]s/existing" = "deny", "%[1]s/missing" = "deny", "%[1]s/absent/deep" = "deny" }
`, dir)})
	// The shell reads without a fork, so it would read the file before a new mount is in place.
	command := beginCommand(t, s.Conn, "reader", newProfileScript(fmt.Sprintf(`echo waiting; until [ -e stop ]; do
		for name in existing missing absent/deep; do read -r line <%[1]s/$name && echo "$line"; done 2>/dev/null
	done; cat %[1]s/open`, dir)))
	command.waitForOutput("waiting")
	assert.Equal(t, "entries while the command runs", listNames(t, dir), "existing open")
	for range 20 {
		for _, name := range []string{"existing", "missing", "absent/deep"} {
			replaceByRename(t, dir+"/"+name, "secret\n")
		}
	}
	sdktest.WriteFile(t, s.Work+"/stop", "")
	assert.Equal(t, "exit code", command.waitForResponse().ExitCode, 0)
	assert.Equal(t, "output", command.getOutput(), "waiting\nopen\n")
}

func TestProtectedFile_ReplacedInWorkspace(t *testing.T) {
	saves := map[string]func(t *testing.T, path, text string){
		"rename over": replaceByRename,
		"rename away": func(t *testing.T, path, text string) {
			assert.NoError(t, os.Rename(path, path+"~"))
			sdktest.WriteFile(t, path, text)
		},
		"remove": func(t *testing.T, path, text string) {
			assert.NoError(t, os.Remove(path))
			sdktest.WriteFile(t, path, text)
		},
	}
	runAsAccounts(t, []string{"root", "user"}, func(t *testing.T, m *accountFixture) {
		m.assertSucceeds(m.base, fullAccess, `cat >$CODEX_HOME/config.toml <<END
[permissions.dev]
extends = ":workspace"
filesystem.":workspace_roots" = { ".env" = "deny", "bin/check.sh" = "read" }
END`)
		for name, save := range saves {
			work := m.createWorkspace("echo old >.env; mkdir bin; echo old >bin/check.sh")
			params := newProfileScript(`until mountpoint -q .env && mountpoint -q bin/check.sh; do :; done
				cat bin/check.sh .env; echo changed >bin/check.sh; rm -f .env; mv bin moved; echo finished`)
			params.Cwd = &work
			command := startPausedCommand(t, m.Conn, name, params)
			save(t, work+"/.env", "secret\n")
			save(t, work+"/bin/check.sh", "saved\n")
			assert.Equal(t, "exit code after "+name, resumeCommand(command).ExitCode, 0)
			assert.Contains(t, command.getOutput(), "saved\n", "finished\n")
			assert.NotContains(t, command.getOutput(), "secret")
			assert.Equal(t, "files after "+name, sdktest.ReadFile(t, work+"/.env")+sdktest.ReadFile(t, work+"/bin/check.sh"),
				"secret\nsaved\n")
		}
	})
}

func TestProtectedFile_RemovedInWorkspace(t *testing.T) {
	t.Parallel()
	requireSandbox(t)
	s := sdktest.Start(t, sdktest.Options{Config: `
[permissions.dev]
extends = ":workspace"
filesystem.":workspace_roots" = { "bin/check.sh" = "read" }
`})
	sdktest.WriteFile(t, s.Work+"/bin/check.sh", "old")
	// A hard link, like a rename, fails across mounts.
	command := startPausedCommand(t, s.Conn, "linker", newProfileScript("touch a && ln a bin/a"))
	assert.Equal(t, "exit code of a link into the protected file's directory", resumeCommand(command).ExitCode, 0)

	command = startPausedCommand(t, s.Conn, "paused", newProfileScript(":"))
	assert.NoError(t, os.Remove(s.Work+"/bin/check.sh"))
	assert.Equal(t, "exit code", command.waitForResponse().ExitCode, 137)
	assert.Contains(t, command.getOutput(), "bin/check.sh was removed outside the sandbox")
}

func TestCredentials_CreatedWhileCommandRuns(t *testing.T) {
	runAsEachAccount(t, func(t *testing.T, m *accountFixture) {
		const paths = ".ssh/id .aws/credentials .config/gh/hosts.yml .docker/config.json .netrc .npmrc"
		m.assertSucceeds(m.base, fullAccess, "mkdir .config .docker; echo public >.config/other")
		// With namespaces the denial follows the creation, so the command first waits for it.
		const text = `for path in ` + paths + `; do
			for _ in $(seq 1000); do grep -qs secret $path || break; sleep 0.01; done
		done; cat ` + paths + ` .config/other 2>/dev/null`
		command := startPausedCommand(t, m.Conn, "reader", newScriptParams(readOnly, text))
		m.assertSucceeds(m.base, fullAccess, "for path in "+paths+"; do mkdir -p $(dirname $path); echo secret >$path; done")
		resumeCommand(command)
		assert.Equal(t, "output", command.getOutput(), "waiting\npublic\n")
	})
}
