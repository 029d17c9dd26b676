package services

import (
	"context"
	"unicode/utf8"
	"uuid"

	"spindle/sdk"
	"spindle/sdk/protocol"
)

// Methods of the thread plugin, which commits every lifecycle event of a thread, a turn or an item and then sends its
// notification. Plugins can also call its public methods (goals, read, archive).
var (
	// ThreadAdmit opens a turn on a loaded thread. It applies the change and stores the turn with its prompt, but
	// notifies only of changed settings. The other notifications wait for the turn's Begin event, so that the reply to
	// turn/start precedes them. A repeated call with the same TurnID returns the same admission.
	ThreadAdmit = newRepeatableMethod[AdmitParams, Admission]("private/thread/admit")

	// ThreadAppend commits events atomically, then sends their notifications in order.
	ThreadAppend = newRepeatableMethod[AppendParams, Appended]("private/thread/append")

	// ThreadSync returns once everything that a thread has committed is durable against power loss.
	// Call it before a reply that acknowledges the user's input. Concurrent calls share one fsync.
	ThreadSync = newRepeatableMethod[ThreadRef, protocol.Empty]("private/thread/sync")

	// ThreadLoad returns the state of a loaded thread without opening a turn.
	ThreadLoad = newRepeatableMethod[LoadParams, ThreadState]("private/thread/load")

	// ThreadConfigure changes a loaded thread's settings, and reports whether they changed. It sends no notification;
	// append a SettingsUpdated event for that.
	ThreadConfigure = newPrivateMethod[ConfigureParams, Configured]("private/thread/configure")

	// ThreadSetWaiting sets or clears a flag of the thread's status; see [AskWaiting].
	ThreadSetWaiting = newRepeatableMethod[WaitingParams, protocol.Empty]("private/thread/setWaiting")

	// ThreadSpawn creates and loads a sub-agent's thread, whose topic forwards to
	// its parent's. It sends no thread/started.
	ThreadSpawn = newPrivateMethod[SpawnParams, protocol.Thread]("private/thread/spawn")

	// ThreadUnloaded is sent to plugins when a thread is unloaded, or when a revert replaces its history. The receiver
	// releases the thread's caches, terminals and servers.
	ThreadUnloaded = protocol.Notification[ThreadRef]{Name: "private/thread/unloaded"}

	// ThreadUnsubscribed is sent to plugins, with the connection id, when a client calls thread/unsubscribe.
	ThreadUnsubscribed = protocol.Notification[uint64]{Name: "private/thread/unsubscribed"}
)

// Error kinds of [ThreadAdmit] and [ThreadAppend].
const (
	KindThreadNotFound = "threadNotFound"
	KindNothingToRun   = "nothingToRun" // the TurnSource has no input for a turn
	KindTurnNotOpen    = "turnNotOpen"  // the thread plugin has ended the turn
)

// TurnSource selects the origin of a turn's input.
type TurnSource string

// The sources of a turn.
const (
	FromCaller TurnSource = ""      // AdmitParams.Prompt, if any
	FromQueue  TurnSource = "queue" // QueuedID, or else the queue's head
	FromNext   TurnSource = "next"  // the queue's head, or else an active goal within its budget
)

// AdmitParams requests a turn. The turn plugin runs one turn at a time on a thread, so a turn that is still open was
// lost in a crash: admitting another turn ends it as failed.
type AdmitParams struct {
	ThreadID   string                          `json:"threadId"`
	TurnID     string                          `json:"turnId"`              // a new UUIDv7
	RootTurnID string                          `json:"rootTurnId,omitzero"` // "" if this turn is the root turn
	Source     TurnSource                      `json:"source"`
	QueuedID   string                          `json:"queuedId,omitzero"`
	Prompt     *protocol.ThreadItemUserMessage `json:"prompt,omitzero"`
	Change     *SettingsChange                 `json:"change,omitzero"`
	Known      HistoryMark                     `json:"known"`
}

// Admission is an open turn.
type Admission struct {
	// Turn is the response to turn/start.
	Turn protocol.Turn `json:"turn"`

	// Prompt is the stored user item: the caller's, or the queue's. It is nil for
	// a goal's turn. It is not yet in the model's history.
	Prompt *protocol.ThreadItemUserMessage `json:"prompt"`

	State ThreadState `json:"state"`
}

// LoadParams requests a thread's state, without the history up to Known.
type LoadParams struct {
	ThreadID string      `json:"threadId"`
	Known    HistoryMark `json:"known"`

	// NoHistory leaves History empty.
	NoHistory bool `json:"noHistory,omitzero"`
}

