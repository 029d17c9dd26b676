package staging_test

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/extension/staging"
	"spindle/sdk/sdktest"
)

// A concurrent reader observes every state that a crash could leave.
func TestReplace_TargetIsNeverMissing(t *testing.T) {
	t.Parallel()
	parent := t.TempDir()
	target := filepath.Join(parent, "kit")
	assert.NoError(t, os.Mkdir(target, 0o755))
	stop, readerErr := make(chan struct{}), make(chan error, 1)
	go func() {
		defer close(readerErr)
		for {
			select {
			case <-stop:
				return
			default:
			}
			if _, err := os.Lstat(target); err != nil {
				readerErr <- err
				return
			}
		}
	}()
	for i := range 200 {
		area, err := staging.Open(parent)
		assert.NoError(t, err)
		sdktest.WriteFile(t, filepath.Join(area.Path("new"), "version"), strconv.Itoa(i))
		assert.NoError(t, area.Replace(target, "new"))
		area.Close()
	}
	close(stop)
	assert.NoError(t, <-readerErr)
	assert.Equal(t, "version", sdktest.ReadFile(t, filepath.Join(target, "version")), "199")
}
