//go:build interop

package interop

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

const (
	elicitationCapabilities = `{"elicitation":{"form":{},"url":{}}}`

	// sessionManagementCapabilities enables the adapter's extensions for JetBrains Air.
	sessionManagementCapabilities = `{"session":{"cursors":{}},"_meta":{"jetbrains":{"air":{"version":1,` +
		`"capabilities":["sessionIndex","sessionArchive","sessionRename","sessionRewind","asyncTasks","codexHooks"]}}}}`
)

// beginSessionCall sends a request for the current session. extraMembers has further JSON members, each preceded by a comma.
func (a *acpClient) beginSessionCall(method, extraMembers string) client.Pending {
	return a.beginCall(method, protocol.Raw(fmt.Sprintf(`{"sessionId":%q,"cwd":%q,"mcpServers":[]%s}`, a.sessionID, a.work, extraMembers)))
}

func (a *acpClient) callSession(method, extraMembers string) string {
	a.t.Helper()
	return string(a.awaitResult(a.beginSessionCall(method, extraMembers)))
}

func (a *acpClient) setOption(option, value string) {
	a.t.Helper()
	a.callSession("session/set_config_option", fmt.Sprintf(`,"configId":%q,"value":%q`, option, value))
}

// runSlashCommand sends a slash command and waits for an update that contains expectedTexts.
func (a *acpClient) runSlashCommand(text string, expectedTexts ...string) {
	a.t.Helper()
	a.send(text)
	a.awaitIdle()
	if len(expectedTexts) > 0 {
		a.awaitUpdate(expectedTexts...)
	}
}

func (a *acpClient) acceptElicitation(expectedMessage, content string) {
	a.t.Helper()
	request := a.awaitRequest()
	assert.Contains(a.t, string(request.Params), expectedMessage)
	a.respond(request, `{"action":"accept","content":`+content+`}`)
}

func (a *acpClient) listSessions() string {
	return string(a.call("session/list", `{"cwd":%q}`, a.work))
}

func (a *acpClient) assertNoWarning() {
	a.t.Helper()
	assert.NotContains(a.t,
		strings.ReplaceAll(strings.Join(a.listNotifications(), "\n"), "Config warning: Codex could not find bubblewrap", ""),
		"arning:")
}

func TestACP_Commands(t *testing.T) {
	t.Parallel()
	f := newClientFixture(t)
	f.createDirtyRepository()
	a := launchACP(f, elicitationCapabilities)
	a.newSession()

	f.queueResponse(scripted.Reason("Weighing it."), scripted.Run("echo from the shell"))
	f.runScriptedTurn(a, "first prompt", "First answer.")
	a.awaitUpdate("agent_thought_chunk", "Weighing it.")
	a.awaitUpdate("tool_call_update", "from the shell")
	a.awaitUpdate("session_info_update", "A title")
	a.runSlashCommand("/rename My own name", "session_info_update", "My own name")
	a.runSlashCommand("/status", "gpt-5.5", "Token usage")

	f.testSteering(a, func(text string) {
		a.callSession("_session/steering", fmt.Sprintf(`,"prompt":[{"type":"text","text":%q}]`, text))
	})

	f.queueResponse(scripted.Say("A red dot."))
	a.callSession("session/prompt", `,"prompt":[{"type":"image","mimeType":"image/png","data":"`+onePixelPNG+`"}]`)
	f.assertModelInputContains("data:image/png;base64,")

	for _, review := range []string{"/review", "/review-branch main", "/review-commit HEAD", "/review the loop"} {
		f.queueResponse(scripted.Say(strings.Replace(reviewFindings, "One fault.", "Done: "+review+".", 1)))
		a.runSlashCommand(review, "Done: "+review+".", "Off by one")
	}

	f.queueResponse(scripted.Say("The summary so far."))
	a.runSlashCommand("/compact")
	f.runScriptedTurn(a, "go on", "Going on.")
	f.assertModelInputContains("The summary so far.")
	f.assertModelInputNotContains("First answer.")

	f.testGoal(a, func() { a.callSession("_session/goal", `,"action":"clear"`) })

	a.runSlashCommand("/plan")
	f.runInteractiveTurn(a, "ask me", "Blue it is.", func() { a.acceptElicitation("Which colour?", `{"colour":"Blue"}`) },
		scripted.CallTool("request_user_input", userInputArguments))
	f.assertToolOutputContains("Blue")
	if getServerOverride() == "" { // Codex warns after each compaction
		a.assertNoWarning()
	}
}

