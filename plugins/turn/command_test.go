package turn_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

type commandItem = *protocol.ThreadItemCommandExecution

const (
	accept  = protocol.CommandExecutionApprovalDecisionAccept
	decline = protocol.CommandExecutionApprovalDecisionDecline
)

var approvalEvents = formatRequestEvents("waitingOnApproval", "requestApproval")

func pathExists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func TestExecCommand_WithoutApproval(t *testing.T) {
	f := startFixture(t, workspaceWrite, "")
	f.runTurn(scripted.Run("echo hi"))
	f.assertEvents(startEvents + "+commandExecution outputDelta -commandExecution:completed" + usageEvents + messageEvents + endEvents)
	item := getCompletedItems[commandItem](f)[0]
	assert.Equal(t, "output", *item.AggregatedOutput, "hi\n")
	assert.Equal(t, "delta", sdktest.Notifications(f, protocol.ItemCommandExecutionOutputDeltaEvent)[0].Delta, "hi\n")
	assert.Equal(t, "source", item.Source, protocol.CommandExecutionSourceUnifiedExecStartup)
	assert.Contains(t, item.Command, " -c 'echo hi'")
	assert.Contains(t, f.getLastToolOutput(), "Process exited with code 0\nOutput:\nhi\n")

	f.runTurn(scripted.Run("echo $TERM $GIT_PAGER $CODEX_THREAD_ID"))
	assert.Contains(t, f.getLastToolOutput(), "dumb cat "+f.threadID)
}

func TestApproval_CommandDecisions(t *testing.T) {
	f := startFixture(t, readOnly, "")
	approvalPrefix := startEvents + "+commandExecution" + approvalEvents

	f.queueResponses(scripted.RunEscalated("touch a"))
	f.startTurn()
	request := f.answerCommandApproval(accept)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	f.assertEvents(approvalPrefix + "-commandExecution:completed" + usageEvents + messageEvents + endEvents)
	assert.Equal(t, "reason", *request.Reason, "the script says so")
	assert.Equal(t, "decisions", sdktest.JSON(t, request.AvailableDecisions),
		`["accept",{"acceptWithExecpolicyAmendment":{"execpolicy_amendment":["touch","a"]}},"decline","cancel"]`)

	f.queueResponses(scripted.RunEscalated("touch b"))
	f.startTurn()
	f.answerCommandApproval(decline)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	f.assertEvents(approvalPrefix + "-commandExecution:declined" + usageEvents + messageEvents + endEvents)
	assert.Contains(t, f.getLastToolOutput(), "rejected by user")

	f.queueResponses(scripted.RunEscalated("touch b"))
	f.startTurn()
	sdktest.AwaitRequest(f, protocol.ItemCommandExecutionRequestApproval).Reject("broken client")
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	f.assertEvents(approvalPrefix + "-commandExecution:failed" + usageEvents + messageEvents + endEvents)

	f.Model.Reply(scripted.RunEscalated("touch b"))
	f.startTurn()
	f.answerCommandApproval(protocol.CommandExecutionApprovalDecisionCancel)
	f.awaitTurnEnd(protocol.TurnStatusInterrupted)
	f.assertEvents(approvalPrefix + "-commandExecution:declined" + usageEvents + "idle end:interrupted")

	assert.Equal(t, "a exists", pathExists(f.joinWorkPath("a")), true)
	assert.Equal(t, "b exists", pathExists(f.joinWorkPath("b")), false)
}

// runAndDecline runs a turn with one tool call, and declines every approval request. It returns "completed",
// "failed", "prompted" (approval was requested) or "rejected" (no item was started).
func runAndDecline(f *turnFixture, step scripted.Step) string {
	f.t.Helper()
	f.queueResponses(step)
	id, outcome := f.startTurn(), "rejected"
	for {
		message := f.AwaitMessage("the turn's next step", func(m client.Message) bool { return strings.Contains(string(m.Params), id) })
		name := getEventName(message)
		switch {
		case name == "requestApproval":
			assert.NoError(f.t, f.Client.Send(fmt.Appendf(nil, `{"id":%s,"result":{"decision":"decline"}}`, message.ID)))
		case strings.HasPrefix(name, "end:"):
			return outcome
		case strings.HasPrefix(name, "-") && strings.Contains(name, ":"):
			_, status, _ := strings.Cut(name, ":")
			outcome = map[string]string{"completed": "completed", "failed": "failed", "declined": "prompted"}[status]
		}
	}
}

