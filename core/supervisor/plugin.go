package supervisor

import (
	"spindle/core/settings"
	"spindle/sdk/control"
	"spindle/sdk/protocol"
	"spindle/sdk/wire"
)

// Plugin is an entry of config.yaml. Its state persists across restarts of its process.
type Plugin struct {
	name        string
	spec        settings.Plugin
	manifest    control.Manifest
	hasManifest bool // false until an external plugin has replied to spindle/start
	hostState   map[string]protocol.Raw

	// process is nil while the plugin is idle or has failed.
	process *Process

	// failure, if set, rejects calls until the next start attempt.
	failure      error
	restartCount int64
	crashCount   int // consecutive exits within minUptime

	// stopWhenIdle stops the process when it is next idle. The plugin is then
	// unloaded if removed is set, or else reconfigured with nextSpec if that is set.
	stopWhenIdle bool
	removed      bool
	nextSpec     *settings.Plugin
}

// Stats are the counters of a plugin's process; zero if it has none.
type Stats struct {
	InboundCalls  int
	OutboundCalls int // to other plugins and to clients
	IsWorking     bool
	Gauges        map[string]int64 // do not modify or retain
}

func (s *Supervisor) newPlugin(name string, spec settings.Plugin) *Plugin {
	p := &Plugin{name: name, hostState: map[string]protocol.Raw{}}
	s.applySpec(p, spec)
	return p
}

// applySpec sets p's configuration. It retains an external plugin's previous manifest until its new process sends one.
func (s *Supervisor) applySpec(p *Plugin, spec settings.Plugin) {
	p.spec = spec
	p.hasManifest = spec.Bundled != ""
	if p.hasManifest {
		p.manifest = s.options.Bundled[spec.Bundled]
	}
}

// Name returns the plugin's key in config.yaml.
func (p *Plugin) Name() string { return p.name }

// isGuard is true for a declared guard even before it starts, so that a guard that cannot start fails closed.
func (p *Plugin) isGuard() bool { return p.spec.Guard || p.manifest.Guard || p.IsPendingGuard() }

// IsPendingGuard reports whether a reload has made the plugin a guard while its old, non-guard process still runs.
func (p *Plugin) IsPendingGuard() bool {
	return !p.spec.Guard && !p.removed && p.nextSpec != nil && p.nextSpec.Guard
}

func (p *Plugin) newUnavailableError() *protocol.Error {
	return protocol.Internal(protocol.KindPluginUnavailable, "plugin %s is unavailable: %v", p.name, p.failure).With("plugin", p.name)
}

// SaveHostState sets one entry of the state that the plugin's next process receives. A null value deletes the entry.
func (p *Plugin) SaveHostState(entry control.Kept) {
	if protocol.IsNull(entry.Value) {
		delete(p.hostState, entry.Key)
	} else {
		p.hostState[entry.Key] = entry.Value
	}
}

// SendNotification forwards a NOTIFY frame to the plugin's process, if it has one.
func (p *Plugin) SendNotification(frame *wire.Frame) {
	if p.process == nil {
		return
	}
	p.process.link.Send(&wire.Frame{
		Kind: wire.Kind_KIND_NOTIFY, Method: frame.Method, Payload: frame.Payload, Topic: frame.Topic, Internal: frame.Internal,
	})
	p.process.recordActivity()
}

// Stats returns the counters of the plugin's process.
func (p *Plugin) Stats() Stats {
	proc := p.process
	if proc == nil {
		return Stats{}
	}
	return Stats{InboundCalls: len(proc.calls), OutboundCalls: len(proc.outbound), IsWorking: proc.isWorking(), Gauges: proc.gauges}
}

// Describe returns the plugin's entry in spindle/describe, without its memory usage.
func (p *Plugin) Describe() protocol.SpindlePlugin {
	description := protocol.SpindlePlugin{
		Name: p.name, Bundled: p.spec.Bundled != "", Guard: p.isGuard(), Restarts: p.restartCount,
		State: protocol.SpindlePluginStateIdle,
	}
	switch {
	case p.process != nil && p.process.ready:
		description.State = protocol.SpindlePluginStateRunning
		description.Pid = new(int64(p.process.child.PID()))
	case p.failure != nil:
		description.State = protocol.SpindlePluginStateFailed
		description.Error = new(p.failure.Error())
	case p.process != nil && p.restartCount > 0:
		description.State = protocol.SpindlePluginStateRestarting
	case p.process != nil:
		description.State = protocol.SpindlePluginStateStarting
	}
	for _, tool := range p.manifest.Tools {
		description.Tools = append(description.Tools, tool.Name)
	}
	return description
}
