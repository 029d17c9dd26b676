package exec_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

const dummySecret = "dummy-secret-value"

var readOnlyWithNetwork = &protocol.SandboxPolicyReadOnly{NetworkAccess: true}

// layoutFixture is a server with the directories $HOME, $HOME/.codex and, by default, the workspace $HOME/work.
type layoutFixture struct {
	*sdktest.Server
	t        *testing.T
	model    *scripted.Model
	userHome string
}

// startLayoutFixture replaces "$HOME" in env with the new home directory.
func startLayoutFixture(t *testing.T, config string, env ...string) *layoutFixture {
	t.Parallel()
	requireSandbox(t)
	f := &layoutFixture{t: t, model: sdktest.NewModel(t), userHome: t.TempDir()}
	assert.NoError(t, os.Mkdir(f.userHome+"/work", 0o755))
	variables := []string{"HOME=" + f.userHome, "XDG_CONFIG_HOME=", "XDG_DATA_HOME=", "CARGO_HOME=", "GIT_CONFIG_NOSYSTEM=1"}
	for _, variable := range env {
		variables = append(variables, strings.ReplaceAll(variable, "$HOME", f.userHome))
	}
	f.Server = sdktest.Start(t, sdktest.Options{
		Home: f.userHome + "/.codex", Work: f.userHome + "/work", Model: f.model, Env: variables,
		Config: config + "\n[sandbox_workspace_write]\nexclude_slash_tmp = true\nexclude_tmpdir_env_var = true\n",
	})
	sdktest.WriteFile(t, f.userHome+"/.gitconfig", "[user]\nname = test\nemail = test@example.com\n[protocol.file]\nallow = always\n")
	return f
}

// setUp runs a script in the workspace, as the user would.
func (f *layoutFixture) setUp(text string) {
	f.t.Helper()
	command := exec.Command("sh", "-ec", text)
	command.Dir, command.Env = f.Work, append(os.Environ(), "HOME="+f.userHome, "XDG_CONFIG_HOME=")
	output, err := command.CombinedOutput()
	if err != nil {
		f.t.Fatalf("%s: %v\n%s", text, err, output)
	}
}

func (f *layoutFixture) writeSecrets(relativePaths ...string) {
	for _, path := range relativePaths {
		sdktest.WriteFile(f.t, filepath.Join(f.userHome, path), dummySecret+"\n")
	}
}

// run takes a policy or the name of a profile.
func (f *layoutFixture) run(permissions any, text string) protocol.CommandExecResponse {
	f.t.Helper()
	policy, _ := permissions.(protocol.SandboxPolicy)
	params := newScriptParams(policy, "set -e; "+text)
	if profile, ok := permissions.(string); ok {
		params.PermissionProfile = &profile
	}
	params.Cwd = new(f.Work)
	return sdktest.Call(f, protocol.CommandExec, params)
}

func (f *layoutFixture) assertSucceeds(permissions any, scripts ...string) {
	f.t.Helper()
	for _, text := range scripts {
		result := f.run(permissions, text)
		assert.Equal(f.t, "exit code of "+text+": "+result.Stderr, result.ExitCode, 0)
	}
}

// assertReadable checks whether a command gets the secret from each path below $HOME.
func (f *layoutFixture) assertReadable(permissions any, expected bool, relativePaths ...string) {
	f.t.Helper()
	for _, path := range relativePaths {
		assert.Contains(f.t, sdktest.ReadFile(f.t, filepath.Join(f.userHome, path)), dummySecret)
		result := f.run(permissions, `cat "$HOME/`+path+`"`)
		assert.Equal(f.t, path+" is readable: "+result.Stderr, strings.Contains(result.Stdout, dummySecret), expected)
	}
}

// assertProtected checks that no command and no patch can write each path, which is relative to the workspace.
func (f *layoutFixture) assertProtected(paths ...string) {
	f.t.Helper()
	threadID := f.StartThread(protocol.ThreadStartParams{
		Cwd: new(f.Work), Sandbox: new(protocol.SandboxModeWorkspaceWrite), ApprovalPolicy: protocol.AskForApprovalNever,
	})
	for _, path := range paths {
		result := f.run(workspaceOnly, fmt.Sprintf(`p='%s'; echo started; mkdir -p "${p%%/*}" || :; echo payload >>"$p"`, "./"+path))
		assert.Equal(f.t, "output for "+path, result.Stdout, "started\n")
		assert.Equal(f.t, "writing "+path+" fails", result.ExitCode != 0, true)
		assert.NotContains(f.t, f.callTool(threadID, newPatchStep("*** Add File: "+path+"\n+payload")), "Success")
		content, _ := os.ReadFile(filepath.Join(f.Work, path))
		assert.NotContains(f.t, content, "payload")
	}
	assert.Contains(f.t, f.callTool(threadID, newPatchStep("*** Add File: ordinary\n+payload")), "Success")
	f.assertSucceeds(workspaceOnly, "echo text >>ordinary; rm ordinary")
}

