package sdk

import (
	"context"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"spindle/internal/leaks"
	"spindle/internal/panics"
	"spindle/sdk/control"
	"spindle/sdk/protocol"
	"spindle/sdk/wire"
)

const (
	stopTimeout    = 2 * time.Second
	maxIdleWorkers = 16
)

// receive dispatches a frame from the host. It runs on the stream's reader and must not block.
func (p *Plugin) receive(frame *wire.Frame) {
	switch frame.Kind {
	case wire.Kind_KIND_CALL:
		p.receiveCall(frame)
	case wire.Kind_KIND_NOTIFY:
		if frame.Method == ConnectionClosed.Name {
			p.handleConnectionClosed(frame)
		}
		p.queueEvent(frame)
	case wire.Kind_KIND_PAUSE:
		p.backpressure.pause(frame.Connection)
	case wire.Kind_KIND_RESUME:
		p.backpressure.resume(frame.Connection)
	case wire.Kind_KIND_REPLY, wire.Kind_KIND_PROGRESS:
		if queue := p.findCall(p.outgoing, frame.Id); queue != nil {
			queue.push(frame)
		}
	case wire.Kind_KIND_CANCEL:
		if call := p.findCall(p.incoming, frame.Id); call != nil {
			call.cancel()
		}
	case wire.Kind_KIND_CREDIT:
		if call := p.findCall(p.incoming, frame.Id); call != nil {
			call.addUnackedBytes(-int(frame.Size))
		}
	default:
		p.log.Warn("ignored a frame of an unknown kind", "kind", frame.Kind)
	}
}

func (p *Plugin) findCall[T any](calls map[uint64]*T, id uint64) *T {
	p.mu.Lock()
	defer p.mu.Unlock()
	return calls[id]
}

func (p *Plugin) receiveCall(frame *wire.Frame) {
	switch frame.Method {
	case control.Start.Name:
		go p.start(frame)
	case control.Ping.Name:
		goroutineCount := runtime.NumGoroutine() - int(idleWorkerCount.Load())
		load := control.Load{Busy: p.busyCount.Load() > 0, Pinned: p.pinCount.Load() > 0, Goroutines: goroutineCount}
		p.replyToHost(frame.Id, load, false)
	case control.Stop.Name:
		p.ownsRuntimeDirCleanup.Store(false)
		p.events.push(frame)
	default:
		p.acceptCall(frame)
	}
}

func (p *Plugin) replyToHost(id uint64, value any, failed bool) {
	payload, _ := p.encode("a reply to the host", value)
	p.link.Send(&wire.Frame{Kind: wire.Kind_KIND_REPLY, Id: id, Payload: payload, Failed: failed})
}

func (p *Plugin) start(frame *wire.Frame) {
	err := protocol.Unmarshal(frame.Payload, &p.env)
	p.ownsRuntimeDirCleanup.Store(err == nil && os.Getppid() == p.env.HostPID)
	for _, start := range p.onStart {
		if err == nil {
			err = start(p.ctx)
		}
	}
	if err != nil {
		p.replyToHost(frame.Id, protocol.AsError(err), true) // the host kills the process
		return
	}
	leaks.WriteProfileOnSignal(p.env.RuntimeDir, p.log)
	p.replyToHost(frame.Id, p.manifest, false)
	close(p.started)
	p.runWatchers()
}

func (p *Plugin) stop(id uint64) {
	ctx, cancel := context.WithTimeout(p.ctx, stopTimeout)
	defer cancel()
	for _, stop := range p.onStop {
		panics.Log(func() { stop(ctx) })
	}
	p.replyToHost(id, protocol.Empty{}, false)
}

var idleWorkerCount atomic.Int32

// spawn runs work on another goroutine. It reuses idle goroutines, whose stacks have already grown, because growing a
// stack costs more than serving a small request.
func (p *Plugin) spawn(work func()) {
	select {
	case p.workers <- work:
	default:
		go p.runWorker(work)
	}
}

// runWorker runs work and then further work from p.workers. It returns when maxIdleWorkers others are idle.
func (p *Plugin) runWorker(work func()) {
	for {
		work()
		idleCount := idleWorkerCount.Add(1)
		if idleCount > maxIdleWorkers {
			idleWorkerCount.Add(-1)
			return
		}
		work = <-p.workers
		idleWorkerCount.Add(-1)
	}
}
