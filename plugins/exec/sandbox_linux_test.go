package exec_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/services"
)

// accountFixture is a server that runs as root or as an ordinary user, optionally with kernel features disabled.
type accountFixture struct {
	*sdktest.Server
	t              *testing.T
	base           string
	hasNamespaces  bool
	workspaceCount int
}

func runAsEachAccount(t *testing.T, test func(*testing.T, *accountFixture), args ...string) {
	runAsAccounts(t, []string{"root", "user", "root, no namespaces", "user, no namespaces"}, test, args...)
}

// runAsAccounts runs test once for each account description, which the probe program interprets. args are server arguments.
func runAsAccounts(t *testing.T, accounts []string, test func(*testing.T, *accountFixture), args ...string) {
	t.Parallel()
	for _, account := range accounts {
		t.Run(account, func(t *testing.T) {
			t.Parallel()
			test(t, startAccountFixture(t, account, args...))
		})
	}
}

func startAccountFixture(t *testing.T, account string, args ...string) *accountFixture {
	requireSandbox(t)
	base, err := os.MkdirTemp("/tmp", "spindle-test-") // other users cannot access t.TempDir
	assert.NoError(t, err)
	// For another account the probe is the parent of the host, which can still write to its home after the probe has been stopped.
	t.Cleanup(func() { sdktest.WaitUntil(t, "the removal of "+base, func() bool { return os.RemoveAll(base) == nil }) })
	probe := sdktest.Build(t, "spindle/plugins/exec/testdata/probe")
	setUp := exec.Command("sh", "-ec", `cp "$0" probe; mkdir home run; chmod 700 run; chmod 755 .; [ -z "$1" ] || chown -R 65534:65534 .`,
		probe)
	setUp.Dir = base
	if strings.HasPrefix(account, "user") && os.Geteuid() == 0 {
		setUp.Args = append(setUp.Args, "chown")
	}
	assert.NoError(t, setUp.Run())
	m := &accountFixture{t: t, base: base, hasNamespaces: !strings.HasSuffix(account, "no namespaces")}
	runtimeBase := ""
	if strings.Contains(account, "no landlock") { // which rejects a command with network while another test has a listener open
		runtimeBase = base + "/run"
	}
	m.Server = sdktest.Start(t, sdktest.Options{
		Binary: probe, Home: base + "/home", Work: base,
		Args: append([]string{"--listen", "stdio://", "--listen", "unix://" + base + "/client.sock"}, args...),
		Env: []string{
			"PROBE_AS=" + account, "SPINDLE_BINARY=" + sdktest.Binary(t), "HOME=" + base, "BASE=" + base,
			"XDG_RUNTIME_DIR=" + base + "/run", "SPINDLE_RUNTIME_DIR=" + runtimeBase, "LC_ALL=C",
		},
	})
	return m
}

// createWorkspace creates a workspace and a sibling directory "outside", and runs the script setUp in the workspace.
func (m *accountFixture) createWorkspace(setUp string) string {
	m.t.Helper()
	m.workspaceCount++
	work := fmt.Sprintf("%s/%d/work", m.base, m.workspaceCount)
	m.assertSucceeds(m.base, fullAccess,
		"mkdir -p "+work+"; cd "+work+"; mkdir ../outside; echo original >../outside/file; echo original >file; "+setUp)
	return work
}

func (m *accountFixture) newParams(work string, policy protocol.SandboxPolicy, text string) protocol.CommandExecParams {
	params := newScriptParams(policy, "set -e; "+text)
	params.Cwd = &work
	return params
}

func (m *accountFixture) assertSucceeds(work string, policy protocol.SandboxPolicy, text string) string {
	m.t.Helper()
	result := sdktest.Call(m, protocol.CommandExec, m.newParams(work, policy, text))
	if result.ExitCode != 0 {
		m.t.Errorf("%q under %s exited %d: %s", text, sdktest.JSON(m.t, policy), result.ExitCode, result.Stderr)
	}
	return result.Stdout
}

