// Package sdktest runs the real spindle binary, with any plugins, in a test.
// Its helpers fail the test rather than return errors, so call them from the
// test's own goroutine; other goroutines use [Conn.Client].
package sdktest

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"spindle"
	"spindle/internal/assert"
	"spindle/internal/subprocess"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest/scripted"
)

// Timeout bounds every wait. It is long because it only matters when a test fails.
const Timeout = assert.Timeout

// orphanTimeout exceeds the time that a plugin takes to exit. Its expiry is not a failure,
// because a test that also kills the plugins leaves their children running.
const orphanTimeout = 10 * time.Second

// Options describe a server. The zero value is the default host on a new home.
type Options struct {
	// Home is $CODEX_HOME, and Work the working directory. The default for each is a new temporary directory.
	Home, Work string

	// Model, if set, is the provider in config.toml. Config is the rest of that
	// file, which is not written if both are unset.
	Model  *scripted.Model
	Config string

	// Plugins adds external plugins to the default ones: name to main package, such as ".".
	Plugins map[string]string

	// HostConfig is the content of config.yaml, replacing the default.
	HostConfig string

	// Args follow `app-server`. Env is appended to the test's environment, in which HOME is a new directory.
	Args, Env []string

	// Binary is the path of another server to run instead of Spindle.
	Binary string

	// Capabilities default to the experimental API.
	Capabilities   *protocol.InitializeCapabilities
	SkipInitialize bool

	// For [Listen] only: the address, by default a free port, and whether to omit the first connection.
	Listen       string
	NoConnection bool
}

// Server is a running host. It is stopped when the test ends.
type Server struct {
	// Conn is the connection on stdio, or the first one to a listener.
	*Conn
	Home, Work string

	// Model is [Options].Model, or the model that [StartWithModel] started.
	Model *scripted.Model

	t       testing.TB
	options Options
	cmd     *exec.Cmd
	stderr  string
	exited  chan struct{}
	address string

	mu         sync.Mutex
	orphanPIDs []int // the host's descendants when it was sent SIGKILL
}

// NewModel starts a scripted model that is closed when the test ends.
func NewModel(t testing.TB) *scripted.Model {
	model := scripted.Start()
	t.Cleanup(model.Close)
	return model
}

// Start runs a server on stdio and initializes the connection.
func Start(t testing.TB, options Options) *Server {
	t.Helper()
	s := newServer(t, options)
	transport, err := client.Spawn(s.cmd)
	Must(t, err)
	s.watchExitAndRegisterCleanup()
	s.Conn = newConn(t, transport, s.options)
	return s
}

// StartWithModel is [Start] with a new scripted model as the provider; see [Server].Model.
func StartWithModel(t testing.TB, options Options) *Server {
	t.Helper()
	options.Model = NewModel(t)
	return Start(t, options)
}

// Listen runs a server on a loopback WebSocket, for tests with several clients.
func Listen(t testing.TB, options Options) *Server {
	t.Helper()
	s := newServer(t, options)
	s.cmd.Args = append(s.cmd.Args, "--listen", cmp.Or(options.Listen, "ws://127.0.0.1:0"))
	Must(t, s.cmd.Start())
	s.watchExitAndRegisterCleanup()
	WaitUntil(t, "the listener's banner", func() bool {
		_, rest, _ := strings.Cut(s.Stderr(), "listening on: ")
		var isComplete bool
		s.address, _, isComplete = strings.Cut(rest, "\n")
		return isComplete
	})
	if !options.NoConnection {
		s.Conn = s.Connect(s.options)
	}
	return s
}

// Address returns the address of a server from [Listen].
func (s *Server) Address() string { return s.address }

// Connect opens one more connection to a server from [Listen]. Of the options,
// only Capabilities and SkipInitialize apply.
func (s *Server) Connect(options Options) *Conn {
	s.t.Helper()
	return Dial(s.t, s.address, options)
}

func newServer(t testing.TB, options Options) *Server {
	t.Helper()
	if options.Home == "" {
		options.Home = t.TempDir()
	}
	if options.Work == "" {
		options.Work = t.TempDir()
	}
	if options.Binary == "" {
		options.Binary = Binary(t)
	}
	writeConfigFiles(t, options)
	userHome := t.TempDir()
	stderr, err := os.Create(filepath.Join(userHome, "stderr"))
	Must(t, err)
	t.Cleanup(func() { Must(t, stderr.Close()) })

	cmd := exec.Command(options.Binary, append([]string{"app-server"}, options.Args...)...)
	cmd.Dir, cmd.Stderr = options.Work, stderr
	cmd.Env = append(append(cmd.Environ(), "CODEX_HOME="+options.Home, "HOME="+userHome, "SPINDLE_CONFIG="), options.Env...)
	return &Server{
		Home: options.Home, Work: options.Work, Model: options.Model,
		t: t, options: options, cmd: cmd, stderr: stderr.Name(), exited: make(chan struct{}),
	}
}

// WithSystemDir returns the default config.yaml, with dir replacing /etc/codex.
func WithSystemDir(dir string) string {
	const entry = "{bundled: config,"
	return strings.Replace(spindle.DefaultConfig, entry, fmt.Sprintf("%s settings: {system_dir: %q},", entry, dir), 1)
}

