// Package backend opens a thread store with the dialect that its location selects.
package backend

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"spindle/plugins/thread/store"
	"spindle/plugins/thread/store/postgres"
	"spindle/plugins/thread/store/sqlite"
)

// Open opens the store at options.Location, and migrates it if necessary.
func Open(options store.Options) (*store.Store, error) {
	if store.IsURL(options.Location) {
		return postgres.Open(options)
	}
	if !isFilePath(options.Location) {
		return nil, errors.New("a thread store is the path of a SQLite file, or a URL that begins with postgres://")
	}
	path, err := filepath.Abs(options.Location)
	if err == nil && options.Existing {
		_, err = os.Stat(path)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the thread store: %w", err)
	}
	return sqlite.Open(sqlite.Options{Path: path, Existing: options.Existing, ReportError: options.Report})
}

// isFilePath rejects a mistyped URL: errors quote a file's path, and would reveal the URL's password.
func isFilePath(location string) bool {
	resemblesURL := strings.Contains(location, "://") || strings.Contains(location, ":") && strings.ContainsAny(location, "@?")
	return location != "" && !resemblesURL && !strings.Contains(location, "password=")
}
