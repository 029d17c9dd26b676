package store

import "spindle/sdk/services"

// GlobalOwner is the owner of the records that belong to no thread.
const GlobalOwner = ""

// Records is a collection of small JSON documents of one kind. Each has an owner, a name, and a position among the
// records of its owner. Deleting a thread deletes the records that it owns.
type Records[T any] struct{ Kind string }

// Settings is the stored configuration of a thread. An imported thread has only a Seed, which the config plugin resolves
// when the thread is first loaded.
type Settings struct {
	Resolved *services.Settings       `json:"settled,omitzero"`
	Seed     *services.SettingsChange `json:"seed,omitzero"`
}

var threadSettings = Records[Settings]{"settings"}

// Settings returns a thread's settings.
func (tx *Tx) GetSettings(threadID string) Settings {
	settings, _ := threadSettings.Get(tx, threadID, "")
	return settings
}

// SaveSettings replaces a thread's settings.
func (tx *Tx) SaveSettings(threadID string, settings Settings) {
	threadSettings.Put(tx, threadID, "", settings)
}

func (r Records[T]) selectRecords(tx *Tx, clauses string, args ...any) []T {
	return tx.QueryRows(func(value *T) []any { return []any{jsonColumn{value}} },
		"SELECT body FROM records WHERE owner = $1 AND kind = $2"+clauses, args...)
}

// Get returns the record of owner with name, and whether it exists.
func (r Records[T]) Get(tx *Tx, owner, name string) (T, bool) {
	return First(r.selectRecords(tx, " AND name = $3", owner, r.Kind, name))
}

// All returns an owner's records in order.
func (r Records[T]) List(tx *Tx, owner string) []T {
	return r.selectRecords(tx, " ORDER BY place, name", owner, r.Kind)
}

// Names returns the names of an owner's records in order.
func (r Records[T]) ListNames(tx *Tx, owner string) []string {
	return tx.QueryColumn[string]("SELECT name FROM records WHERE owner = $1 AND kind = $2 ORDER BY place, name", owner, r.Kind)
}

// Put replaces a record without changing its position, or adds one at position 0.
func (r Records[T]) Put(tx *Tx, owner, name string, value T) {
	tx.Exec(`INSERT INTO records (owner, kind, name, place, body) VALUES ($1, $2, $3, 0, $4)
ON CONFLICT (owner, kind, name) DO UPDATE SET body = excluded.body`,
		owner, r.Kind, name, tx.encode(value))
}

// Append adds a record after all others of owner.
func (r Records[T]) Append(tx *Tx, owner, name string, value T) {
	tx.Exec(`INSERT INTO records (owner, kind, name, place, body)
		VALUES ($1, $2, $3, (SELECT coalesce(max(place), 0) + 1 FROM records WHERE owner = $1 AND kind = $2), $4)`, owner, r.Kind, name,
		tx.encode(value))
}

// Delete deletes a record, and reports whether it existed.
func (r Records[T]) Delete(tx *Tx, owner, name string) bool {
	return tx.Exec("DELETE FROM records WHERE owner = $1 AND kind = $2 AND name = $3", owner, r.Kind, name) > 0
}

// Order puts an owner's records in the order of names.
func (r Records[T]) Reorder(tx *Tx, owner string, names []string) {
	for position, name := range names {
		tx.Exec("UPDATE records SET place = $1 WHERE owner = $2 AND kind = $3 AND name = $4", position, owner, r.Kind, name)
	}
}

// Owner is a thread that has a record.
type RecordOwner struct {
	ThreadID string
	Archived bool
}

// ListOwners returns up to limit threads that have a record with name, sorted by id and starting after the id after.
func (r Records[T]) ListOwners(tx *Tx, name string, archived *bool, after string, limit int) []RecordOwner {
	args := Arguments{name, r.Kind, after, limit}
	query := "SELECT owner, archived FROM records JOIN threads ON threads.id = owner WHERE name = $1 AND kind = $2 AND owner > $3"
	if archived != nil {
		query += " AND archived = " + args.Add(encodeBool(*archived))
	}
	return tx.QueryRows(func(o *RecordOwner) []any { return []any{&o.ThreadID, &o.Archived} }, query+" ORDER BY owner LIMIT $4", args...)
}
