package turn_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest/scripted"
)

func newStdinStep(sessionID, chars string, yieldMs int) scripted.Step {
	arguments := `{"session_id":` + sessionID + `,"chars":` + strconv.Quote(chars) + `,"yield_time_ms":` + strconv.Itoa(yieldMs) + `}`
	return scripted.CallTool("write_stdin", arguments)
}

func startEscalatedShell(f *turnFixture) (sessionID string) {
	const arguments = `{"cmd":"sh","login":false,"tty":true,"yield_time_ms":1,"sandbox_permissions":"require_escalated"}`
	f.queueResponses(scripted.CallTool("exec_command", arguments))
	f.startTurn()
	f.answerCommandApproval(accept)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	_, rest, _ := strings.Cut(f.getLastToolOutput(), "session ID ")
	sessionID, _, _ = strings.Cut(rest, "\n")
	return sessionID
}

func TestWriteStdin_EscalatedProcessNeedsApproval(t *testing.T) {
	f := startFixture(t, readOnly, "")
	sessionID := startEscalatedShell(f)
	f.runTurn(newStdinStep(sessionID, "", 1))
	assert.Contains(t, f.getLastToolOutput(), "Process running")

	f.queueResponses(newStdinStep(sessionID, "touch declined\n", 1))
	f.startTurn()
	request := f.answerCommandApproval(decline)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Equal(t, "kind", request.Kind, protocol.CommandExecutionApprovalKindWriteStdin)
	assert.Equal(t, "command", *request.Command, "write_stdin --session-id "+sessionID+" 'touch declined\n'")
	assert.Equal(t, "output", f.getLastToolOutput(), "write_stdin rejected by user")

	f.queueResponses(newStdinStep(sessionID, "touch accepted; exit\n", 30_000))
	f.startTurn()
	f.answerCommandApproval(accept)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Equal(t, "item id", request.ItemID, getCompletedItems[commandItem](f)[0].ID)
	assert.Equal(t, "accepted exists", pathExists(f.joinWorkPath("accepted")), true)
	assert.Equal(t, "declined exists", pathExists(f.joinWorkPath("declined")), false)
}

func TestWriteStdin_ApprovalFeatureOff(t *testing.T) {
	f := startFixture(t, readOnly, "features.write_stdin_approval = false\n")
	f.runTurn(newStdinStep(startEscalatedShell(f), "exit 7\n", 30_000))
	assert.Contains(t, f.getLastToolOutput(), "Process exited with code 7")
}

func TestWriteStdin_ProcessOutlivesItsPermissions(t *testing.T) {
	f := startFixture(t, `{"sandbox":"workspace-write","approvalPolicy":"never"}`, "")
	sessionID := startBackgroundCommand(f, "sh")
	f.runTurn(newStdinStep(sessionID, "true\n", 1))
	assert.Contains(t, f.getLastToolOutput(), "Process running")

	f.updateSettings(readOnlyPolicy)
	f.runTurn(newStdinStep(sessionID, "touch marker; exit\n", 30_000))
	assert.Contains(t, f.getLastToolOutput(), "more permissions than the thread")
	assert.Equal(t, "marker exists", pathExists(f.joinWorkPath("marker")), false)
}

func TestWriteStdin_UntrustedPolicyRequiresApproval(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	sessionID := startBackgroundCommand(f, "sh")
	f.updateSettings(`"approvalPolicy":"untrusted"`)
	f.queueResponses(newStdinStep(sessionID, "touch marker; exit\n", 30_000))
	f.startTurn()
	f.answerCommandApproval(decline)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Equal(t, "marker exists", pathExists(f.joinWorkPath("marker")), false)
}

func TestExecCommand_TTYFeatureOff(t *testing.T) {
	f := startFixture(t, fullAccess, "features.unified_exec_tty = false\n")
	f.runTurn(scripted.CallTool("exec_command", `{"cmd":"touch marker","tty":true}`), scripted.Run("echo piped"))
	assert.Contains(t, f.getToolOutputs()[0], "features.unified_exec_tty")
	assert.Contains(t, f.getToolOutputs()[1], "piped")
	assert.Equal(t, "marker exists", pathExists(f.joinWorkPath("marker")), false)
}

func countContaining(texts []string, substring string) (count int) {
	for _, text := range texts {
		if strings.Contains(text, substring) {
			count++
		}
	}
	return count
}

func TestExecCommand_BackgroundLimitHoldsForParallelCalls(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	step := scripted.CallTool("exec_command", `{"cmd":"exec sleep 600","login":false,"yield_time_ms":1}`)
	f.Model.Reply(slices.Repeat([]scripted.Step{step}, 80)...)
	f.runTurn()
	assert.Equal(t, "running commands", countContaining(f.getToolOutputs(), "Process running"), 64)
	assert.Equal(t, "rejected commands", countContaining(f.getToolOutputs(), "64 commands are still running"), 16)
}

func TestExecCommand_ManyShortCallsBehindAPatch(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.Model.Reply(append([]scripted.Step{newAddFileStep("input")}, slices.Repeat([]scripted.Step{scripted.Run("cat input")}, 80)...)...)
	f.runTurn()
	assert.Equal(t, "successful commands", countContaining(f.getToolOutputs(), "code 0\nOutput:\none"), 80)
}
