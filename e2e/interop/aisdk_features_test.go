//go:build interop

package interop

import (
	"fmt"
	"net/http"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestAISDK_Prompts(t *testing.T) {
	t.Parallel()
	f := newClientFixture(t)
	a := openAISDK(f, `{"baseInstructions":"Be a parrot.","developerInstructions":"Answer in rhyme.","effort":"high","summary":"concise",`+
		`"personality":"friendly","sandboxPolicy":"workspace-write","configOverrides":{"features.default_mode_request_user_input":true}}`)

	f.queueResponse(scripted.Reason("Weighing it."), scripted.Run("echo from the shell"))
	f.runScriptedTurn(a, "think, run and patch", "All three done.",
		scripted.Patch("*** Begin Patch\n*** Add File: patched\n+new line\n*** End Patch"))
	f.assertModelInputContains("Be a parrot.", "Answer in rhyme.", `"effort":"high"`, `"summary":"concise"`)
	a.awaitUpdate(`"reasoning-delta"`, "Weighing it.")
	a.awaitUpdate(`"tool-result"`, `from the shell\n`, `"exitCode":0`)
	a.awaitUpdate(`"tool-result"`, `"fileChange"`, `"completed"`)

	f.queueResponse(scripted.Say(`{"colour":"red"}`))
	a.turn = a.beginCall("prompt", aiPrompt{
		Text:     "what is this",
		ThreadID: a.threadID,
		Image:    onePixelPNG,
		Schema: protocol.Raw(
			`{"type":"object","properties":{"colour":{"type":"string"}},"required":["colour"],"additionalProperties":false}`,
		),
	})
	a.awaitIdle()
	a.awaitText(`{"colour":"red"}`)
	f.assertModelInputContains("data:image/png;base64,")
	assert.Contains(f.t, string(getMember(f.getLastRequest().Body, "text", "format", "schema")), "colour")

	f.runInteractiveTurn(a, "ask me", "Blue it is.", func() {
		a.respond(a.awaitRequest(), `{"answers":{"colour":{"answers":["Blue"]}}}`)
	}, scripted.CallTool("request_user_input", userInputArguments))
	f.assertToolOutputContains("Blue")
	f.assertModelInputNotContains("json_schema")

	f.testSteering(a, func(text string) { a.awaitResult(a.beginCall("inject", aiPrompt{Text: text})) })

	f.queueResponse(scripted.Status(http.StatusBadRequest, `{"error":{"message":"the provider says no"}}`))
	a.send("fail")
	a.assertCallFails(a.turn, "the provider says no")
	f.runScriptedTurn(a, "and again", "Working again.")
}

func TestAISDK_StatelessCalls(t *testing.T) {
	t.Parallel()
	f := newClientFixture(t)
	a := openAISDK(f, `{"threadMode":"stateless"}`)
	f.runScriptedTurn(a, "first call", "First answer.")
	a.threadID = ""
	f.runScriptedTurn(a, "second call", "Second answer.")
	f.assertModelInputNotContains("first call")
}

func TestAISDK_McpServers(t *testing.T) {
	t.Parallel()
	f := newClientFixture(t, "mcp_optional_startup_grace_ms = 0")
	a := openAISDK(
		f,
		fmt.Sprintf(
			`{"inProcessTools":true,"mcpServers":{"local":{"transport":"stdio","command":"node","args":[%q],"startupTimeoutSec":60},`+
				`"remote":{"transport":"http","url":%q}}}`,
			getMcpProgramPath(t, "server-everything"),
			serveTools(t)+"/mcp",
		),
	)

	f.runScriptedTurn(a, "add", "Added.", callNamespacedTool("mcp__local", "get_sum", `{"a":20,"b":22}`))
	f.assertToolOutputContains("42")
	a.awaitUpdate(`"tool-result"`, `"mcpToolCall"`, "is 42")

	f.runInteractiveTurn(a, "greet", "Greeted.", func() {
		request := a.awaitRequest()
		assert.Contains(f.t, string(request.Params), "Pick a greeting.")
		a.respond(request, `{"action":"accept","content":{"word":"Howdy"}}`)
	}, callNamespacedTool("mcp__remote", "greet", "{}"))
	f.assertToolOutputContains("greeted with Howdy")

	f.runInteractiveTurn(a, "shout", "Shouted.", func() {
		request := a.awaitRequest()
		assert.Contains(f.t, string(request.Params), `"codex_approval_kind":"mcp_tool_call"`)
		a.respond(request, `{"action":"accept","content":{}}`)
	}, callNamespacedTool("mcp__app", "shout", `{"text":"quiet words"}`))
	f.assertToolOutputContains("QUIET WORDS")
}

// The provider declares no dynamic tools, but handles those of a thread that it resumes.
func TestAISDK_DynamicTools(t *testing.T) {
	t.Parallel()
	f := newClientFixture(t)
	server := sdktest.Start(t, sdktest.Options{Binary: f.server, Home: f.home, Work: f.work})
	var params protocol.ThreadStartParams
	assert.NoError(
		t,
		protocol.Unmarshal(
			[]byte(`{"dynamicTools":[{"type":"function","name":"lookup","description":"Looks it up.","inputSchema":{"type":"object"}}]}`),
			&params,
		),
	)
	threadID := server.StartThread(params)
	server.RunTurn(threadID, "hello")
	server.Stop()

	a := openAISDK(f, "{}")
	a.threadID = threadID
	f.runInteractiveTurn(a, "look it up", "Found it.", func() {
		request := a.awaitRequest()
		assert.Contains(f.t, string(request.Params), `"tool":"lookup"`, `"key":"tea"`)
		a.respond(request, `{"success":true,"contentItems":[{"type":"inputText","text":"on the top shelf"}]}`)
	}, scripted.CallTool("lookup", `{"key":"tea"}`))
	f.assertToolOutputContains("on the top shelf")
}

func TestAISDK_MissingAPIKey(t *testing.T) {
	t.Parallel()
	f := newSignedOutFixture(t)
	f.server = sdktest.Binary(t) // Codex sends the request without a key instead of rejecting it
	a := openAISDK(f, "{}")
	a.send("hello")
	a.assertCallFails(a.turn, "No API key", "auth.json", "config.toml")
}
