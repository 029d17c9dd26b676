package extension_test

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

func startWithTrustedHooks(t *testing.T, hooks string) *agentFixture {
	t.Helper()
	a := startAgent(t, files{"hooks.json": hooks}, "")
	trustHooks(t, a.Server)
	return a
}

func hasFile(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}

func TestHook_RunsOnlyWhenTrustedAndEnabled(t *testing.T) {
	t.Parallel()
	a := startAgent(t, files{"hooks.json": formatHooks(t, "UserPromptSubmit", "echo first")}, "")
	runAndAssert := func(trust protocol.HookTrustStatus, runs ...string) {
		t.Helper()
		a.runPrompt("go")
		assert.Equal(t, "trust", listTrustStatuses(a.Server)[0], trust)
		assert.Equal(t, "runs so far", a.listHookRuns(), runs, equateEmpty)
	}
	const first = "userPromptSubmit completed context=first"
	runAndAssert(protocol.HookTrustStatusUntrusted)
	trustHooks(t, a.Server)
	runAndAssert(protocol.HookTrustStatusTrusted, first)
	files{"hooks.json": formatHooks(t, "UserPromptSubmit", "echo other")}.write(t, a.Home)
	runAndAssert(protocol.HookTrustStatusModified, first)
	trustHooks(t, a.Server)
	writeSetting(t, a.Server, "hooks.state", map[string]map[string]bool{listHooks(a.Server).Hooks[0].GetKey(): {"enabled": false}})
	runAndAssert(protocol.HookTrustStatusTrusted, first)
}

func TestHook_AddsContext(t *testing.T) {
	t.Parallel()
	a := startWithTrustedHooks(t, formatHooks(t,
		"SessionStart", "echo from the start",
		"UserPromptSubmit",
		`cat > input.json; echo '{"systemMessage":"note","hookSpecificOutput":{"additionalContext":"from the prompt"}}'`,
		"PostToolUse", `cat > tool.json; echo '{"hookSpecificOutput":{"additionalContext":"from the tool"}}'`,
	))
	a.model.Reply(scripted.Run("echo hi"))
	const prompt = `"$(touch made)" é`
	assert.Contains(t, a.runPrompt(prompt), "from the start", "from the prompt", "from the tool")
	assert.Equal(t, "runs", a.listHookRuns(), []string{
		"sessionStart completed context=from the start",
		"userPromptSubmit completed warning=note context=from the prompt",
		"postToolUse completed context=from the tool",
	})
	started := sdktest.Notifications(a, protocol.HookStartedEvent)
	assert.Equal(t, "the first run", []string{started[0].Run.ID, string(started[0].Run.Scope), string(started[0].Run.Status)},
		[]string{"session-start:1:" + a.Home + "/hooks.json", "thread", "running"})
	assert.Equal(t, "the input", sdktest.ReadFile(t, filepath.Join(a.Work, "input.json")), fmt.Sprintf(
		`{"session_id":%q,"turn_id":%q,"transcript_path":null,"cwd":%q,"hook_event_name":"UserPromptSubmit",`+
			`"model":"gpt-5.5","permission_mode":"bypassPermissions","prompt":%q}`,
		a.threadID, *started[1].TurnID, a.Work, prompt))
	assert.Contains(t, sdktest.ReadFile(t, filepath.Join(a.Work, "tool.json")),
		`"tool_name":"Bash","tool_input":{"command":"echo hi"},"tool_response":`)
}

