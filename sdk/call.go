package sdk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"

	"spindle/internal/panics"
	"spindle/sdk/protocol"
	"spindle/sdk/wire"
)

// Call is a request that a handler is serving.
type Call struct {
	// Plugin is the plugin that serves the request.
	Plugin *Plugin

	// Client is the sender. It is nil if the sender is another plugin.
	Client *Client

	// Subscribed reports that the client subscribes to the topic named by the method's scope field. If that topic is a
	// thread, the thread is loaded.
	Subscribed bool

	method    string
	requestID protocol.RequestId

	id         uint64
	cancel     context.CancelFunc
	afterReply []func()
	topic      string
	credit     chan struct{}

	mu           sync.Mutex
	replied      bool
	returned     bool
	released     bool // the host has been notified that the request's queue is free
	unackedBytes int  // size of the PROGRESS payloads that the caller has not consumed yet
}

// Caller returns the audience that consists of the client that sent the request. If a plugin sent it, the audience is
// [ToPlugins].
func (c *Call) Caller() Audience {
	if c.Client == nil {
		return ToPlugins
	}
	return ToConnection(c.Client.Connection)
}

// Sequence increases in the order in which the host sent its calls, which can differ from the order in which their
// handlers start.
func (c *Call) Sequence() uint64 { return c.id }

// CancelRequest cancels the context of an earlier request of the same client, if this plugin is still serving it under
// that method. The handler of that request replies as usual.
func (c *Call) CancelRequest(method string, id protocol.RequestId) {
	if c.Client == nil {
		return
	}
	c.Plugin.mu.Lock()
	defer c.Plugin.mu.Unlock()
	for _, other := range c.Plugin.incoming {
		isSameClient := other.Client != nil && other.Client.Connection == c.Client.Connection
		if isSameClient && other.method == method && bytes.Equal(other.requestID, id) {
			other.cancel()
		}
	}
}

// WaitForCapacity blocks while the client's output backlog is too large. Replies are not subject to backpressure, so a
// handler calls this before it builds a very large one.
func (c *Call) WaitForCapacity() { c.Plugin.waitForCapacity(c.Caller()) }

// After runs work once the handler has returned without an error and its reply has been sent, but before the request's
// queue is released. Use it for notifications that must follow the response.
func (c *Call) After(work func()) { c.afterReply = append(c.afterReply, work) }

// SubscribeOnReply makes a successful reply atomically subscribe the caller to a topic and replay the topic's open
// server requests. The caller receives every notification that this plugin sends after the reply, and none that it sent
// before.
func (c *Call) SubscribeOnReply(topic string) { c.topic = topic }

// acceptCall registers a call from the host and starts its handler. It runs on the stream's reader, so that a CANCEL
// frame that follows finds the call.
func (p *Plugin) acceptCall(frame *wire.Frame) {
	call := &Call{Plugin: p, Subscribed: frame.Subscribed, id: frame.Id, method: frame.Method, requestID: frame.RequestId}
	if c := frame.Client; c != nil {
		call.Client = &Client{
			Connection: c.Connection, Name: c.Name, Version: c.Version, ExperimentalAPI: c.ExperimentalApi,
			Attestation: c.Attestation, FormElicitation: c.FormElicitation, Extensions: c.Extensions,
		}
	}
	// Not derived from p.ctx, whose lock every call would otherwise share.
	ctx, cancel := context.WithCancel(WithTrace(context.Background(), frame.Trace))
	call.cancel = cancel
	p.mu.Lock()
	p.incoming[call.id] = call
	p.mu.Unlock()
	p.spawn(func() {
		<-p.started
		err := panics.Catch(func() error { return call.runHandler(ctx, frame) })
		if panicErr, ok := errors.AsType[*panics.Error](err); ok {
			err = protocol.Internal(protocol.KindInternal, "plugin %s failed in %s: %v", p.env.Name, frame.Method, panicErr.Value)
		}
		if err != nil {
			call.sendError(err, false)
		}
		call.finish()
	})
}

func (c *Call) runHandler(ctx context.Context, frame *wire.Frame) error {
	handle := c.Plugin.handlers[frame.Method]
	if handle == nil {
		return protocol.InvalidRequest(protocol.KindUnknownMethod, "plugin %s does not serve %s", c.Plugin.env.Name, frame.Method)
	}
	if err := handle(ctx, c, frame.Payload); err != nil {
		return err
	}
	for _, work := range c.afterReply {
		work()
	}
	return nil
}

func (c *Call) sendResponse(response any, held bool) {
	payload, err := protocol.Marshal(response)
	if err != nil {
		c.sendError(fmt.Errorf("cannot encode the response: %w", err), held)
		return
	}
	c.sendPayload(payload, false, held)
}

func (c *Call) sendError(err error, held bool) {
	payload, _ := c.Plugin.encode("an error", protocol.AsError(err))
	c.sendPayload(payload, true, held)
}

func (c *Call) sendPayload(payload protocol.Raw, failed, held bool) {
	c.sendFrame(&wire.Frame{Payload: payload, Failed: failed}, held)
}

// sendFrame sends the call's only reply and drops any later one. If held is true and the handler is still running, the
// host keeps the request's queue blocked until [Call.finish].
func (c *Call) sendFrame(reply *wire.Frame, held bool) {
	c.mu.Lock()
	if c.replied {
		c.mu.Unlock()
		c.Plugin.link.Drop(reply)
		return
	}
	held = held && !c.returned
	c.replied, c.released = true, !held
	isComplete := c.returned
	c.mu.Unlock()

	reply.Kind, reply.Id, reply.Held, reply.Topic = wire.Kind_KIND_REPLY, c.id, held, c.topic
	c.Plugin.link.SendWait(reply)
	if held {
		c.Plugin.link.Yield()
	}
	if isComplete {
		c.unregister()
	}
}

// finish runs when the handler has returned. It releases the request's queue unless the reply has done so.
func (c *Call) finish() {
	c.mu.Lock()
	c.returned = true
	needsRelease, isComplete := !c.released, c.replied
	c.mu.Unlock()

	if needsRelease {
		c.Plugin.link.Send(&wire.Frame{Kind: wire.Kind_KIND_RELEASE, Id: c.id})
	}
	if isComplete {
		c.unregister()
	}
}

func (c *Call) unregister() {
	c.cancel()
	c.Plugin.mu.Lock()
	defer c.Plugin.mu.Unlock()
	delete(c.Plugin.incoming, c.id)
}
