package supervisor

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"spindle/core/launch"
	"spindle/sdk/control"
	"spindle/sdk/protocol"
	"spindle/sdk/wire"
	"spindle/sdk/wire/link"
)

// Process is one run of a plugin. Frames can be queued on its link before it is launched.
type Process struct {
	plugin   *Plugin
	external bool
	link     *link.Link
	calls    map[uint64]*Call    // pending calls to this process, by the id that the host assigned
	outbound map[uint64]outbound // pending calls and server requests from this process, by the id that it assigned
	gauges   map[string]int64
	health   health

	child        *launch.Process // nil until launched
	launchedAt   time.Time
	isDeferred   bool // the launch waits for Supervisor.launchDeferred
	ready        bool // it has replied to spindle/start
	streamClosed bool // the host has closed the stream to make it exit

	// kill cancels ctx, which kills the OS process. exited is closed after the exit has been handled.
	ctx    context.Context
	kill   context.CancelCauseFunc
	exited chan struct{}
}

// Plugin returns the plugin that the process runs.
func (p *Process) Plugin() *Plugin { return p.plugin }

// SetGauge records a value for server/diagnostics and the metrics.
func (p *Process) SetGauge(gauge control.Gauge) { p.gauges[gauge.Name] = gauge.Value }

// Broadcast sends frame to every process.
func (s *Supervisor) Broadcast(frame *wire.Frame) {
	for _, proc := range s.listProcesses() {
		proc.link.Send(frame)
	}
}

// startProcess creates p's process. The launch waits until launchSignal is closed, unless that is nil.
func (s *Supervisor) startProcess(p *Plugin, launchSignal <-chan struct{}) {
	proc := &Process{
		plugin: p, external: p.spec.Bundled == "", link: link.New(), exited: make(chan struct{}),
		calls: map[uint64]*Call{}, outbound: map[uint64]outbound{}, gauges: map[string]int64{},
		health: health{rescheduleSignal: make(chan struct{}, 1)},
	}
	proc.ctx, proc.kill = context.WithCancelCause(context.Background())
	p.process = proc

	env := s.options.Callbacks.NewEnv()
	env.Name, env.Settings, env.Kept = p.name, protocol.MustMarshal(p.spec.Settings), p.hostState
	startFrame := &wire.Frame{Method: control.Start.Name, Payload: protocol.MustMarshal(env)}
	s.callProcess(proc, startFrame, &Call{OnReply: func(reply *wire.Frame) { s.handleStartReply(proc, reply) }})
	for _, frame := range s.options.Callbacks.ListPauseFrames() {
		proc.link.Send(frame)
	}
	if s.draining && slices.Contains(p.manifest.Watches, control.Draining.Name) {
		proc.link.Send(&wire.Frame{Kind: wire.Kind_KIND_NOTIFY, Method: control.Draining.Name, Payload: []byte("{}"), Internal: true})
	}
	go s.runProcess(proc, s.newLaunchSpec(p), launchSignal, s.options.Limits.StartTimeout)
}

func (s *Supervisor) newLaunchSpec(p *Plugin) launch.Spec {
	spec := launch.Spec{
		Args: p.spec.Command, SHA256: p.spec.SHA256, RuntimeDir: s.options.RuntimeDir.Path, Log: s.log.Named(p.name),
		Env: slices.Concat(os.Environ(), []string{control.LogLevelVariable + "=" + s.log.GetLevel().String()}, p.spec.Env),
	}
	if p.spec.Bundled != "" {
		spec.Path = s.options.Executable
		spec.Args = []string{"spindle", "plugins", "serve", p.spec.Bundled}
		spec.KillsDescendants = true
	} else {
		spec.Path = p.spec.Command[0]
		spec.Dir = p.spec.Dir // in the host's working directory, `node plugin.js` would run a file of the user's project
	}
	return spec
}

func (s *Supervisor) handleStartReply(proc *Process, reply *wire.Frame) {
	p := proc.plugin
	var err error
	switch {
	case proc.ctx.Err() != nil:
		return
	case reply.Failed:
		err = fmt.Errorf("%s failed: %s", control.Start.Name, protocol.Text(protocol.Member(reply.Payload, "message")))
	case proc.external:
		err = s.applyManifest(p, reply.Payload)
	}
	if err != nil {
		proc.kill(err)
		return
	}
	proc.ready = true
	p.failure = nil
	s.log.Debug("plugin ready", "plugin", p.name, "pid", proc.child.PID(), "after", time.Since(proc.launchedAt))
	proc.recordActivity()
	go s.monitorHealth(proc)
}

// runProcess launches proc, reads its frames until it exits, and handles the exit. It acquires the mutex.
func (s *Supervisor) runProcess(proc *Process, spec launch.Spec, launchSignal <-chan struct{}, startTimeout time.Duration) {
	defer close(proc.exited)
	if launchSignal != nil {
		select {
		case <-launchSignal:
		case <-proc.ctx.Done():
		}
	}
	startTimer := time.AfterFunc(startTimeout, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !proc.ready {
			proc.kill(fmt.Errorf("the process was not ready within %v (limits.start_timeout)", startTimeout))
		}
	})
	defer startTimer.Stop()
	proc.kill(s.launchAndServe(proc, spec))

	s.mu.Lock()
	defer s.mu.Unlock()
	s.handleExit(proc, context.Cause(proc.ctx))
}

// launchAndServe returns the launch error, or the exit status once the process has exited. It acquires the mutex.
func (s *Supervisor) launchAndServe(proc *Process, spec launch.Spec) error {
	launchedAt := time.Now()
	if err := s.options.RuntimeDir.Restore(); err != nil {
		return err
	}
	child, err := launch.Start(proc.ctx, spec)
	if err != nil {
		return err
	}
	s.mu.Lock()
	proc.child, proc.launchedAt = child, launchedAt
	s.mu.Unlock()
	context.AfterFunc(proc.ctx, func() { _ = child.Kill() })
	_ = proc.link.Run(child.Stream, func(frame *wire.Frame) { s.handleFrame(proc, frame) }) // the exit status is more informative

	s.mu.Lock()
	streamClosed := proc.streamClosed
	s.mu.Unlock()
	if streamClosed {
		child.Stop(exitTimeout)
	}
	return fmt.Errorf("the process exited (%w)", child.Kill())
}
