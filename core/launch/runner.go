package launch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"spindle/internal/subprocess"
)

const (
	exitGracePeriod = 100 * time.Millisecond

	// An exit error quotes at most maxQuotedLines lines from the last stderrTailBytes of stderr.
	stderrTailBytes    = 4096
	maxQuotedLines     = 5
	maxQuotedLineBytes = 200
)

// childRunner replaces go-plugin's runner, which would pass the client's stdin to the plugin and would not kill
// its descendants.
type childRunner struct {
	cmd              *exec.Cmd
	startCtx         context.Context
	killsDescendants bool        // see [Spec]
	stopKillOnCancel func() bool // detaches the process from startCtx; false if startCtx is already cancelled
	exited           chan struct{}

	stdout io.ReadCloser
	stderr *stderrTail
}

func (r *childRunner) Start(context.Context) error {
	stdout, stdoutWriter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stdoutWriter.Close()
	stderr, stderrWriter, err := os.Pipe()
	if err != nil {
		return errors.Join(err, stdout.Close())
	}
	defer stderrWriter.Close()
	r.cmd.Stdout, r.cmd.Stderr = stdoutWriter, stderrWriter
	if err := subprocess.Start(r.cmd); err != nil {
		return errors.Join(err, stdout.Close(), stderr.Close())
	}
	r.stdout = stdout
	r.stderr = &stderrTail{ReadCloser: stderr, eof: make(chan struct{}), buffer: subprocess.OutputBuffer{TailLimit: stderrTailBytes}}
	r.stopKillOnCancel = context.AfterFunc(r.startCtx, r.kill)
	go func() {
		_ = subprocess.Wait(r.cmd) // getExitError reports the status
		r.kill()
		if !r.killsDescendants || !r.cmd.ProcessState.Success() {
			subprocess.KillOrphans()
		}
		close(r.exited)
	}()
	return nil
}

func (r *childRunner) kill() {
	select {
	case <-r.exited:
	default:
		_ = syscall.Kill(-r.cmd.Process.Pid, syscall.SIGKILL) // the group may be empty
	}
}

// getExitError returns the exit status with the end of stderr. The process must have exited.
func (r *childRunner) getExitError() error {
	status := &exec.ExitError{ProcessState: r.cmd.ProcessState}
	if output := r.stderr.formatLines(); output != "" {
		return fmt.Errorf("%w: %s", status, output)
	}
	return status
}

// WasKilled reports whether err, an error of this package, is an exit by SIGKILL. Such an exit does not predict
// that the next start fails.
func WasKilled(err error) bool {
	exitErr, ok := errors.AsType[*exec.ExitError](err)
	return ok && exitErr.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL
}

// Wait is called after go-plugin has read both pipes to EOF.
func (r *childRunner) Wait(context.Context) error {
	<-r.exited
	return errors.Join(r.stdout.Close(), r.stderr.Close())
}

// Kill first waits exitGracePeriod for a failing process to exit by itself, so that its own status is reported.
func (r *childRunner) Kill(context.Context) error {
	select {
	case <-r.exited:
	case <-time.After(exitGracePeriod):
		r.kill()
	}
	return nil
}

func (r *childRunner) Stdout() io.ReadCloser         { return r.stdout }
func (r *childRunner) Stderr() io.ReadCloser         { return r.stderr }
func (r *childRunner) Name() string                  { return "stderr" }
func (r *childRunner) ID() string                    { return strconv.Itoa(r.cmd.Process.Pid) }
func (*childRunner) Diagnose(context.Context) string { return "" }

func (*childRunner) PluginToHost(network, address string) (string, string, error) {
	return network, address, nil
}

func (*childRunner) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}

// stderrTail records the end of stderr, which often has the cause of a crash.
type stderrTail struct {
	io.ReadCloser
	buffer    subprocess.OutputBuffer
	eof       chan struct{}
	closeOnce sync.Once
}

func (s *stderrTail) Read(data []byte) (int, error) {
	n, err := s.ReadCloser.Read(data)
	s.buffer.Append(data[:n])
	if err != nil {
		s.closeOnce.Do(func() { close(s.eof) })
	}
	return n, err
}

// formatLines joins the first recorded lines. It skips JSON log records, which have already been logged.
func (s *stderrTail) formatLines() string {
	select {
	case <-s.eof:
	case <-time.After(exitGracePeriod):
	}
	var lines []string
	for line := range strings.Lines(s.buffer.Tail()) {
		line = strings.TrimSpace(line)
		if line != "" && !strings.HasSuffix(line, "}") && len(lines) < maxQuotedLines {
			lines = append(lines, line[:min(len(line), maxQuotedLineBytes)])
		}
	}
	return strings.Join(lines, "; ")
}
