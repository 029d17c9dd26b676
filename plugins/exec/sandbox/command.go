package sandbox

import (
	"os"
	"os/exec"
	"strings"
	"syscall"

	"spindle/internal/subprocess"
)

// Command is a program to start.
type Command struct {
	Path      string
	Argv, Env []string
	Dir       string

	// Stdin is nil for no input.
	Stdin, Stdout, Stderr *os.File

	// Terminal is the path of the pty that Stdin, Stdout and Stderr refer to, or "".
	Terminal string
}

// Child is a started command.
type Child struct {
	// PID is the root of the process tree.
	PID int

	// Wait returns the exit code, which is 128+N after signal N. Call it once.
	Wait func() int
}

// Start runs a command inside a layout, or fails if that cannot be enforced.
func Start(layout *Layout, command Command) (Child, error) {
	if layout == nil {
		return startUnsandboxed(command)
	}
	if layout.isProxied { // Network only made the registries' credentials readable
		layout.Network = false
	}
	if !layout.Network && (!layout.isProxied || layout.networkID == "") {
		command.Env = append(command.Env, NetworkDisabledVariable+"=1")
	}
	return startSandboxed(layout, command)
}

func startUnsandboxed(command Command) (Child, error) {
	cmd := &exec.Cmd{
		Path: command.Path, Args: command.Argv, Env: append([]string{}, command.Env...), Dir: command.Dir,
		Stdout: command.Stdout, Stderr: command.Stderr, SysProcAttr: newSessionAttributes(command.Terminal),
	}
	if command.Stdin != nil {
		cmd.Stdin = command.Stdin
	}
	if err := subprocess.Start(cmd); err != nil {
		return Child{}, err
	}
	return Child{PID: cmd.Process.Pid, Wait: func() int { return waitForExit(cmd) }}, nil
}

// newSessionAttributes starts a command in a new session, which detaches it from Spindle's controlling terminal.
func newSessionAttributes(terminal string) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Setctty: terminal != ""}
}

func waitForExit(cmd *exec.Cmd) int {
	_ = subprocess.Wait(cmd) // ProcessState has the result
	return getStateExitCode(cmd.ProcessState)
}

func getStateExitCode(state *os.ProcessState) int {
	if state == nil {
		return 128 + int(syscall.SIGKILL) // already reaped, as during the plugin's shutdown
	}
	return getExitCode(state.Sys().(syscall.WaitStatus))
}

func getExitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

func joinByNUL(texts []string) (joined []byte) {
	for _, text := range texts {
		joined = append(append(joined, text...), 0)
	}
	return joined
}

func splitAtNUL(joined []byte) []string {
	texts := strings.Split(string(joined), "\x00")
	return texts[:len(texts)-1]
}
