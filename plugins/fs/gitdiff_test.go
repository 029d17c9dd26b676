package fs_test

import (
	"os"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

const pushedRepository = `git init -q --bare remote; git init -q -b main repo; cd repo; mkdir sub; echo one > a; echo one > sub/b
	echo '*.log' > .gitignore; git add .; git commit -qm first; git remote add origin ../remote; git push -q origin main
`

func (w workspace) getDiff(cwd string) protocol.GitDiffToRemoteResponse {
	w.t.Helper()
	return sdktest.Call(w, protocol.GitDiffToRemote, protocol.GitDiffToRemoteParams{Cwd: w.joinWorkPath(cwd)})
}

func TestGitDiff_ReproducesWorkingTree(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, pushedRepository)
	pushed := w.runShell("git -C repo rev-parse HEAD")
	assert.Equal(t, "diff", w.getDiff("repo"), protocol.GitDiffToRemoteResponse{Sha: pushed})

	w.runShell(`cd repo; git commit -q --allow-empty -m ahead; git push -q origin main; git checkout -q -b topic HEAD~
		echo two >> a; git commit -qam unpushed; git mv sub/b sub/c; git config diff.noprefix true; git config color.ui always
		echo new > './-é "x*'; printf '\0\1' > sub/binary; touch empty skipped.log; ln -s a link; git init -q nested`)
	const state = "cd repo/.git; find . -type f | sort | xargs cksum"
	before := w.runShell(state)
	diff := w.getDiff("repo/sub")
	assert.Equal(t, "commit", diff.Sha, pushed)
	assert.Equal(t, "shell output", w.runShell(state), before)
	sdktest.WriteFile(t, w.joinWorkPath("patch"), diff.Diff)
	w.runShell("git clone -q -b main remote copy; cd copy; git checkout -q " + pushed +
		"; git apply ../patch; rm ../repo/skipped.log; diff -r -x .git -x nested . ../repo")
}

func TestGitDiff_UsesNearestPushedCommit(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, pushedRepository+`git branch topic; echo two >> a; git commit -qam second; git push -q origin main
		git checkout -q topic; echo two >> sub/b; git commit -qam mine; git merge -q --no-edit main; git checkout -q --detach`)
	assert.Equal(t, "commit", w.getDiff("repo").Sha, w.runShell("git -C repo rev-parse main"))
}

func TestGitDiff_RunsNoConfiguredProgram(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, pushedRepository+`
		git clone -q -b main ../remote module; git add module 2>/dev/null; git commit -qm module
		printf '#!/bin/sh\necho "$1" >> "%s/../ran"\n' "$PWD" > ../trap; chmod +x ../trap; trap="'$PWD/../trap'"
		for repo in . module; do
			echo '* filter=a=b diff=conv' > $repo/.git/info/attributes; cp ../trap $repo/.git/hooks/post-index-change; echo ONE > $repo/a
			for key in filter.a=b.clean diff.conv.textconv diff.conv.command diff.external core.fsmonitor; do
				git -C $repo config $key "$trap $key"
			done
		done
		git config filter.a=b.required true; echo new > untracked`)
	diff := w.getDiff("repo").Diff
	if _, err := os.Stat(w.joinWorkPath("ran")); err == nil || !strings.Contains(diff, "+ONE") || !strings.Contains(diff, "+new") {
		t.Errorf("ran %q for the diff:\n%s", w.runShell("cat ran || true"), diff)
	}
	ran := w.runShell("git -C repo diff >/dev/null 2>&1 || true; cat ran")
	if !strings.Contains(ran, "filter.a=b.clean") || !strings.Contains(ran, "core.fsmonitor") {
		t.Errorf("plain git ran only %q, so the test proves nothing", ran)
	}
}

func TestGitDiff_Errors(t *testing.T) {
	w := newWorkspace(t, sdktest.Start,
		"git init -q empty; git init -q local; git -C local commit -q --allow-empty -m first; "+pushedRepository+"touch huge")
	assert.NoError(t, os.Truncate(w.joinWorkPath("repo/huge"), 65<<20))
	for cwd, cause := range map[string]string{
		"missing": "the directory is not in a git repository", "empty": "the repository has no commit", "local": "no remote has",
		"repo": "with huge, the untracked files",
	} {
		sdktest.CallErrorKind(w, protocol.GitDiffToRemote, protocol.GitDiffToRemoteParams{Cwd: cwd}, "gitDiffFailed",
			`failed to compute git diff to remote for cwd: "`+cwd+`": `+cause)
	}
}
