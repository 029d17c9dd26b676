package filecache_test

import (
	"os"
	"path/filepath"
	"testing"

	"spindle/internal/assert"
	"spindle/internal/filecache"
)

func TestCache_RereadsOnlyChangedFiles(t *testing.T) {
	dir := t.TempDir()
	var directories, files filecache.Cache[string, string]
	var readNames []string
	getContent := func() string {
		readNames = nil
		return directories.Get(nil, dir, func(reads *filecache.Reads) (content string) {
			entries, err := reads.Dir(dir)
			assert.NoError(t, err)
			for _, entry := range entries {
				content += files.Get(reads, entry.Name(), func(reads *filecache.Reads) string {
					readNames = append(readNames, entry.Name())
					text, err := reads.Text(filepath.Join(dir, entry.Name()))
					assert.NoError(t, err)
					return string(text)
				})
			}
			return content
		})
	}
	pathA, pathB := filepath.Join(dir, "a"), filepath.Join(dir, "b")
	assert.WriteFile(t, pathA, "1")
	assert.WriteFile(t, pathB, "2")
	assert.WaitUntil(t, "a cache hit", func() bool { return getContent() == "12" && readNames == nil })

	// The size and the modification time stay the same, as after `cp -p`.
	oldInfo, err := os.Stat(pathB)
	assert.NoError(t, err)
	assert.WriteFile(t, pathB, "3")
	assert.NoError(t, os.Chtimes(pathB, oldInfo.ModTime(), oldInfo.ModTime()))
	assert.Equal(t, "content", getContent(), "13")
	assert.Equal(t, "files read", readNames, []string{"b"})
}
