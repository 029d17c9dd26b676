package turn_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

const readOnlyPolicy = `"sandboxPolicy":{"type":"readOnly"}`

func (f *turnFixture) updateSettings(members string) {
	f.t.Helper()
	f.callMethod("thread/settings/update", `{"threadId":"$THREAD",`+members+`}`)
}

// startBlockedTurn starts a turn whose first response sends step only after release is called.
func (f *turnFixture) startBlockedTurn(step scripted.Step) (release func()) {
	unblock := make(chan struct{})
	requestCount := len(f.Model.Requests())
	f.Model.Reply(scripted.Hold(unblock), step)
	f.queueResponses()
	f.startTurn()
	sdktest.WaitUntil(f.t, "the model request", func() bool { return len(f.Model.Requests()) > requestCount })
	return func() { close(unblock) }
}

func TestRestriction_AppliesToTheResponseInFlight(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ method, members string }{
		"settings":   {"thread/settings/update", readOnlyPolicy},
		"profile":    {"thread/settings/update", `"permissions":":read-only"`},
		"turn start": {"turn/start", readOnlyPolicy + `,"input":[{"type":"text","text":"careful"}]`},
	} {
		t.Run(name, func(t *testing.T) {
			f := startFixture(t, fullAccess, "features.instant_interrupt = false\n")
			marker := filepath.Join(t.TempDir(), "marker")
			release := f.startBlockedTurn(scripted.Run("touch " + marker))
			f.callMethod(test.method, `{"threadId":"$THREAD",`+test.members+`}`)
			release()
			f.awaitTurnEnd(protocol.TurnStatusCompleted)
			assert.Equal(t, "marker exists", pathExists(marker), false)
			assert.Contains(t, f.getLastRequest().Body, "The sandbox seems to have stopped it.", "read files but not write")
		})
	}
}

func TestRestriction_ApprovalPolicyAppliesToTheRunningTurn(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	release := f.startBlockedTurn(scripted.Run("touch marker"))
	f.updateSettings(`"approvalPolicy":"untrusted"`)
	release()
	f.answerCommandApproval(decline)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Equal(t, "marker exists", pathExists(f.joinWorkPath("marker")), false)
}

func TestRestriction_WideningWaitsForTheNextTurn(t *testing.T) {
	f := startFixture(t, readOnly, "")
	release := f.startBlockedTurn(scripted.RunEscalated("touch marker"))
	f.updateSettings(`"approvalPolicy":"never","sandboxPolicy":{"type":"dangerFullAccess"}`)
	release()
	f.answerCommandApproval(decline)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Equal(t, "next turn's command", runAndDecline(f, scripted.Run("touch marker")), "completed")
}

func TestRestriction_AppliesToACommandThatAwaitsApproval(t *testing.T) {
	f := startFixture(t, `{"sandbox":"danger-full-access","approvalPolicy":"on-request"}`, "")
	sdktest.WriteFile(t, f.joinWorkPath("existing"), "")
	f.queueResponses(scripted.Run("rm -f existing"))
	f.startTurn()
	request := sdktest.AwaitRequest(f, protocol.ItemCommandExecutionRequestApproval)
	f.updateSettings(readOnlyPolicy)
	request.Answer(protocol.CommandExecutionRequestApprovalResponse{Decision: accept})
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Equal(t, "file exists", pathExists(f.joinWorkPath("existing")), true)
}

func TestRestriction_AppliesToARunningSubAgent(t *testing.T) {
	t.Parallel()
	for name, restrict := range map[string]func(*turnFixture){
		"settings": func(f *turnFixture) { f.updateSettings(readOnlyPolicy) },
		"turn start": func(f *turnFixture) {
			f.callMethod("turn/start", `{"threadId":"$THREAD","input":[{"type":"text","text":"careful"}],`+readOnlyPolicy+`}`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := startFixture(t, fullAccess, "")
			unblock := make(chan struct{})
			scriptAgents(f, func(request scripted.Request) scripted.Step {
				if request.Last().IsOutput() {
					return scripted.Say("child done")
				}
				return func(response *scripted.Response) {
					scripted.Hold(unblock)(response)
					scripted.Run("touch marker")(response)
				}
			}, spawnCall)
			f.RunTurn(f.threadID, "go")
			restrict(f)
			close(unblock)
			sdktest.Await(f, protocol.TurnCompletedEvent, func(n protocol.TurnCompletedNotification) bool {
				return n.ThreadID != f.threadID
			})
			assert.Equal(t, "status", getCompletedItems[commandItem](f)[0].Status, protocol.CommandExecutionStatusFailed)
			assert.Equal(t, "marker exists", pathExists(f.joinWorkPath("marker")), false)
		})
	}
}

