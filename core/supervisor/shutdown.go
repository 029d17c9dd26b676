package supervisor

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"spindle/internal/subprocess"
	"spindle/sdk/control"
	"spindle/sdk/wire"
)

const (
	stopTimeout = 3 * time.Second // for the reply to spindle/stop
	exitTimeout = 2 * time.Second // for the exit after the stream is closed
)

// BeginDrain notifies the plugins and pings them until they are idle. The returned predicate reports whether each
// has since replied that it has no background work. It ignores later activity, or a polling client would block the drain.
func (s *Supervisor) BeginDrain() (isDrained func() bool) {
	s.draining = true
	s.options.Callbacks.Publish(nil, &wire.Frame{Method: control.Draining.Name, Payload: []byte("{}"), Internal: true})
	activityAtDrain := map[*Process]uint64{}
	for _, proc := range s.listProcesses() {
		proc.recordActivity()
		proc.reschedulePing()
		activityAtDrain[proc] = proc.health.activityCount
	}
	return func() bool {
		for _, proc := range s.listProcesses() {
			if proc.ready && (proc.health.busy || proc.health.activityAtPing < activityAtDrain[proc]) {
				return false
			}
		}
		return true
	}
}

// StopAll stops every process and its descendants. No stream is closed until all processes have replied
// to spindle/stop, so that they can call each other while they stop. It acquires the mutex.
func (s *Supervisor) StopAll() {
	s.mu.Lock()
	s.stopping, s.discovering = true, false
	s.options.Changed.Broadcast()
	processes := s.listProcesses()
	s.mu.Unlock()

	for _, phase := range []func(*Process){s.sendStop, s.closeStream} {
		var group sync.WaitGroup
		for _, proc := range processes {
			group.Go(func() { phase(proc) })
		}
		group.Wait()
	}
	subprocess.KillAll()
}

// sendStop calls spindle/stop and waits for the reply. It kills a process that is not ready or times out. It acquires the mutex.
func (s *Supervisor) sendStop(proc *Process) {
	replied := make(chan struct{})
	s.mu.Lock()
	ready := proc.ready
	if ready {
		frame := &wire.Frame{Method: control.Stop.Name, Payload: []byte("{}")}
		s.callProcess(proc, frame, &Call{OnReply: func(*wire.Frame) { close(replied) }})
	}
	s.mu.Unlock()
	if !ready {
		proc.kill(errors.New("the host is shutting down"))
		return
	}
	select {
	case <-replied:
	case <-proc.exited:
	case <-time.After(stopTimeout):
		proc.kill(fmt.Errorf("no reply to %s within %v", control.Stop.Name, stopTimeout))
	}
}

// closeStream makes proc exit and waits until it has. It acquires the mutex.
func (s *Supervisor) closeStream(proc *Process) {
	s.mu.Lock()
	proc.streamClosed = true
	if proc.ready {
		proc.child.CloseStream()
	}
	s.mu.Unlock()
	<-proc.exited
}
