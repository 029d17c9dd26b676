package turn_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
	"spindle/sdk/services"
)

func TestTurn_TextAndReasoning(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.Model.Reply(scripted.Reason("hm"), scripted.Say("a\u2028", `"b"`))
	turn := f.RunTurn(f.threadID, "hello")
	f.assertEvents(startEvents + "+reasoning summaryPartAdded summaryTextDelta -reasoning" + messageEvents + endEvents)
	assert.Equal(t, "answer", turn.Items[0].(*protocol.ThreadItemAgentMessage).Text, "a\u2028\"b\"")
	assert.Equal(t, "first delta", sdktest.Notifications(f, protocol.ItemAgentMessageDeltaEvent)[0].Delta, "a\u2028")
	assert.Equal(t, "context window", *sdktest.Notifications(f, protocol.ThreadTokenUsageUpdatedEvent)[0].TokenUsage.ModelContextWindow,
		258400)

	first := f.getLastRequest()
	if len(first.Body) > 16<<10 {
		t.Errorf("the first request has %d bytes; the limit is %d", len(first.Body), 16<<10)
	}
	t.Logf("the first request has %d bytes", len(first.Body))
	assert.Equal(t, "last input", first.Last().Text(), "hello")

	f.runTurn()
	assert.Contains(t, f.getLastRequest().Body, `"encrypted_content":"sealed"`)
	assert.Equal(t, "added item count", len(f.getLastRequest().Input())-len(first.Input()), 3)
}

func TestHistory_UnchangedAfterRestart(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.runTurn(scripted.Run("echo one"))
	before := strings.TrimSuffix(string(protocol.Member(f.getLastRequest().Body, "input")), "]")
	length := len(f.getLastRequest().Input())

	f.Server = f.Restart()
	f.callMethod("thread/resume", `{"threadId":"$THREAD"}`)
	f.runTurn()
	assert.Contains(t, protocol.Member(f.getLastRequest().Body, "input"), before)
	assert.Equal(t, "added item count", len(f.getLastRequest().Input())-length, 2)
}

func TestTurn_RetryAndFailure(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.Model.Reply(scripted.StartMessage("half"), scripted.Cut())
	f.runTurn()
	f.assertEvents(startEvents + "+agentMessage delta -agentMessage rateLimits error:true" + messageEvents + endEvents)
	assert.Equal(t, "partial message", getCompletedItems[*protocol.ThreadItemAgentMessage](f)[0].Text, "half")

	f.Model.Reply(scripted.Status(http.StatusBadRequest, `{"error":{"message":"no"}}`))
	f.startTurn()
	f.awaitTurnEnd(protocol.TurnStatusFailed)
	f.assertEvents(startEvents + "systemError error:false readState end:failed")

	f.runTurn()
	f.assertEvents(startEvents + messageEvents + endEvents)
}

func TestToolCalls_NotRepeatedAfterDisconnect(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.Model.Reply(scripted.Run("echo x >> log"), scripted.Cut())
	f.runTurn()
	assert.Equal(t, "log", sdktest.ReadFile(t, f.joinWorkPath("log")), "x\n")
	assert.Contains(t, f.getLastToolOutput(), "Process exited with code 0")
}

func TestTurn_SteerAndInterrupt(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.Model.Reply(scripted.StartMessage("slow"), scripted.Hold(nil))
	f.queueResponses()
	id := f.startTurn()
	sdktest.Await(f, protocol.ItemAgentMessageDeltaEvent)
	const steer = `{"threadId":"$THREAD","expectedTurnId":%q,"input":[{"type":"text","text":"left"}]}`
	// Clients parse the active turn id from the text of these errors.
	f.callExpectingError("turn/steer", fmt.Sprintf(steer, "x"), "turnMismatch", "expected active turn id `x` but found `"+id+"`")
	f.callMethod("turn/steer", fmt.Sprintf(steer, id))
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	f.assertEvents(startEvents + "+agentMessage delta res res -agentMessage rateLimits +userMessage -userMessage" + messageEvents +
		endEvents)
	input := f.getLastRequest().Input()
	assert.Equal(t, "end of the history", input[len(input)-2].Text()+" "+input[len(input)-1].Text(), "slow left")

	f.Model.Reply(scripted.StartMessage("slower"), scripted.Hold(nil))
	id = f.startTurn()
	sdktest.Await(f, protocol.ItemAgentMessageDeltaEvent, func(n protocol.AgentMessageDeltaNotification) bool { return n.TurnID == id })
	f.callExpectingError("turn/interrupt", `{"threadId":"$THREAD","turnId":"x"}`, "turnMismatch", "expected active turn id x but found "+id)
	f.interruptTurn(id)
	f.assertEvents(startEvents + "+agentMessage delta res -agentMessage" + usageEvents + "res idle end:interrupted")
	assert.Equal(t, "interrupted text", getCompletedItems[*protocol.ThreadItemAgentMessage](f)[2].Text, "slower")

	f.runTurn()
	assert.Contains(t, f.getLastRequest().Body, "slower", "<turn_aborted>")
}

