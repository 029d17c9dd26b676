package core

import (
	"spindle/core/envelope"
	"spindle/core/observe"
	"spindle/core/router"
	"spindle/core/supervisor"
	"spindle/internal/bufpool"
	"spindle/sdk/protocol"
	"spindle/sdk/wire"
)

// request is a client's request, from its arrival until it has a reply and has released its queue slot.
type request struct {
	conn        *connection
	id          protocol.Raw
	method      string
	params      protocol.Raw
	buffer      []byte // the whole message, which params aliases
	paramsBytes int
	trace       string
	record      *observe.Request

	slot              router.Slot
	pendingGuardCount int
	queued            bool // the request holds its queue slot or waits for it
	replied           bool
}

func (h *host) openRequest(c *connection, message *envelope.Incoming) *request {
	r := &request{
		conn: c, id: message.ID, method: message.Method, params: message.Params,
		buffer: message.Line, paramsBytes: len(message.Params), trace: message.Trace,
	}
	h.requests[r] = struct{}{}
	c.pendingCount++
	c.pendingBytes += r.paramsBytes
	h.logStage(r, "received")
	if h.observer != nil {
		r.record, r.trace = h.observer.StartRequest(observe.RequestInfo{
			Connection: c.id, ID: r.id, Method: r.method, IsKnownMethod: h.plugins.Routes().FindRoute(r.method) != nil, Trace: r.trace,
		})
	}
	return r
}

// logStage logs that r has reached a stage. It never logs params.
func (h *host) logStage(r *request, stage string, details ...any) {
	if h.log.IsDebug() {
		h.log.Debug("request "+stage, append([]any{"connection", r.conn.id, "id", string(r.id), "method", r.method}, details...)...)
	}
}

// admitRequest passes r through the gates, then to the guards or its queue.
func (h *host) admitRequest(r *request) {
	if r.method == protocol.Initialize.Name {
		h.handleInitialize(r)
		return
	}
	route := h.plugins.Routes().FindRoute(r.method)
	if err := h.checkGates(r, route); err != nil {
		h.replyError(r, err)
		return
	}
	r.params = route.Scope.CanonicalizeIDs(r.params)
	r.slot = route.Scope.SelectSlot(r.conn.id, r.params)
	// spindle/describe bypasses the guards so that an operator can diagnose one that is down.
	if len(h.plugins.Guards()) == 0 && len(r.conn.awaitingGuards) == 0 || r.method == protocol.SpindleDescribe.Name {
		h.enqueueRequest(r)
		return
	}
	h.callGuards(r)
}

// checkGates returns the reason to reject r, if any. route is nil for an unknown method.
func (h *host) checkGates(r *request, route *router.Route[supervisor.Plugin]) *protocol.Error {
	switch {
	case r.conn.session == nil:
		return protocol.InvalidRequest(protocol.KindNotInitialized, "Not initialized")
	case route == nil || route.Gates.Private:
		return h.plugins.NewUnknownMethodError(r.method)
	}
	if !r.conn.session.client.ExperimentalAPI {
		if err := route.CheckExperimental(r.params); err != nil {
			return err
		}
	}
	if h.plugins.IsStopping() || h.plugins.IsDraining() && route.Gates.StartsWork {
		return router.NewDrainingError()
	}
	return nil
}

func (h *host) enqueueRequest(r *request) {
	if r.slot.Key != "" {
		r.queued = true
		r.record.EnterQueue(r.slot.Key)
		acquired := h.queues.Acquire(r.slot.Key, r.slot.Shared, r)
		if !acquired {
			h.logStage(r, "queued", "key", r.slot.Key)
			return
		}
	}
	h.dispatchRequest(r)
}

// dispatchRequest runs a request that holds its slot or needs none. It skips one whose connection has closed.
func (h *host) dispatchRequest(r *request) {
	target, err := h.plugins.FindPlugin(r.method)
	if r.conn.closed || r.replied {
		err = protocol.Internal(protocol.KindCancelled, "the connection has closed")
	}
	switch {
	case err != nil:
		h.replyError(r, err)
		h.releaseSlot(r)
	case target == nil:
		r.record.EnterServe(protocol.OwnerHost)
		h.serveBuiltin(r)
		h.releaseSlot(r)
	default:
		h.logStage(r, "dispatched", "plugin", target.Name())
		r.record.EnterServe(target.Name())
		frame := &wire.Frame{
			Method: r.method, Payload: r.params, Client: r.conn.session.wireClient, Trace: r.trace, RequestId: r.id,
			Subscribed: h.broker.IsSubscribed(r.slot.Topic, r.conn),
		}
		h.plugins.CallPlugin(target, frame, &supervisor.Call{
			OnReply:   func(reply *wire.Frame) { h.forwardReply(r, reply) },
			OnRelease: func() { h.releaseSlot(r) },
		})
	}
}

func (h *host) forwardReply(r *request, reply *wire.Frame) {
	h.sendReply(r, reply.Payload, reply.Failed)
	if reply.Failed {
		return // the params may still be queued on the link of a process that exited
	}
	bufpool.Put(r.buffer)
	if reply.Topic != "" {
		h.subscribeClient(reply.Topic, r.conn.id)
	}
}

func (h *host) replyError(r *request, err *protocol.Error) {
	h.sendReply(r, protocol.MustMarshal(err), true)
}

// sendReply is the only path by which a result or an error reaches a client. It ignores a second reply, and takes ownership of payload.
func (h *host) sendReply(r *request, payload protocol.Raw, failed bool) {
	if r.replied {
		return
	}
	r.replied = true
	h.logStage(r, "answered", "failed", failed)
	r.record.Finish(payload, failed)
	h.sendMessage(r.conn, envelope.Outgoing{ID: r.id, Payload: payload, Failed: failed, OwnsPayload: true})
	r.conn.pendingCount--
	r.conn.pendingBytes -= r.paramsBytes
	r.conn.capacityChanged.Broadcast()
	h.removeIfComplete(r)
}

// releaseSlot dispatches the next requests in r's queue. It may run before or after r's reply.
func (h *host) releaseSlot(r *request) {
	if !r.queued {
		return
	}
	r.queued = false
	h.logStage(r, "released", "key", r.slot.Key)
	h.removeIfComplete(r)
	for _, next := range h.queues.Release(r.slot.Key) {
		h.dispatchRequest(next)
	}
}

func (h *host) removeIfComplete(r *request) {
	if r.replied && !r.queued {
		delete(h.requests, r)
	}
}
