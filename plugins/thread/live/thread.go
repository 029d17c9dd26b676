package live

import (
	"sync"
	"sync/atomic"
	"time"

	"spindle/plugins/thread/store"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// Thread is the in-memory state of a thread that is loaded, or that a request has locked. Other packages receive it only
// while it is locked, and must not modify it.
type Thread struct {
	ID       string
	refCount int // the goroutines that hold or wait for mu; guarded by Manager.mu

	// snapshot is nil unless the thread is loaded. Reading it does not need mu.
	snapshot atomic.Pointer[snapshot]

	mu sync.Mutex

	// Store is set, and Head is current, while this host holds the lease.
	Store *store.Store
	Head  store.Head

	// The remaining fields are set while the thread is loaded.
	lineage          lineage
	Settings         *services.Settings // immutable; a change replaces the pointer
	Session          Session
	hasNoSubscribers bool
	unloadTimer      *time.Timer
	wakePending      bool // the turn plugin was woken, and has not admitted a turn since

	// The numbers of notification batches: sent in total, sent before the last reply to the turn plugin, and known to have
	// reached the host.
	sentCount, sentAtLastReply, ackedCount int

	// unstoredEnd is a turn's end that was sent to clients but is not committed yet; see failTurnWithoutCommit.
	unstoredEnd *services.End
}

// snapshot is the immutable state of a loaded thread that is readable without its lock.
type snapshot struct {
	status       protocol.ThreadStatus
	environments []protocol.ThreadEnvironment
	ephemeral    bool
	parentID     string
}

type lineage struct {
	sessionID, parentID, originator string
	depth                           int
}

// Session is the state of a loaded thread that is saved as host state, and never in the store.
type Session struct {
	Overrides       map[string]protocol.Raw `json:"overrides,omitzero"`
	Ephemeral       bool                    `json:"ephemeral"`
	UnloadDelaySecs int64                   `json:"unloadDelaySecs"`
}

// IsLoaded reports whether the thread is loaded on this host.
func (t *Thread) IsLoaded() bool { return t.snapshot.Load() != nil }

func (t *Thread) isTurnOpen(turnID string) bool {
	return t.IsLoaded() && t.unstoredEnd == nil && t.Head.Turn != nil && t.Head.Turn.ID == turnID
}

func (t *Thread) publishSnapshot(status protocol.ThreadStatus) {
	t.snapshot.Store(&snapshot{
		status: status, environments: t.Settings.Environments, ephemeral: t.Session.Ephemeral, parentID: t.lineage.parentID,
	})
}

// ackNotifications marks the notifications sent before the previous reply as delivered, which avoids a Sync call: the
// turn plugin sends its next request only after that reply. Call onReply when replying.
func (t *Thread) ackNotifications() (onReply func()) {
	t.ackedCount = max(t.ackedCount, t.sentAtLastReply)
	return func() { t.sentAtLastReply = t.sentCount }
}
