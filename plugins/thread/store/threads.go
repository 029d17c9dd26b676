package store

import (
	"strings"
	"uuid"

	"spindle/sdk/protocol"
)

// UnreadFromStart is [Thread].Unread for a thread that the user has marked unread.
const UnreadFromStart = "start"

const maxPreviewRunes = 2000

// Thread is the metadata of a thread, as lists return it. Any host may change it without a lease.
type Thread struct {
	ID       string
	Listed   bool
	Archived bool

	CreatedMs, UpdatedMs, RecencyMs int64

	Provider, Cwd                              string
	ParentID, AttachedTo, ProjectID, SectionID *string
	SectionPosition                            int64

	// Unread is the id of the first unread turn, or "".
	Unread, ReadRevision string

	Details
}

// Details is the part of a [Thread] that is stored as JSON, because no query filters by it.
type Details struct {
	SessionID        string                     `json:"sessionId"`
	Source           protocol.SessionSource     `json:"source"`
	HistoryMode      protocol.ThreadHistoryMode `json:"historyMode"`
	CliVersion       string                     `json:"cliVersion"`
	Preview          string                     `json:"preview,omitzero"`
	Name             *string                    `json:"name,omitzero"`
	Model            *string                    `json:"model,omitzero"`
	Effort           *string                    `json:"effort,omitzero"`
	Originator       *string                    `json:"originator,omitzero"`
	ThreadSource     *string                    `json:"threadSource,omitzero"`
	ForkedFromID     *string                    `json:"forkedFromId,omitzero"`
	Git              *protocol.GitInfo          `json:"git,omitzero"`
	Daybreak         *bool                      `json:"daybreak,omitzero"`
	SectionEnteredAt *int64                     `json:"sectionEnteredAt,omitzero"`
}

// SetPreview sets the preview to the start of prompt, and makes the thread appear in lists.
func (t *Thread) SetPreview(prompt string) {
	t.Preview, t.Listed = strings.TrimSpace(prompt), true
	runeCount := 0
	for offset := range t.Preview {
		runeCount++
		if runeCount > maxPreviewRunes {
			t.Preview = t.Preview[:offset]
			break
		}
	}
}

// Title returns the text that the search term of thread/list is matched against.
func (t *Thread) Title() string {
	return strings.TrimSpace(protocol.Deref(t.Name) + "\n" + t.Preview)
}

// Spawn returns the origin of a sub-agent's thread, and the zero value for any other thread.
func (t *Thread) Spawn() (spawn protocol.SubAgentSourceThreadSpawnValue) {
	if source, ok := t.Source.(*protocol.SessionSourceSubAgent); ok {
		if spawned, ok := source.SubAgent.(*protocol.SubAgentSourceThreadSpawn); ok {
			return spawned.ThreadSpawn
		}
	}
	return spawn
}

func (t *Thread) sourceKind() protocol.ThreadSourceKind {
	switch source := t.Source.(type) {
	case protocol.SessionSourceName:
		return protocol.ThreadSourceKind(source)
	case *protocol.SessionSourceSubAgent:
		switch {
		case source.SubAgent == protocol.SubAgentSourceName("review"):
			return protocol.ThreadSourceKindSubAgentReview
		case source.SubAgent == protocol.SubAgentSourceName("compact"):
			return protocol.ThreadSourceKindSubAgentCompact
		case t.Spawn().ParentThreadID != "":
			return protocol.ThreadSourceKindSubAgentThreadSpawn
		}
		return protocol.ThreadSourceKindSubAgentOther
	}
	return protocol.ThreadSourceKindUnknown
}

const (
	threadColumns = `id, listed, archived, created_ms, updated_ms, recency_ms, provider, cwd, parent_id, attached_to,
		project_id, section_id, section_position, unread, read_revision, details`
	threadPlaceholders = `$1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16`
)

func (t *Thread) listScanTargets() []any {
	return []any{&t.ID, &t.Listed, &t.Archived, &t.CreatedMs, &t.UpdatedMs, &t.RecencyMs, &t.Provider, &t.Cwd, &t.ParentID, &t.AttachedTo,
		&t.ProjectID, &t.SectionID, &t.SectionPosition, &t.Unread, &t.ReadRevision, jsonColumn{&t.Details}}
}

func (tx *Tx) encodeThread(t *Thread) []any {
	return []any{t.ID, encodeBool(t.Listed), encodeBool(t.Archived), t.CreatedMs, t.UpdatedMs, t.RecencyMs, t.Provider, t.Cwd,
		t.ParentID, t.AttachedTo,
		t.ProjectID, t.SectionID, t.SectionPosition, t.Unread, t.ReadRevision, tx.encode(&t.Details)}
}

// FindThread returns the thread with id, and whether it exists.
func (tx *Tx) FindThread(id string) (Thread, bool) {
	return First(tx.QueryRows((*Thread).listScanTargets, "SELECT "+threadColumns+" FROM threads WHERE id = $1", id))
}

