package loop

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"spindle/internal/assert"
	"spindle/plugins/turn/model"
	"spindle/plugins/turn/tool"
	"spindle/sdk/protocol"
)

// withResult runs inner, and then returns result and err.
func withResult(inner step, result model.Result, err error) step {
	return func(ctx context.Context, emit func(model.Event)) (model.Result, error) {
		_, _ = inner(ctx, emit) // inner only emits items
		return result, err
	}
}

func withTokens(inner step, tokenCount int64) step {
	return withResult(inner, model.Result{Usage: &protocol.TokenUsageBreakdown{TotalTokens: tokenCount}}, nil)
}

func (f *fixture) getUsages() (usages []string) {
	for _, event := range f.events {
		if event.Usage != nil {
			usages = append(usages, fmt.Sprint(event.Usage.Last.TotalTokens, " ", event.Usage.Estimate))
		}
	}
	return usages
}

func TestRunLoop_UnusableResponse(t *testing.T) {
	outputLimit := model.NewIncompleteFailure("max_output_tokens")
	const textCall = `<tool_call><function=echo>`
	for name, test := range map[string]struct {
		step         step
		history      []string // what one such response adds
		requestCount int      // if every response is like it
		errorText    string
	}{
		"cut text": {
			withResult(respondWithText("par"), model.Result{}, outputLimit), []string{"assistant: par", "developer: " + continueNote},
			4, "max_output_tokens",
		},
		"cut call": {
			withResult(respondWith(), model.Result{HasTruncatedCall: true}, outputLimit), []string{"developer: " + truncatedCallNote},
			4, "max_output_tokens",
		},
		"empty":        {respondWith(), []string{"developer: " + emptyResponseNote}, 3, "empty responses"},
		"call in text": {respondWithText(textCall), []string{"assistant: " + textCall, "developer: " + textCallNote}, 3, "<nil>"},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, test.step, respondWithText("done"))
			f.addTool("echo", tool.Options{}, echoArguments)
			assert.NoError(t, f.runLoop())
			assert.Equal(t, name+": second request", f.getModelInput(1)[1:], test.history)
			assert.Equal(t, name+": warning count", len(f.getNotifications(protocol.WarningEvent.Name)), 1)

			f = newFixture(t, slices.Repeat([]step{test.step}, 10)...)
			f.addTool("echo", tool.Options{}, echoArguments)
			assert.Contains(t, fmt.Sprint(f.runLoop()), test.errorText)
			assert.Equal(t, name+": request count", len(f.requests), test.requestCount)
		})
	}
}

func TestRunLoop_CountsTheTokensOfATruncatedResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		result := model.Result{Usage: &protocol.TokenUsageBreakdown{TotalTokens: 70}}
		f := newFixture(t, withResult(respondWithText("par"), result, model.NewIncompleteFailure("max_output_tokens")),
			withTokens(respondWithText("done"), 90))
		assert.NoError(t, f.runLoop())
		assert.Equal(t, "usages", f.getUsages(), []string{"70 false", "90 false"})
	})
}

func TestRunLoop_SummedUsageIsNotTheContextSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		result := model.Result{Usage: &protocol.TokenUsageBreakdown{TotalTokens: 160_000}, ContextTokens: 40_000}
		f := newFixture(t, withResult(respondWith(newCall("echo", "{}")), result, nil), respondWithText("done"))
		f.addTool("echo", tool.Options{}, echoArguments)
		assert.NoError(t, f.runLoop())
		assert.Equal(t, "uncompacted request", f.getModelInput(1), []string{"user: hello", "call: echo", "output: {}"})
		assert.Equal(t, "usages", f.getUsages()[:2], []string{"160000 false", "40000 true"})
	})
}

func TestRunLoop_CompactsBeforeTheRejectedSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		callAt := func(tokenCount int64) step { return withTokens(respondWith(newCall("echo", "{}")), tokenCount) }
		overflow := failWith(&model.Failure{Message: "too long", Info: protocol.CodexErrorInfoContextWindowExceeded})
		notes := respondWithText("notes")
		f := newFixture(t, callAt(30_000), overflow, notes, callAt(2000), callAt(28_000), notes, callAt(28_000), notes,
			respondWithText("done"))
		f.addTool("echo", tool.Options{}, echoArguments)
		assert.NoError(t, f.runLoop())
		var kinds []string
		for _, request := range f.requests {
			kinds = append(kinds, request.SubAgent)
		}
		assert.Equal(t, "requests", strings.Join(kinds, ","), ",,compact,,,compact,,compact,")
		var contextWindow int64
		for _, event := range f.events {
			if event.Usage != nil {
				contextWindow = *event.Usage.ContextWindow
			}
		}
		assert.Equal(t, "the reported context window is 95% of the rejected size", contextWindow/1000, 28)
	})
}

