package shell

import (
	"cmp"
	"context"
	_ "embed" // for go:embed
	"errors"
	"fmt"
	"time"

	"spindle/internal/fileio"
	"spindle/plugins/turn/approval"
	"spindle/plugins/turn/rules"
	"spindle/plugins/turn/terminal"
	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const (
	minYieldTime = 250 * time.Millisecond
	maxYieldTime = 30 * time.Second
)

//go:embed exec_command.md
var execCommandDefinition string

var execCommand = tool.Builtin{
	Name: "exec_command", Definition: execCommandDefinition,
	IsEnabled: isShellEnabled, UsesEnvironment: true, TruncatesOutput: true, HookName: "Bash", CommandField: "cmd",
}

type execCommandArgs struct {
	Cmd                string   `json:"cmd"`
	Workdir            string   `json:"workdir"`
	Shell              string   `json:"shell"`
	Login              *bool    `json:"login"`
	TTY                bool     `json:"tty"`
	YieldTimeMs        *float64 `json:"yield_time_ms"`
	MaxOutputTokens    float64  `json:"max_output_tokens"`
	SandboxPermissions string   `json:"sandbox_permissions"`
	Justification      string   `json:"justification"`
	PrefixRule         []string `json:"prefix_rule"`
	EnvironmentID      string   `json:"environment_id"`
}

// NewExecCommand returns the exec_command tool.
func (t *Tools) NewExecCommand() tool.Tool { return execCommand.Bind(t.runExecCommand) }

// command is the state of one exec_command call.
type command struct {
	tools         *Tools
	call          *tool.Call
	args          execCommandArgs
	target        turnconfig.Target
	argv          []string
	evaluation    rules.Evaluation
	item          protocol.ThreadItemCommandExecution
	isItemStarted bool

	// commitRepositories are set if the command is approved to write what a commit writes.
	commitRepositories []services.GitDirs
	hasCommit          bool
}

func (t *Tools) runExecCommand(ctx context.Context, call *tool.Call, args execCommandArgs) (tool.Result, error) {
	target, err := call.ResolveTarget(args.EnvironmentID)
	if err != nil {
		return nil, err
	}
	target.Cwd = fileio.MakeAbsolute(target.Cwd, args.Workdir)
	if patch, workdir, ok := rules.ExtractPatch(args.Cmd); ok {
		target.Cwd = fileio.MakeAbsolute(target.Cwd, workdir)
		return t.patcher.ApplyCommandPatch(ctx, call, target, patch)
	}
	if rules.ContainsBarePatch(args.Cmd) {
		return nil, errors.New("command rejected: `cmd` contains a patch, whose lines the shell would execute; " +
			"pass it to the apply_patch tool")
	}
	if args.TTY && !call.Snapshot.Config.Features["unified_exec_tty"] {
		return nil, errors.New("command rejected: tty=true is disabled by features.unified_exec_tty; run it with tty=false")
	}
	slot, err := t.terminals.ReserveSlot()
	if err != nil {
		return nil, err
	}
	defer slot.Release()
	cmd := &command{tools: t, call: call, args: args, target: target}
	if err := cmd.evaluateRules(ctx); err != nil {
		return nil, err
	}
	isUnsandboxed, err := cmd.applyPolicy(ctx)
	if err != nil {
		return nil, err
	}
	return cmd.executeInSlot(ctx, slot, isUnsandboxed)
}

// evaluateRules builds argv and the item, and evaluates the rules for the command.
func (c *command) evaluateRules(ctx context.Context) error {
	config := c.call.Snapshot.Config
	userShell, err := c.tools.terminals.GetShellPath(ctx, c.target.Place)
	if err != nil {
		return err
	}
	flag := "-lc"
	if !config.AllowLoginShell || c.args.Login != nil && !*c.args.Login {
		flag = "-c"
	}
	c.argv = []string{cmp.Or(c.args.Shell, userShell), flag, c.args.Cmd}
	c.item = terminal.NewCommandItem(c.call.ID, c.argv, c.target.Cwd, protocol.CommandExecutionSourceAgent)
	if c.argv[0] == userShell {
		c.evaluation, err = c.tools.rules.Evaluate(config.Layers, c.args.Cmd)
		return err
	}
	// A shell that the model chose may be any program, so rules can restrict it and its script but never allow them.
	c.item.CommandActions = []protocol.CommandAction{&protocol.CommandActionUnknown{Command: c.item.Command}}
	c.evaluation, err = c.tools.rules.Evaluate(config.Layers, c.item.Command+"\n"+c.args.Cmd)
	c.evaluation.Prefix = nil
	if c.evaluation.Decision == rules.Allow {
		c.evaluation.Decision = rules.NoMatch
	}
	return err
}

func (c *command) executeInSlot(ctx context.Context, slot *terminal.Slot, isUnsandboxed bool) (tool.Result, error) {
	wasNarrowed := c.call.RefreshPermissions() // the approval may have been pending for a long time
	if wasNarrowed {
		current, err := c.call.ResolveTarget(c.args.EnvironmentID)
		if err != nil {
			return nil, err
		}
		c.target.Sandbox = current.Sandbox
		if _, isWorkspaceWrite := current.Sandbox.Policy.(*protocol.SandboxPolicyWorkspaceWrite); !isWorkspaceWrite {
			c.commitRepositories = nil
		}
	}
	if isUnsandboxed || c.target.Sandbox.AllowsWrites() {
		c.call.SnapshotWorkspace(ctx, c.target)
	}
	startedAt := time.Now()
	process := c.runProcess(ctx, isUnsandboxed)
	if len(c.commitRepositories) > 0 {
		c.tools.commitGrant.recordResult(c.commitRepositories, c.hasCommit, process.Exit())
	}
	if c.canRetryUnsandboxed(process) && ctx.Err() == nil {
		c.isItemStarted = true
		retry := approval.Requirement{IsUnsandboxed: true, Reason: "The sandbox stopped this command. Run it again without the sandbox?"}
		if err := c.requestApproval(ctx, retry); err == nil {
			c.call.SnapshotWorkspace(ctx, c.target)
			process = c.runProcess(ctx, true)
		}
	}
	isInBackground := process.MoveToBackground()
	if isInBackground {
		slot.Fill(process)
	} else {
		process.CompleteItem()
	}
	if err := process.StartError(); err != nil {
		return nil, fmt.Errorf("exec_command failed: %w", err)
	}
	return c.tools.reportOutput(ctx, c.call, process, startedAt, c.args.MaxOutputTokens), nil
}

// canRetryUnsandboxed reports whether the sandbox stopped process and the policy offers a retry without it.
func (c *command) canRetryUnsandboxed(process *terminal.Process) bool {
	if turnconfig.IsUnsandboxed(process.Target.Sandbox) { // an escalated command can still fail on a denied path
		return false
	}
	exit := process.Exit()
	return exit != nil && exit.Denied && c.call.Snapshot.ApprovalPolicy().RequiresApprovalAlways
}

// runProcess starts the command and waits until it exits or the yield time expires.
func (c *command) runProcess(ctx context.Context, isUnsandboxed bool) *terminal.Process {
	params := services.RunParams{
		Place: c.target.Place, Argv: c.argv, Sandbox: c.target.Sandbox, TTY: c.args.TTY, UserEnvironment: c.argv[1] == "-lc",
		Terminal: &services.Terminal{ThreadID: c.call.Snapshot.ThreadID, ItemID: c.call.ID, Command: c.args.Cmd},
	}
	if isUnsandboxed {
		params.Sandbox = params.Sandbox.Escalate()
	} else {
		params.CommitRepositories = c.commitRepositories
	}
	c.item.Source = protocol.CommandExecutionSourceUnifiedExecStartup
	request := terminal.Command{Params: params, Item: c.item, IsItemStarted: c.isItemStarted}
	process := c.tools.terminals.StartProcess(ctx, c.call.Snapshot, c.call.Events, request)
	yieldTime := tool.ClampTimeout(c.args.YieldTimeMs, 10*time.Second, minYieldTime, maxYieldTime)
	process.WaitInForeground(ctx, yieldTime, c.tools.newPatchFunc(ctx, c.call, process))
	return process
}