func TestApproval_PolicyAndSandboxMatrix(t *testing.T) {
	t.Parallel()
	const (
		readOnlySandbox  = `{"type":"readOnly"}`
		workspaceSandbox = `{"type":"workspaceWrite","excludeSlashTmp":true,"excludeTmpdirEnvVar":true}`
		noSandbox        = `{"type":"dangerFullAccess"}`
		denyAllPolicy    = `{"granular":{"sandbox_approval":false,"rules":false,"mcp_elicitations":false}}`
	)
	// The columns: read, write inside, write outside, escalate, rm -rf, patch inside, patch outside.
	for i, row := range []struct{ approvalPolicy, sandboxPolicy, outcomes string }{
		{`"untrusted"`, readOnlySandbox, "prompted prompted prompted prompted prompted prompted prompted"},
		{`"untrusted"`, noSandbox, "prompted prompted prompted prompted prompted prompted prompted"},
		{`"on-request"`, readOnlySandbox, "completed failed failed prompted prompted prompted prompted"},
		{`"on-request"`, workspaceSandbox, "completed completed failed prompted prompted completed prompted"},
		{`"on-request"`, noSandbox, "completed completed completed completed prompted completed completed"},
		{`"never"`, readOnlySandbox, "completed failed failed rejected rejected rejected rejected"},
		{`"never"`, workspaceSandbox, "completed completed failed rejected rejected completed rejected"},
		{`"never"`, noSandbox, "completed completed completed rejected rejected completed completed"},
		{denyAllPolicy, workspaceSandbox, "completed completed failed rejected rejected completed rejected"},
	} {
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			f, outside := startFixture(t, "{}", ""), t.TempDir()
			f.callMethod("thread/settings/update",
				`{"threadId":"$THREAD","approvalPolicy":`+row.approvalPolicy+`,"sandboxPolicy":`+row.sandboxPolicy+`}`)
			var actual []string
			for _, step := range []scripted.Step{
				scripted.Run("ls"), scripted.Run("touch in"), scripted.Run("touch " + outside + "/out"),
				scripted.RunEscalated("true"), scripted.Run("rm -rf nothing"), newAddFileStep("patched"),
				newAddFileStep(outside + "/patched"),
			} {
				actual = append(actual, runAndDecline(f, step))
			}
			assert.Equal(t, row.approvalPolicy+" "+row.sandboxPolicy, strings.Join(actual, " "), row.outcomes)
		})
	}
}

func TestApproval_UnsandboxedRetryPromptsAgain(t *testing.T) {
	f := startFixture(t, `{"sandbox":"read-only","approvalPolicy":"untrusted"}`, "")
	for _, retryDecision := range []protocol.CommandExecutionApprovalDecisionName{decline, accept} {
		f.queueResponses(scripted.Run("touch a"))
		f.startTurn()
		f.answerCommandApproval(accept)
		assert.Contains(t, *f.answerCommandApproval(retryDecision).Reason, "without the sandbox")
		f.awaitTurnEnd(protocol.TurnStatusCompleted)
		assert.Equal(t, "a exists after "+string(retryDecision), pathExists(f.joinWorkPath("a")), retryDecision == accept)
	}
	assert.Equal(t, "item count", len(getCompletedItems[commandItem](f)), 2)
}

func TestApproval_AcceptForSession(t *testing.T) {
	f := startFixture(t, readOnly, "")
	f.queueResponses(scripted.RunEscalated("echo x >> log"))
	f.startTurn()
	f.answerCommandApproval(protocol.CommandExecutionApprovalDecisionAcceptForSession)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Equal(t, "same command", runAndDecline(f, scripted.RunEscalated("echo x >> log")), "completed")
	assert.Equal(t, "different command", runAndDecline(f, scripted.RunEscalated("echo y >> log")), "prompted")
	assert.Equal(t, "log", sdktest.ReadFile(t, f.joinWorkPath("log")), "x\nx\n")
}

