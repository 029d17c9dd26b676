package sqlite

import (
	"testing"

	"spindle/internal/assert"
)

func TestIsMountedWithLocalLocks_ByTypeAndOption(t *testing.T) {
	const mountInfo = `40 1 0:50 / /a rw shared:2 - nfs4 server:/a rw,vers=4.2,local_lock=none,addr=192.0.2.1
41 1 0:51 / /b rw - nfs server:/b rw,vers=3,nolock,local_lock=all
42 1 0:52 / /c\040d rw - fuse.sshfs server:/c rw,user_id=0
43 1 0:53 / /e rw - cifs //server/e rw,nobrl
`
	for device, expected := range map[string]bool{"0:50": false, "0:51": true, "0:52": true, "0:53": true, "0:5": false} {
		assert.Equal(t, device, isMountedWithLocalLocks(mountInfo, device), expected)
	}
}
