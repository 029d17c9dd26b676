package loop

import (
	"context"
	"slices"
	"sync"

	"spindle/sdk/protocol"
)

// Input is stored input that waits for the next model request.
type Input struct {
	Prompt *protocol.ThreadItemUserMessage

	// IsStale is true if Prompt belongs to an earlier turn, which ended before sending it.
	IsStale bool

	// Items are history items that the store holds back until the loop releases them.
	Items []protocol.Raw

	// ToolOutput is the thread item for Items if they are a client's tool output.
	ToolOutput protocol.ThreadItem
}

func (i Input) requiresResponse() bool { return i.Prompt != nil && !i.IsStale || i.ToolOutput != nil }

// Inbox queues a turn's input for the loop. It is safe for concurrent use, and the zero value is empty.
type Inbox struct {
	mu             sync.Mutex
	pending        []Input
	cancelResponse context.CancelFunc
}

// Add appends input to the queue.
func (b *Inbox) Add(input Input) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pending = append(b.pending, input)
	if input.requiresResponse() && b.cancelResponse != nil {
		b.cancelResponse()
	}
}

// TakeAll empties the queue and returns its content.
func (b *Inbox) TakeAll() []Input {
	b.mu.Lock()
	defer b.mu.Unlock()
	inputs := b.pending
	b.pending = nil
	return inputs
}

// requeue returns inputs that were taken but not sent to the front of the queue.
func (b *Inbox) requeue(inputs []Input) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pending = slices.Concat(inputs, b.pending)
}

// RequiresResponse reports whether the model must respond to any queued input.
func (b *Inbox) RequiresResponse() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.ContainsFunc(b.pending, Input.requiresResponse)
}

// withSteerCancel returns a context that is cancelled as soon as queued input requires a response.
func (b *Inbox) withSteerCancel(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cancelResponse = cancel
	if slices.ContainsFunc(b.pending, Input.requiresResponse) {
		cancel()
	}
	return ctx, cancel
}
