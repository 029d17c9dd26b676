//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

// Each user namespace has its own inotify limits, so the test does not affect other processes.
func TestWatch_NamesInotifyLimit(t *testing.T) {
	for _, limit := range []string{"watches", "instances"} {
		wrapper := filepath.Join(t.TempDir(), "wrapper")
		const format = "#!/bin/sh\nexec unshare -r sh -c 'echo 0 >/proc/sys/user/max_inotify_%s && exec \"$0\" \"$@\"' %q \"$@\"\n"
		syscall.ForkLock.RLock() // executing the file fails with ETXTBSY if another test's child inherits it open
		err := os.WriteFile(wrapper, fmt.Appendf(nil, format, limit, sdktest.Binary(t)), 0o700)
		syscall.ForkLock.RUnlock()
		assert.NoError(t, err)
		server := sdktest.Start(t, sdktest.Options{Binary: wrapper})
		sdktest.CallErrorKind(server, protocol.FsWatch, protocol.FsWatchParams{WatchID: "w", Path: server.Work}, "osError",
			"fs.inotify.max_user_"+limit)
	}
}
