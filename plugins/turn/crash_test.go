package turn_test

import (
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestCrash_TurnSurvivesThreadPlugin(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	release := make(chan struct{})
	f.Model.Reply(scripted.Say("before"), scripted.Hold(release), scripted.Run("echo after"))
	f.queueResponses()
	f.startTurn()
	sdktest.Await(f, protocol.ItemAgentMessageDeltaEvent)
	f.KillPlugin("thread")
	close(release)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Contains(t, f.callMethod("thread/read", `{"threadId":"$THREAD","includeTurns":true}`), "before", `after\n`, "done")
	f.runTurn()
}

func TestCrash_TurnSurvivesExecPlugin(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.queueResponses(scripted.Run("echo up; exec sleep 600"), scripted.Run("echo again"))
	f.startTurn()
	sdktest.Await(f, protocol.ItemCommandExecutionOutputDeltaEvent)
	f.KillPlugin("exec")
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Contains(t, f.getToolOutputs()[0], "Process exited with code -1", "up")
	assert.Contains(t, f.getToolOutputs()[1], "again")
}

func TestCrash_ThreadSurvivesTurnPlugin(t *testing.T) {
	f := startFixture(t, readOnly, "")
	f.Model.Reply(scripted.RunEscalated("touch a"))
	f.StartTurn(f.threadID, "FIRST")
	sdktest.AwaitRequest(f, protocol.ItemCommandExecutionRequestApproval)
	f.KillPlugin("turn")
	f.awaitTurnEnd(protocol.TurnStatusFailed)
	f.runTurn()
	assert.Contains(t, f.getLastRequest().Body, "FIRST")
	assert.Contains(t, f.getLastToolOutput(), "aborted")
}

func TestShutdown_StoresPartialMessage(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.Model.Reply(scripted.StartMessage("PARTIAL TEXT"), scripted.Hold(nil))
	f.startTurn()
	sdktest.Await(f, protocol.ItemAgentMessageDeltaEvent)
	f.Server = f.Restart()
	assert.Contains(t, f.callMethod("thread/resume", `{"threadId":"$THREAD"}`), "PARTIAL TEXT", `"status":"interrupted"`)
	f.runTurn()
	assert.Contains(t, f.getLastRequest().Body, "PARTIAL TEXT")
}

func TestRevert_InvalidatesCachedHistory(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.runTurn()
	f.queueResponses()
	revertedTurn := f.RunTurn(f.threadID, "REVERTED")
	f.callMethod("thread/revert", `{"threadId":"$THREAD","beforeTurnId":"`+revertedTurn.ID+`"}`)
	f.runTurn()
	assert.NotContains(t, f.getLastRequest().Body, "REVERTED")
}

func TestTurn_MinimalPluginSet(t *testing.T) {
	t.Parallel()
	f := startFixtureWith(t, fullAccess, sdktest.Options{
		Config: "mcp_servers.a.command = 'true'\n",
		HostConfig: "plugins:\n  thread: {bundled: thread}\n  turn: {bundled: turn}\n" +
			"  config: {bundled: config}\n  account: {bundled: account}\n",
	})
	f.runTurn(scripted.Run("true"))
	assert.Contains(t, f.getLastToolOutput(), "exec")
}

func TestCrash_AcknowledgedInputIsPreserved(t *testing.T) {
	for _, killedProcess := range []string{"none", "turn", "host"} {
		t.Run(killedProcess, func(t *testing.T) {
			f := startFixture(t, fullAccess, "features.instant_interrupt = false\n")
			f.Model.Reply(scripted.StartMessage("busy"), scripted.Hold(nil))
			id := f.startTurn()
			sdktest.Await(f, protocol.ItemAgentMessageDeltaEvent)
			f.callMethod("thread/inject_items",
				`{"threadId":"$THREAD","items":[{"type":"message","role":"user","content":[{"type":"input_text","text":"INJECTED"}]}]}`)
			f.callMethod("turn/start", `{"threadId":"$THREAD","input":[],"toolOutput":{"name":"ci","output":"REPORTED"}}`)
			switch killedProcess {
			case "none":
				f.interruptTurn(id)
			case "turn":
				f.KillPlugin("turn")
				f.awaitTurnEnd(protocol.TurnStatusFailed)
			case "host":
				f.Kill()
				f.Server = f.Restart()
				f.callMethod("thread/resume", `{"threadId":"$THREAD"}`)
			}
			for range 2 { // from the cache, and then from the store
				f.runTurn()
				for _, marker := range []string{"INJECTED", "REPORTED"} {
					assert.Equal(t, "count of "+marker, strings.Count(string(f.getLastRequest().Body), marker), 1)
				}
				f.Server = f.Restart()
				f.callMethod("thread/resume", `{"threadId":"$THREAD"}`)
			}
		})
	}
}

func TestCrash_SessionStateSurvivesTurnPlugin(t *testing.T) {
	f := startFixture(t, readOnly, "")
	f.queueResponses(scripted.RunEscalated("touch a"))
	f.callMethod("turn/start",
		`{"threadId":"$THREAD","input":[{"type":"text","text":"go"}],`+
			`"additionalContext":{"ide":{"kind":"application","value":"OPEN TAB"}}}`)
	f.answerCommandApproval(protocol.CommandExecutionApprovalDecisionAcceptForSession)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)

	f.KillPlugin("turn")
	assert.Equal(t, "approved command", runAndDecline(f, scripted.RunEscalated("touch a")), "completed")
	f.queueResponses()
	f.callMethod("thread/compact/start", `{"threadId":"$THREAD"}`)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	f.runTurn()
	assert.Contains(t, f.getLastRequest().Body, "OPEN TAB")

	f.callMethod("thread/archive", `{"threadId":"$THREAD"}`)
	f.callMethod("thread/unarchive", `{"threadId":"$THREAD"}`)
	f.callMethod("thread/resume", `{"threadId":"$THREAD"}`)
	f.runTurn()
	f.KillPlugin("turn")
	assert.Equal(t, "command in a new session", runAndDecline(f, scripted.RunEscalated("touch a")), "prompted")
}
