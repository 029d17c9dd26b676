package thread

import (
	"context"
	"slices"

	"spindle/plugins/thread/live"
	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const maxQueued = 1000

const queueFeature = "queued submissions"

// editQueue commits change. If it changed the queue, subscribers are notified after the reply.
func (s *service) editQueue(
	ctx context.Context, call *sdk.Call, id string, change func(tx *store.Tx, id string) (changed bool, err error),
) error {
	id, err := s.threads.CheckStored(ctx, id, queueFeature, request.NewNotFoundError)
	if err != nil {
		return err
	}
	return s.threads.WithLease(id, request.NewNotFoundError, func(t *live.Thread) error {
		return s.threads.Commit(t, func(mut *live.Mutation) error {
			changed, err := change(mut.Tx, id)
			if changed {
				call.After(func() {
					sdk.Notify(s.plugin, sdk.ToTopic(id), protocol.ThreadQueueChangedEvent,
						protocol.ThreadQueueChangedNotification{ThreadID: id})
				})
			}
			return err
		})
	})
}

func checkInput(input []protocol.UserInput) error {
	if len(input) == 0 {
		return request.NewInvalidRequestError("only user input can be added to the user-message queue")
	}
	return services.CheckInputSize(input)
}

func (s *service) addQueued(
	ctx context.Context, call *sdk.Call, params protocol.ThreadQueueAddParams,
) (response protocol.ThreadQueueAddResponse, err error) {
	if err := checkInput(params.Input); err != nil {
		return response, err
	}
	queued := protocol.QueuedSubmission{
		ID: protocol.NewID(), Input: params.Input, ClientUserMessageID: params.ClientUserMessageID,
		ResponsesapiClientMetadata: params.ResponsesapiClientMetadata,
	}
	id, err := request.ParseID(request.ThreadLabel, params.ThreadID)
	if err != nil {
		return response, err
	}
	err = s.editQueue(ctx, call, id, func(tx *store.Tx, id string) (bool, error) {
		if len(store.Queue.ListNames(tx, id)) >= maxQueued {
			return false, protocol.InvalidRequest("queueFull", "a queue can have at most %d submissions", maxQueued)
		}
		store.Queue.Append(tx, id, queued.ID, queued)
		return true, nil
	})
	call.After(func() {
		s.threads.IfLoaded(id, "", func(t *live.Thread) error {
			if t.Head.Turn == nil {
				s.threads.WakeTurnPlugin(t)
			}
			return nil
		})
	})
	return protocol.ThreadQueueAddResponse{QueuedSubmission: queued}, err
}

func (s *service) listQueued(
	ctx context.Context, _ *sdk.Call, params protocol.ThreadQueueListParams,
) (response protocol.ThreadQueueListResponse, err error) {
	id, err := s.threads.CheckStored(ctx, params.ThreadID, queueFeature, request.NewNotFoundError)
	if err != nil {
		return response, err
	}
	err = s.durable.Read(ctx, func(tx *store.Tx) (err error) {
		response.Data, response.NextCursor, err = request.Paginate(store.Queue.List(tx, id), params.Cursor, params.Limit, queueFeature)
		return err
	})
	return response, err
}

func (s *service) updateQueued(
	ctx context.Context, call *sdk.Call, params protocol.ThreadQueueUpdateParams,
) (response protocol.ThreadQueueUpdateResponse, err error) {
	if err := checkInput(params.Input); err != nil {
		return response, err
	}
	err = s.editQueue(ctx, call, params.ThreadID, func(tx *store.Tx, id string) (bool, error) {
		queued, found := store.Queue.Get(tx, id, params.QueuedSubmissionID)
		if !found {
			return false, protocol.InvalidRequest("queuedSubmissionNotFound", "queued submission not found: %s", params.QueuedSubmissionID)
		}
		queued.Input = params.Input
		if len(params.ResponsesapiClientMetadata) > 0 {
			queued.ResponsesapiClientMetadata = params.ResponsesapiClientMetadata
		}
		store.Queue.Put(tx, id, queued.ID, queued)
		response.QueuedSubmission = queued
		return true, nil
	})
	return response, err
}

func (s *service) deleteQueued(
	ctx context.Context, call *sdk.Call, params protocol.ThreadQueueDeleteParams,
) (response protocol.ThreadQueueDeleteResponse, err error) {
	err = s.editQueue(ctx, call, params.ThreadID, func(tx *store.Tx, id string) (bool, error) {
		response.Deleted = store.Queue.Delete(tx, id, params.QueuedSubmissionID)
		return response.Deleted, nil
	})
	return response, err
}

func (s *service) reorderQueued(
	ctx context.Context, call *sdk.Call, params protocol.ThreadQueueReorderParams,
) (response protocol.ThreadQueueReorderResponse, err error) {
	return response, s.editQueue(ctx, call, params.ThreadID, func(tx *store.Tx, id string) (bool, error) {
		sorted := func(ids []string) []string { return slices.Sorted(slices.Values(ids)) }
		if !slices.Equal(sorted(store.Queue.ListNames(tx, id)), sorted(params.QueuedSubmissionIDs)) {
			return false, request.NewInvalidRequestError("queue reorder must include every queued submission exactly once")
		}
		store.Queue.Reorder(tx, id, params.QueuedSubmissionIDs)
		return true, nil
	})
}
