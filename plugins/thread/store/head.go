package store

import (
	"slices"

	"spindle/sdk/protocol"
)

// Head is the small part of a thread that changes in every commit. Only the owner of the thread's lease writes it.
type Head struct {
	// Ordinal is the last ordinal that was allocated. No ordinal is reused, even after a revert.
	Ordinal int64 `json:"ordinal"`

	// Seq is the sequence number of the last append. Epoch changes whenever the model's history changes other than by appending.
	Seq   int64  `json:"seq"`
	Epoch string `json:"epoch"`

	Context   Context              `json:"context"`
	Turn      *OpenTurn            `json:"turn,omitzero"`
	OpenItems []OpenItem           `json:"open,omitempty"`
	Waiting   []WaitFlag           `json:"waiting,omitempty"`
	Goal      *protocol.ThreadGoal `json:"goal,omitzero"`

	Failed    bool `json:"failed,omitzero"`    // the last turn failed
	Prompted  bool `json:"prompted,omitzero"`  // the thread has a preview
	Continued bool `json:"continued,omitzero"` // Spindle, and not only an import, has changed the conversation

	// Outbox has the notifications of the commit CommitNumber. A restarted plugin sends them if its predecessor did not.
	CommitNumber int64         `json:"step"`
	Outbox       []OutboxEntry `json:"outbox,omitempty"`
}

// Context describes the model's input at one point. Each turn stores its initial Context, which a fork or a revert restores.
type Context struct {
	// HistoryLength counts the items of the model's history since the last compaction.
	HistoryLength int `json:"historyLength"`

	Usage       *protocol.ThreadTokenUsage `json:"usage,omitzero"`
	UsageTurnID string                     `json:"usageTurnId,omitzero"`

	// Unsent are the prompts that are stored but not yet in the history.
	Unsent []ItemRef `json:"unsent,omitempty"`
}

// OpenTurn is a turn that has not ended.
type OpenTurn struct {
	ID        string `json:"id"`
	RootID    string `json:"rootId,omitzero"` // "" if it is its own root
	Ordinal   int64  `json:"ordinal"`
	StartedMs int64  `json:"startedMs"`
	Started   bool   `json:"begun,omitzero"`
	FromQueue bool   `json:"fromQueue,omitzero"`

	// GoalChargePending is set if the model ended the goal in a response whose tokens are not yet added to the goal's usage.
	GoalChargePending bool `json:"owesGoal,omitzero"`

	// The ordinals of its first prompt, its last item and its last answer, or 0.
	Prompt   int64 `json:"prompt,omitzero"`
	LastItem int64 `json:"lastItem,omitzero"`
	Answer   int64 `json:"answer,omitzero"`

	// PendingHistory has items that are stored, but whose position in the model's history is not yet determined.
	PendingHistory []protocol.Raw `json:"held,omitempty"`
}

// ItemRef identifies a stored item.
type ItemRef struct {
	ID      string `json:"id"`
	TurnID  string `json:"turnId"`
	Ordinal int64  `json:"ordinal"`
}

// OpenItem is an item that has started and has not completed.
type OpenItem struct {
	ItemRef
	StartedMs  int64 `json:"startedMs"`
	Background bool  `json:"background,omitzero"`
}

// WaitFlag is a flag of the thread's active status, and the plugin that set it.
type WaitFlag struct {
	Key    string                    `json:"key"`
	Flag   protocol.ThreadActiveFlag `json:"flag"`
	Plugin string                    `json:"plugin"`
}

// OutboxEntry is a notification. For an item notification, the store has the item's ordinal instead of Params.
type OutboxEntry struct {
	Method       string       `json:"method"`
	ToAll        bool         `json:"toAll,omitzero"`
	Experimental bool         `json:"gated,omitzero"`
	Params       protocol.Raw `json:"params,omitzero"`
	Item         int64        `json:"item,omitzero"`
}

// AllocateOrdinal returns the next unused ordinal.
func (h *Head) AllocateOrdinal() int64 {
	h.Ordinal++
	return h.Ordinal
}

// Clone returns a copy that can be modified without affecting h.
func (h Head) Clone() Head {
	h.OpenItems, h.Waiting, h.Context.Unsent = slices.Clone(h.OpenItems), slices.Clone(h.Waiting), slices.Clone(h.Context.Unsent)
	if h.Turn != nil {
		h.Turn = new(*h.Turn)
	}
	if h.Goal != nil {
		h.Goal = new(*h.Goal)
	}
	return h
}

// HasOpenWork reports whether a turn or an item is open.
func (h *Head) HasOpenWork() bool { return h.Turn != nil || len(h.OpenItems) > 0 }
