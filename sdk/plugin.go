// Package sdk is the library for writing Spindle plugins.
//
// Create a [Plugin] with [NewPlugin], register handlers, and pass it to [Serve]. Do no I/O before Serve; use
// [Plugin.OnStart] instead. Handlers run concurrently, except for requests that their method's scope serializes.
package sdk

import (
	"context"
	"encoding/json/v2"
	"os"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"spindle/sdk/control"
	"spindle/sdk/protocol"
	"spindle/sdk/wire/link"
)

type (
	// Env is the information that the host passes to a plugin when it starts.
	Env = control.Env
	// Manifest lists the methods, tools and watched notifications of a plugin.
	Manifest = control.Manifest
	// Client is the identity and capabilities that a connection sent in initialize.
	Client = control.Client
)

// Plugin is a set of handlers and, after [Serve], the connection to the host.
type Plugin struct {
	name     string
	manifest Manifest
	handlers map[string]handler
	watchers map[string][]watcher
	onStart  []func(context.Context) error
	onStop   []func(context.Context)
	onExit   []func()

	log          hclog.Logger
	env          Env
	ctx          context.Context
	cancel       context.CancelFunc
	started      chan struct{}
	link         *link.Link
	workers      chan func()
	events       *frameQueue
	backpressure backpressure

	connections connectionContexts

	busyCount, pinCount atomic.Int64

	// ownsRuntimeDirCleanup is set while the host is the parent process and has not requested a stop. If the plugin
	// exits in that state, the host may have been killed.
	ownsRuntimeDirCleanup atomic.Bool

	mu       sync.Mutex
	incoming map[uint64]*Call
	outgoing map[uint64]*frameQueue
	lastID   uint64
}

// NewPlugin returns a plugin with no handlers.
func NewPlugin(name string) *Plugin {
	p := &Plugin{
		name:     name,
		handlers: map[string]handler{},
		watchers: map[string][]watcher{},
		log:      hclog.NewNullLogger(),
		started:  make(chan struct{}),
		link:     link.New(),
		workers:  make(chan func()),
		events:   newFrameQueue(),
		incoming: map[uint64]*Call{},
		outgoing: map[uint64]*frameQueue{},
	}
	p.connections.byID = map[uint64]connectionContext{}
	p.manifest.Watches = []string{ConnectionClosed.Name} // for ConnectionContext
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

// Name returns the name given to [NewPlugin].
func (p *Plugin) Name() string { return p.name }

// Manifest returns the methods, tools and watched notifications registered so far.
func (p *Plugin) Manifest() Manifest { return p.manifest }

// OnStart registers a function that runs before any handler. If it returns an error, the process exits and the host
// reports the error. A call that it makes must not result in a call to this plugin.
func (p *Plugin) OnStart(start func(context.Context) error) { p.onStart = append(p.onStart, start) }

// OnStop registers a function that runs on a graceful stop. It has about two seconds, during which other plugins still
// serve calls.
func (p *Plugin) OnStop(stop func(context.Context)) { p.onStop = append(p.onStop, stop) }

// OnExit registers a function that runs when the connection to the host has ended for any reason, just before the
// plugin kills its descendants and exits. It has one second.
func (p *Plugin) OnExit(exit func()) { p.onExit = append(p.onExit, exit) }

// Env returns the information from the host. It is valid in OnStart and later.
func (p *Plugin) Env() *Env { return &p.env }

// Settings decodes the plugin's settings in config.yaml. An unknown key is an error.
func (p *Plugin) Settings(into any) error {
	if protocol.IsNull(p.env.Settings) {
		return nil
	}
	if err := json.Unmarshal(p.env.Settings, into, json.RejectUnknownMembers(true)); err != nil {
		return protocol.Internal("invalidSettings", "config.yaml: plugins.%s.settings: %v", p.env.Name, err)
	}
	return nil
}

// Log returns a logger that writes to the host's log.
func (p *Plugin) Log() hclog.Logger { return p.log }

// Context returns a context that is cancelled when the plugin exits. Use it for work that outlives a request.
func (p *Plugin) Context() context.Context { return p.ctx }

// Busy marks the plugin as doing work outside any request, such as a running turn, until done is called. The host
// checks a busy plugin for hangs, and waits for it before a reload or a draining shutdown.
func (p *Plugin) Busy() (done func()) { return incrementUntilDone(&p.busyCount) }

// Pin delays a reload of this plugin, but not a shutdown, until done is called. Use it for state that a new process
// cannot restore, such as a running child process.
func (p *Plugin) Pin() (done func()) { return incrementUntilDone(&p.pinCount) }

func incrementUntilDone(counter *atomic.Int64) func() {
	counter.Add(1)
	return sync.OnceFunc(func() { counter.Add(-1) })
}

// Keep stores a value in the host's memory; the plugin's next process finds it in [Env].Kept. A nil value removes the
// key. The update takes effect before any later message of this plugin. [HostState] is a typed interface to the same
// values.
func (p *Plugin) Keep(key string, value any) { p.NotifyAndKeep(nil, key, value) }

// Sync returns once the host has processed every message that this plugin has sent.
func (p *Plugin) Sync(ctx context.Context) error {
	_, err := p.Subscribers(ctx, "") // any method that the host serves itself is a barrier
	return err
}

// SetGauge reports a value in server/diagnostics until this process exits.
func (p *Plugin) SetGauge(name string, value int) {
	p.sendOneWay(control.SetGauge, control.Gauge{Name: name, Value: int64(value)})
}

// encode logs a failure instead of returning it, because the sender of a one-way message cannot handle it.
func (p *Plugin) encode(subject string, value any) (protocol.Raw, bool) {
	payload, err := protocol.Marshal(value)
	if err != nil {
		p.log.Error("cannot encode a message", "for", subject, "error", err)
	}
	return payload, err == nil
}

func newLogger() hclog.Logger {
	level := hclog.LevelFromString(os.Getenv(control.LogLevelVariable))
	return hclog.New(&hclog.LoggerOptions{Output: os.Stderr, JSONFormat: true, Level: level})
}
