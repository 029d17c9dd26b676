package fileio_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"spindle/internal/assert"
	"spindle/internal/fileio"
)

// assertOnlyFile checks the content and mode of a file, and that no temporary file remains in its directory.
func assertOnlyFile(t *testing.T, path, content string, mode fs.FileMode) {
	t.Helper()
	info, err := os.Stat(path)
	assert.NoError(t, err)
	entries, err := os.ReadDir(filepath.Dir(path))
	assert.NoError(t, err)
	assert.Equal(t, "content", assert.ReadFile(t, path), content)
	assert.Equal(t, "mode", info.Mode(), mode)
	assert.Equal(t, "directory entry count", len(entries), 1)
}

func TestWriteAtomic_FileModes(t *testing.T) {
	t.Parallel()
	path, link := filepath.Join(t.TempDir(), "f"), filepath.Join(t.TempDir(), "link")
	assert.NoError(t, os.Symlink(path, link))
	assert.NoError(t, fileio.WriteAtomic(link, []byte("new"), 0o700))
	assertOnlyFile(t, path, "new", 0o700)
	assert.NoError(t, os.Chmod(path, 0o666))
	assert.NoError(t, fileio.WriteAtomic(link, []byte("kept"), 0o600))
	assertOnlyFile(t, path, "kept", 0o666)
	assert.NoError(t, fileio.WritePrivate(link, []byte("secret")))
	assertOnlyFile(t, path, "secret", 0o600)
}

func TestWrite_FailurePreservesOldFile(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "f")
	assert.NoError(t, fileio.CreateAtomic(path, []byte("old")))
	if err := fileio.CreateAtomic(path, []byte("new")); !errors.Is(err, fs.ErrExist) {
		t.Errorf("the second CreateAtomic returned %v, expected ErrExist", err)
	}
	failingReader := struct {
		io.Reader
		io.Seeker
	}{Reader: io.MultiReader(strings.NewReader("half"), iotest.ErrReader(syscall.EIO))}
	if err := fileio.NewJournal(t.TempDir()).WriteFrom(path, failingReader, 0o644); !errors.Is(err, syscall.EIO) {
		t.Errorf("WriteFrom returned %v, expected EIO", err)
	}
	assertOnlyFile(t, path, "old", 0o600)
}

func TestWriteAtomic_ReadOnlyDirectory(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	assert.NoError(t, fileio.CreateAtomic(dir+"/f", []byte("a longer text")))
	assert.NoError(t, os.Chmod(dir, 0o500))
	defer func() { assert.NoError(t, os.Chmod(dir, 0o700)) }()
	assert.NoError(t, fileio.WriteAtomic(dir+"/f", []byte("short"), 0o644))
	assertOnlyFile(t, dir+"/f", "short", 0o600)
}

func TestWriteAtomic_PreservesHardLinks(t *testing.T) {
	t.Parallel()
	path, hardLink := filepath.Join(t.TempDir(), "f"), filepath.Join(t.TempDir(), "twin")
	assert.NoError(t, fileio.CreateAtomic(path, []byte("old")))
	assert.NoError(t, os.Link(path, hardLink))
	for _, content := range []string{"a longer text", "short", "", "again"} {
		assert.NoError(t, fileio.WriteAtomic(path, []byte(content), 0o644))
		assertOnlyFile(t, path, content, 0o600)
		assertOnlyFile(t, hardLink, content, 0o600)
	}
}
