package session

import (
	"context"
	"errors"
	"math"

	"spindle/internal/panics"
	"spindle/plugins/turn/prompt"
	"spindle/plugins/turn/terminal"
	"spindle/plugins/turn/truncate"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// UserCommand is a shell command that the user runs in a thread.
type UserCommand struct {
	Script    string
	TimeoutMs int64
}

// StartUserCommand runs command without a sandbox and adds its output to the history. It joins the
// active turn, or is a turn of its own if there is none. It calls onAccepted before the command's first event.
func (m *Manager) StartUserCommand(ctx context.Context, threadID string, command UserCommand, onAccepted func()) error {
	s := m.lockAfterCancelledTurn(threadID)
	defer m.unlockSession(s)
	if s.activeTurn != nil {
		onAccepted()
		s.activeTurn.startConcurrentCommand(command)
		return nil
	}
	t, err := s.admitTurn(ctx, services.AdmitParams{})
	if err != nil {
		return err
	}
	onAccepted()
	t.start(func(ctx context.Context) error { return t.runUserCommand(ctx, command) })
	return nil
}

// startConcurrentCommand runs command beside the turn's work. The caller holds the session's mutex.
func (t *turn) startConcurrentCommand(command UserCommand) {
	done := make(chan struct{})
	t.userCommands = append(t.userCommands, done)
	go func() {
		defer close(done)
		err := panics.Catch(func() error { return t.runUserCommand(t.ctx, command) })
		if err != nil && !errors.Is(err, context.Canceled) {
			t.events.EmitWarning("The command did not run: " + err.Error())
		}
	}()
}

func (t *turn) runUserCommand(ctx context.Context, command UserCommand) error {
	if err := t.runner.LoadConfig(ctx); err != nil {
		return err
	}
	snapshot, terminals := t.config.Load(), t.session.terminals
	target, err := snapshot.FindTarget("")
	if err != nil {
		return err
	}
	shellPath, err := terminals.GetShellPath(ctx, target.Place)
	if err != nil {
		return err
	}
	params := services.RunParams{
		Place: target.Place, Argv: []string{shellPath, "-lc", command.Script},
		Sandbox: services.Unsandboxed(), TimeoutMs: command.TimeoutMs,
	}
	item := terminal.NewCommandItem(protocol.NewID(), params.Argv, target.Cwd, protocol.CommandExecutionSourceUserShell)
	if err := t.events.StartItem(new(item)); err != nil {
		return err
	}
	process := terminals.StartProcess(ctx, snapshot, t.events, terminal.Command{Params: params, Item: item, IsItemStarted: true})
	process.WaitInForeground(ctx, math.MaxInt64, nil) // the exec plugin enforces the timeout
	process.CompleteItem()
	output := process.ReadOutput()
	text := truncate.Middle(output.Text, snapshot.Config.OutputTokenLimit)

	t.session.mu.Lock()
	defer t.session.mu.Unlock()
	return t.addItems([]protocol.Raw{prompt.NewUserCommandMessage(command.Script, output.Exit.Code, text)})
}