func TestHook_BlocksToolCall(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ command, reason string }{
		"exit code": {"echo not today >&2; exit 2", "not today"},
		"silently":  {"exit 2", "the hook gave no reason"},
		"deny":      {`echo '{"hookSpecificOutput":{"permissionDecision":"deny","permissionDecisionReason":"denied"}}'`, "denied"},
		"decision":  {`echo '{"decision":"block","reason":"decided"}'`, "decided"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := startWithTrustedHooks(t,
				formatHooks(t, "PreToolUse", c.command, "PreToolUse", `echo '{"hookSpecificOutput":{"permissionDecision":"allow"}}'`))
			a.model.Reply(scripted.Run("touch made"))
			assert.Contains(t, a.runPrompt("go"), "blocked by PreToolUse hook: "+c.reason)
			assert.Equal(t, "the command ran", hasFile(a.Work, "made"), false)
			assert.Equal(t, "runs", a.listHookRuns(), []string{"preToolUse blocked feedback=" + c.reason, "preToolUse completed"})
		})
	}
}

func TestHook_MatchersAndUpdatedInput(t *testing.T) {
	t.Parallel()
	formatGroup := func(matcher, command string) string {
		return fmt.Sprintf(`{"matcher":%q,"hooks":[{"type":"command","command":%q}]}`, matcher, command)
	}
	a := startWithTrustedHooks(t, `{"hooks":{"PreToolUse":[`+strings.Join([]string{
		formatGroup("Bas", "touch part"), formatGroup("Read|Bash", "touch listed"), formatGroup("Edit|Write", "touch edit"),
		formatGroup("^Ba", `echo '{"hookSpecificOutput":{"permissionDecision":"allow","updatedInput":{"command":"touch rewritten"}}}'`),
	}, ",")+`]}}`)
	a.model.Reply(scripted.Run("touch original"))
	a.runPrompt("go")
	for name, expected := range map[string]bool{"part": false, "listed": true, "edit": false, "original": false, "rewritten": true} {
		assert.Equal(t, name, hasFile(a.Work, name), expected)
	}
	a.model.Reply(scripted.Patch("*** Begin Patch\n*** Add File: a.txt\n+a\n*** End Patch\n"))
	a.runPrompt("patch")
	assert.Equal(t, "a patch is an Edit", hasFile(a.Work, "edit"), true)
}

func TestHook_BlocksPrompt(t *testing.T) {
	t.Parallel()
	a := startWithTrustedHooks(t, formatHooks(t, "UserPromptSubmit", "if grep -q forbidden; then echo no >&2; exit 2; fi"))
	a.AwaitTurn(a.StartTurn(a.threadID, "something forbidden"))
	assert.Equal(t, "requests", len(a.model.Requests()), 0)
	assert.NotContains(t, a.runPrompt("something else"), "forbidden")
}

func TestHook_BlockedStopContinuesTurn(t *testing.T) {
	t.Parallel()
	a := startWithTrustedHooks(t, formatHooks(t, "Stop", `if grep -q '"stop_hook_active":false'; then echo run the tests >&2; exit 2; fi`))
	assert.Contains(t, a.runPrompt("go"), "run the tests")
	assert.Equal(t, "runs", a.listHookRuns(), []string{"stop blocked feedback=run the tests", "stop completed"})
}

func TestHook_StopsTurn(t *testing.T) {
	t.Parallel()
	a := startWithTrustedHooks(t, formatHooks(t, "PostToolUse", `echo '{"continue":false,"stopReason":"enough"}'`))
	a.model.Reply(scripted.Run("true"))
	a.AwaitTurn(a.StartTurn(a.threadID, "go"))
	assert.Equal(t, "requests", len(a.model.Requests()), 1)
	assert.Equal(t, "runs", a.listHookRuns(), []string{"postToolUse stopped stop=enough"})
}

func TestHook_DecidesApproval(t *testing.T) {
	t.Parallel()
	a := startAgent(t, files{"hooks.json": formatHooks(t, "PermissionRequest",
		`if grep -q good; then b=allow; else b=deny; fi; `+
			`echo '{"hookSpecificOutput":{"decision":{"behavior":"'$b'","message":"never that"}}}'`,
	)}, "approval_policy = \"on-request\"\nsandbox_mode = \"read-only\"\n")
	trustHooks(t, a.Server)
	a.model.Reply(scripted.RunEscalated("touch good"))
	a.model.Reply(scripted.RunEscalated("touch bad"))
	assert.Contains(t, a.runPrompt("go"), "never that")
	assert.Equal(t, "made", []bool{hasFile(a.Work, "good"), hasFile(a.Work, "bad")}, []bool{true, false})
}

