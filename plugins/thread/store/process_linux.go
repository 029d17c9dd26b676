package store

import (
	"fmt"
	"os"
	"strings"
)

// readProcessStartTime returns the start time of the process pid, or "" if it is not running.
func readProcessStartTime(pid int) string {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return ""
	}
	const state, startTime = 0, 19 // field indexes after the command name; see proc(5)
	_, afterName, _ := strings.CutLast(string(stat), ")")
	fields := strings.Fields(afterName)
	if len(fields) <= startTime || fields[state] == "Z" || fields[state] == "X" {
		return ""
	}
	return fields[startTime]
}

// ReadPIDNamespace identifies the PID namespace of this process.
func ReadPIDNamespace() string {
	namespace, _ := os.Readlink("/proc/self/ns/pid") // the kernel may lack PID namespaces
	return namespace
}

// ReadBootID identifies the running kernel, or returns "" if it is unknown.
func ReadBootID() string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // empty after an error
	return strings.TrimSpace(string(boot))
}

// ReadMachineID returns a value that is equal for processes that share one set of process ids, or "" if it is unknown.
func ReadMachineID() string {
	boot := ReadBootID()
	namespace := ReadPIDNamespace()
	name, nameErr := os.Hostname() // machines restored from one snapshot differ only in this
	if boot == "" || namespace == "" || nameErr != nil {
		return ""
	}
	return fmt.Sprintf("%s %s %s %d", name, boot, namespace, os.Getuid())
}
