package thread

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"spindle/plugins/thread/codex"
	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/plugins/thread/store/sqlite"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

func (s *service) deleteThread(
	ctx context.Context, call *sdk.Call, params protocol.ThreadDeleteParams,
) (response protocol.ThreadDeleteResponse, err error) {
	id, err := request.ParseID(request.ThreadLabel, params.ThreadID)
	if err != nil {
		return response, err
	}
	if s.threads.IsEphemeral(id) {
		return response, protocol.InvalidRequest(request.KindEphemeral, "thread is not persisted and cannot be deleted: %s", id)
	}
	// If both Spindle and Codex continued the thread, this imports Codex's version as a separate thread, which is not deleted.
	s.imports.Refresh(id)
	var others []string
	err = s.threads.View(ctx, id, request.NewNoRolloutError, func(tx *store.Tx, _ *store.Thread) error {
		attached := tx.ListAttached(id)
		others = append(tx.ListDescendants(id), attached...)
		return checkSideChats(id, attached, params.SavedSideChatIDs)
	})
	if err != nil {
		return response, err
	}
	db, err := s.durable.Get()
	if err != nil {
		return response, err
	}
	var deleted []string
	for _, target := range append([]string{id}, others...) {
		err := db.WithReserve(func() error { return s.threads.StopAndUnload(ctx, target, s.threads.MarkDeleted) })
		switch {
		case err == nil:
			deleted = append(deleted, target)
		case target == id:
			return response, err
		default:
			s.threads.NotifyWarning(call.Caller(), id,
				fmt.Sprintf("Thread %s, which belongs to the deleted thread, could not be deleted: %v", target, err))
		}
	}
	s.eraseText(call, db, deleted)
	call.After(func() {
		for _, id := range deleted {
			sdk.Notify(s.plugin, sdk.ToAll, protocol.ThreadDeletedEvent, protocol.ThreadDeletedNotification{ThreadID: id})
		}
	})
	return response, nil
}

// eraseText erases the text of the deleted threads from every file, and warns the caller about each copy that remains.
func (s *service) eraseText(call *sdk.Call, db *store.Store, deleted []string) {
	// Codex's files are erased first, because removing a log frees disk space without needing any.
	retainedLogs, err := codex.Importer{Home: s.plugin.Env().Home, Store: db}.Erase(s.plugin.Context(), deleted)
	for _, log := range retainedLogs {
		s.threads.NotifyWarning(call.Caller(), log.ThreadID, fmt.Sprintf(
			"The thread is deleted, but Codex's log %s is kept, and the thread's entries in Codex's databases with it, because %s. "+
				"Spindle erases them at a later delete or launch, once that has changed.", log.Path, log.Reason))
	}
	damagedCopy := s.settings.Location(s.plugin.Env().Home) + sqlite.DamagedSuffix
	if _, statErr := os.Stat(damagedCopy); statErr == nil {
		s.threads.NotifyWarning(call.Caller(), deleted[0],
			"The thread is deleted, but "+damagedCopy+", left by a recovery, may have its text: delete that file.")
	}
	for _, id := range deleted {
		err = errors.Join(err, os.RemoveAll(services.GetSavedOutputDir(s.plugin.Env().Home, id)))
	}
	if err := errors.Join(err, s.deleteSnapshots(deleted), db.Purge()); err != nil {
		s.threads.NotifyWarning(call.Caller(), deleted[0],
			fmt.Sprintf("The thread is deleted, but not all of its text could be erased yet: %v", err))
	}
}

// checkSideChats fails unless requested lists exactly the threads in attached.
func checkSideChats(id string, attached, requested []string) error {
	for _, other := range requested {
		if !slices.Contains(attached, other) {
			return request.NewInvalidRequestError("thread %s is not attached to thread %s", other, id)
		}
	}
	for _, other := range attached {
		if !slices.Contains(requested, other) {
			return protocol.InvalidRequest("threadHasAttached",
				"cannot delete thread while attached thread %s exists; delete the attached thread first", other)
		}
	}
	return nil
}