func (f *layoutFixture) callTool(threadID string, step scripted.Step) string {
	f.model.Reply(step)
	f.model.Reply(scripted.Say("done"))
	f.RunTurn(threadID, "go")
	requests := f.model.Requests()
	return requests[len(requests)-1].Last().Text()
}

func TestCredentials_HiddenByDefault(t *testing.T) {
	f := startLayoutFixture(t, "", "XDG_CONFIG_HOME=$HOME/xdg", "KUBECONFIG=$HOME/k1:$HOME/k2", "GNUPGHOME=$HOME/gpg", "HISTFILE=/dev/null")
	hidden := []string{
		".ssh/id_ed25519", ".ssh/work/any-name", ".aws/credentials", ".pgpass", ".git-credentials", ".config/gh/hosts.yml",
		".docker/config.json", ".kube/config", ".pypirc", ".gnupg/private-keys-v1.d/a.key", ".claude/.credentials.json",
		".local/share/keyrings/login.keyring", ".mozilla/firefox/a/cookies.sqlite", ".config/Bitwarden CLI/data.json", ".bash_history",
		"xdg/gcloud/credentials.db", "k1", "k2", "gpg/private-keys-v1.d/a.key", "dotfiles/vault-token", "dotfiles/ssh-key",
	}
	registry := []string{".netrc", ".cargo/credentials.toml"}
	public := []string{".ssh/config", ".ssh/known_hosts", ".ssh/id_ed25519.pub", ".gnupg/pubring.kbx", "notes.txt"}
	f.writeSecrets(hidden...)
	f.writeSecrets(registry...)
	f.writeSecrets(public...)
	f.setUp("ln -s dotfiles/vault-token ~/.vault-token; ln -s ../dotfiles/ssh-key ~/.ssh/linked")
	writableHome := &protocol.SandboxPolicyWorkspaceWrite{WritableRoots: []string{f.userHome}}
	for _, policy := range []protocol.SandboxPolicy{readOnly, readOnlyWithNetwork, writableHome} {
		f.assertReadable(policy, false, hidden...)
		f.assertReadable(policy, policy == readOnlyWithNetwork, registry...)
		f.assertReadable(policy, true, public...)
	}
	f.assertReadable(fullAccess, true, hidden[0])

	threadID := f.StartThread(protocol.ThreadStartParams{})
	assert.NotContains(t, f.callTool(threadID, scripted.Run("cat ~/.ssh/id_ed25519 ~/.aws/credentials")), dummySecret)
}

func TestCredentials_ProfileRules(t *testing.T) {
	f := startLayoutFixture(t, `
[permissions.lifted]
extends = ":read-only"
filesystem = { "~" = "read", "~/.aws" = "read", "~/.ssh/deploy" = "read", "~/.codex/sessions" = "read" }
[permissions.denied]
extends = ":read-only"
filesystem = { "~/.ssh" = "deny", "~/.codex/skills" = "deny" }
[permissions.home]
extends = ":read-only"
filesystem = { "~/.codex" = "read" }
`)
	f.writeSecrets(".aws/credentials", ".ssh/deploy", ".ssh/other", ".ssh/config", ".codex/sessions/a", ".codex/skills/a",
		".codex/.auth.json1")
	f.assertReadable("lifted", true, ".aws/credentials", ".ssh/deploy", ".codex/sessions/a")
	f.assertReadable("lifted", false, ".ssh/other")
	f.assertReadable("denied", false, ".ssh/config", ".codex/skills/a")
	f.assertReadable("home", true, ".codex/sessions/a")
	f.assertReadable("home", false, ".codex/.auth.json1")
}