func TestRunLoop_CallInASummaryDoesNotRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		call := respondWith(newCall("count", "{}"))
		f := newFixture(t, withTokens(call, 99_000), call, respondWithText("notes"), respondWithText("done"))
		runCount := 0
		f.addTool("count", tool.Options{}, func(context.Context, *tool.Call) (tool.Result, error) {
			runCount++
			return tool.NewTextResult("counted"), nil
		})
		assert.NoError(t, f.runLoop())
		assert.Equal(t, "run count", runCount, 1)
		assert.Equal(t, "tools of the second summary request", len(f.requests[2].Tools), 0)
		assert.Equal(t, "last request", f.getModelInput(3), []string{"user: hello", "summary: notes"})
	})
}

func TestRunLoop_TruncatedSummaryDoesNotReplaceTheHistory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		truncated := withResult(respondWithText("half"), model.Result{}, model.NewIncompleteFailure("max_output_tokens"))
		f := newFixture(t, withTokens(respondWith(newCall("echo", "{}")), 99_000), truncated)
		f.addTool("echo", tool.Options{}, echoArguments)
		assert.Contains(t, fmt.Sprint(f.runLoop()), "max_output_tokens")
		assert.Equal(t, "stored history", f.getStoredHistory(), []string{"user: hello", "call: echo", "output: {}"})
	})
}

func TestContainsTextCall_Formats(t *testing.T) {
	tools := []model.Tool{{Name: "run"}, {Namespace: "mcp__a", Name: "b"}}
	for message, expected := range map[string]bool{
		"Checking.\n<tool_call>\n<function=run>\n":             true,
		`<tool_call>{"name": "mcp__a__b", "arguments": {}}`:    true,
		`[TOOL_CALLS]run[ARGS]{}`:                              true,
		`<invoke name="run">`:                                  true,
		` {"name":"run","parameters":{}}`:                      true,
		`{"name":"run"}`:                                       false,
		"<tool_call><function=other>":                          false,
		"Qwen writes `<tool_call><function=run>`.":             false,
		"For example:\n```xml\n<tool_call><function=run>\n```": false,
	} {
		assert.Equal(t, message, containsTextCall(message, tools), expected)
	}
}

func TestRunLoop_RequestAboveTokensPerMinute(t *testing.T) {
	for excessTokens, expectedKinds := range map[int64]string{500: ",,compact,compact,", 5000: ","} {
		synctest.Test(t, func(t *testing.T) {
			info := protocol.CodexErrorInfoRateLimitExceeded
			tooLarge := failWith(&model.Failure{Message: "too large", Info: info, ExcessTokens: excessTokens})
			call := respondWith(newCall("echo", `{"text":"`+strings.Repeat("x", 4000)+`"}`))
			f := newFixture(t, call, tooLarge, tooLarge, respondWithText("notes"), respondWithText("done"))
			f.addTool("echo", tool.Options{}, echoArguments)
			err := f.runLoop()
			var kinds []string
			for _, request := range f.requests {
				kinds = append(kinds, request.SubAgent)
			}
			assert.Equal(t, "requests", strings.Join(kinds, ","), expectedKinds)
			assert.Equal(t, "the turn fails", err != nil, excessTokens == 5000)
		})
	}
}

func TestRunLoop_RejectedCallInASummaryOmitsTheTools(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rejection := failWith(model.ParseErrorEvent([]byte(`{"code":"tool_use_failed","message":"Tool choice is none"}`)))
		f := newFixture(t, withTokens(respondWith(newCall("echo", "{}")), 99_000), rejection, rejection, rejection,
			respondWithText("notes"), respondWithText("done"))
		f.addTool("echo", tool.Options{}, echoArguments)
		assert.NoError(t, f.runLoop())
		assert.Equal(t, "tools of the last summary request", len(f.requests[4].Tools), 0)
	})
}
