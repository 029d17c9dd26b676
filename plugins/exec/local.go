package exec

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"spindle/internal/filecache"
	"spindle/internal/fileio"
	"spindle/internal/gitcmd"
	"spindle/internal/subprocess"
	"spindle/plugins/exec/patch"
	"spindle/plugins/exec/process"
	"spindle/plugins/exec/remote"
	"spindle/plugins/exec/sandbox"
	"spindle/plugins/exec/shellenv"
	"spindle/sdk/protocol"
	"spindle/sdk/secrets"
	"spindle/sdk/services"
)

// localEnvironment implements [environment] for this machine.
type localEnvironment struct {
	host       sandbox.Host
	cwd        string
	patchMu    sync.Mutex
	shells     *shellenv.Cache
	shellsOnce sync.Once
	shellFiles secrets.ShellFileScanner

	runtimeDir           string
	areProgramsInstalled atomic.Bool
}

func (l *localEnvironment) PatchLock() sync.Locker { return &l.patchMu }

func (*localEnvironment) Status() protocol.EnvironmentStatusResponse {
	return protocol.EnvironmentStatusResponse{Status: protocol.EnvironmentStatusKindReady}
}

func (l *localEnvironment) Info(context.Context) (protocol.EnvironmentInfoResponse, error) {
	shell := subprocess.FindUserShell()
	return protocol.EnvironmentInfoResponse{
		Cwd: new(remote.FormatURI(l.cwd)), Shell: protocol.EnvironmentShellInfo{Name: filepath.Base(shell), Path: shell},
	}, nil
}

func (l *localEnvironment) Start(ctx context.Context, params services.RunParams) (process.Running, []string, error) {
	layout, err := l.newLayout(params.Sandbox)
	if err != nil {
		return nil, nil, err
	}
	command, err := l.shells.PrepareCommand(ctx, params, layout == nil || layout.Network)
	if err != nil {
		return nil, nil, err
	}
	spec := process.Spec{
		Argv: command.Argv, Dir: fileio.MakeAbsolute(l.cwd, params.Cwd), Env: command.Env, Layout: layout,
		OpenStdin: len(params.Stdin) > 0, MergeStderr: !params.SplitStderr,
	}
	if params.TTY {
		spec.Terminal = &defaultTerminalSize
	}
	var running process.Running
	if params.Terminal != nil {
		running, err = l.startAgentCommand(spec, params)
	} else {
		running, err = process.Start(spec)
	}
	if err != nil {
		err = cmp.Or(checkWorkingDirectory(spec.Dir), err)
	}
	return running, command.HiddenVariables, err
}

// checkWorkingDirectory names dir if it is why a command cannot start, since the system call's error has no path.
func checkWorkingDirectory(dir string) error {
	info, err := os.Stat(dir)
	switch {
	case filecache.Missing(err):
		return fmt.Errorf("the working directory %s does not exist", dir)
	case err == nil && !info.IsDir():
		return fmt.Errorf("the working directory %s is not a directory", dir)
	}
	return nil
}

func (l *localEnvironment) CaptureShell(ctx context.Context) error { return l.shells.Capture(ctx) }

func newLocalShellCache(ctx context.Context, log hclog.Logger) *shellenv.Cache {
	environ := process.ParseEnviron(os.Environ())
	shell := os.Getenv("SHELL")
	if _, err := os.Stat(shell); err != nil || filepath.Base(shell) != "fish" {
		shell = subprocess.FindUserShell()
	}
	return shellenv.NewCache(ctx, log, shell, environ, func(argv []string) (process.Running, error) {
		return process.Start(process.Spec{Argv: argv, Env: environ, Dir: shellenv.WorkingDirectory})
	})
}

// newLayout also write-protects the shell startup files, which run outside the sandbox,
// and hides those that contain a secret, which would defeat the environment filter.
func (l *localEnvironment) newLayout(policy services.Sandbox) (*sandbox.Layout, error) {
	host := l.host
	if isConfined(policy) {
		files, secretFiles := l.shellFiles.Scan(os.Getenv("HOME"))
		policy.Paths.Protected = slices.Concat(policy.Paths.Protected, files)
		host.Private = slices.Concat(host.Private, secretFiles)
	}
	return sandbox.NewLayout(policy, host)
}

func (l *localEnvironment) Files(_ context.Context, policy services.Sandbox, _ string) (patch.Files, error) {
	layout, err := l.newLayout(policy)
	return patch.Local{Layout: layout}, err
}

// findDiffRoot returns the directory in which `git apply` accepts the turn's diff.
func findDiffRoot(location services.Place) string {
	if isLocal(location.EnvironmentID) {
		if repository, ok := gitcmd.Find(location.Cwd); ok {
			return repository.Root
		}
	}
	return location.Cwd
}
