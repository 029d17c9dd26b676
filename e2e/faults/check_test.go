//go:build linux

package faults

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest/scripted"
)

// A server is idle if its threads wake at most maxIdleWakeups times in idleWindow and none is runnable at the end.
const (
	idleWindow     = 500 * time.Millisecond
	maxIdleWakeups = 20
)

// exitTimeout is how long a process may outlive its server. It is shorter than any timeout that would end the process anyway.
const exitTimeout = 20 * time.Second

// usage is the resource usage of an idle server.
type usage struct {
	processes, descriptors, bytes int
	goroutines                    int // in the host and its plugins; 0 if the server reports none, and in an allowance 0 means no limit
}

// defaultAllowance is the growth that pools and uncollected garbage can cause.
var defaultAllowance = usage{descriptors: 24, bytes: 64 * mib}

// probes maps each plugin to a request that it serves without changing the server's state.
var probes = map[string]struct{ method, params string }{
	"thread":    {"thread/loaded/list", `{}`},
	"turn":      {"collaborationMode/list", `{}`},
	"exec":      {"command/exec", `{"command":["true"],"sandboxPolicy":{"type":"dangerFullAccess"}}`},
	"fs":        {"fs/getMetadata", `{"path":"/"}`},
	"mcp":       {"mcpServerStatus/list", `{}`},
	"account":   {"account/read", `{}`},
	"config":    {"config/read", `{}`},
	"extension": {"skills/list", `{}`},
	"feedback":  {"feedback/save", `{"classification":"bug","savePath":"$NEW_FILE"}`},
}

func (s *server) probePlugin(plugin string) error {
	p := probes[plugin]
	file := filepath.Join(s.dir, fmt.Sprint("probe", time.Now().UnixNano()))
	_, err := s.tryCall(p.method, "%s", strings.Replace(p.params, "$NEW_FILE", file, 1))
	return err
}

func (s *server) probeAllPlugins() {
	s.fixture.t.Helper()
	for plugin := range probes {
		assert.NoError(s.fixture.t, s.probePlugin(plugin))
	}
}

// warmUp starts everything that is initialized lazily, and measures the baseline.
func (s *server) warmUp() {
	s.fixture.t.Helper()
	s.probeAllPlugins()
	s.runTurn(s.startThread(unrestricted), scripted.Run("true"))
	s.baseline, s.runtimeDir = new(s.measureUsage(s.listProcesses())), findRuntimeDir(s.listProcesses())
	if s.baseline.bytes == 0 || sumOver(s.listProcesses(), process.countWakeups) == 0 {
		s.fixture.t.Fatal("/proc does not report the server's memory and context switches")
	}
}

func (s *server) readGauges() map[string]int {
	s.fixture.t.Helper()
	diagnostics, err := callTyped(s.conn, protocol.ServerDiagnostics, protocol.ServerDiagnosticsParams{})
	assert.NoError(s.fixture.t, err)
	gauges := map[string]int{}
	for _, gauge := range diagnostics.Gauges {
		gauges[gauge.Name] = int(gauge.Value)
	}
	return gauges
}

func (s *server) readGoroutineGauges() map[string]int {
	gauges := s.readGauges()
	maps.DeleteFunc(gauges, func(name string, _ int) bool { return !strings.HasPrefix(name, "spindle.goroutines") })
	return gauges
}

func (s *server) measureUsage(all []process) usage {
	now := usage{
		processes:   len(all),
		descriptors: sumOver(all, func(p process) int { return len(p.listOpenFiles()) }),
		bytes:       sumOver(all, func(p process) int { return p.residentBytes }),
	}
	for _, count := range s.readGoroutineGauges() {
		now.goroutines += count
	}
	return now
}

// checkInvariants runs after every case.
func (f *faultFixture) checkInvariants() {
	f.t.Helper()
	for _, s := range f.servers {
		if !s.ended {
			s.waitForPendingWork()
			f.checkMemoryLimit()
			s.waitForBaseline(*s.baseline, defaultAllowance)
			s.checkGoroutineLeaks()
			s.stop()
		}
		s.assertCleanedUp()
	}
	reader := f.launchServer(serverOptions{})
	reader.initializeConnection()
	f.ackLog.verifyStore(reader.conn)
	reader.stop()
	reader.assertCleanedUp()
}

// waitForPendingWork waits until every request has a response and every turn has ended.
func (s *server) waitForPendingWork() {
	s.fixture.t.Helper()
	for _, c := range s.listConnections() {
		s.fixture.waitUntilResolved(func() string {
			closed, pendingWork := isClosed(c.client.Done()), c.describePendingWork()
			if c.isDisconnected.Load() {
				return ""
			} else if closed && pendingWork != "" {
				s.fixture.t.Error(c.client.Err())
			}
			return pendingWork
		})
	}
}

