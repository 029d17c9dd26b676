// Package gitcmd reads git repositories without running any program that a
// repository names: opening a directory must not execute its content.
package gitcmd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"spindle/internal/subprocess"
)

// MaxOutput is the limit, in bytes, on each output stream of git.
const MaxOutput = 64 << 20

// ErrTooLarge is returned if git printed more than [MaxOutput].
var ErrTooLarge = errors.New("git printed more than 64 MiB")

// Error is a git command that exited with a failure.
type Error struct {
	Command  string
	ExitCode int
	Stderr   string
}

func (e *Error) Error() string {
	return fmt.Sprintf("git %s failed with status %d: %s", e.Command, e.ExitCode, e.Stderr)
}

// Options are additional inputs of a command.
type Options struct {
	Env   []string // NAME=value
	Stdin io.Reader
}

// Run returns the output of `git args...` in dir; args[0] is the subcommand.
// Hooks, filters, fsmonitor, external diff programs and prompts are disabled, and
// only clone, fetch, pull and ls-remote may reach a remote. With an [*Error]
// it still returns the output.
func Run(ctx context.Context, dir string, args ...string) ([]byte, error) {
	return RunWith(ctx, dir, Options{}, args...)
}

// Line is [Run] for a command that prints one line.
func Line(ctx context.Context, dir string, args ...string) (string, error) {
	output, err := Run(ctx, dir, args...)
	return strings.TrimSuffix(string(output), "\n"), err
}

// RunWith is [Run] with options.
func RunWith(ctx context.Context, dir string, options Options, args ...string) ([]byte, error) {
	settings := []setting{
		{"core.hooksPath", os.DevNull}, {"core.fsmonitor", ""}, {"log.showSignature", "false"},
		{"core.quotePath", "false"}, {"gc.auto", "0"}, {"maintenance.auto", "false"}, {"submodule.recurse", "false"},
		{"core.splitIndex", "false"},
	}
	switch args[0] {
	case "rev-parse", "rev-list", "merge-base", "for-each-ref", "symbolic-ref", "config", "remote", "ls-remote", "clone":
		// These read no file of an existing working tree.
	default:
		filters, err := getFilterOverrides(ctx, dir)
		if err != nil {
			return nil, err
		}
		settings = append(settings, filters...)
	}
	options.Env = append(buildEnvironment(args[0], settings), options.Env...)
	return runProcess(ctx, dir, options, slices.Concat(args[:1], getSafetyFlags(args[0]), args[1:]))
}

type setting struct{ key, value string }

// getSafetyFlags returns flags that disable external programs. They also stop git from entering submodules, whose
// filters are not overridden.
func getSafetyFlags(command string) []string {
	switch command {
	case "diff", "diff-index", "diff-files", "diff-tree", "log", "show":
		return []string{"--no-ext-diff", "--no-textconv", "--no-color", "--ignore-submodules=dirty", "--submodule=short"}
	case "status":
		return []string{"--ignore-submodules=dirty"}
	}
	return nil
}

// getFilterOverrides sets each configured filter to the empty string, because git has no option that disables all
// filters.
func getFilterOverrides(ctx context.Context, dir string) ([]setting, error) {
	keys, err := Run(ctx, dir, "config", "--null", "--name-only", "--list")
	var overrides []setting
	for key := range strings.SplitSeq(string(keys), "\x00") {
		if strings.HasPrefix(key, "filter.") {
			overrides = append(overrides, setting{key, ""}) // for `required`, empty is false
		}
	}
	return overrides, err
}

func buildEnvironment(command string, settings []setting) []string {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains([]string{
			"GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_NAMESPACE",
			"GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_CONFIG", "GIT_CONFIG_PARAMETERS", "GIT_DIFF_OPTS",
		}, name)
	})
	// A partial clone would otherwise fetch missing objects with a command that the repository configures.
	protocols := "none"
	if slices.Contains([]string{"clone", "fetch", "pull", "ls-remote"}, command) {
		protocols = "file:git:http:https:ssh"
	}
	env = append(env, "GIT_ALLOW_PROTOCOL="+protocols, "GIT_TERMINAL_PROMPT=0", "GIT_OPTIONAL_LOCKS=0", "LC_ALL=C")
	count, _ := strconv.Atoi(os.Getenv("GIT_CONFIG_COUNT")) // the user's own settings come first
	for _, s := range settings {
		env = append(env, fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", count, s.key), fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", count, s.value))
		count++
	}
	// A git older than 2.31 ignores these variables. Passing --config-env, also new in 2.31, makes it fail instead.
	return append(env, fmt.Sprintf("GIT_CONFIG_COUNT=%d", count), "SPINDLE_GIT_PAGER=cat")
}

func runProcess(ctx context.Context, dir string, options Options, args []string) ([]byte, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stdout, stderr := &limitedBuffer{cancel: cancel}, &limitedBuffer{cancel: cancel}
	cmd := exec.CommandContext(ctx, "git", append([]string{"--config-env=core.pager=SPINDLE_GIT_PAGER"}, args...)...)
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = dir, options.Env, options.Stdin, stdout, stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // with no terminal, ssh cannot prompt
	cmd.WaitDelay = 5 * time.Second                      // a shared ssh connection keeps the pipes open
	err := subprocess.Run(cmd)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if exitErr, ok := errors.AsType[*exec.ExitError](err); ok {
		return stdout.data, &Error{Command: args[0], ExitCode: exitErr.ExitCode(), Stderr: string(bytes.TrimSpace(stderr.data))}
	}
	if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return nil, fmt.Errorf("cannot run git: %w", err)
	}
	return stdout.data, nil
}

type limitedBuffer struct {
	data   []byte
	cancel context.CancelCauseFunc
}

func (c *limitedBuffer) Write(data []byte) (int, error) {
	if len(c.data)+len(data) > MaxOutput {
		c.cancel(ErrTooLarge)
		return 0, ErrTooLarge
	}
	c.data = append(c.data, data...)
	return len(data), nil
}
