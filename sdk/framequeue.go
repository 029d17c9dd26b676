package sdk

import (
	"context"
	"sync"

	"spindle/sdk/wire"
)

// frameQueue passes frames from the stream's reader, which must never block, to one consumer.
type frameQueue struct {
	ready chan struct{}

	mu           sync.Mutex
	frames       []*wire.Frame
	payloadBytes int
}

func newFrameQueue() *frameQueue { return &frameQueue{ready: make(chan struct{}, 1)} }

func (q *frameQueue) push(frame *wire.Frame) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.frames = append(q.frames, frame)
	q.payloadBytes += len(frame.Payload)
	wakeWaiter(q.ready)
}

func (q *frameQueue) getBacklogBytes() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.payloadBytes
}

// waitForFrame returns the oldest frame. It blocks until there is one, ctx is cancelled or pluginDone is closed.
func (q *frameQueue) waitForFrame(ctx context.Context, pluginDone <-chan struct{}) (*wire.Frame, error) {
	for {
		frame := q.pop()
		if frame != nil {
			return frame, nil
		}
		select {
		case <-q.ready:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-pluginDone:
			return nil, context.Canceled
		}
	}
}

func (q *frameQueue) pop() *wire.Frame {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.frames) == 0 {
		return nil
	}
	frame := q.frames[0]
	q.frames[0], q.frames = nil, q.frames[1:]
	q.payloadBytes -= len(frame.Payload)
	return frame
}

// wakeWaiter does a non-blocking send on a channel whose capacity is 1.
func wakeWaiter(ready chan struct{}) {
	select {
	case ready <- struct{}{}:
	default:
	}
}
