package core

import (
	"encoding/json/jsontext"
	"slices"

	"spindle/core/supervisor"
	"spindle/sdk/control"
	"spindle/sdk/protocol"
	"spindle/sdk/wire"
)

// callGuards sends r to every guard, and enqueues it once all have allowed it.
func (h *host) callGuards(r *request) {
	guards := h.plugins.Guards()
	if err := checkGuardPreconditions(guards, r.params); err != nil {
		h.replyError(r, err)
		return
	}
	h.logStage(r, "guarded")
	r.record.EnterGuards()
	r.conn.awaitingGuards = append(r.conn.awaitingGuards, r)
	r.pendingGuardCount = len(guards)
	payload := protocol.MustMarshal(control.Request{Method: r.method, Params: r.params})
	for _, guard := range guards {
		frame := &wire.Frame{Method: control.Guard.Name, Payload: payload, Client: r.conn.session.wireClient, Trace: r.trace}
		h.plugins.CallPlugin(guard, frame, &supervisor.Call{OnReply: func(reply *wire.Frame) {
			if reply.Failed {
				h.sendReply(r, reply.Payload, true)
			}
			r.pendingGuardCount--
			h.enqueueAllowedRequests(r.conn)
		}})
	}
}

// enqueueAllowedRequests enqueues c's requests that every guard has allowed. It preserves the order of arrival,
// whatever the order of the guards' replies.
func (h *host) enqueueAllowedRequests(c *connection) {
	for len(c.awaitingGuards) > 0 && c.awaitingGuards[0].pendingGuardCount == 0 {
		r := c.awaitingGuards[0]
		c.awaitingGuards = slices.Delete(c.awaitingGuards, 0, 1)
		if !r.replied {
			h.enqueueRequest(r)
		}
	}
}

// checkGuardPreconditions returns an error if guards cannot reliably evaluate a request with these params.
func checkGuardPreconditions(guards []*supervisor.Plugin, params protocol.Raw) *protocol.Error {
	if index := slices.IndexFunc(guards, (*supervisor.Plugin).IsPendingGuard); index >= 0 {
		const format = "plugin %s is unavailable as a guard until its old process is idle"
		name := guards[index].Name()
		return protocol.Internal(protocol.KindPluginUnavailable, format, name).With("plugin", name)
	}
	// JSON parsers differ on duplicate names, so a guard could evaluate one value while the handler uses another.
	if params != nil && !params.IsValid(jsontext.AllowInvalidUTF8(true)) {
		return protocol.InvalidRequest(protocol.KindInvalidParams, "Invalid request: an object in params has a duplicate member name")
	}
	return nil
}
