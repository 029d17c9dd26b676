package mcp

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"spindle/internal/panics"
	"spindle/plugins/mcp/oauth"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

// statusNotifier sends a binding's status notifications in order, without blocking the caller on a slow client.
type statusNotifier struct {
	notifyMu     sync.Mutex
	lastNotified *serverInstance
	sent         chan struct{} // closed when every queued notification has been sent
}

func (n *statusNotifier) enqueue(send func()) {
	previous, sent := n.sent, make(chan struct{})
	n.sent = sent
	go func() {
		defer close(sent)
		if previous != nil {
			<-previous
		}
		panics.Log(send)
	}()
}

// notifyStartup sends "starting" and then the startup result, once per instance.
func (b *binding) notifyStartup(instance *serverInstance) {
	b.notifyMu.Lock()
	defer b.notifyMu.Unlock()
	if b.lastNotified == instance {
		return
	}
	b.lastNotified = instance
	b.enqueue(func() {
		b.sendStatus(protocol.McpServerStartupStateStarting, nil, nil)
		<-instance.done
		switch durationMs := new(instance.startupDuration.Milliseconds()); {
		case instance.err == nil:
			b.sendStatus(protocol.McpServerStartupStateReady, durationMs, nil)
		case errors.Is(instance.err, context.Canceled):
			b.sendStatus(protocol.McpServerStartupStateCancelled, durationMs, nil)
		default:
			b.sendStatus(protocol.McpServerStartupStateFailed, durationMs, instance.err)
		}
	})
}

// notifyRecovery reports an instance that another thread started, if the last result sent to this thread was a failure.
func (b *binding) notifyRecovery(instance *serverInstance) {
	b.notifyMu.Lock()
	hasFailed := b.lastNotified != nil && b.lastNotified.hasFailed()
	b.notifyMu.Unlock()
	if hasFailed && b.getDedicatedInstance() == nil {
		b.notifyStartup(instance)
	}
}

// queueStatus queues one status notification that is not part of a startup.
func (b *binding) queueStatus(status protocol.McpServerStartupState, err error) {
	b.notifyMu.Lock()
	defer b.notifyMu.Unlock()
	b.enqueue(func() { b.sendStatus(status, nil, err) })
}

func (b *binding) sendStatus(status protocol.McpServerStartupState, durationMs *int64, err error) {
	if b.thread.id == noThread {
		return
	}
	name := b.getServer().name
	update := protocol.McpServerStatusUpdatedNotification{ThreadID: &b.thread.id, Name: name, Status: status, DurationMs: durationMs}
	if loginError, ok := errors.AsType[*oauth.LoginRequiredError](err); ok {
		update.Error = new(fmt.Sprintf("The %s MCP server %s.", name, loginError.Reason()))
		if loginError.Reauthenticate {
			update.FailureReason = new(protocol.McpServerStartupFailureReasonReauthenticationRequired)
		}
	} else if err != nil {
		update.Error = new(fmt.Sprintf("MCP client for `%s` failed to start: %v", name, err))
	}
	sdk.Notify(b.thread.manager.plugin, sdk.ToTopic(b.thread.id), protocol.McpServerStartupStatusUpdatedEvent, update)
}
