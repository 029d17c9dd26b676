package thread_test

import (
	"slices"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/thread/store/storetest"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestLease_LossDuringTurnEndsSessionApprovals(t *testing.T) {
	t.Parallel()
	model := sdktest.NewModel(t)
	s := sdktest.Start(t, sdktest.Options{Model: model})
	id := s.StartThread(protocol.ThreadStartParams{
		ApprovalPolicy: protocol.AskForApprovalOnRequest, Sandbox: new(protocol.SandboxModeReadOnly),
	})
	model.Reply(scripted.RunEscalated("touch a"))
	model.Reply(scripted.StartMessage("busy"), scripted.Hold(nil))
	turnID := s.StartTurn(id, "go")
	sdktest.AwaitRequest(s, protocol.ItemCommandExecutionRequestApproval).Answer(
		protocol.CommandExecutionRequestApprovalResponse{Decision: protocol.CommandExecutionApprovalDecisionAcceptForSession})
	sdktest.Await(s, protocol.ItemAgentMessageDeltaEvent)

	_, err := storetest.OpenDatabase(t,
		getDefaultStorePath(s.Home)).Exec(`UPDATE heads SET holder = ''`) // as if the host were considered dead
	assert.NoError(t, err)
	_, failure := s.CallJSON("thread/settings/update", `{"threadId":"`+id+`","model":"other"}`)
	assert.Equal(t, "the write is fenced", failure != nil && failure.Kind() == "threadLocked", true)
	assert.Equal(t, "status", s.AwaitTurn(turnID).Status, protocol.TurnStatusFailed)
	sdktest.WaitUntil(t, "the end of the orphaned turn", func() bool {
		gauges := sdktest.Call(s, protocol.ServerDiagnostics, protocol.ServerDiagnosticsParams{}).Gauges
		return slices.Contains(gauges, protocol.ServerDiagnosticsGauge{Name: "core.turns.active", Value: 0})
	})

	sdktest.Call(s, protocol.ThreadResume, protocol.ThreadResumeParams{ThreadID: id})
	model.Reply(scripted.RunEscalated("touch a"))
	turnID = s.StartTurn(id, "again")
	assert.Equal(t, "turn of the new approval", sdktest.AwaitRequest(s, protocol.ItemCommandExecutionRequestApproval).Params.TurnID, turnID)
}
