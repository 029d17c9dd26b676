package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"spindle/cmd/spindle/terminal"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
)

type execFlags struct {
	*sessionFlags
	cwd, model, sandbox, approval, resume string
}

func newExecCommand(global *globalFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec PROMPT",
		Short: "Run one turn in the terminal; - reads the prompt from stdin",
		Long: "Run one turn in the terminal. Piped input is appended to the prompt. The agent's answer goes to stdout, and its commands\n" +
			"and diffs to stderr. Approval requests are answered on the controlling terminal, and declined if there is none.",
		Example: `  spindle exec --sandbox workspace-write "Fix the failing test"`,
		Args:    cobra.MinimumNArgs(1),
	}
	f := &execFlags{sessionFlags: addSessionFlags(cmd, global)}
	flags := cmd.Flags()
	flags.StringVarP(&f.cwd, "cd", "C", ".", "use this working `directory`")
	flags.StringVarP(&f.model, "model", "m", "", "use this `model`")
	flags.StringVarP(&f.sandbox, "sandbox", "s", "", "the sandbox `mode`: read-only, workspace-write or danger-full-access")
	flags.StringVarP(&f.approval, "ask-for-approval", "a", "", "the approval `policy`: untrusted, on-request or never")
	flags.StringVar(&f.resume, "resume", "", "resume the thread with this `id`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		prompt, err := readPrompt(strings.Join(args, " "))
		if err != nil {
			return err
		}
		if strings.TrimSpace(prompt) == "" {
			return usageError{errors.New("the prompt is empty")}
		}
		if f.resume != "" && !flags.Changed("cd") {
			f.cwd = "" // use the thread's stored working directory
		}
		screen := terminal.New(os.Stdout, os.Stderr)
		return f.runWithHost(
			cmd.Context(),
			screen.HandleMessage,
			func(c *client.Client) error { return f.runTurn(cmd.Context(), c, screen, prompt) },
		)
	}
	return cmd
}

func (f *execFlags) runTurn(ctx context.Context, c *client.Client, screen *terminal.Screen, prompt string) error {
	threadID, err := f.openThread(ctx, c)
	if err != nil {
		return err
	}
	screen.SetThread(threadID)
	interruptCtx, restoreSignal := signal.NotifyContext(ctx, os.Interrupt)
	defer restoreSignal()
	started, err := client.Call(
		ctx,
		c,
		protocol.TurnStart,
		protocol.TurnStartParams{ThreadID: threadID, Input: []protocol.UserInput{&protocol.UserInputText{Text: prompt}}},
	)
	if err != nil {
		return err
	}
	go screen.HandleRequests(c)

	for interrupt := interruptCtx.Done(); ; {
		select {
		case turn := <-screen.Ended:
			fmt.Fprintf(os.Stderr, "To continue: spindle exec --resume %s PROMPT\n", threadID)
			return getTurnError(turn)
		case <-interrupt:
			interrupt = nil
			restoreSignal() // a second Ctrl-C terminates this command immediately
			// The request fails only if the turn has just ended or the host has exited; the other cases handle both.
			_, _ = client.Call(ctx, c, protocol.TurnInterrupt, protocol.TurnInterruptParams{ThreadID: threadID, TurnID: started.Turn.ID})
		case <-c.Done():
			return c.Err()
		}
	}
}

func (f *execFlags) openThread(ctx context.Context, c *client.Client) (string, error) {
	params := protocol.ThreadStartParams{Model: protocol.NullIfZero(f.model), Sandbox: protocol.NullIfZero(protocol.SandboxMode(f.sandbox))}
	if f.approval != "" {
		params.ApprovalPolicy = protocol.AskForApprovalName(f.approval)
	}
	if f.cwd != "" {
		cwd, err := filepath.Abs(f.cwd)
		if err == nil {
			_, err = os.Stat(cwd + "/")
		}
		if err != nil {
			return "", err
		}
		params.Cwd = &cwd
	}
	if f.resume == "" {
		started, err := client.Call(ctx, c, protocol.ThreadStart, params)
		return started.Thread.ID, err
	}
	resumed, err := client.Call(ctx, c, protocol.ThreadResume, protocol.ThreadResumeParams{
		ThreadID:       f.resume,
		ExcludeTurns:   true,
		Cwd:            params.Cwd,
		Model:          params.Model,
		Sandbox:        params.Sandbox,
		ApprovalPolicy: params.ApprovalPolicy,
	})
	return resumed.Thread.ID, err
}

func getTurnError(turn protocol.Turn) error {
	switch {
	case turn.Error != nil:
		return errors.New(terminal.Sanitize(turn.Error.Message))
	case turn.Status != protocol.TurnStatusCompleted:
		return fmt.Errorf("the turn was %s", turn.Status)
	}
	return nil
}