// WriteConfig replaces config.toml with the provider settings of [Server].Model, if there is one, followed by config.
func (s *Server) WriteConfig(config string) {
	s.t.Helper()
	writeUserConfig(s.t, s.Home, s.Model, config)
}

func writeUserConfig(t testing.TB, home string, model *scripted.Model, config string) {
	t.Helper()
	if model != nil {
		config = model.Config() + config
	}
	WriteFile(t, filepath.Join(home, "config.toml"), config)
}

func writeConfigFiles(t testing.TB, options Options) {
	t.Helper()
	if options.Model != nil || options.Config != "" {
		writeUserConfig(t, options.Home, options.Model, options.Config)
	}
	if options.HostConfig == "" && options.Plugins == nil {
		return
	}
	var hostConfig strings.Builder
	hostConfig.WriteString(cmp.Or(options.HostConfig, spindle.DefaultConfig))
	for name, pattern := range options.Plugins {
		fmt.Fprintf(&hostConfig, "  %s:\n    command: [%q]\n", name, Build(t, pattern))
	}
	WriteFile(t, filepath.Join(options.Home, "spindle", "config.yaml"), hostConfig.String())
}

func (s *Server) watchExitAndRegisterCleanup() {
	go func() {
		_ = s.cmd.Wait() // ExitCode reports the exit status
		close(s.exited)
	}()
	s.t.Cleanup(func() {
		s.Stop()
		s.waitForOrphans()
		if stderr := s.Stderr(); strings.Contains(stderr, "DATA RACE") {
			s.t.Errorf("a data race in the server:\n%s", stderr)
		} else if s.t.Failed() {
			s.t.Logf("the server's stderr:\n%s", stderr)
		}
	})
}

// waitForOrphans waits for the plugins of a killed host to exit. Until then they can write to the
// test's temporary directories, which would make the removal of those directories fail.
func (s *Server) waitForOrphans() {
	s.mu.Lock()
	defer s.mu.Unlock()
	deadline := time.Now().Add(orphanTimeout)
	for slices.ContainsFunc(s.orphanPIDs, isRunning) && time.Now().Before(deadline) {
		time.Sleep(5 * time.Millisecond)
	}
}

// isRunning is false for a zombie, which has no resident memory.
func isRunning(pid int) bool { return subprocess.ResidentBytes(pid) > 0 }

// Stderr returns what the server has logged.
func (s *Server) Stderr() string {
	text, _ := os.ReadFile(s.stderr)
	return string(text)
}

// PID returns the host's process id.
func (s *Server) PID() int { return s.cmd.Process.Pid }

// Signal sends a signal to the host.
func (s *Server) Signal(signal syscall.Signal) {
	if signal == syscall.SIGKILL {
		s.mu.Lock()
		s.orphanPIDs = append(s.orphanPIDs, subprocess.ListDescendants(s.PID())...)
		s.mu.Unlock()
	}
	if err := s.cmd.Process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		Must(s.t, err)
	}
}

// ExitCode waits for the host to exit and returns its exit code.
func (s *Server) ExitCode() int {
	s.t.Helper()
	select {
	case <-s.exited:
	case <-time.After(Timeout):
		s.Signal(syscall.SIGKILL)
		<-s.exited
		s.t.Errorf("the server did not exit within %v", Timeout)
	}
	return s.cmd.ProcessState.ExitCode()
}

// Stop shuts the server down gracefully, without draining, and waits for it to exit.
func (s *Server) Stop() {
	s.t.Helper()
	s.Signal(syscall.SIGTERM)
	if s.address != "" {
		s.Signal(syscall.SIGINT)
	}
	s.ExitCode()
}

// Kill sends SIGKILL to the host and waits for it to exit.
func (s *Server) Kill() {
	s.Signal(syscall.SIGKILL)
	<-s.exited
}

// Restart stops the server and starts another on stdio, with the same home directory and its current content.
func (s *Server) Restart() *Server {
	s.t.Helper()
	s.Stop()
	options := s.options
	options.Model, options.Config = nil, ""
	restarted := Start(s.t, options)
	restarted.Model = s.Model
	return restarted
}

// PluginPID waits until a plugin runs, and returns its process id.
func (s *Server) PluginPID(name string) (pid int) {
	s.t.Helper()
	WaitUntil(s.t, "plugin "+name+" to run", func() bool {
		pid = int(protocol.Deref(s.describePlugin(name).Pid))
		return pid != 0
	})
	return pid
}

// KillPlugin sends SIGKILL to a running plugin. It returns once the host has detected the exit.
func (s *Server) KillPlugin(name string) {
	s.t.Helper()
	pid := s.PluginPID(name)
	Must(s.t, syscall.Kill(pid, syscall.SIGKILL))
	WaitUntil(s.t, "the host to detect the plugin's exit", func() bool { return protocol.Deref(s.describePlugin(name).Pid) != int64(pid) })
}

func (s *Server) describePlugin(name string) protocol.SpindlePlugin {
	s.t.Helper()
	for _, plugin := range Call(s, protocol.SpindleDescribe, protocol.Empty{}).Plugins {
		if plugin.Name == name {
			return plugin
		}
	}
	return protocol.SpindlePlugin{}
}
