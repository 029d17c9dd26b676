// Package core is the host. It owns the transports, initialization, the request
// pipeline and the outgoing sender. Packages router, queue, pubsub and supervisor
// hold the rest of its state. It has no knowledge of threads or models.
//
// One mutex guards all of that state, which orders replies and notifications;
// nothing blocks while holding it. An unexported method requires the mutex,
// unless its comment says that it acquires it or does not need it.
package core

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"uuid"

	"github.com/hashicorp/go-hclog"

	"spindle/core/observe"
	"spindle/core/pubsub"
	"spindle/core/queue"
	"spindle/core/settings"
	"spindle/core/supervisor"
	"spindle/core/transport"
	"spindle/internal/leaks"
	"spindle/internal/rundir"
	"spindle/internal/subprocess"
	"spindle/internal/version"
	"spindle/sdk/control"
)

// Options configure [Run].
type Options struct {
	Home     string
	Settings *settings.Settings

	// Reload reads the settings again, on SIGHUP.
	Reload func() (*settings.Settings, error)

	// Bundled has the manifest of each bundled plugin. `spindle plugins serve NAME` runs one.
	Bundled map[string]control.Manifest

	// ConfigFlags are passed to every plugin.
	ConfigFlags []string

	// Inspect is the address of the inspector, or "".
	Inspect string

	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

type host struct {
	// These fields do not change once clients are accepted.
	options    Options
	log        hclog.Logger
	id         string
	runtimeDir *rundir.Dir
	sockets    []string
	openPorts  []uint16
	exitReason chan error        // receives the first reason to exit; nil for a normal exit
	observer   *observe.Observer // nil unless traces, metrics or the inspector are enabled

	mu             sync.Mutex
	pluginsChanged sync.Cond // see [supervisor.Options]
	limits         settings.Limits

	connections      map[uint64]*connection
	lastConnectionID uint64
	originator       string // the name of the first initialized client

	requests map[*request]struct{} // requests that have no reply yet or still hold a queue slot
	queues   queue.Set[*request]
	broker   *pubsub.Broker[*connection]
	plugins  *supervisor.Supervisor
}

// Run serves clients until stdin ends or a signal stops the host.
func Run(options Options) error {
	if len(options.Settings.Listen) == 0 {
		return errors.New("no transport configured; pass --listen, or set listen in config.yaml")
	}
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a write to a closed stdout then fails instead of killing the process

	h := newHost(options)
	if err := subprocess.BecomeSubreaper(); err != nil {
		h.log.Warn("cannot become a subreaper; descendants of a crashed plugin may keep running", "error", err)
	}
	executable, err := subprocess.SelfPath()
	if err != nil {
		return err
	}
	h.runtimeDir, err = rundir.Create()
	if err != nil {
		return err
	}
	defer os.RemoveAll(h.runtimeDir.Path)
	leaks.WriteProfileOnSignal(h.runtimeDir.Path, h.log)

	h.observer, err = h.newObserver()
	if err != nil {
		return err
	}
	defer h.observer.Close()
	h.plugins = h.newSupervisor(executable)
	if options.Inspect != "" {
		inspector, err := h.startInspector()
		if err != nil {
			return err
		}
		defer inspector.Close()
	}

	listeners, err := h.bindListeners()
	if err == nil {
		err = h.serveUntilExit(listeners, signals)
	}
	for _, listener := range listeners {
		listener.Close()
	}
	h.shutDown()
	return err
}

func newHost(options Options) *host {
	h := &host{
		options: options, id: uuid.New().String(), exitReason: make(chan error, 1), limits: options.Settings.Limits,
		connections: map[uint64]*connection{}, requests: map[*request]struct{}{},
		log: hclog.New(&hclog.LoggerOptions{
			Name: "spindle", Output: options.Stderr,
			Level: options.Settings.Log.HclogLevel(), JSONFormat: options.Settings.Log.Format == "json",
		}),
	}
	h.pluginsChanged.L = &h.mu
	h.broker = h.newBroker()
	return h
}

// newSupervisor creates the plugin supervisor with the host's callbacks. It does not need the mutex.
func (h *host) newSupervisor(executable string) *supervisor.Supervisor {
	return supervisor.New(supervisor.Options{
		Changed: &h.pluginsChanged, Limits: &h.limits, Bundled: h.options.Bundled, Executable: executable,
		RuntimeDir: h.runtimeDir, Log: h.log, Observer: h.observer,
		Callbacks: supervisor.Callbacks{
			NewEnv: h.newPluginEnv, ListPauseFrames: h.listPauseFrames, HandleCall: h.handleControlCall,
			OpenServerRequest: h.openServerRequest, Publish: h.publishNotification, Exit: h.requestExit,
		},
	})
}

func (h *host) newPluginEnv() control.Env {
	env := control.Env{
		HostVersion: version.Number, HostID: h.id, HostPID: os.Getpid(), Home: h.options.Home, RuntimeDir: h.runtimeDir.Path,
		Sockets: h.sockets, OpenPorts: h.openPorts, SecretFiles: h.options.Settings.SecretFiles(),
		ConfigFlags: h.options.ConfigFlags, Spans: h.observer.IsRecordingSpans(),
	}
	for _, c := range h.listClients() {
		env.Clients = append(env.Clients, c.session.client)
	}
	return env
}

// bindListeners binds each socket address in the settings. It runs before any plugin starts, so it does not need the mutex.
// It returns the bound listeners even on an error.
func (h *host) bindListeners() ([]*transport.Listener, error) {
	var listeners []*transport.Listener
	for _, address := range h.options.Settings.Listen {
		if address == settings.StdioAddress {
			continue
		}
		listener, err := transport.Listen(address, transport.Options{
			Home: h.options.Home, RuntimeDir: h.runtimeDir.Path, Auth: h.options.Settings.Auth,
			MessageLimit: h.limits.MessageBytes, StallTimeout: h.limits.StallTimeout,
			Metrics: h.newMetricsHandler(), ErrorLog: h.newHTTPLogger(),
		})
		if err != nil {
			return listeners, err
		}
		listeners = append(listeners, listener)
		if listener.Socket != "" {
			h.sockets = append(h.sockets, listener.Socket)
		} else if listener.OpenPort != 0 {
			h.openPorts = append(h.openPorts, listener.OpenPort)
			if err := h.runtimeDir.PublishPort(listener.OpenPort); err != nil {
				return listeners, err
			}
		}
	}
	return listeners, nil
}

// newHTTPLogger returns a logger that reports an HTTP server's errors as warnings. It does not need the mutex.
func (h *host) newHTTPLogger() *log.Logger {
	return h.log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn})
}

