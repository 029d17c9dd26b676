package gitcmd_test

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/internal/gitcmd"
)

func runShell(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "GIT_CONFIG_GLOBAL=/dev/null",
		"GIT_AUTHOR_NAME=t", "GIT_AUTHOR_EMAIL=t@example.com", "GIT_COMMITTER_NAME=t", "GIT_COMMITTER_EMAIL=t@example.com")
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

func TestDescribe_AgreesWithGit(t *testing.T) {
	t.Parallel()
	const commit = "git commit -q --allow-empty -m one; "
	for name, test := range map[string]struct{ script, dir string }{
		"no commit":   {"", "repo"},
		"loose":       {commit + "mkdir sub; git remote add origin git@example.com:a/b.git; git remote add other /x", "repo/sub"},
		"packed":      {commit + "git branch a/main; " + commit + "git branch main2; git tag -am v v; git pack-refs --all", "repo"},
		"newer loose": {commit + "git pack-refs --all; " + commit, "repo"},
		"detached":    {commit + "git checkout -q --detach", "repo"},
		"alias":       {commit + "git symbolic-ref refs/heads/alias refs/heads/main; git symbolic-ref HEAD refs/heads/alias", "repo"},
		"worktree": {
			commit + "git remote add origin /x; git worktree add -q -b é/topic ../tree; cd ../tree; " + commit + "git pack-refs --all",
			"tree",
		},
		"separate":      {"git init -q --separate-git-dir ../store; " + commit, "repo"},
		"sha256":        {"git init -q --object-format=sha256 inner; cd inner; " + commit, "repo/inner"},
		"linked into":   {commit + "mkdir sub; ln -s repo/sub ../link", "link"},
		"empty .git":    {commit + "mkdir -p sub/.git", "repo/sub"},
		"quoted origin": {"git remote add origin '/a b#c'", "repo"},
		"included":      {"git config -f .git/more remote.origin.url /y; git config include.path more", "repo"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tempDir, err := filepath.EvalSymlinks(t.TempDir())
			assert.NoError(t, err)
			runShell(t, tempDir, "git init -q -b main repo; cd repo; "+test.script)
			dir := filepath.Join(tempDir, test.dir)
			runGit := func(args string) string { return runShell(t, dir, "git "+args+" || true") }
			expected := gitcmd.Info{
				Root: runGit("rev-parse --show-toplevel"), Branch: runGit("branch --show-current"),
				SHA: runGit("rev-parse -q --verify HEAD"), Origin: runGit("config remote.origin.url"),
			}
			actual, found := gitcmd.Describe(t.Context(), dir)
			assert.Equal(t, "found", found, true)
			assert.Equal(t, "info", actual, expected)
		})
	}
}

func TestWithoutCredentials_Examples(t *testing.T) {
	t.Parallel()
	for address, expected := range map[string]string{
		"https://user:token@example.com/a@b": "https://example.com/a@b",
		"https://token@example.com/a":        "https://example.com/a",
		"https://u:p/w%@example.com/a":       "https://example.com/a",
		"https://example.com/a@b":            "https://example.com/a@b",
		"ssh://git:pass@example.com/a":       "ssh://git@example.com/a",
		"git@example.com:a/b":                "git@example.com:a/b",
	} {
		assert.Equal(t, address, gitcmd.WithoutCredentials(address), expected)
	}
}

func TestRun_CloneAndExitCode(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	runShell(t, dir, "git init -q a; cd a; echo hi > f; git add f; git commit -qm one")
	_, err := gitcmd.Run(t.Context(), dir, "clone", "--", "file://"+dir+"/a", "b")
	assert.NoError(t, err)
	assert.Equal(t, "cloned file", assert.ReadFile(t, dir+"/b/f"), "hi\n")
	_, err = gitcmd.Run(t.Context(), dir+"/b", "show", "nothing")
	gitErr, ok := errors.AsType[*gitcmd.Error](err)
	if !ok {
		t.Fatalf("Run returned %v, expected a *gitcmd.Error", err)
	}
	assert.Equal(t, "exit code", gitErr.ExitCode, 128)
	assert.Contains(t, gitErr.Stderr, "nothing")
}

func TestRun_PreservesConfigFromEnvironment(t *testing.T) {
	t.Setenv("GIT_CONFIG_COUNT", "1")
	t.Setenv("GIT_CONFIG_KEY_0", "user.name")
	t.Setenv("GIT_CONFIG_VALUE_0", "mine")
	for key, expected := range map[string]string{"user.name": "mine", "core.hooksPath": "/dev/null"} {
		actual, err := gitcmd.Line(t.Context(), t.TempDir(), "config", key)
		assert.NoError(t, err)
		assert.Equal(t, key, actual, expected)
	}
}