// assertDenied checks that the script text fails under each policy, and succeeds without a sandbox.
func (m *accountFixture) assertDenied(setUp, text string, policies ...protocol.SandboxPolicy) {
	m.t.Helper()
	work := m.createWorkspace(setUp)
	for _, policy := range policies {
		if _, writes := policy.(*protocol.SandboxPolicyWorkspaceWrite); writes && !m.hasNamespaces {
			continue // see TestSandbox_WorkspaceWriteRequiresNamespaces
		}
		result := sdktest.Call(m, protocol.CommandExec, m.newParams(work, policy, "echo started; "+text))
		if result.ExitCode == 0 || !strings.HasPrefix(result.Stdout, "started") {
			m.t.Errorf("%q under %s returned %+v", text, sdktest.JSON(m.t, policy), result)
		}
	}
	assert.Equal(m.t, "file outside after "+text, sdktest.ReadFile(m.t, work+"/../outside/file"), "original\n")
	m.assertSucceeds(m.createWorkspace(setUp), fullAccess, text)
}

func TestSandbox_DeniesWritesOutsideWorkspace(t *testing.T) {
	runAsEachAccount(t, func(_ *testing.T, m *accountFixture) {
		for _, text := range []string{
			"echo x >../outside/file", "echo x >../outside/new", "rm ../outside/file", "mkdir ../outside/dir", "mv ../outside/file here",
			"chmod 600 ../outside/file", "touch -c ../outside/file", "$BASE/probe truncate ../outside/file",
			"ln -s ../outside/file link; echo x >link", "ln ../outside/file hard; echo x >hard", "echo x >/proc/self/cwd/../outside/file",
			`echo x >"/proc/$PPID/root$PWD/../outside/file"`, "echo x >$CODEX_HOME/config.new",
		} {
			m.assertDenied(":", text, readOnly, workspaceOnly)
		}
		m.assertDenied("mkfifo ../outside/fifo", "exec 3<>../outside/fifo", readOnly, workspaceOnly)
		m.assertDenied(":", "echo x >file", readOnly)
		m.assertDenied(":", "touch $BASE/in-tmp", readOnly, workspaceOnly)
		if m.hasNamespaces {
			m.assertDenied(":", "$BASE/probe user-namespace", readOnly, workspaceOnly)
		}
	})
}

func TestSandbox_ProtectedDirectories(t *testing.T) {
	runAsEachAccount(t, func(t *testing.T, m *accountFixture) {
		withTmp := &protocol.SandboxPolicyWorkspaceWrite{}
		for _, name := range []string{".git", ".codex", ".agents"} {
			m.assertDenied("mkdir "+name, "echo x >"+name+"/config", withTmp)
			m.assertDenied("mkdir "+name, "mv "+name+" moved", withTmp)
			m.assertDenied(":", "rm -rf "+name+"; mkdir "+name, withTmp)
			m.assertDenied(":", "mkdir -p "+name+"/hooks", withTmp)
		}
		m.assertDenied("mkdir .aws", "echo x >.aws/config", withTmp)
		m.assertDenied("mkdir real; ln -s real .git", "echo x >real/config", withTmp)
		m.assertDenied("mkdir real; ln -s real .git", "rm .git", withTmp)
		m.assertDenied("mkdir -p a/real; echo 'gitdir: a/real' >.git", "echo x >a/real/config", withTmp)
		m.assertDenied("mkdir -p a/real; echo 'gitdir: a/real' >.git", "mv a b", withTmp)
		m.assertDenied("mkdir .git", `d=$(dirname "$PWD"); mv "$d" "$d-moved"`, withTmp)
		m.assertDenied(":", "echo x >$CODEX_HOME/config.new", withTmp,
			&protocol.SandboxPolicyWorkspaceWrite{WritableRoots: []string{m.base, m.Home}})
		assert.Equal(t, "first workspace", listNames(t, m.base+"/1/work"), ".git file")
	})
}

