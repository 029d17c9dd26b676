package turn_test

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

const compactionEvents = " +contextCompaction" + usageEvents + usageEvents + "-contextCompaction "

func TestCompaction_Manual(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.Model.Reply(scripted.Say("OLD ANSWER"))
	f.RunTurn(f.threadID, "OLD PROMPT")
	f.consumedCount = len(f.Messages())

	release := make(chan struct{})
	f.Model.Reply(scripted.Hold(release), scripted.Say("NOTES"))
	f.callMethod("thread/compact/start", `{"threadId":"$THREAD"}`)
	sdktest.WaitUntil(t, "the request for a summary", func() bool { return len(f.Model.Requests()) == 2 })
	failure := f.callExpectingError("turn/start", `{"threadId":"$THREAD","input":[{"type":"text","text":"a"}]}`, "notSteerable", "compact")
	assert.Contains(t, failure.Data, `"turnKind":"compact"`)
	close(release)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	f.assertEvents("res active turn/started +contextCompaction res" + usageEvents + usageEvents + "-contextCompaction idle end:completed")
	assert.Contains(t, f.getLastRequest().Body, "exec_command", `"tool_choice":"none"`)

	f.Server = f.Restart()
	f.callMethod("thread/resume", `{"threadId":"$THREAD"}`)
	f.runTurn()
	assert.Contains(t, f.getLastRequest().Body, "OLD PROMPT", "NOTES")
	assert.NotContains(t, f.getLastRequest().Body, "OLD ANSWER")
	assert.Equal(t, "copies of the environment", strings.Count(string(f.getLastRequest().Body), "Working directory:"), 1)
}

func TestCompaction_Automatic(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.Model.Reply(scripted.Say("a"), scripted.Tokens(244_700))
	f.RunTurn(f.threadID, "go")
	f.Model.Reply(scripted.Say("b"), scripted.Tokens(244_900))
	f.RunTurn(f.threadID, "go")
	f.assertEvents(startEvents + messageEvents + endEvents + startEvents + messageEvents + endEvents)

	f.Model.Reply(scripted.Say("FIRST NOTES"))
	f.Model.Reply(scripted.CallTool("get_goal", "{}"), scripted.Tokens(250_000))
	f.runTurn(scripted.Say("SECOND NOTES"))
	f.assertEvents("res active turn/started" + compactionEvents + "+userMessage -userMessage" + usageEvents + compactionEvents +
		messageEvents + endEvents)
	assert.Contains(t, f.getLastRequest().Last().Text(), "SECOND NOTES")
	assert.NotContains(t, f.getLastRequest().Body, "FIRST NOTES")
}

func TestCompaction_AfterContextOverflow(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	for range 4 {
		f.Model.Reply(scripted.Say(strings.Repeat("long ", 20_000)))
		f.RunTurn(f.threadID, "go")
	}
	f.Model.Script(rejectRequestsOver(150_000))
	prompt := strings.Repeat("word ", 20_000) // larger than the token budget for earlier prompts
	f.RunTurn(f.threadID, prompt)
	assert.Equal(t, "prompt is untruncated", f.getLastRequest().Last().Text() == prompt, true)
	assert.NotContains(t, f.getLastRequest().Body, "long long")
}

func TestCompaction_FailurePreservesHistory(t *testing.T) {
	f := startFixture(t, fullAccess, "experimental_compact_prompt_file = 'prompt.md'\n")
	sdktest.WriteFile(t, filepath.Join(f.Home, "prompt.md"), "\ufeffSUM UP")
	f.runTurn()
	f.Model.Reply(scripted.Say(" "))
	f.callMethod("thread/compact/start", `{"threadId":"$THREAD"}`)
	assert.Contains(t, f.awaitTurnEnd(protocol.TurnStatusFailed).Error.Message, "no summary")
	assert.Equal(t, "request", f.getLastRequest().Last().Text(), "SUM UP")
	f.runTurn()
	assert.Contains(t, f.getLastRequest().Body, `"text":"done"`)
}

func TestCompaction_InterruptsRunningTurn(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.Model.Reply(scripted.StartMessage("a"), scripted.Hold(nil))
	f.queueResponses()
	f.startTurn()
	sdktest.Await(f, protocol.ItemAgentMessageDeltaEvent)
	f.callMethod("thread/compact/start", `{"threadId":"$THREAD"}`)
	f.awaitTurnEnd(protocol.TurnStatusInterrupted)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	f.assertEvents(startEvents + "+agentMessage delta res -agentMessage rateLimits idle end:interrupted active turn/started" +
		compactionEvents + "idle end:completed")
	assert.Equal(t, "compaction count", len(getCompletedItems[*protocol.ThreadItemContextCompaction](f)), 1)
}

func rejectRequestsOver(limit int) func(scripted.Request) []scripted.Step {
	return func(r scripted.Request) []scripted.Step {
		if len(r.Body) > limit {
			return []scripted.Step{
				scripted.Status(http.StatusBadRequest, `{"error":{"code":"context_length_exceeded","message":"too long"}}`),
			}
		}
		return []scripted.Step{scripted.Say("short")}
	}
}

func TestCompaction_OversizedPromptFailsOnlyItsTurn(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.Model.Script(rejectRequestsOver(60_000))
	f.StartTurn(f.threadID, strings.Repeat("huge ", 20_000))
	assert.Equal(t, "codexErrorInfo", f.awaitTurnEnd(protocol.TurnStatusFailed).Error.CodexErrorInfo,
		protocol.CodexErrorInfo(protocol.CodexErrorInfoContextWindowExceeded))
	f.RunTurn(f.threadID, "something small")
	assert.Equal(t, "last input", f.getLastRequest().Last().Text(), "something small")
}

func TestCompaction_UnreadableEncryptedSummaryWarns(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.callMethod("thread/inject_items", `{"threadId":"$THREAD","items":[{"type":"compaction","encrypted_content":"ENCRYPTED"}]}`)
	countWarnings := func() int {
		return strings.Count(sdktest.JSON(t, sdktest.Notifications(f, protocol.WarningEvent)), "encrypted summary")
	}
	f.runTurn()
	assert.Contains(t, f.getLastRequest().Body, "ENCRYPTED")
	assert.Equal(t, "warning count while readable", countWarnings(), 0)

	f.Model.Reply(scripted.Status(400, `{"error":{"message":"The encrypted content could not be verified."}}`))
	f.runTurn()
	assert.NotContains(t, f.getLastRequest().Body, "ENCRYPTED")
	assert.Equal(t, "warning count after the rejection", countWarnings(), 1)

	f.startNewThread(`{"model":"llama"}`)
	f.callMethod("thread/inject_items", `{"threadId":"$THREAD","items":[{"type":"compaction","encrypted_content":"ENCRYPTED"}]}`)
	f.runTurn(scripted.CallTool("get_goal", "{}"))
	assert.NotContains(t, f.getLastRequest().Body, "ENCRYPTED")
	assert.Contains(t, f.getLastRequest().Body, "is missing here")
	assert.Equal(t, "warning count with another vendor's model", countWarnings(), 2)
}

func TestCompaction_HTTP413(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.runTurn()
	f.runTurn(scripted.Status(413, "<html>Request Entity Too Large</html>"), scripted.Say("NOTES"))
	assert.Equal(t, "compaction count", len(getCompletedItems[*protocol.ThreadItemContextCompaction](f)), 1)
	assert.Contains(t, f.getLastRequest().Body, "NOTES")
}
