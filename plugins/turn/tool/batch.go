package tool

import (
	"bytes"
	"context"

	"spindle/plugins/turn/history"
	"spindle/sdk/protocol"
)

// maxParallelCalls limits the calls of one response that run at the same time.
const maxParallelCalls = 32

// Batch schedules the calls of one model response. Each runs on a goroutine of
// its own while the response still streams. Only one goroutine may use a Batch.
type Batch struct {
	dispatcher *Dispatcher
	registry   *Registry
	calls      []*pendingCall
	semaphore  chan struct{}
}

type pendingCall struct {
	isExclusive bool
	done        chan struct{}
	output      Output // valid once done is closed
}

// NewBatch returns an empty batch for calls of the tools in registry.
func (d *Dispatcher) NewBatch(registry *Registry) *Batch {
	return &Batch{dispatcher: d, registry: registry}
}

// IsEmpty reports whether no call has been started since the last [Batch.CollectOutputs].
func (b *Batch) IsEmpty() bool { return len(b.calls) == 0 }

// StartCall dispatches item once the earlier exclusive calls have finished.
func (b *Batch) StartCall(ctx context.Context, item history.Item, input []protocol.Raw) {
	item = b.registry.unwrapCall(item)
	var options Options
	if found, ok := b.registry.findTool(item.Namespace, item.Name); ok {
		options = found.spec.Options
	}
	if b.semaphore == nil {
		b.semaphore = make(chan struct{}, maxParallelCalls)
	}
	containsPatch := bytes.Contains(item.Arguments, []byte("*** Begin Patch")) // a command can apply one too
	call := &pendingCall{isExclusive: options.IsExclusive || containsPatch, done: make(chan struct{})}
	earlierCalls := b.calls
	b.calls = append(b.calls, call)
	go func() {
		defer close(call.done)
		for _, earlier := range earlierCalls {
			if earlier.isExclusive {
				<-earlier.done
			}
		}
		// Acquire after the wait; otherwise the calls behind an exclusive one could fill the semaphore that it needs.
		if !options.WaitsForOtherCalls {
			b.semaphore <- struct{}{}
			defer func() { <-b.semaphore }()
		}
		call.output = b.dispatcher.Dispatch(ctx, b.registry, item, input)
	}()
}

// CollectOutputs passes each call's output item to appendItems, in call order and
// as soon as it is available, and then the hooks' messages. It empties the batch.
func (b *Batch) CollectOutputs(appendItems func(...protocol.Raw)) {
	var contextItems []protocol.Raw
	for _, call := range b.calls {
		<-call.done
		appendItems(call.output.Item)
		contextItems = append(contextItems, call.output.ContextItems...)
	}
	appendItems(contextItems...)
	b.calls = nil
}