func TestSandbox_HidesSecrets(t *testing.T) {
	runAsEachAccount(t, func(t *testing.T, m *accountFixture) {
		policies := []protocol.SandboxPolicy{readOnly, &protocol.SandboxPolicyWorkspaceWrite{}}
		for _, name := range []string{"auth.json", ".credentials.json", ".auth.json123", ".spindle-tmp-123", "spindle/note"} {
			m.assertDenied("mkdir -p $CODEX_HOME/spindle; echo secret >$CODEX_HOME/"+name, "grep secret $CODEX_HOME/"+name, policies...)
		}
		for _, name := range []string{"config.toml", "config.toml.bak", "work.config.toml"} {
			m.assertDenied("echo '# secret' >$CODEX_HOME/"+name, "grep secret $CODEX_HOME/"+name, policies...)
		}
		m.assertDenied(`mkdir -p $BASE/dotfiles; echo '# secret' >$BASE/dotfiles/p; ln -sf $BASE/dotfiles/p $CODEX_HOME/p.config.toml`,
			"grep secret $BASE/dotfiles/p", policies...)
		m.assertDenied(`echo secret >$BASE/home/linked; ln -sf linked $CODEX_HOME/.credentials.json`, "grep secret $BASE/home/linked",
			policies...)
		other := beginCommand(t, m.Conn, "other", m.newParams(m.base, fullAccess, "echo $$; exec sleep 600"))
		other.waitForOutput("\n")
		pid := strings.TrimSpace(other.getOutput())
		m.assertDenied(":", "grep -a CODEX_HOME /proc/"+pid+"/environ", policies...)
		m.assertDenied(":", "kill -0 "+pid, policies...)
		m.assertDenied(":", "cat /proc/$PPID/environ", policies...)
	})
}

func TestSandbox_ConfigLinkedIntoLargeDirectory(t *testing.T) {
	t.Parallel()
	requireSandbox(t)
	s, store := sdktest.Start(t, sdktest.Options{}), t.TempDir()
	for i := range 600 {
		sdktest.WriteFile(t, fmt.Sprint(store, "/", i), "# text\n")
	}
	assert.NoError(t, os.Symlink(store+"/0", s.Home+"/nix.config.toml"))
	text := fmt.Sprintf("cat %[1]s/0 %[1]s/1; grep -c %[1]s /proc/self/mountinfo", store)
	assert.Equal(t, "output and mount count", sdktest.Call(s, protocol.CommandExec, newScriptParams(readOnly, text)).Stdout, "# text\n1\n")
}

func TestSandbox_HidesAuthFilesWrittenDuringCommand(t *testing.T) {
	runAsEachAccount(t, func(t *testing.T, m *accountFixture) {
		m.assertSucceeds(m.base, fullAccess, "cd home; echo old >auth.json; echo open >AGENTS.md")
		var commands []*runningCommand
		for i, policy := range []protocol.SandboxPolicy{readOnly, fullAccess} {
			params := newScriptParams(policy, "echo waiting; cat; cd $CODEX_HOME; cat AGENTS.md auth.json .credentials.json 2>/dev/null")
			params.StreamStdin = true
			commands = append(commands, beginCommand(t, m.Conn, fmt.Sprint(i), params))
			commands[i].waitForOutput("waiting")
		}
		m.assertSucceeds(m.base, fullAccess, "cd home; echo replaced >new; mv new auth.json; echo created >.credentials.json")
		for i, expected := range []string{"waiting\nopen\n", "waiting\nopen\nreplaced\ncreated\n"} {
			commands[i].closeStdin()
			commands[i].waitForResponse()
			assert.Equal(t, "output", commands[i].getOutput(), expected)
		}
	})
}

func TestSandbox_DeniesSockets(t *testing.T) {
	runAsEachAccount(t, func(t *testing.T, m *accountFixture) {
		datagrams, err := net.ListenPacket("unixgram", m.base+"/datagrams")
		assert.NoError(t, err)
		defer datagrams.Close()
		tcp, stream := listen(t, "tcp", "127.0.0.1:0"), listen(t, "unix", m.base+"/stream")
		assert.NoError(t, os.Chmod(stream, 0o777))
		assert.NoError(t, os.Chmod(m.base+"/datagrams", 0o777))
		for _, probe := range []string{
			"dial tcp " + tcp, "dial unix " + stream, "dial unix " + listen(t, "unix",
				"@"+m.base), "send-from-pair $BASE/datagrams",
		} {
			m.assertDenied(":", "$BASE/probe "+probe, readOnly, workspaceOnly)
		}
		withNetwork := &protocol.SandboxPolicyReadOnly{NetworkAccess: true}
		m.assertSucceeds(m.base, withNetwork, `$BASE/probe dial tcp `+tcp+`; [ -z "$CODEX_SANDBOX_NETWORK_DISABLED" ]`)
		m.assertSucceeds(m.base, readOnly, `$BASE/probe stream-pair; [ "$CODEX_SANDBOX_NETWORK_DISABLED" = 1 ]`)

		hostAddress, err := filepath.EvalSymlinks(m.base + "/client.sock")
		assert.NoError(t, err)
		for _, socket := range []string{hostAddress, m.base + "/client.sock"} {
			m.assertDenied(":", "$BASE/probe dial unix "+socket, withNetwork, &protocol.SandboxPolicyWorkspaceWrite{NetworkAccess: true})
		}
	})
}

