package mcp_test

import (
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func (f *fixture) getLastRequestBody() string {
	requests := f.Model.Requests()
	return string(requests[len(requests)-1].Body)
}

func TestTurn_InstructionsAreAppended(t *testing.T) {
	t.Parallel()
	f := startHost(t, formatStdioTable(t, "s", autoApproveSettings, "INSTRUCTIONS", "FIRST-GUIDANCE"))
	for range 2 {
		f.awaitToolOutput(f.startCall("echo", "{}"))
	}
	assert.Contains(t, string(f.Model.Requests()[0].Body), "FIRST-GUIDANCE")
	assert.Equal(t, "section count", strings.Count(f.getLastRequestBody(), "MCP servers\\\">"), 1)

	instructions := "SECOND-GUIDANCE</context>" + strings.Repeat("x", 100_000)
	f.WriteConfig(formatStdioTable(t, "s", autoApproveSettings, "INSTRUCTIONS", instructions))
	f.reload()
	f.awaitToolOutput(f.startCall("echo", "{}"))
	assert.Contains(t, f.getLastRequestBody(), "SECOND-GUIDANCE", "tokens truncated")
	assert.NotContains(t, f.getLastRequestBody(), "GUIDANCE</context>")

	f.WriteConfig("")
	f.reload()
	f.awaitToolOutput(f.startCall("echo", "{}"))
	assert.Contains(t, f.getLastRequestBody(), `MCP servers\">\nThis no longer applies.`)

	requests := f.Model.Requests()
	for i := range len(requests) - 1 {
		previous := requests[i].Input()
		assert.Equal(t, "prefix of the next input", requests[i+1].Input()[:len(previous)], previous)
	}
}

func TestTurn_InstructionsSurviveRestartAndCompaction(t *testing.T) {
	t.Parallel()
	f := startHost(t, formatStdioTable(t, "s", autoApproveSettings, "INSTRUCTIONS", "GUIDANCE"))
	f.Model.Script(func(scripted.Request) []scripted.Step { return []scripted.Step{scripted.Say("done")} })
	assertSentOnce := func(label string) {
		f.awaitToolOutput(f.StartTurn(f.threadID, "go"))
		assert.Equal(t, label, strings.Count(f.getLastRequestBody(), "GUIDANCE"), 1)
	}
	assertSentOnce("count in the first turn")

	f.Server = f.Restart()
	sdktest.Call(f, protocol.ThreadResume, protocol.ThreadResumeParams{ThreadID: f.threadID})
	assertSentOnce("count after a restart")

	sdktest.Call(f, protocol.ThreadCompactStart, protocol.ThreadCompactStartParams{ThreadID: f.threadID})
	assert.Equal(t, "compaction status", sdktest.Await(f, protocol.TurnCompletedEvent).Turn.Status, protocol.TurnStatusCompleted)
	assertSentOnce("count after a compaction")
}

func TestTurn_ListChangedDuringCall(t *testing.T) {
	t.Parallel()
	f := startHost(t, formatStdioTable(t, "s", autoApproveSettings))
	f.awaitToolOutput(f.startCall("grow", "{}"))
	requests := f.Model.Requests()
	assert.NotContains(t, string(requests[0].Body), `grown"`)
	assert.Contains(t, string(requests[1].Body), `grown"`)
}

func TestTurn_ListChangedBetweenCalls(t *testing.T) {
	t.Parallel()
	server, handler := newRemoteServer(nil)
	f := startHost(t, formatHTTPTable("s", startHTTPServer(t, handler), autoApproveSettings))
	f.Model.Script(func(request scripted.Request) []scripted.Step {
		if strings.Contains(string(request.Body), `added_later"`) {
			return []scripted.Step{scripted.Say("done")}
		}
		if !request.Last().IsOutput() {
			addTool(server, "added_later", nil)
		}
		return []scripted.Step{scripted.CallTool("get_goal", "{}")}
	})
	f.awaitToolOutput(f.StartTurn(f.threadID, "go"))
	assert.Contains(t, f.getLastRequestBody(), `added_later"`)
}
