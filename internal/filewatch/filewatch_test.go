package filewatch_test

import (
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"spindle/internal/assert"
	"spindle/internal/filewatch"
)

func TestWatch_RecursiveFollowsTreeChanges(t *testing.T) {
	t.Parallel()
	root, linkedDir := filepath.Join(t.TempDir(), "not", "yet"), t.TempDir()
	var reported sync.Map
	stop, err := filewatch.Watch(root, filewatch.Options{Window: time.Millisecond, Recursive: true}, func(changed []string) {
		for _, path := range changed {
			reported.Store(path, true)
		}
	})
	assert.NoError(t, err)
	defer stop()
	// Stopping another watch must not remove the directories that both use.
	stopOther, err := filewatch.Watch(root, filewatch.Options{}, func([]string) {})
	assert.NoError(t, err)
	stopOther()

	waitForReport := func(name string) {
		t.Helper()
		assert.WaitUntil(t, "a report of "+name, func() bool {
			_, ok := reported.Load(filepath.Join(root, name))
			return ok
		})
	}
	assert.NoError(t, os.MkdirAll(root+"/a/b", 0o755))
	waitForReport("a/b")
	assert.WriteFile(t, root+"/a/b/1", "")
	waitForReport("a/b/1")
	assert.NoError(t, os.Rename(root+"/a", root+"/moved"))
	waitForReport("moved/b")
	assert.WriteFile(t, root+"/moved/b/2", "")
	waitForReport("moved/b/2")
	assert.NoError(t, os.Mkdir(linkedDir+"/inner", 0o755))
	assert.NoError(t, os.Symlink(root, linkedDir+"/loop"))
	assert.NoError(t, os.Symlink(linkedDir, root+"/link"))
	waitForReport("link/inner")
	assert.WriteFile(t, linkedDir+"/inner/3", "")
	waitForReport("link/inner/3")
}
