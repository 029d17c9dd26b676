package catalog

import (
	"context"
	"time"

	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const (
	maxAttachmentKeyBytes     = 256
	maxAttachmentPayloadBytes = 65536
	maxAttachments            = 1000
)

func validateAttachmentName(kind, key string) (string, error) {
	if _, err := request.TrimText("attachmentType", kind, maxAttachmentKeyBytes, request.NewInvalidParamsError); err != nil {
		return "", err
	}
	_, err := request.TrimText("identityKey", key, maxAttachmentKeyBytes, request.NewInvalidParamsError)
	return store.FormatAttachmentName(kind, key), err
}

func newUnknownThreadError(id string) error {
	return protocol.InvalidParams(services.KindThreadNotFound, "thread not found: %s", id)
}

// attachmentKey identifies an attachment, as a request names it.
type attachmentKey struct{ threadID, kind, identity string }

// attachmentChange returns the id of the attachment that it changed, or "".
type attachmentChange func(tx *store.Tx, threadID, recordName string) (attachmentID string, err error)

// editAttachment commits change. If it changed an attachment, clients are notified after the reply.
func (c *Catalog) editAttachment(
	ctx context.Context, call *sdk.Call, target attachmentKey, operation protocol.ThreadAttachmentOperation,
	change attachmentChange,
) error {
	id, kind, key := target.threadID, target.kind, target.identity
	name, err := validateAttachmentName(kind, key)
	if err != nil {
		return err
	}
	if c.threads.IsEphemeral(id) {
		return newUnknownThreadError(id)
	}
	id, err = c.threads.CheckStored(ctx, id, "attachments", newUnknownThreadError)
	if err != nil {
		return err
	}
	return c.durable.Write(func(tx *store.Tx) error {
		if _, found := tx.FindThread(id); !found {
			return newUnknownThreadError(id)
		}
		attachmentID, err := change(tx, id, name)
		if attachmentID != "" {
			call.After(func() {
				sdk.Notify(c.plugin, sdk.ToAll, protocol.ThreadAttachmentUpdatedEvent, protocol.ThreadAttachmentUpdatedNotification{
					ThreadID: id, AttachmentID: attachmentID, AttachmentType: kind, IdentityKey: key, Operation: operation,
				})
			})
		}
		return err
	})
}

// AddAttachment serves thread/attachment/add. An existing attachment with the same type and key is returned unchanged.
func (c *Catalog) AddAttachment(
	ctx context.Context, call *sdk.Call, params protocol.ThreadAttachmentAddParams,
) (response protocol.ThreadAttachmentAddResponse, err error) {
	if len(params.Payload) > maxAttachmentPayloadBytes {
		return response, request.NewInvalidParamsError("attachment payload must not exceed %d bytes", maxAttachmentPayloadBytes)
	}
	key := attachmentKey{params.ThreadID, params.AttachmentType, params.IdentityKey}
	err = c.editAttachment(ctx, call, key, protocol.ThreadAttachmentOperationCreated, func(tx *store.Tx, id, name string) (string, error) {
		if existing, found := store.Attachments.Get(tx, id, name); found {
			response = protocol.ThreadAttachmentAddResponse{Outcome: protocol.ThreadAttachmentAddOutcomeExisting, Attachment: existing}
			return "", nil
		}
		if len(store.Attachments.ListNames(tx, id)) >= maxAttachments {
			return "", request.NewInvalidParamsError("a thread can have at most %d attachments", maxAttachments)
		}
		response = protocol.ThreadAttachmentAddResponse{Outcome: protocol.ThreadAttachmentAddOutcomeCreated,
			Attachment: protocol.ThreadAttachment{
				ID: protocol.NewID(), AttachmentType: params.AttachmentType, IdentityKey: params.IdentityKey, Payload: params.Payload,
				CreatedAt: time.Now().Unix(),
			}}
		store.Attachments.Append(tx, id, name, response.Attachment)
		return response.Attachment.ID, nil
	})
	return response, err
}

// RemoveAttachment serves thread/attachment/remove.
func (c *Catalog) RemoveAttachment(
	ctx context.Context, call *sdk.Call, params protocol.ThreadAttachmentRemoveParams,
) (response protocol.ThreadAttachmentRemoveResponse, err error) {
	key, operation := attachmentKey{params.ThreadID, params.AttachmentType, params.IdentityKey}, protocol.ThreadAttachmentOperationDeleted
	return response, c.editAttachment(ctx, call, key, operation, func(tx *store.Tx, id, name string) (string, error) {
		attachment, _ := store.Attachments.Get(tx, id, name)
		store.Attachments.Delete(tx, id, name)
		return attachment.ID, nil
	})
}

// ListAttachments returns a page of a thread's attachments.
func (c *Catalog) ListAttachments(
	ctx context.Context, _ *sdk.Call, params protocol.ThreadAttachmentListParams,
) (response protocol.ThreadAttachmentListResponse, err error) {
	if err := request.CanonicalizeID(&params.ThreadID); err != nil {
		return response, err
	}
	err = c.durable.Read(ctx, func(tx *store.Tx) (err error) {
		response.Data, response.NextCursor, err = request.Paginate(store.Attachments.List(tx, params.ThreadID), params.Cursor,
			params.Limit, "attachments")
		return convertCursorError(err)
	})
	return response, err
}

// ListAttachmentOwners returns a page of the threads that have an attachment.
func (c *Catalog) ListAttachmentOwners(
	ctx context.Context, _ *sdk.Call, params protocol.ThreadAttachmentOwnerListParams,
) (response protocol.ThreadAttachmentOwnerListResponse, err error) {
	name, err := validateAttachmentName(params.AttachmentType, params.IdentityKey)
	if err != nil {
		return response, err
	}
	after, size := protocol.Deref(params.Cursor), request.ClampPageSize(params.Limit)
	if request.CanonicalizeID(params.Cursor) != nil {
		return response, convertCursorError(request.NewInvalidCursorError(after))
	}
	err = c.durable.Read(ctx, func(tx *store.Tx) error {
		for i, owner := range store.Attachments.ListOwners(tx, name, params.Archived, after, size+1) {
			if i == size {
				response.NextCursor = &response.Data[i-1].ThreadID
				break
			}
			response.Data = append(response.Data, protocol.ThreadAttachmentOwner{ThreadID: owner.ThreadID, Archived: owner.Archived})
		}
		return nil
	})
	return response, err
}
