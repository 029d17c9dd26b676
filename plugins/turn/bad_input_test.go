package turn_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// startWithFaultyPlugin starts a server whose turn plugin is testdata/faulty.
func startWithFaultyPlugin(t *testing.T) *turnFixture {
	t.Parallel()
	hostConfig := fmt.Sprintf("plugins:\n  turn: {command: [%q]}\n", sdktest.Build(t, "spindle/plugins/turn/testdata/faulty"))
	for _, name := range []string{"thread", "config", "account", "exec"} {
		hostConfig += fmt.Sprintf("  %s: {bundled: %[1]s}\n", name)
	}
	return startFixtureWith(t, fullAccess, sdktest.Options{HostConfig: hostConfig})
}

// startOtherTurn starts a turn on another thread. The function that it returns asserts that this turn completes.
func (f *turnFixture) startOtherTurn() (assertCompletes func()) {
	release := make(chan struct{})
	f.Model.Reply(scripted.Say("other"), scripted.Hold(release))
	turnID := f.StartTurn(f.StartThread(protocol.ThreadStartParams{}), "go")
	sdktest.Await(f, protocol.ItemAgentMessageDeltaEvent)
	return func() {
		f.t.Helper()
		close(release)
		assert.Equal(f.t, "status of the other turn", f.AwaitTurn(turnID).Status, protocol.TurnStatusCompleted)
	}
}

// createImageInput writes a file, and returns the input member of a prompt that attaches it.
func (f *turnFixture) createImageInput(content string) string {
	sdktest.WriteFile(f.t, f.joinWorkPath("image"), content)
	return `"input":[{"type":"text","text":"ATTACHED"},{"type":"localImage","path":"image"}]`
}

func TestImage_ZeroDimensions(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	assertCompletes := f.startOtherTurn()
	const emptyGIF = "GIF89a\x00\x00\x00\x00\x80\x00\x00" + "\x00\x00\x00\xff\xff\xff" + ",\x00\x00\x00\x00\x00\x00\x00\x00\x00" +
		"\x02\x01\x2c\x00;"
	f.runTurnWith(f.createImageInput(emptyGIF+strings.Repeat("\x00", 4<<20)), scripted.CallTool("view_image", `{"path":"image"}`))
	assert.Contains(t, f.getLastToolOutput(), "image is 0x0 pixels")
	assert.Contains(t, f.getLastRequest().Body, "cannot be shown: image is 0x0 pixels")
	assertCompletes()
}

func TestPanic_InImageDecoder(t *testing.T) {
	f := startWithFaultyPlugin(t)
	assertCompletes := f.startOtherTurn()
	f.runTurnWith(f.createImageInput("PANIC"), scripted.CallTool("view_image", `{"path":"image"}`))
	assert.Contains(t, f.getLastToolOutput(), "injected decoder fault")
	assert.Contains(t, f.getLastRequest().Body, "ATTACHED", "cannot be shown: internal error")
	assertCompletes()
}

func TestPanic_FailsOneTurn(t *testing.T) {
	f := startWithFaultyPlugin(t)
	assertCompletes := f.startOtherTurn()
	sdktest.WriteFile(t, filepath.Join(f.Home, f.threadID), "")
	f.StartTurn(f.threadID, "FIRST")
	assert.Contains(t, f.awaitTurnEnd(protocol.TurnStatusFailed).Error.Message, "injected transport fault")
	assertCompletes()
	f.runTurn()
	assert.Equal(t, "copies of the prompt", strings.Count(string(f.getLastRequest().Body), "FIRST"), 1)
	sdktest.WaitUntil(t, "the stack in the log", func() bool { return strings.Contains(f.Stderr(), "RoundTrip") })
}

func TestPrompt_NotReplayedAfterPluginExit(t *testing.T) {
	f := startWithFaultyPlugin(t)
	f.callMethod("turn/start", `{"threadId":"$THREAD",`+f.createImageInput("EXIT")+`}`)
	f.awaitTurnEnd(protocol.TurnStatusFailed)
	f.runTurn()
	assert.NotContains(t, f.getLastRequest().Body, "ATTACHED")
	assert.Contains(t, f.callMethod("thread/read", `{"threadId":"$THREAD","includeTurns":true}`), "ATTACHED")
}

func TestPrompt_NotReplayedAfterFailedDelivery(t *testing.T) {
	const killPlugin = `if grep -q POISON; then kill -9 "$(cat plugin.pid)"; fi`
	f := startWithHooks(t, fullAccess, "UserPromptSubmit", killPlugin)
	sdktest.WriteFile(t, f.joinWorkPath("plugin.pid"), fmt.Sprint(f.PluginPID("extension")))
	f.StartTurn(f.threadID, "POISON")
	assert.Contains(t, f.awaitTurnEnd(protocol.TurnStatusFailed).Error.Message, "cannot run the")
	f.runTurn()
	assert.NotContains(t, f.getLastRequest().Body, "POISON")
}

func TestInjectItems_DeepNestingRejected(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	for _, depth := range []int{200, 9_995} {
		nested := strings.Repeat("[", depth) + strings.Repeat("]", depth)
		f.callExpectingError("thread/inject_items", `{"threadId":"$THREAD","items":[{"type":"message","role":"user","content":[],"x":`+
			nested+`}]}`, protocol.KindInvalidParams, "items[0]")
	}
	f.runTurn()
}

func TestInjectItems_MalformedItemsReachModelWellFormed(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.callMethod("thread/inject_items", `{"threadId":"$THREAD","items":[`+
		`{"type":"message","role":"user","role":"user","content":[{"type":"input_text","text":"SURROGATE \ud800"}]},`+
		`{"type":"message","role":"robot","content":[{"type":"output_text","text":"ROBOT"}]},`+
		`{"type":"message","role":"assistant","content":[{"type":"input_text","text":"ASSISTANT"}]}]}`)
	f.runTurnWith(`"input":[],"toolOutput":{"name":"not a name!","output":"REPORT \udc00 \u0000"}`)
	for range 2 { // from the cache, and then from the store
		f.runTurn()
		body := f.getLastRequest().Body
		assert.Equal(t, "body is strict JSON", body.IsValid(), true)
		assert.Contains(t, body, "SURROGATE \ufffd", "REPORT \ufffd", `"input_text","text":"ROBOT"`, `"output_text","text":"ASSISTANT"`)
		assert.NotContains(t, body, "robot", "not a name!", "spindle_kind")
		f.KillPlugin("turn")
	}
}

func TestImage_RejectedFileIDIsOmitted(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.Model.Reply(scripted.Status(http.StatusBadRequest, `{"error":{"message":"Files [file-1] were not found"}}`))
	f.runTurnWith(`"input":[{"type":"text","text":"ATTACHED"},{"type":"image","fileId":"file-1"}]`)
	assert.Contains(t, f.Model.Requests()[0].Body, "file-1")
	assert.Contains(t, f.getLastRequest().Body, "ATTACHED")
	assert.NotContains(t, f.getLastRequest().Body, "file-1")
}