// serveUntilExit loads the plugins, accepts clients and handles signals. It acquires the mutex.
func (h *host) serveUntilExit(listeners []*transport.Listener, signals <-chan os.Signal) error {
	config := h.options.Settings
	h.mu.Lock()
	err := h.plugins.LoadPlugins(config)
	h.mu.Unlock()
	if err != nil {
		return err
	}
	if slices.Contains(config.Listen, settings.StdioAddress) {
		go h.serveConnection(transport.NewStdio(h.options.Stdin, h.options.Stdout, config.Limits.MessageBytes), true)
	}
	for _, listener := range listeners {
		listener.Serve(func(conn transport.Conn) { h.serveConnection(conn, false) })
		fmt.Fprintf(h.options.Stderr, "spindle app-server listening on: %s\n", listener.Address)
	}
	for canDrain := listeners != nil; ; {
		select {
		case err := <-h.exitReason:
			return err
		case received := <-signals:
			switch {
			case received == syscall.SIGHUP:
				h.reloadSettings()
			case canDrain:
				canDrain = false // a second signal exits immediately
				go h.drainAndExit()
			default:
				return nil
			}
		}
	}
}

// reloadSettings applies all of the current config.yaml, or none of it if it has an error. It acquires the mutex.
func (h *host) reloadSettings() {
	config, err := h.options.Reload()
	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil {
		err = h.plugins.CheckReload(config)
	}
	if err != nil {
		h.log.Error("config.yaml was not reloaded", "error", err)
		return
	}
	h.limits = config.Limits
	h.log.SetLevel(config.Log.HclogLevel())
	h.plugins.Reload(config)
	h.log.Info("reloaded config.yaml")
}

// requestExit makes serveUntilExit return reason. It does not need the mutex.
func (h *host) requestExit(reason error) {
	select {
	case h.exitReason <- reason:
	default:
	}
}
