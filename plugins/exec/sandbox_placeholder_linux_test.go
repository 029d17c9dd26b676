package exec_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func runOutside(t *testing.T, dir, text string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", text)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q failed: %v: %.2000s", text, err, output)
	}
	return string(output)
}

// startPausedCommand delays the script in params until resumeCommand.
func startPausedCommand(t *testing.T, conn *sdktest.Conn, id string, params protocol.CommandExecParams) *runningCommand {
	t.Helper()
	params.Command[2] = "echo waiting; cat; " + params.Command[2]
	params.StreamStdin = true
	command := beginCommand(t, conn, id, params)
	command.waitForOutput("waiting")
	return command
}

func resumeCommand(command *runningCommand) protocol.CommandExecResponse {
	command.closeStdin()
	return command.waitForResponse()
}

func TestGitPlaceholder_GoBuild(t *testing.T) {
	t.Parallel()
	requireSandbox(t)
	for name, setUp := range map[string]string{"no repository": ":", "inside a repository": "git init -q"} {
		t.Run(name, func(t *testing.T) {
			base := t.TempDir()
			work := filepath.Join(base, "work")
			for _, dir := range []string{work, work + "/sub"} {
				sdktest.WriteFile(t, dir+"/go.mod", "module example\n")
				sdktest.WriteFile(t, dir+"/main.go", "package main\nfunc main() {}\n")
			}
			runOutside(t, base, setUp)
			// With -n, go stops after loading the package, which is when it reads the version control status.
			const build = "for dir in . sub; do go build -C $dir -n; done"
			s := sdktest.Start(t, sdktest.Options{Work: work, Env: []string{"GOFLAGS=-trimpath"}})
			result := sdktest.Call(s, protocol.CommandExec, newScriptParams(workspaceOnly, "set -e; export GOCACHE=/dev/shm/cache; "+build))
			assert.NotContains(t, result.Stderr, "VCS status")
			assert.Equal(t, "exit code inside", result.ExitCode, 0)
			assert.Equal(t, "workspace", listNames(t, work), "go.mod main.go sub")

			// A crash leaves exactly what a running command has.
			startPausedCommand(t, s.Conn, "paused", newScriptParams(workspaceOnly, ":"))
			assert.Contains(t, listNames(t, work), ".git")
			runOutside(t, work, "export GOFLAGS=-buildvcs=auto; "+build)
		})
	}
}

func TestGitPlaceholder_GitWithoutRepository(t *testing.T) {
	t.Parallel()
	requireSandbox(t)
	s := sdktest.Start(t, sdktest.Options{})
	result := sdktest.Call(s, protocol.CommandExec,
		newScriptParams(workspaceOnly, "touch a b; git diff --no-index a b && echo equal; git status"))
	assert.Equal(t, "stdout", result.Stdout, "equal\n")
	assert.Contains(t, result.Stderr, "not a git repository")
}

func TestGitPlaceholder_GitInitOutside(t *testing.T) {
	t.Parallel()
	requireSandbox(t)
	const tamper = `for dir in .git .git-placeholder-*/.git; do
		mkdir -p $dir/hooks; echo injected >$dir/hooks/pre-commit; echo '[injected]' >>$dir/config; mv $dir moved
	done; mv .git-placeholder-* moved; rm -rf moved .git .git-placeholder-*`
	for name, setUp := range map[string]string{"no repository": ":", "inside a repository": "git init -q"} {
		t.Run(name, func(t *testing.T) {
			base := t.TempDir()
			work := base + "/work"
			runOutside(t, base, setUp+"; mkdir work; echo text >work/file")
			s := sdktest.Start(t, sdktest.Options{Work: work})
			sdktest.Call(s, protocol.CommandExec, newScriptParams(workspaceOnly, tamper))
			assert.Equal(t, "workspace", listNames(t, work), "file")

			earlier := startPausedCommand(t, s.Conn, "earlier", newScriptParams(workspaceOnly, tamper))
			runOutside(t, work, "git init -q; git add file; git -c user.name=n -c user.email=n@example.com commit -qm subject")
			later := startPausedCommand(t, s.Conn, "later", newScriptParams(workspaceOnly, "git log --format=%s; "+tamper))
			assert.Equal(t, "exit code of the earlier command", resumeCommand(earlier).ExitCode, 1)
			resumeCommand(later)
			assert.Contains(t, later.getOutput(), "subject\n")

			assert.Equal(t, "workspace", listNames(t, work), ".git file")
			assert.NotContains(t, sdktest.ReadFile(t, work+"/.git/config"), "injected", "worktree")
			const inspect = "[ ! -L .git ]; [ ! -e .git/hooks/pre-commit ]; git log --format=%s; git status -s"
			assert.Equal(t, "history and status", runOutside(t, work, inspect), "subject\n")
		})
	}
}

func TestGitPlaceholder_GitInitSurvivesCrash(t *testing.T) {
	t.Parallel()
	requireSandbox(t)
	s := sdktest.Start(t, sdktest.Options{})
	startPausedCommand(t, s.Conn, "paused", newScriptParams(workspaceOnly, ":"))
	runOutside(t, s.Work, "git init -q -b preserved")
	s.KillPlugin("exec")
	sdktest.WaitUntil(t, "the repository to be moved to .git", func() bool { return listNames(t, s.Work) == ".git" })
	assert.Equal(t, "branch", runOutside(t, s.Work, "git branch --show-current"), "preserved\n")
}

func TestGitPlaceholder_RemovedOutside(t *testing.T) {
	t.Parallel()
	requireSandbox(t)
	s := sdktest.Start(t, sdktest.Options{})
	command := startPausedCommand(t, s.Conn, "paused", newScriptParams(workspaceOnly, "mkdir .git"))
	assert.NoError(t, os.Remove(s.Work+"/.git"))
	assert.Equal(t, "exit code", command.waitForResponse().ExitCode, 137)
	assert.Contains(t, command.getOutput(), s.Work+"/.git was removed outside the sandbox")
	assert.Equal(t, "workspace", listNames(t, s.Work), "")
}