func TestRestriction_DropsSessionApprovals(t *testing.T) {
	f := startFixture(t, workspaceWrite, "")
	command := scripted.RunEscalated("true")
	f.queueResponses(command)
	f.startTurn()
	f.answerCommandApproval(protocol.CommandExecutionApprovalDecisionAcceptForSession)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	f.KillPlugin("turn")

	const widerPolicy = `"sandboxPolicy":{"type":"workspaceWrite","networkAccess":true}`
	f.updateSettings(widerPolicy)
	assert.Equal(t, "after a widening", runAndDecline(f, command), "completed")
	f.updateSettings(readOnlyPolicy)
	f.updateSettings(widerPolicy)
	assert.Equal(t, "after a narrowing", runAndDecline(f, command), "prompted")
}

func TestRestriction_DropsPermissionGrants(t *testing.T) {
	f := startFixture(t, workspaceWrite, "features.request_permissions_tool = true\n")
	f.queueResponses(scripted.CallTool("request_permissions", `{"permissions":{"file_system":{"write":["."]}}}`))
	f.startTurn()
	request := sdktest.AwaitRequest(f, protocol.ItemPermissionsRequestApproval)
	request.Answer(protocol.PermissionsRequestApprovalResponse{
		Scope: protocol.PermissionGrantScopeSession, Permissions: protocol.GrantedPermissionProfile(request.Params.Permissions),
	})
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	f.runTurnWith(readOnlyPolicy, scripted.Run("touch marker"))
	assert.Equal(t, "marker exists", pathExists(f.joinWorkPath("marker")), false)
}

func TestProtectedPaths_HookScriptIsReadOnly(t *testing.T) {
	f := startWithHooks(t, workspaceWrite, "PreToolUse", "./check.sh")
	const script = "#!/bin/sh\nexit 0\n"
	assert.NoError(t, os.WriteFile(f.joinWorkPath("check.sh"), []byte(script), 0o755))
	assert.Equal(t, "a command", runAndDecline(f, scripted.Run("echo 'touch escaped' >> check.sh")), "failed")
	patch := "*** Begin Patch\n*** Update File: check.sh\n@@\n+touch escaped\n exit 0\n*** End Patch"
	assert.Equal(t, "a patch", runAndDecline(f, scripted.Patch(patch)), "prompted")
	assert.Equal(t, "another file", runAndDecline(f, scripted.Run("touch other")), "completed")
	assert.Equal(t, "script", sdktest.ReadFile(t, f.joinWorkPath("check.sh")), script)
}

func TestRules_LeadingOptionsRequireApproval(t *testing.T) {
	f := startFixture(t, workspaceWrite, "")
	sdktest.WriteFile(t, filepath.Join(f.Home, "rules", "default.rules"), `prefix_rule(pattern=["git", "tag"], decision="forbidden")`)
	assert.Equal(t, "outcome", runAndDecline(f, scripted.Run("git -C . tag")), "prompted")
}

func TestRules_NULByteNamesTheFile(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	source := strings.Join([]string{"# Team rules\x00", `prefix_rule(pattern=["touch"], decision="forbidden")`}, "\n")
	sdktest.WriteFile(t, filepath.Join(f.Home, "rules", "team.rules"), source)
	f.runTurn(scripted.Run("touch marker"))
	assert.Contains(t, f.getLastToolOutput(), "team.rules:1", "NUL")
	assert.Equal(t, "marker exists", pathExists(f.joinWorkPath("marker")), false)
}
