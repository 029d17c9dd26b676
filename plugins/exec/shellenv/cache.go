// Package shellenv captures the environment of the user's terminal once, and builds each
// command's environment from it. The captured data stays in memory.
package shellenv

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"spindle/plugins/exec/process"
	"spindle/sdk/services"
)

// WorkingDirectory is where the startup files run. In a workspace, they could load its files outside the sandbox.
const WorkingDirectory = "/"

// captureTimeout bounds the wait for startup files that block.
const captureTimeout = 10 * time.Second

// StartFunc starts argv in [WorkingDirectory], with the server's unfiltered environment, no sandbox and no stdin.
type StartFunc func(argv []string) (process.Running, error)

// Cache holds the environments of one machine. Each is captured at its first use.
type Cache struct {
	getServerSnapshot, getUserSnapshot func() *pendingSnapshot
}

// snapshot is what a command inherits.
type snapshot struct {
	variables *process.Variables

	// shellName is the shell in whose syntax the definitions are.
	shellName   string
	definitions map[string]string
}

// pendingSnapshot has its result set before done is closed.
type pendingSnapshot struct {
	done     chan struct{}
	snapshot snapshot
	err      error
}

// NewCache returns the cache for the user's shell. If serverEnv is nil, the server's variables are read through start.
func NewCache(ctx context.Context, log hclog.Logger, shell string, serverEnv map[string]string, start StartFunc) *Cache {
	c := capturer{log: log, shell: shell, serverEnv: serverEnv, start: start, timeout: captureTimeout}
	return &Cache{getServerSnapshot: startOnce(ctx, c.captureServer), getUserSnapshot: startOnce(ctx, c.captureUser)}
}

// startOnce runs capture in the background, so that a cancelled command neither waits for it nor aborts it.
// A capture that failed is started again.
func startOnce(ctx context.Context, capture func(context.Context) (snapshot, error)) func() *pendingSnapshot {
	var mu sync.Mutex
	var current *pendingSnapshot
	return func() *pendingSnapshot {
		mu.Lock()
		defer mu.Unlock()
		if current != nil && !current.hasFailed() {
			return current
		}
		pending := &pendingSnapshot{done: make(chan struct{})}
		current = pending
		go func() {
			defer close(pending.done)
			pending.snapshot, pending.err = capture(ctx)
		}()
		return pending
	}
}

func (p *pendingSnapshot) hasFailed() bool {
	select {
	case <-p.done:
		return p.err != nil
	default:
		return false
	}
}

func (p *pendingSnapshot) wait(ctx context.Context) (snapshot, error) {
	select {
	case <-p.done:
		return p.snapshot, p.err
	case <-ctx.Done():
		return snapshot{}, ctx.Err()
	}
}

// Capture returns once the user's environment is captured.
func (c *Cache) Capture(ctx context.Context) error {
	_, err := c.getUserSnapshot().wait(ctx)
	return err
}

// Command is a command line with its filtered environment.
type Command struct {
	Argv []string
	Env  map[string]string

	// HiddenVariables names the secret variables that Env omits.
	HiddenVariables []string
}

// PrepareCommand applies the shell_environment_policy of params.
func (c *Cache) PrepareCommand(ctx context.Context, params services.RunParams, hasNetwork bool) (Command, error) {
	policy, err := process.ReadEnvPolicy(params.Config)
	if err != nil {
		return Command{}, err
	}
	getSnapshot := c.getServerSnapshot
	if params.UserEnvironment {
		getSnapshot = c.getUserSnapshot
	}
	inherited, err := getSnapshot().wait(ctx)
	if err != nil {
		return Command{}, err
	}
	command := Command{Argv: params.Argv}
	command.Env, command.HiddenVariables = policy.Apply(inherited.variables, params.Env, hasNetwork)

	isAgentScript := len(params.Argv) == 3 && (params.UserEnvironment || params.Terminal != nil && params.Argv[1] == "-c")
	if isAgentScript {
		shell, script := params.Argv[0], params.Argv[2]
		if filepath.Base(shell) == inherited.shellName {
			script = addDefinitions(script, inherited.definitions, command.Env)
		}
		command.Argv = slices.Concat([]string{shell}, noStartupFileFlags[filepath.Base(shell)], []string{"-c", script})
		removeStartupVariables(command.Env, policy.Set)
	}
	return command, nil
}

// noStartupFileFlags prevent a shell from reading a startup file even with -c, which would restore the filtered variables.
// Bash reads ~/.bashrc if it detects that sshd started it.
var noStartupFileFlags = map[string][]string{"bash": {"--norc"}, "zsh": {"-f"}, "fish": {"--no-config"}}

// removeStartupVariables removes the variables that name a startup file, unless the policy sets them.
func removeStartupVariables(env, explicit map[string]string) {
	for _, name := range []string{"BASH_ENV", "ENV"} {
		_, isExplicit := explicit[name]
		isPath := name == "BASH_ENV" || strings.Contains(env[name], "/") // ENV=staging is not for the shell
		if isPath && !isExplicit {
			delete(env, name)
		}
	}
}
