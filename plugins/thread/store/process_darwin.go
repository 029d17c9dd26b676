package store

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// readProcessStartTime returns the start time of the process pid, or "" if it is not running.
func readProcessStartTime(pid int) string {
	const zombie = 5 // SZOMB in sys/proc.h
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil || info.Proc.P_stat == zombie {
		return ""
	}
	return strconv.FormatInt(info.Proc.P_starttime.Nano(), 10)
}

// ReadPIDNamespace returns "", because macOS has no PID namespaces.
func ReadPIDNamespace() string { return "" }

// ReadMachineID returns a value that is equal for processes that share one set of process ids, or "" if it is unknown.
func ReadMachineID() string { return ReadBootID() }

// ReadBootID identifies the running kernel, or returns "" if it is unknown.
func ReadBootID() string {
	boot, err := unix.Sysctl("kern.bootsessionuuid")
	if err != nil {
		return ""
	}
	return boot
}
