package thread

import (
	"cmp"
	"errors"
	"path/filepath"

	"spindle/plugins/thread/store"
	"spindle/plugins/thread/store/backend"
	"spindle/plugins/thread/store/sqlite"
)

// Settings is plugins.thread.settings in config.yaml.
type Settings struct {
	// Store is a postgres:// URL or the path of a SQLite file. It may contain a password.
	Store string `json:"store"`
}

// Location returns Store, or the default path in the given $CODEX_HOME.
func (s Settings) Location(home string) string {
	return cmp.Or(s.Store, filepath.Join(home, "spindle", "threads.sqlite"))
}

func (s Settings) openStore(home string, report func(error)) (*store.Store, error) {
	switch {
	case s.Store == "":
		return sqlite.Open(sqlite.Options{Path: s.Location(home), ReportError: report})
	case !store.IsURL(s.Store) && !filepath.IsAbs(s.Store):
		return nil, errors.New("config.yaml: plugins.thread.settings.store must be an absolute path, or a URL that begins with postgres://")
	}
	return backend.Open(store.Options{Location: s.Store, Report: report})
}
