package turn_test

import (
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestToolErrors_NameTheNextStep(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	assert.Contains(t, f.runCall("teleport", `{}`), "exec_command", "apply_patch", "spawn_agent")
	assert.Contains(t, f.runCall("exec_command", `{"cmd":["ls"]}`), "field `cmd` must be of type string", `"required":["cmd"]`)
	assert.Contains(t, f.runCall("update_plan", `{"plan":[{"step":1}]}`), "field `plan.0.step` must be of type string")
	assert.Contains(t, f.runCall("write_stdin", `{"session_id":1.5}`), "field `session_id` must be of type integer")
	assert.NotContains(t, f.getLastRequest().Body, "unmarshal")
}

func TestToolArguments_CoercedBySchema(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	assert.Contains(t, f.runCall("write_stdin", `{"session_id":72837.0}`), "Unknown process id 72837")
	assert.Contains(t, f.runCall("exec_command", `{"cmd":"echo 12","yield_time_ms":"30000","login":"false"}`), "Output:\n12")
	f.runCall("update_plan", `{"plan":"[{\"step\":\"7\",\"status\":\"pending\"}]"}`)
	assert.Equal(t, "step", sdktest.Await(f, protocol.TurnPlanUpdatedEvent).Plan[0].Step, "7")
}

func TestPatchErrors_LocateTheHunk(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	const original = "alpha\nsame\nbeta = 1\nsame\n"
	for _, c := range []struct{ hunk, expectedOutput, expectedContent string }{
		{"@@\n-beta = 2\n+b", "3\tbeta = 1", original},
		{"@@ -9,1 +9,1 @@ func\n-beta = 1\n+b", "Success", "alpha\nsame\nb\nsame\n"},
		{"@@ -4 +4 @@\n-same\n+b", "Success", "alpha\nsame\nbeta = 1\nb\n"},
		{"@@ -3 +3 @@\n-same\n+b", "ambiguous between line 2", original},
		{"@@ -1,0 +2 @@\n+b", "Add the adjacent lines", original},
		{"@@\n-same\n+b", "at line 2 and at line 4", "alpha\nb\nbeta = 1\nsame\n"},
	} {
		sdktest.WriteFile(t, f.joinWorkPath("a"), original)
		f.runTurn(scripted.Patch("*** Begin Patch\n*** Update File: a\n" + c.hunk + "\n*** End Patch"))
		assert.Contains(t, f.getLastToolOutput(), c.expectedOutput)
		assert.Equal(t, c.hunk, sdktest.ReadFile(t, f.joinWorkPath("a")), c.expectedContent)
	}
}

func TestToolCalls_FailureLoopEndsTurn(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	for i, step := range []scripted.Step{scripted.CallTool("teleport", `{}`), scripted.Run("exit 3")} {
		f.Model.Script(func(scripted.Request) []scripted.Step { return []scripted.Step{step} })
		f.startTurn()
		assert.Contains(t, f.awaitTurnEnd(protocol.TurnStatusFailed).Error.Message, "repeated a failing call", "10 times")
		assert.Equal(t, "request count", len(f.Model.Requests()), 10*(i+1))
		assert.Contains(t, f.getLastToolOutput(), "failed 9 times")
	}
}

func TestToolCalls_SuccessResetsFailureCount(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	var steps []scripted.Step
	for range 11 {
		steps = append(steps, scripted.CallTool("teleport", `{}`), scripted.CallTool("get_goal", `{}`))
	}
	f.runTurn(steps...)
	assert.NotContains(t, f.getLastRequest().Body, "This call has failed")
}
