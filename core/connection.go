package core

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"spindle/core/envelope"
	"spindle/core/transport"
	"spindle/internal/tuning"
	"spindle/sdk/control"
	"spindle/sdk/protocol"
)

// connection is the host's state for one connected client.
type connection struct {
	id         uint64
	transport  transport.Conn
	isStdio    bool
	closed     bool
	inputEnded bool

	// session is nil until initialize, and immutable after it.
	session *session

	pendingCount   int        // requests without a reply
	pendingBytes   int        // the total size of their params
	awaitingGuards []*request // in order of arrival

	// capacityChanged is broadcast when a request gets its reply, output is written, or the connection closes.
	capacityChanged sync.Cond
	outbox          outbox
}

// serveConnection reads messages until the client disconnects. It acquires the mutex.
func (h *host) serveConnection(conn transport.Conn, isStdio bool) {
	c := h.addConnection(conn, isStdio)
	go h.runWriteLoop(c)
	for {
		line, err := conn.Read()
		if err != nil && !errors.Is(err, transport.ErrTooLarge) {
			break
		}
		tuning.ScheduleMemoryRelease()
		message := envelope.Parse(line)
		if err != nil {
			message.ParseError = fmt.Errorf("the message is larger than the limit of %d bytes", h.options.Settings.Limits.MessageBytes)
		}
		h.mu.Lock()
		h.handleMessage(c, &message)
		h.mu.Unlock()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if isStdio {
		h.handleStdinEOF(c)
	} else {
		h.closeConnection(c)
	}
}

// addConnection registers a new client and assigns its id. It acquires the mutex.
func (h *host) addConnection(conn transport.Conn, isStdio bool) *connection {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastConnectionID++
	c := &connection{id: h.lastConnectionID, transport: conn, isStdio: isStdio}
	c.capacityChanged.L, c.outbox.hasMessages.L = &h.mu, &h.mu
	h.connections[c.id] = c
	return c
}

func (h *host) closeConnection(c *connection) {
	if c.closed {
		return
	}
	c.closed = true
	delete(h.connections, c.id)
	h.discardOutput(c)
	c.capacityChanged.Broadcast()
	go c.transport.Close()

	h.broker.RemoveClient(c)
	if c.session != nil {
		h.emitEvent(control.ConnectionClosed, c.session.client)
	}
	if c.isStdio {
		h.requestExit(nil)
	}
}

// findClient returns the connection with this id, or nil if it is closed or not initialized.
func (h *host) findClient(id uint64) *connection {
	if c := h.connections[id]; c != nil && c.session != nil {
		return c
	}
	return nil
}

// listClients returns the initialized connections, oldest first.
func (h *host) listClients() []*connection {
	var clients []*connection
	for _, id := range slices.Sorted(maps.Keys(h.connections)) {
		if c := h.findClient(id); c != nil {
			clients = append(clients, c)
		}
	}
	return clients
}

// handleMessage routes one message from c. It may release the mutex while it waits for capacity.
func (h *host) handleMessage(c *connection, message *envelope.Incoming) {
	if message.ID == nil { // a notification, or a malformed message that cannot get a reply
		if message.ParseError != nil {
			h.log.Debug("ignored a malformed message", "connection", c.id, "error", message.ParseError)
		}
		return
	}
	if message.Method == "" {
		handled := h.broker.HandleResponse(c, message)
		if handled {
			return
		}
		if message.IsResponse() && message.ParseError == nil {
			h.log.Debug("ignored a response that matches no pending server request", "connection", c.id, "id", string(message.ID))
			return
		}
	}
	if message.Method != protocol.Initialize.Name {
		h.plugins.WaitForDiscovery()
	}
	overloaded := h.waitForCapacity(c)
	if c.closed {
		return
	}
	r := h.openRequest(c, message)
	switch {
	case message.ParseError != nil:
		h.replyError(r, protocol.InvalidRequest(protocol.KindInvalidMessage, "Invalid request: %v", message.ParseError))
	case overloaded:
		h.replyError(r, protocol.NewError(protocol.CodeOverloaded, protocol.KindOverloaded, "Server overloaded; retry later."))
	default:
		h.admitRequest(r)
	}
}

// waitForCapacity applies backpressure by blocking c's reader. If c has a pending server request, its
// response may be behind the excess requests, so those are reported as overloaded instead of blocking.
func (h *host) waitForCapacity(c *connection) (overloaded bool) {
	for !c.closed {
		atLimit := c.pendingCount >= h.limits.OpenRequests || c.pendingBytes >= h.limits.MessageBytes
		if c.outbox.backlogBytes < h.limits.BacklogBytes/4 && (!atLimit || h.broker.HasPendingRequest(c)) {
			return atLimit
		}
		c.capacityChanged.Wait()
	}
	return false
}