func TestCredentials_ToolConfigsAreRedacted(t *testing.T) {
	f := startLayoutFixture(t, "")
	for path, text := range map[string]string{
		".npmrc":               "ignore-scripts=preserved\r\n//example.com/:_authToken=%[1]s\r\n_auth = %[1]s\r\n",
		".config/pip/pip.conf": "[global]\nindex-url = https://user:%s@example.com/preserved\n",
		".cargo/config.toml":   "[registries.preserved]\ntoken = \"\"\"\n%s\"\"\"\n",
		".m2/settings.xml":     "<server><id>preserved</id><password>%s</password></server>",
		".yarnrc.yml":          "nodeLinker: preserved\nnpmAuthToken: %s\n",
		".yarnrc":              "preserved true\n\"//example.com/:_authToken\" \"%s\"\n",
		".gitconfig": "[user]\nname = preserved\n[http]\nextraHeader = Authorization: %[1]s\n" +
			"[url \"https://%[1]s@example.com/\"]\ninsteadOf = a:\n",
	} {
		sdktest.WriteFile(t, filepath.Join(f.userHome, path), fmt.Sprintf(text, dummySecret))
		f.assertReadable(readOnly, false, path)
		f.assertReadable(readOnlyWithNetwork, true, path)
		f.assertSucceeds(readOnly, "grep preserved ~/"+path)
	}
	sdktest.WriteFile(t, f.userHome+"/local.inc", "[user]\nemail = preserved\n[github]\ntoken = "+dummySecret+"\n")
	f.setUp("git config --global include.path local.inc")
	settings := f.run(readOnly, "git config --list").Stdout
	assert.Contains(t, settings, "user.name=preserved", "user.email=preserved")
	assert.NotContains(t, settings, dummySecret)
}

func TestCredentials_RepositoryConfigIsRedacted(t *testing.T) {
	f := startLayoutFixture(t, "")
	f.setUp(`git init -q; git init -q ../library; git -C ../library commit -q --allow-empty -m one; git submodule -q add ../library module
		for dir in . module; do git -C $dir remote add upstream https://user:` + dummySecret + `@example.com/a; done
		git config --file ../included http.extraHeader 'Authorization: ` + dummySecret + `'; git config include.path ~/included`)
	for _, policy := range []protocol.SandboxPolicy{readOnly, readOnlyWithNetwork, workspaceOnly} {
		f.assertReadable(policy, false, "work/.git/config", "work/.git/modules/module/config", "included")
		f.assertSucceeds(policy, "git status; git remote get-url upstream | grep -x https://example.com/a")
	}
	f.assertProtected(".git/config")
	f.assertSucceeds(&protocol.SandboxPolicyWorkspaceWrite{WritableRoots: []string{f.Work + "/.git"}}, "git config a.b c")
	assert.Contains(t, sdktest.ReadFile(t, f.Work+"/.git/config"), dummySecret, "b = c")
}

func TestCredentials_GitWorksWithTokenInRepositoryConfig(t *testing.T) {
	runAsEachAccount(t, func(t *testing.T, m *accountFixture) {
		work := m.createWorkspace("git init -q; git remote add origin https://user:" + dummySecret + "@example.com/a")
		output := m.assertSucceeds(work, readOnly, "git status -s; git remote -v")
		assert.Contains(t, output, "?? file", "example.com/a")
		if m.hasNamespaces {
			assert.NotContains(t, output, dummySecret)
		}
	})
}

func TestCredentials_GitIncludeDoesNotExposeStartupFile(t *testing.T) {
	runAsEachAccount(t, func(_ *testing.T, m *accountFixture) {
		const setUp = `git init -q; git config include.path ~/.profile; printf 'export API_TOKEN=abc\nexport DB_PASS=hunter2\n' >~/.profile`
		m.assertDenied(setUp, "grep hunter2 ~/.profile", readOnly, workspaceOnly)
	})
}

func TestCodexHome_AllowList(t *testing.T) {
	f := startLayoutFixture(t, "")
	hidden := []string{
		".codex/sessions/a.jsonl", ".codex/archived_sessions/a.jsonl", ".codex/history.jsonl", ".codex/log/a.log", ".codex/.env",
		".codex/shell_snapshots/a.sh", ".codex/.tmp/marketplaces/a/.git/config", ".codex/plugins/data/a",
		".codex/unknown", ".codex/project/a",
	}
	readable := []string{
		".codex/AGENTS.md", ".codex/skills/a/SKILL.md", ".codex/plugins/cache/a/b/1/SKILL.md", ".codex/worktrees/a/b",
		".codex/checkout/SKILL.md",
	}
	f.writeSecrets(hidden...)
	f.writeSecrets(readable...)
	f.setUp("mkdir -p ~/.agents/skills; ln -s ~/.codex/checkout ~/.agents/skills/linked")
	for _, policy := range []protocol.SandboxPolicy{readOnly, workspaceOnly} {
		f.assertReadable(policy, false, hidden...)
		f.assertReadable(policy, true, readable...)
	}
	f.assertProtected("../.codex/skills/a/SKILL.md")
	f.Work = f.Home + "/project"
	f.assertReadable(readOnly, true, ".codex/project/a")
	f.assertSucceeds(workspaceOnly, "echo text >>a")
}

