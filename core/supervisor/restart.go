package supervisor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"spindle/core/launch"
	"spindle/core/router"
	"spindle/sdk/control"
	"spindle/sdk/protocol"
	"spindle/sdk/wire"
)

const (
	// A plugin is in a crash loop after crashLoopThreshold consecutive exits, each within minUptime of its launch.
	minUptime          = 2 * time.Second
	crashLoopThreshold = 8

	baseBackoff = 10 * time.Millisecond
	maxBackoff  = 30 * time.Second
)

// handleExit fails proc's pending calls, and restarts the plugin if the exit was unexpected.
func (s *Supervisor) handleExit(proc *Process, cause error) {
	p := proc.plugin
	proc.link.Close()
	crashed := p.process == proc && !s.stopping
	if p.process == proc {
		p.process = nil
	}
	callErr := protocol.Internal(protocol.KindPluginDied, "plugin %s died before it replied: %v", p.name, cause).With("plugin", p.name)
	if s.stopping {
		callErr = router.NewDrainingError()
	}
	if crashed {
		s.restartPlugin(proc, cause)
		if !proc.ready && p.failure != nil {
			callErr = p.newUnavailableError()
		}
	}
	for id := range proc.outbound {
		proc.cancelOutbound(id)
	}
	if crashed && proc.ready {
		s.publishExit(p)
	}
	for _, id := range slices.Sorted(maps.Keys(proc.calls)) {
		if call := proc.calls[id]; call.undelivered != nil && crashed && s.plugins[p.name] == p {
			s.deliverCall(p, call.undelivered, call)
		} else {
			call.fail(callErr)
		}
	}
	s.finishDiscoveryIfComplete()
	s.options.Changed.Broadcast()
}

func (s *Supervisor) publishExit(p *Plugin) {
	event := control.PluginExit{Name: p.name}
	for _, method := range p.manifest.Methods {
		event.Methods = append(event.Methods, method.Name)
	}
	s.options.Callbacks.Publish(p, &wire.Frame{Method: control.PluginDied.Name, Payload: protocol.MustMarshal(event), Internal: true})
}

// restartPlugin starts a new process after an exponential backoff. Calls are queued during
// the backoff, but rejected if the plugin failed to start or is in a crash loop.
func (s *Supervisor) restartPlugin(crashed *Process, cause error) {
	p := crashed.plugin
	if p.removed || p.nextSpec != nil {
		s.replaceProcess(p, nil)
		return
	}
	p.restartCount++
	p.crashCount++
	if crashed.ready && time.Since(crashed.launchedAt) > minUptime {
		p.crashCount = 1
	}
	delay := min(baseBackoff<<min(p.crashCount-1, 16)-baseBackoff, maxBackoff)
	switch {
	case !crashed.ready && !launch.WasKilled(cause):
		p.failure = cause
		delay = max(delay, time.Second)
	case p.crashCount >= crashLoopThreshold:
		p.failure = fmt.Errorf("crash loop after %d consecutive exits; last error: %w", p.crashCount, cause)
	}
	s.log.Error("plugin is down", "plugin", p.name, "cause", cmp.Or(p.failure, cause), "restart_in", delay)

	if p.failure == nil {
		launchSignal := make(chan struct{})
		time.AfterFunc(delay, func() { close(launchSignal) })
		s.startProcess(p, launchSignal)
		return
	}
	time.AfterFunc(delay, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.plugins[p.name] == p && p.process == nil && p.failure != nil && !s.stopping {
			s.startProcess(p, nil)
		}
	})
}