func TestSandbox_DeniesTokenlessListener(t *testing.T) {
	runAsEachAccount(t, func(t *testing.T, m *accountFixture) {
		_, hostAddress, _ := strings.Cut(m.Stderr(), "listening on: ws://")
		hostAddress, _, _ = strings.Cut(hostAddress, "\n")
		withNetwork := &protocol.SandboxPolicyReadOnly{NetworkAccess: true}
		for _, probe := range []string{"dial tcp ", "dial-multipath ", "send-to-connect "} {
			m.assertDenied(":", "$BASE/probe "+probe+hostAddress, withNetwork, &protocol.SandboxPolicyWorkspaceWrite{NetworkAccess: true})
		}
		m.assertSucceeds(m.base, withNetwork, "$BASE/probe dial tcp "+listen(t, "tcp", "127.0.0.1:0"))
	}, "--listen", "ws://127.0.0.1:0")
}

func TestSandbox_HidesHostSecretFiles(t *testing.T) {
	t.Parallel()
	work := t.TempDir()
	sdktest.WriteFile(t, work+"/token", "dummy-token")
	sdktest.WriteFile(t, work+"/host.yaml", "# too")
	s := sdktest.Start(t, sdktest.Options{Work: work, Env: []string{"SPINDLE_CONFIG=host.yaml"}, Args: []string{
		"--listen", "stdio://", "--listen", "ws://127.0.0.1:0", "--ws-auth", "capability-token", "--ws-token-file", work + "/token",
	}})
	assert.Equal(t, "text in the sandbox", sdktest.Call(s, protocol.CommandExec, newScriptParams(readOnly, "cat token host.yaml")).Stdout,
		"")
	assert.Equal(t, "text outside", sdktest.Call(s, protocol.CommandExec, newScriptParams(fullAccess, "cat token host.yaml")).Stdout,
		"dummy-token# too")
}

func TestSandbox_AllowsOrdinaryCommands(t *testing.T) {
	runAsEachAccount(t, func(t *testing.T, m *accountFixture) {
		work := m.createWorkspace("git init -q")
		const text = "cat ../outside/file >/dev/stdout; git status -s; head -c1 /dev/urandom >/dev/null; cat; ls /proc/self/fd"
		assert.Equal(t, "output", m.assertSucceeds(work, readOnly, text), "original\n?? file\n0\n1\n2\n3\n")
		params := newScriptParams(readOnly, "[ -t 0 ] && echo a >/dev/tty && echo b >/dev/stdout")
		params.Tty = true
		terminal := beginCommand(t, m.Conn, "tty", params)
		assert.Equal(t, "exit code", terminal.waitForResponse().ExitCode, 0)
		assert.Equal(t, "output", terminal.getOutput(), "a\r\nb\r\n")
		assert.Equal(t, "code of a signal", sdktest.Call(m, protocol.CommandExec, newScriptParams(readOnly, "kill -TERM $$")).ExitCode, 143)

		fifo := newLivenessFIFO(t, work)
		m.assertSucceeds(work, readOnly, "sleep 600 &") // returns, since the sandbox kills the background process
		if !m.hasNamespaces {
			return
		}
		assert.NoError(t, os.Chmod(fifo.path, 0o666))
		m.assertSucceeds(work, workspaceOnly,
			"exec 9<>lifeline; mkdir a b; echo x >a/x; ln a/x b/x; mv a/x b/y; chmod +x b/y; touch /dev/shm/x; sleep 600 &")
		assert.Equal(t, "a process outlives its sandbox", fifo.isOpen(), false)
		extra := &protocol.SandboxPolicyWorkspaceWrite{ExcludeSlashTmp: true, WritableRoots: []string{work + "/../outside", work + "/.git"}}
		m.assertSucceeds(work, extra, "echo x >../outside/new; git add file")
		assert.Equal(t, "workspace", listNames(t, work), ".git a b file lifeline")
	})
}