func TestACP_SessionOptions(t *testing.T) {
	t.Parallel()
	f := newClientFixture(t, "features.request_permissions_tool = true", "suppress_unstable_features_warning = true")
	extra := t.TempDir()
	sdktest.WriteFile(t, filepath.Join(extra, ".agents/skills/brew/SKILL.md"),
		"---\nname: brew\ndescription: Makes tea.\n---\nWarm the pot first.\n")
	a := launchACP(f, "{}")
	a.sessionID = protocol.Text(
		getMember(a.call("session/new", `{"cwd":%q,"mcpServers":[],"additionalDirectories":[%q]}`, f.work, extra), "sessionId"),
	)

	a.runSlashCommand("/skills", "brew: Makes tea.")
	f.runScriptedTurn(a, "$brew please", "Brewed.", scripted.Run("touch by-default "+extra+"/too"))
	f.assertModelInputContains("Warm the pot first.")
	f.assertToolOutputContains("code 0")
	f.assertModelInputNotContains("service_tier")

	a.setOption("reasoning_effort", "high")
	a.setOption("fast-mode", "fast")
	a.setOption("mode", "read-only")
	f.runScriptedTurn(a, "write", "It was denied.", scripted.Run("touch read-only"))
	f.assertModelInputContains(`"effort":"high"`, `"service_tier":"priority"`)

	a.setOption("fast-mode", "off")
	f.runInteractiveTurn(
		a,
		"ask for more",
		"It was granted.",
		func() { a.answerApproval(true) },
		scripted.CallTool(
			"request_permissions",
			fmt.Sprintf(`{"reason":"to write","permissions":{"file_system":{"write":[%q]}}}`, f.work),
		),
		scripted.Run("touch granted"),
	)
	f.assertModelInputNotContains("service_tier")
	if !f.workFileExists("by-default") || f.workFileExists("read-only") || !f.workFileExists("granted") {
		t.Errorf("written by default: %t; when read-only: %t; once granted: %t", f.workFileExists("by-default"),
			f.workFileExists("read-only"), f.workFileExists("granted"))
	}

	a.setOption("fast-mode", "fast")
	a.runSlashCommand("/plan")
	f.runScriptedTurn(a, "first prompt", "Planning.")
	a.assertNoWarning()
	a.stop()
	a.open()
	assert.Contains(f.t, a.callSession("session/load", ""), `"currentValue":"plan"`, `"currentValue":"fast"`)
}

