package mcp_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

const autoApproveSettings = "required = true\ndefault_tools_approval_mode = 'approve'"

// startCall starts a turn in which the model calls a tool of the server "s".
func (f *fixture) startCall(tool, arguments string) (turn string) {
	f.Model.Script(func(request scripted.Request) []scripted.Step {
		if request.Last().IsOutput() {
			return []scripted.Step{scripted.Say("done")}
		}
		return []scripted.Step{
			scripted.Output(
				fmt.Sprintf(
					`{"type":"function_call","call_id":"call%d","namespace":"mcp__s","name":%q,"arguments":%q}`,
					len(request.Input()),
					tool,
					arguments,
				),
			),
		}
	})
	return f.StartTurn(f.threadID, "go")
}

// awaitToolOutput waits for the turn to complete, and returns the last item of the last model request.
func (f *fixture) awaitToolOutput(turn string) string {
	f.t.Helper()
	assert.Equal(f.t, "turn status", f.AwaitTurn(turn).Status, protocol.TurnStatusCompleted)
	requests := f.Model.Requests()
	return requests[len(requests)-1].Last().Text()
}

func TestTurn_ProgressAndServerFailures(t *testing.T) {
	t.Parallel()
	f := startHost(
		t,
		formatStdioTable(
			t,
			"s",
			autoApproveSettings,
			"MODE",
			"junk",
		)+formatStdioTable(
			t,
			"hung",
			"startup_timeout_sec = 600",
			"MODE",
			"hang",
		),
	)
	f.awaitToolOutput(f.startCall("count", "{}"))
	var messages []string
	for _, progress := range sdktest.Notifications(f, protocol.ItemMcpToolCallProgressEvent) {
		messages = append(messages, progress.Message)
	}
	assert.Equal(t, "progress messages", messages, []string{"one", "2/2"})
	assert.Contains(t, f.awaitToolOutput(f.startCall("crash", "{}")), "the server ended")
	assert.Contains(t, f.awaitToolOutput(f.startCall("echo", `{"again":true}`)), `"again":true`)
	assert.Contains(t, f.awaitToolOutput(f.startCall("fail", "{}")), "it broke")
}

func TestElicitation_InTurn(t *testing.T) {
	t.Parallel()
	f := startHost(t, formatStdioTable(t, "s", autoApproveSettings))
	turn := f.startCall("ask", formatAskArguments("elicitation/create"))
	request := sdktest.AwaitRequest(f, protocol.McpServerElicitationRequest)
	assert.Equal(t, "turn id", request.Params.GetTurnID(), &turn)
	request.Answer(newAcceptResponse(`{"z":"me"}`))
	assert.Contains(t, f.awaitToolOutput(turn), `"z":"me"`)

	turn = f.startCall("ask", formatAskArguments("elicitation/create"))
	request = sdktest.AwaitRequest(f, protocol.McpServerElicitationRequest)
	sdktest.Call(f, protocol.TurnInterrupt, protocol.TurnInterruptParams{ThreadID: f.threadID, TurnID: turn})
	sdktest.Await(f, protocol.ServerRequestResolvedEvent, func(n protocol.ServerRequestResolvedNotification) bool {
		return sdktest.JSON(t, n.RequestID) == string(request.Message.ID)
	})
	sdktest.WaitUntil(t, "the cancellation notification", func() bool { return f.getState("s").Cancelled == 1 })

	unattended := f.newThread(protocol.ThreadStartParams{ApprovalPolicy: protocol.AskForApprovalNever})
	assert.Contains(t, unattended.awaitToolOutput(unattended.startCall("ask", formatAskArguments("elicitation/create"))), `"decline"`)
}

func TestTurn_ListsToolsOnce(t *testing.T) {
	t.Parallel()
	launchLog := filepath.Join(t.TempDir(), "starts")
	f := startHost(t, formatStdioTable(t, "s", autoApproveSettings, "MODE", "many", "STARTS", launchLog))
	for range 3 {
		assert.Contains(t, f.awaitToolOutput(f.startCall("state", "{}")), `"Lists":1`)
	}
	assert.Equal(t, "launch count", len(readLaunchPIDs(t, launchLog)), 1)
	assert.Contains(t, f.Model.Requests()[0].Body, "mcp__s__")
	assert.NotContains(t, f.Model.Requests()[0].Body, `"description":"word `) // deferred tools send no description
}

func TestBundle_InstallAndUninstall(t *testing.T) {
	t.Parallel()
	market := t.TempDir()
	sdktest.WriteFile(t, filepath.Join(market, ".agents/plugins/marketplace.json"), `{"name":"m","plugins":[{"name":"b","source":"./b"}]}`)
	sdktest.WriteFile(t, filepath.Join(market, "b/.codex-plugin/plugin.json"), `{"name":"b"}`)
	sdktest.WriteFile(
		t,
		filepath.Join(market, "b/.mcp.json"),
		fmt.Sprintf(`{"mcpServers":{"s":{"command":%q}}}`, sdktest.Build(t, "spindle/plugins/mcp/testdata/server")),
	)
	f := startHost(t, "features.plugins = true\n"+formatStdioTable(t, "other", ""))
	f.awaitStatus("other", ready)
	for _, request := range [][2]string{
		{"marketplace/add", fmt.Sprintf(`{"source":%q}`, market)},
		{"plugin/install", fmt.Sprintf(`{"pluginName":"b","marketplacePath":"%s/.agents/plugins/marketplace.json"}`, market)},
	} {
		_, failure := f.CallJSON(request[0], request[1])
		assert.Equal(t, "error", failure, nil)
	}
	f.awaitStatus("s", ready)
	assert.Equal(t, "bundle id", f.getStatus("s").PluginID, new("b@m"))
	f.newThread(protocol.ThreadStartParams{Config: map[string]protocol.Raw{"mcp_servers.s.enabled": protocol.Raw("false")}}).
		assertCallFails("s", "echo", "{}", kindUnknownServer)

	pid := f.getState("s").PID
	sdktest.Call(f, protocol.PluginUninstall, protocol.PluginUninstallParams{PluginID: "b@m"})
	awaitExit(t, pid)
}
