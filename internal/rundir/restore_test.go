package rundir

import (
	"os"
	"path/filepath"
	"testing"

	"spindle/internal/assert"
)

func createTestDir(t *testing.T) (dir *Dir, parent string) {
	parent = filepath.Join(t.TempDir(), "hosts")
	path, err := createLockedDir(parent)
	assert.NoError(t, err)
	return &Dir{Path: path}, parent
}

func TestRestore_ParentRemoved(t *testing.T) {
	dir, parent := createTestDir(t)
	assert.NoError(t, dir.PublishPort(4500))
	assert.NoError(t, os.RemoveAll(parent))
	assert.NoError(t, dir.Restore())
	assert.NoError(t, checkPrivateDir(dir.Path))
	assert.Equal(t, "ports", listPortsIn(parent), []uint16{4500})
}

func TestRestore_RejectsParentThatIsNotPrivate(t *testing.T) {
	dir, parent := createTestDir(t)
	assert.NoError(t, os.Chmod(parent, 0o777))
	assert.Equal(t, "rejected", dir.Restore() != nil, true)
}

func TestListPorts_SkipsDeadHost(t *testing.T) {
	dir, parent := createTestDir(t)
	assert.NoError(t, dir.PublishPort(4500))
	deadHostDir := &Dir{Path: filepath.Join(parent, "dead")}
	assert.NoError(t, createPrivateDir(deadHostDir.Path))
	assert.NoError(t, os.WriteFile(filepath.Join(deadHostDir.Path, lockName), nil, 0o600))
	assert.NoError(t, deadHostDir.PublishPort(4501))
	assert.Equal(t, "ports", listPortsIn(parent), []uint16{4500})
}
