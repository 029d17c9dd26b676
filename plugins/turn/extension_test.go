package turn_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestSkills_ListedAndLoadedByName(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	for _, name := range []string{"bake", "bake-more", "brew"} {
		sdktest.WriteFile(t, filepath.Join(home, "skills", name, "SKILL.md"),
			"\ufeff---\r\ndescription: how to "+name+"\r\n---\r\nBODY OF "+name+".")
	}
	f := startFixtureWith(t, readOnly, sdktest.Options{Home: home})
	f.runTurnWith(fmt.Sprintf(`"input":[{"type":"text","text":"use $bake-more"},{"type":"skill","name":"brew","path":%q}]`,
		filepath.Join(home, "skills", "brew", "SKILL.md")))
	assert.Contains(t, f.getLastRequest().Body, "how to bake (", "BODY OF bake-more.", "BODY OF brew.")
	assert.NotContains(t, f.getLastRequest().Body, "BODY OF bake.")
}

// startWithHooks starts a server with trusted hooks. hooks alternates event names and scripts.
func startWithHooks(t *testing.T, threadParams string, hooks ...string) *turnFixture {
	var config strings.Builder
	for i := 0; i < len(hooks); i += 2 {
		fmt.Fprintf(&config, "[[hooks.%s]]\nhooks = [{type = 'command', command = %q}]\n", hooks[i], hooks[i+1])
	}
	f := startFixture(t, threadParams, config.String())
	f.trustHooks()
	f.consumedCount = len(f.Messages())
	return f
}

func TestHooks_TurnLifecycle(t *testing.T) {
	f := startWithHooks(t, fullAccess,
		"SessionStart", "echo FROM START",
		"UserPromptSubmit", "if grep -q FORBIDDEN; then echo no >&2; exit 2; fi",
		"Stop", `if grep -q '"stop_hook_active":false'; then echo KEEP GOING >&2; exit 2; fi`,
		"Interrupt", "touch interrupted", "SessionEnd", "touch ended")
	const hookEvents = " hook/started hook/completed "
	f.runTurn(scripted.Say("early"))
	f.assertEvents("res active turn/started" + hookEvents + hookEvents + "+userMessage -userMessage" + messageEvents + hookEvents +
		"+hookPrompt -hookPrompt" + messageEvents + hookEvents + endEvents)
	assert.Contains(t, f.getLastRequest().Body, "FROM START", "KEEP GOING")

	f.RunTurn(f.threadID, "FORBIDDEN")
	assert.Equal(t, "request count", len(f.Model.Requests()), 2)
	f.Model.Reply(scripted.StartMessage("a"), scripted.Hold(nil))
	id := f.startTurn()
	sdktest.Await(f, protocol.ItemAgentMessageDeltaEvent, func(n protocol.AgentMessageDeltaNotification) bool { return n.TurnID == id })
	f.interruptTurn(id)
	assert.NotContains(t, f.getLastRequest().Body, "FORBIDDEN")
	assert.Equal(t, "interrupt's hook ran", pathExists(f.joinWorkPath("interrupted")), true)
	f.callMethod("thread/archive", `{"threadId":"$THREAD"}`)
	sdktest.WaitUntil(t, "the SessionEnd hook", func() bool { return pathExists(f.joinWorkPath("ended")) })
}

func TestHooks_ToolCall(t *testing.T) {
	const rewriteOutput = `{"hookSpecificOutput":{"hookEventName":"PreToolUse","permissionDecision":"allow",` +
		`"updatedInput":{"command":"echo instead"}}}`
	f := startWithHooks(t, readOnly,
		"PreToolUse", `case $(cat) in *blocked*) echo NOT THAT >&2; exit 2;; *rewritten*) echo '`+rewriteOutput+`';; esac`,
		"PermissionRequest", `echo '{"hookSpecificOutput":{"hookEventName":"PermissionRequest","decision":{"behavior":"allow"}}}'`,
		"PostToolUse", "if grep -q 42secret; then echo WITHHELD >&2; exit 2; fi")
	f.runTurn(scripted.Run("echo blocked"), scripted.Run("echo rewritten"), scripted.RunEscalated("touch a"),
		scripted.Run("echo $((6*7))secret"))
	outputs := f.getToolOutputs()
	assert.Equal(t, "blocked command", outputs[0], "Command blocked by PreToolUse hook: NOT THAT")
	assert.Contains(t, outputs[1], "instead")
	assert.Equal(t, "a exists", pathExists(f.joinWorkPath("a")), true)
	assert.Equal(t, "withheld output", outputs[3], "WITHHELD")
	assert.Equal(t, "item count", len(getCompletedItems[commandItem](f)), 3)
}