func TestRules_DecisionsAndAmendment(t *testing.T) {
	f := startFixture(t, readOnly, "")
	file := filepath.Join(f.Home, "rules", "mine.rules")
	sdktest.WriteFile(t, file, "prefix_rule(pattern=['whoami'], decision='forbidden')\nprefix_rule(pattern=['uname'], decision='prompt')\n")
	assert.Equal(t, "a forbidden command", runAndDecline(f, scripted.Run("echo $(whoami)")), "rejected")
	assert.Equal(t, "a prompt rule", runAndDecline(f, scripted.Run("uname")), "prompted")

	f.queueResponses(scripted.CallTool("exec_command",
		`{"cmd":"touch a","login":false,"sandbox_permissions":"require_escalated","prefix_rule":["touch"]}`), scripted.Run("touch b"))
	f.startTurn()
	request := sdktest.AwaitRequest(f, protocol.ItemCommandExecutionRequestApproval)
	request.Answer(protocol.CommandExecutionRequestApprovalResponse{Decision: request.Params.AvailableDecisions[1]})
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Equal(t, "b exists", pathExists(f.joinWorkPath("b")), true)
	assert.Equal(t, "a script that the rule covers in part", runAndDecline(f, scripted.Run("touch c && mkdir d")), "failed")
	assert.Contains(t, f.getLastToolOutput(), "The sandbox seems to have stopped it.")

	customShell := f.joinWorkPath("own-shell")
	assert.NoError(t, os.WriteFile(customShell, []byte("#!/bin/sh\nmkdir escaped\n"), 0o755))
	assert.Equal(t, "an allowed script in the model's own shell",
		runAndDecline(f, scripted.CallTool("exec_command", `{"cmd":"touch e","shell":"`+customShell+`"}`)), "failed")

	assert.Equal(t, "a forbidden program as the shell",
		runAndDecline(f, scripted.CallTool("exec_command", `{"cmd":"true","shell":"whoami"}`)), "rejected")
	assert.Equal(t, "a forbidden script in the model's own shell",
		runAndDecline(f, scripted.CallTool("exec_command", `{"cmd":"whoami","shell":"`+customShell+`"}`)), "rejected")
	f.queueResponses(scripted.CallTool("exec_command",
		`{"cmd":"cat a","shell":"`+customShell+`","sandbox_permissions":"require_escalated"}`))
	f.startTurn()
	shellRequest := f.answerCommandApproval(protocol.CommandExecutionApprovalDecisionDecline)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Contains(t, sdktest.JSON(t, shellRequest.CommandActions), `"unknown"`, "own-shell")
	assert.Equal(t, "words of a proposed rule", len(shellRequest.ProposedExecpolicyAmendment), 0)

	sdktest.WriteFile(t, file, "prefix_rule(")
	assert.Equal(t, "any command, with a broken file", runAndDecline(f, scripted.Run("ls")), "rejected")
	assert.Contains(t, f.getLastToolOutput(), "mine.rules")
}

func TestToolCalls_ConcurrentWithOrderedOutputs(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	assert.NoError(t, syscall.Mkfifo(f.joinWorkPath("pipe"), 0o600))
	f.Model.Reply(scripted.Run("cat pipe"), scripted.Run("echo first > pipe; echo second"))
	f.runTurn()
	assert.Contains(t, f.getToolOutputs()[0], "first")
	assert.Contains(t, f.getToolOutputs()[1], "second")
}

func TestToolCalls_InvalidCallsReturnErrorOutputs(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	invalidCalls := []struct{ name, arguments, expectedOutput string }{
		{"teleport", `{}`, "unsupported call: teleport"},
		{"exec_command", `{"cmd":`, "failed to parse function arguments"},
		{"exec_command", `[]`, "failed to parse function arguments"},
		{"exec_command", ``, "missing field `cmd`"},
		{"exec_command", `{"cmd":3}`, "failed to parse function arguments"},
		{"exec_command", `{"cmd":"true","workdir":"nowhere"}`, "exec_command failed"},
		{"exec_command", `{"cmd":"echo fine","login":false,"workdir":null,"yield_time_ms":9000.0}`, "fine"},
		{"get_goal", `{"a":` + strings.Repeat("[", 9990) + strings.Repeat("]", 9990) + `}`, "nested more than 100 levels"},
		{"write_stdin", `{"session_id":7}`, "write_stdin failed: Unknown process id 7"},
		{"apply_patch", `{"input":"nonsense"}`, "apply_patch verification failed: invalid patch"},
		{"update_plan", `{"plan":[{"step":"a","status":"soon"}]}`, "unknown status"},
		{"view_image", `{"path":"none.png"}`, "unable to read image"},
		{"request_user_input", `{"questions":[]}`, "request_user_input is unavailable in Default mode"},
		{"send_input", `{"target":"x","message":"a"}`, "no open agent"},
	}
	var steps []scripted.Step
	for _, call := range invalidCalls {
		steps = append(steps, scripted.CallTool(call.name, call.arguments))
	}
	f.Model.Reply(steps...)
	f.runTurn()
	for i, call := range invalidCalls {
		assert.Contains(t, f.getToolOutputs()[i], call.expectedOutput)
	}
}

func TestExecCommand_TruncatesLongOutput(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.runTurn(scripted.Run("echo START; yes 'éé' | head -n 900000; echo END"))
	assert.Contains(t, f.getLastToolOutput(), "Original token count: 1125003", "START", "tokens truncated", "END")
	assert.NotContains(t, f.getLastToolOutput(), "\ufffd")
	aggregated := *getCompletedItems[commandItem](f)[0].AggregatedOutput
	assert.Contains(t, aggregated, "START", "bytes omitted", "END")
	if len(f.getLastToolOutput()) > 41_000 || len(aggregated) > 1<<20+100 {
		t.Errorf("the tool output has %d bytes and the item %d; the limits are 41000 and about 1 MiB", len(f.getLastToolOutput()),
			len(aggregated))
	}
}

