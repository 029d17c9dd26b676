//go:build linux

package subprocess

import (
	"bytes"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// BecomeSubreaper makes this process the parent of any descendant whose own parent dies.
func BecomeSubreaper() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// SelfPath returns a path that runs the current executable, even after an upgrade has replaced its file.
func SelfPath() (string, error) { return "/proc/self/exe", nil }

// SetProcessName sets the name that ps shows, which for [SelfPath] would be "exe".
func SetProcessName(name string) { _ = os.WriteFile("/proc/self/comm", []byte(name), 0) } // a failure is harmless

// ResidentBytes returns a process's resident memory, or 0 if it is not known.
func ResidentBytes(pid int) int64 {
	statm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	var totalPages, residentPages int64
	_, _ = fmt.Sscan(string(statm), &totalPages, &residentPages)
	return residentPages * int64(os.Getpagesize())
}

func listProcesses() []processInfo {
	entries, _ := os.ReadDir("/proc")
	var processes []processInfo
	var stat [128]byte // enough for the fields up to the parent's pid
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		fd, err := unix.Open("/proc/"+entry.Name()+"/stat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		n, _ := unix.Read(fd, stat[:])
		_ = unix.Close(fd)
		line := stat[:max(n, 0)]
		if fields := bytes.Fields(line[bytes.LastIndexByte(line, ')')+1:]); len(fields) > 1 {
			parentPID, _ := strconv.Atoi(string(fields[1]))
			processes = append(processes, processInfo{pid, parentPID})
		}
	}
	return processes
}

func peekExitedChild() (info unix.Siginfo, err error) {
	err = unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
	return info, err
}

func hasChildren() bool {
	_, err := peekExitedChild()
	return err == nil
}

func hasZombies() bool {
	info, err := peekExitedChild()
	return err == nil && info.Signo != 0
}
