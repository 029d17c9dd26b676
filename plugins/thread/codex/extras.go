package codex

import (
	"bytes"
	"context"
	"slices"

	"spindle/plugins/thread/store"
	"spindle/sdk/protocol"
)

// An import applies a goal, section, project or attachment only if Codex has changed it since the previous import.
// Otherwise Spindle's value is preserved.

// importedGroups has the id of every section and project that was ever imported, so that a deleted one is not imported again.
var importedGroups = store.Records[string]{Kind: "codexGroup"}

func (im Importer) addGroups(a *databaseState) error {
	var seen []string
	err := im.Store.Read(context.Background(), func(tx *store.Tx) error {
		seen = importedGroups.ListNames(tx, store.GlobalOwner)
		return nil
	})
	if err != nil {
		return err
	}
	sections := slices.DeleteFunc(a.sections, func(s protocol.ThreadSection) bool {
		return s.ID == store.PinnedSectionID || slices.Contains(seen, s.ID)
	})
	projects := slices.DeleteFunc(a.projects, func(p protocol.Project) bool { return slices.Contains(seen, p.ID) })
	if len(sections)+len(projects) == 0 {
		return nil
	}
	return im.Store.Write(func(tx *store.Tx) error {
		for _, section := range sections {
			addGroup(tx, store.Sections, section.ID, section)
		}
		for _, project := range projects {
			addGroup(tx, store.Projects, project.ID, project)
		}
		return nil
	})
}

func addGroup[T any](tx *store.Tx, kind store.Records[T], id string, group T) {
	if _, seen := importedGroups.Get(tx, store.GlobalOwner, id); !seen { // another host may have imported it since the read
		importedGroups.Put(tx, store.GlobalOwner, id, kind.Kind)
		kind.Append(tx, store.GlobalOwner, id, group)
	}
}

func isSameJSON(a, b any) bool { return bytes.Equal(encode(a), encode(b)) }

// applyExtras updates an imported thread if current differs from the extras in its import record.
func (im Importer) applyExtras(previous importRecord, current extras) error {
	if previous.ThreadID == "" || previous.ErasurePending || im.isForeign(previous) || isSameJSON(previous.Extras, current) {
		return nil
	}
	return im.Store.Write(func(tx *store.Tx) error {
		entry, _ := importRecords.Get(tx, store.GlobalOwner, previous.CodexID)
		head, lease, exists := tx.GetHead(entry.ThreadID)
		if !exists {
			return nil
		}
		switch {
		case isSameJSON(entry.Extras.Goal, current.Goal) || head.Continued:
		case tx.IsLeaseHeld(lease):
			current.Goal = entry.Extras.Goal // the thread is loaded, so a later import applies the goal
		default:
			head.Goal = nil
			if current.Goal != nil {
				head.Goal = new(*current.Goal)
				head.Goal.ThreadID = entry.ThreadID
			}
			saveHead(tx, entry.ThreadID, &head)
		}
		updateGroups(tx, entry.ThreadID, &entry.Extras, &current)
		updateAttachments(tx, entry.ThreadID, entry.Extras.Attachments, current.Attachments)
		entry.Extras = current
		importRecords.Put(tx, store.GlobalOwner, entry.CodexID, entry)
		return nil
	})
}

// saveHead stores head, and clears the lease, which no running host may hold.
func saveHead(tx *store.Tx, id string, head *store.Head) {
	tx.AssignLease(id, store.LeaseOwner{})
	tx.SaveHead(id, head, store.Lease{})
}

func updateGroups(tx *store.Tx, id string, previous, current *extras) {
	tx.EditThread(id, func(record *store.Thread) {
		if current.Section != previous.Section {
			record.SectionID, record.SectionEnteredAt = nil, nil
			if _, found := tx.FindSection(current.Section.ID); found {
				record.SectionID, record.SectionPosition = &current.Section.ID, current.Section.Position
				record.SectionEnteredAt = &current.Section.EnteredAt
			}
		}
		if current.ProjectID != previous.ProjectID {
			record.ProjectID = nil
			if _, found := store.Projects.Get(tx, store.GlobalOwner, current.ProjectID); found {
				record.ProjectID = &current.ProjectID
			}
		}
	})
}

func updateAttachments(tx *store.Tx, id string, previous, current []protocol.ThreadAttachment) {
	for _, removed := range subtractAttachments(previous, current) {
		store.Attachments.Delete(tx, id, store.FormatAttachmentName(removed.AttachmentType, removed.IdentityKey))
	}
	for _, added := range subtractAttachments(current, previous) {
		name := store.FormatAttachmentName(added.AttachmentType, added.IdentityKey)
		if _, found := store.Attachments.Get(tx, id, name); !found {
			store.Attachments.Append(tx, id, name, added)
		}
	}
}

func subtractAttachments(all, others []protocol.ThreadAttachment) []protocol.ThreadAttachment {
	return slices.DeleteFunc(slices.Clone(all), func(a protocol.ThreadAttachment) bool {
		return slices.ContainsFunc(others, func(other protocol.ThreadAttachment) bool { return other.ID == a.ID })
	})
}
