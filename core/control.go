package core

import (
	"spindle/core/supervisor"
	"spindle/sdk/control"
	"spindle/sdk/protocol"
	"spindle/sdk/wire"
)

// handleControlCall serves a plugin's call to the host. It returns false if the method is not one of the host's.
func (h *host) handleControlCall(caller *supervisor.Process, frame *wire.Frame) bool {
	call := controlCall{caller, frame}
	switch frame.Method {
	case control.Keep.Name:
		call.serveCommand(control.Keep, caller.Plugin().SaveHostState)
	case control.SetGauge.Name:
		call.serveCommand(control.SetGauge, caller.SetGauge)
	case control.RecordSpan.Name:
		call.serveCommand(control.RecordSpan, func(span *control.Span) { h.observer.RecordPluginSpan(caller.Plugin().Name(), span) })
	case control.Subscribe.Name:
		call.serveCommand(control.Subscribe, func(s control.Subscription) { h.subscribeClient(s.Topic, s.Connection) })
	case control.Forward.Name:
		call.serveCommand(control.Forward, func(forwarding control.Forwarding) { h.broker.ForwardTopic(forwarding.From, forwarding.To) })
	case control.CloseTopic.Name:
		call.serveCommand(control.CloseTopic, func(s control.Subscription) { h.broker.DeleteTopic(s.Topic) })
	case control.Unsubscribe.Name:
		call.serveMethod(control.Unsubscribe, func(s control.Subscription) bool {
			return h.broker.Unsubscribe(s.Topic, h.connections[s.Connection])
		})
	case control.Subscribers.Name:
		call.serveMethod(control.Subscribers, func(s control.Subscription) []uint64 {
			return listConnectionIDs(h.broker.ListSubscribers(s.Topic))
		})
	case control.ListTools.Name:
		call.serveMethod(control.ListTools, func(protocol.Empty) []control.Tool { return h.plugins.Routes().ListTools() })
	case protocol.SpindleDescribe.Name:
		call.serveMethod(protocol.SpindleDescribe, h.describeHost)
	default:
		return false
	}
	return true
}

func listConnectionIDs(connections []*connection) (ids []uint64) {
	for _, c := range connections {
		ids = append(ids, c.id)
	}
	return ids
}

// controlCall is a CALL frame from a plugin to the host.
type controlCall struct {
	caller *supervisor.Process
	frame  *wire.Frame
}

// serveMethod decodes the params, runs handler, and replies unless the call's id is 0.
func (c controlCall) serveMethod[P, R any](method protocol.Method[P, R], handler func(P) R) {
	var params P
	if err := protocol.Unmarshal(c.frame.Payload, &params); err != nil {
		c.caller.SendError(c.frame.Id, protocol.InvalidRequest(protocol.KindInvalidParams, "%s: %v", method.Name, err))
		return
	}
	response := handler(params)
	if c.frame.Id != 0 {
		c.caller.SendReply(c.frame.Id, protocol.MustMarshal(response), false)
	}
}

// serveCommand is serveMethod for a method with an empty response.
func (c controlCall) serveCommand[P any](method protocol.Method[P, protocol.Empty], handler func(P)) {
	c.serveMethod(method, func(params P) protocol.Empty {
		handler(params)
		return protocol.Empty{}
	})
}
