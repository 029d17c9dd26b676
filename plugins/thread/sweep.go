package thread

import (
	"errors"
	"time"

	"spindle/plugins/thread/codex"
	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
)

// Editors start a thread for each new window, and many of those never receive a prompt.
const (
	unusedThreadRetention = 7 * 24 * time.Hour
	sweepBatchSize        = 32

	// sweepDelay prevents the sweep from competing with the first requests.
	sweepDelay = time.Second
)

// sweepUnusedThreads deletes expired threads that have no content, and completes interrupted deletions.
func (s *service) sweepUnusedThreads() {
	before := time.Now().Add(-unusedThreadRetention).UnixMilli()
	for deleted := sweepBatchSize; deleted == sweepBatchSize; {
		err := s.durable.Write(func(tx *store.Tx) error {
			tx.DeletePartialThreads(before)
			deleted = tx.DeleteUnusedThreads(before, sweepBatchSize)
			return nil
		})
		if err != nil {
			request.LogFailure(s.plugin, "cannot delete unused threads", "", err)
			return
		}
	}
	db := s.durable.GetIfOpen()
	// Without thread ids, Erase retries only the erasures that earlier calls could not complete.
	_, err := codex.Importer{Home: s.plugin.Env().Home, Store: db}.Erase(s.plugin.Context(), nil)
	if db.IsShared() { // on SQLite, store maintenance does this
		err = errors.Join(err, db.Purge())
	}
	request.LogFailure(s.plugin, "cannot complete a deletion", "", err)
}