// ThreadState is the state of a thread that a turn needs.
type ThreadState struct {
	SessionID  string `json:"sessionId"`
	ParentID   string `json:"parentId"` // "" unless the thread belongs to a sub-agent
	Depth      int    `json:"depth"`    // 0 unless the thread belongs to a sub-agent
	Originator string `json:"originator"`
	Ephemeral  bool   `json:"ephemeral"`

	Settings  Settings                   `json:"settings"`
	Overrides map[string]protocol.Raw    `json:"overrides"` // see ConfigScope
	Usage     *protocol.ThreadTokenUsage `json:"usage"`
	Goal      *protocol.ThreadGoal       `json:"goal"`

	// ActiveTurnID is the open turn, or "".
	ActiveTurnID string `json:"activeTurnId"`

	// Seq is the sequence number of the last append. The next append uses Seq+1.
	Seq int64 `json:"seq"`

	History History `json:"history"`
}

// HistoryMark is a position in the model's history. The zero value matches no history.
type HistoryMark struct {
	// Epoch changes on every modification of the history other than an append.
	Epoch  string `json:"epoch"`
	Length int    `json:"length"`
}

// History is the model's history since the last compaction, as Responses API
// input items, whatever the provider. The thread plugin does not interpret it.
// A crash can leave a call without its output, or a stored prompt that is not in the history.
type History struct {
	// From is the caller's mark if it is still valid, and otherwise the start of the epoch.
	From  HistoryMark    `json:"from"`
	Items []protocol.Raw `json:"items"`

	// Unsent are stored user items that no SendPrompt has yet put in the history,
	// oldest first. The admitted turn's own prompt is not among them.
	Unsent []*protocol.ThreadItemUserMessage `json:"unsent,omitzero"`
}

// AppendParams is one atomic batch of events. The caller sends one at a time for a thread. A Seq that is already stored
// is acknowledged and not applied again. A failed append has no effect, and its Seq can be reused.
type AppendParams struct {
	ThreadID string  `json:"threadId"`
	Seq      int64   `json:"seq"`
	Events   []Event `json:"events"`
}

// Appended is the state after an append.
type Appended struct {
	Mark HistoryMark          `json:"mark"`
	Goal *protocol.ThreadGoal `json:"goal,omitzero"`
}

// Event has TurnID and exactly one other field set.
type Event struct {
	// TurnID is "" only for History, Compacted and SettingsUpdated outside a
	// turn. It may name an ended turn for a background command's ItemCompleted.
	TurnID string `json:"turnId,omitzero"`

	// Begin sends the turn's first notifications: status active, thread/queue/changed if the turn consumed queued
	// input, and turn/started.
	Begin bool `json:"begin,omitzero"`

	// StorePrompt stores the user item of turn/steer without sending a notification.
	StorePrompt *protocol.ThreadItemUserMessage `json:"storePrompt,omitzero"`

	// SendPrompt is the id of a stored user item that this append adds to the history. If the item belongs to the open
	// turn, it moves to the end of the turn's items, and item/started and item/completed are sent.
	SendPrompt string `json:"sendPrompt,omitzero"`

	// The thread plugin sets an item's startedAtMs and completedAtMs.
	ItemStarted   protocol.ThreadItem `json:"itemStarted,omitzero"`
	ItemCompleted protocol.ThreadItem `json:"itemCompleted,omitzero"`

	// Background is the id of a started command that may outlive the turn.
	Background string `json:"background,omitzero"`

	// History is appended to the model's history; Compacted replaces it.
	History   []protocol.Raw `json:"history,omitzero"`
	Compacted []protocol.Raw `json:"compacted,omitzero"`

	// Hold stores items that must not be added to the history in the middle of a response. Release is the number of
	// such items to add now, oldest first. The end of the turn adds the rest.
	Hold    []protocol.Raw `json:"hold,omitzero"`
	Release int            `json:"release,omitzero"`

	// Usage adds one model response to the totals and to an active goal, and
	// sends thread/tokenUsage/updated.
	Usage *Usage `json:"usage,omitzero"`

	// Charge records one model request, for thread/usage/list.
	Charge *Charge `json:"charge,omitzero"`

	// SettingsUpdated sends thread/settings/updated.
	SettingsUpdated bool `json:"settingsUpdated,omitzero"`

	// Notice is sent to the thread's subscribers in order with the notifications of the other events.
	Notice *Notice `json:"notice,omitzero"`

	// End closes the turn and completes its open items, except for background items. It sends notifications for the
	// turn's unsent prompts, and then the final error, read state, status and turn/completed. If a completed turn
	// leaves queued input or an active goal, [TurnWake] follows.
	End *End `json:"end,omitzero"`
}

