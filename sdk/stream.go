package sdk

import (
	"context"

	"spindle/internal/panics"
	"spindle/sdk/protocol"
	"spindle/sdk/wire"
)

// progressWindowBytes limits the events that a streaming handler has sent and its caller has not consumed.
const progressWindowBytes = 1 << 20

// StreamMethod is a private method that sends events of type E before its response.
type StreamMethod[P, R, E any] struct {
	Name string
}

// HandleStream registers the handler of a [StreamMethod]. emit blocks while the caller has 1 MiB of unconsumed events,
// and fails once the caller has cancelled. Call emit from one goroutine at a time.
func HandleStream[P, R, E any](
	p *Plugin, method StreamMethod[P, R, E], handle func(ctx context.Context, call *Call, params P, emit func(E) error) (R, error),
) {
	Handle(p, protocol.Method[P, R]{Name: method.Name, Private: true}, func(ctx context.Context, call *Call, params P) (R, error) {
		call.mu.Lock()
		call.credit = make(chan struct{}, 1)
		call.mu.Unlock()
		return handle(ctx, call, params, func(event E) error {
			payload, err := protocol.Marshal(event)
			if err != nil {
				return err
			}
			return call.sendProgress(ctx, payload)
		})
	})
}

// InvokeStream is [Invoke] for a [StreamMethod]. onEvent runs on the calling
// goroutine, in order, and may block, which applies backpressure. If it
// panics, the handler is cancelled and the panic is returned as an error.
func InvokeStream[P, R, E any](ctx context.Context, p *Plugin, method StreamMethod[P, R, E], params P, onEvent func(E)) (R, error) {
	return p.invoke[R](ctx, &wire.Frame{Kind: wire.Kind_KIND_CALL, Method: method.Name}, params, func(payload protocol.Raw) error {
		var event E
		if err := protocol.Unmarshal(payload, &event); err != nil {
			return err
		}
		return panics.Run(func() { onEvent(event) })
	})
}

func (c *Call) sendProgress(ctx context.Context, payload protocol.Raw) error {
	c.Plugin.link.SendWait(&wire.Frame{Kind: wire.Kind_KIND_PROGRESS, Id: c.id, Payload: payload})
	unackedBytes := c.addUnackedBytes(len(payload))
	for unackedBytes >= progressWindowBytes {
		select {
		case <-c.credit:
			unackedBytes = c.addUnackedBytes(0)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return ctx.Err()
}

// addUnackedBytes returns the new total. A negative size is credit from the caller, and wakes sendProgress.
func (c *Call) addUnackedBytes(size int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unackedBytes += size
	if size < 0 {
		wakeWaiter(c.credit)
	}
	return c.unackedBytes
}
