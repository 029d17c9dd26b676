package loop

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"spindle/internal/assert"
	"spindle/plugins/turn/model"
	"spindle/plugins/turn/tool"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

func TestRunLoop_ToolRoundTrip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, respondWith(newCall("echo", `{"a": 1}`)), respondWithText("done"))
		f.addTool("echo", tool.Options{}, echoArguments)
		assert.NoError(t, f.runLoop())
		expected := []string{"user: hello", "call: echo", `output: {"a":1}`}
		assert.Equal(t, "declared tool", f.requests[0].Tools[0].Name, "echo")
		assert.Equal(t, "second request", f.getModelInput(1), expected)
		assert.Equal(t, "stored history", f.getStoredHistory(), append(expected, "assistant: done"))
		assert.Equal(t, "final message", f.runner.FinalMessage(), "done")
	})
}

func TestRunLoop_SteerFollowsTheResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		respondSlowly := func(ctx context.Context, emit func(model.Event)) (model.Result, error) {
			time.Sleep(time.Second)
			return respondWithText("first")(ctx, emit)
		}
		f := newFixture(t, respondSlowly, respondWithText("second"))
		waitForResult := f.startLoop(t.Context())
		f.addPrompt("also this")
		assert.NoError(t, waitForResult())
		assert.Equal(t, "second request", f.getModelInput(1), []string{"user: hello", "assistant: first", "user: also this"})
	})
}

func TestRunLoop_SteerCancelsTheResponseWithInstantInterrupt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, streamUntilCancelled("par"), respondWithText("done"))
		f.features = map[string]bool{"instant_interrupt": true}
		waitForResult := f.startLoop(t.Context())
		f.addPrompt("instead this")
		assert.NoError(t, waitForResult())
		assert.Equal(t, "second request", f.getModelInput(1), []string{"user: hello", "assistant: par", "user: instead this"})
	})
}

func TestRunLoop_InterruptAbortsCallsAndStoresPartialText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, func(ctx context.Context, emit func(model.Event)) (model.Result, error) {
			emit(model.Event{Kind: model.ItemDone, ItemID: "call", Item: newCall("block", "{}")})
			return streamUntilCancelled("par")(ctx, emit)
		})
		f.addTool("block", tool.Options{}, func(ctx context.Context, _ *tool.Call) (tool.Result, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		})
		ctx, cancel := context.WithCancel(t.Context())
		waitForResult := f.startLoop(ctx)
		cancel()
		assert.Equal(t, "the loop was cancelled", errors.Is(waitForResult(), context.Canceled), true)
		f.runner.EmitClosingEvents(true)
		f.runner.Events.Flush()
		stored := f.getStoredHistory()
		assert.Contains(t, stored[3], "output: ", "aborted")
		assert.Equal(t, "other items", slices.Delete(stored, 3, 4), []string{"user: hello", "call: block", "assistant: par", "aborted"})
	})
}

func TestRunLoop_CompactsAtTheTokenLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		callWithHighUsage := func(_ context.Context, emit func(model.Event)) (model.Result, error) {
			emit(model.Event{Kind: model.ItemDone, ItemID: "call", Item: newCall("echo", "{}")})
			return model.Result{Usage: &protocol.TokenUsageBreakdown{TotalTokens: 5000}}, nil
		}
		f := newFixture(t, callWithHighUsage, respondWithText("notes"), respondWithText("done"))
		f.config = `{"model_auto_compact_token_limit":5000,"compact_prompt":"summarize"}`
		f.addTool("echo", tool.Options{}, echoArguments)
		assert.NoError(t, f.runLoop())
		assert.Equal(t, "summary request", f.getModelInput(1), []string{"user: hello", "call: echo", "output: {}", "user: summarize"})
		assert.Equal(t, "tools of the summary request", f.requests[1].Tools, f.requests[0].Tools)
		assert.Equal(t, "calls are disabled", f.requests[1].DisableToolCalls, true)
		assert.Equal(t, "next request", f.getModelInput(2), []string{"user: hello", "summary: notes"})
		assert.Equal(t, "stored history", f.getStoredHistory(), []string{"user: hello", "summary: notes", "assistant: done"})
	})
}

func TestRunLoop_CompactsAndRetriesAfterAnOverflow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		overflow := failWith(&model.Failure{Message: "too long", Info: protocol.CodexErrorInfoContextWindowExceeded})
		f := newFixture(t, respondWith(newCall("echo", "{}")), overflow, respondWithText("notes"), respondWithText("done"))
		f.addTool("echo", tool.Options{}, echoArguments)
		assert.NoError(t, f.runLoop())
		assert.Equal(t, "retried request", f.getModelInput(3), []string{"user: hello", "summary: notes"})
	})
}

func TestRunLoop_FailsAfterTheLastRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failure := failWith(&model.Failure{Message: "overloaded", Info: protocol.CodexErrorInfoOther, RetryStream: true})
		f := newFixture(t, failure, failure, failure)
		modelErr, ok := errors.AsType[*model.Error](f.runLoop())
		assert.Equal(t, "the error is the model's", ok, true)
		assert.Contains(t, modelErr.Message, "overloaded")
		assert.Equal(t, "request count", len(f.requests), 3)
		assert.Equal(t, "retry notifications", len(f.getNotifications(protocol.ErrorEvent.Name)), 2)
		assert.Equal(t, "stored history", f.getStoredHistory(), []string{"user: hello"})
	})
}

func TestRunLoop_RetryDoesNotRepeatACall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		callThenDisconnect := func(_ context.Context, emit func(model.Event)) (model.Result, error) {
			emit(model.Event{Kind: model.ItemDone, ItemID: "call", Item: newCall("echo", "{}")})
			return model.Result{}, &model.Failure{Message: "disconnected", RetryStream: true}
		}
		f := newFixture(t, callThenDisconnect, respondWithText("done"))
		f.addTool("echo", tool.Options{}, echoArguments)
		assert.NoError(t, f.runLoop())
		assert.Equal(t, "retried request", f.getModelInput(1), []string{"user: hello", "call: echo", "output: {}"})
	})
}

func TestRunLoop_ServiceTier(t *testing.T) {
	withoutFastMode := map[string]bool{"fast_mode": false}
	for _, test := range []struct {
		tier     string
		features map[string]bool
		expected string
	}{
		{services.TierDefault, nil, ""},
		{"fast", nil, services.TierFast},
		{"fast", withoutFastMode, ""},
		{services.TierFast, withoutFastMode, ""},
		{"flex", withoutFastMode, "flex"},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, respondWithText("done"))
			f.features = test.features
			f.runner.Config.UpdateSettings(func(settings *services.Settings) { settings.ServiceTier = &test.tier })
			assert.NoError(t, f.runLoop())
			assert.Equal(t, fmt.Sprintf("tier %s with %v", test.tier, test.features), f.requests[0].ServiceTier, test.expected)
		})
	}
}
