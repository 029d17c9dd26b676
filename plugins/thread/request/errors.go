package request

import (
	"spindle/sdk"
	"spindle/sdk/paging"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// Clients match the texts of these errors, and expect a different text from different methods.

// NewNotFoundError reports an unknown thread.
func NewNotFoundError(id string) error {
	return protocol.InvalidRequest(services.KindThreadNotFound, "thread not found: %s", id)
}

// NewNotLoadedError reports an unknown thread to a method that reads it.
func NewNotLoadedError(id string) error {
	return protocol.InvalidRequest(services.KindThreadNotFound, "thread not loaded: %s", id)
}

// NewNoRolloutError reports an unknown thread to a method that loads, archives or deletes it.
func NewNoRolloutError(id string) error {
	return protocol.InvalidRequest(services.KindThreadNotFound, "no rollout found for thread id %s", id)
}

// NewNoConversationError reports an unknown thread to getConversationSummary.
func NewNoConversationError(id string) error {
	return protocol.InvalidRequest(services.KindThreadNotFound, "no rollout found for conversation id %s", id)
}

// NewTurnNotFoundError reports an unknown turn.
func NewTurnNotFoundError(id string) error {
	return protocol.InvalidRequest("turnNotFound", "turn not found: %s", id)
}

// NewEphemeralError reports that feature is not available for the ephemeral thread id.
func NewEphemeralError(feature, id string) error {
	return protocol.InvalidRequest(KindEphemeral, "ephemeral thread does not support %s: %s", feature, id)
}

// KindEphemeral is the data.kind of errors about what an ephemeral thread does not support.
const KindEphemeral = "ephemeralThread"

// NewInvalidCursorError reports a malformed cursor, or one from another list.
func NewInvalidCursorError(cursor string) error {
	return protocol.InvalidRequest(paging.KindInvalidCursor, "invalid cursor: %s", cursor)
}

// NewInvalidRequestError reports an invalid parameter with the JSON-RPC code "invalid request".
func NewInvalidRequestError(format string, args ...any) error {
	return protocol.InvalidRequest(protocol.KindInvalidParams, format, args...)
}

// NewInvalidParamsError reports an invalid parameter with the JSON-RPC code "invalid params". Which of the two codes a
// method uses follows Codex.
func NewInvalidParamsError(format string, args ...any) error {
	return protocol.InvalidParams(protocol.KindInvalidParams, format, args...)
}

// NewArchivedError reports that an archived thread cannot be loaded.
func NewArchivedError(id string) error {
	return protocol.InvalidRequest("threadArchived", "session %s is archived. Unarchive it first.", id)
}

// LogFailure logs err, unless it is nil. It is for errors that no request can return.
func LogFailure(plugin *sdk.Plugin, message, threadID string, err error) {
	if err != nil {
		plugin.Log().Warn(message, "thread", threadID, "error", err)
	}
}
