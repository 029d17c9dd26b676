package turn_test

import (
	"os"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func newAddFileStep(path string) scripted.Step {
	return scripted.Patch("*** Begin Patch\n*** Add File: " + path + "\n+one\n*** End Patch")
}

func newUpdateFileStep(path string) scripted.Step {
	return scripted.CallTool("apply_patch", `{"input":"*** Begin Patch\n*** Update File: `+path+`\n@@\n-one\n+two\n*** End Patch"}`)
}

func TestPatch_DiffAndPlanEvents(t *testing.T) {
	f := startFixture(t, readOnly, "")
	f.queueResponses(newAddFileStep("a"), newUpdateFileStep("a"),
		scripted.CallTool("update_plan", `{"plan":[{"step":"s","status":"in_progress"}]}`))
	f.startTurn()
	f.answerPatchApproval(protocol.FileChangeApprovalDecisionAccept)
	f.answerPatchApproval(protocol.FileChangeApprovalDecisionAccept)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	patch := "+fileChange" + approvalEvents + "-fileChange:completed diff" + usageEvents
	f.assertEvents(startEvents + patch + patch + "plan" + usageEvents + messageEvents + "diff" + endEvents)
	assert.Equal(t, "file", sdktest.ReadFile(t, f.joinWorkPath("a")), "two\n")
	assert.Contains(t, sdktest.Notifications(f, protocol.TurnDiffUpdatedEvent)[2].Diff, "new file", "+two")
	assert.Equal(t, "step", sdktest.Await(f, protocol.TurnPlanUpdatedEvent).Plan[0].Status, protocol.TurnPlanStepStatusInProgress)
}

func TestPatch_CancelAndAcceptForSession(t *testing.T) {
	f := startFixture(t, readOnly, "")
	f.Model.Reply(newAddFileStep("a"))
	f.startTurn()
	f.answerPatchApproval(protocol.FileChangeApprovalDecisionCancel)
	f.awaitTurnEnd(protocol.TurnStatusInterrupted)
	f.assertEvents(startEvents + "+fileChange" + approvalEvents + "-fileChange:declined" + usageEvents + "idle end:interrupted")
	assert.Equal(t, "a exists", pathExists(f.joinWorkPath("a")), false)

	f.queueResponses(newAddFileStep("a"))
	f.startTurn()
	f.answerPatchApproval(protocol.FileChangeApprovalDecisionAcceptForSession)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Equal(t, "a move to another path",
		runAndDecline(f, scripted.Patch("*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@\n-one\n+two\n*** End Patch")), "prompted")
	assert.Equal(t, "same path", runAndDecline(f, newUpdateFileStep("a")), "completed")
}

func TestPatch_CompletesBeforeLaterCalls(t *testing.T) {
	f := startFixture(t, workspaceWrite, "")
	f.Model.Reply(newAddFileStep("a"), newUpdateFileStep("a"), scripted.Run("cat a"))
	f.runTurn()
	assert.Contains(t, f.getLastToolOutput(), "Output:\ntwo")

	f = startFixtureWith(t, readOnly, sdktest.Options{})
	f.Model.Reply(scripted.Run("apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: a\n+three\n*** End Patch\nEOF"), scripted.Run("cat a"))
	f.queueResponses()
	f.startTurn()
	f.answerPatchApproval(protocol.FileChangeApprovalDecisionAccept)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	f.assertEvents(startEvents + "+fileChange" + approvalEvents +
		"-fileChange:completed diff +commandExecution outputDelta -commandExecution:completed" + usageEvents + messageEvents + "diff" +
		endEvents)
	assert.Contains(t, f.getLastToolOutput(), "Output:\nthree")
}

func TestShellPatch_AppliedWithoutExpansion(t *testing.T) {
	f := startFixture(t, workspaceWrite, "")
	f.runTurn(scripted.Run("apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: a\n+$HOME\n*** End Patch\nEOF"))
	f.assertEvents(startEvents + "+fileChange -fileChange:completed diff" + usageEvents + messageEvents + "diff" + endEvents)
	assert.Equal(t, "file", sdktest.ReadFile(t, f.joinWorkPath("a")), "$HOME\n")
}

func TestPatch_ApprovalAllowsProtectedPaths(t *testing.T) {
	f := startFixture(t, workspaceWrite, "")
	sdktest.WriteFile(t, f.joinWorkPath(".git/HEAD"), "one\n")
	f.queueResponses(newUpdateFileStep(".git/HEAD"), newAddFileStep(".codex/new/file"))
	f.startTurn()
	f.answerPatchApproval(protocol.FileChangeApprovalDecisionAccept)
	f.answerPatchApproval(protocol.FileChangeApprovalDecisionAccept)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Equal(t, "files", sdktest.ReadFile(t, f.joinWorkPath(".git/HEAD"))+sdktest.ReadFile(t, f.joinWorkPath(".codex/new/file")),
		"two\none\n")
	assert.Equal(t, "a command afterwards", runAndDecline(f, scripted.Run("echo three > .git/HEAD")), "failed")
}

func TestPatch_SessionApprovalIgnoresRetargetedSymlink(t *testing.T) {
	f := startFixture(t, workspaceWrite, "")
	sdktest.WriteFile(t, f.joinWorkPath(".git/harmless/a"), "one\n")
	sdktest.WriteFile(t, f.joinWorkPath(".git/hooks/a"), "one\n")
	assert.NoError(t, os.Symlink(".git/harmless", f.joinWorkPath("link")))
	f.queueResponses(newUpdateFileStep("link/a"))
	f.startTurn()
	f.answerPatchApproval(protocol.FileChangeApprovalDecisionAcceptForSession)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)

	assert.Equal(t, "retargeting the symlink", runAndDecline(f, scripted.Run("ln -sfn .git/hooks link")), "completed")
	assert.Equal(t, "same patch", runAndDecline(f, newUpdateFileStep("link/a")), "prompted")
}
