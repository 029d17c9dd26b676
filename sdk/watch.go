package sdk

import (
	"context"
	"slices"

	"spindle/internal/panics"
	"spindle/sdk/control"
	"spindle/sdk/protocol"
	"spindle/sdk/wire"
)

// maxEventBacklogBytes limits the notifications queued for watchers. Above it, notifications addressed to clients are
// dropped with a logged error; events addressed to plugins are always queued.
const maxEventBacklogBytes = 64 << 20

// Events that the host emits. Pass them to [Watch].
var (
	// ConnectionOpened is emitted after the reply to a client's initialize.
	ConnectionOpened = control.ConnectionOpened
	// ConnectionClosed is emitted when a client disconnects. Handlers of its requests may still be running.
	ConnectionClosed = control.ConnectionClosed
	// TopicEmptied is emitted when a topic loses its last subscriber.
	TopicEmptied = control.TopicEmptied
	// PluginDied is emitted when another plugin's process exits.
	PluginDied = control.PluginDied
	// Draining is emitted when the host will exit as soon as no plugin is busy. Start no new work after it.
	Draining = control.Draining
)

type (
	// Subscription names the topic of [TopicEmptied].
	Subscription = control.Subscription
	// PluginExit is the params of [PluginDied]. Identify the plugin by its methods, because the operator chooses its
	// name.
	PluginExit = control.PluginExit
)

// Event is a notification of any method, as passed to the handler of [WatchAll].
type Event struct {
	Method string
	Topic  string
	Params protocol.Raw
}

type watcher func(context.Context, Event)

// Watch calls handle for each notification of this method that the host or another plugin sends, whatever its audience.
// A plugin's watchers run one at a time, in order. A watcher that panics is logged, and still receives the next
// notification. A notification does not start a lazy plugin.
func Watch[P any](p *Plugin, notification protocol.Notification[P], handle func(context.Context, P)) {
	p.watch(notification.Name, func(ctx context.Context, event Event) {
		var params P
		if err := protocol.Unmarshal(event.Params, &params); err != nil {
			p.log.Error("cannot decode a notification", "method", event.Method, "error", err)
			return
		}
		handle(ctx, params)
	})
}

// WatchAll is [Watch] for every notification that other plugins send to clients.
func WatchAll(p *Plugin, handle func(context.Context, Event)) { p.watch(control.WatchAll, handle) }

func (p *Plugin) watch(method string, handle watcher) {
	if !slices.Contains(p.manifest.Watches, method) {
		p.manifest.Watches = append(p.manifest.Watches, method)
	}
	p.watchers[method] = append(p.watchers[method], handle)
}

func (p *Plugin) queueEvent(frame *wire.Frame) {
	if !frame.Internal && p.events.getBacklogBytes() > maxEventBacklogBytes {
		p.log.Error("watchers are too slow: dropped a notification", "method", frame.Method)
		return
	}
	p.events.push(frame)
}

func (p *Plugin) runWatchers() {
	for {
		frame, err := p.events.waitForFrame(p.ctx, nil)
		if err != nil {
			return
		}
		if frame.Kind == wire.Kind_KIND_CALL { // spindle/stop, queued so that earlier events are handled first
			p.spawn(func() { p.stop(frame.Id) })
			continue
		}
		watchers := p.watchers[frame.Method]
		if !frame.Internal {
			watchers = slices.Concat(watchers, p.watchers[control.WatchAll])
		}
		for _, handle := range watchers {
			panics.Log(func() { handle(p.ctx, Event{Method: frame.Method, Topic: frame.Topic, Params: frame.Payload}) })
		}
	}
}
