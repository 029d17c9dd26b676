package sdk

import (
	"context"

	"spindle/sdk/control"
	"spindle/sdk/protocol"
)

type (
	// Tool describes a function that the agent may call.
	Tool = control.Tool
	// ToolCall identifies the thread and turn that call a tool, and has the arguments.
	ToolCall = control.ToolCall
	// Request is a client's request as passed to a guard.
	Request = control.Request
)

// AddTool makes a tool available to the agent in every thread. The model receives the text that run returns, or its
// error. The tool runs in this plugin, outside the sandbox. A call needs the user's approval if tool.NeedsApproval is
// set or the approval policy is `untrusted`.
func AddTool[A any](p *Plugin, tool Tool, run func(ctx context.Context, call ToolCall, args A) (string, error)) {
	p.manifest.Tools = append(p.manifest.Tools, tool)
	Handle(p, newToolMethod(tool.Name), func(ctx context.Context, _ *Call, call ToolCall) (control.ToolResult, error) {
		var args A
		if err := protocol.Decode(call.Arguments, &args); err != nil {
			return control.ToolResult{}, err
		}
		text, err := run(ctx, call, args)
		return control.ToolResult{Text: text}, err
	})
}

// Tools lists the tools of all loaded plugins.
func (p *Plugin) Tools(ctx context.Context) ([]Tool, error) {
	return Invoke(ctx, p, control.ListTools, protocol.Empty{})
}

// CallTool runs one of [Plugin.Tools].
func (p *Plugin) CallTool(ctx context.Context, name string, call ToolCall) (string, error) {
	result, err := Invoke(ctx, p, newToolMethod(name), call)
	return result.Text, err
}

func newToolMethod(name string) protocol.Method[ToolCall, control.ToolResult] {
	return protocol.Method[ToolCall, control.ToolResult]{Name: control.ToolMethodPrefix + name, Private: true}
}

// Guard calls allow for each client request before it is queued, except for initialize and spindle/describe. If allow
// returns an error, the request is rejected with its text. While the plugin is unavailable, every request is rejected.
func Guard(p *Plugin, allow func(context.Context, *Call, Request) error) {
	p.manifest.Guard = true
	p.register(control.Guard.Name, func(ctx context.Context, call *Call, raw protocol.Raw) error {
		var request Request
		if err := protocol.Unmarshal(raw, &request); err != nil {
			return err
		}
		if err := allow(ctx, call, request); err != nil {
			return protocol.InvalidRequest(protocol.KindRefused, "refused by plugin %s: %v", p.env.Name, err)
		}
		call.sendResponse(protocol.Empty{}, false)
		return nil
	})
}
