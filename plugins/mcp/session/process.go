package session

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"spindle/internal/subprocess"
	"spindle/sdk/secrets"
)

const (
	// exitTimeout is how long a server may take to exit after its stdin closes, and again after SIGTERM.
	exitTimeout = 300 * time.Millisecond

	stderrTailBytes = 1 << 10
)

// Process is a server that runs as a child process and uses the stdio transport.
type Process struct {
	Command string
	Args    []string
	Dir     string
	Env     map[string]string

	// Secrets are redacted from the stderr output that errors include.
	Secrets []string
}

// processConn is a stdio connection. Unlike the SDK's command transport, it skips lines that are not messages,
// does not block on a server that stops reading, and terminates the server's whole process tree.
type processConn struct {
	cmd       *exec.Cmd
	stdin     *os.File
	stdout    *os.File
	lines     *bufio.Scanner
	stderr    subprocess.OutputBuffer
	secrets   []string
	marker    string // an environment variable that identifies the server's descendants
	writeLock chan struct{}
	exited    chan struct{}
}

func (p Process) connect(context.Context) (mcp.Connection, error) {
	program, err := p.findProgram()
	if err != nil {
		return nil, err
	}
	c := &processConn{
		secrets:   p.Secrets,
		marker:    "SPINDLE_MCP_PROCESS=" + rand.Text(),
		writeLock: make(chan struct{}, 1),
		exited:    make(chan struct{}),
	}
	c.stderr.TailLimit = 8 * stderrTailBytes // more than an error includes, so that a secret that spans the cut is redacted
	c.cmd = &exec.Cmd{
		Path:      program,
		Args:      append([]string{p.Command}, p.Args...),
		Dir:       p.Dir,
		Env:       []string{c.marker},
		Stderr:    &c.stderr,
		WaitDelay: exitTimeout,
	}
	for name, value := range p.Env {
		c.cmd.Env = append(c.cmd.Env, name+"="+value)
	}
	if err := c.start(); err != nil {
		return nil, err
	}
	c.lines = bufio.NewScanner(c.stdout)
	c.lines.Buffer(make([]byte, 16<<10), maxMessageBytes)
	return c, nil
}

// findProgram searches the PATH of p.Env; exec.Command would search this process's PATH.
func (p Process) findProgram() (string, error) {
	if _, err := os.Stat(p.Dir); err != nil {
		return "", fmt.Errorf("its working directory is unusable: %w", err)
	}
	// Relative PATH entries are ignored, because they would let a project supply the program.
	program, err := subprocess.SearchPath{List: p.Env["PATH"]}.FindExecutable(p.Command)
	if err != nil {
		return "", fmt.Errorf("%s is not in PATH", p.Command)
	}
	return program, nil
}

func (c *processConn) start() error {
	childStdin, stdin, err := os.Pipe()
	if err != nil {
		return err
	}
	defer childStdin.Close()
	stdout, childStdout, err := os.Pipe()
	if err != nil {
		return errors.Join(err, stdin.Close())
	}
	defer childStdout.Close()
	c.stdin, c.stdout, c.cmd.Stdin, c.cmd.Stdout = stdin, stdout, childStdin, childStdout
	if err := subprocess.Start(c.cmd); err != nil {
		return errors.Join(err, stdin.Close(), stdout.Close())
	}
	go func() {
		_ = subprocess.Wait(c.cmd) // ProcessState has the exit status
		close(c.exited)
		// The server's remaining children may hold its stdout open.
		_ = syscall.Kill(-c.cmd.Process.Pid, syscall.SIGKILL)
		_ = c.stdout.SetReadDeadline(time.Now().Add(time.Second))
	}()
	return nil
}

func (c *processConn) SessionID() string { return "" }

func (c *processConn) Read(context.Context) (jsonrpc.Message, error) {
	for c.lines.Scan() {
		line := bytes.TrimSpace(bytes.TrimPrefix(c.lines.Bytes(), []byte("\ufeff")))
		if !bytes.HasPrefix(line, []byte("{")) {
			continue
		}
		if message, err := decodeMessage(line); err == nil {
			return message, nil
		}
	}
	if errors.Is(c.lines.Err(), bufio.ErrTooLong) {
		return nil, fmt.Errorf("the server sent a line of more than %d MiB", maxMessageBytes>>20)
	}
	return nil, c.newExitError("closed its output")
}

// newExitError describes a broken pipe by the server's exit status, or by symptom if it still runs, followed by the tail of stderr.
func (c *processConn) newExitError(symptom string) error {
	if c.exitsWithin(time.Second) {
		symptom = "ended (" + c.cmd.ProcessState.String() + ")"
	}
	stderrTail := secrets.Redactor(c.secrets).Replace(c.stderr.Tail())
	stderrTail = strings.TrimSpace(stderrTail[max(0, len(stderrTail)-stderrTailBytes):])
	if stderrTail != "" {
		symptom += ": " + stderrTail
	}
	return errors.New("the server " + symptom)
}

func (c *processConn) Write(ctx context.Context, message jsonrpc.Message) error {
	line, err := jsonrpc.EncodeMessage(message)
	if err != nil {
		return err
	}
	select {
	case c.writeLock <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	// The write continues after ctx is cancelled, because a partial line would corrupt the next message.
	written := make(chan error, 1)
	go func() {
		_, err := c.stdin.Write(append(line, '\n'))
		<-c.writeLock
		written <- err
	}()
	select {
	case err := <-written:
		if err != nil {
			return notDeliveredError{c.newExitError("closed its input")}
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *processConn) Close() error {
	pid := c.cmd.Process.Pid
	var descendants []int // listed first, because the server's exit reparents its descendants
	if !c.exitsWithin(0) {
		descendants = subprocess.ListDescendants(pid)
	}
	err := c.stdin.Close()
	if !c.exitsWithin(exitTimeout) {
		_ = syscall.Kill(-pid, syscall.SIGTERM) // it may have exited
		if !c.exitsWithin(exitTimeout) {
			subprocess.KillTree(pid)
		}
	}
	<-c.exited
	for _, descendant := range append(descendants, c.findOrphans()...) {
		_ = syscall.Kill(descendant, syscall.SIGKILL) // most have already exited
	}
	return errors.Join(err, c.stdout.Close())
}

// findOrphans returns the server's descendants that were reparented to this process after a crash or a double fork.
// The marker variable distinguishes them from the orphans of other servers.
func (c *processConn) findOrphans() []int {
	return slices.DeleteFunc(subprocess.ListDescendants(os.Getpid()), func(pid int) bool {
		environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)) // the process may have exited
		return !bytes.Contains(environ, []byte(c.marker))
	})
}

func (c *processConn) exitsWithin(timeout time.Duration) bool {
	select {
	case <-c.exited:
	case <-time.After(timeout):
	}
	select {
	case <-c.exited:
		return true
	default:
		return false
	}
}
