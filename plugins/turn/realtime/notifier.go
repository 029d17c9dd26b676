package realtime

import (
	"spindle/sdk"
	"spindle/sdk/protocol"
)

// The reasons of thread/realtime/closed.
const (
	reasonRequested       = "requested"
	reasonTransportClosed = "transport_closed"
	reasonError           = "error"
)

// notifier sends notifications to the subscribers of a thread.
type notifier struct {
	plugin   *sdk.Plugin
	threadID string
}

func (n notifier) notify[P any](notification protocol.Notification[P], params P) {
	sdk.Notify(n.plugin, sdk.ToTopic(n.threadID), notification, params)
}

func (n notifier) notifyError(text string) {
	n.notify(protocol.ThreadRealtimeErrorEvent, protocol.ThreadRealtimeErrorNotification{ThreadID: n.threadID, Message: text})
}

func (n notifier) notifyClosed(reason string) {
	n.notify(protocol.ThreadRealtimeClosedEvent, protocol.ThreadRealtimeClosedNotification{ThreadID: n.threadID, Reason: &reason})
}

func (n notifier) notifyItemStarted(item protocol.ThreadRealtimeItem) {
	n.notify(protocol.ThreadRealtimeItemStartedEvent, protocol.ThreadRealtimeItemStartedNotification{ThreadID: n.threadID, Item: item})
}

func (n notifier) notifyItemCompleted(item protocol.ThreadRealtimeItem) {
	n.notify(protocol.ThreadRealtimeItemCompletedEvent, protocol.ThreadRealtimeItemCompletedNotification{ThreadID: n.threadID, Item: item})
}

// notifyInstantItem starts and completes an item that has no deltas.
func (n notifier) notifyInstantItem(item protocol.ThreadRealtimeItem) {
	n.notifyItemStarted(item)
	n.notifyItemCompleted(item)
}

// notifyItemAdded forwards an item for which the protocol has no type.
func (n notifier) notifyItemAdded(item any) {
	raw, err := protocol.Marshal(item)
	if err != nil {
		n.notifyError(err.Error())
		return
	}
	n.notify(protocol.ThreadRealtimeItemAddedEvent, protocol.ThreadRealtimeItemAddedNotification{ThreadID: n.threadID, Item: raw})
}

// notifyNotRunning reports an append to a thread without a session. The notification requires a turn id, so it gets an unused one.
func (n notifier) notifyNotRunning() {
	n.notify(protocol.ErrorEvent, protocol.ErrorNotification{
		ThreadID: n.threadID, TurnID: protocol.NewID(),
		Error: protocol.TurnError{Message: "conversation is not running", CodexErrorInfo: protocol.CodexErrorInfoBadRequest},
	})
}