func TestTurnStart_SteersRunningTurn(t *testing.T) {
	f := startFixture(t, fullAccess, "features.instant_interrupt = false\n")
	release := make(chan struct{})
	f.Model.Reply(scripted.Say("first"), scripted.Hold(release), scripted.Say("second"))
	f.queueResponses()
	id := f.startTurn()
	sdktest.Await(f, protocol.ItemAgentMessageDeltaEvent)
	assert.Equal(t, "turn", f.StartTurn(f.threadID, "more"), id)
	close(release)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Contains(t, f.getLastRequest().Body, "second")
	assert.Equal(t, "last input", f.getLastRequest().Last().Text(), "more")
}

func TestRequests_InvalidAreRejected(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	const unknown = "01a2d6be-8cf0-7470-8ba9-3b2828d6f7d7"
	const invalidParams, threadNotFound, noActiveTurn = protocol.KindInvalidParams, services.KindThreadNotFound, "noActiveTurn"
	f.callExpectingError("turn/start", `{"threadId":"`+unknown+`","input":[]}`, threadNotFound, "thread not found: "+unknown)
	f.callExpectingError("turn/start", `{"threadId":"x","input":[]}`, "invalidThreadId", "invalid thread id")
	f.callExpectingError("turn/interrupt", `{"threadId":"`+unknown+`","turnId":"x"}`, threadNotFound, "thread not found")

	assertRejected := func(method, members, kind string, values ...string) {
		t.Helper()
		f.callExpectingError(method, `{"threadId":"$THREAD",`+members+`}`, kind, values...)
	}
	assertRejected("turn/start", `"input":[{"type":"localAudio","path":"a.wav"}]`, protocol.KindNotSupported, "audio")
	assertRejected("turn/start", `"input":[],"toolOutput":{"name":"","output":"a"}`, invalidParams, "`toolOutput.name`", "empty")
	assertRejected("turn/interrupt", `"turnId":"x"`, noActiveTurn, "no active turn to interrupt")
	assertRejected("turn/steer", `"expectedTurnId":"x","input":[{"type":"text","text":"a"}]`, noActiveTurn, "no active turn to steer")
	assertRejected("turn/steer", `"expectedTurnId":"","input":[]`, invalidParams, "expectedTurnId", "empty")
	assertRejected("turn/settings/update", `"turnId":"x","sandboxPolicy":{"type":"readOnly"}`, invalidParams, "unknown", "`sandboxPolicy`")
	assertRejected("thread/inject_items", `"items":[]`, invalidParams, "items", "empty")
	assertRejected("thread/inject_items", `"items":[{"type":"message"}]`, invalidParams, "items[0]", "missing field")
	assertRejected("review/start", `"target":{"type":"custom","instructions":" "}`, invalidParams, "instructions", "empty")
	assertRejected("thread/shellCommand", `"command":""`, invalidParams, "command", "empty")
	assertRejected("thread/environment/attach", `"turnId":"x","environmentId":"local","cwd":"/"`, noActiveTurn)
	f.callExpectingError("thread/queue/start", `{"threadId":"$THREAD"}`, services.KindNothingToRun, "queue")

	oversized := `{"threadId":"$THREAD","input":[{"type":"text","text":"` + strings.Repeat("é", 1<<20+1) + `"}]}`
	failure := f.callExpectingError("turn/start", oversized, "inputTooLarge", "Input exceeds the maximum length of 1048576 characters.")
	assert.Equal(t, "code", failure.Code, protocol.CodeInvalidParams)
	assert.Contains(t, failure.Data, `"actual_chars":1048577`)
	f.runTurn()
}

func TestInjectItems_PrecedeNextPrompt(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.callMethod("thread/inject_items",
		`{"threadId":"$THREAD","items":[{"type":"message","role":"user","content":[{"type":"input_text","text":"injected"}]}]}`)
	f.runTurn()
	f.assertEvents("res" + startEvents + messageEvents + endEvents)
	assert.Contains(t, f.getLastRequest().Body, "injected")
	assert.Equal(t, "last input", f.getLastRequest().Last().Text(), "go")
}

