package catalog

import (
	"cmp"
	"context"

	"spindle/internal/gitcmd"
	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

const maxNameBytes = 4096

// EditThread applies change to a thread's record, which needs no lease, and returns the updated thread.
func (c *Catalog) EditThread(
	id string, newMissingError func(string) error, change func(*store.Tx, *store.Thread) error,
) (threadInfo protocol.Thread, err error) {
	err = c.durable.Write(func(tx *store.Tx) (err error) {
		record, found := tx.EditThread(id, func(record *store.Thread) { err = change(tx, record) })
		if !found {
			return newMissingError(id)
		}
		threadInfo = c.threads.ToProtocolThread(tx, &record)
		return err
	})
	return threadInfo, err
}

// SetName serves thread/name/set.
func (c *Catalog) SetName(
	ctx context.Context, call *sdk.Call, params protocol.ThreadSetNameParams,
) (response protocol.ThreadSetNameResponse, err error) {
	name, err := request.TrimText("thread name", params.Name, maxNameBytes, request.NewInvalidRequestError)
	if err != nil {
		return response, err
	}
	id, err := c.threads.CheckStored(ctx, params.ThreadID, "metadata updates", request.NewNoRolloutError)
	if err != nil {
		return response, err
	}
	_, err = c.EditThread(id, request.NewNoRolloutError, func(_ *store.Tx, record *store.Thread) error {
		record.Name = &name
		return nil
	})
	call.After(func() {
		sdk.Notify(c.plugin, sdk.ToAll, protocol.ThreadNameUpdatedEvent, protocol.ThreadNameUpdatedNotification{
			ThreadID: id, ThreadName: &name,
		})
	})
	return response, err
}

// UpdateMetadata serves thread/metadata/update.
func (c *Catalog) UpdateMetadata(
	ctx context.Context, _ *sdk.Call, params protocol.ThreadMetadataUpdateParams,
) (response protocol.ThreadMetadataUpdateResponse, err error) {
	if params.GitInfo == nil && params.ProjectID == nil && params.DaybreakEnabled == nil {
		return response, request.NewInvalidRequestError("thread metadata update must include at least one field")
	}
	id, err := c.threads.CheckStored(ctx, params.ThreadID, "metadata updates", request.NewNoRolloutError)
	if err != nil {
		return response, err
	}
	var projectChanged bool
	response.Thread, err = c.EditThread(id, request.NewNoRolloutError, func(tx *store.Tx, record *store.Thread) (err error) {
		record.Daybreak = cmp.Or(params.DaybreakEnabled, record.Daybreak)
		if params.GitInfo != nil {
			record.Git, err = patchGit(protocol.Deref(record.Git), *params.GitInfo)
		}
		if err != nil || params.ProjectID == nil {
			return err
		}
		projectChanged = *params.ProjectID != protocol.Deref(record.ProjectID)
		record.ProjectID = protocol.NullIfZero(*params.ProjectID)
		if record.ProjectID == nil {
			return nil
		}
		return CheckProject(tx, *record.ProjectID, protocol.CodeInvalidRequest)
	})
	if err == nil && projectChanged {
		c.notifyThreadProject(id, response.Thread.ProjectID)
	}
	return response, err
}

func patchGit(git protocol.GitInfo, patch protocol.ThreadMetadataGitInfoUpdateParams) (*protocol.GitInfo, error) {
	if patch == (protocol.ThreadMetadataGitInfoUpdateParams{}) {
		return nil, request.NewInvalidRequestError("gitInfo must include at least one field")
	}
	for _, field := range []struct {
		name   string
		target **string
		patch  protocol.Optional[string]
	}{{"sha", &git.Sha, patch.Sha}, {"branch", &git.Branch, patch.Branch}, {"originUrl", &git.OriginURL, patch.OriginURL}} {
		if field.patch.Present {
			*field.target = nil
		}
		if field.patch.Value != nil {
			text, err := request.TrimText("gitInfo."+field.name, *field.patch.Value, maxNameBytes, request.NewInvalidRequestError)
			if err != nil {
				return nil, err
			}
			*field.target = &text
		}
	}
	if git.OriginURL != nil {
		git.OriginURL = new(gitcmd.WithoutCredentials(*git.OriginURL))
	}
	return protocol.NullIfZero(git), nil
}

// UpdateReadState serves thread/readState/update.
func (c *Catalog) UpdateReadState(
	ctx context.Context, _ *sdk.Call, params protocol.ThreadReadStateUpdateParams,
) (response protocol.ThreadReadStateUpdateResponse, err error) {
	id, err := c.threads.CheckStored(ctx, params.ThreadID, "read state", request.NewNotLoadedError)
	if err != nil {
		return response, err
	}
	from := ""
	if _, unread := params.Operation.(*protocol.ThreadReadStateOperationUnread); unread {
		from = store.UnreadFromStart
	}
	// Without the lock, this notification could precede that of a turn's end which was committed earlier.
	unlock := c.threads.Lock(id)
	defer unlock()
	var changed protocol.ThreadReadStateChangedNotification
	_, err = c.EditThread(id, request.NewNotLoadedError, func(_ *store.Tx, record *store.Thread) error {
		if record.ReadRevision != params.ExpectedRevision {
			const conflict = "readStateConflict"
			state := store.NewReadState(record.Unread, record.ReadRevision)
			return protocol.InvalidRequest(conflict, "read state changed").With("reason", conflict).With("readState", state)
		}
		changed = store.MarkUnread(record, from)
		return nil
	})
	if err == nil {
		sdk.Notify(c.plugin, sdk.ToAll, protocol.ThreadReadStateChangedEvent, changed)
	}
	return protocol.ThreadReadStateUpdateResponse{ReadState: changed.ReadState}, err
}