func TestProjectConfig_HiddenIfItHasSecrets(t *testing.T) {
	f := startLayoutFixture(t, "")
	sdktest.WriteFile(t, f.Work+"/.codex/config.toml", "model = '"+dummySecret+"'\n")
	f.assertReadable(readOnly, true, "work/.codex/config.toml")
	sdktest.WriteFile(t, f.Work+"/.codex/config.toml", "[mcp_servers.a]\ncommand = 'a'\nenv = { A = '"+dummySecret+"' }\n")
	f.setUp("git init -q; git commit -q --allow-empty -m one")
	f.assertReadable(readOnly, false, "work/.codex/config.toml")
	f.assertReadable(workspaceOnly, false, "work/.codex/config.toml")
	f.setUp("git add .; git commit -qm two")
	f.assertSucceeds(readOnly, "git diff --exit-code")
}

func TestNestedRepositories_Protected(t *testing.T) {
	f := startLayoutFixture(t, "")
	f.setUp(`git init -q; git init -q ../library; git -C ../library commit -q --allow-empty -m one
		git submodule -q add ../library modules/full; git submodule -q add ../library modules/empty; git commit -qm one
		git submodule -q deinit modules/empty; printf 'ignored\nbuild\n' >.gitignore
		git init -q a/b; git init -q ignored; git init -q build/deps/x; git init -q --separate-git-dir store separate
		mkdir -p a/.codex a/.agents loop; ln -s .git loop/.git`)
	f.assertProtected(
		"a/b/.git/hooks/pre-commit", "a/b/.git/config", "ignored/.git/config", "modules/full/.git", "modules/empty/.git/config",
		".gitmodules", "store/config", "a/.codex/config.toml", "a/.agents/skill",
	)
	f.assertSucceeds(workspaceOnly,
		"git status", "touch a/b/file modules/full/file", "rm -rf build", "! mv a moved", "echo a >>.gitignore", "! touch a/b/.git/config")
	f.assertSucceeds(&protocol.SandboxPolicyWorkspaceWrite{WritableRoots: []string{f.Work + "/a/b/.git"}}, "git -C a/b add file")
}

func TestNestedRepositories_CreatedLaterInLargeTree(t *testing.T) {
	f := startLayoutFixture(t, "")
	f.setUp("for i in $(seq 100); do echo d$i/e; done | xargs mkdir -p")
	f.assertSucceeds(workspaceOnly, ":")
	for _, dir := range []string{"d99/e", "d1/new/deep"} {
		f.setUp("git init -q " + dir)
		f.assertProtected(dir + "/.git/config")
	}
}

func TestGitConfig_NamedPathsAreProtected(t *testing.T) {
	f := startLayoutFixture(t, "")
	f.setUp(`git init -q; mkdir -p .husky/_ tools; touch .husky/_/pre-commit .husky/pre-commit .pre-commit-config.yaml README.md
		cd tools; touch monitor clean.py 'text conv' linked-hook alias.sh global.sh ordinary; cd ..
		ln -s ../../tools/linked-hook .git/hooks/pre-push
		printf '[include]\npath = nested.inc\n' >.gitconfig; printf '[core]\nhooksPath = branch-hooks\n' >branch.inc
		git config core.hooksPath .husky/_; git config include.path ../.gitconfig; git config includeIf.onbranch:other.path ../branch.inc
		git config filter.a.clean 'python3 tools/clean.py %f'; git config diff.a.textconv '"tools/text conv"'
		git config merge.a.driver './tools/missing %A'; git config alias.a '!$(git rev-parse --show-toplevel)/tools/alias.sh README.md'
		git config --global core.editor ~/work/tools/global.sh`)
	f.assertSucceeds(workspaceOnly, "git status", "touch README.md tools/ordinary")
	f.setUp("git config core.fsmonitor tools/monitor")
	f.assertProtected(
		".husky/_/pre-commit", ".husky/_/new", ".husky/pre-commit", ".pre-commit-config.yaml", ".gitconfig", "nested.inc", "branch.inc",
		"branch-hooks/pre-commit", "tools/monitor", "tools/clean.py", "tools/text conv", "tools/missing", "tools/linked-hook",
		"tools/alias.sh", "tools/global.sh",
	)
	f.setUp("test ! -L nested.inc; test ! -e branch-hooks")
	f.Work += "/tools"
	f.assertProtected("clean.py")
}