func TestQueue_StartsNextTurn(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	release := make(chan struct{})
	f.Model.Reply(scripted.Hold(release), scripted.Say("one"))
	f.queueResponses()
	f.startTurn()
	f.callMethod("thread/queue/add", `{"threadId":"$THREAD","clientUserMessageId":"c","input":[{"type":"text","text":"next"}]}`)
	f.callExpectingError("thread/queue/start", `{"threadId":"$THREAD"}`, "turnActive")
	close(release)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Equal(t, "last input", f.getLastRequest().Last().Text(), "next")
}

func TestGoal_StartsTurnsUntilComplete(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.queueResponses(scripted.Say("working"), scripted.CallTool("update_goal", `{"status":"complete"}`))
	f.callMethod("thread/goal/set", `{"threadId":"$THREAD","objective":"paint the shed"}`)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Contains(t, f.Model.Requests()[0].Last().Text(), "paint the shed")
	assert.Contains(t, f.callMethod("thread/goal/get", `{"threadId":"$THREAD"}`), `"status":"complete"`)
	assert.Equal(t, "user messages", len(getCompletedItems[*protocol.ThreadItemUserMessage](f)), 0)
}

func TestGoal_BudgetEndsTurn(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.Model.Script(func(scripted.Request) []scripted.Step {
		return []scripted.Step{scripted.CallTool("create_goal", `{"objective":"more budget"}`)}
	})
	f.callMethod("thread/goal/set", `{"threadId":"$THREAD","objective":"for ever","tokenBudget":400}`)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Contains(t, f.callMethod("thread/goal/get", `{"threadId":"$THREAD"}`), `"status":"budgetLimited"`, "for ever")
	assert.Equal(t, "request count", len(f.Model.Requests()), 3)
}

func TestShellCommand_IdleAndDuringTurn(t *testing.T) {
	f := startFixture(t, readOnly, "")
	f.callMethod("thread/shellCommand", `{"threadId":"$THREAD","command":"echo mine | tee made"}`)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	f.assertEvents("res active turn/started +commandExecution outputDelta -commandExecution:completed idle end:completed")
	assert.Equal(t, "file", sdktest.ReadFile(t, f.joinWorkPath("made")), "mine\n")
	assert.Equal(t, "request count", len(f.Model.Requests()), 0)

	release := make(chan struct{})
	f.Model.Reply(scripted.Hold(release), scripted.Say("ok"))
	id := f.startTurn()
	f.callMethod("thread/shellCommand", `{"threadId":"$THREAD","command":"echo $((6*7))meanwhile"}`)
	close(release)
	assert.Equal(t, "turn", f.awaitTurnEnd(protocol.TurnStatusCompleted).ID, id)
	f.runTurn()
	assert.Contains(t, f.getLastRequest().Body, `mine\n`, "42meanwhile")
}

func TestGoal_ModelCannotReplaceBudgetedGoal(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.queueResponses(scripted.CallTool("update_goal", `{"status":"complete"}`),
		scripted.CallTool("create_goal", `{"objective":"no budget"}`))
	f.callMethod("thread/goal/set", `{"threadId":"$THREAD","objective":"bounded","tokenBudget":100000}`)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Contains(t, f.callMethod("thread/goal/get", `{"threadId":"$THREAD"}`), `"objective":"bounded"`, `"status":"complete"`)
}

func TestTurnStart_MetadataInModelRequest(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	getSentMetadata := func() string {
		return protocol.Text(protocol.Member(protocol.Member(f.getLastRequest().Body, "client_metadata"), "x-codex-turn-metadata"))
	}
	f.Model.Reply(scripted.StartMessage("busy"), scripted.Hold(nil))
	f.queueResponses()
	started := f.callMethod("turn/start", `{"threadId":"$THREAD","input":[],"parentTurnId":"P","rootTurnId":"R","turnTrigger":"cron",`+
		`"responsesapiClientMetadata":{"a":"1","b":"1","turn_id":"forged","window_id":"forged"},`+
		`"responsesapiClientMetadataPatch":{"b":"2"}}`)
	assert.Contains(t, started, `"rootTurnId":"R"`)
	id := sdktest.Await(f, protocol.ItemAgentMessageDeltaEvent).TurnID
	assert.Contains(t, getSentMetadata(), `"a":"1"`, `"b":"2"`, `"parent_turn_id":"P"`, `"root_turn_id":"R"`, `"turn_trigger":"cron"`,
		`"turn_id":"`+id)
	assert.NotContains(t, getSentMetadata(), "forged")

	f.callMethod("turn/steer", `{"threadId":"$THREAD","expectedTurnId":"`+id+
		`","input":[{"type":"text","text":"a"}],"responsesapiClientMetadataPatch":{"c":"3"}}`)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Contains(t, getSentMetadata(), `"a":"1"`, `"c":"3"`)
	f.runTurn()
	assert.NotContains(t, f.getLastRequest().Body, "client_metadata")
}
