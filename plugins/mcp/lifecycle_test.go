package mcp_test

import (
	"fmt"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/services"
)

const (
	starting = protocol.McpServerStartupStateStarting
	ready    = protocol.McpServerStartupStateReady
	failed   = protocol.McpServerStartupStateFailed
)

func TestDiscovery_SharesToolListButNoState(t *testing.T) {
	t.Parallel()
	launchLog := filepath.Join(t.TempDir(), "starts")
	a := startWithProbe(t, formatStdioTable(t, "s", "", "STARTS", launchLog))
	b, c := a.newThread(protocol.ThreadStartParams{}), a.newThread(protocol.ThreadStartParams{})
	for _, f := range []*fixture{a, b, c} {
		f.awaitStatus("s", starting)
		f.awaitStatus("s", ready)
		assert.Equal(t, "tool count", len(f.getTurnTools()), 10)
	}
	assert.Equal(t, "launch count", len(readLaunchPIDs(t, launchLog)), 1)

	assert.Equal(t, "pid of the first caller's server", b.getState("s").PID, readLaunchPIDs(t, launchLog)[0])
	assert.Equal(t, "call count of b", b.getState("s").Calls, 2)
	assert.Equal(t, "call count of a", a.getState("s").Calls, 1)
	assert.Equal(t, "launch count", len(readLaunchPIDs(t, launchLog)), 2)

	b.callTool("s", "grow", "{}")
	sdktest.WaitUntil(t, "the new tool", func() bool { return len(b.getTurnTools()) == 11 })
	assert.Equal(t, "tool counts of the other threads", []int{len(a.getTurnTools()), len(c.getTurnTools())}, []int{10, 10})

	b.deleteThread()
	awaitExit(t, readLaunchPIDs(t, launchLog)[0])
	assert.Equal(t, "call count of a", a.getState("s").Calls, 2)
	assert.Equal(t, "tool count of c", len(c.getTurnTools()), 10)
}

func TestStdio_RestartAfterCrash(t *testing.T) {
	t.Parallel()
	f := startWithProbe(t, formatStdioTable(t, "s", ""))
	before := f.getState("s")
	f.assertCallFails("s", "crash", "{}", kindCallFailed, "the server ended (exit status 3)")
	assert.Equal(t, "tool count after the crash", len(f.getTurnTools()), 10)
	if after := f.getState("s"); after.PID == before.PID || after.Calls != 1 {
		t.Fatalf("expected a new server process, found: %+v", after)
	}
}

func TestStdio_TerminatesProcessTree(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*fixture){
		"unload":      (*fixture).deleteThread,
		"removal":     func(f *fixture) { f.WriteConfig(""); f.reload() },
		"stop":        func(f *fixture) { f.Stop() },
		"host kill":   func(f *fixture) { f.Kill() },
		"plugin kill": func(f *fixture) { f.KillPlugin("mcp") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startHost(t, formatStdioTable(t, "s", "", "MODE", "ignore-signals"))
			server, grandchild := f.getState("s").PID, f.spawnDaemon()
			end(f)
			awaitExit(t, server, grandchild)
		})
	}
}

func TestPluginRestart_RestoresThreadServers(t *testing.T) {
	t.Parallel()
	f := startHost(t, "")
	table := fmt.Sprintf("%q", sdktest.Build(t, "spindle/plugins/mcp/testdata/server"))
	f = f.newThread(protocol.ThreadStartParams{Config: map[string]protocol.Raw{"mcp_servers.mine.command": protocol.Raw(table)}})
	assert.Equal(t, "call count", f.getState("mine").Calls, 1)
	f.KillPlugin("mcp")
	assert.Equal(t, "call count after the plugin restart", f.getState("mine").Calls, 1)
	f.newThread(protocol.ThreadStartParams{}).assertCallFails("mine", "state", "{}", kindUnknownServer)
}