func TestACP_SessionManagement(t *testing.T) {
	t.Parallel()
	f := newClientFixture(t)
	// Spindle rejects requests for prompt suggestions, which must cause no warning. Codex would consume scripted
	// responses for them.
	a := launchACP(f, sessionManagementCapabilities, fmt.Sprint("CODEX_ACP_PROMPT_SUGGESTIONS=", getServerOverride() == ""),
		"INITIAL_AGENT_MODE=workspace-write",
		`CODEX_CONFIG={"hooks":{"UserPromptSubmit":[{"hooks":[{"type":"command","command":"echo words of a hook"}]}]}}`)

	var found struct {
		Hooks []protocol.Raw `json:"hooks"`
	}
	assert.NoError(t, protocol.Unmarshal(a.call("_codex/hooks/list", `{"cwd":%q}`, f.work), &found))
	assert.Contains(f.t, string(a.call("_codex/hooks/trust", `{"cwd":%q,"hooks":%s}`, f.work, sdktest.JSON(t, found.Hooks))), "true")
	a.newSession()
	f.runScriptedTurn(a, "first prompt", "First answer.")
	f.assertModelInputContains("words of a hook")

	f.runScriptedTurn(a, "a prompt to take back", "An answer to take back.")
	cursor := getMember(a.awaitUpdate("cursor_update", `"rewind"`), "update", "cursorId")
	assert.Contains(f.t, a.callSession("_session/rewind", `,"cursorId":`+string(cursor)), `"rewound":true`)
	awaitExit := f.startBackgroundCommand(a)
	f.assertModelInputContains("First answer.")
	f.assertModelInputNotContains("to take back")
	a.callSession("_session/async_task/stop",
		`,"asyncTaskId":`+string(getMember(a.awaitUpdate("async_task_spawned"), "update", "asyncTaskId")))
	awaitExit()

	source := a.sessionID
	a.sessionID = protocol.Text(getMember(a.awaitResult(a.beginSessionCall("session/fork", "")), "sessionId"))
	f.runScriptedTurn(a, "only in the fork", "Forked.")
	f.assertModelInputContains("First answer.")
	a.callSession("_session/rename", `,"title":"The fork"`)
	assert.Contains(f.t, a.listSessions(), source, a.sessionID, "The fork")

	a.callSession("session/close", "")
	a.callSession("_session/archive", "")
	assert.NotContains(f.t, a.listSessions(), "The fork")
	a.assertCallFails(a.beginSessionCall("session/load", ""), "archived")
	a.callSession("_session/unarchive", "")
	a.callSession("session/resume", "")
	f.runScriptedTurn(a, "back again", "Unarchived.")
	f.assertModelInputContains("only in the fork")

	a.callSession("session/delete", "")
	assert.NotContains(f.t, a.listSessions(), a.sessionID)
	a.sessionID = source
	a.callSession("session/close", "")
	a.callSession("_session/read", "")
	a.awaitUpdate("user_message_chunk", "first prompt")
	a.assertNoWarning()
}

func TestACP_McpServers(t *testing.T) {
	t.Parallel()
	f := newClientFixture(t, "mcp_optional_startup_grace_ms = 0", "mcp_oauth_credentials_store = 'file'")
	url := serveTools(t)
	a := launchACP(f, elicitationCapabilities, "INITIAL_AGENT_MODE=workspace-write")
	a.newSession(
		fmt.Sprintf(
			`{"name":"local","command":"node","args":[%q],"env":[{"name":"PASSED","value":"by the editor"}]}`,
			getMcpProgramPath(t, "server-everything"),
		),
		fmt.Sprintf(`{"type":"http","name":"remote","url":"%s/mcp","headers":[]}`, url),
	)
	f.runScriptedTurn(a, "show it", "Shown.", callNamespacedTool("mcp__local", "get_env", "{}"))
	f.assertToolOutputContains("by the editor")
	f.runInteractiveTurn(a, "greet", "Greeted.", func() { a.acceptElicitation("Pick a greeting.", `{"word":"Howdy"}`) },
		callNamespacedTool("mcp__remote", "greet", "{}"))
	f.assertToolOutputContains("greeted with Howdy")
	f.runInteractiveTurn(a, "wipe", "Wiped.", func() { a.answerApproval(true) }, callNamespacedTool("mcp__remote", "wipe", "{}"))
	f.assertToolOutputContains("wiped clean")
	a.runSlashCommand("/mcp", "local", "remote", "2 tools")
	a.assertNoWarning()

	a.newSession(fmt.Sprintf(`{"type":"http","name":"guarded","url":"%s/guarded","headers":[]}`, url))
	a.awaitUpdate("guarded", "not logged in")
	a.send("/mcp reconnect")
	request := a.awaitRequest()
	a.respond(request, `{"action":"accept"}`)
	page, err := http.Get(protocol.Text(getMember(request.Params, "url")))
	assert.NoError(t, err)
	assert.NoError(t, page.Body.Close())
	a.awaitIdle()
	a.awaitUpdate("agent_message_chunk", "guarded", "2 tools")
}