// Usage is the token usage of one model response.
type Usage struct {
	Last          protocol.TokenUsageBreakdown `json:"last"`
	ContextWindow *int64                       `json:"contextWindow"`

	// Estimate sets Last without adding to the totals, as after a compaction.
	Estimate bool `json:"estimate,omitzero"`
}

// AddTokens returns the sum of two token counts.
func AddTokens(a, b protocol.TokenUsageBreakdown) protocol.TokenUsageBreakdown {
	a.TotalTokens += b.TotalTokens
	a.InputTokens += b.InputTokens
	a.CachedInputTokens += b.CachedInputTokens
	a.CacheWriteInputTokens += b.CacheWriteInputTokens
	a.OutputTokens += b.OutputTokens
	a.ReasoningOutputTokens += b.ReasoningOutputTokens
	return a
}

// Charge is the tokens and the cost of one model request.
type Charge struct {
	Provider string                       `json:"provider"`
	Model    string                       `json:"model"`
	Tokens   protocol.TokenUsageBreakdown `json:"tokens"`

	// CostUSD is nil if the model's price or the request's tokens are unknown.
	CostUSD *float64 `json:"costUsd,omitzero"`
}

// Notice is a notification that is not stored.
type Notice struct {
	Method string       `json:"method"`
	Params protocol.Raw `json:"params"`
}

// End is the outcome of a turn.
type End struct {
	Status protocol.TurnStatus `json:"status"`
	Error  *protocol.TurnError `json:"error"`
}

// ConfigureParams changes settings for subsequent turns.
type ConfigureParams struct {
	ThreadID string         `json:"threadId"`
	Change   SettingsChange `json:"change"`
}

// Configured is the result of [ThreadConfigure].
type Configured struct {
	Changed bool `json:"changed"`
}

// SpawnParams creates a child thread with its parent's settings and overrides.
type SpawnParams struct {
	ParentID string         `json:"parentId"`
	Change   SettingsChange `json:"change"`
	Nickname string         `json:"nickname"`
	Role     string         `json:"role"` // ignored by the bundled thread plugin

	// History is the model's history that the child starts with.
	History []protocol.Raw `json:"history"`
}

// WaitingParams sets the flag that Key identifies, or clears it if Flag is "".
type WaitingParams struct {
	ThreadID string                    `json:"threadId"`
	Key      string                    `json:"key"`
	Flag     protocol.ThreadActiveFlag `json:"flag,omitzero"`

	// Plugin is the caller's name, so that its flags are cleared when its process exits.
	Plugin string `json:"plugin"`
}

// AskWaiting sends a server request to a thread's subscribers, and sets flag in the thread's status until it ends.
func AskWaiting[P, R any](
	ctx context.Context, p *sdk.Plugin, threadID string, flag protocol.ThreadActiveFlag, request protocol.ServerRequest[P, R], params P,
) (response R, err error) {
	clearParams := WaitingParams{ThreadID: threadID, Key: uuid.New().String(), Plugin: p.Env().Name}
	setParams := clearParams
	setParams.Flag = flag
	uncancellable := context.WithoutCancel(ctx) // after a cancelled call, the flag could be cleared before it is set
	if _, err := sdk.Invoke(uncancellable, p, ThreadSetWaiting, setParams); err != nil {
		return response, err
	}
	response, err = sdk.Ask(ctx, p, sdk.ToTopic(threadID), request, params)
	if _, err := sdk.Invoke(uncancellable, p, ThreadSetWaiting, clearParams); err != nil {
		p.Log().Debug("cannot clear a waiting flag", "thread", threadID, "error", err)
	}
	return response, err
}

// CheckInputSize rejects a prompt that is too long to start, steer or queue.
func CheckInputSize(input []protocol.UserInput) error {
	const maxInputRunes = 1 << 20
	runeCount := 0
	for _, part := range input {
		if text, ok := part.(*protocol.UserInputText); ok {
			runeCount += utf8.RuneCountInString(text.Text)
		}
	}
	if runeCount > maxInputRunes {
		return protocol.InvalidParams("inputTooLarge", "Input exceeds the maximum length of %d characters.", maxInputRunes).
			With("input_error_code", "input_too_large").With("max_chars", maxInputRunes).With("actual_chars", runeCount)
	}
	return nil
}
