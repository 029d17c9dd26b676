package turn_test

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"

	"spindle/internal/assert"
	"spindle/plugins/turn/model/providertest"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func (f *turnFixture) getWarnings() string {
	return sdktest.JSON(f.t, sdktest.Notifications(f, protocol.WarningEvent))
}

func TestRejection_RepairsSurviveRestartForkAndCompaction(t *testing.T) {
	f := startFixture(t, fullAccess, startLookupServer(t))
	var rejectionCount atomic.Int64
	f.Model.Script(func(request scripted.Request) []scripted.Step {
		for _, rule := range [][2]string{
			{"mcp__notes__rejected", "Invalid schema for function 'mcp__notes__rejected'"},
			{"INVALID", "Invalid item with id 'msg_injected'"},
		} {
			if bytes.Contains(request.Body, []byte(rule[0])) {
				rejectionCount.Add(1)
				return []scripted.Step{scripted.Status(http.StatusBadRequest, fmt.Sprintf(`{"error":{"message":%q}}`, rule[1]))}
			}
		}
		return []scripted.Step{scripted.Say("accepted")}
	})
	const item = `{"type":"message","id":"msg_injected","role":"user","content":[{"type":"input_text","text":"INVALID"}]}`
	f.callMethod("thread/inject_items", `{"threadId":"$THREAD","items":[`+item+`]}`)
	f.RunTurn(f.threadID, "go")
	assert.Contains(t, f.getWarnings(), "`rejected` of MCP server `notes`", "an item of this thread's history")

	f.restartAndResume()
	f.RunTurn(f.threadID, "after the restart")
	f.threadID = sdktest.Call(f, protocol.ThreadFork, protocol.ThreadForkParams{ThreadID: f.threadID}).Thread.ID
	f.compactThread()
	f.restartAndResume()
	f.RunTurn(f.threadID, "after the compaction")
	assert.Equal(t, "rejection count", rejectionCount.Load(), 2)
	assert.Contains(t, f.getLastRequest().Body, "mcp__notes__lookup")
}

func TestRejection_RejectedPromptFailsOnlyItsTurn(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.Model.Script(func(request scripted.Request) []scripted.Step {
		if bytes.Contains(request.Body, []byte("INVALID")) {
			return []scripted.Step{scripted.Status(http.StatusBadRequest, `{"error":{"message":"unacceptable"}}`)}
		}
		return []scripted.Step{scripted.Say("accepted")}
	})
	f.RunTurn(f.threadID, "FIRST")
	assert.Contains(t, f.AwaitTurn(f.StartTurn(f.threadID, "INVALID")).Error.Message, "unacceptable")
	f.RunTurn(f.threadID, "THIRD")
	assert.Contains(t, f.getLastRequest().Body, "FIRST", "THIRD")
	assert.Contains(t, f.getWarnings(), "never accepted", "unacceptable")
}

func TestRejection_ClientCannotInjectARepair(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.callExpectingError("thread/inject_items", `{"threadId":"$THREAD","items":[{"type":"spindle_repair"}]}`,
		protocol.KindInvalidParams, "spindle_repair")
}

// Behind a gateway, neither the host nor the model's name identifies the provider.
func TestRejection_RevealsTheRulesOfAnUnidentifiedProvider(t *testing.T) {
	for _, serviceID := range []string{"deepseek", "mistral", "gemini"} {
		t.Run(serviceID, func(t *testing.T) {
			service := providertest.FindService(serviceID)
			service.Profile, service.Model = "generic", "m"
			provider := providertest.Start(t, service)
			f := cacheFixture{startFixture(t, fullAccess, provider.FormatConfig()), provider}
			f.runTurn(scripted.CallTool("get_goal", "{}"))
			fork := protocol.ThreadForkParams{ThreadID: f.threadID, ModelProvider: &service.ID, Model: &service.Model}
			f.threadID = sdktest.Call(f, protocol.ThreadFork, fork).Thread.ID
			f.runTurnWithSettings("", providertest.Reply{Calls: []string{"get_goal"}, NoReasoning: true})
			rejections := provider.ListRejections()
			assert.Contains(t, f.getWarnings(), "[model_providers."+service.ID+".profile]")

			f.restartAndResume()
			f.runTurnWithSettings("")
			assert.Equal(t, "rejections", provider.ListRejections(), rejections)
		})
	}
}

