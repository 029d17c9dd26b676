// Package process runs a command on this machine, on pipes or on a pty.
package process

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"spindle/internal/subprocess"
	"spindle/plugins/exec/sandbox"
)

// DrainTimeout is how long output is read after a command has exited, if its descendants still hold the stream open.
const DrainTimeout = 2 * time.Second

// Spec describes a command.
type Spec struct {
	Argv []string
	Env  map[string]string
	Dir  string

	// Layout is nil for no sandbox.
	Layout *sandbox.Layout

	// Terminal is the size of the pty, or nil for pipes.
	Terminal *Size

	// OpenStdin creates a stdin pipe, and MergeStderr sends stderr to the stdout pipe. Neither applies to a pty.
	OpenStdin, MergeStderr bool
}

// Size is the size of a terminal.
type Size struct{ Rows, Cols uint16 }

// Sink receives output. data is valid only during the call. It is called from one goroutine for each stream, and blocking
// applies backpressure to the command.
type Sink func(stderr bool, data []byte)

// Result is the exit status of a process.
type Result struct {
	Code int64

	// DrainTimedOut reports that a descendant still held an output stream open after DrainTimeout.
	DrainTimedOut bool
}

// Running is a started command, on any machine. See [Process] for its methods.
type Running interface {
	PID() int // 0 if it is not known
	Write([]byte) error
	CloseStdin() error
	Kill()
	Wait(sink Sink, exited func()) (Result, error)
}

// Process is a started command. Call Wait exactly once.
type Process struct {
	child   sandbox.Child
	outputs []*os.File // stdout or the pty, then any stderr
	input   *inputQueue
	isPTY   bool
	ended   atomic.Bool
}

// Start starts a command. If a system call fails, the error wraps its [syscall.Errno].
func Start(spec Spec) (*Process, error) {
	command, err := buildCommand(spec)
	if err != nil {
		return nil, err
	}
	p := &Process{isPTY: spec.Terminal != nil}
	if p.isPTY {
		err = p.openTerminal(&command, *spec.Terminal)
	} else {
		err = p.openPipes(&command, spec)
	}
	if err == nil {
		p.child, err = sandbox.Start(spec.Layout, command)
	}
	closeAll(command.Stdin, command.Stdout, command.Stderr)
	if err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

// PID returns the root of the process tree.
func (p *Process) PID() int { return p.child.PID }

// Kill kills the whole process tree.
func (p *Process) Kill() {
	if !p.ended.Load() {
		subprocess.KillTree(p.child.PID)
	}
}

// Wait returns once the command has exited and sink has received all of its output. It calls exited as soon as the command
// exits.
func (p *Process) Wait(sink Sink, exited func()) (Result, error) {
	var readers sync.WaitGroup
	var timedOut atomic.Bool
	for i, output := range p.outputs {
		readers.Go(func() {
			if !readStream(output, func(data []byte) { sink(i == 1, data) }) {
				timedOut.Store(true)
			}
		})
	}
	code := p.child.Wait()
	exited()
	for _, output := range p.outputs {
		_ = output.SetReadDeadline(time.Now().Add(DrainTimeout)) // both pipes and ptys support deadlines
	}
	readers.Wait()
	p.ended.Store(true)
	p.close()
	return Result{Code: int64(code), DrainTimedOut: timedOut.Load()}, nil
}

// Write queues input, and never waits for the command to read it.
func (p *Process) Write(data []byte) error { return p.input.write(data, false) }

// CloseStdin closes stdin after the queued input has been written.
func (p *Process) CloseStdin() error { return p.input.write(nil, true) }

// Resize sets the size of the pty.
func (p *Process) Resize(size Size) error {
	if !p.isPTY {
		return errors.New("process is not attached to a PTY")
	}
	return resizeTerminal(p.outputs[0], size)
}

func (p *Process) close() {
	closeAll(p.outputs...)
	if p.input != nil {
		closeAll(p.input.file)
	}
}

// closeAll ignores files that are nil or already closed.
func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
