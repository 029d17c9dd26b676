package turn_test

import (
	"bytes"
	"encoding/base64"
	"image"
	"image/png"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestSettings_OverridesInModelRequest(t *testing.T) {
	f := startFixture(t, `{"baseInstructions":"BASE","developerInstructions":"DEVELOPER"}`, "")
	otherDir := t.TempDir()
	sdktest.WriteFile(t, filepath.Join(otherDir, "AGENTS.md"), "PROJECT RULE")
	f.runTurnWith(`"model":"gpt-5.4","effort":"high","summary":"concise","serviceTier":"flex","personality":"friendly",` +
		`"multiAgentMode":{"custom":"DELEGATE"},` +
		`"outputSchema":{"type":"object","title":"SHAPE"},"cwd":"` + otherDir +
		`","additionalContext":{"tab":{"kind":"untrusted","value":"OPEN TAB"}}`)
	f.assertEvents("settings" + startEvents + messageEvents + endEvents)
	assert.Contains(t, f.getLastRequest().Body, "BASE", "DEVELOPER", "PROJECT RULE", `"model":"gpt-5.4"`, `"effort":"high"`,
		`"summary":"concise"`,
		`"service_tier":"flex"`, "warm", "SHAPE", otherDir, "OPEN TAB")

	f.runTurnWith(`"cwd":"` + f.Work + `","serviceTierForTurn":"priority"`)
	assert.Contains(t, f.getLastRequest().Body, `"effort":"high"`, `"service_tier":"priority"`, "no longer applies", f.Work)
	assert.NotContains(t, f.getLastRequest().Body, "SHAPE")
	assert.Equal(t, "copies of the client's context", strings.Count(string(f.getLastRequest().Body), "OPEN TAB"), 1)
	f.runTurn()
	assert.Contains(t, f.getLastRequest().Body, `"service_tier":"flex"`)
}

func TestSettings_ThreadAndTurnUpdates(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.callMethod("thread/settings/update", `{"threadId":"$THREAD","effort":"low"}`)
	f.callMethod("thread/settings/update", `{"threadId":"$THREAD","effort":"low"}`)
	f.assertEvents("res settings res")

	release := make(chan struct{})
	f.Model.Reply(scripted.Say("a"), scripted.Hold(release), scripted.CallTool("get_goal", "{}"))
	f.queueResponses()
	id := f.startTurn()
	sdktest.Await(f, protocol.ItemAgentMessageDeltaEvent)
	assert.Contains(t, f.callMethod("turn/settings/update", `{"threadId":"$THREAD","turnId":"`+id+`","effort":"high"}`), "applied")
	close(release)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Contains(t, f.getLastRequest().Body, `"effort":"high"`)

	assert.Contains(t, f.callMethod("turn/settings/update", `{"threadId":"$THREAD","turnId":"`+id+`","effort":"high"}`),
		"targetUnavailable")
	f.runTurn()
	assert.Contains(t, f.getLastRequest().Body, `"effort":"low"`)
}

func TestApproval_AutoReviewFallsBackToUser(t *testing.T) {
	f := startFixture(t, readOnly, "")
	f.runTurnWith(`"approvalsReviewer":"auto_review"`)
	sdktest.Await(f, protocol.WarningEvent, func(n protocol.WarningNotification) bool { return strings.Contains(n.Message, "review") })
	assert.Equal(t, "an escalation", runAndDecline(f, scripted.RunEscalated("true")), "prompted")
}

func TestEnvironment_NoneThenAttach(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.runTurnWith(`"environments":[]`, scripted.Run("touch a"))
	assert.Contains(t, f.getLastToolOutput(), "unsupported call")
	assert.NotContains(t, protocol.Member(f.getLastRequest().Body, "tools"), "exec_command", "apply_patch")

	release, otherDir := make(chan struct{}), t.TempDir()
	f.Model.Reply(scripted.Say("wait"), scripted.Hold(release), scripted.CallTool("get_goal", "{}"))
	f.queueResponses(scripted.Run("pwd"))
	id := f.startTurn()
	f.callMethod("thread/environment/attach", `{"threadId":"$THREAD","turnId":"`+id+`","environmentId":"local","cwd":"`+otherDir+`"}`)
	f.callExpectingError("thread/environment/attach", `{"threadId":"$THREAD","turnId":"`+id+`","environmentId":"moon","cwd":"/"}`,
		protocol.KindInvalidParams, "`moon`")
	close(release)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Contains(t, f.getLastToolOutput(), otherDir)
}

func TestEnvironment_SelectedByToolCall(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	assert.NoError(t, err)
	defer listener.Close()
	f.callMethod("environment/add", `{"environmentId":"remote","execServerUrl":"ws://`+listener.Addr().String()+`"}`)
	f.runTurnWith(`"environments":[{"environmentId":"remote","cwd":"/remote"},{"environmentId":"local","cwd":"`+f.Work+`"}]`,
		scripted.CallTool("exec_command", `{"cmd":"pwd","login":false,"environment_id":"local"}`),
		scripted.CallTool("exec_command", `{"cmd":"pwd","environment_id":"moon"}`))
	assert.Contains(t, protocol.Member(f.getLastRequest().Body, "tools"), `"environment_id"`)
	assert.Contains(t, f.getLastRequest().Body, "/remote, environment_id remote")
	assert.Contains(t, f.getToolOutputs()[0], f.Work)
	assert.Contains(t, f.getToolOutputs()[1], "no environment `moon`")
}

func TestPlanMode_UserInputAndProposedPlan(t *testing.T) {
	f := startFixture(t, readOnly, "")
	f.Model.Reply(scripted.CallTool("request_user_input",
		`{"questions":[{"id":"q","header":"H","question":"Which?","options":[{"label":"A","description":"a"}]}]}`))
	f.Model.Reply(scripted.Say("x\n<propo", "sed_plan>\nstep\n</proposed_plan>\n", "y"))
	f.callMethod("turn/start",
		`{"threadId":"$THREAD","input":[{"type":"text","text":"go"}],"collaborationMode":{"mode":"plan","settings":{"model":"gpt-5.5"}}}`)
	request := sdktest.AwaitRequest(f, protocol.ItemToolRequestUserInput)
	request.Answer(protocol.ToolRequestUserInputResponse{
		Answers: map[string]protocol.ToolRequestUserInputAnswer{"q": {Answers: []string{"A"}}},
	})
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	f.assertEvents("settings" + startEvents + formatRequestEvents("waitingOnUserInput", "requestUserInput") + usageEvents +
		"+agentMessage delta +plan delta -plan -agentMessage" + usageEvents + endEvents)
	assert.Equal(t, "isOther", request.Params.Questions[0].IsOther, true)
	assert.Equal(t, "tool output", f.getLastToolOutput(), `{"answers":{"q":{"answers":["A"]}}}`)
	assert.Equal(t, "plan", getCompletedItems[*protocol.ThreadItemPlan](f)[0].Text, "step\n")
	assert.Equal(t, "message", getCompletedItems[*protocol.ThreadItemAgentMessage](f)[0].Text, "x\ny")
	assert.Contains(t, f.getLastRequest().Body, "Plan mode")
	assert.Contains(t, f.callMethod("collaborationMode/list", "{}"), `"name":"Plan"`, `"name":"Default"`)
}

func TestImage_AttachAndView(t *testing.T) {
	f := startFixture(t, readOnly, "")
	for name, width := range map[string]int{"small.png": 4, "wide.png": 4000} {
		var encoded bytes.Buffer
		assert.NoError(t, png.Encode(&encoded, image.NewGray(image.Rect(0, 0, width, 10))))
		sdktest.WriteFile(t, f.joinWorkPath(name), encoded.String())
	}
	sdktest.WriteFile(t, f.joinWorkPath("text.png"), "not an image")
	f.runTurnWith(`"input":[{"type":"localImage","path":"small.png"},{"type":"localImage","path":"text.png"},`+
		`{"type":"mention","name":"n","path":"app://n"}]`,
		scripted.CallTool("view_image", `{"path":"wide.png"}`))
	f.assertEvents(startEvents + "+imageView -imageView" + usageEvents + messageEvents + endEvents)
	assert.Contains(t, f.getLastRequest().Body, "data:image/png;base64,", "text.png cannot be shown", "app://n")

	_, rest, _ := strings.Cut(string(f.getLastRequest().Body), "data:image/jpeg;base64,")
	size, _, err := image.DecodeConfig(base64.NewDecoder(base64.StdEncoding, strings.NewReader(rest[:strings.Index(rest, `"`)])))
	assert.NoError(t, err)
	assert.Equal(t, "scaled size", [2]int{size.Width, size.Height}, [2]int{2000, 5})
}

func TestWebSearch_EmitsItem(t *testing.T) {
	f := startFixture(t, readOnly, "")
	f.Model.Reply(scripted.Output(`{"type":"web_search_call","id":"ws","status":"completed","action":{"type":"search","query":"go"}}`),
		scripted.Say("found"))
	f.RunTurn(f.threadID, "look")
	f.assertEvents(startEvents + "+webSearch -webSearch" + messageEvents + endEvents)
	assert.Equal(t, "query", getCompletedItems[*protocol.ThreadItemWebSearch](f)[0].Query, "go")
}

func TestTurnStart_ClientToolOutput(t *testing.T) {
	f := startFixture(t, readOnly, "")
	f.runTurnWith(`"input":[],"toolOutput":{"name":"timer","output":"rang"}`)
	f.assertEvents("res active turn/started +functionCallOutput -functionCallOutput" + messageEvents + endEvents)
	assert.Equal(t, "output", f.getLastToolOutput(), "rang")
}
