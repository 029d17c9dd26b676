package store

import (
	"uuid"

	"spindle/sdk/protocol"
)

// NewReadState converts the Unread and ReadRevision fields of a [Thread] to the protocol's type.
func NewReadState(unread, revision string) protocol.ThreadReadState {
	state := protocol.ThreadReadState{Revision: revision}
	if unread == UnreadFromStart {
		state.FirstUnread = &protocol.ThreadUnreadPositionThreadStart{}
	} else if unread != "" {
		state.FirstUnread = &protocol.ThreadUnreadPositionTurn{TurnID: unread}
	}
	return state
}

// MarkUnread sets the first unread position of record to from, where "" marks the thread as read, and returns the
// notification of that change.
func MarkUnread(record *Thread, from string) protocol.ThreadReadStateChangedNotification {
	record.Unread, record.ReadRevision = from, uuid.New().String()
	return protocol.ThreadReadStateChangedNotification{ThreadID: record.ID, ReadState: NewReadState(from, record.ReadRevision)}
}
