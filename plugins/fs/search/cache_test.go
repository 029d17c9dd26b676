package search

import (
	"os/exec"
	"slices"
	"testing"
	"time"

	"spindle/internal/assert"
	"spindle/sdk/sdktest"
)

func TestListingCache_DetectsDirectoryChanges(t *testing.T) {
	root, err := resolveDir(t.TempDir())
	assert.NoError(t, err)
	runShell := func(script string) {
		command := exec.CommandContext(t.Context(), "sh", "-ec", script)
		command.Dir = root
		assert.NoError(t, command.Run())
	}
	findPaths := func() (paths []string) {
		files, err := Find(t.Context(), ".go$", []string{root})
		assert.NoError(t, err)
		for _, file := range files {
			paths = append(paths, file.Path)
		}
		slices.Sort(paths)
		return paths
	}
	cache := getListingCache()
	cache.minAge = 20 * time.Millisecond // above the kernel's clock tick
	runShell("mkdir -p a b c d/e; touch a/deleted.go b/old.go c/hidden.go c/.ignore d/e/moved.go; touch -r a times")
	sdktest.WaitUntil(t, "all 6 directories to be cached, which requires $TMPDIR on a local file system", func() bool {
		findPaths()
		return len(cache.listings) == 6
	})
	assert.Equal(t, "cached paths", findPaths(), []string{"a/deleted.go", "b/old.go", "c/hidden.go", "d/e/moved.go"})
	runShell("rm a/deleted.go; touch -r times a; mv b/old.go b/new.go; echo hidden.go > c/.ignore; mv d/e d/f; mkdir d/e")
	assert.Equal(t, "paths after changes", findPaths(), []string{"b/new.go", "d/f/moved.go"})
	runShell("touch a/again.go")
	assert.Equal(t, "paths after a second change", findPaths(), []string{"a/again.go", "b/new.go", "d/f/moved.go"})
}
