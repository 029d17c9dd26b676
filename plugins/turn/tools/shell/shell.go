// Package shell has the tools that run commands: exec_command and write_stdin.
package shell

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"spindle/plugins/turn/approval"
	"spindle/plugins/turn/history"
	"spindle/plugins/turn/terminal"
	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/truncate"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk"
)

// Patcher applies a patch that the model has sent as a command.
type Patcher interface {
	ApplyCommandPatch(ctx context.Context, call *tool.Call, target turnconfig.Target, patch string) (tool.Result, error)
}

// Tools implements the shell tools for one turn.
type Tools struct {
	plugin    *sdk.Plugin
	terminals *terminal.Table
	rules     *approval.CommandRules
	patcher   Patcher

	commitGrant commitGrant
	patchCount  atomic.Int64 // of the apply_patch program, for unique item ids
}

// NewTools returns the shell tools of a turn.
func NewTools(plugin *sdk.Plugin, terminals *terminal.Table, commandRules *approval.CommandRules, patcher Patcher) *Tools {
	return &Tools{plugin: plugin, terminals: terminals, rules: commandRules, patcher: patcher}
}

func isShellEnabled(snapshot *turnconfig.Snapshot) bool {
	return snapshot.Config.Features["shell_tool"]
}

// PrepareForItem runs the user's shell startup files while the model is still
// streaming reasoning or a command. A response that is only a message does not start the exec plugin.
func (t *Tools) PrepareForItem(snapshot *turnconfig.Snapshot, item history.Item) {
	mayRunCommand := item.Type == history.TypeReasoning || item.Type == history.TypeFunctionCall && item.Name == execCommand.Name
	if !mayRunCommand || !snapshot.Config.AllowLoginShell || !isShellEnabled(snapshot) {
		return
	}
	if target, err := snapshot.FindTarget(""); err == nil { // the thread may have no environment
		t.terminals.StartShellCapture(target.Place)
	}
}

// reportOutput returns the status of process, and the output that the model has not read yet.
func (t *Tools) reportOutput(
	ctx context.Context, call *tool.Call, process *terminal.Process, startedAt time.Time, maxTokens float64,
) tool.Result {
	output := process.ReadOutput()
	var header strings.Builder
	fmt.Fprintf(&header, "Wall time: %.4f seconds\n", time.Since(startedAt).Seconds())
	if exit := output.Exit; exit != nil {
		t.terminals.RemoveProcess(process.ID())
		fmt.Fprintf(&header, "Process exited with code %d\n", exit.Code)
		if exit.Code != 0 {
			call.RecordFailure(fmt.Sprintf("exit code %d: %s", exit.Code, output.Text))
		}
		if exit.Denied {
			fmt.Fprintln(&header, strings.TrimSpace("The sandbox seems to have stopped it. "+exit.DeniedBy))
		}
		if len(exit.HiddenVariables) > 0 {
			fmt.Fprintf(&header, "Secret environment variables withheld from the command: %s\n", strings.Join(exit.HiddenVariables, ", "))
		}
	} else {
		fmt.Fprintf(&header, "Process running with session ID %s\n", process.ID())
	}
	if ctx.Err() != nil {
		header.WriteString("The wait was aborted by the user.\n")
	}
	text := terminal.RemoveTerminalControls(output.Text, process.HasTTY)
	truncated := call.TruncateText(text, int(min(maxTokens, math.MaxInt32)))
	if truncated != text {
		fmt.Fprintf(&header, "Original token count: %d\n", truncate.EstimateTokens(output.TotalBytes))
		header.WriteString(t.saveOutput(call, process, text))
	}
	return tool.NewTextResult(header.String() + "Output:\n" + truncated)
}
