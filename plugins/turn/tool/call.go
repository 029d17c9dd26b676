package tool

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"spindle/plugins/turn/approval"
	"spindle/plugins/turn/history"
	"spindle/plugins/turn/intercept"
	"spindle/plugins/turn/journal"
	"spindle/plugins/turn/truncate"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
)

// Call is one invocation of a tool. Only the goroutine that runs the tool may use it.
type Call struct {
	intercept.ToolCall

	// Snapshot is that of the model request, except that its permissions follow any narrowing.
	Snapshot *turnconfig.Snapshot
	Events   *journal.Emitter

	// History is the input of the model request that made the call.
	History []protocol.Raw

	spec       *Spec
	dispatcher *Dispatcher
	failure    string
}

// Name returns the name of the tool, without its namespace.
func (c *Call) Name() string { return c.spec.Name }

// RecordFailure marks a call that returns a result as failed. Calls with equal arguments and an equal cause count as repetitions.
func (c *Call) RecordFailure(cause string) { c.failure = cause }

func (c *Call) setSpec(spec *Spec) {
	c.spec = spec
	c.HookName = cmp.Or(spec.HookName, spec.Name)
	c.CommandField = spec.CommandField
}

// DecodeArguments checks that the required arguments of a built-in tool are present, and decodes the arguments.
func (c *Call) DecodeArguments[A any]() (args A, err error) {
	for _, field := range c.spec.requiredFields {
		if protocol.IsNull(protocol.Member(c.Arguments, field)) {
			return args, NewArgumentError("missing field `%s`", field)
		}
	}
	if err := protocol.Unmarshal(c.Arguments, &args); err != nil {
		return args, describeDecodeError(err, c.spec.Parameters)
	}
	return args, nil
}

// Approve returns nil only if a reviewer accepts request.
func (c *Call) Approve(ctx context.Context, request approval.Request) error {
	return c.dispatcher.Approver.Approve(ctx, &c.ToolCall, request)
}

// ApproveExternalTool is [Call.Approve] for a tool that runs outside the sandbox.
func (c *Call) ApproveExternalTool(ctx context.Context, external approval.ExternalTool) error {
	if !c.Snapshot.ApprovalPolicy().AllowsMcpRequests {
		return errors.New(external.Kind + " tool call requires approval, but the approval policy does not allow asking")
	}
	external.Arguments = c.Arguments
	err := c.Approve(ctx, approval.Request{
		Keys: []string{approval.NewKey(external.Kind, external.Server, external.Name)},
		PromptUser: func(ctx context.Context) (approval.Decision, error) {
			return c.User().PromptForExternalTool(ctx, external)
		},
	})
	if errors.Is(err, approval.ErrDeclined) {
		return errors.New("user rejected " + external.Kind + " tool call")
	}
	return err
}

// User returns the recipient of the call's server requests.
func (c *Call) User() approval.User { return c.dispatcher.User }

// ResolveTarget returns the target for environmentID, or for the default environment if it is empty, with the user's grants applied.
func (c *Call) ResolveTarget(environmentID string) (turnconfig.Target, error) {
	return c.dispatcher.Approver.ResolveTarget(c.Snapshot, environmentID)
}

// GrantPermissions calls [approval.Approver.GrantPermissions].
func (c *Call) GrantPermissions(scope protocol.PermissionGrantScope, environmentID string, grant approval.PermissionGrant) {
	c.dispatcher.Approver.GrantPermissions(scope, environmentID, grant)
}

// RefreshPermissions updates Snapshot if the turn's permissions have been narrowed since, and reports whether they have.
func (c *Call) RefreshPermissions() bool {
	previous := c.Snapshot
	c.Snapshot = previous.RestrictTo(c.dispatcher.Config.Load().Settings)
	return c.Snapshot != previous
}

// Redirect turns the call into one of another tool, and runs that tool's PreToolUse hooks. Later hooks see that tool too.
func (c *Call) Redirect(ctx context.Context, spec *Spec, arguments protocol.Raw) error {
	c.setSpec(spec)
	c.Arguments = arguments
	return c.dispatcher.Interceptors.RunBeforeTool(ctx, &c.ToolCall)
}

// TruncateText applies the output token limit to text, or maxTokens if that is positive and lower.
func (c *Call) TruncateText(text string, maxTokens int) string {
	limit := c.Snapshot.Config.OutputTokenLimit
	if maxTokens > 0 {
		limit = min(limit, maxTokens)
	}
	return truncate.Middle(text, limit)
}

// truncateResult applies the output token limit to the text parts of result, taken together.
func (c *Call) truncateResult(result Result) Result {
	text := strings.Join(history.ExtractTexts(result), "\n")
	truncated := c.TruncateText(text, 0)
	if truncated == text {
		return result
	}
	return append(NewTextResult(truncated), slices.DeleteFunc(result, history.Part.IsText)...)
}
