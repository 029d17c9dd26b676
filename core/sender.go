package core

import (
	"sync"

	"spindle/core/envelope"
	"spindle/internal/bufpool"
	"spindle/sdk/wire"
)

// Plugins pause their notifications to a client whose backlog exceeds pauseBytes, until it is below resumeBytes.
const (
	pauseBytes  = 2 << 20
	resumeBytes = 1 << 20
)

// outbox holds a connection's unwritten messages. Adding to it never blocks:
// when it is full, plugins are paused and the client's requests are not read.
type outbox struct {
	hasMessages  sync.Cond
	messages     []envelope.Outgoing
	backlogBytes int // queued or being written
	paused       bool
	batchCount   int // completed writes

	// multicastBytes counts the queued messages that are addressed to a topic or to all clients. One slow
	// socket must not pause messages for other clients, so its connection is closed when this count exceeds limits.backlog_bytes.
	multicastBytes int
}

// sendMessage queues message for c. All output to a client passes through it.
func (h *host) sendMessage(c *connection, message envelope.Outgoing) {
	if c.closed {
		return
	}
	c.outbox.messages = append(c.outbox.messages, message)
	c.outbox.backlogBytes += message.Size()
	c.outbox.hasMessages.Signal()
	if c.outbox.backlogBytes > pauseBytes {
		h.setPaused(c, true)
	}
}

// sendMulticast is sendMessage for a message that is addressed to a topic or to all clients.
func (h *host) sendMulticast(c *connection, message envelope.Outgoing) {
	if !c.isStdio && c.outbox.multicastBytes > h.limits.BacklogBytes {
		h.log.Warn("disconnected a client whose backlog exceeds limits.backlog_bytes", "connection", c.id, "bytes", c.outbox.backlogBytes)
		h.closeConnection(c)
		return
	}
	c.outbox.multicastBytes += message.Size()
	h.sendMessage(c, message)
}

// runWriteLoop writes c's outbox in batches until c closes. It acquires the mutex, and releases it during each write.
func (h *host) runWriteLoop(c *connection) {
	h.mu.Lock()
	defer h.mu.Unlock()
	out := &c.outbox
	var reusableBatch []envelope.Outgoing
	for !c.closed {
		if len(out.messages) == 0 {
			out.hasMessages.Wait()
			continue
		}
		batch, batchBytes := out.messages, out.backlogBytes
		out.messages, out.multicastBytes = reusableBatch, 0

		h.mu.Unlock()
		err := c.transport.Write(batch)
		recyclePayloads(batch)
		reusableBatch = batch[:0]
		h.mu.Lock()

		if err != nil {
			h.log.Info("disconnected a client after a write error", "connection", c.id, "error", err)
			h.closeConnection(c)
		}
		out.batchCount++
		out.backlogBytes -= batchBytes
		if out.backlogBytes < resumeBytes {
			h.setPaused(c, false)
		}
		c.capacityChanged.Broadcast()
	}
}

func recyclePayloads(written []envelope.Outgoing) {
	for i := range written {
		if written[i].OwnsPayload {
			bufpool.Put(written[i].Payload)
		}
	}
	clear(written)
}

func (h *host) discardOutput(c *connection) {
	c.outbox.messages = nil
	h.setPaused(c, false)
	c.outbox.hasMessages.Signal()
}

func (h *host) setPaused(c *connection, paused bool) {
	if c.outbox.paused != paused {
		c.outbox.paused = paused
		h.plugins.Broadcast(c.newFlowControlFrame())
	}
}

func (h *host) listPauseFrames() (frames []*wire.Frame) {
	for _, c := range h.connections {
		if c.outbox.paused {
			frames = append(frames, c.newFlowControlFrame())
		}
	}
	return frames
}

// newFlowControlFrame returns PAUSE or RESUME. For stdio it applies to all notifications; for a socket, only to those addressed to it.
func (c *connection) newFlowControlFrame() *wire.Frame {
	frame := &wire.Frame{Kind: wire.Kind_KIND_RESUME}
	if c.outbox.paused {
		frame.Kind = wire.Kind_KIND_PAUSE
	}
	if !c.isStdio {
		frame.Connection = c.id
	}
	return frame
}
