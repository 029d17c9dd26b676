package fileio_test

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"spindle/internal/assert"
	"spindle/internal/fileio"
)

func readLinkOrEmpty(entry string, _ bool) (string, error) {
	target, _ := os.Readlink(entry)
	return target, nil
}

func TestWalkSymlinks_AgreesWithEvalSymlinks(t *testing.T) {
	root := t.TempDir()
	assert.NoError(t, os.MkdirAll(filepath.Join(root, "a/a/a"), 0o755))
	for link, target := range map[string]string{"b": "a/a", "c": root + "/b/", "a/b": "../c/..", "a/a/b": ".", "a/a/c": "../../b/a"} {
		assert.NoError(t, os.Symlink(target, filepath.Join(root, link)))
	}
	random := rand.New(rand.NewPCG(1, 2))
	names := []string{"a", "b", "c", "..", ".", ""}
	comparedCount := 0
	for range 1000 {
		components := []string{root}
		for range random.IntN(6) {
			components = append(components, names[random.IntN(len(names))])
		}
		path := strings.Join(components, "/")
		expected, err := filepath.EvalSymlinks(path)
		if err != nil {
			continue
		}
		actual, err := fileio.WalkSymlinks(path, readLinkOrEmpty)
		assert.NoError(t, err)
		assert.Equal(t, path, actual, expected)
		comparedCount++
	}
	assert.Equal(t, "at least 300 paths exist", comparedCount >= 300, true)
}

func TestWalkSymlinks_Errors(t *testing.T) {
	_, err := fileio.WalkSymlinks("/loop", func(_ string, isLast bool) (string, error) {
		if isLast {
			return "loop", nil
		}
		return "", nil
	})
	assert.Equal(t, "a loop is ELOOP", errors.Is(err, syscall.ELOOP), true)
	_, err = fileio.WalkSymlinks("/a/b", func(string, bool) (string, error) { return "", fs.ErrNotExist })
	assert.Equal(t, "the callback's error is returned", errors.Is(err, fs.ErrNotExist), true)
	_, err = fileio.WalkSymlinks("a/b", readLinkOrEmpty)
	assert.Equal(t, "a relative path is rejected", err != nil, true)
}
