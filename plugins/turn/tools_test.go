package turn_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func newNamespacedCall(namespace, name, arguments string) scripted.Step {
	return scripted.CallTool(namespace+"__"+name, arguments)
}

func TestDynamicTools_SuccessAndFailure(t *testing.T) {
	const lookup = `{"type":"function","name":"lookup","description":"d","inputSchema":{"type":"object"}}`
	f := startFixture(t, `{"dynamicTools":[`+lookup+`,{"type":"namespace","name":"mine","description":"n","tools":[`+lookup+`]}]}`, "")
	f.queueResponses(scripted.CallTool("lookup", `{"k": 1}`), newNamespacedCall("mine", "lookup", `{}`))
	f.startTurn()
	first := sdktest.AwaitRequest(f, protocol.ItemToolCall)
	content := []protocol.DynamicToolCallOutputContentItem{&protocol.DynamicToolCallOutputContentItemInputText{Text: "found"}}
	first.Answer(protocol.DynamicToolCallResponse{
		Success: true, ContentItems: content,
	})
	second := sdktest.AwaitRequest(f, protocol.ItemToolCall)
	second.Reject("no")
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	f.assertEvents(startEvents + "+dynamicToolCall call -dynamicToolCall:completed" + usageEvents +
		"+dynamicToolCall call -dynamicToolCall:failed" + usageEvents + messageEvents + endEvents)
	assert.Equal(t, "arguments", string(first.Params.Arguments), `{"k":1}`)
	assert.Equal(t, "namespace", *second.Params.Namespace, "mine")
	assert.Equal(t, "outputs", fmt.Sprint(f.getToolOutputs()), "[found dynamic tool request failed]")
}

func TestPluginTool_SuccessAndFailure(t *testing.T) {
	t.Parallel()
	f := startFixtureWith(t, readOnly, sdktest.Options{Plugins: map[string]string{"clock": "spindle/examples/tool"}})
	f.runTurn(scripted.CallTool("current_time", `{"zone":"Asia/Tokyo"}`), scripted.CallTool("current_time", `{"zone":"Moon"}`))
	assert.Contains(t, f.getToolOutputs()[0], "+09:00")
	assert.Contains(t, f.getToolOutputs()[1], "unknown time zone")
	assert.Equal(t, "second call", getCompletedItems[*protocol.ThreadItemDynamicToolCall](f)[1].Status,
		protocol.DynamicToolCallStatusFailed)
}

func startWithMcp(t *testing.T, threadParams string) *turnFixture {
	t.Parallel()
	server := sdktest.Build(t, "spindle/plugins/mcp/testdata/server")
	return startFixtureWith(t, threadParams, sdktest.Options{
		Config: fmt.Sprintf("[mcp_servers.my-srv]\ncommand = %q\nrequired = true\n", server),
	})
}

func (f *turnFixture) answerElicitation(action protocol.McpServerElicitationAction, meta string) {
	request := sdktest.AwaitRequest(f, protocol.McpServerElicitationRequest)
	assert.Contains(f.t, request.Message.Params, `"codex_approval_kind":"mcp_tool_call"`, `"persist":["session","always"]`)
	request.Answer(protocol.McpServerElicitationRequestResponse{Action: action, Meta: protocol.Raw(meta)})
}

func TestMcpTool_Approval(t *testing.T) {
	f := startWithMcp(t, workspaceWrite)
	requestEvents := formatRequestEvents("waitingOnApproval", "request")
	f.queueResponses(newNamespacedCall("mcp__my_srv", "look", `{"z":"seen"}`), newNamespacedCall("mcp__my_srv", "count", `{}`),
		newNamespacedCall("mcp__my_srv", "echo", `{}`))
	f.startTurn()
	f.answerElicitation(protocol.McpServerElicitationActionAccept, `{"persist":"always"}`)
	f.answerElicitation(protocol.McpServerElicitationActionDecline, "null")
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	f.assertEvents(startEvents + "+mcpToolCall -mcpToolCall:completed" + usageEvents + "+mcpToolCall" + requestEvents +
		"progress progress -mcpToolCall:completed" + usageEvents +
		"+mcpToolCall" + requestEvents + "-mcpToolCall:failed" + usageEvents + messageEvents + endEvents)
	assert.Contains(t, f.getToolOutputs()[0], "seen")
	assert.Equal(t, "declined call", getCompletedItems[*protocol.ThreadItemMcpToolCall](f)[2].Error.Message, "user rejected MCP tool call")
	assert.Contains(t, sdktest.ReadFile(t, filepath.Join(f.Home, "config.toml")), `approval_mode = "approve"`)

	f.startNewThread(workspaceWrite)
	assert.Equal(t, "tool that is always allowed", runAndDecline(f, newNamespacedCall("mcp__my_srv", "count", `{}`)), "completed")
}

func TestMcpTool_ApprovalPolicyNever(t *testing.T) {
	f := startWithMcp(t, fullAccess)
	assert.Equal(t, "with full access", runAndDecline(f, newNamespacedCall("mcp__my_srv", "echo", `{}`)), "completed")
	assert.Equal(t, "a tool's own failure", runAndDecline(f, newNamespacedCall("mcp__my_srv", "fail", `{}`)), "failed")
	assert.Contains(t, f.getLastToolOutput(), "it broke")
	assert.Equal(t, "listing resources", runAndDecline(f, scripted.CallTool("list_mcp_resources", `{}`)), "completed")
	assert.Contains(t, f.getLastToolOutput(), `"server":"my-srv"`)

	f.startNewThread(`{"sandbox":"read-only","approvalPolicy":"never"}`)
	assert.Equal(t, "in a sandbox", runAndDecline(f, newNamespacedCall("mcp__my_srv", "echo", `{}`)), "failed")
	assert.Contains(t, f.getLastToolOutput(), "requires approval")
}
