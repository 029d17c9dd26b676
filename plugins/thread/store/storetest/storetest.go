// Package storetest creates empty stores for tests, in the database that the suite runs on.
package storetest

import (
	"crypto/rand"
	"database/sql"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/thread/store"
	"spindle/plugins/thread/store/backend"
)

// GetServerURL returns the URL of the PostgreSQL server that .ci/with-postgres started, or "" if the suite runs on SQLite.
func GetServerURL() string { return os.Getenv("SPINDLE_TEST_POSTGRES") }

// NewLocation returns the location of an empty store.
func NewLocation(t testing.TB) string {
	t.Helper()
	if GetServerURL() == "" {
		return filepath.Join(t.TempDir(), "odd ?#% name", "threads.sqlite")
	}
	schema, db := "test_"+strings.ToLower(rand.Text()), OpenDatabase(t, GetServerURL())
	_, err := db.Exec("CREATE SCHEMA " + schema)
	assert.NoError(t, err)
	return GetServerURL() + "&search_path=" + schema + ",public"
}

// Open opens the store at location, and ignores the errors of its background maintenance.
func Open(t testing.TB, location string) *store.Store {
	t.Helper()
	db, err := backend.Open(store.Options{Location: location, Report: func(error) {}})
	assert.NoError(t, err)
	return db
}

// OpenDatabase opens the database of the store at location, for direct SQL.
func OpenDatabase(t testing.TB, location string) *sql.DB {
	t.Helper()
	driver := "pgx"
	if store.IsURL(location) {
		location += "&spindle.store_format=" + strconv.Itoa(store.Format) // a trigger rejects writes without it
	} else {
		driver, location = "sqlite", location+"?_pragma=busy_timeout(30000)"
	}
	db, err := sql.Open(driver, location)
	assert.NoError(t, err)
	if driver == "pgx" {
		db.SetMaxIdleConns(0) // a test may restart the server
	}
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return db
}
