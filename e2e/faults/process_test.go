//go:build linux

package faults

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// process is a snapshot from /proc. Its memory sizes exclude mapped files, which processes share.
type process struct {
	pid, parentPID           int
	name, program            string
	environment              []string
	zombie                   bool
	residentBytes, peakBytes int
}

func (p process) String() string {
	return fmt.Sprintf("%s[%d] %d MiB", p.name, p.pid, p.residentBytes/mib)
}

// listProcesses returns the processes whose inherited HOME is under dir, which includes detached ones, and their
// zombie children.
func listProcesses(dir string) []process {
	entries, _ := os.ReadDir("/proc") // warmUp fails if no process is found
	var found, zombies []process
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		switch environment := readProcFile(pid, "environ"); {
		case bytes.Contains(environment, []byte("HOME="+dir+"/")):
			p := inspectProcess(pid)
			p.environment = strings.Split(string(environment), "\x00")
			found = append(found, p)
		case len(environment) == 0 && bytes.Contains(readProcFile(pid, "stat"), []byte(") Z ")):
			zombies = append(zombies, inspectProcess(pid))
		}
	}
	for _, zombie := range zombies {
		if slices.ContainsFunc(found, func(p process) bool { return p.pid == zombie.parentPID }) {
			zombie.zombie = true
			found = append(found, zombie)
		}
	}
	return found
}

func joinProcPath(pid int, name string) string {
	return filepath.Join("/proc", strconv.Itoa(pid), name)
}

func readProcFile(pid int, name string) []byte {
	content, _ := os.ReadFile(joinProcPath(pid, name)) // the process may have exited
	return content
}

// readStatus parses a status file of /proc/PID. Sizes are in KiB.
func readStatus(pid int, name string) map[string]string {
	status := map[string]string{}
	for line := range strings.Lines(string(readProcFile(pid, name))) {
		key, value, _ := strings.Cut(line, ":")
		status[key] = strings.TrimSuffix(strings.TrimSpace(value), " kB")
	}
	return status
}

func inspectProcess(pid int) process {
	status := readStatus(pid, "status")
	parseField := func(key string) int {
		n, _ := strconv.Atoi(status[key])
		return n
	}
	program, _ := os.Readlink(joinProcPath(pid, "exe"))
	return process{
		pid: pid, parentPID: parseField("PPid"), name: status["Name"], program: program,
		residentBytes: parseField("RssAnon") << 10, peakBytes: (parseField("VmHWM") - parseField("RssFile")) << 10,
	}
}

func (p process) kill() { _ = syscall.Kill(p.pid, syscall.SIGKILL) } // the process may have exited

func (p process) listOpenFiles() []string {
	entries, _ := os.ReadDir(joinProcPath(p.pid, "fd"))
	var targets []string
	for _, entry := range entries {
		target, _ := os.Readlink(joinProcPath(p.pid, "fd/"+entry.Name()))
		targets = append(targets, filepath.Base(target))
	}
	return targets
}

func (p process) readThreadStatuses() (statuses []map[string]string) {
	entries, _ := os.ReadDir(joinProcPath(p.pid, "task")) // the process may have exited
	for _, entry := range entries {
		statuses = append(statuses, readStatus(p.pid, "task/"+entry.Name()+"/status"))
	}
	return statuses
}

// countWakeups returns how often the process's threads have blocked. Unlike CPU time, it does not grow with machine load.
func (p process) countWakeups() (wakeupCount int) {
	for _, status := range p.readThreadStatuses() {
		count, _ := strconv.Atoi(status["voluntary_ctxt_switches"]) // 0 if the thread has exited
		wakeupCount += count
	}
	return wakeupCount
}

// isRunnable reports whether a thread is running or waiting for a CPU, as one in a busy loop always is.
func (p process) isRunnable() bool {
	return slices.ContainsFunc(p.readThreadStatuses(), func(status map[string]string) bool {
		return strings.HasPrefix(status["State"], "R")
	})
}

func sumOver(processes []process, measure func(process) int) (total int) {
	for _, p := range processes {
		total += measure(p)
	}
	return total
}
