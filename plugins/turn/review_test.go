package turn_test

import (
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestReview_UsesSeparateHistory(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.Model.Reply(scripted.Say("hi"))
	f.RunTurn(f.threadID, "EARLIER TALK")
	f.consumedCount = len(f.Messages())

	f.Model.Reply(scripted.Run("echo LOOKED"))
	f.Model.Reply(scripted.Say("```json\n" +
		`{"findings":[{"title":"T","body":"B",` +
		`"code_location":{"absolute_file_path":"/a","line_range":{"start":1,"end":2}}}],` +
		`"overall_explanation":"E"}` + "\n```"))
	started := sdktest.Call(f, protocol.ReviewStart, protocol.ReviewStartParams{
		ThreadID: f.threadID, Target: &protocol.ReviewTargetBaseBranch{Branch: "my main"},
	})
	turn := f.awaitTurnEnd(protocol.TurnStatusCompleted)
	f.assertEvents("res +enteredReviewMode -enteredReviewMode active turn/started +userMessage -userMessage" +
		" +commandExecution outputDelta -commandExecution:completed +exitedReviewMode -exitedReviewMode +agentMessage -agentMessage" +
		endEvents)
	assert.Equal(t, "id of turn/started", sdktest.Notifications(f, protocol.TurnStartedEvent)[1].Turn.ID, started.Turn.ID)
	assert.Equal(t, "review", turn.Items[0].(*protocol.ThreadItemAgentMessage).Text, "E\n\nReview comment:\n\n- T — /a:1-2\n  B")
	assert.Equal(t, "header", f.getLastRequest().Header.Get("x-openai-subagent"), "review")
	assert.Contains(t, f.getLastRequest().Body, "git merge-base HEAD 'my main'")
	assert.NotContains(t, f.getLastRequest().Body, "EARLIER TALK", `"name":"apply_patch"`)

	f.runTurn()
	assert.Contains(t, f.getLastRequest().Body, "EARLIER TALK", "/a:1-2")
	assert.NotContains(t, f.getLastRequest().Body, "LOOKED")
}

func TestReview_InterruptExitsReviewMode(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.Model.Reply(scripted.Hold(nil))
	started := sdktest.Call(f, protocol.ReviewStart, protocol.ReviewStartParams{
		ThreadID: f.threadID, Target: &protocol.ReviewTargetUncommittedChanges{},
	})
	f.callExpectingError("turn/start", `{"threadId":"$THREAD","input":[{"type":"text","text":"a"}]}`, "notSteerable", "review")
	f.interruptTurn(started.Turn.ID)
	assert.Equal(t, "exitedReviewMode count", len(getCompletedItems[*protocol.ThreadItemExitedReviewMode](f)), 1)
}

func TestReview_ReplyFollowsEndOfReplacedTurn(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.Model.Reply(scripted.StartMessage("busy"), scripted.Hold(nil))
	f.queueResponses()
	f.startTurn()
	sdktest.Await(f, protocol.ItemAgentMessageDeltaEvent)
	f.callMethod("review/start", `{"threadId":"$THREAD","target":{"type":"uncommittedChanges"}}`)
	assert.Equal(t, "replaced turn", sdktest.Notifications(f, protocol.TurnCompletedEvent)[0].Turn.Status, protocol.TurnStatusInterrupted)
	f.awaitTurnEnd(protocol.TurnStatusInterrupted)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
}
