package turn_test

import (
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

const (
	// workspaceOnlyConfig excludes /tmp, since the tests' other directories are in it.
	workspaceOnlyConfig = "sandbox_workspace_write.exclude_slash_tmp = true\nsandbox_workspace_write.exclude_tmpdir_env_var = true\n"

	createRepository = `git init -q -b main; git config user.name n; git config user.email n@example.com
		echo one > a; git add a; git commit -qm first; `
)

// runOutside runs script in the workspace as the user would, and returns its output.
func (f *turnFixture) runOutside(script string) string {
	f.t.Helper()
	cmd := exec.Command("bash", "-ec", script)
	cmd.Dir = f.Work
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + f.t.TempDir()}
	output, err := cmd.CombinedOutput()
	if err != nil {
		f.t.Fatalf("%s: %v: %s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

// runScript runs a turn with one command, and returns its tool output.
func (f *turnFixture) runScript(script string) string {
	f.t.Helper()
	f.runTurn(runToExit(script))
	return f.getLastToolOutput()
}

func runToExit(script string) scripted.Step {
	arguments := map[string]any{"cmd": script, "login": false, "yield_time_ms": 30_000}
	return scripted.CallTool("exec_command", string(protocol.MustMarshal(arguments)))
}

// runWithOneApproval would time out on a second approval request. It returns the reason of the first.
func (f *turnFixture) runWithOneApproval(steps ...scripted.Step) string {
	f.t.Helper()
	f.queueResponses(steps...)
	f.startTurn()
	request := f.answerCommandApproval(accept)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	return *request.Reason
}

func TestCommit_NeedsOneApproval(t *testing.T) {
	f := startFixture(t, workspaceWrite, workspaceOnlyConfig)
	f.runOutside(createRepository + "echo two > a; echo new > b")
	reason := f.runWithOneApproval(runToExit("git add -A"), runToExit("git commit -m second"))
	assert.Contains(t, reason, f.joinWorkPath(".git"), "stays in the sandbox")
	assert.Contains(t, f.getLastToolOutput(), "exited with code 0")
	assert.Equal(t, "log and status", f.runOutside("git log --format=%s; git status --short; git fsck"), "second\nfirst")

	f.queueResponses(runToExit("git commit --allow-empty -m declined"))
	f.startTurn()
	f.answerCommandApproval(protocol.CommandExecutionApprovalDecisionDecline)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Equal(t, "last commit", f.runOutside("git log -1 --format=%s"), "second")
}

func TestCommit_OpensNothingExecutable(t *testing.T) {
	f := startFixture(t, workspaceWrite, workspaceOnlyConfig)
	outside := filepath.Join(t.TempDir(), "file")
	f.runOutside(createRepository + `mkdir -p .git/hooks; cat > .git/hooks/pre-commit <<'EOF'
#!/bin/sh
for path in config hooks/post-commit commondir config.worktree info/attributes objects/info/alternates; do
	(echo "# changed" >> .git/$path)
done
rm .git/commondir.lock; mv .git/config .git/moved; git pack-refs --all; touch ` + outside + `
mv .git/commondir .git/pending; exit 0
EOF
chmod +x .git/hooks/pre-commit`)
	f.runWithOneApproval(scripted.RunEscalated("git commit --allow-empty -m second"))
	assert.Contains(t, f.getLastToolOutput(), ".git/pending was discarded", ".git/config.worktree was discarded")
	assert.Equal(t, "changed files", f.runOutside("grep -rlx '# changed' .git || true"), "")
	assert.Equal(t, "log", f.runOutside("git log --format=%s main"), "second\nfirst")
	assert.Equal(t, "a file outside exists", pathExists(outside), false)
}

func TestCommit_RepositoryLayouts(t *testing.T) {
	t.Parallel()
	const setAuthor = "git config user.name n; git config user.email n@example.com"
	const submodule = `mkdir library; (cd library; ` + createRepository + `); ` + createRepository +
		`git -c protocol.file.allow=always submodule -q add ./library repo; cd repo; ` + setAuthor
	for name, setUp := range map[string]string{
		"submodule":       submodule,
		"linked worktree": createRepository + "git worktree add -q repo",
		"detached HEAD":   "mkdir repo; cd repo; " + createRepository + "git checkout -q --detach",
		"first commit":    "git init -q repo; cd repo; " + setAuthor,
		"redacted config": createRepository + "mkdir repo; git remote add origin https://user:dummy@example.com/a",
		"merge": "mkdir repo; cd repo; " + createRepository +
			"git checkout -qb topic; echo b > b; git add b; git commit -qm b; git checkout -q main; git merge --no-ff --no-commit topic",
	} {
		t.Run(name, func(t *testing.T) {
			f := startFixture(t, workspaceWrite, workspaceOnlyConfig)
			f.runOutside(setUp)
			f.runWithOneApproval(runToExit("cd repo && echo new > c && git add c && git commit -m added"))
			assert.Contains(t, f.getLastToolOutput(), "exited with code 0")
			state := f.runOutside("cd repo; git log -1 --format=%s; git status --short; git rev-parse -q --verify MERGE_HEAD || true")
			assert.Equal(t, "log and status", state, "added")
		})
	}
	t.Run("submodule of a writable .git", func(t *testing.T) {
		f := startFixture(t, workspaceWrite, "")
		f.runOutside(submodule)
		policy := `{"type":"workspaceWrite","excludeSlashTmp":true,"writableRoots":["` + f.joinWorkPath(".git") + `"]}`
		f.runTurnWith(`"cwd":"`+f.joinWorkPath("repo")+`","sandboxPolicy":`+policy, runToExit("git commit --allow-empty -m added"))
		assert.Equal(t, "last commit", f.runOutside("git -C repo log -1 --format=%s"), "added")
	})
}

func TestCommit_EscalatesAfterFailure(t *testing.T) {
	f := startFixture(t, workspaceWrite, workspaceOnlyConfig)
	f.runOutside(createRepository + "mkdir -p .git/hooks; printf '#!/bin/sh\ntouch " + t.TempDir() + "/log' > .git/hooks/pre-commit; " +
		"chmod +x .git/hooks/pre-commit")
	commit := scripted.RunEscalated("git commit --allow-empty -m second")
	f.queueResponses(commit, commit)
	f.startTurn()
	assert.Contains(t, *f.answerCommandApproval(accept).Reason, "stays in the sandbox")
	assert.NotContains(t, *f.answerCommandApproval(accept).Reason, "stays in the sandbox")
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Equal(t, "log", f.runOutside("git log --format=%s"), "second\nfirst")
}

func TestWorkspace_WithoutRepository(t *testing.T) {
	f := startFixture(t, workspaceWrite, workspaceOnlyConfig)
	origin := t.TempDir()
	f.runOutside("cd " + origin + "; " + createRepository)
	for _, script := range []string{"git init", "git clone " + origin + " ."} {
		assert.Contains(t, f.runScript(script), "The sandbox reserves .git", "require_escalated")
	}
	assert.Contains(t, f.runScript("echo text > b; grep -R text . && cp -rL . /dev/shm/copy && rm b"), "exited with code 0")
	f.runWithOneApproval(scripted.RunEscalated("git clone " + origin + " ."))
	assert.Equal(t, "log", f.runOutside("git log --format=%s"), "first")
}

func TestApplyPatchProgram_Forms(t *testing.T) {
	f := startFixture(t, workspaceWrite, workspaceOnlyConfig)
	const patch = "*** Begin Patch\n*** Add File: new\n+größe\n*** End Patch\n"
	const call = "apply_patch <<'EOF'\n" + patch + "EOF\n"
	sdktest.WriteFile(t, f.joinWorkPath("edit.sh"), call)
	sdktest.WriteFile(t, f.joinWorkPath("edit.patch"), patch)
	scripts := []string{
		"mkdir -p src && " + call, "set -e\n" + call, "cat edit.patch | apply_patch", call + "cat new", "sh edit.sh",
		`apply_patch "$(cat edit.patch)"`, "mkdir sub; cd sub; " + call + "mv new ..",
	}
	for _, script := range scripts {
		assert.Contains(t, f.runScript(script), "exited with code 0", "A new")
		assert.Equal(t, "content", f.runOutside("cat new; rm new"), "größe")
	}
	assert.Equal(t, "fileChange items", len(getCompletedItems[*protocol.ThreadItemFileChange](f)), len(scripts))
	assert.Contains(t, f.runScript("echo nonsense | apply_patch || echo failed"), "invalid patch", "failed")
}

func TestApplyPatchProgram_ObeysSandbox(t *testing.T) {
	f := startFixture(t, `{"sandbox":"workspace-write","approvalPolicy":"never"}`, workspaceOnlyConfig)
	outside := filepath.Join(t.TempDir(), "file")
	output := f.runScript("true; apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: " + outside + "\n+text\n*** End Patch\nEOF")
	assert.Contains(t, output, "exited with code 1", "the sandbox does not allow writing")
	assert.Equal(t, "the file exists", pathExists(outside), false)
}

func TestExecCommand_SavesTruncatedOutput(t *testing.T) {
	f := startFixture(t, workspaceWrite, workspaceOnlyConfig)
	output := f.runScript("seq 100000")
	assert.NotContains(t, output, "\n50000\n")
	_, rest, _ := strings.Cut(output, "in a later command: ")
	path, _, _ := strings.Cut(rest, "\n")
	assert.Contains(t, f.runScript("grep -x 50000 "+path), "Output:\n50000\n")
	firstThreadID := f.threadID
	f.startNewThread(workspaceWrite)
	assert.Contains(t, f.runScript("grep -x 50000 "+path), "No such file")
	sdktest.Call(f, protocol.ThreadDelete, protocol.ThreadDeleteParams{ThreadID: firstThreadID})
	assert.Equal(t, "the file exists", pathExists(path), false)
}

func TestExecCommand_ExplainsResults(t *testing.T) {
	t.Parallel()
	options := sdktest.Options{Config: workspaceOnlyConfig, Env: []string{"EDITOR=false", "GIT_EDITOR=false"}}
	f := startFixtureWith(t, workspaceWrite, options)
	f.runOutside(createRepository)
	outside := filepath.Join(t.TempDir(), "file")
	for script, expected := range map[string]string{
		`printf '\033[1;31mred\033[0m\033]0;title\a\n10%%\r100%%\r\n'`: "Output:\nred\n100%\r\n",

		"touch " + outside:           outside + " is read-only. The writable roots are " + f.Work,
		"git tag v1":                 f.joinWorkPath(".git") + " is read-only",
		"touch .codex/config.toml":   f.joinWorkPath(".codex") + " is protected",
		"nohup sleep 60 >log 2>&1 &": "1 background process(es) were killed",
		"git var GIT_EDITOR":         "Output:\ntrue\n",
	} {
		assert.Contains(t, f.runScript(script), expected)
	}
	assert.NotContains(t, f.runScript("true & wait"), "killed")
	f.runTurn(scripted.CallTool("exec_command", `{"cmd":"pwd","workdir":"gone"}`))
	assert.Contains(t, f.getLastToolOutput(), "the working directory "+f.joinWorkPath("gone")+" does not exist")
}

func TestApplyPatchProgram_IsAPatchToHooks(t *testing.T) {
	log := filepath.Join(t.TempDir(), "events")
	script := "tee -a " + log + " | grep -q forbidden.md || exit 0; echo denied >&2; exit 2"
	f := startWithPatchHooks(t, fullAccess, script, "PreToolUse", "PostToolUse")
	assert.Contains(t, f.runScript("set -e; "+flowPatchShell), "exited with code 0")
	assert.Contains(t, sdktest.ReadFile(t, log), `"PreToolUse"`, `"PostToolUse"`, `"tool_input":{"command":"*** Begin Patch`)
	output := f.runScript("set -e; " + strings.ReplaceAll(flowPatchShell, "flow.md", "forbidden.md"))
	assert.Contains(t, output, "exited with code 1", "blocked by PreToolUse hook: denied")
	assert.Equal(t, "forbidden.md exists", pathExists(f.joinWorkPath("forbidden.md")), false)
}

func TestToolCaches_ArePrivate(t *testing.T) {
	t.Parallel()
	userCache := t.TempDir()
	const variables = "GOCACHE GOMODCACHE PIP_CACHE_DIR npm_config_cache CARGO_HOME"
	options := sdktest.Options{Config: workspaceOnlyConfig + "sandbox_workspace_write.network_access = true\n"}
	for name := range strings.FieldsSeq(variables) {
		options.Env = append(options.Env, name+"="+userCache)
	}
	f := startFixtureWith(t, workspaceWrite, options)
	output := f.runScript(`set -e; for dir in $(printenv ` + variables + `); do mkdir -p $dir; echo cached > $dir/entry; done`)
	assert.Contains(t, output, "exited with code 0")
	assert.Equal(t, "the user's cache", f.runOutside("ls "+userCache), "")
	f.startNewThread(workspaceWrite)
	assert.Contains(t, f.runScript("cat $GOCACHE/entry"), "cached")
	f.startNewThread(`{"sandbox":"workspace-write","cwd":"` + t.TempDir() + `"}`)
	assert.Contains(t, f.runScript("cat $GOCACHE/entry"), "No such file")
	f.startNewThread(fullAccess)
	assert.Contains(t, f.runScript("printenv "+variables), strings.Repeat(userCache+"\n", 5))
}

func TestDenyPatterns_HideMatches(t *testing.T) {
	f := startFixture(t, `{"approvalPolicy":"never"}`, `default_permissions = "dev"
[permissions.dev]
extends = ":workspace"
filesystem.":workspace_roots" = { "**/*.env" = "deny", "key-?" = "deny", "example.env" = "read" }
`)
	f.runOutside("mkdir -p a/b key-1; for path in .env a/b/größe.env key-1/file; do echo DUMMY SECRET > $path; done")
	f.runOutside("echo public > example.env")
	output := f.runScript("cat example.env .env a/b/*.env key-1/file; mv a moved; cat moved/b/*")
	assert.Contains(t, output, "public", f.joinWorkPath(".env")+" is hidden by a deny rule")
	f.runOutside("echo DUMMY SECRET > a/later.env")
	assert.Contains(t, f.runScript("cat a/later.env"), "Permission denied")
	f.runTurn(scripted.Patch("*** Begin Patch\n*** Add File: new.env\n+text\n*** End Patch"))
	assert.Equal(t, "new.env exists", pathExists(f.joinWorkPath("new.env")), false)
	assert.NotContains(t, f.getLastRequest().Body, "DUMMY SECRET")
}

func TestMinimalProfile_ReadsOnlySystemAndWorkspace(t *testing.T) {
	f := startFixture(t, `{"approvalPolicy":"never"}`, `default_permissions = "dev"
[permissions.dev.filesystem]
":root" = "deny"
":minimal" = "read"
":workspace_roots" = { "." = "write", "*.lock" = "read" }
`)
	outside := filepath.Join(t.TempDir(), "file")
	sdktest.WriteFile(t, outside, "DUMMY SECRET")
	sdktest.WriteFile(t, f.joinWorkPath("a.lock"), "locked")
	assert.Contains(t, f.runScript("echo text > a; cat a "+outside+"; echo changed > a.lock"), "text\n", "No such file")
	assert.Equal(t, "a.lock", sdktest.ReadFile(t, f.joinWorkPath("a.lock")), "locked")
	assert.Contains(t, sdktest.Await(f, protocol.WarningEvent).Message, "*.lock")
}

func TestCommit_DoesNotStageNewRepository(t *testing.T) {
	f := startFixture(t, workspaceWrite, workspaceOnlyConfig)
	f.runOutside(createRepository)
	marker := filepath.Join(t.TempDir(), "marker")
	f.runScript("git clone -q . nested && git -C nested config core.fsmonitor 'touch " + marker + "'")
	f.runWithOneApproval(runToExit("git add -A"))
	assert.Contains(t, f.getLastToolOutput(), `adds the nested repository "nested"`)
	assert.Equal(t, "status", f.runOutside("git status --short"), "?? nested/")
	assert.Equal(t, "the nested repository's program ran", pathExists(marker), false)
}