func TestRejection_ThinkingThatIsBoundToOtherTools(t *testing.T) {
	service := providertest.FindService("anthropic")
	service.Profile = "generic"
	provider := providertest.Start(t, service)
	params := fmt.Sprintf(`{"modelProvider":%q,"model":%q}`, service.ID, service.Model)
	f := cacheFixture{startFixture(t, params, provider.FormatConfig()), provider}
	f.runTurnWithSettings("")
	f.WriteConfig(provider.FormatConfig() + startLookupServer(t))
	for range 2 {
		f.restartAndResume()
		f.runTurnWithSettings("")
	}
	requests := provider.ListRequests()
	assert.Equal(t, "rejection count", len(provider.ListRejections()), 1)
	assert.Equal(t, "thinking blocks", bytes.Count(requests[len(requests)-1].Body, []byte(providertest.ReasoningText)), 1)
}

func TestRejection_TokensPerMinuteLimitAllowsManualCompaction(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.runTurn(scripted.Say(strings.Repeat("long ", 20_000)))
	f.RunTurn(f.threadID, "again")
	f.Model.Script(func(request scripted.Request) []scripted.Step {
		if len(request.Body) > 80_000 {
			return []scripted.Step{scripted.Status(http.StatusRequestEntityTooLarge, `{"error":{"code":"rate_limit_exceeded"}}`)}
		}
		return []scripted.Step{scripted.Say("short")}
	})
	assert.Contains(t, sdktest.JSON(t, f.AwaitTurn(f.startTurn()).Error), "rateLimitExceeded")
	assert.Equal(t, "compaction count", len(getCompletedItems[*protocol.ThreadItemContextCompaction](f)), 0)
	f.compactThread()
	f.RunTurn(f.threadID, "go")
}

func TestOutputLimit_ModelContinues(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	f.Model.Reply(scripted.StartMessage("FIRST HALF"), scripted.Event("response.incomplete",
		`"response":{"incomplete_details":{"reason":"max_output_tokens"},"usage":{"input_tokens":7,"output_tokens":70}}`), scripted.Cut())
	f.runTurn()
	assert.Contains(t, f.getLastRequest().Body, "FIRST HALF", "output limit")
	assert.Contains(t, f.getWarnings(), "output limit")
	assert.Equal(t, "tokens", sdktest.Notifications(f, protocol.ThreadTokenUsageUpdatedEvent)[0].TokenUsage.Total.TotalTokens, 77)
}

func TestWebSocket_LastsUntilTheThreadUnloads(t *testing.T) {
	frames := make(chan []byte, 10)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		socket, err := websocket.Accept(w, r, nil)
		if err != nil {
			return
		}
		defer close(frames)
		socket.SetReadLimit(-1)
		items := []string{
			`{"type":"function_call","call_id":"c","name":"get_goal","arguments":"{}"}`,
			`{"type":"message","role":"assistant","content":[{"type":"output_text","text":"ANSWER"}]}`,
		}
		for i := 0; err == nil; i++ {
			var frame []byte
			_, frame, err = socket.Read(t.Context())
			if err != nil {
				return
			}
			frames <- frame
			_ = socket.Write(t.Context(), websocket.MessageText, // the next write fails too
				[]byte(`{"type":"response.output_item.done","item":`+items[min(i, 1)]+`}`))
			completed := fmt.Appendf(nil, `{"type":"response.completed","response":{"id":"r%d"}}`, i)
			err = socket.Write(t.Context(), websocket.MessageText, completed)
		}
	}))
	t.Cleanup(server.Close)
	config := fmt.Sprintf("thread_unload_delay_secs = 0\nopenai_base_url = %q\nmodel_providers.openai.supports_websockets = true\n",
		server.URL)
	f := startFixture(t, `{"modelProvider":"openai"}`, config)
	f.callMethod("account/login/start", `{"type":"apiKey","apiKey":"dummy-key"}`)
	f.RunTurn(f.threadID, "FIRST")
	f.RunTurn(f.threadID, "SECOND")
	assert.NotContains(t, <-frames, "previous_response_id")
	for i, expected := range []string{"function_call_output", "SECOND"} {
		frame := <-frames
		assert.Contains(t, frame, fmt.Sprintf(`"previous_response_id":"r%d"`, i), expected)
		assert.Equal(t, "item count", len(scripted.Request{Body: frame}.Input()), 1)
	}
	assert.Equal(t, "config warnings", strings.Contains(sdktest.JSON(t, f.Messages()), "supports_websockets"), false)

	f.callMethod("thread/unsubscribe", `{"threadId":"$THREAD"}`)
	sdktest.WaitUntil(t, "the connection to close", func() bool {
		select {
		case _, isOpen := <-frames:
			return !isOpen
		default:
			return false
		}
	})
}
