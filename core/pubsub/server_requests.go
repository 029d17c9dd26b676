package pubsub

import (
	"bytes"
	"slices"
	"strconv"

	"spindle/core/envelope"
	"spindle/core/observe"
	"spindle/sdk/protocol"
)

// ServerRequest is a plugin's pending request to clients. The first response from a recipient resolves it.
type ServerRequest[C comparable] struct {
	Message envelope.Outgoing // [Broker.OpenRequest] sets the ID
	Plugin  string
	Record  *observe.ServerRequest

	// Topic, if set, causes the request to be sent to clients that subscribe later.
	Topic string

	// WaitForRecipient leaves the request pending while it has no recipient; if false, a request without recipients fails.
	WaitForRecipient bool

	// NotifyResolved enables [Callbacks.OnResolved].
	NotifyResolved bool

	// Reply receives the result or the error. It is not called after [Broker.CloseRequest].
	Reply func(payload protocol.Raw, failed bool)

	recipients []C
}

// Recipients returns the clients that may respond.
func (r *ServerRequest[C]) Recipients() []C { return r.recipients }

// OpenRequest assigns request an id and sends it to audience.
func (b *Broker[C]) OpenRequest(request *ServerRequest[C], audience []C) {
	request.Message.ID = strconv.AppendInt(nil, b.nextRequestID, 10)
	b.nextRequestID++
	b.requests = append(b.requests, request)
	for _, client := range audience {
		b.sendRequest(request, client)
	}
	b.failIfNoRecipient(request)
}

func (b *Broker[C]) sendRequest(request *ServerRequest[C], client C) {
	sent := b.callbacks.SendRequest(client, request.Message)
	if sent && !slices.Contains(request.recipients, client) {
		request.recipients = append(request.recipients, client)
	}
}

// ListRequests returns the pending requests, oldest first. Do not modify the result.
func (b *Broker[C]) ListRequests() []*ServerRequest[C] { return b.requests }

// HasPendingRequest reports whether client is a recipient of a pending request.
func (b *Broker[C]) HasPendingRequest(client C) bool {
	return slices.ContainsFunc(b.requests, func(request *ServerRequest[C]) bool { return slices.Contains(request.recipients, client) })
}

// HandleResponse resolves the request that has message's id. It returns false if client is not a recipient of such a request.
func (b *Broker[C]) HandleResponse(client C, message *envelope.Incoming) bool {
	index := slices.IndexFunc(b.requests, func(request *ServerRequest[C]) bool { return bytes.Equal(request.Message.ID, message.ID) })
	if index < 0 || !slices.Contains(b.requests[index].recipients, client) {
		return false
	}
	request := b.requests[index]
	switch {
	case message.ParseError != nil:
		err := protocol.InvalidRequest(protocol.KindInvalidMessage, "the client's response is malformed: %v", message.ParseError)
		b.resolveRequest(request, protocol.MustMarshal(err), true)
	case message.Error != nil:
		b.resolveRequest(request, message.Error, true)
	default:
		b.resolveRequest(request, message.Result, false)
	}
	return true
}

// RemoveRecipient removes a client that can no longer respond from all pending requests.
func (b *Broker[C]) RemoveRecipient(client C) {
	for _, request := range slices.Clone(b.requests) {
		if index := slices.Index(request.recipients, client); index >= 0 {
			request.recipients = slices.Delete(request.recipients, index, index+1)
			b.failIfNoRecipient(request)
		}
	}
}

func (b *Broker[C]) failIfNoRecipient(request *ServerRequest[C]) {
	if len(request.recipients) == 0 && !request.WaitForRecipient {
		err := protocol.Internal(protocol.KindNoClient, "no connected client can respond to %s", request.Message.Method)
		b.resolveRequest(request, protocol.MustMarshal(err), true)
	}
}

func (b *Broker[C]) resolveRequest(request *ServerRequest[C], payload protocol.Raw, failed bool) {
	request.Record.Finish(failed)
	b.CloseRequest(request)
	request.Reply(payload, failed)
}

// CloseRequest removes request without a reply, as when its plugin cancels it or exits.
func (b *Broker[C]) CloseRequest(request *ServerRequest[C]) {
	request.Record.Cancel()
	b.requests = slices.DeleteFunc(b.requests, func(other *ServerRequest[C]) bool { return other == request })
	if request.NotifyResolved {
		b.callbacks.OnResolved(request.Topic, request.Message.ID)
	}
}
