package query

import (
	"context"
	"slices"
	"time"

	"spindle/plugins/thread/render"
	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

// ReadThread serves thread/read.
func (r *Reader) ReadThread(
	ctx context.Context, call *sdk.Call, params protocol.ThreadReadParams, reply *sdk.Reply[protocol.ThreadReadResponse],
) error {
	id, err := request.ParseID(request.ThreadLabel, params.ThreadID)
	if err != nil {
		return err
	}
	ephemeral := r.threads.IsEphemeral(id)
	if params.IncludeTurns {
		if ephemeral {
			return protocol.InvalidRequest(request.KindEphemeral, "ephemeral threads do not support includeTurns")
		}
		call.WaitForCapacity()
	}
	var response protocol.ThreadReadResponse
	var turns []byte
	err = r.threads.View(ctx, id, request.NewNotLoadedError, func(tx *store.Tx, record *store.Thread) error {
		response.Thread = r.threads.ToProtocolThread(tx, record)
		if !ephemeral {
			response.ReadState = new(store.NewReadState(record.Unread, record.ReadRevision))
		}
		if params.IncludeTurns {
			turns = render.EncodeAllTurns(tx, id)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return render.SendResponse(reply, response, render.NewTurnsSplice(turns))
}

// ListLoaded serves thread/loaded/list.
func (r *Reader) ListLoaded(
	_ context.Context, _ *sdk.Call, params protocol.ThreadLoadedListParams,
) (response protocol.ThreadLoadedListResponse, err error) {
	ids := r.threads.ListLoadedIDs()
	if params.Cursor != nil {
		after, err := request.ParseID(request.ThreadLabel, *params.Cursor)
		if err != nil {
			return response, request.NewInvalidCursorError(*params.Cursor)
		}
		ids = slices.DeleteFunc(ids, func(id string) bool { return id <= after })
	}
	if params.Limit != nil && max(1, *params.Limit) < int64(len(ids)) {
		ids = ids[:max(1, *params.Limit)]
		response.NextCursor = &ids[len(ids)-1]
	}
	response.Data = ids
	return response, nil
}

// GetSummary serves getConversationSummary.
func (r *Reader) GetSummary(
	ctx context.Context, _ *sdk.Call, params protocol.GetConversationSummaryParams,
) (response protocol.GetConversationSummaryResponse, err error) {
	id, err := r.threads.ResolveID(protocol.Deref(params.ConversationID), params.RolloutPath)
	if err != nil {
		return response, err
	}
	err = r.threads.View(ctx, id, request.NewNoConversationError, func(_ *store.Tx, record *store.Thread) error {
		response.Summary = protocol.ConversationSummary{
			ConversationID: id,
			Preview:        record.Preview,
			Timestamp:      new(formatTime(record.CreatedMs)),
			UpdatedAt:      new(formatTime(record.UpdatedMs)),
			ModelProvider:  record.Provider,
			Cwd:            record.Cwd,
			CliVersion:     record.CliVersion,
			Source:         record.Source,
		}
		if git := record.Git; git != nil {
			response.Summary.GitInfo = &protocol.ConversationGitInfo{Sha: git.Sha, Branch: git.Branch, OriginURL: git.OriginURL}
		}
		return nil
	})
	return response, err
}

func formatTime(ms int64) string { return time.UnixMilli(ms).UTC().Format("2006-01-02T15:04:05.000Z") }