func TestStartup_FailuresAreIsolated(t *testing.T) {
	t.Parallel()
	launchLog := filepath.Join(t.TempDir(), "starts")
	f := startWithProbe(t, formatStdioTable(t, "good", "required = true")+
		formatStdioTable(t, "hung", "startup_timeout_sec = 600", "MODE", "hang", "STARTS", launchLog)+
		formatStdioTable(t, "late", "startup_timeout_ms = 50", "MODE", "hang")+
		formatStdioTable(t, "exits", "", "REQUIRED_FILE", "/no/such/file", "PASS", "secret-value")+
		formatStdioTable(t, "endless", "", "MODE", "endless")+
		formatStdioTable(t, "flood", "", "MODE", "flood")+
		formatStdioTable(t, "helper", "http_headers_helper = 'x'")+
		"[mcp_servers.missing]\ncommand = 'no-such-program'\n"+
		"[mcp_servers.token]\nurl = 'http://127.0.0.1:1/'\nbearer_token_env_var = 'NO_SUCH_VARIABLE'\n")
	assert.Equal(t, "tool count", len(f.getTurnTools()), 10)
	for server, cause := range map[string]string{
		"late":    "timed out after 50ms",
		"exits":   "PASS is [redacted]",
		"endless": "more than 1000 pages",
		"flood":   "a line of more than 64 MiB",
		"helper":  "http_headers_helper is not supported",
		"missing": "no-such-program is not in PATH",
		"token":   "NO_SUCH_VARIABLE",
	} {
		text := *f.awaitStatus(server, failed).Error
		assert.Contains(t, text, "MCP client for `"+server+"` failed to start: ")
		assert.Contains(t, text, cause)
	}
	sdktest.WaitUntil(t, "the hung server's start", func() bool { return len(readLaunchPIDs(t, launchLog)) == 1 })
	f.deleteThread()
	awaitExit(t, readLaunchPIDs(t, launchLog)...)
}

func TestStartup_RequiredServer(t *testing.T) {
	t.Parallel()
	requiredFile := filepath.Join(t.TempDir(), "required")
	f := startWithProbe(t, formatStdioTable(t, "s", "required = true", "REQUIRED_FILE", requiredFile))
	sdktest.CallErrorKind(f, probeTools, f.getScope(), kindStartupFailed, "required MCP servers failed to initialize: s: ")
	sdktest.WriteFile(t, requiredFile, "")
	assert.Equal(t, "tool count", len(f.getTurnTools()), 10)
	f.awaitStatus("s", ready)
}

func TestReload(t *testing.T) {
	t.Parallel()
	requiredFile := filepath.Join(t.TempDir(), "required")
	failing := formatStdioTable(t, "failing", "", "REQUIRED_FILE", requiredFile)
	f := startHost(t, formatStdioTable(t, "same", "")+formatStdioTable(t, "changed", "")+formatStdioTable(t, "removed", "")+failing)
	same, changed, removed := f.getState("same"), f.getState("changed"), f.getState("removed")
	f.awaitStatus("same", ready)
	f.awaitStatus("failing", failed)

	sdktest.WriteFile(t, requiredFile, "")
	f.WriteConfig(
		formatStdioTable(
			t,
			"same",
			"disabled_tools = ['echo']",
		) + formatStdioTable(
			t,
			"changed",
			"",
			"NEW",
			"1",
		) + formatStdioTable(
			t,
			"added",
			"",
		) + failing,
	)
	f.reload()
	for _, server := range []string{"same", "failing", "added"} {
		f.awaitStatus(server, ready)
	}
	assert.Equal(t, "pid of the unchanged server", f.getState("same").PID, same.PID)
	f.assertCallFails("same", "echo", "{}", kindToolDisabled)
	f.assertCallFails("removed", "echo", "{}", kindUnknownServer)
	assert.Equal(t, "call count of the changed server", f.getState("changed").Calls, 1)
	awaitExit(t, changed.PID, removed.PID)

	f.WriteConfig("[broken")
	sdktest.CallErrorKind(f, protocol.ConfigMcpServerReload, protocol.Empty{}, services.KindInvalidConfig, "config.toml")
	assert.Equal(t, "pid after a failed reload", f.getState("same").PID, same.PID)
}

func TestReload_AppliesToNextCall(t *testing.T) {
	t.Parallel()
	f := startHost(t, "")
	for i := range 5 {
		name := fmt.Sprint("s", i)
		f.WriteConfig(formatStdioTable(t, name, ""))
		f.reload()
		assert.Equal(t, "call count", f.getState(name).Calls, 1)
	}
}

