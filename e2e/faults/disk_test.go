//go:build linux && interop

package faults

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"spindle/internal/assert"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func init() { rootFaults = []fault{{name: "processes/a full disk", run: testFullDisk}} }

const diskBytes = 64 * mib

// mountSmallHome requires root. The mount is visible only to this goroutine's thread and the processes that it starts.
func mountSmallHome(f *faultFixture) {
	runtime.LockOSThread() // never unlocked, so that the thread and its mount namespace end with the case
	assert.NoError(f.t, unix.Unshare(unix.CLONE_NEWNS))
	assert.NoError(f.t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	assert.NoError(f.t, unix.Mount("tmpfs", f.home, "tmpfs", 0, "size=64m"))
	f.t.Cleanup(func() { assert.NoError(f.t, unix.Unmount(f.home, unix.MNT_DETACH)) })
	f.writeConfig("")
}

// On a full disk, the server acknowledges nothing that it cannot store and still ends a running turn. It recovers
// once space is freed.
func testFullDisk(f *faultFixture) {
	mountSmallHome(f)
	s := f.startServer(serverOptions{})
	thread, full := s.startThread(unrestricted), make(chan struct{})
	running := s.startTurn(thread, f.newPrompt(scripted.Say("before the disk is full"), scripted.Hold(full), newLongMessage(mib)))
	s.awaitMessage("item/completed", "before the disk is full")
	config := sdktest.ReadFile(f.t, filepath.Join(f.home, "config.toml"))

	filler := filepath.Join(f.home, "filler")
	if err := os.WriteFile(filler, make([]byte, diskBytes), 0o644); !errors.Is(err, unix.ENOSPC) {
		f.t.Fatalf("filling the disk returned %v, expected ENOSPC", err)
	}
	close(full)
	s.expectTurnStatus(running, "completed", "failed")
	for range 30 { // enough to exhaust any space that the store has preallocated
		turn, err := s.beginTurn(thread, f.newPrompt(newLongMessage(64<<10)))()
		if err == nil {
			s.expectTurnStatus(turn, "completed", "failed")
		} else if !isErrorResponse(err) || !strings.Contains(err.Error(), "full") && !strings.Contains(err.Error(), "space") {
			f.t.Fatalf("turn/start returned %v, expected an error that names the cause", err)
		}
	}
	_, err := s.tryCall("config/value/write", `{"keyPath":"model","value":"another","mergeStrategy":"replace"}`)
	if !isErrorResponse(err) || sdktest.ReadFile(f.t, filepath.Join(f.home, "config.toml")) != config {
		f.t.Errorf("config/value/write returned %v, expected an error and an unchanged config.toml", err)
	}

	assert.NoError(f.t, os.Remove(filler))
	s.assertThreadUsable(thread)
}
