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

// startAgentWithHome starts an agent whose user has the given shell, and files in the home directory.
func startAgentWithHome(t *testing.T, shell string, files map[string]string, config string, env ...string) (_ *agentFixture, home string) {
	t.Helper()
	shellPath, err := exec.LookPath(shell)
	if err != nil {
		t.Fatalf("this test needs %s: %v", shell, err)
	}
	home = t.TempDir()
	for name, content := range files {
		sdktest.WriteFile(t, filepath.Join(home, name), content)
	}
	baseEnv := []string{"HOME=" + home, "SHELL=" + shellPath, "ZDOTDIR=" + home, "XDG_CONFIG_HOME=" + home + "/.config"}
	return startAgent(t, config, append(baseEnv, env...)...), home
}

// runWithDefaults calls exec_command without a login argument.
func runWithDefaults(command string) scripted.Step {
	return scripted.CallTool("exec_command", fmt.Sprintf(`{"cmd":%q}`, command))
}

// createProjectTool returns a directory with the executable project-tool, which prints output.
func createProjectTool(t *testing.T, output string) string {
	t.Helper()
	dir := t.TempDir()
	sdktest.WriteFile(t, dir+"/project-tool", "#!/bin/sh\necho "+output+"\n")
	assert.NoError(t, os.Chmod(dir+"/project-tool", 0o755))
	return dir
}

func TestUserEnvironment_PathPrecedence(t *testing.T) {
	t.Parallel()
	bashrc := "case $- in *i*) ;; *) return;; esac\nexport PATH=\"" + createProjectTool(t, "from-bashrc") + ":$PATH\"\n"
	files := map[string]string{".profile": "PATH=/usr/bin:/bin\n", ".bashrc": bashrc}
	serverPath := "PATH=" + createProjectTool(t, "from-server") + ":/usr/bin:/bin"
	config := fmt.Sprintf("[shell_environment_policy.set]\nLANG = 'C'\nPATH = %q\n", createProjectTool(t, "from-config")+":/usr/bin:/bin")
	for _, test := range []struct{ config, path, expected string }{
		{"", "PATH=/usr/bin:/bin", "from-bashrc"}, {"", serverPath, "from-server"}, {config, serverPath, "from-config\nC\n"},
	} {
		a, _ := startAgentWithHome(t, "bash", files, test.config, test.path)
		assert.Contains(t, a.runToolCalls(runWithDefaults("project-tool; echo $LANG")), test.expected)
	}
}

func TestUserEnvironment_ProfileSecretsAreHidden(t *testing.T) {
	checkProfileSecretsAreHidden(t, "bash", "sh")
}

func checkProfileSecretsAreHidden(t *testing.T, shells ...string) {
	t.Parallel()
	const profile = "export SERVICE_API_KEY=hunter2 PLAIN='two\nlines'\n. ~/.private\necho \"$PWD\" >> ~/runs\n"
	const private = "export DB_PASS=hunter2\n"
	filesByShell := map[string]map[string]string{
		"bash": {".profile": profile, ".private": private, ".bashrc": private, ".bashrc.d/tokens": private},
		"sh":   {".profile": profile, ".private": private},
		"zsh":  {".zshenv": profile, ".private": private},
		"fish": {".config/fish/config.fish": "set -gx SERVICE_API_KEY hunter2\nset -gx PLAIN 'two\nlines'\n" +
			"status is-interactive; and pwd >> ~/runs\n"},
	}
	for _, shell := range shells {
		t.Run(shell, func(t *testing.T) {
			t.Parallel()
			a, home := startAgentWithHome(t, shell, filesByShell[shell], "", "BASH_ENV=~/.private", "SSH_CLIENT=client", "SHLVL=0")
			output := a.runToolCalls(runWithDefaults(`env; echo "[$SERVICE_API_KEY]"`))
			assert.Contains(t, output, "PLAIN=two\nlines", "[]")
			assert.NotContains(t, output, "hunter2", "BASH_ENV")
			const readStartupFiles = `bash -lc env; cat ~/.profile ~/.private ~/.bashrc.d/* ~/.zshenv ~/.config/fish/*`
			assert.NotContains(t, a.runToolCalls(runWithDefaults(readStartupFiles)), "hunter2")

			// Without a sandbox the files are readable, and the shell still must not source them.
			a.threadID = a.StartThread(protocol.ThreadStartParams{Sandbox: new(protocol.SandboxModeDangerFullAccess)})
			for _, arguments := range []string{`{"cmd":"env"}`, `{"cmd":"env","login":false}`, `{"cmd":"env","shell":"bash"}`} {
				output := a.runToolCalls(scripted.CallTool("exec_command", arguments))
				assert.Contains(t, output, "HOME="+home)
				assert.NotContains(t, output, "hunter2")
			}
			assert.Equal(t, "working directory of each capture", sdktest.ReadFile(t, home+"/runs"), "/\n")
		})
	}
}

