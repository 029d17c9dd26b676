package thread

import (
	"context"
	"slices"
	"time"

	"spindle/plugins/thread/live"
	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// stopAndUnloadAll applies work to the thread id and then to its descendants, and returns the ids for which it
// succeeded. Only a failure for id itself is an error.
func (s *service) stopAndUnloadAll(ctx context.Context, id string, descendants []string, work func(*live.Thread) error) ([]string, error) {
	if err := s.threads.StopAndUnload(ctx, id, work); err != nil {
		return nil, err
	}
	return append([]string{id}, slices.DeleteFunc(descendants, func(descendant string) bool {
		err := s.threads.StopAndUnload(ctx, descendant, work)
		request.LogFailure(s.plugin, "cannot archive a descendant thread", descendant, err)
		return err != nil
	})...), nil
}

func (s *service) archiveThread(
	ctx context.Context, call *sdk.Call, params protocol.ThreadArchiveParams,
) (response protocol.ThreadArchiveResponse, err error) {
	id, err := s.threads.ResolveID(params.ThreadID, nil)
	if err != nil {
		return response, err
	}
	var descendants []string
	err = s.threads.View(ctx, id, request.NewNoRolloutError, func(tx *store.Tx, record *store.Thread) error {
		descendants = tx.ListDescendants(id)
		if record.Archived {
			return request.NewNoRolloutError(id)
		}
		return nil
	})
	if err != nil {
		return response, err
	}
	archived, err := s.stopAndUnloadAll(ctx, id, descendants, func(t *live.Thread) error {
		return s.threads.Commit(t, func(mut *live.Mutation) error {
			mut.Tx.EditThread(t.ID, func(record *store.Thread) { record.Archived = true })
			return nil
		})
	})
	call.After(func() {
		for _, id := range archived {
			sdk.Notify(s.plugin, sdk.ToAll, protocol.ThreadArchivedEvent, protocol.ThreadArchivedNotification{ThreadID: id})
		}
	})
	return response, err
}

func (s *service) unarchiveThread(
	ctx context.Context, call *sdk.Call, params protocol.ThreadUnarchiveParams,
) (response protocol.ThreadUnarchiveResponse, err error) {
	id, err := request.ParseID(request.SessionLabel, params.ThreadID)
	if err != nil {
		return response, err
	}
	s.imports.Refresh(id)
	call.After(func() {
		sdk.Notify(s.plugin, sdk.ToAll, protocol.ThreadUnarchivedEvent, protocol.ThreadUnarchivedNotification{ThreadID: id})
	})
	newMissingError := func(id string) error {
		return protocol.InvalidRequest(services.KindThreadNotFound, "no archived rollout found for thread id %s", id)
	}
	if err := s.threads.View(ctx, id, newMissingError, func(*store.Tx, *store.Thread) error { return nil }); err != nil {
		return response, err
	}
	response.Thread, err = s.catalog.EditThread(id, newMissingError, func(_ *store.Tx, record *store.Thread) error {
		if !record.Archived {
			return newMissingError(id)
		}
		record.Archived, record.UpdatedMs = false, time.Now().UnixMilli()
		return nil
	})
	return response, err
}