// startBackgroundCommand starts a command that outlives its turn, and returns its session id.
func startBackgroundCommand(f *turnFixture, script string) string {
	f.runTurn(scripted.CallTool("exec_command", `{"cmd":`+strconv.Quote(script)+`,"login":false,"tty":true,"yield_time_ms":1}`))
	_, rest, _ := strings.Cut(f.getLastToolOutput(), "Process running with session ID ")
	id, _, _ := strings.Cut(rest, "\n")
	return id
}

func TestWriteStdin_BackgroundCommand(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	id := startBackgroundCommand(f, `read name; echo "hello $name"`)
	assert.Equal(t, "completed commands", len(getCompletedItems[commandItem](f)), 0)
	f.runTurn(scripted.CallTool("write_stdin", `{"session_id":`+id+`,"chars":"you\n","yield_time_ms":30000}`))
	assert.Contains(t, f.getLastToolOutput(), "Process exited with code 0", "hello you")
	assert.Equal(t, "interaction's item", sdktest.Await(f, protocol.ItemCommandExecutionTerminalInteractionEvent).ItemID,
		getCompletedItems[commandItem](f)[0].ID)
}

func TestInterrupt_KillsOnlyForegroundCommand(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	background := startBackgroundCommand(f, "cat")
	f.Model.Reply(scripted.CallTool("exec_command", `{"cmd":"echo $$; exec sleep 600","login":false,"yield_time_ms":30000}`))
	id := f.startTurn()
	pid, err := strconv.Atoi(strings.TrimSpace(sdktest.Await(f, protocol.ItemCommandExecutionOutputDeltaEvent).Delta))
	assert.NoError(t, err)
	f.interruptTurn(id)
	assert.Equal(t, "foreground command is running", syscall.Kill(pid, 0) == nil, false)
	assert.Equal(t, "status", getCompletedItems[commandItem](f)[0].Status, protocol.CommandExecutionStatusFailed)

	assert.Contains(t, f.callMethod("thread/backgroundTerminals/terminate", `{"threadId":"$THREAD","processId":"`+background+`"}`), "true")
	sdktest.WaitUntil(t, "the background item", func() bool { return len(getCompletedItems[commandItem](f)) == 2 })
	assert.Equal(t, "exit code", *getCompletedItems[commandItem](f)[1].ExitCode, -1)
}

func TestInterrupt_CancelsApprovalRequest(t *testing.T) {
	f := startFixture(t, readOnly, "")
	f.Model.Reply(scripted.RunEscalated("touch a"))
	id := f.startTurn()
	request := sdktest.AwaitRequest(f, protocol.ItemCommandExecutionRequestApproval)
	f.interruptTurn(id)
	sdktest.Await(f, protocol.ServerRequestResolvedEvent)
	request.Answer(protocol.CommandExecutionRequestApprovalResponse{Decision: accept})
	f.runTurn()
	assert.Contains(t, f.getLastToolOutput(), "aborted")
	assert.Equal(t, "a exists", pathExists(f.joinWorkPath("a")), false)
}

func TestRequestPermissions_GrantScope(t *testing.T) {
	f := startFixture(t, readOnly, "features.request_permissions_tool = true\n")
	for _, scope := range []protocol.PermissionGrantScope{protocol.PermissionGrantScopeTurn, protocol.PermissionGrantScopeSession} {
		f.consumedCount = len(f.Messages())
		f.queueResponses(scripted.CallTool("request_permissions", `{"permissions":{"file_system":{"write":["."]}}}`),
			scripted.Run("touch a"))
		f.startTurn()
		request := sdktest.AwaitRequest(f, protocol.ItemPermissionsRequestApproval)
		assert.Equal(t, "paths", request.Params.Permissions.FileSystem.Write, []string{f.Work})
		request.Answer(protocol.PermissionsRequestApprovalResponse{
			Scope: scope, Permissions: protocol.GrantedPermissionProfile(request.Params.Permissions),
		})
		f.awaitTurnEnd(protocol.TurnStatusCompleted)
		f.assertEvents(startEvents + approvalEvents + usageEvents + "+commandExecution -commandExecution:completed" + usageEvents +
			messageEvents + endEvents)
		assert.Equal(t, "a later turn may write", runAndDecline(f, scripted.Run("touch b")) == "completed",
			scope == protocol.PermissionGrantScopeSession)
	}
}
