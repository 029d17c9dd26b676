//go:build linux

package faults

import (
	"net/http"
	"strings"

	"spindle/sdk/sdktest/scripted"
)

var serviceFaults = []fault{
	{name: "services/a command prints 1 GB", run: testGigabyteOutput},
	{name: "services/a model stream is cut", run: newBadStreamTest([]scripted.Step{scripted.StartMessage("half"), scripted.Cut()})},
	{name: "services/a model stream stalls", run: newBadStreamTest([]scripted.Step{scripted.StartMessage("half"), scripted.Hold(nil)})},
	{name: "services/a model stream is garbage", run: newBadStreamTest(
		[]scripted.Step{scripted.Status(http.StatusOK, "\x00\xff\xfe<html>\n\ndata: \xc3\n\n", "Content-Type", "text/event-stream")},
		[]scripted.Step{scripted.Event("response.output_item.done", `"item":{"type":`), scripted.Cut()},
		[]scripted.Step{
			scripted.Event("response.output_text.delta", `"item_id":"unknown","delta":7`),
			scripted.Output("null"),
			scripted.Cut(),
		},
		[]scripted.Step{scripted.Status(http.StatusOK, "data: "+strings.Repeat("[", 2*mib)+"\n\n", "Content-Type", "text/event-stream")},
	)},
	{name: "services/an MCP server hangs at its start", run: testMCPStartupHang},
	{name: "services/an MCP server hangs in a call", run: testMCPCallHang},
	{name: "services/an MCP server crashes", run: testMCPCrash},
	{name: "services/an MCP server ignores the end of input", run: testMCPIgnoresEOF},
}

func testGigabyteOutput(f *faultFixture) {
	s := f.startServer(serverOptions{})
	thread := s.startThread(unrestricted)
	turn := s.runTurn(
		thread,
		runWithMaxYield(
			"yes 0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcde | head -c 1000000000; echo the $((6*7))nd end",
		),
	)
	s.awaitMessage("item/completed", turn, "commandExecution", "the 42nd end")
	s.assertThreadUsable(thread)
}

// newBadStreamTest sends each stream once, so that a retry succeeds, and then on every attempt, so that the turn fails.
func newBadStreamTest(streams ...[]scripted.Step) func(*faultFixture) {
	return func(f *faultFixture) {
		f.writeConfig("model_providers.local.stream_idle_timeout_ms = 1500\nmodel_providers.local.stream_max_retries = 2\n")
		s := f.startServer(serverOptions{})
		thread := s.startThread(unrestricted)
		for _, bad := range streams {
			retriedTurn := s.startTurn(thread, f.newPromptWithAttempts(bad, []scripted.Step{scripted.Say("retried")}))
			s.expectTurnStatus(retriedTurn, "completed")
			s.awaitMessage("item/completed", retriedTurn, "retried")
			failedTurn := s.expectTurnStatus(s.startTurn(thread, f.newPrompt(bad...)), "failed")
			if failedTurn.failure == "" {
				f.t.Error("the failed turn has no error message")
			}
		}
		s.assertThreadUsable(thread)
	}
}

func testMCPStartupHang(f *faultFixture) {
	s := f.startServer(serverOptions{})
	s.assertThreadUsable(s.startThread(f.withMCP(unrestricted, mcpUnresponsive, `,"startup_timeout_sec":1`)))
	s.awaitMessage("mcpServer/startupStatus/updated", `"failed"`)
}

func testMCPCallHang(f *faultFixture) {
	s := f.startServer(serverOptions{})
	thread := s.startThread(f.withMCP(unrestricted, mcpNormal, `,"tool_timeout_sec":1`))
	s.awaitMessage("item/completed", s.runTurn(thread, callMCPTool(`{"awaitFile":%q}`, f.joinWorkPath("never"))), "mcpToolCall", `"failed"`)
	s.assertThreadUsable(thread)
}

func testMCPCrash(f *faultFixture) {
	s := f.startServer(serverOptions{})
	thread := s.startThread(f.withMCP(unrestricted, mcpNormal, ""))
	s.awaitMessage("item/completed", s.runTurn(thread, callMCPTool(`{"crash":"now"}`)), "mcpToolCall", `"failed"`)
	s.awaitMessage("item/completed", s.runTurn(thread, callMCPTool(`{}`)), "acted")
}

func testMCPIgnoresEOF(f *faultFixture) {
	s := f.startServer(serverOptions{})
	s.awaitMessage("item/completed", s.runTurn(s.startThread(f.withMCP(unrestricted, mcpIgnoresShutdown, "")), callMCPTool(`{}`)), "acted")
}
