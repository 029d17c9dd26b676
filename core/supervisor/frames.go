package supervisor

import (
	"errors"

	"spindle/sdk/protocol"
	"spindle/sdk/wire"
)

// handleFrame runs on the stream's reader goroutine, so a plugin's frames take effect in order. It acquires the mutex.
func (s *Supervisor) handleFrame(sender *Process, frame *wire.Frame) {
	var payloadErr error
	if sender.external {
		payloadErr = normalizePayload(frame)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if payloadErr != nil {
		name := sender.plugin.name
		s.log.Error("a plugin sent a malformed payload", "plugin", name, "method", frame.Method, "error", payloadErr)
		err := protocol.Internal(protocol.KindInternal, "plugin %s sent a malformed payload: %v", name, payloadErr)
		if frame.Kind != wire.Kind_KIND_REPLY {
			sender.SendError(frame.Id, err)
			return
		}
		frame.Payload, frame.Failed = protocol.MustMarshal(err), true
	}
	s.dispatchFrame(sender, frame)
}

func (s *Supervisor) dispatchFrame(sender *Process, frame *wire.Frame) {
	switch frame.Kind {
	case wire.Kind_KIND_REPLY, wire.Kind_KIND_RELEASE:
		if call := sender.calls[frame.Id]; call != nil {
			call.complete(frame)
		}
		return // not counted as activity, or each ping's reply would schedule another ping
	case wire.Kind_KIND_PROGRESS:
		if call := sender.calls[frame.Id]; call != nil && call.onProgress != nil {
			call.onProgress(frame)
		}
	case wire.Kind_KIND_NOTIFY:
		s.options.Callbacks.Publish(sender.plugin, frame)
	case wire.Kind_KIND_CALL:
		handled := s.options.Callbacks.HandleCall(sender, frame)
		if !handled {
			s.relayCall(sender, frame)
		}
	case wire.Kind_KIND_ASK:
		s.options.Callbacks.OpenServerRequest(sender, frame)
	case wire.Kind_KIND_CANCEL:
		sender.cancelOutbound(frame.Id)
	case wire.Kind_KIND_CREDIT:
		if call := sender.outbound[frame.Id].call; call != nil {
			call.callee.link.Send(&wire.Frame{Kind: wire.Kind_KIND_CREDIT, Id: call.id, Size: frame.Size})
		}
	default:
		s.log.Warn("ignored a frame of an unexpected kind", "plugin", sender.plugin.name, "kind", frame.Kind)
	}
	sender.recordActivity()
}

// normalizePayload re-encodes a payload that clients will receive as one line of valid JSON, and validates an
// error's fields. An external plugin may use another encoder, whose output could break a client's framing.
func normalizePayload(frame *wire.Frame) (err error) {
	switch frame.Kind {
	case wire.Kind_KIND_REPLY, wire.Kind_KIND_NOTIFY, wire.Kind_KIND_ASK:
	default:
		return nil
	}
	if len(frame.Payload) == 0 {
		frame.Payload = []byte("{}")
	}
	if frame.Kind != wire.Kind_KIND_REPLY && frame.Method == "" {
		return errors.New("the frame has no method")
	}
	if frame.Failed {
		if err := protocol.Decode(frame.Payload, new(protocol.Error)); err != nil {
			return err
		}
	}
	frame.Payload, err = protocol.Marshal(protocol.Raw(frame.Payload))
	return err
}
