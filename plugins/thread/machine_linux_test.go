//go:build interop

package thread_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/gofrs/flock"

	"spindle/internal/assert"
	"spindle/sdk/sdktest"
)

// ramfs substitutes for a network file system, since it is not among the known local types. The test process acts as the
// other machine, through symbolic links to the two lock files.
func TestInteropOpen_RejectsStoreOpenOnAnotherMachine(t *testing.T) {
	t.Parallel()
	mountDir, lockDir := t.TempDir(), t.TempDir()
	ownerPath, usersPath := filepath.Join(lockDir, "threads.sqlite.machine"), filepath.Join(lockDir, "threads.sqlite.users")
	sdktest.WriteFile(t, ownerPath, "other-boot other-machine\n")
	users := flock.New(usersPath)
	assert.NoError(t, users.RLock())
	const format = `unshare -rm sh -c 'mount -t ramfs none %[1]s && ln -s %s %s %[1]s && exec "$0" "$@"'`
	start := func() *threadFixture {
		return startWrapped(t, filepath.Join(mountDir, "threads.sqlite"), fmt.Sprintf(format, mountDir, ownerPath, usersPath))
	}
	_, failure := start().CallJSON("thread/start", "{}")
	assert.Contains(t, sdktest.JSON(t, failure), "is open on the machine", "other-machine")

	assert.NoError(t, users.Unlock())
	start().runTurns("one")
	hostName, err := os.Hostname()
	assert.NoError(t, err)
	assert.Contains(t, sdktest.ReadFile(t, ownerPath), " "+hostName+"\n")
	isUnused, err := users.TryLock()
	assert.NoError(t, err)
	assert.Equal(t, "the users file is unlocked while the host runs", isUnused, false)
}
