package supervisor

import (
	"spindle/core/router"
	"spindle/sdk/protocol"
	"spindle/sdk/wire"
)

// Call is a pending call to a plugin. OnReply and OnRelease each run exactly once, even if the plugin exits.
type Call struct {
	OnReply   func(*wire.Frame)
	OnRelease func() // optional; runs when the handler has returned

	onProgress func(*wire.Frame)
	callee     *Process
	id         uint64
	replied    bool
	released   bool

	// undelivered is the CALL frame if callee's link was already closed. It is sent again to the next process.
	undelivered *wire.Frame
}

// outbound is a process's pending call to another plugin, or its pending server request.
type outbound struct {
	call                *Call
	cancelServerRequest func()
}

// CallPlugin sends frame to p as a CALL, and starts p if it is idle.
func (s *Supervisor) CallPlugin(p *Plugin, frame *wire.Frame, call *Call) {
	call.OnReply = s.options.Observer.TraceCall(p.name, frame, call.OnReply)
	s.deliverCall(p, frame, call)
}

func (s *Supervisor) deliverCall(p *Plugin, frame *wire.Frame, call *Call) {
	if p.process == nil {
		switch {
		case s.stopping:
			call.fail(router.NewDrainingError())
			return
		case p.failure != nil:
			call.fail(p.newUnavailableError())
			return
		}
		s.startProcess(p, nil)
	}
	if p.process.isDeferred {
		s.launchDeferred()
	}
	call.undelivered = nil
	if p.process.link.Closed() {
		call.undelivered = frame
	}
	s.callProcess(p.process, frame, call)
	p.process.recordActivity()
}

func (s *Supervisor) callProcess(callee *Process, frame *wire.Frame, call *Call) {
	s.lastCallID++
	call.callee, call.id = callee, s.lastCallID
	callee.calls[call.id] = call
	frame.Kind, frame.Id = wire.Kind_KIND_CALL, call.id
	callee.link.Send(frame)
}

// complete applies a REPLY or RELEASE frame. A REPLY also releases the call, unless it has Held set.
func (c *Call) complete(frame *wire.Frame) {
	isFirstReply := frame.Kind == wire.Kind_KIND_REPLY && !c.replied
	isFirstRelease := !frame.Held && !c.released
	c.replied = c.replied || isFirstReply
	c.released = c.released || isFirstRelease
	if c.replied && c.released && c.callee != nil {
		delete(c.callee.calls, c.id)
	}
	if isFirstReply {
		c.OnReply(frame)
	}
	if isFirstRelease && c.OnRelease != nil {
		c.OnRelease()
	}
}

func (c *Call) fail(err *protocol.Error) {
	c.complete(&wire.Frame{Kind: wire.Kind_KIND_REPLY, Payload: protocol.MustMarshal(err), Failed: true})
}

// relayCall forwards one plugin's call to another. It bypasses the serialization
// queues, because a handler that holds a slot would otherwise deadlock on itself.
func (s *Supervisor) relayCall(caller *Process, frame *wire.Frame) {
	id := frame.Id
	target, err := s.FindPlugin(frame.Method)
	if err == nil && target == nil {
		err = s.NewUnknownMethodError(frame.Method)
	}
	if err != nil {
		caller.SendError(id, err)
		return
	}
	call := &Call{
		OnReply: func(reply *wire.Frame) { caller.SendReply(id, reply.Payload, reply.Failed) },
		onProgress: func(event *wire.Frame) {
			caller.link.Send(&wire.Frame{Kind: wire.Kind_KIND_PROGRESS, Id: id, Payload: event.Payload})
		},
	}
	if id != 0 {
		caller.outbound[id] = outbound{call: call}
	}
	params := frame.Payload
	if route := s.routes.FindRoute(frame.Method); !route.Gates.Private { // private methods carry server-generated ids
		params = route.Scope.CanonicalizeIDs(params)
	}
	s.CallPlugin(target, &wire.Frame{Method: frame.Method, Payload: params, Trace: frame.Trace}, call)
}

// AddServerRequest records the process's ASK frame with this id. cancel runs if the process cancels it or exits.
func (p *Process) AddServerRequest(id uint64, cancel func()) {
	p.outbound[id] = outbound{cancelServerRequest: cancel}
}

// SendReply completes the process's call or server request with this id. The id 0 expects no reply.
func (p *Process) SendReply(id uint64, payload protocol.Raw, failed bool) {
	if id != 0 {
		delete(p.outbound, id)
		p.link.Send(&wire.Frame{Kind: wire.Kind_KIND_REPLY, Id: id, Payload: payload, Failed: failed})
	}
}

// SendError is [Process.SendReply] for an error.
func (p *Process) SendError(id uint64, err *protocol.Error) {
	p.SendReply(id, protocol.MustMarshal(err), true)
}

func (p *Process) cancelOutbound(id uint64) {
	pending := p.outbound[id]
	delete(p.outbound, id)
	switch {
	case pending.call != nil:
		pending.call.undelivered = nil
		pending.call.callee.link.Send(&wire.Frame{Kind: wire.Kind_KIND_CANCEL, Id: pending.call.id})
	case pending.cancelServerRequest != nil:
		pending.cancelServerRequest()
	}
}
