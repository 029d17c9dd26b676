package extension

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"spindle/plugins/extension/hook"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// timeoutExitCode is the exit code that the exec plugin reports for a command that timed out.
const timeoutExitCode = 124

var errHookTimeout = errors.New("the hook timed out")

// runHooks runs the hooks of an event concurrently and reports their results in definition order.
func (svc *service) runHooks(ctx context.Context, _ *sdk.Call, params services.HookParams) (services.HookOutcome, error) {
	active, err := svc.loadActiveBundles(&params.ExtensionScope)
	if err != nil {
		return services.HookOutcome{}, err
	}
	hooks, _, err := svc.findHooks(&params.ExtensionScope, active)
	if err != nil {
		return services.HookOutcome{}, err
	}
	var runs []*hookRun
	var running sync.WaitGroup
	for _, h := range hooks {
		if !h.Matches(&params) || !h.isRunnable() {
			continue
		}
		run := &hookRun{plugin: svc.Plugin, scopedHook: h, event: &params, startedAt: time.Now()}
		if h.IsBackground() {
			run.runInBackground()
			continue
		}
		runs = append(runs, run)
		run.notifyStarted()
		running.Go(func() { run.run(ctx) })
	}
	running.Wait()

	results := make([]hook.Result, len(runs))
	for i, run := range runs {
		run.notifyCompleted()
		results[i], err = run.result, errors.Join(err, run.infrastructureErr)
	}
	return hook.CombineResults(results), err
}

// hookRun is one run of one hook.
type hookRun struct {
	*scopedHook
	plugin *sdk.Plugin
	event  *services.HookParams

	stateID            string
	startedAt, endedAt time.Time
	result             hook.Result

	// infrastructureErr is set if the hook could not finish because the call was cancelled or a plugin was unavailable. The event
	// then fails, so that such a failure cannot bypass a blocking hook.
	infrastructureErr error
}

// runInBackground starts an async hook. Its result does not affect the event.
func (r *hookRun) runInBackground() {
	unpin := r.plugin.Pin()
	go func() {
		defer unpin()
		r.run(r.plugin.Context())
		if r.result.Status == protocol.HookRunStatusFailed {
			r.plugin.Log().Warn("a background hook failed", "hook", r.Key, "error", r.result.Entries[0].Text)
		}
	}()
}

func (r *hookRun) run(ctx context.Context) {
	output, err := r.execute(ctx)
	switch {
	case errors.Is(err, errHookTimeout):
		r.result = hook.NewFailure("hook timed out after %ds", *r.TimeoutSec)
	case err != nil:
		r.result = hook.NewFailure("hook could not run: %v", err)
		pluginErrorKinds := []string{protocol.KindPluginDied, protocol.KindPluginUnavailable, protocol.KindPluginNotLoaded}
		if ctx.Err() != nil || slices.Contains(pluginErrorKinds, protocol.AsError(err).Kind()) {
			r.infrastructureErr = err
		}
	default:
		r.result = r.Event.ParseOutput(output)
	}
	for i, text := range r.result.Context {
		r.result.Context[i] = r.TruncateContext(text)
	}
	r.endedAt = time.Now()
}

func (r *hookRun) execute(ctx context.Context) (hook.Output, error) {
	input, err := r.Event.EncodeInput(r.event)
	if err != nil {
		return hook.Output{}, err
	}
	const maxTimeoutSec = 365 * 24 * 60 * 60 // prevents time.Duration overflow
	timeout := time.Duration(min(*r.TimeoutSec, maxTimeoutSec)) * time.Second
	if r.IsCommand() {
		return r.runCommand(ctx, input, timeout)
	}
	return r.callTool(ctx, input, timeout)
}

func (r *hookRun) runCommand(ctx context.Context, input protocol.Raw, timeout time.Duration) (hook.Output, error) {
	location := services.Place{Cwd: r.event.Cwd}
	shell, err := sdk.Invoke(ctx, r.plugin, services.ExecShell, location)
	if err != nil {
		return hook.Output{}, err
	}
	params := services.RunParams{
		Place: location, Argv: []string{shell.Path, "-c", r.Command}, Sandbox: services.Unsandboxed(), Config: r.event.Config.Effective,
		Stdin: input, TimeoutMs: timeout.Milliseconds(), SplitStderr: true,
	}
	if r.bundle != nil {
		params.Env = r.bundle.GetVariables()
		if err := os.MkdirAll(r.bundle.DataDir, 0o700); err != nil {
			return hook.Output{}, err
		}
	}
	var stdout, stderr strings.Builder
	exit, err := sdk.InvokeStream(ctx, r.plugin, services.ExecRun, params, func(event services.RunEvent) {
		stream := &stdout
		if event.Stderr {
			stream = &stderr
		}
		if event.Omitted > 0 {
			fmt.Fprintf(stream, "\n[%d bytes omitted]\n", event.Omitted)
		}
		stream.WriteString(event.Output)
	})
	if exit.Code == timeoutExitCode && time.Since(r.startedAt) >= timeout {
		err = errHookTimeout
	}
	return hook.Output{Code: exit.Code, Stdout: stdout.String(), Stderr: stderr.String()}, err
}

// callTool calls the hook's MCP tool and returns the text of the result as stdout.
func (r *hookRun) callTool(ctx context.Context, input protocol.Raw, timeout time.Duration) (hook.Output, error) {
	arguments, err := r.ExpandArguments(input)
	if err != nil {
		return hook.Output{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	result, err := sdk.Invoke(ctx, r.plugin, protocol.McpServerToolCall, protocol.McpServerToolCallParams{
		ThreadID: r.event.ThreadID, Server: r.Server, Tool: r.Tool, Arguments: arguments,
	})
	var text strings.Builder
	for _, content := range result.Content {
		fmt.Fprintln(&text, protocol.Text(protocol.Member(content, "text")))
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		err = errHookTimeout
	case protocol.Deref(result.IsError):
		err = fmt.Errorf("tool %s failed: %s", r.Tool, strings.TrimSpace(text.String()))
	}
	return hook.Output{Stdout: text.String()}, err
}
