package examples_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"spindle"
	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// exampleChecks has a check for each example directory. A check receives the path of the compiled plugin.
var exampleChecks = map[string]func(t *testing.T, program string){
	"hello": checkHello, "audit": checkAudit, "guard": checkGuard, "tool": checkTool,
}

func TestExamples_BehaveAsDocumented(t *testing.T) {
	for name, check := range exampleChecks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t, sdktest.Build(t, "./"+name))
		})
	}
}

func TestHello_IsUnder25Lines(t *testing.T) {
	if lineCount := strings.Count(sdktest.ReadFile(t, "hello/main.go"), "\n"); lineCount >= 25 {
		t.Errorf("hello/main.go has %d lines, expected fewer than 25", lineCount)
	}
}

// startWithPlugin starts a server with the default plugins and program. extraKeys continues the plugin's YAML mapping.
func startWithPlugin(t *testing.T, program, extraKeys string) *sdktest.Server {
	t.Helper()
	entry := fmt.Sprintf("  example: {command: [%q], %s}\n", program, extraKeys)
	return sdktest.StartWithModel(t, sdktest.Options{HostConfig: spindle.DefaultConfig + entry})
}

func checkHello(t *testing.T, program string) {
	server := startWithPlugin(t, program, "")
	assert.Equal(t, "result", string(server.MustCallJSON("example/hello", "{}")), `"Hello, sdktest"`)
}

func checkAudit(t *testing.T, program string) {
	logPath := filepath.Join(t.TempDir(), "audit.jsonl")
	server := startWithPlugin(t, program, "settings: {file: "+logPath+"}")
	server.Model.Reply(scripted.Run("echo audited"))
	server.Model.Reply(scripted.Say("Done."))
	threadID := server.StartThread(protocol.ThreadStartParams{})
	server.RunTurn(threadID, "Run it.")
	server.Stop()
	log := sdktest.ReadFile(t, logPath)
	assert.Equal(t, "line count", strings.Count(log, "\n"), 1)
	assert.Contains(t, log, "echo audited", threadID)
}

func checkGuard(t *testing.T, program string) {
	server := startWithPlugin(t, program, "guard: true, settings: {deny: [process/, fs/remove]}")
	removeParams := protocol.FsRemoveParams{Path: server.Work}
	sdktest.CallErrorKind(server, protocol.FsRemove, removeParams, protocol.KindRefused, "sdktest may not call fs/remove")
	sdktest.CallErrorKind(server, protocol.ProcessKill, protocol.ProcessKillParams{}, protocol.KindRefused, "may not call process/kill")
	sdktest.Call(server, protocol.FsGetMetadata, protocol.FsGetMetadataParams{Path: server.Work})
	_, err := os.Stat(server.Work)
	assert.NoError(t, err)
}

func checkTool(t *testing.T, program string) {
	server := startWithPlugin(t, program, "")
	server.Model.Reply(scripted.CallTool("current_time", `{"zone":"Asia/Kolkata"}`))
	server.Model.Reply(scripted.CallTool("current_time", `{}`))
	server.Model.Reply(scripted.Say("Done."))
	server.RunTurn(server.StartThread(protocol.ThreadStartParams{}), "What time is it?")
	requests := server.Model.Requests()
	assert.Contains(t, requests[0].Body, "IANA time zone")
	assert.Contains(t, requests[1].Last().Text(), "+05:30")
	assert.Contains(t, requests[2].Last().Text(), "missing field `zone`")
}
