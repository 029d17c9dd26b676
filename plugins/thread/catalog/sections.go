package catalog

import (
	"context"
	"slices"
	"time"

	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

func newSectionNotFoundError(id string) error {
	return protocol.InvalidParams("sectionNotFound", "thread section not found: %s", id)
}

// ListSections returns a page of the sections, of which the built-in pinned section is the first.
func (c *Catalog) ListSections(
	ctx context.Context, _ *sdk.Call, params protocol.ThreadSectionListParams,
) (response protocol.ThreadSectionListResponse, err error) {
	err = c.durable.Read(ctx, func(tx *store.Tx) (err error) {
		pinned, _ := tx.FindSection(store.PinnedSectionID)
		sections := slices.Insert(store.Sections.List(tx, store.GlobalOwner), 0, pinned)
		response.Data, response.NextCursor, err = request.Paginate(sections, params.Cursor, params.Limit, "sections")
		return err
	})
	return response, err
}

// CreateSection serves threadSection/create.
func (c *Catalog) CreateSection(
	_ context.Context, _ *sdk.Call, params protocol.ThreadSectionCreateParams,
) (response protocol.ThreadSectionCreateResponse, err error) {
	name, err := request.TrimText("section name", params.Name, maxNameBytes, request.NewInvalidParamsError)
	if err != nil {
		return response, err
	}
	response.Section = protocol.ThreadSection{ID: protocol.NewID(), Name: name, Appearance: params.Appearance}
	return response, c.durable.Write(func(tx *store.Tx) error {
		store.Sections.Append(tx, store.GlobalOwner, response.Section.ID, response.Section)
		return nil
	})
}

// UpdateSection serves threadSection/update.
func (c *Catalog) UpdateSection(
	_ context.Context, _ *sdk.Call, params protocol.ThreadSectionUpdateParams,
) (response protocol.ThreadSectionUpdateResponse, err error) {
	name, err := request.TrimText("section name", params.Name, maxNameBytes, request.NewInvalidParamsError)
	if err != nil {
		return response, err
	}
	if params.SectionID == store.PinnedSectionID {
		return response, request.NewInvalidParamsError("the built-in pinned section cannot be renamed")
	}
	err = c.durable.Write(func(tx *store.Tx) error {
		section, found := tx.FindSection(params.SectionID)
		if !found {
			return newSectionNotFoundError(params.SectionID)
		}
		section.Name = name
		if params.Appearance.Present {
			section.Appearance = params.Appearance.Value
		}
		store.Sections.Put(tx, store.GlobalOwner, section.ID, section)
		response.Section = section
		return nil
	})
	return response, err
}

// DeleteSection deletes a section, and leaves its threads without one.
func (c *Catalog) DeleteSection(
	_ context.Context, call *sdk.Call, params protocol.ThreadSectionDeleteParams,
) (response protocol.ThreadSectionDeleteResponse, err error) {
	if params.SectionID == store.PinnedSectionID {
		return response, request.NewInvalidParamsError("the built-in pinned section cannot be deleted")
	}
	return response, c.durable.Write(func(tx *store.Tx) error {
		deleted := store.Sections.Delete(tx, store.GlobalOwner, params.SectionID)
		if !deleted {
			return newSectionNotFoundError(params.SectionID)
		}
		for _, id := range tx.ListSectionThreads(params.SectionID) {
			c.setSection(tx, call, id, nil)
		}
		return nil
	})
}

// setSection assigns the thread id to sectionID, which may be nil, and notifies clients after the reply.
func (c *Catalog) setSection(tx *store.Tx, call *sdk.Call, id string, sectionID *string) (found bool) {
	_, found = tx.EditThread(id, func(record *store.Thread) {
		if sectionID == nil {
			record.SectionEnteredAt = nil
		} else if *sectionID != protocol.Deref(record.SectionID) {
			record.SectionEnteredAt = new(time.Now().Unix())
		}
		record.SectionID = sectionID
	})
	call.After(func() {
		sdk.Notify(c.plugin, sdk.ToAll, protocol.ThreadSectionChangedEvent, protocol.ThreadSectionChangedNotification{
			ThreadID: id, SectionID: sectionID,
		})
	})
	return found
}

// MoveToSection serves thread/section/move.
func (c *Catalog) MoveToSection(
	ctx context.Context, call *sdk.Call, params protocol.ThreadSectionMoveParams,
) (response protocol.ThreadSectionMoveResponse, err error) {
	if params.SectionID == nil && params.BeforeThreadID != nil {
		return response, request.NewInvalidRequestError("beforeThreadId requires a non-null sectionId")
	}
	id, err := c.threads.CheckStored(ctx, params.ThreadID, "section moves", request.NewNotFoundError)
	if err != nil {
		return response, err
	}
	return response, c.durable.Write(func(tx *store.Tx) error {
		found := c.setSection(tx, call, id, params.SectionID)
		if !found {
			return request.NewNotFoundError(id)
		}
		if params.SectionID == nil {
			return nil
		}
		if _, found := tx.FindSection(*params.SectionID); !found {
			return protocol.InvalidRequest("sectionNotFound", "section %s does not exist", *params.SectionID)
		}
		order, found := moveBefore(tx.ListSectionThreads(*params.SectionID), id, params.BeforeThreadID)
		if !found {
			return request.NewInvalidRequestError("before thread %s is not in section %s", *params.BeforeThreadID, *params.SectionID)
		}
		tx.ReorderSection(order)
		return nil
	})
}

// moveBefore moves id in front of the element before, or to the end if before is nil. found is false if ids does not
// contain before.
func moveBefore(ids []string, id string, before *string) (order []string, found bool) {
	order = slices.DeleteFunc(ids, func(other string) bool { return other == id })
	if before == nil {
		return append(order, id), true
	}
	index := slices.Index(order, *before)
	if index < 0 {
		return nil, false
	}
	return slices.Insert(order, index, id), true
}
