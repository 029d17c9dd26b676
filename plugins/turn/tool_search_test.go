package turn_test

import (
	"fmt"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// measureFirstRequest returns the size in bytes of the first request of a new thread.
func (f *turnFixture) measureFirstRequest(threadParams string) int {
	f.startNewThread(threadParams)
	f.runTurn()
	return len(f.getLastRequest().Body)
}

func TestFirstRequest_AtMost7KiB(t *testing.T) {
	f := startFixture(t, `{}`, "")
	for _, params := range []string{`{}`, workspaceWrite, `{"model":"qwen3-coder"}`} {
		size := f.measureFirstRequest(params)
		t.Logf("%s: %d bytes", params, size)
		if size > 7<<10 {
			t.Errorf("the first request for %s has %d bytes: %s", params, size, f.getLastRequest().Body)
		}
	}
}

func TestToolSearch_200McpTools(t *testing.T) {
	t.Parallel()
	server := sdktest.Build(t, "spindle/plugins/turn/testdata/manytools")
	f := startFixtureWith(t, fullAccess, sdktest.Options{Config: fmt.Sprintf("[mcp_servers.crm]\ncommand = %q\nrequired = true\n", server)})
	const withoutServer = `{"sandbox":"danger-full-access","approvalPolicy":"never","config":{"mcp_servers.crm.enabled":false}}`
	baseSize := f.measureFirstRequest(withoutServer)
	addedSize := f.measureFirstRequest(fullAccess) - baseSize
	t.Logf("200 MCP tools add %d bytes", addedSize)
	assert.Equal(t, "added size is within 4 KiB", addedSize > 0 && addedSize <= 4<<10, true)
	declared := string(f.getDeclaredTools())
	assert.Contains(t, declared, "(200 tools)")

	best, _, _ := strings.Cut(f.runCall("tool_search", `{"query":"records in region137"}`), "\n")
	assert.Contains(t, best, `"name":"mcp__crm__list_records_137"`, `"count"`)
	assert.Contains(t, f.runCall("tool_call", `{"name":"mcp__crm__list_records_137","arguments":"{\"count\":\"3\"}"}`), `137 {"count":3}`)
	assert.Contains(t, f.runCall("mcp__crm__list_records_5", `{"count":1}`), `5 {"count":1}`)
	assert.Equal(t, "item", getCompletedItems[*protocol.ThreadItemMcpToolCall](f)[0].Tool, "list_records_137")
	assert.Equal(t, "tools after the search", string(f.getDeclaredTools()), declared)
}

func TestMcpTool_FailureLoopEndsTurn(t *testing.T) {
	f := startWithMcp(t, fullAccess)
	f.Model.Script(func(scripted.Request) []scripted.Step {
		return []scripted.Step{newNamespacedCall("mcp__my_srv", "fail", `{}`)}
	})
	f.startTurn()
	assert.Contains(t, f.awaitTurnEnd(protocol.TurnStatusFailed).Error.Message, "repeated a failing call", "it broke")
}

func TestToolSearch_BuiltinAndDeferLoadingTools(t *testing.T) {
	const lookup = `{"type":"function","name":"lookup","description":"Finds invoices","deferLoading":true,"inputSchema":{"type":"object"}}`
	f := startFixture(t, `{"dynamicTools":[{"type":"namespace","name":"mine","description":"n","tools":[`+lookup+`]}]}`, "")
	assert.Contains(t, f.runCall("tool_search", `{"query":"invoice"}`), `"name":"mine__lookup"`)
	assert.NotContains(t, f.getDeclaredTools(), "Finds invoices", `"name":"spawn_agent"`)
	assert.Contains(t, f.runCall("tool_search", `{"query":"zzz"}`), "No tool matches", "get_goal")
	assert.Contains(t, f.runCall("tool_call", `{"name":"create_goal"}`), "missing field `objective`", "this schema")
	assert.Contains(t, f.runCall("tool_call", `{"name":"tool_call"}`), "field `name` must be")

	f.queueResponses(scripted.CallTool("tool_call", `{"name":"mine__lookup","arguments":{"k":1}}`))
	f.startTurn()
	request := sdktest.AwaitRequest(f, protocol.ItemToolCall)
	request.Answer(protocol.DynamicToolCallResponse{Success: true})
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Equal(t, "call", *request.Params.Namespace+" "+request.Params.Tool+" "+string(request.Params.Arguments), `mine lookup {"k":1}`)
}
