package thread

import (
	"context"

	"spindle/plugins/thread/live"
	"spindle/plugins/thread/render"
	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// revert is the state of one thread/revert or thread/rollback.
type revert struct {
	threadID string

	// findTurn returns the first turn to delete.
	findTurn func(tx *store.Tx, threadID string) (store.Turn, error)

	restoresFiles, isDryRun bool
	restored                protocol.FileRestore
}

func (s *service) revertThread(
	ctx context.Context, call *sdk.Call, params protocol.ThreadRevertParams,
) (response protocol.ThreadRevertResponse, err error) {
	findTurn := func(tx *store.Tx, id string) (store.Turn, error) {
		turn, found := tx.FindTurn(id, params.BeforeTurnID)
		if !found {
			return turn, request.NewTurnNotFoundError(params.BeforeTurnID)
		}
		return turn, nil
	}
	r := &revert{threadID: params.ThreadID, findTurn: findTurn, restoresFiles: params.RestoreFiles, isDryRun: params.DryRun}
	err = s.runRevert(ctx, call, r, func(tx *store.Tx, record *store.Thread) error {
		response.Thread = s.threads.ToProtocolThread(tx, record)
		response.TurnsBackwardsCursor, response.ItemsBackwardsCursor = render.ReadNewestCursors(tx, record.ID)
		response.RestoredFiles = r.restored
		return nil
	})
	return response, err
}

func (s *service) rollBackThread(
	ctx context.Context, call *sdk.Call, params protocol.ThreadRollbackParams, reply *sdk.Reply[protocol.ThreadRollbackResponse],
) error {
	if params.NumTurns < 1 {
		return request.NewInvalidRequestError("numTurns must be >= 1")
	}
	findTurn := func(tx *store.Tx, id string) (store.Turn, error) {
		turns := tx.ListTurns(id, store.Span{Through: store.MaxOrdinal, Descending: true, Limit: int(params.NumTurns)})
		if len(turns) == 0 {
			return store.Turn{}, protocol.InvalidRequest("turnNotFound", "thread %s has no turn to roll back", id)
		}
		return turns[len(turns)-1], nil
	}
	var response protocol.ThreadRollbackResponse
	var turns []byte
	r := &revert{threadID: params.ThreadID, findTurn: findTurn, restoresFiles: params.RestoreFiles, isDryRun: params.DryRun}
	err := s.runRevert(ctx, call, r, func(tx *store.Tx, record *store.Thread) error {
		response.RestoredFiles = r.restored
		response.Thread, turns = s.threads.ToProtocolThread(tx, record), render.EncodeAllTurns(tx, record.ID)
		return nil
	})
	if err != nil {
		return err
	}
	return render.SendResponse(reply, response, render.NewTurnsSplice(turns))
}

func (s *service) notifyReverted(id string) {
	sdk.Notify(s.plugin, sdk.ToTopic(id), protocol.ThreadRevertedEvent, protocol.ThreadRevertedNotification{ThreadID: id})
}

// runRevert restores the files and deletes the turns, then calls readResult with a snapshot of the thread.
func (s *service) runRevert(ctx context.Context, call *sdk.Call, r *revert, readResult func(*store.Tx, *store.Thread) error) (err error) {
	r.threadID, err = s.threads.CheckStored(ctx, r.threadID, "reverting", request.NewNotFoundError)
	if err != nil {
		return err
	}
	// Validate first: an invalid request must not interrupt the running turn.
	err = s.durable.Read(ctx, func(tx *store.Tx) error {
		_, err := r.findTurn(tx, r.threadID)
		return err
	})
	if err == nil && !r.isDryRun {
		err = s.threads.StopTurn(ctx, r.threadID)
	}
	if err == nil && r.restoresFiles {
		err = s.restoreFiles(ctx, r)
	}
	if err != nil {
		return err
	}
	if r.isDryRun {
		return s.threads.View(ctx, r.threadID, request.NewNotFoundError, readResult)
	}
	if err := s.deleteTurns(r); err != nil {
		return s.rollBackRestore(r, err)
	}
	if err := s.durable.Sync(); err != nil {
		return err
	}
	call.After(func() { s.notifyReverted(r.threadID) })
	return s.threads.View(ctx, r.threadID, request.NewNotFoundError, readResult)
}

// deleteTurns deletes the turn that r.findTurn returns and all later turns.
func (s *service) deleteTurns(r *revert) error {
	id := r.threadID
	return s.threads.WithLease(id, request.NewNotFoundError, func(t *live.Thread) error {
		if err := s.threads.CloseOpenWork(t); err != nil {
			return err
		}
		err := s.threads.Commit(t, func(mut *live.Mutation) error {
			turn, err := r.findTurn(mut.Tx, id)
			if err == nil {
				mut.TruncateFrom(turn)
			}
			return err
		})
		if err == nil && t.IsLoaded() {
			sdk.Notify(s.plugin, sdk.ToPlugins, services.ThreadUnloaded, services.ThreadRef{ThreadID: id})
		}
		return err
	})
}
