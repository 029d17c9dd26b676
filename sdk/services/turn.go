package services

import "spindle/sdk/protocol"

// Methods of the turn plugin.
var (
	// TurnWake signals that a thread may have queued input or an active goal. If the thread has no running turn, one is
	// admitted with [FromNext]. The call does not wait for that turn.
	TurnWake = newRepeatableMethod[ThreadRef, protocol.Empty]("private/turn/wake")

	// TurnStop interrupts a thread's turn, if any, and returns once its End is appended.
	TurnStop = newRepeatableMethod[ThreadRef, protocol.Empty]("private/turn/stop")

	// TurnRunning lists the ids of the turns that are running or being admitted. After a restart, the thread plugin
	// ends every other open turn.
	TurnRunning = newRepeatableMethod[protocol.Empty, []string]("private/turn/running")
)