func TestUserEnvironment_UnusualStartupFiles(t *testing.T) {
	checkUnusualStartupFiles(t, map[string]string{"bash": ".bashrc", "sh": ".profile"})
}

func checkUnusualStartupFiles(t *testing.T, fileByShell map[string]string) {
	t.Parallel()
	for shell, name := range fileByShell {
		for _, lastLine := range []string{
			"echo noise; echo noise >&2; read -r answer; cat; sleep 600 &",
			"exec false", "exit 3", "set -eu; false", "if then fi (", "PATH=/nowhere",
		} {
			t.Run(shell+" "+lastLine, func(t *testing.T) {
				t.Parallel()
				files := map[string]string{name: "export FROM_RC=value\n" + lastLine + "\n", ".bash_history": strings.Repeat("ls\n", 600)}
				a, home := startAgentWithHome(t, shell, files, "")
				assert.Contains(t, a.runToolCalls(runWithDefaults(`echo "[$FROM_RC]"`)), "Output:\n[value]")
				assert.Equal(t, "history", sdktest.ReadFile(t, home+"/.bash_history"), files[".bash_history"])
			})
		}
	}
}

func TestUserEnvironment_FunctionsAndAliases(t *testing.T) {
	checkFunctionsAndAliases(t, "bash", ".bashrc")
}

func checkFunctionsAndAliases(t *testing.T, shell, name string) {
	t.Parallel()
	const rc = "inner() { echo \"hello $1\"; }\nouter() { inner \"$1\"; }\nalias greet='outer'\nalias ls='echo aliased'\n" +
		"cd() { echo replaced; }\nlogin_db() { DB_PASS=hunter2 true; }\n"
	a, _ := startAgentWithHome(t, shell, map[string]string{name: rc}, "")
	output := a.runToolCalls(runWithDefaults("greet world; ls; cd /; typeset -f login_db; env"))
	assert.Contains(t, output, "hello world")
	assert.NotContains(t, output, "aliased", "replaced", "hunter2", "SPINDLE_FUNCTION")
}

func TestUserEnvironment_LoginShellDisabled(t *testing.T) {
	checkLoginShellDisabled(t, "bash", ".profile")
}

func checkLoginShellDisabled(t *testing.T, shell, name string) {
	t.Parallel()
	a, home := startAgentWithHome(t, shell, map[string]string{name: "export FROM_RC=value; touch ~/ran\n"},
		"allow_login_shell = false\n")
	assert.Contains(t, a.runToolCalls(runWithDefaults(`echo "[$FROM_RC]"`)), "[]")
	assert.Equal(t, "files in the home directory", listNames(t, home), name)
}

