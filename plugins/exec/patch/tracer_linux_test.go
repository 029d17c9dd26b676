package patch_test

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"spindle/internal/assert"
)

// tracer kills a plugin and its host when the plugin enters a given one of its system calls that change files.
type tracer struct {
	pluginPID, hostPID int
	shouldKill         func() bool
	killed             atomic.Bool
	done               chan struct{} // closed when the plugin has exited
}

// startTracer calls shouldKill before each such call.
func startTracer(t *testing.T, pluginPID, hostPID int, shouldKill func() bool) *tracer {
	tr := &tracer{pluginPID: pluginPID, hostPID: hostPID, shouldKill: shouldKill, done: make(chan struct{})}
	group, err := unix.Getpgid(pluginPID)
	assert.NoError(t, err)
	attached := make(chan error)
	go func() {
		defer close(tr.done)
		// ptrace requests must come from one thread. It is unlocked, since its exit would signal children that it started earlier.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := tr.attachThreads()
		attached <- err
		if err == nil {
			tr.traceCalls(group)
		}
	}()
	if err := <-attached; err != nil {
		t.Fatalf("this test needs permission to ptrace its descendants: %v", err)
	}
	return tr
}

func callPtrace(request, threadID int, address uintptr, data uintptr) error {
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(threadID), address, data, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// attachThreads repeats until it finds no new thread.
func (tr *tracer) attachThreads() error {
	seen := map[int]bool{}
	for count := -1; count < len(seen); {
		count = len(seen)
		entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", tr.pluginPID))
		if err != nil {
			return err
		}
		for _, entry := range entries {
			threadID, _ := strconv.Atoi(entry.Name()) // each name is a number
			if seen[threadID] {
				continue
			}
			seen[threadID] = true
			err := callPtrace(unix.PTRACE_SEIZE, threadID, 0, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_TRACECLONE)
			if err == nil {
				err = unix.PtraceInterrupt(threadID)
			}
			if err != nil && threadID == tr.pluginPID { // another thread may have exited, or be traced since its creation
				return err
			}
		}
	}
	return nil
}

func (tr *tracer) traceCalls(group int) {
	for {
		var status unix.WaitStatus
		threadID, err := unix.Wait4(-group, &status, unix.WALL|unix.WNOTHREAD, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil || threadID == tr.pluginPID && !status.Stopped() {
			return
		}
		if !status.Stopped() {
			continue
		}
		signal := 0
		if status.StopSignal() == unix.SIGTRAP|0x80 {
			tr.countCall(threadID)
		} else if status.StopSignal() != unix.SIGTRAP {
			signal = int(status.StopSignal())
		}
		_ = unix.PtraceSyscall(threadID, signal) // it may have been killed
	}
}

func (tr *tracer) countCall(threadID int) {
	var info struct { // struct ptrace_syscall_info
		operation uint8
		_         [23]byte
		number    uint64
		arguments [6]uint64
	}
	_, _, errno := unix.Syscall6(
		unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(threadID), unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
	if errno != 0 || info.operation != unix.PTRACE_SYSCALL_INFO_ENTRY || !tr.changesFile(info.number, info.arguments[0]) {
		return
	}
	if !tr.killed.Load() && tr.shouldKill() {
		_ = unix.Kill(tr.hostPID, unix.SIGKILL) // first, or it would restart the plugin
		_ = unix.Kill(tr.pluginPID, unix.SIGKILL)
		tr.killed.Store(true)
	}
}

// changesFile omits openat: a write or an flock follows each creation of a file.
func (tr *tracer) changesFile(number, descriptor uint64) bool {
	switch number {
	case unix.SYS_RENAMEAT, unix.SYS_LINKAT, unix.SYS_UNLINKAT, unix.SYS_MKDIRAT, unix.SYS_FTRUNCATE, unix.SYS_PWRITE64, unix.SYS_FLOCK:
		return true
	case unix.SYS_WRITE:
		target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", tr.pluginPID, descriptor)) // "" is no file
		return strings.HasPrefix(target, "/")
	}
	return false
}