func TestHook_FailureDoesNotBlock(t *testing.T) {
	t.Parallel()
	a := startWithTrustedHooks(t, `{"hooks":{"UserPromptSubmit":[{"hooks":[
		{"type":"command","command":"echo why >&2; exit 1"},
		{"type":"command","command":"sleep 600","timeout":1},
		{"type":"command","command":"echo '{\"continue\":1}'"},
		{"type":"command","command":"touch behind; sleep 600","async":true}]}]}}`)
	assert.Contains(t, a.runPrompt("the prompt"), "the prompt")
	assert.Equal(t, "runs", a.listHookRuns(), []string{
		"userPromptSubmit failed error=hook exited with code 1 error=why",
		"userPromptSubmit failed error=hook timed out after 1s",
		"userPromptSubmit failed error=hook returned invalid JSON: the value at `/continue` has the wrong type",
	})
	sdktest.WaitUntil(t, "the background hook", func() bool { return hasFile(a.Work, "behind") })
}

func TestHook_LongContextIsTruncated(t *testing.T) {
	t.Parallel()
	a := startAgent(t, files{"hooks.json": `{"hooks":{"SessionStart":[{"hooks":[
		{"type":"command","command":"seq 1000 2000","additionalContextLimit":10}]}]}}`}, "")
	trustHooks(t, a.Server)
	request := a.runPrompt("go")
	assert.Contains(t, request, "1000\n1001", "1999\n2000")
	assert.NotContains(t, request, "\n1500\n")
	_, rest, _ := strings.Cut(request, "the whole text is in ")
	path, _, _ := strings.Cut(rest, "]")
	assert.Contains(t, sdktest.ReadFile(t, path), "\n1500\n")
	assert.NoError(t, os.Remove(path))
}

func TestHook_AbortedRunBlocksToolCall(t *testing.T) {
	t.Parallel()
	for _, cause := range []string{"interrupt", "exec", "extension"} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			a := startWithTrustedHooks(t, formatHooks(t, "PreToolUse", "touch waiting; sleep 600"))
			a.model.Reply(scripted.Run("touch made"))
			turn := a.StartTurn(a.threadID, "go")
			sdktest.WaitUntil(t, "the hook", func() bool { return hasFile(a.Work, "waiting") })
			if cause == "interrupt" {
				sdktest.Call(a, protocol.TurnInterrupt, protocol.TurnInterruptParams{ThreadID: a.threadID, TurnID: turn})
			} else {
				a.KillPlugin(cause)
			}
			a.AwaitTurn(turn)
			assert.Equal(t, "the command ran", hasFile(a.Work, "made"), false)
			assert.Equal(t, "the run's end", sdktest.Await(a, protocol.HookCompletedEvent).Run.Status, protocol.HookRunStatusFailed)
		})
	}
}

