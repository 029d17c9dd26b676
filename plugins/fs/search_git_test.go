package fs_test

import (
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/sdktest"
)

func TestSearch_OmitsGitDirectories(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, `
		git init -q repo; cd repo; git commit -q --allow-empty -m first
		mkdir src .github; touch src/Größe.md .github/commit.yml
		git init -q src/nested; touch src/nested/.git/commit
		ln -s .git/hooks hooks; ln -s .git/COMMIT_EDITMSG commit-link`)
	assert.Equal(t, "größe", joinPaths(w.findFiles("größe", "repo")), "src/Größe.md")
	assert.Equal(t, "commit", joinPaths(w.findFiles("commit", "repo")), ".github/commit.yml")
	assert.Equal(t, "a root inside .git", joinPaths(w.findFiles("commit", "repo/.git/hooks")), "")
}