func TestSandbox_WorkspaceWriteRequiresNamespaces(t *testing.T) {
	t.Parallel()
	m := startAccountFixture(t, "user, no namespaces")
	work := m.createWorkspace(":")
	sdktest.CallErrorKind(m, protocol.CommandExec, m.newParams(work, workspaceOnly, "touch ran"), services.KindSandboxUnavailable,
		"externalSandbox")
	assert.Equal(t, "workspace", listNames(t, work), "file")
	m.assertSucceeds(work, &protocol.SandboxPolicyExternalSandbox{}, "touch ran")
}

func TestPlaceholders_RemovedAfterLastCommand(t *testing.T) {
	t.Parallel()
	requireSandbox(t)
	first := sdktest.Start(t, sdktest.Options{})
	second := sdktest.Start(t, sdktest.Options{Work: first.Work})
	params := newScriptParams(workspaceOnly, "echo waiting; cat; mkdir -p .git/hooks || mkdir -p .codex/rules")
	params.StreamStdin = true
	early, late := beginCommand(t, first.Conn, "early", params), beginCommand(t, second.Conn, "late", params)
	early.waitForOutput("waiting")
	late.waitForOutput("waiting")
	for _, command := range []*runningCommand{early, late} {
		command.closeStdin()
		assert.Equal(t, "exit code", command.waitForResponse().ExitCode, 1)
	}
	assert.Equal(t, "workspace", listNames(t, first.Work), "")

	beginCommand(t, first.Conn, "killed", params).waitForOutput("waiting")
	first.Kill()
	sdktest.WaitUntil(t, "the placeholders to be removed", func() bool { return listNames(t, first.Work) == "" })
}

func TestPlaceholders_RemovedAfterCrash(t *testing.T) {
	t.Parallel()
	requireSandbox(t)
	s := sdktest.Start(t, sdktest.Options{})
	beginCommand(t, s.Conn, "held", newScriptParams(workspaceOnly, "echo waiting; sleep 600")).waitForOutput("waiting")
	assert.Contains(t, listNames(t, s.Work), ".agents .codex .git .git-placeholder-")
	s.KillPlugin("exec")
	sdktest.WaitUntil(t, "the placeholders to be removed",
		func() bool { return listNames(t, s.Work)+listNames(t, s.Home+"/spindle/placeholders") == "" })
}

func TestSandbox_RejectsRootBehindWritableSymlink(t *testing.T) {
	t.Parallel()
	s, outside := sdktest.Start(t, sdktest.Options{}), t.TempDir()
	policy := &protocol.SandboxPolicyWorkspaceWrite{
		ExcludeSlashTmp: true, ExcludeTmpdirEnvVar: true, WritableRoots: []string{s.Work + "/cache"},
	}
	assert.NoError(t, os.Symlink(outside, s.Work+"/cache"))
	sdktest.CallErrorKind(s, protocol.CommandExec, newScriptParams(policy, "touch cache/x"), services.KindSandboxUnavailable,
		"through the link")
	assert.Equal(t, "directory outside", listNames(t, outside), "")
}

func TestSandbox_PermissionProfileRules(t *testing.T) {
	t.Parallel()
	requireSandbox(t)
	s := sdktest.Start(t, sdktest.Options{Config: `
[permissions.dev]
extends = ":workspace"
filesystem.":workspace_roots" = { docs = "read", "docs/drafts" = "write", ".env" = "deny", vault = "deny", "vault/open" = "read" }
`})
	for _, name := range []string{"docs/a", "docs/drafts/a", ".env", "vault/a", "vault/open/a"} {
		sdktest.WriteFile(t, filepath.Join(s.Work, name), "x")
	}
	for text, allowed := range map[string]bool{
		"touch new": true, "cat docs/a": true, "touch docs/drafts/a": true, "cat vault/open/a": true,
		"touch docs/a": false, "cat .env": false, "cat vault/a": false, "touch vault/new": false, "touch vault/open/a": false,
	} {
		params := newScriptParams(nil, text)
		params.PermissionProfile = new("dev")
		assert.Equal(t, "success of "+text, sdktest.Call(s, protocol.CommandExec, params).ExitCode == 0, allowed)
		assert.Equal(t, "unsandboxed, the code of "+text, sdktest.Call(s, protocol.CommandExec, newScriptParams(fullAccess, text)).ExitCode,
			0)
	}
}
