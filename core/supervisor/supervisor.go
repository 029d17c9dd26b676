// Package supervisor runs the plugins of config.yaml: it starts, health-checks,
// restarts and replaces their processes, and tracks the calls to them.
//
// It has no lock of its own. Callers hold the host's mutex, [Options.Changed].L,
// except for functions whose comment says that they acquire it.
package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"spindle/core/observe"
	"spindle/core/router"
	"spindle/core/settings"
	"spindle/internal/rundir"
	"spindle/sdk/control"
	"spindle/sdk/protocol"
	"spindle/sdk/wire"
)

// Options are the supervisor's dependencies.
type Options struct {
	// Changed is broadcast when discovery ends, a ping returns or a process exits. Its L is the host's mutex.
	Changed *sync.Cond
	Limits  *settings.Limits // a reload updates the value

	Bundled    map[string]control.Manifest
	Executable string // runs a bundled plugin
	RuntimeDir *rundir.Dir
	Log        hclog.Logger
	Observer   *observe.Observer

	Callbacks Callbacks
}

// Callbacks are calls into the host. They run with its mutex held.
type Callbacks struct {
	// NewEnv returns the fields of the spindle/start params that are the same for every plugin.
	NewEnv func() control.Env

	// ListPauseFrames returns the PAUSE frames that are in effect, for a new process.
	ListPauseFrames func() []*wire.Frame

	// HandleCall serves a plugin's call to the host. It returns false if the method is not one of the host's.
	HandleCall func(caller *Process, frame *wire.Frame) bool

	// OpenServerRequest sends an ASK frame to clients.
	OpenServerRequest func(requester *Process, frame *wire.Frame)

	// Publish delivers a NOTIFY frame to clients and to plugins other than sender.
	Publish func(sender *Plugin, frame *wire.Frame)

	// Exit shuts the host down after a configuration error.
	Exit func(reason error)
}

// Supervisor owns the plugins and the routing table that their manifests produce.
type Supervisor struct {
	options Options
	mu      sync.Locker
	log     hclog.Logger

	plugins    map[string]*Plugin
	routes     *router.Table[Plugin]
	guards     []*Plugin
	lastCallID uint64

	discovering bool // an external plugin has not yet sent its manifest
	draining    bool
	stopping    bool

	launchDeferred func() // launches the processes that startEagerPlugins deferred
}

// New returns a supervisor without plugins.
func New(options Options) *Supervisor {
	return &Supervisor{
		options: options, mu: options.Changed.L, log: options.Log, plugins: map[string]*Plugin{}, routes: &router.Table[Plugin]{},
	}
}

// Routes returns the current routing table.
func (s *Supervisor) Routes() *router.Table[Plugin] { return s.routes }

// Guards returns the guard plugins, sorted by name.
func (s *Supervisor) Guards() []*Plugin { return s.guards }

// IsDraining reports whether [Supervisor.BeginDrain] has been called.
func (s *Supervisor) IsDraining() bool { return s.draining }

// IsStopping reports whether the host is shutting down, and so starts no more processes.
func (s *Supervisor) IsStopping() bool { return s.stopping }

// ListPlugins returns the plugins, sorted by name.
func (s *Supervisor) ListPlugins() []*Plugin {
	return slices.SortedFunc(maps.Values(s.plugins), func(a, b *Plugin) int { return cmp.Compare(a.name, b.name) })
}

func (s *Supervisor) listProcesses() []*Process {
	var processes []*Process
	for _, p := range s.plugins {
		if p.process != nil {
			processes = append(processes, p.process)
		}
	}
	return processes
}

// LoadPlugins registers the plugins of config and starts discovery. It does not wait for any process.
func (s *Supervisor) LoadPlugins(config *settings.Settings) error {
	if err := s.checkBundledNames(config); err != nil {
		return err
	}
	for name, spec := range config.Plugins {
		s.plugins[name] = s.newPlugin(name, spec)
	}
	if err := s.rebuildRoutes(); err != nil {
		return err
	}
	s.discovering = true
	for _, p := range s.ListPlugins() {
		if !p.hasManifest {
			s.startProcess(p, nil)
		}
	}
	s.finishDiscoveryIfComplete()
	return nil
}

func (s *Supervisor) checkBundledNames(config *settings.Settings) error {
	for _, spec := range config.Plugins {
		if _, ok := s.options.Bundled[spec.Bundled]; spec.Bundled != "" && !ok {
			names := strings.Join(slices.Sorted(maps.Keys(s.options.Bundled)), ", ")
			return fmt.Errorf("%s: no bundled plugin is named %q; the names are %s", spec.Location, spec.Bundled, names)
		}
	}
	return nil
}

// WaitForDiscovery blocks, releasing the mutex, until every external plugin has sent its manifest or failed.
func (s *Supervisor) WaitForDiscovery() {
	for s.discovering {
		s.options.Changed.Wait()
	}
}

// finishDiscoveryIfComplete ends discovery once every plugin has sent its manifest or failed.
// The eager plugins start only then, so that every method that they call has its route.
func (s *Supervisor) finishDiscoveryIfComplete() {
	if !s.discovering {
		return
	}
	for _, p := range s.plugins {
		if !p.hasManifest && p.failure == nil {
			return
		}
	}
	s.discovering = false
	s.options.Changed.Broadcast()
	s.startEagerPlugins()
}

// staggerDelay is approximately the time that one plugin needs to start and serve a request.
const staggerDelay = 20 * time.Millisecond

// startEagerPlugins launches one plugin per CPU, in config.yaml order, but reserves one CPU for the host
// to serve initialize. The others launch after staggerDelay, or as soon as one of them is called.
func (s *Supervisor) startEagerPlugins() {
	eager := slices.DeleteFunc(s.ListPlugins(), func(p *Plugin) bool { return !p.spec.IsEager() || p.process != nil || p.failure != nil })
	slices.SortStableFunc(eager, func(a, b *Plugin) int { return a.spec.Line - b.spec.Line })
	launchSignal := make(chan struct{})
	s.launchDeferred = sync.OnceFunc(func() { close(launchSignal) })
	time.AfterFunc(staggerDelay, s.launchDeferred)
	for i, p := range eager {
		if i < max(1, runtime.NumCPU()-1) {
			s.startProcess(p, nil)
		} else {
			s.startProcess(p, launchSignal)
			p.process.isDeferred = true
		}
	}
}

// applyManifest routes the methods in an external plugin's reply to spindle/start.
func (s *Supervisor) applyManifest(p *Plugin, payload protocol.Raw) error {
	var manifest control.Manifest
	if err := protocol.Unmarshal(payload, &manifest); err != nil {
		return fmt.Errorf("the manifest is malformed: %w", err)
	}
	previous := p.manifest
	p.manifest = manifest
	err := s.rebuildRoutes()
	if manifest.Guard != p.spec.Guard {
		err = errors.Join(err, fmt.Errorf("%s: `guard: true` must be set if and only if the plugin is a guard", p.spec.Location))
	}
	if err != nil {
		previous.Guard = manifest.Guard // an undeclared guard must reject requests, not be skipped
		p.manifest = previous
		if s.discovering { // at startup it is fatal, like any other error in config.yaml
			s.options.Callbacks.Exit(err)
			s.stopping = true
		}
		return errors.Join(err, s.rebuildRoutes())
	}
	if !p.hasManifest && !p.spec.IsEager() {
		p.stopWhenIdle = true // a lazy plugin was started only for its manifest
	}
	p.hasManifest = true
	s.finishDiscoveryIfComplete()
	return nil
}
