package sdk

import (
	"context"
	"io"

	"spindle/internal/bufpool"
	"spindle/sdk/control"
	"spindle/sdk/protocol"
	"spindle/sdk/wire"
)

// handler is a typed handler with its types erased. It replies through call. If it returns an error before it has
// replied, that error is the reply.
type handler func(ctx context.Context, call *Call, params protocol.Raw) error

// Handle registers the handler of a method. An error that is not a [*protocol.Error] reaches the caller as an internal
// error. ctx is cancelled when the handler returns or when a calling plugin cancels the call, but not when a client
// disconnects: see [Call.ConnectionContext].
func Handle[P, R any](p *Plugin, method protocol.Method[P, R], handle func(context.Context, *Call, P) (R, error)) {
	HandleDeferred(p, method, func(ctx context.Context, call *Call, params P, _ *Reply[R]) error {
		response, err := handle(ctx, call, params)
		if err == nil {
			call.sendResponse(response, call.afterReply != nil)
		}
		return err
	})
}

// HandleDeferred registers a handler that replies explicitly, before or after it returns. The request's queue is
// released when the handler returns. If it returns an error, that is the reply; otherwise it must use its [Reply]
// exactly once. ctx is cancelled once it has both replied and returned.
func HandleDeferred[P, R any](p *Plugin, method protocol.Method[P, R], handle func(context.Context, *Call, P, *Reply[R]) error) {
	p.manifest.Methods = append(p.manifest.Methods, control.Method{
		Name: method.Name, Scope: method.Scope, Experimental: method.Experimental, Private: method.Private, StartsWork: method.StartsWork,
	})
	p.register(method.Name, func(ctx context.Context, call *Call, raw protocol.Raw) error {
		params, err := call.decodeParams(method, raw)
		if err != nil {
			return err
		}
		return handle(ctx, call, params, &Reply[R]{call})
	})
}

func (p *Plugin) register(name string, h handler) {
	if p.handlers[name] != nil {
		panic("sdk: two handlers for " + name)
	}
	p.handlers[name] = h
}

func (c *Call) decodeParams[P, R any](method protocol.Method[P, R], raw protocol.Raw) (params P, err error) {
	if c.Client != nil || protocol.IsNull(raw) {
		return method.TakeParams(raw)
	}
	defer bufpool.Put(raw) // the decoded value does not alias raw
	err = protocol.Unmarshal(raw, &params)
	return params, err
}

// Reply sends the result of a deferred request. Every reply after the first is ignored.
type Reply[R any] struct{ call *Call }

// Send replies with a response.
func (r *Reply[R]) Send(response R) { r.call.sendResponse(response, true) }

// SendJSON replies with a response that is already encoded: valid JSON of type
// R on one line, as [protocol.Marshal] writes it.
func (r *Reply[R]) SendJSON(response protocol.Raw) { r.call.sendPayload(response, false, true) }

// WriteJSON is like [Reply.SendJSON] for a large response, of about size bytes, that write produces incrementally. The
// plugin never buffers the whole response. The client receives all of it or, if write fails, only the error.
func (r *Reply[R]) WriteJSON(size int, write func(io.Writer) error) {
	reply := &wire.Frame{}
	if err := r.call.Plugin.link.Fill(reply, size, write); err != nil {
		r.Fail(err)
		return
	}
	r.call.sendFrame(reply, true)
}

// Fail replies with an error.
func (r *Reply[R]) Fail(err error) { r.call.sendError(err, true) }
