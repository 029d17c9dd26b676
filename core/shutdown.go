package core

import (
	"sync"
	"time"

	"spindle/core/router"
)

const (
	// After EOF on stdin, the host exits if its pending requests produce no output for stdinEOFTimeout.
	stdinEOFTimeout = 15 * time.Second

	// drainRequestTimeout limits the wait for pending requests once no plugin is busy. Some, such as a terminal's, never end.
	drainRequestTimeout = 2 * time.Second

	// flushTimeout limits the wait for clients to read their last messages.
	flushTimeout = time.Second
)

// waitUntil waits on cond until isDone returns true or timeout expires. The caller holds cond.L.
func waitUntil(cond *sync.Cond, timeout time.Duration, isDone func() bool) {
	expired := false
	timer := time.AfterFunc(timeout, func() {
		cond.L.Lock()
		defer cond.L.Unlock()
		expired = true
		cond.Broadcast()
	})
	defer timer.Stop()
	for !isDone() && !expired {
		cond.Wait()
	}
}

// handleStdinEOF waits until the requests that were read have their replies written, then exits the host.
func (h *host) handleStdinEOF(c *connection) {
	c.inputEnded = true
	h.broker.RemoveRecipient(c)
	isDone := func() bool { return c.closed || c.pendingCount == 0 && c.outbox.backlogBytes == 0 }
	for hasOutput := true; hasOutput && !isDone(); {
		batchCount := c.outbox.batchCount
		waitUntil(&c.capacityChanged, stdinEOFTimeout, isDone)
		hasOutput = c.outbox.batchCount != batchCount || c.outbox.backlogBytes > 0
	}
	h.requestExit(nil)
}

// drainAndExit waits for the plugins' background work and then for pending requests. It acquires the mutex.
func (h *host) drainAndExit() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.log.Info("draining: waiting for running work; a second signal exits immediately")
	waitUntil(&h.pluginsChanged, h.limits.DrainTimeout, h.plugins.BeginDrain())
	deadline := time.Now().Add(drainRequestTimeout)
	for _, c := range h.listClients() {
		waitUntil(&c.capacityChanged, time.Until(deadline), func() bool { return c.closed || c.pendingCount == 0 })
	}
	h.requestExit(nil)
}

// shutDown stops the plugins, fails the remaining requests and flushes the output. It acquires the mutex.
func (h *host) shutDown() {
	h.plugins.StopAll()

	h.mu.Lock()
	defer h.mu.Unlock()
	for r := range h.requests {
		h.replyError(r, router.NewDrainingError())
	}
	deadline := time.Now().Add(flushTimeout)
	for _, c := range h.connections {
		waitUntil(&c.capacityChanged, time.Until(deadline), func() bool { return c.closed || c.outbox.backlogBytes == 0 })
	}
}
