package shell

import (
	"context"
	_ "embed" // for go:embed
	"errors"
	"fmt"
	"strconv"
	"time"

	"spindle/plugins/turn/approval"
	"spindle/plugins/turn/journal"
	"spindle/plugins/turn/rules"
	"spindle/plugins/turn/terminal"
	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

//go:embed write_stdin.md
var writeStdinDefinition string

var writeStdin = tool.Builtin{
	Name: "write_stdin", Definition: writeStdinDefinition,
	IsEnabled: isShellEnabled, UsesEnvironment: true, TruncatesOutput: true, WaitsForOtherCalls: true,
}

type writeStdinArgs struct {
	SessionID       int64    `json:"session_id"`
	Chars           string   `json:"chars"`
	YieldTimeMs     *float64 `json:"yield_time_ms"`
	MaxOutputTokens float64  `json:"max_output_tokens"`
}

// NewWriteStdin returns the write_stdin tool.
func (t *Tools) NewWriteStdin() tool.Tool { return writeStdin.Bind(t.runWriteStdin) }

func (t *Tools) runWriteStdin(ctx context.Context, call *tool.Call, args writeStdinArgs) (tool.Result, error) {
	process := t.terminals.GetProcess(strconv.FormatInt(args.SessionID, 10))
	if process == nil {
		return nil, fmt.Errorf("write_stdin failed: Unknown process id %d", args.SessionID)
	}
	startedAt := time.Now()
	if !process.IsRunning() {
		return t.reportOutput(ctx, call, process, startedAt, args.MaxOutputTokens), nil
	}
	yieldTime := tool.ClampTimeout(args.YieldTimeMs, 5*time.Second, minYieldTime, 5*time.Minute)
	if args.Chars != "" {
		if !process.HasTTY {
			return nil, errors.New("write_stdin failed: stdin is closed for this session; run the command again with tty=true")
		}
		if err := approveInput(ctx, call, process, args.Chars); err != nil {
			return nil, fmt.Errorf("write_stdin %w", err)
		}
		yieldTime = tool.ClampTimeout(args.YieldTimeMs, minYieldTime, minYieldTime, maxYieldTime)
	}
	if process.Target.Sandbox.AllowsWrites() {
		call.SnapshotWorkspace(ctx, process.Target)
	}
	interaction := protocol.TerminalInteractionNotification{
		ThreadID: call.Snapshot.ThreadID, TurnID: call.Snapshot.TurnID, ItemID: process.ItemID, ProcessID: process.ID(), Stdin: args.Chars,
	}
	err := call.Events.Commit(journal.NewNotificationEvent(protocol.ItemCommandExecutionTerminalInteractionEvent, interaction))
	if err == nil && args.Chars != "" {
		_, err = sdk.Invoke(ctx, t.plugin, services.ExecWrite, services.WriteParams{ProcessID: process.ID(), Text: args.Chars})
	}
	if err != nil && process.IsRunning() {
		return nil, fmt.Errorf("write_stdin failed: %w", err)
	}
	process.WaitForExit(ctx, yieldTime, t.newPatchFunc(ctx, call, process))
	return t.reportOutput(ctx, call, process, startedAt, args.MaxOutputTokens), nil
}

// approveInput requests an approval if process has more permissions than the thread has now.
// Under `untrusted` it always does, since input to a shell is a command.
func approveInput(ctx context.Context, call *tool.Call, process *terminal.Process, chars string) error {
	environmentID := process.Target.PublicEnvironmentID()
	current, err := call.ResolveTarget(environmentID) // fails if the thread no longer has that environment
	hasMorePermissions := err != nil || !turnconfig.IncludesSandbox(current.Sandbox, process.Target.Sandbox)
	policy := call.Snapshot.ApprovalPolicy()
	if !call.Snapshot.Config.Features["write_stdin_approval"] || !hasMorePermissions && !policy.RequiresApprovalAlways {
		return nil
	}
	if !policy.AllowsSandboxRequests {
		return errors.New("rejected: the process has more permissions than the thread, and the approval policy does not allow asking")
	}
	reason := "This input goes to a running process."
	if hasMorePermissions {
		reason += " It has more permissions than the thread."
	}
	commandLine := rules.QuoteCommand([]string{"write_stdin", "--session-id", process.ID(), chars})
	return call.Approve(ctx, approval.Request{PromptUser: func(ctx context.Context) (approval.Decision, error) {
		params := protocol.CommandExecutionRequestApprovalParams{
			Kind: protocol.CommandExecutionApprovalKindWriteStdin, ThreadID: call.Snapshot.ThreadID, TurnID: call.Snapshot.TurnID,
			ItemID: process.ItemID, ApprovalID: &call.ID, StartedAtMs: time.Now().UnixMilli(),
			EnvironmentID: &environmentID, Cwd: &process.Target.Cwd, Reason: &reason,
			Command: &commandLine, CommandActions: []protocol.CommandAction{&protocol.CommandActionUnknown{Command: commandLine}},
			AvailableDecisions: []protocol.CommandExecutionApprovalDecision{
				protocol.CommandExecutionApprovalDecisionAccept,
				protocol.CommandExecutionApprovalDecisionDecline,
				protocol.CommandExecutionApprovalDecisionCancel,
			},
		}
		response, err := call.User().RequestApproval(ctx, protocol.ItemCommandExecutionRequestApproval, params)
		decision, _ := response.Decision.(protocol.CommandExecutionApprovalDecisionName) // no amendment was offered, so one declines
		return approval.Decision(decision), err
	}})
}
