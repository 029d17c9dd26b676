// Package tool defines what a tool is, and the one path by which each call of
// one is validated, intercepted, approved and run: [Dispatcher.Dispatch].
package tool

import (
	"context"
	"time"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/model"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
)

// Tool is a function that the model can call.
type Tool struct {
	spec *Spec
	run  RunFunc
}

// RunFunc implements a tool. The model receives the text of an error in place of the result.
type RunFunc func(ctx context.Context, call *Call) (Result, error)

// New returns a tool. Only a [Dispatcher] can run it. spec must not be modified afterwards.
func New(spec *Spec, run RunFunc) Tool { return Tool{spec: spec, run: run} }

// Spec describes a tool to the model and to the dispatcher.
type Spec struct {
	model.Tool
	Options

	requiredFields []string

	// multiEnvironmentParameters is Parameters with an environment_id property. It is set if UsesEnvironment is.
	multiEnvironmentParameters protocol.Raw
}

// Options control when a tool is available and how its calls are dispatched. All are optional.
type Options struct {
	// IsEnabled reports whether a model request has the tool. The default is always.
	IsEnabled func(*turnconfig.Snapshot) bool

	// IsDeferred omits the tool from the request. The model finds it with tool_search, and a direct call still runs.
	IsDeferred bool

	// UsesEnvironment disables a built-in tool if the thread has no environment, and adds an environment_id parameter if it has several.
	UsesEnvironment bool

	// IsExclusive makes the later calls of a response wait until this one has finished.
	IsExclusive bool

	// WaitsForOtherCalls exempts the tool from the limit on parallel calls, since it may wait for the effect of a later call.
	WaitsForOtherCalls bool

	// TruncatesOutput is true if the tool applies the output token limit itself.
	TruncatesOutput bool

	// HookName is the tool's name in hook matchers. The default is its name.
	HookName string

	// CommandField names the argument that hooks receive as `command`.
	CommandField string
}

// Result is the output of a tool call for the model.
type Result = []history.Part

// NewTextResult returns a result that consists of text.
func NewTextResult(text string) Result { return Result{history.NewTextPart(text)} }

// NewJSONResult returns a result that consists of value's JSON encoding.
func NewJSONResult(value any) Result { return NewTextResult(string(protocol.MustMarshal(value))) }

// ClampTimeout converts an optional argument in milliseconds to a duration between minimum and maximum.
func ClampTimeout(requestedMs *float64, defaultTimeout, minimum, maximum time.Duration) time.Duration {
	if requestedMs == nil {
		return defaultTimeout
	}
	clampedMs := min(max(*requestedMs, float64(minimum.Milliseconds())), float64(maximum.Milliseconds()))
	return time.Duration(clampedMs) * time.Millisecond
}