func TestReload_AddsFirstServerToLoadedThread(t *testing.T) {
	t.Parallel()
	f := startHost(t, "")
	assert.NotContains(t, f.awaitToolOutput(f.startCall("echo", "{}")), "threadId")
	f.WriteConfig(formatStdioTable(t, "s", autoApproveSettings))
	f.reload()
	f.awaitStatus("s", ready)
	assert.Contains(t, f.awaitToolOutput(f.startCall("echo", "{}")), "threadId")

	// A write through the protocol needs no reload.
	pid := f.getState("s").PID
	sdktest.Call(
		f,
		protocol.ConfigValueWrite,
		protocol.ConfigValueWriteParams{
			KeyPath:       "mcp_servers.s.enabled",
			Value:         protocol.Raw("false"),
			MergeStrategy: protocol.MergeStrategyReplace,
		},
	)
	awaitExit(t, pid)
}

func TestTools_FilterAndApprovalMode(t *testing.T) {
	t.Parallel()
	f := startWithProbe(
		t,
		"mcp_optional_startup_grace_ms = 0\n"+formatStdioTable(t, "none", "enabled_tools = []")+formatStdioTable(t, "s", `
enabled_tools = ["look", "echo", "ask", "hang", "widget"]
default_tools_approval_mode = "writes"
tools.ask.approval_mode = "approve"
tools.hang.enabled = false`),
	)
	assert.Equal(t, "tools", sdktest.JSON(t, sdktest.Call(f, probeTools, f.getScope())), `[`+
		`{"server":"s","name":"ask","description":"","inputSchema":{"type":"object"},"readOnlyHint":null,"approval":"approve"},`+
		`{"server":"s","name":"echo","description":"","inputSchema":{"type":"object"},"readOnlyHint":null,"approval":"prompt"},`+
		`{"server":"s","name":"look","description":"Looks.","inputSchema":{"type":"object","properties":{"z":{},"a":{}}},`+
		`"readOnlyHint":true,"approval":"approve"}]`)
}

func TestStdio_KillsOnlyOwnOrphans(t *testing.T) {
	t.Parallel()
	a := startHost(t, formatStdioTable(t, "s", ""))
	b := a.newThread(protocol.ThreadStartParams{})
	daemonOfA, daemonOfB := a.spawnDaemon(), b.spawnDaemon()
	a.assertCallFails("s", "crash", "{}", kindCallFailed, "ended")
	awaitExit(t, daemonOfA)
	sdktest.Must(t, syscall.Kill(daemonOfB, 0))
}

func (f *fixture) spawnDaemon() int {
	pid, err := strconv.Atoi(f.callTool("s", "spawn", "{}"))
	sdktest.Must(f.t, err)
	return pid
}

func TestRequirements_Allowlist(t *testing.T) {
	t.Parallel()
	system := t.TempDir()
	requirements := filepath.Join(system, "requirements.toml")
	sdktest.WriteFile(
		t,
		requirements,
		"[mcp_servers]\nchanged.identity.command = 'another'\nlisted.identity.command = '"+sdktest.Build(
			t,
			"spindle/plugins/mcp/testdata/server",
		)+"'",
	)
	f := startWithOptions(t, sdktest.Start, sdktest.Options{
		Config: formatStdioTable(
			t,
			"listed",
			"",
		) + formatStdioTable(
			t,
			"changed",
			"",
		) + formatStdioTable(
			t,
			"unlisted",
			"",
		),
		HostConfig: sdktest.WithSystemDir(system),
	})
	assert.Equal(t, "call count", f.getState("listed").Calls, 1)
	f.assertCallFails("changed", "state", "{}", kindUnknownServer)
	f.assertCallFails("unlisted", "state", "{}", kindUnknownServer)

	sdktest.WriteFile(t, requirements, "[mcp_servers]")
	f.reload()
	f.assertCallFails("listed", "state", "{}", kindUnknownServer)
}

func TestStdio_RedactsArgumentsInStderr(t *testing.T) {
	t.Parallel()
	f := startHost(t, `[mcp_servers.s]
command = "sh"
args = ["-c", 'echo "usage: $*" >&2', "sh", "--api-key", "SECRET-1", "--token=SECRET-2", "postgres://me:SECRET-3@db/x"]`)
	failure := *f.awaitStatus("s", failed).Error
	assert.Contains(t, failure, "usage: --api-key")
	assert.NotContains(t, failure, "SECRET")
}
