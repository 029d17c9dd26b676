// Package link transports frames over the single gRPC stream between the host and a plugin. Frames arrive in the
// order in which they were queued.
package link

import (
	"runtime"
	"sync"

	"spindle/internal/tuning"
	"spindle/sdk/wire"
)

const (
	// highWaterBytes is the backlog at which SendWait blocks.
	highWaterBytes = 512 << 10

	// frameOverheadBytes counts frames without a payload toward the backlog.
	frameOverheadBytes = 64
)

// Stream is either end of the gRPC stream.
type Stream interface {
	SendMsg(any) error
	RecvMsg(any) error
}

// Link queues frames, even before it has a stream, and sends all queued frames as one batch, without a batching
// delay.
type Link struct {
	mu           sync.Mutex
	hasFrames    sync.Cond
	hasCapacity  sync.Cond
	queue        []*wire.Frame
	backlogBytes int
	lastBlobID   uint64
	closed       bool
}

// New returns a link with no stream.
func New() *Link {
	l := &Link{}
	l.hasFrames.L, l.hasCapacity.L = &l.mu, &l.mu
	return l
}

// Send queues a frame and never blocks, so a stream's reader may call it. The
// caller must bound what it sends in some other way.
func (l *Link) Send(frame *wire.Frame) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.enqueueFrame(frame)
}

// SendWait blocks until the backlog is below highWaterBytes, then queues frames in one batch, so the receiver gets
// all of them or none. A large payload is sent first, in chunks.
func (l *Link) SendWait(frames ...*wire.Frame) {
	for _, frame := range frames {
		if isLarge(frame) {
			l.Copy(frame)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waitForCapacity(highWaterBytes)
	for _, frame := range frames {
		l.enqueueFrame(frame)
	}
}

// Yield lets the queued frames reach the socket before the caller continues. With GOMAXPROCS=1 they would
// otherwise wait until the caller blocks.
func (*Link) Yield() {
	runtime.Gosched() // yields to writeLoop, which wakes gRPC's writer
	runtime.Gosched() // gRPC's writer yields once before it flushes
}

func (l *Link) waitForCapacity(limit int) {
	for l.backlogBytes >= limit && !l.closed {
		l.hasCapacity.Wait()
	}
}

func (l *Link) enqueueFrame(frame *wire.Frame) {
	if l.closed {
		return
	}
	l.queue = append(l.queue, frame)
	l.backlogBytes += len(frame.Payload) + frameOverheadBytes
	l.hasFrames.Signal()
}

// Close discards the queued frames and all frames that are sent later.
func (l *Link) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed, l.queue = true, nil
	l.hasFrames.Signal()
	l.hasCapacity.Broadcast()
}

// Closed reports whether Close has been called.
func (l *Link) Closed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.closed
}

// Run reads and writes stream until it ends, then closes the link. It calls handle for each frame in order; handle
// must not block.
func (l *Link) Run(stream Stream, handle func(*wire.Frame)) error {
	defer l.Close()
	go l.writeLoop(stream)
	incoming := &receiver{blobs: map[uint64][]byte{}}
	for {
		if err := stream.RecvMsg(incoming); err != nil {
			return err
		}
		tuning.ScheduleMemoryRelease()
		for _, frame := range incoming.batch.Frames {
			isComplete := incoming.assemblePayload(frame)
			if isComplete {
				handle(frame)
			}
		}
		clear(incoming.batch.Frames)
	}
}

func (l *Link) writeLoop(stream Stream) {
	for {
		l.mu.Lock()
		for len(l.queue) == 0 && !l.closed {
			l.hasFrames.Wait()
		}
		frames, closed := l.queue, l.closed
		l.queue, l.backlogBytes = nil, 0
		l.hasCapacity.Broadcast()
		l.mu.Unlock()
		if closed {
			return
		}
		// If SendMsg fails, RecvMsg fails too and reports the cause.
		if err := stream.SendMsg(&wire.Batch{Frames: frames}); err != nil {
			return
		}
	}
}
