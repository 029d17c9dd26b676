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

const (
	flowPatch      = "*** Begin Patch\n*** Add File: flow.md\n+environment -> config\n*** End Patch"
	flowPatchShell = "apply_patch <<'EOF'\n" + flowPatch + "\nEOF"
)

// startWithPatchHooks trusts one hook for each event, which matches only patches.
func startWithPatchHooks(t *testing.T, threadParams, script string, events ...string) *turnFixture {
	config := ""
	for _, event := range events {
		config += fmt.Sprintf("[[hooks.%s]]\nmatcher = 'apply_patch|Edit|Write'\nhooks = [{type = 'command', command = %q}]\n", event,
			script)
	}
	f := startFixture(t, threadParams, config)
	f.trustHooks()
	return f
}

func (f *turnFixture) trustHooks() {
	state := map[string]map[string]string{}
	for _, hook := range sdktest.Call(f, protocol.HooksList, protocol.HooksListParams{Cwds: []string{f.Work}}).Data[0].Hooks {
		state[hook.GetKey()] = map[string]string{"trusted_hash": hook.GetCurrentHash()}
	}
	f.callMethod("config/value/write", `{"keyPath":"hooks.state","mergeStrategy":"upsert","value":`+sdktest.JSON(f.t, state)+`}`)
}

func TestShellPatch_PatchHookBlocksIt(t *testing.T) {
	f := startWithPatchHooks(t, fullAccess, "echo denied >&2; exit 2", "PreToolUse")
	f.runTurn(scripted.Run(flowPatchShell))
	assert.Contains(t, f.getLastToolOutput(), "blocked by PreToolUse hook: denied")
	assert.Equal(t, "flow.md exists", pathExists(f.joinWorkPath("flow.md")), false)
}

func TestShellPatch_IsAPatchToEveryHookEvent(t *testing.T) {
	log := filepath.Join(t.TempDir(), "events")
	f := startWithPatchHooks(t, readOnly, "cat >> "+log, "PreToolUse", "PermissionRequest", "PostToolUse")
	f.queueResponses(scripted.Run(flowPatchShell))
	f.startTurn()
	f.answerPatchApproval(protocol.FileChangeApprovalDecisionAccept)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	events := sdktest.ReadFile(t, log)
	assert.Contains(t, events, `"PreToolUse"`, `"PermissionRequest"`, `"PostToolUse"`, `"tool_input":{"command":"*** Begin Patch`)
	assert.NotContains(t, events, "EOF")
	assert.Equal(t, "flow.md", sdktest.ReadFile(t, f.joinWorkPath("flow.md")), "environment -> config\n")
}

func TestShellPatch_BarePatchIsNotExecuted(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	sdktest.WriteFile(t, f.joinWorkPath("config"), "unchanged")
	for _, script := range []string{
		flowPatch, "\uFEFF\r\n" + flowPatch, "apply_patch\n" + flowPatch, "cd .\n" + flowPatch + "\n'unclosed",
		"```\n" + flowPatch + "\n```", "<<'EOF'\n" + flowPatch + "\nEOF",
	} {
		f.runTurn(scripted.Run(script))
		assert.Contains(t, f.getLastToolOutput(), "pass it to the apply_patch tool")
		assert.Equal(t, "config after "+script, sdktest.ReadFile(t, f.joinWorkPath("config")), "unchanged")
	}
	f.runTurn(scripted.Run("cat <<'EOF'\n" + flowPatch + "\nEOF\necho '*** Begin Patch'"))
	assert.Contains(t, f.getLastToolOutput(), "Process exited with code 0", flowPatch)
}

func TestRequestPermissions_HookDecides(t *testing.T) {
	const script = `if grep -q blocked; then echo no >&2; exit 2; fi
echo '{"hookSpecificOutput":{"hookEventName":"PermissionRequest","decision":{"behavior":"allow"}}}'`
	config := "features.request_permissions_tool = true\n[[hooks.PermissionRequest]]\nhooks = [{type = 'command', command = %q}]\n"
	f := startFixture(t, readOnly, fmt.Sprintf(config, script))
	f.trustHooks()
	for _, reason := range []string{"blocked", "allowed"} {
		arguments := `{"reason":"` + reason + `","permissions":{"file_system":{"write":["."]}}}`
		f.runTurn(scripted.CallTool("request_permissions", arguments), scripted.Run("touch marker"))
		assert.Equal(t, "marker exists when "+reason, pathExists(f.joinWorkPath("marker")), reason == "allowed")
	}
}

func TestPluginTool_Approval(t *testing.T) {
	t.Parallel()
	f := startFixtureWith(t, fullAccess, sdktest.Options{Plugins: map[string]string{"marker": "./testdata/marker"}})
	const accepted, declined = protocol.McpServerElicitationActionAccept, protocol.McpServerElicitationActionDecline
	for i, test := range []struct {
		policy, tool   string
		answer         protocol.McpServerElicitationAction // "" if no request is expected
		expectedOutput string
	}{
		{"never", "mark", "", "marked"},
		{"on-request", "mark", "", "marked"},
		{"untrusted", "mark", declined, "user rejected plugin tool call"},
		{"untrusted", "mark", accepted, "marked"},
		{"never", "mark_with_approval", "", "plugin tool call requires approval, but the approval policy does not allow asking"},
		{"on-request", "mark_with_approval", declined, "user rejected plugin tool call"},
		{"on-request", "mark_with_approval", accepted, "marked"},
	} {
		marker := f.joinWorkPath(fmt.Sprint("marker", i))
		f.updateSettings(`"approvalPolicy":"` + test.policy + `"`)
		f.queueResponses(scripted.CallTool(test.tool, `{"path":"`+marker+`"}`))
		f.startTurn()
		if test.answer != "" {
			request := sdktest.AwaitRequest(f, protocol.McpServerElicitationRequest)
			assert.Contains(t, sdktest.JSON(t, request.Params), test.tool, marker)
			request.Answer(protocol.McpServerElicitationRequestResponse{Action: test.answer})
		}
		f.awaitTurnEnd(protocol.TurnStatusCompleted)
		assert.Equal(t, fmt.Sprint("output of ", test), f.getLastToolOutput(), test.expectedOutput)
		assert.Equal(t, fmt.Sprint("marker of ", test), pathExists(marker), test.expectedOutput == "marked")
	}
}

func TestExecCommand_NamesWithheldVariables(t *testing.T) {
	t.Parallel()
	f := startFixtureWith(t, fullAccess, sdktest.Options{Env: []string{"SERVICE_API_KEY=dummy-secret"}})
	f.runTurn(scripted.CallTool("exec_command", `{"cmd":"printenv SERVICE_API_KEY"}`))
	assert.Contains(t, f.getLastToolOutput(), "withheld from the command: SERVICE_API_KEY")
	assert.NotContains(t, f.getLastRequest().Body, "dummy-secret")
}
