//go:build linux

package faults

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"

	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
)

// serverOptions configures how a server is started.
type serverOptions struct {
	listen bool // use a WebSocket instead of stdio
	env    []string
}

// server is one process of the binary under test.
type server struct {
	*conn // the stdio connection, or the first WebSocket connection
	serverOptions

	fixture *faultFixture
	dir     string
	cmd     *exec.Cmd
	exited  chan struct{}
	address string
	ended   bool // the case has stopped or killed it

	// Set by warmUp.
	baseline   *usage
	runtimeDir string

	mu    sync.Mutex
	conns []*conn
}

// startServer returns a server that is initialized and warmed up.
func (f *faultFixture) startServer(options serverOptions) *server {
	f.t.Helper()
	s := f.launchServer(options)
	s.initializeConnection()
	s.warmUp()
	return s
}

// launchServer starts the process without waiting for it to be ready.
func (f *faultFixture) launchServer(options serverOptions) *server {
	f.t.Helper()
	s := &server{
		serverOptions: options,
		fixture:       f,
		dir:           filepath.Join(f.root, fmt.Sprint("server", len(f.servers))),
		exited:        make(chan struct{}),
	}
	assert.NoError(f.t, os.MkdirAll(filepath.Join(s.dir, "user"), 0o755))
	stderr, err := os.Create(filepath.Join(s.dir, "stderr"))
	assert.NoError(f.t, err)
	defer stderr.Close()
	output, outputEnd, err := os.Pipe()
	assert.NoError(f.t, err)
	defer outputEnd.Close()

	s.cmd = exec.Command(f.binary, "app-server")
	s.cmd.Dir, s.cmd.Stdout, s.cmd.Stderr, s.cmd.SysProcAttr = f.work, outputEnd, stderr, &syscall.SysProcAttr{Setsid: true}
	s.cmd.Env = append(
		[]string{"PATH=" + os.Getenv("PATH"), "SHELL=/bin/sh", "CODEX_HOME=" + f.home, "HOME=" + s.dir + "/user"},
		options.env...)
	if options.listen {
		s.cmd.Args = append(s.cmd.Args, "--listen", "ws://127.0.0.1:0")
	}
	input, err := s.cmd.StdinPipe()
	assert.NoError(f.t, err)
	assert.NoError(f.t, s.cmd.Start())
	go func() {
		_ = s.cmd.Wait() // the exit status is read from ProcessState
		close(s.exited)
	}()
	f.servers = append(f.servers, s)
	// A listener's stdout is validated too; no response is expected on it.
	s.conn = s.addConnection(&stdioTransport{input: input, output: output, lines: bufio.NewReaderSize(output, 256<<10)})
	return s
}

var listenAddress = regexp.MustCompile(`(ws://127\.0\.0\.1:[1-9][0-9]*)[^0-9]`)

func (s *server) initializeConnection() {
	s.fixture.t.Helper()
	if !s.listen {
		assert.NoError(s.fixture.t, s.initialize())
		return
	}
	s.fixture.waitUntil("the listener's address", func() bool { return listenAddress.MatchString(s.readStderr()) })
	s.address = listenAddress.FindStringSubmatch(s.readStderr())[1]
	s.conn = s.connect()
}

func (s *server) connect() *conn {
	s.fixture.t.Helper()
	c, err := s.dial()
	assert.NoError(s.fixture.t, err)
	return c
}

func (s *server) dial() (*conn, error) {
	transport, err := client.Dial(s.fixture.t.Context(), s.address, "")
	if err != nil {
		return nil, fmt.Errorf("%w: %w", client.ErrClosed, err)
	}
	c := s.addConnection(transport)
	return c, c.initialize()
}

func (s *server) addConnection(transport client.Transport) *conn {
	c := newConn(s.fixture, transport)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns = append(slices.DeleteFunc(s.conns, func(c *conn) bool { return c.isDisconnected.Load() }), c)
	return c
}

func (s *server) listConnections() []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.conns)
}

func (s *server) readStderr() string {
	log, _ := os.ReadFile(filepath.Join(s.dir, "stderr"))
	return string(log)
}

func (s *server) hasExited() bool { return isClosed(s.exited) }

func (s *server) listProcesses() []process { return listProcesses(s.dir) }

// stop shuts the server down gracefully.
func (s *server) stop() {
	s.fixture.t.Helper()
	s.ended = true
	if s.listen {
		assert.NoError(s.fixture.t, s.cmd.Process.Signal(syscall.SIGTERM))
	} else {
		assert.NoError(s.fixture.t, s.client.Close())
	}
	s.fixture.waitUntil("the server to exit", s.hasExited)
	if !s.cmd.ProcessState.Success() {
		s.fixture.t.Errorf("the server ended with %v", s.cmd.ProcessState)
	}
}

// kill sends SIGKILL to the host process only.
func (s *server) kill() {
	s.fixture.t.Helper()
	s.ended = true
	assert.NoError(s.fixture.t, s.cmd.Process.Kill())
	<-s.exited
}

// getPluginPIDs maps a plugin that is not running to 0. ok is false for a server without plugins.
func (s *server) getPluginPIDs() (pids map[string]int, ok bool) {
	s.fixture.t.Helper()
	described, err := callTyped(s.conn, protocol.SpindleDescribe, protocol.Empty{})
	if isErrorResponse(err) {
		return nil, false
	}
	assert.NoError(s.fixture.t, err)
	pids = map[string]int{}
	for _, plugin := range described.Plugins {
		pids[plugin.Name] = int(protocol.Deref(plugin.Pid))
	}
	return pids, true
}

// findRuntimeDir returns the parent of go-plugin's socket directories, or "".
func findRuntimeDir(all []process) string {
	for _, p := range all {
		for _, variable := range p.environment {
			if dir, found := strings.CutPrefix(variable, "PLUGIN_UNIX_SOCKET_DIR="); found {
				return filepath.Dir(dir)
			}
		}
	}
	return ""
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}
