package core_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"spindle/core/internal/probe"
	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

var noParams = protocol.Empty{}

// expandConfig replaces $PROBE with the path of the probe executable.
func expandConfig(t *testing.T, text string) string {
	t.Helper()
	return strings.ReplaceAll(text, "$PROBE", sdktest.Build(t, "spindle/core/internal/probe/cmd/probe"))
}

const probeConfig = "plugins:\n  probe: {command: [$PROBE]}\n"

func startHost(t *testing.T, config string) *sdktest.Server {
	t.Helper()
	return sdktest.Start(t, sdktest.Options{HostConfig: expandConfig(t, config)})
}

func startListeningHost(t *testing.T, config string) *sdktest.Server {
	t.Helper()
	return sdktest.Listen(t, sdktest.Options{HostConfig: expandConfig(t, config)})
}

func connectClients(s *sdktest.Server, count int) []*sdktest.Conn {
	conns := make([]*sdktest.Conn, count)
	for i := range conns {
		conns[i] = s.Connect(sdktest.Options{})
	}
	return conns
}

func reloadConfig(t *testing.T, s *sdktest.Server, config string) {
	t.Helper()
	sdktest.WriteFile(t, filepath.Join(s.Home, "spindle", "config.yaml"), expandConfig(t, config))
	s.Signal(syscall.SIGHUP)
}

func startCall[P, R any](t *testing.T, c *sdktest.Conn, method protocol.Method[P, R], params P) client.Pending {
	t.Helper()
	pending, err := c.Client.Begin(method.Name, protocol.Raw(sdktest.JSON(t, params)))
	assert.NoError(t, err)
	return pending
}

func awaitResult(t *testing.T, pending client.Pending) string {
	t.Helper()
	result, err := pending.Wait(t.Context())
	assert.NoError(t, err)
	return string(result)
}

func awaitErrorKind(t *testing.T, pending client.Pending, kind string) {
	t.Helper()
	_, err := pending.Wait(t.Context())
	if !protocol.HasKind(err, kind) {
		t.Fatalf("error is %v, expected an error of kind %s", err, kind)
	}
}

// listJournalTags returns the tags of the journal entries for event.
func listJournalTags(c sdktest.Peer, event string) (tags []string) {
	for _, entry := range sdktest.Call(c, probe.Journal, noParams) {
		if entry.Event == event {
			tags = append(tags, entry.Tag)
		}
	}
	return tags
}

func waitForJournalEntry(t *testing.T, c sdktest.Peer, tag, event string) {
	t.Helper()
	sdktest.WaitUntil(t, "the journal entry "+tag+" "+event, func() bool { return slices.Contains(listJournalTags(c, event), tag) })
}

func readGauge(t *testing.T, c sdktest.Peer, name string) int64 {
	t.Helper()
	for _, entry := range sdktest.Call(c, protocol.ServerDiagnostics, protocol.ServerDiagnosticsParams{}).Gauges {
		if entry.Name == name {
			return entry.Value
		}
	}
	t.Fatalf("no gauge is named %s", name)
	return 0
}

// waitForIdleHost waits until the only pending request is the server/diagnostics request that checks it.
func waitForIdleHost(t *testing.T, c sdktest.Peer) {
	t.Helper()
	sdktest.WaitUntil(t, "no pending requests or calls", func() bool {
		return readGauge(t, c, "app.requests.in_flight") == 1 &&
			readGauge(t, c, "spindle.plugin_calls")+readGauge(t, c, "app.server_requests.pending") == 0
	})
}

func describePlugin(c sdktest.Peer, name string) protocol.SpindlePlugin {
	for _, plugin := range sdktest.Call(c, protocol.SpindleDescribe, noParams).Plugins {
		if plugin.Name == name {
			return plugin
		}
	}
	return protocol.SpindlePlugin{}
}

func waitForExit(t *testing.T, pids ...int) {
	t.Helper()
	for _, pid := range pids {
		sdktest.WaitUntil(t, fmt.Sprint("the exit of process ", pid), func() bool {
			stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
			return syscall.Kill(pid, 0) != nil || strings.Contains(string(stat), ") Z ")
		})
	}
}
