package codex

import (
	"database/sql"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite"

	"spindle/sdk/protocol"
)

// databaseState is the data that Codex stores only in its databases, and not in its logs.
type databaseState struct {
	sections []protocol.ThreadSection
	projects []protocol.Project
	threads  map[string]*extras
}

// extras is the part of a databaseState that belongs to one thread.
type extras struct {
	Goal        *protocol.ThreadGoal        `json:"goal,omitzero"`
	Section     sectionEntry                `json:"section,omitzero"`
	ProjectID   string                      `json:"projectId,omitzero"`
	Attachments []protocol.ThreadAttachment `json:"attachments,omitempty"`
}

type sectionEntry struct {
	ID        string `json:"id"`
	Position  int64  `json:"position"`
	EnteredAt int64  `json:"enteredAt"`
}

func (a *databaseState) getExtras(threadID string) *extras {
	if a.threads[threadID] == nil {
		a.threads[threadID] = &extras{}
	}
	return a.threads[threadID]
}

// readDatabaseState returns nil if any database is unreadable, so that an import does not treat the unread rows as deleted.
func readDatabaseState(home string) (*databaseState, []Problem) {
	a := &databaseState{threads: map[string]*extras{}}
	for name, read := range map[string]func(*sql.DB) error{"goals_1.sqlite": a.readGoals, "state_5.sqlite": a.readState} {
		path := filepath.Join(home, name)
		if err := readDatabase(path, read); err != nil {
			return nil, []Problem{{Path: path, Cause: err.Error()}}
		}
	}
	return a, nil
}

// readDatabase modifies no file. A plain read-only connection would create a missing WAL and its index, and would write
// to the index.
func readDatabase(path string, read func(*sql.DB) error) error {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	address := url.URL{Scheme: "file", Path: path, RawQuery: "mode=ro&readonly_shm=1&_pragma=busy_timeout(2000)"}
	if _, err := os.Stat(path + "-wal"); err != nil { // no process has the database open
		address.RawQuery = "immutable=1"
	}
	db, err := sql.Open("sqlite", address.String())
	if err != nil {
		return err
	}
	return errors.Join(read(db), db.Close())
}

// forEachRow runs a query that selects an id and a JSON value, and visits each decoded row.
func forEachRow[T any](db *sql.DB, query string, visit func(id string, value T)) error {
	rows, err := db.Query(query)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var id string
		var encoded []byte
		var value T
		if err := rows.Scan(&id, &encoded); err != nil {
			return err
		}
		if err := protocol.Unmarshal(encoded, &value); err != nil {
			return err
		}
		visit(id, value)
	}
	return rows.Err()
}

func (a *databaseState) readGoals(db *sql.DB) error {
	return forEachRow(db, `SELECT thread_id, json_object('objective', objective, 'status', replace(status, '_limited', 'Limited'),
		'tokenBudget', token_budget, 'tokensUsed', tokens_used, 'timeUsedSeconds', time_used_seconds,
		'createdAt', created_at_ms / 1000, 'updatedAt', updated_at_ms / 1000) FROM thread_goals`,
		func(id string, goal protocol.ThreadGoal) { a.getExtras(id).Goal = &goal })
}

func (a *databaseState) readState(db *sql.DB) error {
	return errors.Join(
		forEachRow(db, `SELECT id, json_object('id', id, 'name', name, 'appearance', json(appearance)) FROM thread_sections ORDER BY id`,
			func(_ string, section protocol.ThreadSection) { a.sections = append(a.sections, section) }),
		forEachRow(db, `SELECT id, json_object('id', id, 'name', name, 'metadata', json(metadata),
			'createdAt', created_at_ms / 1000, 'updatedAt', updated_at_ms / 1000, 'roots', json(
				(SELECT json_group_array(json_object('path', path) ORDER BY position) FROM project_roots WHERE project_id = projects.id)))
			FROM projects ORDER BY position`,
			func(_ string, project protocol.Project) { a.projects = append(a.projects, project) }),
		forEachRow(db, `SELECT id,
			json_object('id', thread_section_id, 'position', section_position, 'enteredAt', section_entered_at_ms / 1000)
			FROM threads WHERE thread_section_id IS NOT NULL`,
			func(id string, section sectionEntry) { a.getExtras(id).Section = section }),
		forEachRow(db, `SELECT id, json_quote(project_id) FROM threads WHERE project_id IS NOT NULL`,
			func(id, projectID string) { a.getExtras(id).ProjectID = projectID }),
		forEachRow(db, `SELECT thread_id, json_object('id', id, 'attachmentType', attachment_type, 'identityKey', identity_key,
			'payload', json(payload), 'createdAt', created_at)
			FROM thread_attachments ORDER BY created_at, id`,
			func(id string, attachment protocol.ThreadAttachment) {
				a.getExtras(id).Attachments = append(a.getExtras(id).Attachments, attachment)
			}),
	)
}