// waitForBaseline unloads every thread, waits until the server is idle and its usage exceeds before by at most
// allowance, and returns that usage.
func (s *server) waitForBaseline(before, allowance usage) (now usage) {
	s.fixture.t.Helper()
	loaded, err := callTyped(s.conn, protocol.ThreadLoadedList, protocol.ThreadLoadedListParams{})
	assert.NoError(s.fixture.t, err)
	for _, id := range loaded.Data {
		if _, err := s.tryCall("thread/archive", `{"threadId":%q}`, id); !isErrorResponse(err) { // a thread without turns may not be stored
			assert.NoError(s.fixture.t, err)
		}
	}
	s.fixture.waitUntilResolved(func() string {
		if problem := s.describeUnfinishedWork(); problem != "" {
			return problem
		}
		all := s.listProcesses()
		now = s.measureUsage(all)
		switch {
		case now.processes > before.processes || slices.ContainsFunc(all, s.isLeaked):
			return fmt.Sprintf("leaked processes: %v", all)
		case now.descriptors > before.descriptors+allowance.descriptors:
			return fmt.Sprintf("descriptors grew from %d to %d: %v", before.descriptors, now.descriptors, listDescriptors(all))
		case now.bytes > before.bytes+allowance.bytes:
			return fmt.Sprintf("memory grew from %d to %d MiB: %v", before.bytes/mib, now.bytes/mib, all)
		case allowance.goroutines > 0 && now.goroutines > before.goroutines+allowance.goroutines:
			s.probeAllPlugins() // a plugin refreshes its gauge only after a request
			return fmt.Sprintf("goroutines grew from %d to %d: %v", before.goroutines, now.goroutines, s.readGoroutineGauges())
		}
		return s.describeActivity()
	})
	s.fixture.t.Logf("usage when idle: %+v; before: %+v", now, before)
	return now
}

// describeActivity observes the server for idleWindow, and returns "" if it was idle.
func (s *server) describeActivity() string {
	all := s.listProcesses()
	initialCount := sumOver(all, process.countWakeups)
	time.Sleep(idleWindow)
	// The difference is negative if a thread has exited, which is also activity.
	wakeupCount := sumOver(all, process.countWakeups) - initialCount
	if wakeupCount < 0 || wakeupCount > maxIdleWakeups {
		return fmt.Sprintf("the server's threads woke %d times in %v; the limit is %d", wakeupCount, idleWindow, maxIdleWakeups)
	}
	if index := slices.IndexFunc(all, process.isRunnable); index >= 0 {
		return fmt.Sprintf("process %v has a runnable thread", all[index])
	}
	return ""
}

// describeUnfinishedWork returns "" if Spindle's gauges report no work in progress. Other servers lack these gauges.
func (s *server) describeUnfinishedWork() string {
	gauges := s.readGauges()
	// A plugin may subscribe to one topic per open connection.
	if gauges["spindle.plugins.working"]+gauges["spindle.plugin_calls"] > 0 || gauges["spindle.topics"] > gauges["spindle.connections"] {
		return fmt.Sprintf("the gauges report unfinished work: %v", gauges)
	}
	return ""
}

// isLeaked reports whether p is a zombie or runs a program outside the server's directory, such as a command or an MCP server.
func (s *server) isLeaked(p process) bool {
	return p.zombie || filepath.Dir(p.program) != filepath.Dir(inspectProcess(s.cmd.Process.Pid).program)
}

func listDescriptors(all []process) map[string][]string {
	list := map[string][]string{}
	for _, p := range all {
		list[p.name] = p.listOpenFiles()
	}
	return list
}

// assertCleanedUp checks that no process, runtime directory or socket remains after the server has exited or been killed.
func (s *server) assertCleanedUp() {
	s.fixture.t.Helper()
	s.fixture.waitUntilResolvedWithin(min(*waitTimeout, exitTimeout), func() string {
		if all := s.listProcesses(); len(all) > 0 {
			return fmt.Sprintf("processes outlive the server: %v", all)
		}
		if _, err := os.Stat(s.runtimeDir); err == nil {
			return s.runtimeDir + " outlives the server"
		}
		return ""
	})
	assert.NoError(s.fixture.t, filepath.WalkDir(s.fixture.root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type() == fs.ModeSocket {
			s.fixture.t.Errorf("the socket %s outlives the server", path)
		}
		return nil // another server may be removing files
	}))
}
