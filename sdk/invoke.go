package sdk

import (
	"context"
	"fmt"

	"spindle/internal/bufpool"
	"spindle/sdk/protocol"
	"spindle/sdk/wire"
)

// maxRetries limits how often a repeatable call is retried after the called plugin has crashed.
const maxRetries = 5

// Invoke calls a method of another plugin through the host. The call bypasses the queues of client requests. Cancelling
// ctx cancels the other plugin's handler. Do not hold a lock across Invoke that one of this plugin's handlers needs.
func Invoke[P, R any](ctx context.Context, p *Plugin, method protocol.Method[P, R], params P) (R, error) {
	for retryCount := 0; ; retryCount++ {
		response, err := p.invoke[R](ctx, &wire.Frame{Kind: wire.Kind_KIND_CALL, Method: method.Name}, params, nil)
		if !method.Repeatable || retryCount == maxRetries || !protocol.HasKind(err, protocol.KindPluginDied) {
			return response, err
		}
	}
}

// Ask sends a server request to clients and returns the first response. A request to a topic waits for a subscriber if
// there is none, and serverRequest/resolved is sent when it ends. Cancel ctx to cancel the request. A client's error is
// returned as a [*protocol.Error].
func Ask[P, R any](ctx context.Context, p *Plugin, to Audience, request protocol.ServerRequest[P, R], params P) (R, error) {
	frame := &wire.Frame{
		Kind: wire.Kind_KIND_ASK, Method: request.Name,
		Connection: to.connection, Topic: to.topic, Internal: to.internal, Unannounced: to.omitResolved,
	}
	return p.invoke[R](ctx, frame, params, nil)
}

func (p *Plugin) invoke[R any](
	ctx context.Context, frame *wire.Frame, params any, onProgress func(protocol.Raw) error,
) (response R, err error) {
	frame.Payload, err = protocol.Marshal(params)
	if err != nil {
		return response, fmt.Errorf("cannot encode the params of %s: %w", frame.Method, err)
	}
	decode := protocol.Unmarshal
	if frame.Kind == wire.Kind_KIND_ASK {
		decode = protocol.Decode
	}
	reply, err := p.roundTrip(ctx, frame, onProgress)
	if err != nil {
		return response, err
	}
	if !reply.Failed {
		err = decode(reply.Payload, &response)
		bufpool.Put(reply.Payload)
		return response, err
	}
	failure := &protocol.Error{}
	if err := protocol.Unmarshal(reply.Payload, failure); err != nil {
		return response, fmt.Errorf("%s failed with a malformed error: %w", frame.Method, err)
	}
	return response, failure
}

// roundTrip sends a call and returns its reply. It passes each PROGRESS frame to onProgress, and grants the handler
// credit for the bytes consumed.
func (p *Plugin) roundTrip(ctx context.Context, frame *wire.Frame, onProgress func(protocol.Raw) error) (*wire.Frame, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	queue := newFrameQueue()
	p.mu.Lock()
	p.lastID++
	id := p.lastID
	p.outgoing[id] = queue
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.outgoing, id)
	}()

	frame.Id, frame.Trace = id, Trace(ctx)
	p.link.SendWait(frame)
	for consumedBytes := 0; ; {
		received, err := queue.waitForFrame(ctx, p.ctx.Done())
		if err == nil && received.Kind == wire.Kind_KIND_REPLY {
			return received, nil
		}
		if err == nil && onProgress != nil {
			err = onProgress(received.Payload)
		}
		if err != nil {
			p.link.Send(&wire.Frame{Kind: wire.Kind_KIND_CANCEL, Id: id})
			return nil, err
		}
		consumedBytes += len(received.Payload)
		if consumedBytes >= progressWindowBytes/4 {
			p.link.Send(&wire.Frame{Kind: wire.Kind_KIND_CREDIT, Id: id, Size: uint64(consumedBytes)})
			consumedBytes = 0
		}
	}
}

// sendOneWay calls a host method without requesting a reply.
func (p *Plugin) sendOneWay[P, R any](method protocol.Method[P, R], params P) {
	if payload, ok := p.encode(method.Name, params); ok {
		p.link.SendWait(&wire.Frame{Kind: wire.Kind_KIND_CALL, Method: method.Name, Payload: payload})
	}
}
