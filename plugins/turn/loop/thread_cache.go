package loop

import (
	"spindle/plugins/turn/history"
	"spindle/plugins/turn/model"
	"spindle/plugins/turn/prompt"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// cachedHistory is a conversation's items and their encodings for the provider.
type cachedHistory struct {
	log       history.Log
	encodings model.EncodingCache
}

// ThreadCache is the state that a loaded thread retains between turns. It has no
// lock: the active turn owns it, or the holder of the session's mutex if there is none. The zero value is empty.
type ThreadCache struct {
	workspace prompt.Workspace

	history cachedHistory
	socket  model.Socket

	config        *turnconfig.Config
	configVersion int64

	isSessionStarted bool
	sessionEndHook   *services.HookParams
	emittedWarnings  map[string]bool
}

// SyncHistory appends the history in state, or replaces the cached history if state has all of it.
func (c *ThreadCache) SyncHistory(state *services.ThreadState) {
	isComplete := state.History.From.Length == 0
	if isComplete {
		c.history = cachedHistory{}
	}
	log := &c.history.log
	log.AppendStored(state.History.Items...)
	if isComplete && state.Usage != nil {
		log.TokenCount = max(log.TokenCount, state.Usage.Last.TotalTokens)
	}
}

// AppendHistory appends items that the caller stores itself.
func (c *ThreadCache) AppendHistory(items ...protocol.Raw) { c.history.log.AppendStored(items...) }

// Close closes the thread's connection to its provider.
func (c *ThreadCache) Close() { c.socket.Close() }

// SessionEndHook returns the parameters of the SessionEnd hooks, or nil if the latest turn found none.
func (c *ThreadCache) SessionEndHook() *services.HookParams { return c.sessionEndHook }
