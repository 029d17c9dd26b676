package rundir

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"spindle/internal/assert"
)

func TestRemoveStaleDirs_SkipsRunningAndStartingHosts(t *testing.T) {
	parent := filepath.Join(t.TempDir(), "hosts")
	liveHostDir, err := createLockedDir(parent)
	deadHostDir, startingHostDir := filepath.Join(parent, "dead"), filepath.Join(parent, "starting")
	for _, dir := range []string{deadHostDir, startingHostDir} {
		err = errors.Join(err, os.Mkdir(dir, 0o700), os.WriteFile(filepath.Join(dir, lockName), nil, 0o600))
	}
	for _, dir := range []string{liveHostDir, deadHostDir} {
		err = errors.Join(err, os.Chtimes(filepath.Join(dir, lockName), time.Time{}, time.Now().Add(-time.Hour)))
	}
	assert.NoError(t, err)
	removeStaleDirs(parent)
	for dir, expected := range map[string]bool{liveHostDir: true, startingHostDir: true, deadHostDir: false} {
		_, err := os.Stat(dir)
		assert.Equal(t, dir+" exists", err == nil, expected)
	}
}
