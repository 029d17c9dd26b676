package tool

import (
	"context"
	_ "embed" // for go:embed
	"errors"
	"fmt"
	"strings"

	"spindle/internal/panics"
	"spindle/plugins/turn/approval"
	"spindle/plugins/turn/history"
	"spindle/plugins/turn/intercept"
	"spindle/plugins/turn/journal"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

//go:embed call_aborted.md
var abortedText string

// Tracer records spans. [sdk.Plugin] implements it.
type Tracer interface {
	Span(ctx context.Context, name string, attributes ...string) (_ context.Context, end func(error))
}

// Dispatcher runs the tool calls of one turn. It is safe for concurrent use.
type Dispatcher struct {
	Config       *turnconfig.Store
	Events       *journal.Emitter
	Interceptors *intercept.Chain
	Approver     *approval.Approver
	User         approval.User
	Tracer       Tracer
	Workspace    *WorkspaceRecorder

	// RestrictSubAgents is called after a call during which the turn's permissions
	// were narrowed, since the call may have given a sub-agent the previous ones.
	RestrictSubAgents func(*services.SettingsChange)

	failures failureCounter
}

// Output is what a call adds to the history.
type Output struct {
	Item         protocol.Raw   // the call's output item
	ContextItems []protocol.Raw // messages from hooks
}

// Dispatch runs the call in item, which the model made in response to input. It
// validates the arguments, runs the hooks before and after the tool, gives the
// tool its access to approvals, and truncates the result. An error or a panic becomes the output.
func (d *Dispatcher) Dispatch(ctx context.Context, registry *Registry, item history.Item, input []protocol.Raw) Output {
	call := &Call{
		ToolCall: intercept.ToolCall{ID: item.CallID}, Snapshot: registry.snapshot, Events: d.Events, History: input, dispatcher: d,
	}
	result, err := panics.CatchValue(func() (Result, error) {
		found, ok := registry.findTool(item.Namespace, item.Name)
		if !ok {
			return nil, registry.newUnknownToolError(item.Name)
		}
		return d.runTool(ctx, found, call, item)
	})
	if err != nil && ctx.Err() != nil {
		result = NewTextResult(strings.TrimSpace(abortedText))
	} else if err != nil {
		call.RecordFailure(err.Error())
		result = NewTextResult(call.TruncateText(err.Error(), 0))
	}
	if errors.Is(err, errInvalidArguments) && call.spec != nil {
		advice := fmt.Sprintf("Call it again with arguments of this schema: %s", call.spec.Parameters)
		result = appendText(result, call.TruncateText(advice, 0))
	}
	warning := d.failures.recordOutcome(item.Name, item.Arguments, call.failure)
	if warning != "" {
		result = appendText(result, warning)
	}
	return Output{Item: history.NewCallOutput(item, result...), ContextItems: call.ContextItems}
}

// appendText adds a paragraph to result. It keeps a single text part single, since some servers accept only a string as an output.
func appendText(result Result, text string) Result {
	if len(result) == 1 && result[0].IsText() {
		return NewTextResult(result[0].Text + "\n\n" + text)
	}
	return append(result, history.NewTextPart(text))
}

func (d *Dispatcher) runTool(ctx context.Context, found Tool, call *Call, item history.Item) (result Result, err error) {
	ctx, endSpan := d.Tracer.Span(ctx, "tool call", "gen_ai.tool.name", item.Name, "gen_ai.tool.call.id", call.ID)
	defer func() { endSpan(err) }()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	call.setSpec(found.spec)
	call.Arguments, err = parseArguments(item, found.spec.Parameters)
	if err != nil {
		return nil, err
	}
	if err := d.Interceptors.RunBeforeTool(ctx, &call.ToolCall); err != nil {
		return nil, err
	}
	call.RefreshPermissions()
	result, err = found.run(ctx, call)
	wasNarrowed := call.RefreshPermissions()
	if wasNarrowed {
		d.RestrictSubAgents(turnconfig.NewPermissionsChange(call.Snapshot.Settings))
	}
	if err != nil {
		return nil, err
	}
	if !call.spec.TruncatesOutput {
		result = call.truncateResult(result)
	}
	return d.Interceptors.RunAfterTool(ctx, &call.ToolCall, result)
}
