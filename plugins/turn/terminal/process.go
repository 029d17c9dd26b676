package terminal

import (
	"context"
	"fmt"
	"sync"
	"time"

	"spindle/internal/panics"
	"spindle/internal/subprocess"
	"spindle/plugins/turn/journal"
	"spindle/plugins/turn/rules"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// killTimeout limits the wait for a killed process to exit.
const killTimeout = time.Second

// Command is the input of [Table.StartProcess].
type Command struct {
	Params services.RunParams
	Item   protocol.ThreadItemCommandExecution

	// IsItemStarted is true if the caller has already emitted item/started.
	IsItemStarted bool
}

// NewCommandItem returns the item of a command that has not run yet. The last element of argv is its script.
func NewCommandItem(id string, argv []string, cwd string, source protocol.CommandExecutionSource) protocol.ThreadItemCommandExecution {
	return protocol.ThreadItemCommandExecution{
		ID: id, Command: rules.QuoteCommand(argv), Cwd: cwd, CommandActions: rules.ParseActions(argv[len(argv)-1], cwd),
		Source: source, Status: protocol.CommandExecutionStatusInProgress,
	}
}

// Process is a running command and its commandExecution item.
type Process struct {
	ItemID string
	HasTTY bool
	Target turnconfig.Target

	plugin       *sdk.Plugin
	events       *journal.Emitter
	cancelStream context.CancelFunc
	started      chan struct{} // closed once id is set
	exited       chan struct{} // closed once exit is set

	patches *patchChannel // nil if the command cannot apply patches

	id       string
	startErr error

	mu            sync.Mutex
	item          protocol.ThreadItemCommandExecution
	isItemStarted bool
	output        *subprocess.OutputBuffer // nil once the item is complete
	unreadOutput  *subprocess.OutputBuffer
	isBackground  bool           // the process completes its own item
	exit          *services.Exit // nil while the process runs
}

// StartProcess runs command. The process may outlive ctx, from which it takes only the trace.
func (t *Table) StartProcess(ctx context.Context, snapshot *turnconfig.Snapshot, events *journal.Emitter, command Command) *Process {
	ctx, cancelStream := context.WithCancel(context.WithoutCancel(ctx))
	params := command.Params
	process := &Process{
		ItemID: command.Item.ID, HasTTY: params.TTY, Target: turnconfig.Target{Place: params.Place, Sandbox: params.Sandbox},
		plugin: t.plugin, events: events, cancelStream: cancelStream, started: make(chan struct{}), exited: make(chan struct{}),
		item: command.Item, isItemStarted: command.IsItemStarted, output: newOutputBuffer(), unreadOutput: newOutputBuffer(),
	}
	params.Config = snapshot.Config.Effective
	params.Env = map[string]string{
		"CODEX_THREAD_ID": snapshot.ThreadID, "CODEX_SESSION_ID": snapshot.Thread.SessionID, "CODEX_TOOL_CALL_ID": command.Item.ID,
		"CODEX_VERSION": protocol.Version, "CODEX_CI": "1",
		// A pager would wait for input forever, and color codes only cost tokens.
		"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_PAGER": "cat", "GH_PAGER": "cat", "LANG": "C.UTF-8",
		// So would an editor. With `true`, git accepts the message or the rebase plan that it proposes.
		"GIT_EDITOR": "true", "GIT_SEQUENCE_EDITOR": "true", "EDITOR": "true", "VISUAL": "true",
	}
	_, isReadOnly := params.Sandbox.Policy.(*protocol.SandboxPolicyReadOnly)
	if params.Terminal != nil && process.Target.IsLocal() && (!isReadOnly || len(params.Sandbox.Paths.Write) > 0) {
		params.PatchDir = process.openPatches()
	}
	go panics.Log(func() { process.runToExit(ctx, params) })
	return process
}

// openPatches returns the directory of the patch channel. If that is "", apply_patch tells the model to use the tool.
func (p *Process) openPatches() string {
	channel, err := openPatchChannel(p.plugin.Env().RuntimeDir)
	if err != nil {
		p.plugin.Log().Warn("cannot create the channel for apply_patch", "error", err)
		return ""
	}
	p.patches = channel
	return channel.dir
}

func (p *Process) runToExit(ctx context.Context, params services.RunParams) {
	startedAt := time.Now()
	unpin := p.plugin.Pin()
	defer unpin()
	defer close(p.exited)
	defer p.cancelStream()
	if p.patches != nil {
		defer p.patches.close()
	}

	exit, err := panics.CatchValue(func() (services.Exit, error) { return p.streamEvents(ctx, params) })
	if err != nil {
		exit = services.Exit{Code: -1, DurationMs: time.Since(startedAt).Milliseconds()}
		if p.id == "" {
			p.startErr = err
		}
		if ctx.Err() == nil {
			p.appendOutput(0, fmt.Sprintf("\n[%v]\n", err))
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.exit = &exit
	if p.isBackground {
		p.completeItemLocked()
	}
}

func (p *Process) streamEvents(ctx context.Context, params services.RunParams) (services.Exit, error) {
	sendDelta := p.events.NewDeltaSender(protocol.ItemCommandExecutionOutputDeltaEvent, p.ItemID)
	return sdk.InvokeStream(ctx, p.plugin, services.ExecRun, params, func(event services.RunEvent) {
		if event.ProcessID != "" {
			p.handleStart(event.ProcessID)
		}
		if event.Output != "" || event.Omitted > 0 {
			p.appendOutput(event.Omitted, event.Output)
			sendDelta(formatGap(event.Omitted) + event.Output)
		}
	})
}

func (p *Process) handleStart(id string) {
	p.id = id
	p.mu.Lock()
	if p.item.Source != protocol.CommandExecutionSourceUserShell { // clients take an item with a process id for the agent's terminal
		p.item.ProcessID = &id
	}
	item, wasItemStarted := p.item, p.isItemStarted
	p.isItemStarted = true
	p.mu.Unlock()
	if !wasItemStarted {
		_ = p.events.StartItem(&item) // a failure ends the turn
	}
	close(p.started)
}

func (p *Process) appendOutput(gapBytes int64, text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, buffer := range []*subprocess.OutputBuffer{p.output, p.unreadOutput} {
		buffer.Skip(gapBytes)
		buffer.Append(text)
	}
}

// completeItemLocked emits item/completed for a process that has exited, and frees its output.
func (p *Process) completeItemLocked() {
	item := p.item
	item.ExitCode = new(p.exit.Code)
	item.DurationMs = new(p.exit.DurationMs)
	item.AggregatedOutput = protocol.NullIfZero(formatOutput(p.output))
	item.Status = protocol.CommandExecutionStatusCompleted
	if p.exit.Code != 0 {
		item.Status = protocol.CommandExecutionStatusFailed
	}
	p.output = nil
	p.events.CompleteItem(&item)
}

// CompleteItem emits item/completed for a process that has exited in the foreground.
func (p *Process) CompleteItem() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isItemStarted {
		p.completeItemLocked()
	}
}

// WaitInForeground waits until the process exits or has run for timeout. It kills the process if ctx ends.
func (p *Process) WaitInForeground(ctx context.Context, timeout time.Duration, applyPatch PatchFunc) {
	select {
	case <-p.started:
		p.WaitForExit(ctx, timeout, applyPatch)
	case <-p.exited:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		p.kill()
	}
}

// WaitForExit waits until the process exits, timeout expires or ctx ends. Meanwhile it passes the process's patches to
// applyPatch, unless that is nil. Their time does not count, since it may include an approval.
func (p *Process) WaitForExit(ctx context.Context, timeout time.Duration, applyPatch PatchFunc) {
	var patchRequests chan string
	if p.patches != nil && applyPatch != nil {
		patchRequests = p.patches.requests
	}
	for {
		startedAt := time.Now()
		select {
		case name := <-patchRequests:
			timeout -= time.Since(startedAt)
			if err := p.patches.serveRequest(name, applyPatch); err != nil {
				p.plugin.Log().Debug("cannot answer the apply_patch program", "error", err)
			}
			if timeout > 0 {
				continue
			}
		case <-p.exited:
		case <-ctx.Done():
		case <-time.After(timeout):
		}
		return
	}
}

// MoveToBackground lets a running process outlive its turn. It returns false if the process has exited.
func (p *Process) MoveToBackground() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.exit != nil {
		return false
	}
	p.isBackground = true
	p.events.Enqueue(services.Event{Background: p.ItemID})
	return true
}

// ID returns the exec plugin's id for the process. It is valid after [Process.WaitInForeground].
func (p *Process) ID() string { return p.id }

// Exit returns the exit status, or nil while the process runs.
func (p *Process) Exit() *services.Exit {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.exit
}

// IsRunning reports whether the process has not exited yet.
func (p *Process) IsRunning() bool { return p.Exit() == nil }

// StartError returns the error if the command could not be started.
func (p *Process) StartError() error {
	if p.IsRunning() {
		return nil
	}
	return p.startErr
}

// kill returns once the process has exited, so that nothing still runs after the reply to turn/interrupt.
func (p *Process) kill() {
	ctx, cancel := context.WithTimeout(p.plugin.Context(), killTimeout)
	defer cancel()
	select {
	case <-p.started:
	case <-p.exited:
	case <-ctx.Done():
	}
	if ctx.Err() == nil && p.IsRunning() {
		if _, err := sdk.Invoke(ctx, p.plugin, services.ExecKill, services.ProcessRef{ProcessID: p.id}); err == nil {
			p.WaitForExit(ctx, killTimeout, nil)
		}
	}
	p.cancelStream()
	<-p.exited
}

// Output is what a process has produced since the previous read.
type Output struct {
	Text       string
	TotalBytes int64          // includes the bytes that Text omits
	Exit       *services.Exit // nil while the process runs
}

// ReadOutput consumes the unread output.
func (p *Process) ReadOutput() Output {
	p.mu.Lock()
	defer p.mu.Unlock()
	unread := p.unreadOutput
	p.unreadOutput = newOutputBuffer()
	return Output{Text: formatOutput(unread), TotalBytes: unread.Size(), Exit: p.exit}
}
