package supervisor

import (
	"fmt"
	"time"

	"spindle/sdk/control"
	"spindle/sdk/protocol"
	"spindle/sdk/wire"
)

const (
	// The hang timeout is counted in ticks, so that a suspension of the host, however long, counts as one tick.
	ticksPerHangTimeout = 10

	// idlePollInterval is the ping interval while a reload or a drain waits for the process to become idle.
	idlePollInterval = 20 * time.Millisecond
)

// health is the host's view of a process's load.
type health struct {
	rescheduleSignal chan struct{} // makes monitorHealth recompute the time of the next ping
	activityCount    uint64        // frames exchanged, excluding pings

	// The results of the last completed ping.
	activityAtPing  uint64
	busy            bool
	hadPendingCalls bool
}

// recordActivity counts a frame. Only a process with recent activity or pending work is pinged, so an idle host uses no CPU.
func (p *Process) recordActivity() {
	if p.health.activityCount == p.health.activityAtPing {
		p.reschedulePing()
	}
	p.health.activityCount++
}

func (p *Process) reschedulePing() {
	select {
	case p.health.rescheduleSignal <- struct{}{}:
	default:
	}
}

// isWorking reports whether the last ping found background work, or there has been activity since.
func (p *Process) isWorking() bool {
	return p.health.busy || p.health.activityCount != p.health.activityAtPing
}

func (p *Process) isIdle() bool { return !p.isWorking() && !p.health.hadPendingCalls }

// monitorHealth pings proc until it exits, and kills it if it hangs. It acquires the mutex.
func (s *Supervisor) monitorHealth(proc *Process) {
	for {
		s.mu.Lock()
		tick := s.options.Limits.HangTimeout / ticksPerHangTimeout
		var pingTimer <-chan time.Time
		switch {
		case proc.plugin.stopWhenIdle, s.draining && proc.isWorking():
			pingTimer = time.After(min(tick, idlePollInterval))
		case !proc.isIdle():
			pingTimer = time.After(tick)
		}
		s.mu.Unlock()

		select {
		case <-proc.ctx.Done():
			return
		case <-proc.health.rescheduleSignal:
		case <-pingTimer:
			if err := s.pingProcess(proc, tick); err != nil {
				proc.kill(err)
			}
		}
	}
}

// pingProcess returns an error if proc neither replies nor exits within the hang timeout. It acquires the mutex.
func (s *Supervisor) pingProcess(proc *Process, tick time.Duration) error {
	replied := make(chan struct{})
	s.mu.Lock()
	activityCount, hadPendingCalls := proc.health.activityCount, len(proc.calls) > 0
	s.callProcess(proc, &wire.Frame{Method: control.Ping.Name, Payload: []byte("{}")}, &Call{OnReply: func(reply *wire.Frame) {
		defer close(replied)
		proc.health.activityAtPing, proc.health.hadPendingCalls = activityCount, hadPendingCalls
		s.handlePingReply(proc, reply)
	}})
	s.mu.Unlock()

	for range ticksPerHangTimeout {
		select {
		case <-replied:
			return nil
		case <-proc.ctx.Done():
			return nil
		case <-time.After(tick):
		}
	}
	return fmt.Errorf("the process hung: no reply to a ping within %v (limits.hang_timeout)", tick*ticksPerHangTimeout)
}

// handlePingReply records proc's load, and replaces proc if it is marked stopWhenIdle and is now idle.
func (s *Supervisor) handlePingReply(proc *Process, reply *wire.Frame) {
	var load control.Load
	if err := protocol.Unmarshal(reply.Payload, &load); err != nil || reply.Failed {
		load = control.Load{}
	}
	p := proc.plugin
	proc.health.busy = load.Busy
	if load.Goroutines > 0 {
		proc.gauges["spindle.goroutines."+p.name] = int64(load.Goroutines)
	}
	s.options.Changed.Broadcast()
	if p.process == proc && p.stopWhenIdle && proc.isIdle() && !load.Pinned && !s.stopping {
		go func() {
			s.sendStop(proc)
			s.closeStream(proc)
		}()
		s.replaceProcess(p, proc.exited)
	}
}
