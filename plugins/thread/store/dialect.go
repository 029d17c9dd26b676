package store

import "context"

// Dialect is the behaviour that differs between databases. Every dialect uses the placeholders $1, $2.
// A method that takes a [Tx] reports an error by failing it.
type Dialect interface {
	// IsShared reports whether hosts on other machines may use the database.
	IsShared() bool

	// ExpandSchema replaces {bytes}, {serial}, {search index}, {fleet tables} and {write fence} in a migration script.
	ExpandSchema(migration string) string
	HasTable(tx *Tx, name string) bool

	// BeginRead starts a transaction that sees one snapshot. Transactions that BeginWrite starts are serialized.
	BeginRead(*Tx)
	BeginWrite(*Tx)

	// Commit has a definite result: if it fails, nothing is committed.
	Commit(*Tx)

	// Sync makes all commits survive a power failure.
	Sync() error

	// Checkpoint moves commits from the write-ahead log to the database file.
	Checkpoint(*Store) error

	// EraseDeleted removes deleted text from the files, if that was requested, and frees its space.
	// Unless background is set, it may defer to maintenance the work that is proportional to the store's size.
	EraseDeleted(s *Store, background bool) error

	// ReleaseReserve frees the disk space that is reserved for deletions, until restore is called.
	ReleaseReserve(*Store) (restore func())

	// DisableZeroing wraps deletion so that it needs less disk space. EraseDeleted then removes the text.
	DisableZeroing(deletion func(*Tx) error) func(*Tx) error

	// ClassifyError converts a driver error to one with a data.kind, and returns any other error unchanged.
	ClassifyError(error) error

	// BuildContains returns the SQL condition that a text column contains substring.
	BuildContains(column, substring string) string

	// BuildCandidateQuery returns a query for the ids of the messages that may contain a folded term.
	// It has no false negatives, and returns its first rows quickly.
	BuildCandidateQuery(args *Arguments, term string) string

	// IndexBatch adds some pending messages to the search index, and reports whether more are pending.
	IndexBatch(*Tx) (hasMore bool)

	// RemoveFromIndex removes the messages whose ids query selects from the search index.
	RemoveFromIndex(tx *Tx, query string, args ...any)

	// StartHeartbeat makes IsAlive report true for owner, on every host, until ctx ends.
	StartHeartbeat(ctx context.Context, s *Store, owner LeaseOwner) error
	IsAlive(*Tx, LeaseOwner) bool
}