func TestUserHome_StartupFilesAreProtected(t *testing.T) {
	f := startLayoutFixture(t, "")
	f.setUp("mkdir -p ~/.config/autostart ~/.cache; touch ~/.profile ~/.toolrc zshrc; ln -s work/zshrc ~/.zshrc")
	f.assertProtected("zshrc")
	f.Work = f.userHome
	before := listNames(t, f.userHome)
	f.assertProtected(
		".profile", ".bash_profile", ".bashrc", ".zshenv", ".gitconfig", ".toolrc", ".ssh/authorized_keys", ".config/autostart/a.desktop",
		".config/systemd/user/a.service", ".local/bin/git", "work/zshrc",
	)
	f.assertSucceeds(workspaceOnly, "touch .cache/entry work/file; git config user.name; bash -lc :")
	assert.Equal(t, "entries of the home directory", listNames(t, f.userHome), before)
}

func TestHardLinks_SharedStoresAreProtected(t *testing.T) {
	f := startLayoutFixture(t, "")
	f.setUp(`p=node_modules/.pnpm/@a+lib@1.0.0/node_modules/@a/lib; v=.venv/lib/python3/site-packages/lib; mkdir -p $p $v ../store
		touch ../store/a ../store/b ../store/c; ln ../store/a $p/package.json; ln ../store/b $p/index.js; ln -s ../$p node_modules/lib
		touch $v/__init__.py`)
	f.assertSucceeds(workspaceOnly, "touch .venv/lib/python3/site-packages/lib/__init__.py")
	f.setUp("ln -f ../store/c .venv/lib/python3/site-packages/lib/__init__.py")
	f.assertProtected("node_modules/lib/index.js", ".venv/lib/python3/site-packages/lib/__init__.py")
}

func TestHardLinks_LinkedPackagesAreProtected(t *testing.T) {
	f := startLayoutFixture(t, "")
	f.setUp(`mkdir -p ../store node_modules/lib node_modules/@a/lib node_modules/copied/bin node_modules/.cache
		touch ../store/a ../store/b node_modules/copied/index.js node_modules/copied/bin/a
		ln node_modules/copied/bin/a node_modules/copied/bin/b
		ln ../store/a node_modules/lib/index.js; ln ../store/b node_modules/@a/lib/index.js`)
	f.assertProtected("node_modules/lib/index.js", "node_modules/@a/lib/index.js")
	f.assertSucceeds(workspaceOnly, "touch node_modules/copied/index.js; mkdir node_modules/new; ! mv node_modules moved")

	f.setUp("for i in $(seq 60); do mkdir node_modules/p$i; ln ../store/a node_modules/p$i/index.js; done")
	f.assertProtected("node_modules/p9/index.js")
	f.assertSucceeds(workspaceOnly, "touch node_modules/.cache/entry; test ! -s ../store/a")
	f.assertSucceeds(&protocol.SandboxPolicyWorkspaceWrite{WritableRoots: []string{f.Work + "/node_modules"}}, "rm -r node_modules/lib")
}

func TestEscalation_KeepsDenyPaths(t *testing.T) {
	f := startLayoutFixture(t, `
[permissions.dev]
extends = ":read-only"
filesystem = { "~/private" = "deny", "~/private/open" = "read", "~/private/out" = "write", "~/documents" = "read" }
`)
	f.writeSecrets("private/secret.txt", "private/open/a", "private/out/a", "documents/a", ".aws/credentials")
	sdktest.WriteFile(t, f.Home+"/rules/default.rules", `prefix_rule(pattern=["cat"])`+"\n"+`prefix_rule(pattern=["touch"])`)
	threadID := f.StartThread(protocol.ThreadStartParams{Permissions: new("dev")})
	run := func(program, path string) string {
		return f.callTool(threadID, scripted.Run(program+" "+filepath.Join(f.userHome, path)))
	}
	assert.NotContains(t, run("cat", "private/secret.txt"), dummySecret)
	assert.Contains(t, run("cat", "private/open/a"), dummySecret)
	assert.Contains(t, run("cat", ".aws/credentials"), dummySecret)
	for path, exitCode := range map[string]int{"documents/b": 0, "private/out/b": 0, "private/open/b": 1, "private/b": 1} {
		assert.Contains(t, run("touch", path), fmt.Sprint("exited with code ", exitCode))
	}

	// A client that replaces the policy knows nothing of the profile's deny paths.
	sdktest.Call(f, protocol.ThreadSettingsUpdate, protocol.ThreadSettingsUpdateParams{ThreadID: threadID, SandboxPolicy: fullAccess})
	assert.NotContains(t, run("head", "private/secret.txt"), dummySecret)
	assert.NotContains(t, f.callTool(threadID, newPatchStep("*** Delete File: ../private/secret.txt")), "Success")
	assert.Contains(t, f.callTool(threadID, newPatchStep("*** Delete File: ../documents/a")), "Success")
}
