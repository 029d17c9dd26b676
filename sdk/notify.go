package sdk

import (
	"context"
	"sync"

	"spindle/sdk/control"
	"spindle/sdk/protocol"
	"spindle/sdk/wire"
)

// Audience selects the recipients of a notification or a server request.
type Audience struct {
	connection   uint64
	topic        string
	internal     bool
	omitResolved bool
}

var (
	// ToAll is every initialized connection.
	ToAll = Audience{}

	// ToPlugins is the running plugins that [Watch] the notification, and no client.
	ToPlugins = Audience{internal: true}
)

// ToConnection is one client.
func ToConnection(connection uint64) Audience { return Audience{connection: connection} }

// ToTopic is a topic's subscribers. A thread's topic is its id.
func ToTopic(topic string) Audience { return Audience{topic: topic} }

// Unannounced returns the same audience, but an [Ask] sent to it is not followed by serverRequest/resolved.
func (a Audience) Unannounced() Audience {
	a.omitResolved = true
	return a
}

// Notify sends a notification, which is delivered before any later message of this plugin. It blocks while the
// audience's output backlog is too large.
func Notify[P any](p *Plugin, to Audience, notification protocol.Notification[P], params P) {
	if payload, ok := p.encode(notification.Name, params); ok {
		NotifyJSON(p, to, notification, payload)
	}
}

// NotifyJSON is [Notify] for params that are already encoded: valid JSON of
// type P on one line, as [protocol.Marshal] writes it. It takes ownership of params.
func NotifyJSON[P any](p *Plugin, to Audience, notification protocol.Notification[P], params protocol.Raw) {
	p.waitForCapacity(to)
	p.link.SendWait(Notice{To: to, Method: notification.Name, Experimental: notification.Experimental, Params: params}.toFrame())
}

// NotifyCopy is like [NotifyJSON], but copies params, so that the caller can reuse one buffer for a stream of large
// notifications.
func NotifyCopy[P any](p *Plugin, to Audience, notification protocol.Notification[P], params protocol.Raw) {
	p.waitForCapacity(to)
	frame := Notice{To: to, Method: notification.Name, Experimental: notification.Experimental, Params: params}.toFrame()
	p.link.Copy(frame)
	p.link.SendWait(frame)
}

// Notice is a notification whose params are encoded, as for [NotifyJSON].
type Notice struct {
	To           Audience
	Method       string
	Experimental bool
	Params       protocol.Raw
}

func (n Notice) toFrame() *wire.Frame {
	return &wire.Frame{
		Kind: wire.Kind_KIND_NOTIFY, Method: n.Method, Payload: n.Params, Experimental: n.Experimental,
		Connection: n.To.connection, Topic: n.To.topic, Internal: n.To.internal,
	}
}

// NotifyAndKeep atomically sends notifications and calls [Plugin.Keep]. If this process crashes, the stored value shows
// the next process whether the notifications were sent.
func (p *Plugin) NotifyAndKeep(notices []Notice, key string, value any) {
	encoded, ok := p.encode(key, value)
	if !ok {
		return
	}
	update, _ := p.encode(key, control.Kept{Key: key, Value: encoded})
	frames := make([]*wire.Frame, 0, len(notices)+1)
	for _, notice := range notices {
		p.waitForCapacity(notice.To)
		frames = append(frames, notice.toFrame())
	}
	p.link.SendWait(append(frames, &wire.Frame{Kind: wire.Kind_KIND_CALL, Method: control.Keep.Name, Payload: update})...)
}

func (p *Plugin) waitForCapacity(to Audience) {
	select {
	case <-p.started:
	default: // a slow client must not cause a start timeout
		return
	}
	if !to.internal {
		p.backpressure.waitUntilResumed(0, p.ctx.Done())
		p.backpressure.waitUntilResumed(to.connection, p.ctx.Done())
	}
}

// Subscribe adds a connection to a topic. See also [Call.SubscribeOnReply].
func (p *Plugin) Subscribe(topic string, connection uint64) {
	p.sendOneWay(control.Subscribe, control.Subscription{Topic: topic, Connection: connection})
}

// Unsubscribe removes a connection from a topic, and reports whether it was subscribed.
func (p *Plugin) Unsubscribe(ctx context.Context, topic string, connection uint64) (bool, error) {
	return Invoke(ctx, p, control.Unsubscribe, control.Subscription{Topic: topic, Connection: connection})
}

// Subscribers lists the connections that receive a topic's messages, directly or by forwarding.
func (p *Plugin) Subscribers(ctx context.Context, topic string) ([]uint64, error) {
	return Invoke(ctx, p, control.Subscribers, control.Subscription{Topic: topic})
}

// ForwardTopic also delivers every message for the topic from to the subscribers of the topic to.
func (p *Plugin) ForwardTopic(from, to string) {
	p.sendOneWay(control.Forward, control.Forwarding{From: from, To: to})
}

// CloseTopic removes a topic's subscribers and its forwarding, without emitting [TopicEmptied].
func (p *Plugin) CloseTopic(topic string) {
	p.sendOneWay(control.CloseTopic, control.Subscription{Topic: topic})
}

// backpressure holds a channel for each connection that the host has paused. The channel is closed when the connection
// resumes. Pausing connection 0 pauses every audience.
type backpressure struct{ byConnection sync.Map }

func (b *backpressure) pause(connection uint64) {
	b.byConnection.LoadOrStore(connection, make(chan struct{}))
}

func (b *backpressure) resume(connection uint64) {
	resumed, ok := b.byConnection.LoadAndDelete(connection)
	if ok {
		close(resumed.(chan struct{}))
	}
}

func (b *backpressure) waitUntilResumed(connection uint64, pluginDone <-chan struct{}) {
	if resumed, ok := b.byConnection.Load(connection); ok {
		select {
		case <-resumed.(chan struct{}):
		case <-pluginDone:
		}
	}
}
