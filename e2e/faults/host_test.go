//go:build linux

package faults

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"spindle/internal/assert"
	"spindle/sdk/sdktest/scripted"
)

var hostFaults = []fault{
	{name: "processes/kill -9 of the host", run: func(f *faultFixture) { testBusyHostExit(f, (*server).kill) }},
	{name: "processes/input ends on a busy host", run: func(f *faultFixture) { testBusyHostExit(f, (*server).stop) }},
	{name: "processes/kill -9 of the host as it starts", run: testKillAtLaunch},
	{name: "processes/kill -9 of the host as a turn is acknowledged", run: testKillAtAcknowledgement},
	{name: "processes/kill -9 of the host with its plugins stopped", run: testKillWithStoppedPlugins, needsPlugins: true},
	{name: "processes/four hosts on a new home", run: testConcurrentHosts},
	{name: "processes/a 150-byte TMPDIR", run: testLongTempDir},
	{name: "processes/a read-only home", run: testReadOnlyHome},
}

// formatDetachingCommand returns a command that starts a child in a new session. The child creates file.
func formatDetachingCommand(file string) string {
	return "(setsid sh -c 'touch " + file + "; exec sleep 1200' </dev/null >/dev/null 2>&1 &); sleep 1200"
}

// startLongRunningWork starts commands, their detached children and an MCP tool call, none of which ends.
func (s *server) startLongRunningWork() (threads []string) {
	f := s.fixture
	for file, members := range map[string]string{"free": unrestricted, "confined": sandboxed} {
		thread := s.startThread(members)
		s.startTurn(thread, f.newPrompt(scripted.Say("before the command"), runWithMaxYield(formatDetachingCommand(file))))
		threads = append(threads, thread)
	}
	s.mustCall("process/spawn", `{"command":["sh","-c",%q],"cwd":%q,"processHandle":"p","timeoutMs":null}`,
		formatDetachingCommand("spawned"), f.work)
	s.startTurn(s.startThread(f.withMCP(unrestricted, mcpIgnoresShutdown, "")),
		f.newPrompt(callMCPTool(`{"awaitFile":%q}`, f.joinWorkPath("never"))))
	for _, file := range []string{"free", "confined", "spawned", "never.awaited"} {
		f.waitUntil("the file "+file, func() bool { return f.workFileExists(file) })
	}
	return threads
}

func testBusyHostExit(f *faultFixture, end func(*server)) {
	s := f.startServer(serverOptions{})
	threads := s.startLongRunningWork()
	f.checkMemoryLimit()
	end(s)
	next := f.startServer(serverOptions{})
	for _, thread := range threads {
		next.mustCall("thread/resume", `{"threadId":%q}`, thread)
		next.assertThreadUsable(thread)
	}
}

func testKillAtLaunch(f *faultFixture) {
	for delay := time.Millisecond; delay < 300*time.Millisecond; delay += delay / 2 {
		s := f.launchServer(serverOptions{})
		time.Sleep(delay)
		s.kill()
	}
	f.startServer(serverOptions{})
}

func testKillAtAcknowledgement(f *faultFixture) {
	s := f.startServer(serverOptions{})
	s.startTurn(s.startThread(unrestricted), f.newPrompt(scripted.Hold(nil)))
	s.kill()
}

func testKillWithStoppedPlugins(f *faultFixture) {
	s := f.startServer(serverOptions{})
	s.startLongRunningWork()
	pids, _ := s.getPluginPIDs()
	for _, pid := range pids {
		assert.NoError(f.t, syscall.Kill(pid, syscall.SIGSTOP))
		f.waitUntil("a plugin to stop", func() bool { return strings.Contains(string(readProcFile(pid, "stat")), ") T ") })
	}
	s.kill()
}

func testConcurrentHosts(f *faultFixture) {
	hosts := []*server{
		f.launchServer(serverOptions{}),
		f.launchServer(serverOptions{}),
		f.launchServer(serverOptions{}),
		f.launchServer(serverOptions{}),
	}
	var turns []string
	for _, s := range hosts {
		s.initializeConnection()
		turns = append(turns, s.startTurn(s.startThread(unrestricted), f.newPrompt(scripted.Say("one of four"))))
	}
	for i, s := range hosts {
		s.expectTurnStatus(turns[i], "completed")
		s.warmUp()
	}
}

func testLongTempDir(f *faultFixture) {
	dir := filepath.Join(f.root, strings.Repeat("t", max(1, 149-len(f.root))))
	assert.NoError(f.t, os.Mkdir(dir, 0o755))
	s := f.startServer(serverOptions{env: []string{"TMPDIR=" + dir, "XDG_RUNTIME_DIR=" + dir}})
	s.runTurn(s.startThread(sandboxed), runWithMaxYield("touch made"))
	if !f.workFileExists("made") {
		f.t.Error("the sandboxed command did not run")
	}
}

// With a read-only home, a server may exit at startup. If it starts, it must report why it cannot store a thread,
// serve other requests, and recover without a restart.
func testReadOnlyHome(f *faultFixture) {
	if os.Geteuid() == 0 {
		runtime.LockOSThread() // never unlocked: only processes that this thread starts lose the capability
		assert.NoError(f.t, unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_DAC_OVERRIDE, 0, 0, 0))
	}
	assert.NoError(f.t, os.Chmod(f.home, 0o555))
	defer func() { assert.NoError(f.t, os.Chmod(f.home, 0o755)) }()
	s := f.launchServer(serverOptions{})
	if err := s.initialize(); err != nil {
		f.waitUntil("the server to exit", s.hasExited)
		s.ended = true
		if s.cmd.ProcessState.Success() || !strings.Contains(s.readStderr(), f.home) {
			f.t.Errorf("the server exited with %v, expected a failure that names its home directory", s.cmd.ProcessState)
		}
		return
	}
	_, err := s.tryStartThread(unrestricted)
	if !isErrorResponse(err) || !strings.Contains(strings.ToLower(err.Error()), "permission denied") {
		f.t.Errorf("thread/start returned %v, expected an error that names the cause", err)
	}
	assert.NoError(f.t, s.probePlugin("fs"))
	assert.NoError(f.t, s.probePlugin("config"))
	assert.NoError(f.t, os.Chmod(f.home, 0o755))
	s.warmUp()
}
