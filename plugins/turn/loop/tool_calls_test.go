package loop

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"spindle/internal/assert"
	"spindle/plugins/turn/approval"
	"spindle/plugins/turn/tool"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

func TestToolCalls_ParallelUntilAnExclusiveCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := respondWith(
			newCall("shared", `{"seconds":5}`), newCall("exclusive", `{"seconds":2}`),
			newCall("shared", `{"seconds":2}`), newCall("shared", `{"seconds":1}`),
		)
		f := newFixture(t, calls, respondWithText("done"))
		startedAt := time.Now()
		sleepAndReportTime := func(_ context.Context, call *tool.Call) (tool.Result, error) {
			args, err := call.DecodeArguments[map[string]int]()
			time.Sleep(time.Duration(args["seconds"]) * time.Second)
			return tool.NewTextResult(time.Since(startedAt).String()), err
		}
		f.addTool("shared", tool.Options{}, sleepAndReportTime)
		f.addTool("exclusive", tool.Options{IsExclusive: true}, sleepAndReportTime)
		assert.NoError(t, f.runLoop())
		assert.Equal(t, "end times in call order", f.getModelInput(1)[5:], []string{"output: 5s", "output: 2s", "output: 4s", "output: 3s"})
	})
}

func TestToolCalls_ParallelismIsBoundedDespiteWaitingCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 32
		calls := slices.Repeat([]protocol.Raw{newCall("wait", "{}")}, limit)
		calls = append(calls, slices.Repeat([]protocol.Raw{newCall("work", "{}")}, 100)...)
		f := newFixture(t, respondWith(calls...), respondWithText("done"))
		var startedCount atomic.Int64
		release := make(chan struct{})
		f.addTool("wait", tool.Options{WaitsForOtherCalls: true}, func(context.Context, *tool.Call) (tool.Result, error) {
			<-release
			return nil, nil
		})
		f.addTool("work", tool.Options{}, func(context.Context, *tool.Call) (tool.Result, error) {
			startedCount.Add(1)
			<-release
			return nil, nil
		})
		waitForResult := f.startLoop(t.Context())
		assert.Equal(t, "calls started while all block", startedCount.Load(), limit)
		close(release)
		assert.NoError(t, waitForResult())
		assert.Equal(t, "calls started in total", startedCount.Load(), 100)
	})
}

func TestToolCalls_FailureAffectsOnlyThatCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := respondWith(newCall("broken", "{}"), newCall("missing", "{}"), newCall("echo", "[]"), newCall("echo", "{}"))
		f := newFixture(t, calls, respondWithText("done"))
		f.addTool("broken", tool.Options{}, func(context.Context, *tool.Call) (tool.Result, error) { panic("broken tool") })
		f.addTool("echo", tool.Options{}, echoArguments)
		assert.NoError(t, f.runLoop())
		outputs := f.getModelInput(1)[5:]
		assert.Contains(t, outputs[0], "broken tool")
		assert.Contains(t, outputs[1], "unsupported call: missing")
		assert.Contains(t, outputs[2], "expected a JSON object")
		assert.Equal(t, "output of the valid call", outputs[3], "output: {}")
	})
}

func TestToolCalls_HooksAndApproval(t *testing.T) {
	type hooks = map[protocol.HookEventName]services.HookOutcome
	const before, atApproval = protocol.HookEventNamePreToolUse, protocol.HookEventNamePermissionRequest
	for name, test := range map[string]struct {
		hooks          hooks
		userDecision   approval.Decision
		expectedOutput string
	}{
		"user accepts":  {nil, approval.Accept, `{"a":1}`},
		"user declines": {nil, approval.Decline, "rejected by user"},
		"hook rewrites": {hooks{before: {UpdatedInput: protocol.Raw(`{"a":2}`)}}, approval.Accept, `{"a":2}`},
		"hook blocks":   {hooks{before: {Blocked: true, Reason: "no"}}, approval.Accept, "Tool call blocked by PreToolUse hook: no"},
		"hook allows":   {hooks{atApproval: {Allowed: true}}, approval.Decline, `{"a":1}`},
		"hook denies":   {hooks{atApproval: {Blocked: true, Reason: "no"}}, approval.Accept, "rejected by user's hook: no"},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, respondWith(newCall("guarded", `{"a":1}`)), respondWithText("done"))
			f.hooks = test.hooks
			f.addTool("guarded", tool.Options{}, func(ctx context.Context, call *tool.Call) (tool.Result, error) {
				promptUser := func(context.Context) (approval.Decision, error) { return test.userDecision, nil }
				if err := call.Approve(ctx, approval.Request{PromptUser: promptUser}); err != nil {
					return nil, err
				}
				return echoArguments(ctx, call)
			})
			assert.NoError(t, f.runLoop())
			assert.Equal(t, name, f.getModelInput(1)[2], "output: "+test.expectedOutput)
		})
	}
}