// AddThread stores a new thread whose lease belongs to owner.
func (tx *Tx) AddThread(t *Thread, head *Head, owner LeaseOwner) {
	t.ReadRevision = uuid.New().String()
	tx.Exec("INSERT INTO threads ("+threadColumns+", source_kind) VALUES ("+threadPlaceholders+", $17)",
		append(tx.encodeThread(t), string(t.sourceKind()))...)
	tx.Exec("INSERT INTO heads (thread_id, holder, yielding, head) VALUES ($1, $2, 0, $3)", t.ID, owner.String(), tx.encode(head))
	tx.addMessage(t.ID, titleOrdinal, t.Title())
}

// EditThread applies edit to a thread. It returns the updated thread, and whether it exists.
func (tx *Tx) EditThread(id string, edit func(*Thread)) (Thread, bool) {
	t, found := tx.FindThread(id)
	if !found {
		return t, false
	}
	title := t.Title()
	edit(&t)
	tx.Exec(`UPDATE threads SET listed = $2, archived = $3, created_ms = $4, updated_ms = $5, recency_ms = $6, provider = $7, cwd = $8,
		parent_id = $9, attached_to = $10, project_id = $11, section_id = $12, section_position = $13, unread = $14, read_revision = $15,
		details = $16 WHERE id = $1`, tx.encodeThread(&t)...)
	if t.Title() != title {
		if title != "" {
			tx.deleteMessages(id, titleOrdinal, titleOrdinal)
		}
		tx.addMessage(id, titleOrdinal, t.Title())
	}
	return t, true
}

// RecordTurnStart updates a thread's timestamps for the start of a turn.
func (tx *Tx) RecordTurnStart(id string, nowMs int64) {
	tx.Exec("UPDATE threads SET updated_ms = $1, recency_ms = $1 WHERE id = $2", nowMs, id)
}

// RecordTurnEnd updates a thread's timestamp for the end of a turn. If unreadTurnID is not "", it also marks that turn
// as unread, unless an earlier one is, and returns the new read state.
func (tx *Tx) RecordTurnEnd(id string, nowMs int64, unreadTurnID string) (unread, revision string) {
	if unreadTurnID == "" {
		tx.Exec("UPDATE threads SET updated_ms = $1 WHERE id = $2", nowMs, id)
		return "", ""
	}
	revision = uuid.New().String()
	tx.Exec("UPDATE threads SET updated_ms = $1, read_revision = $2, unread = coalesce(nullif(unread, ''), $3) WHERE id = $4", nowMs,
		revision, unreadTurnID, id)
	unread, _ = First(tx.QueryColumn[string]("SELECT unread FROM threads WHERE id = $1", id))
	return unread, revision
}

// DeleteThread deletes a thread and all its rows in this transaction.
func (tx *Tx) DeleteThread(id string) {
	tx.Truncate(id, titleOrdinal)
	tx.Exec("DELETE FROM records WHERE owner = $1", id)
	tx.Exec("DELETE FROM heads WHERE thread_id = $1", id)
	tx.Exec("DELETE FROM threads WHERE id = $1", id)
}

func buildDescendantsQuery(ancestor string) string {
	return `WITH RECURSIVE descendants (id) AS (SELECT id FROM threads WHERE parent_id = ` + ancestor + `
		UNION SELECT threads.id FROM threads JOIN descendants ON threads.parent_id = descendants.id) SELECT id FROM descendants`
}

// ListDescendants returns the ids of a thread's sub-agents, at any depth.
func (tx *Tx) ListDescendants(id string) []string {
	return tx.QueryColumn[string](buildDescendantsQuery("$1"), id)
}

// ListAttached returns the ids of the threads that are attached to the thread id.
func (tx *Tx) ListAttached(id string) []string {
	return tx.QueryColumn[string]("SELECT id FROM threads WHERE attached_to = $1 ORDER BY id", id)
}

// ListSectionThreads returns the ids of a section's threads, sorted by position.
func (tx *Tx) ListSectionThreads(sectionID string) []string {
	return tx.QueryColumn[string]("SELECT id FROM threads WHERE section_id = $1 ORDER BY section_position, id", sectionID)
}

// ReorderSection sets the section position of each thread to its index in ids.
func (tx *Tx) ReorderSection(ids []string) {
	for position, id := range ids {
		tx.Exec("UPDATE threads SET section_position = $1 WHERE id = $2 AND section_position <> $1", position, id)
	}
}

// ListProjectThreads returns the ids of a project's threads.
func (tx *Tx) ListProjectThreads(projectID string) []string {
	return tx.QueryColumn[string]("SELECT id FROM threads WHERE project_id = $1", projectID)
}

// GetProjectRecency returns the latest recency timestamp among a project's threads that are not archived.
func (tx *Tx) GetProjectRecency(projectID string) (ms int64, found bool) {
	const query = "SELECT recency_ms FROM threads WHERE project_id = $1 AND archived = 0 ORDER BY recency_ms DESC LIMIT 1"
	return First(tx.QueryColumn[int64](query, projectID))
}