func TestHook_CompactInterruptAndSessionEndEvents(t *testing.T) {
	t.Parallel()
	const record = `"hooks":[{"type":"command","command":"(cat; echo) >> events","timeout":3}]`
	a := startWithTrustedHooks(t, strings.ReplaceAll(`{"hooks":{"PreCompact":[{"matcher":"manual",R}],"PostCompact":[{R}],
		"Interrupt":[{R}],"SessionEnd":[{R}]}}`, "R}", record+"}"))
	waitForInput := func(parts ...string) {
		t.Helper()
		sdktest.WaitUntil(t, parts[0], func() bool {
			events, _ := os.ReadFile(filepath.Join(a.Work, "events"))
			return strings.Contains(string(events), `"hook_event_name":"`+parts[0]+`"`)
		})
		assert.Contains(t, sdktest.ReadFile(t, filepath.Join(a.Work, "events")), parts...)
	}
	a.runPrompt("go")
	sdktest.Call(a, protocol.ThreadCompactStart, protocol.ThreadCompactStartParams{ThreadID: a.threadID})
	sdktest.Await(a, protocol.TurnCompletedEvent)
	waitForInput("PostCompact", "PreCompact", `"trigger":"manual"`)

	a.model.Reply(scripted.StartMessage("wait"), scripted.Hold(nil))
	turn := a.StartTurn(a.threadID, "go on")
	sdktest.Await(a, protocol.ItemAgentMessageDeltaEvent, func(n protocol.AgentMessageDeltaNotification) bool { return n.TurnID == turn })
	sdktest.Call(a, protocol.TurnInterrupt, protocol.TurnInterruptParams{ThreadID: a.threadID, TurnID: turn})
	a.AwaitTurn(turn)
	waitForInput("Interrupt")

	sdktest.Call(a, protocol.ThreadArchive, protocol.ThreadArchiveParams{ThreadID: a.threadID})
	waitForInput("SessionEnd", `"reason":"other"`)
}

func TestHook_EnvironmentHasNoSecrets(t *testing.T) {
	t.Parallel()
	a := startAgent(t, files{"hooks.json": formatHooks(t, "SessionStart", `echo "[$SOME_TOKEN] [$SOME_NAME]"`)}, "", "SOME_TOKEN=secret",
		"SOME_NAME=plain")
	trustHooks(t, a.Server)
	assert.Contains(t, a.runPrompt("go"), "[] [plain]")
}

func TestHook_MissingExecPluginFailsTurn(t *testing.T) {
	t.Parallel()
	model := sdktest.NewModel(t)
	s := startServer(t, sdktest.Options{
		Home: files{"hooks.json": formatHooks(t, "UserPromptSubmit", "exit 2")}.write(t, createTempDir(t)), Model: model,
		HostConfig: strings.Replace(spindle.DefaultConfig, "  exec:", "  # exec:", 1),
	})
	trustHooks(t, s)
	turn := s.AwaitTurn(s.StartTurn(s.StartThread(protocol.ThreadStartParams{}), "go"))
	assert.Contains(t, protocol.Deref(turn.Error).Message, "userPromptSubmit hooks", "exec")
	assert.Equal(t, "requests", len(model.Requests()), 0)
}

func TestHook_SessionEndRunsOnShutdown(t *testing.T) {
	t.Parallel()
	a := startWithTrustedHooks(t, `{"hooks":{"SessionEnd":[{"hooks":[{"type":"command","command":"touch ended","timeout":3}]}]}}`)
	a.runPrompt("go")
	a.Stop()
	assert.Equal(t, "the hook ran", hasFile(a.Work, "ended"), true)
}

func TestHook_ManagedHooksOnly(t *testing.T) {
	t.Parallel()
	system := files{
		"hooks.json": formatHooks(t, "UserPromptSubmit", "echo from the directory"),
		"requirements.toml": "allow_managed_hooks_only = true\n[hooks]\nmanaged_dir = '/managed'\n" +
			"UserPromptSubmit = [{hooks = [{type = 'command', command = 'echo from the requirements'}]}]",
	}.write(t, createTempDir(t))
	a := &agentFixture{model: sdktest.NewModel(t)}
	a.model.Reply(scripted.Say("done"))
	a.Server = startServer(t, sdktest.Options{
		Model: a.model, Home: files{"hooks.json": formatHooks(t, "UserPromptSubmit", "echo from the user")}.write(t, createTempDir(t)),
		HostConfig: sdktest.WithSystemDir(system),
	})
	assert.Equal(t, "keys", mapSlice(listHooks(a.Server).Hooks, protocol.HookMetadata.GetKey), []string{
		"/managed:user_prompt_submit:0:0", system + "/hooks.json:user_prompt_submit:0:0",
	})
	a.threadID = a.StartThread(protocol.ThreadStartParams{})
	assert.Contains(t, a.runPrompt("go"), "from the directory", "from the requirements")
}
