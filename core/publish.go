package core

import (
	"slices"
	"time"

	"spindle/core/envelope"
	"spindle/core/pubsub"
	"spindle/core/supervisor"
	"spindle/sdk/control"
	"spindle/sdk/protocol"
	"spindle/sdk/wire"
)

// newBroker creates the broker of topics and server requests with the host's callbacks. It does not need the mutex.
func (h *host) newBroker() *pubsub.Broker[*connection] {
	return pubsub.NewBroker(pubsub.Callbacks[*connection]{
		SendRequest:    h.sendServerRequest,
		OnTopicEmptied: func(topic string) { h.emitEvent(control.TopicEmptied, control.Subscription{Topic: topic}) },
		OnResolved: func(topic string, requestID protocol.Raw) {
			payload := protocol.MustMarshal(protocol.NewResolvedNotification(topic, requestID))
			h.publishNotification(nil, &wire.Frame{Method: protocol.ServerRequestResolvedEvent.Name, Payload: payload, Topic: topic})
		},
	})
}

// subscribeClient adds a connection to topic. It emits TopicEmptied instead
// if the connection has already closed and the topic has no other subscriber.
func (h *host) subscribeClient(topic string, connectionID uint64) {
	if c := h.findClient(connectionID); c != nil {
		h.broker.Subscribe(topic, c)
	} else {
		h.broker.NotifyIfEmpty(topic)
	}
}

// listAudience returns the clients that a NOTIFY or ASK frame addresses.
func (h *host) listAudience(frame *wire.Frame) []*connection {
	switch {
	case frame.Internal:
		return nil
	case frame.Connection != 0:
		if c := h.findClient(frame.Connection); c != nil {
			return []*connection{c}
		}
		return nil
	case frame.Topic != "":
		return h.broker.ListSubscribers(frame.Topic)
	}
	return h.listClients()
}

// publishNotification sends frame to its audience and to the plugins that watch its
// method, except sender, which is nil for the host. It takes ownership of the payload.
func (h *host) publishNotification(sender *supervisor.Plugin, frame *wire.Frame) {
	watchers := h.plugins.Routes().ListWatchers(frame.Method, frame.Internal)
	audience := h.listAudience(frame)
	message := envelope.Outgoing{
		Method: frame.Method, Payload: frame.Payload, EmittedAtMs: time.Now().UnixMilli(), OwnsPayload: len(audience)+len(watchers) == 1,
	}
	for _, c := range audience {
		switch {
		case c.session.suppressedNotifications[frame.Method], frame.Experimental && !c.session.client.ExperimentalAPI:
		case frame.Connection != 0:
			h.sendMessage(c, message)
		default:
			h.sendMulticast(c, message)
		}
	}
	for _, watcher := range watchers {
		if watcher != sender {
			watcher.SendNotification(frame)
		}
	}
}

// emitEvent sends a host event to the plugins that watch it.
func (h *host) emitEvent[P any](event protocol.Notification[P], params P) {
	if len(h.plugins.Routes().ListWatchers(event.Name, true)) > 0 {
		h.publishNotification(nil, &wire.Frame{Method: event.Name, Payload: protocol.MustMarshal(params), Internal: true})
	}
}

// openServerRequest sends a plugin's ASK frame to its audience.
func (h *host) openServerRequest(requester *supervisor.Process, frame *wire.Frame) {
	id, pluginName := frame.Id, requester.Plugin().Name()
	// A client that has the capability may never connect, so such a request does not wait for one.
	needsCapability := slices.ContainsFunc(protocol.ServerRequestGates, func(g protocol.ServerRequestGate) bool {
		return g.Name == frame.Method
	})
	request := &pubsub.ServerRequest[*connection]{
		Message:          envelope.Outgoing{Method: frame.Method, Payload: frame.Payload},
		Plugin:           pluginName,
		Record:           h.observer.StartServerRequest(pluginName, frame),
		Topic:            frame.Topic,
		WaitForRecipient: frame.Topic != "" && !needsCapability,
		NotifyResolved:   frame.Topic != "" && !frame.Unannounced,
		Reply:            func(payload protocol.Raw, failed bool) { requester.SendReply(id, payload, failed) },
	}
	requester.AddServerRequest(id, func() { h.broker.CloseRequest(request) })
	h.broker.OpenRequest(request, h.listAudience(frame))
}

// sendServerRequest queues message for c. It returns false, and sends nothing, if c cannot respond.
func (h *host) sendServerRequest(c *connection, message envelope.Outgoing) bool {
	if c.inputEnded || c.session.unsupportedRequests[message.Method] {
		return false
	}
	h.sendMessage(c, message)
	c.capacityChanged.Broadcast() // a reader in waitForCapacity must resume in order to reach the response
	return true
}
