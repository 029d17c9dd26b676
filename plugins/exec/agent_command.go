package exec

import (
	_ "embed" // for go:embed
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"spindle/internal/fileio"
	"spindle/internal/gitcmd"
	"spindle/plugins/exec/process"
	"spindle/plugins/exec/sandbox"
	"spindle/plugins/exec/toolcache"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

//go:embed apply_patch.sh
var applyPatchScript []byte

// startAgentCommand starts spec with what only the agent's commands get: apply_patch, the thread's saved
// output, private caches, and any access for a commit.
func (l *localEnvironment) startAgentCommand(spec process.Spec, params services.RunParams) (process.Running, error) {
	if err := l.addPatchProgram(spec, params.PatchDir); err != nil {
		return nil, err
	}
	if spec.Layout == nil {
		return process.Start(spec)
	}
	spec.Layout.ReportsKilledJobs = true
	_, err := spec.Layout.AllowOwnDir(services.GetSavedOutputDir(l.host.Home, params.Terminal.ThreadID), sandbox.Read)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if _, isWorkspaceWrite := params.Sandbox.Policy.(*protocol.SandboxPolicyWorkspaceWrite); isWorkspaceWrite {
		command := toolcache.Command{Script: params.Terminal.Command, Env: spec.Env, Layout: spec.Layout}
		if err := command.UsePrivateCaches(l.host.Home, params.Sandbox.Roots); err != nil {
			return nil, err
		}
	}
	if len(params.CommitRepositories) == 0 {
		return process.Start(spec)
	}
	return l.startWithCommitAccess(spec, params.CommitRepositories)
}

// addPatchProgram puts apply_patch on the PATH. patchDir is "" if the program cannot reach its tool call.
func (l *localEnvironment) addPatchProgram(spec process.Spec, patchDir string) error {
	programDir := filepath.Join(l.host.Home, "spindle", "bin")
	if err := l.installPrograms(programDir); err != nil {
		return err
	}
	programDir, err := spec.Layout.AllowOwnDir(programDir, sandbox.Read)
	if err != nil {
		return err
	}
	if path, hasPath := spec.Env["PATH"]; hasPath {
		spec.Env["PATH"] = programDir + ":" + path
	} else {
		spec.Env["PATH"] = programDir + ":" + process.DefaultPath
	}
	delete(spec.Env, "SPINDLE_PATCH_DIR")
	if patchDir != "" {
		spec.Env["SPINDLE_PATCH_DIR"], err = spec.Layout.AllowOwnDir(patchDir, sandbox.Write)
	}
	return err
}

// installPrograms writes the programs once in each process, since another version may have left its own.
func (l *localEnvironment) installPrograms(dir string) error {
	if l.areProgramsInstalled.Load() {
		return nil
	}
	path := filepath.Join(dir, "apply_patch")
	installed, err := os.ReadFile(path)
	if err != nil || string(installed) != string(applyPatchScript) {
		err = errors.Join(os.MkdirAll(dir, 0o700), fileio.WriteAtomic(path, applyPatchScript, 0o700))
	}
	l.areProgramsInstalled.Store(err == nil)
	return err
}

func (l *localEnvironment) startWithCommitAccess(spec process.Spec, gitDirs []services.GitDirs) (process.Running, error) {
	var repositories []gitcmd.Repository
	for _, dirs := range gitDirs {
		repositories = append(repositories, gitcmd.Repository{GitDir: dirs.GitDir, CommonDir: dirs.CommonDir})
	}
	access, err := spec.Layout.AllowCommits(repositories, l.runtimeDir)
	if err != nil {
		return nil, err
	}
	process.AddGitConfig(spec.Env, "maintenance.auto", "false") // it writes more than a commit does
	running, err := process.Start(spec)
	if err != nil {
		return nil, errors.Join(err, access.Finish())
	}
	return committingProcess{Running: running, access: access}, nil
}

// committingProcess publishes the index when its command exits.
type committingProcess struct {
	process.Running
	access *sandbox.CommitAccess
}

// Wait implements [process.Running]. The command fails if a change to the git directory was discarded.
func (p committingProcess) Wait(sink process.Sink, exited func()) (process.Result, error) {
	result, err := p.Running.Wait(sink, exited)
	if finishErr := p.access.Finish(); finishErr != nil {
		sink(false, []byte("\nspindle-sandbox: "+finishErr.Error()+"\n"))
		result.Code = max(result.Code, 1)
	}
	return result, err
}
