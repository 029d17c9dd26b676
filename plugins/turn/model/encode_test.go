package model_test

import (
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

func newDeveloperMessage(text string) string {
	return strings.Replace(newUserMessage(text), `"user"`, `"developer"`, 1)
}

func TestResponses_InstructionRoles(t *testing.T) {
	f := newFixture(t, services.WireResponses, replyEvents(`{"type":"response.completed"}`))
	f.request.Instructions, f.request.Input = "Base.", nil
	f.appendInput(newDeveloperMessage("Sandbox."), newUserMessage("hi"), newDeveloperMessage("Later."))
	f.mustStream()
	assertJSONEqual(t, protocol.Member(f.getLastBody(), "instructions"), `"Base.\n\nSandbox."`)
	assertJSONEqual(t, protocol.Member(f.getLastBody(), "input"), "["+newUserMessage("hi")+","+newUserMessage("Later.")+"]")

	f.request.Model = "gpt-5.5"
	f.mustStream()
	assert.NotContains(t, f.getLastBody(), `"instructions"`)
	assert.Equal(t, "developer messages for OpenAI", strings.Count(string(f.getLastBody()), `"developer"`), 3)
}

func TestResponses_ReasoningWithoutContentIsOmitted(t *testing.T) {
	f := newFixture(t, services.WireResponses, replyEvents(
		`{"type":"response.output_item.done","item":{"type":"reasoning","id":"rs_bare","summary":[]}}`, `{"type":"response.completed"}`))
	f.request.Model = "gpt-5.5"
	f.mustStream()
	assert.Equal(t, "events", f.formatEvents(), "-reasoning")
	f.mustStream()
	assert.NotContains(t, f.getLastBody(), "rs_bare")
}

func TestChat_CacheMarks(t *testing.T) {
	f := newFixture(t, services.WireChat, replyOK(services.WireChat))
	f.access.Provider.ID, f.request.Model, f.request.Instructions = "openrouter", "anthropic/claude-sonnet-4.6", "Base."
	f.appendInput(newCall("c1"), newCallOutput("c1", "one"), newCall("c2"), newCallOutput("c2", "two"))
	f.mustStream()
	for _, text := range []string{"Base.", "one", "two"} {
		assert.Contains(t, f.getLastBody(), `[{"type":"text","text":"`+text+`","cache_control":{"type":"ephemeral"}}]`)
	}
	assert.Equal(t, "mark count", strings.Count(string(f.getLastBody()), "cache_control"), 3)
}

func TestTools_DisabledCallsKeepDeclarations(t *testing.T) {
	for _, wire := range wireAPIs {
		f := newFixture(t, wire, replyOK(wire))
		f.request.DisableToolCalls = true
		f.mustStream()
		assert.NotContains(t, f.getLastBody(), "tool_choice")
		f.request.Tools = []model.Tool{{Name: "run"}}
		f.mustStream()
		assert.Contains(t, protocol.Member(f.getLastBody(), "tool_choice"), `"none"`)
		assert.Contains(t, protocol.Member(f.getLastBody(), "tools"), `"run"`)
	}
}

func TestTools_LimitKeepsBuiltInTools(t *testing.T) {
	f := newFixture(t, services.WireChat, replyOK(services.WireChat))
	f.request.Rules.MaxTools = 2
	f.request.Tools = []model.Tool{{Namespace: "mcp__a", Name: "first"}, {Namespace: "mcp__a", Name: "second"}, {Name: "run"}}
	f.mustStream()
	assert.Contains(t, f.getLastBody(), `"run"`, "mcp__a__first")
	assert.NotContains(t, f.getLastBody(), "mcp__a__second")
	assert.Contains(t, f.events[0].Delta, "mcp__a__second", "enabled_tools")
}
