package shell

import (
	"context"
	"errors"
	"fmt"

	"spindle/plugins/turn/terminal"
	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
)

// fileQuery is a call of read_file or search_files. It runs as a command, so that it gets
// exactly a command's sandbox, redacted files, rules, hooks, approvals and item, in any environment.
type fileQuery struct {
	environmentID string
	script        string
	action        protocol.CommandAction
	formatOutput  func(terminal.Output) (string, error)
}

func isFileQueryEnabled(snapshot *turnconfig.Snapshot) bool {
	return isShellEnabled(snapshot) && snapshot.HasFileTools()
}

func (t *Tools) runFileQuery(ctx context.Context, call *tool.Call, query fileQuery) (tool.Result, error) {
	args := execCommandArgs{
		Cmd: query.script, Login: new(false), YieldTimeMs: new(float64(maxYieldTime.Milliseconds())), EnvironmentID: query.environmentID,
	}
	if err := call.Redirect(ctx, execCommand.Spec(), protocol.MustMarshal(args)); err != nil {
		return nil, err
	}
	args, err := call.DecodeArguments[execCommandArgs]()
	if err != nil {
		return nil, err
	}
	if args.Cmd != query.script { // a hook has rewritten it, so the format of its output is unknown
		return t.runExecCommand(ctx, call, args)
	}
	process, err := t.runQueryProcess(ctx, &command{tools: t, call: call, args: args}, query.action)
	if err != nil {
		return nil, err
	}
	text, err := query.formatOutput(process.ReadOutput())
	return tool.NewTextResult(call.TruncateText(text, 0)), err
}

// runQueryProcess runs cmd until it exits, and kills it after its yield time.
func (t *Tools) runQueryProcess(ctx context.Context, cmd *command, action protocol.CommandAction) (_ *terminal.Process, err error) {
	cmd.target, err = cmd.call.ResolveTarget(cmd.args.EnvironmentID)
	if err != nil {
		return nil, err
	}
	if err := cmd.evaluateRules(ctx); err != nil {
		return nil, err
	}
	cmd.item.CommandActions = []protocol.CommandAction{action}
	if _, err := cmd.applyPolicy(ctx); err != nil { // an `allow` rule does not take a query out of the sandbox
		return nil, err
	}
	cmd.call.RefreshPermissions() // the approval may have been pending for a long time
	cmd.target, err = cmd.call.ResolveTarget(cmd.args.EnvironmentID)
	if err != nil {
		return nil, err
	}
	process := cmd.runProcess(ctx, false)
	if process.IsRunning() {
		expiredCtx, cancel := context.WithCancel(ctx)
		cancel()
		process.WaitInForeground(expiredCtx, 0, nil) // kills it
		err = fmt.Errorf("the call timed out after %v; choose a regular file or a smaller directory", maxYieldTime)
	}
	process.CompleteItem()
	return process, errors.Join(err, process.StartError(), ctx.Err())
}
