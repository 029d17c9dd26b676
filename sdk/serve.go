package sdk

import (
	"errors"
	"os"
	"os/signal"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"golang.org/x/sys/unix"

	"spindle/internal/panics"
	"spindle/internal/subprocess"
	"spindle/sdk/control"
	"spindle/sdk/wire"
	"spindle/sdk/wire/link"
)

const (
	connectTimeout = 30 * time.Second
	exitTimeout    = time.Second
)

// Serve runs the plugin until the connection to the host ends. It then kills the plugin's descendants and exits the
// process. Do not write to stdout before Serve: the host reads the handshake from it.
func Serve(p *Plugin) {
	p.log = newLogger()
	hclog.SetDefault(p.log) // for package panics
	if err := subprocess.BecomeSubreaper(); err != nil {
		p.log.Warn("processes that this plugin starts may outlive it", "error", err)
	}
	server := &server{plugin: p, exit: sync.OnceFunc(p.exit)}
	go server.exitUnlessConnected()

	// SIGHUP is handled because the kernel sends it to a suspended plugin whose host exits.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGHUP)
	// Without a SIGPIPE handler, logging after the host has exited would kill the plugin before its cleanup.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		<-signals
		server.exit()
	}()

	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig:  link.Handshake,
		VersionedPlugins: link.Plugins(server),
		GRPCServer:       link.NewServer,
		Logger:           p.log,
	})
	server.exit()
}

type server struct {
	wire.UnimplementedPluginServer
	plugin      *Plugin
	exit        func()
	isConnected atomic.Bool
}

// exitUnlessConnected detects a host that exits before it opens the stream: stdout then has no reader. It also exits if
// the host does not connect within connectTimeout.
func (s *server) exitUnlessConnected() {
	deadline := time.Now().Add(connectTimeout)
	for {
		time.Sleep(100 * time.Millisecond)
		if s.isConnected.Load() {
			return
		}
		stdout := []unix.PollFd{{Fd: int32(unix.Stdout), Events: unix.POLLOUT}}
		_, _ = unix.Poll(stdout, 0) // the next iteration retries
		if stdout[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0 || time.Now().After(deadline) {
			s.exit()
		}
	}
}

func (s *server) Link(stream wire.Plugin_LinkServer) error {
	wasConnected := s.isConnected.Swap(true)
	if wasConnected {
		return errors.New("this plugin is already connected to a host")
	}
	if err := unsetHandshakeVariables(); err != nil {
		return err
	}
	err := s.plugin.link.Run(stream, s.plugin.receive)
	s.exit()
	return err
}

// unsetHandshakeVariables prevents the plugin's child processes from inheriting go-plugin's variables.
func unsetHandshakeVariables() error {
	var errs []error
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		switch name {
		case wire.CookieKey, control.LogLevelVariable, plugin.EnvUnixSocketDir,
			"PLUGIN_MIN_PORT", "PLUGIN_MAX_PORT", "PLUGIN_PROTOCOL_VERSIONS":
			errs = append(errs, os.Unsetenv(name))
		}
	}
	return errors.Join(errs...)
}

func (p *Plugin) exit() {
	p.cancel()
	p.mu.Lock()
	for _, call := range p.incoming {
		call.cancel()
	}
	p.mu.Unlock()

	select {
	case <-p.started:
		done := make(chan struct{})
		go func() {
			defer close(done)
			for _, exit := range p.onExit {
				panics.Log(exit)
			}
		}()
		select {
		case <-done:
		case <-time.After(exitTimeout):
		}
	default:
	}
	subprocess.KillAll()
	p.removeAbandonedRuntimeDir()
	os.Exit(0)
}

// removeAbandonedRuntimeDir removes the runtime directory of a host that was killed. It polls, because the host's
// streams close shortly before its children are reparented.
func (p *Plugin) removeAbandonedRuntimeDir() {
	if !p.ownsRuntimeDirCleanup.Load() {
		return
	}
	for range 20 {
		if os.Getppid() != p.env.HostPID {
			_ = os.RemoveAll(p.env.RuntimeDir) // races with the other plugins, which do the same
			return
		}
		time.Sleep(5 * time.Millisecond)
	}
}
