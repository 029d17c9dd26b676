package tool

import (
	"context"

	"spindle/plugins/turn/intercept"
)

// RunNested runs an action that c's tool performs on the model's behalf as a call of its own, with the item id id.
// run must start with [Call.Redirect]. The PostToolUse hooks of that tool then see the result.
func (c *Call) RunNested(ctx context.Context, id string, run func(*Call) (Result, error)) (Result, error) {
	nested := *c
	nested.ToolCall = intercept.ToolCall{ID: id}
	result, err := run(&nested)
	if err == nil {
		result, err = c.dispatcher.Interceptors.RunAfterTool(ctx, &nested.ToolCall, result)
	}
	c.ContextItems = append(c.ContextItems, nested.ContextItems...)
	return result, err
}
