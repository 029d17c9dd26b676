package thread

import (
	"context"
	"errors"

	"spindle/plugins/thread/live"
	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// restoreFiles undoes the file changes of the turns that r deletes.
func (s *service) restoreFiles(ctx context.Context, r *revert) error {
	params := services.RestoreFilesParams{ThreadID: r.threadID, DryRun: r.isDryRun}
	err := s.durable.Read(ctx, func(tx *store.Tx) error {
		first, err := r.findTurn(tx, r.threadID)
		if err != nil {
			return err
		}
		for _, turn := range tx.ListTurns(r.threadID, store.Span{From: first.Ordinal, Through: store.MaxOrdinal, Descending: true}) {
			params.TurnIDs = append(params.TurnIDs, turn.ID)
		}
		return nil
	})
	if err == nil && !r.isDryRun {
		err = s.checkLease(r.threadID)
	}
	if err != nil {
		return err
	}
	// Not cancellable, since the turns must be deleted if the files are restored.
	r.restored, err = sdk.Invoke(context.WithoutCancel(ctx), s.plugin, services.ExecRestoreFiles, params)
	return err
}

// checkLease fails if another host is writing the thread.
func (s *service) checkLease(id string) error {
	return s.threads.WithLease(id, request.NewNotFoundError, func(*live.Thread) error { return nil })
}

// rollBackRestore undoes the restore of a revert that then failed with cause.
func (s *service) rollBackRestore(r *revert, cause error) error {
	if len(r.restored.Files) == 0 {
		return cause
	}
	_, err := sdk.Invoke(s.plugin.Context(), s.plugin, services.ExecRedoFiles, protocol.ThreadRedoFilesParams{ThreadID: r.threadID})
	return errors.Join(cause, err)
}

func (s *service) redoFiles(ctx context.Context, _ *sdk.Call, params protocol.ThreadRedoFilesParams) (_ protocol.FileRestore, err error) {
	params.ThreadID, err = s.threads.CheckStored(ctx, params.ThreadID, "restoring files", request.NewNotFoundError)
	if err == nil && !params.DryRun {
		err = s.checkLease(params.ThreadID)
	}
	if err != nil {
		return protocol.FileRestore{}, err
	}
	return sdk.Invoke(ctx, s.plugin, services.ExecRedoFiles, params)
}

func (s *service) deleteSnapshots(threadIDs []string) (err error) {
	for _, id := range threadIDs {
		_, deleteErr := sdk.Invoke(s.plugin.Context(), s.plugin, services.ExecDeleteSnapshots, services.ThreadRef{ThreadID: id})
		if !protocol.HasKind(deleteErr, protocol.KindPluginNotLoaded) {
			err = errors.Join(err, deleteErr)
		}
	}
	return err
}
