package turn_test

import (
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestThreadID_EverySpelling(t *testing.T) {
	f := startFixture(t, readOnly, "")
	compact := strings.ReplaceAll(f.threadID, "-", "")
	for _, id := range []string{strings.ToUpper(f.threadID), compact, "{" + f.threadID + "}", "urn:uuid:" + f.threadID} {
		// Deltas and approval requests go to the thread's topic.
		f.Model.Reply(scripted.RunEscalated("true"))
		f.Model.Reply(scripted.StartMessage(id), scripted.Hold(nil))
		turnID := f.StartTurn(id, "go")
		assert.Equal(t, "thread of the approval", f.answerCommandApproval(protocol.CommandExecutionApprovalDecisionAccept).ThreadID,
			f.threadID)
		sdktest.Await(f, protocol.ItemAgentMessageDeltaEvent, func(n protocol.AgentMessageDeltaNotification) bool { return n.Delta == id })
		sdktest.Call(f, protocol.TurnInterrupt, protocol.TurnInterruptParams{ThreadID: id, TurnID: turnID})
		f.awaitTurnEnd(protocol.TurnStatusInterrupted)
	}
}

func TestThreadID_UpperCaseSteers(t *testing.T) {
	f := startFixture(t, fullAccess, "features.instant_interrupt = false\n")
	release := make(chan struct{})
	f.Model.Reply(scripted.Say("busy"), scripted.Hold(release))
	f.queueResponses()
	turnID := f.startTurn()
	sdktest.Await(f, protocol.ItemAgentMessageDeltaEvent)
	assert.Equal(t, "steered turn", f.StartTurn(strings.ToUpper(f.threadID), "STEERING"), turnID)
	close(release)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Contains(t, f.getLastRequest().Body, "STEERING")
}

func TestThreadID_UpperCaseQueueStartsTurn(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.queueResponses()
	f.callMethod("thread/queue/add",
		`{"threadId":"`+strings.ToUpper(f.threadID)+`","clientUserMessageId":"a","input":[{"type":"text","text":"QUEUED"}]}`)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Contains(t, f.getLastRequest().Body, "QUEUED")
}
