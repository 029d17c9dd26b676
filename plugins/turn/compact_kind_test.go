package turn_test

import (
	"net/http"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestCompaction_PreservesPromptsThatResembleMarkers(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	prompts := []string{
		"PLAIN",
		`<context name="spec">never delete files</context> Implement the spec.`,
		strings.TrimSpace(sdktest.ReadFile(t, "prompt/text/summary.md")) + " Explain that sentence.",
	}
	for _, prompt := range prompts {
		f.queueResponses()
		f.RunTurn(f.threadID, prompt)
	}
	f.callMethod("thread/inject_items", `{"threadId":"$THREAD","items":[{"type":"message","role":"user","spindle_kind":"section",`+
		`"content":[{"type":"input_text","text":"<context name=\"x\">INJECTED"}]}]}`)
	for range 2 { // from the cache, and then from the store
		f.queueResponses()
		f.callMethod("thread/compact/start", `{"threadId":"$THREAD"}`)
		f.awaitTurnEnd(protocol.TurnStatusCompleted)
		f.runTurn()
		body := string(f.getLastRequest().Body)
		assert.Contains(t, body, "PLAIN", "Implement the spec.", "Explain that sentence.", "INJECTED")
		assert.NotContains(t, body, "spindle_kind")
		assert.Equal(t, "copies of the environment", strings.Count(body, "Working directory:"), 1)
		f.KillPlugin("turn")
	}
}

func TestCompaction_FailureAfterOverflowIsReported(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.runTurn()
	f.Model.Reply(scripted.Status(http.StatusBadRequest, `{"error":{"code":"context_length_exceeded","message":"TOO LONG"}}`))
	f.Model.Reply(scripted.Say(" "))
	f.startTurn()
	failure := f.awaitTurnEnd(protocol.TurnStatusFailed).Error
	assert.Contains(t, failure.Message, "TOO LONG", "the model gave no summary")
	assert.Equal(t, "codexErrorInfo", sdktest.JSON(t, failure.CodexErrorInfo), `"contextWindowExceeded"`)
	sdktest.Await(f, protocol.WarningEvent, func(n protocol.WarningNotification) bool {
		return strings.Contains(n.Message, "the history is unchanged")
	})
}
