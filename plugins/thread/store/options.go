package store

import "strings"

// Options selects the store to open.
type Options struct {
	// Location is a postgres:// URL, or the path of a SQLite file. It may contain a password.
	Location string

	// Existing makes it an error if the store does not exist yet.
	Existing bool

	// Report receives the errors of background work.
	Report func(error)
}

// IsURL reports whether location is a PostgreSQL URL.
func IsURL(location string) bool {
	return strings.HasPrefix(location, "postgres://") || strings.HasPrefix(location, "postgresql://")
}
