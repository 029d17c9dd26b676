// Package pubsub tracks topic subscriptions and pending server requests. It
// performs no I/O and is not safe for concurrent use: the host's mutex guards it.
package pubsub

import (
	"iter"
	"slices"

	"spindle/core/envelope"
	"spindle/sdk/protocol"
)

// maxForwardingHops terminates a cycle of topics that forward to each other.
const maxForwardingHops = 64

// Callbacks are the broker's effects. They run synchronously and may call the broker again.
type Callbacks[C comparable] struct {
	// SendRequest queues a server request for client. It returns false if client cannot respond to it.
	SendRequest func(client C, message envelope.Outgoing) bool

	// OnTopicEmptied runs when topic has no subscribers left.
	OnTopicEmptied func(topic string)

	// OnResolved runs when a request with [ServerRequest.NotifyResolved] ends.
	OnResolved func(topic string, requestID protocol.Raw)
}

// Broker holds the topics and the server requests. C is the caller's client type.
type Broker[C comparable] struct {
	callbacks     Callbacks[C]
	topics        map[string]*topic[C]
	requests      []*ServerRequest[C] // oldest first
	nextRequestID int64
}

type topic[C comparable] struct {
	// subscribers is copy-on-write, because a slow client may be disconnected while a caller iterates over it.
	subscribers []C
	forwardTo   string
}

// NewBroker returns an empty broker.
func NewBroker[C comparable](callbacks Callbacks[C]) *Broker[C] {
	return &Broker[C]{callbacks: callbacks, topics: map[string]*topic[C]{}}
}

func (b *Broker[C]) getOrCreateTopic(name string) *topic[C] {
	if b.topics[name] == nil {
		b.topics[name] = &topic[C]{}
	}
	return b.topics[name]
}

// Subscribe adds client to the topic, and sends it the topic's pending server requests.
func (b *Broker[C]) Subscribe(name string, client C) {
	t := b.getOrCreateTopic(name)
	if !slices.Contains(t.subscribers, client) {
		t.subscribers = append(slices.Clip(t.subscribers), client)
	}
	for _, request := range b.requests {
		if request.Topic != "" && slices.Contains(slices.Collect(b.followForwarding(request.Topic)), name) {
			b.sendRequest(request, client)
		}
	}
}

// IsSubscribed reports whether client subscribes to the topic directly.
func (b *Broker[C]) IsSubscribed(name string, client C) bool {
	t := b.topics[name]
	return t != nil && slices.Contains(t.subscribers, client)
}

// Unsubscribe removes client from the topic, and reports whether it was subscribed.
func (b *Broker[C]) Unsubscribe(name string, client C) bool {
	if !b.IsSubscribed(name, client) {
		return false
	}
	t := b.topics[name]
	t.subscribers = slices.DeleteFunc(slices.Clone(t.subscribers), func(other C) bool { return other == client })
	b.NotifyIfEmpty(name)
	return true
}

// RemoveClient removes a disconnected client from all server requests and topics.
func (b *Broker[C]) RemoveClient(client C) {
	b.RemoveRecipient(client)
	for name := range b.topics {
		b.Unsubscribe(name, client)
	}
}

// NotifyIfEmpty calls [Callbacks.OnTopicEmptied] if the topic has no subscribers, and deletes it unless it is forwarded.
func (b *Broker[C]) NotifyIfEmpty(name string) {
	t := b.getOrCreateTopic(name)
	if len(t.subscribers) > 0 {
		return
	}
	if t.forwardTo == "" {
		delete(b.topics, name)
	}
	b.callbacks.OnTopicEmptied(name)
}

// ForwardTopic makes messages for the topic from also reach the subscribers of to.
func (b *Broker[C]) ForwardTopic(from, to string) { b.getOrCreateTopic(from).forwardTo = to }

// DeleteTopic removes a topic's subscriptions and forwarding, without a callback.
func (b *Broker[C]) DeleteTopic(name string) { delete(b.topics, name) }

// TopicCount returns the number of topics.
func (b *Broker[C]) TopicCount() int { return len(b.topics) }

// ListSubscribers returns the subscribers of the topic and of the topics that it forwards to. Do not modify the result.
func (b *Broker[C]) ListSubscribers(name string) []C {
	if t := b.topics[name]; t != nil && t.forwardTo == "" {
		return t.subscribers
	}
	var clients []C
	for hop := range b.followForwarding(name) {
		for _, client := range protocol.Deref(b.topics[hop]).subscribers {
			if !slices.Contains(clients, client) {
				clients = append(clients, client)
			}
		}
	}
	return clients
}

// followForwarding yields name, then each topic that it transitively forwards to.
func (b *Broker[C]) followForwarding(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for range maxForwardingHops {
			if name == "" || !yield(name) || b.topics[name] == nil {
				return
			}
			name = b.topics[name].forwardTo
		}
	}
}