func TestEnvironmentFilter_NamesAndValues(t *testing.T) {
	t.Parallel()
	a := startAgent(t, "",
		"DATABASE_URL=postgres://app:hunter2@db/app", "REDIS_URL=redis://:hunter2@cache", "MYSQL_PWD=hunter2", "DB_PASS=hunter2",
		"GITHUB_PAT=hunter2", "NPM_CONFIG__AUTH=hunter2", "GPG_PASSPHRASE=hunter2", "CONNECTION=Server=db;Password=hunter2",
		"SSH_AUTH_SOCK=/agent", "PIP_INDEX_URL=http://me:index-password@127.0.0.1/simple",
	)
	output := a.runToolCalls(runWithDefaults("env"))
	assert.Contains(t, output, "SSH_AUTH_SOCK=/agent")
	assert.NotContains(t, output, "hunter2", "index-password")
	assert.Contains(t, a.runToolCalls(runWithDefaults("echo authentication failed; exit 1")), "DATABASE_URL", "MYSQL_PWD")
	assert.NotContains(t, a.runToolCalls(runWithDefaults("exit 1")), "DATABASE_URL")

	a.threadID = a.StartThread(protocol.ThreadStartParams{
		Sandbox: new(protocol.SandboxModeWorkspaceWrite),
		Config:  map[string]protocol.Raw{"sandbox_workspace_write.network_access": protocol.Raw("true")},
	})
	output = a.runToolCalls(runWithDefaults("env"))
	assert.Contains(t, output, "index-password")
	assert.NotContains(t, output, "hunter2")
}

func TestEnvironmentFilter_GitConfigPairs(t *testing.T) {
	t.Parallel()
	a := startAgent(t, "", "GIT_CONFIG_COUNT=2", "GIT_CONFIG_KEY_0=http.extraHeader", "GIT_CONFIG_VALUE_0=X-Custom: hunter2",
		"GIT_CONFIG_KEY_1=core.abbrev", "GIT_CONFIG_VALUE_1=12")
	output := a.runToolCalls(runWithDefaults("git init -q repo && cd repo && git status && git config --list && env"))
	assert.Contains(t, output, "exited with code 0", "core.abbrev=12")
	assert.NotContains(t, output, "hunter2")
}

func TestCommandExec_ReportsTruncation(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{})
	response := sdktest.Call(s, protocol.CommandExec, newScriptParams(fullAccess, "seq 400000; printf warning >&2"))
	assert.Equal(t, "truncation fields", []bool{response.StdoutTruncated, response.StderrTruncated}, []bool{true, false})
	assert.Equal(t, "stderr", response.Stderr, "warning\nspindle: stdout truncated to the first 1048576 of 2688895 bytes\n")

	params := newScriptParams(fullAccess, "printf 1234; printf 12345 >&2")
	params.OutputBytesCap = new(int64(4))
	assert.Equal(t, "response under a requested cap", sdktest.Call(s, protocol.CommandExec, params),
		protocol.CommandExecResponse{Stdout: "1234", Stderr: "1234", StderrTruncated: true})
}

func TestUserEnvironment_SourcedFileIsReadOnly(t *testing.T) {
	t.Parallel()
	a, home := startAgentWithHome(t, "bash", map[string]string{".bashrc": ". ~/dotfiles/aliases.sh\n"}, "")
	sdktest.WriteFile(t, a.Work+"/aliases.sh", "alias ll=ls\n")
	assert.NoError(t, os.Symlink(a.Work, home+"/dotfiles"))
	a.runToolCalls(runWithDefaults("echo appended >> aliases.sh; echo written > other.sh"))
	assert.Equal(t, "aliases.sh", sdktest.ReadFile(t, a.Work+"/aliases.sh"), "alias ll=ls\n")
	assert.Equal(t, "other.sh", sdktest.ReadFile(t, a.Work+"/other.sh"), "written\n")
}

func TestUserEnvironment_CaptureStartsBeforeFirstCommand(t *testing.T) {
	t.Parallel()
	a, home := startAgentWithHome(t, "bash", map[string]string{".bashrc": "touch ~/ran\n"}, "")
	release := make(chan struct{})
	a.model.Reply(scripted.Reason("Planning."), scripted.Hold(release), scripted.Say("done"))
	turn := a.StartTurn(a.threadID, "go")
	sdktest.WaitUntil(t, "~/.bashrc to run", func() bool {
		_, err := os.Stat(home + "/ran")
		return err == nil
	})
	close(release)
	a.AwaitTurn(turn)
}
