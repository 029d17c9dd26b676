package intercept

import (
	"context"
	"errors"
	"strings"

	"spindle/plugins/turn/history"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// ToolCall is the part of a tool call that hooks read and modify.
type ToolCall struct {
	ID        string
	Arguments protocol.Raw // a JSON object

	// HookName is the tool's name in hook matchers.
	HookName string

	// CommandField, if set, names the only argument that hooks receive. They receive it as `command`.
	CommandField string

	// ContextItems are the messages that hooks have added. They follow the outputs of the response's calls.
	ContextItems []protocol.Raw
}

// RunBeforeTool runs the PreToolUse hooks and applies their updatedInput to call. It returns an error for the model if they block the call.
func (c *Chain) RunBeforeTool(ctx context.Context, call *ToolCall) error {
	outcome, err := c.runToolHooks(ctx, protocol.HookEventNamePreToolUse, call, nil)
	switch {
	case err != nil:
		return err
	case outcome.Blocked || outcome.Stop:
		subject := "Tool call"
		if call.CommandField != "" {
			subject = "Command"
		}
		return errors.New(subject + " blocked by PreToolUse hook: " + outcome.Reason)
	case !protocol.IsNull(outcome.UpdatedInput):
		return call.applyUpdatedInput(outcome.UpdatedInput)
	}
	return nil
}

// RunAtApproval runs the PermissionRequest hooks.
func (c *Chain) RunAtApproval(ctx context.Context, call *ToolCall) (services.HookOutcome, error) {
	return c.runToolHooks(ctx, protocol.HookEventNamePermissionRequest, call, nil)
}

// RunAfterTool runs the PostToolUse hooks. It returns output, or the hooks' reason if they block it.
func (c *Chain) RunAfterTool(ctx context.Context, call *ToolCall, output []history.Part) ([]history.Part, error) {
	if !c.HasHooks(protocol.HookEventNamePostToolUse) || ctx.Err() != nil {
		return output, nil
	}
	response := protocol.MustMarshal(strings.Join(history.ExtractTexts(output), "\n"))
	outcome, err := c.runToolHooks(ctx, protocol.HookEventNamePostToolUse, call, response)
	if outcome.Blocked {
		output = []history.Part{history.NewTextPart(outcome.Reason)}
	}
	return output, err
}

func (c *Chain) runToolHooks(
	ctx context.Context, event protocol.HookEventName, call *ToolCall, response protocol.Raw,
) (services.HookOutcome, error) {
	if !c.HasHooks(event) {
		return services.HookOutcome{}, nil
	}
	params := services.HookParams{
		Event: event, ToolName: call.HookName, ToolUseID: call.ID, ToolInput: call.Arguments, ToolResponse: response,
	}
	if call.CommandField != "" {
		params.ToolInput = protocol.MustMarshal(map[string]protocol.Raw{"command": protocol.Member(call.Arguments, call.CommandField)})
	}
	outcome, err := c.RunHooks(ctx, params)
	call.ContextItems = append(call.ContextItems, NewContextItems(outcome)...)
	return outcome, err
}

func (c *ToolCall) applyUpdatedInput(updatedInput protocol.Raw) error {
	if c.CommandField == "" {
		c.Arguments = updatedInput
		return nil
	}
	var members map[string]protocol.Raw
	if err := protocol.Unmarshal(c.Arguments, &members); err != nil {
		return err
	}
	members[c.CommandField] = protocol.Member(updatedInput, "command")
	c.Arguments = protocol.MustMarshal(members)
	return nil
}
