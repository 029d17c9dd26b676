package thread_test

import (
	"cmp"
	"database/sql"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"spindle"
	"spindle/plugins/thread/store"
	"spindle/plugins/thread/store/storetest"
	"spindle/sdk/sdktest"
)

// locations maps each home to the location of its store.
var locations sync.Map

func getDefaultStorePath(home string) string { return filepath.Join(home, "spindle", "threads.sqlite") }

// getStoreLocation returns the location of the store of home. On first use, it configures one in the database that the
// suite runs on.
func getStoreLocation(t *testing.T, home string) string {
	t.Helper()
	if location, found := locations.Load(home); found {
		return location.(string)
	}
	if storetest.GetServerURL() == "" {
		return getDefaultStorePath(home)
	}
	location := storetest.NewLocation(t)
	useStore(t, home, location)
	return location
}

func useStore(t *testing.T, home, location string) {
	t.Helper()
	locations.Store(home, location)
	sdktest.WriteFile(t, filepath.Join(home, "spindle", "config.yaml"), addStoreSetting("", location))
}

func addStoreSetting(hostConfig, location string) string {
	return strings.Replace(cmp.Or(hostConfig, spindle.DefaultConfig), "{bundled: thread,",
		fmt.Sprintf("{bundled: thread, settings: {store: %q},", location), 1)
}

// newFixtureOn starts a host with a new home and the store at location.
func newFixtureOn(t *testing.T, location string) *threadFixture {
	t.Helper()
	home := t.TempDir()
	useStore(t, home, location)
	return newFixtureWith(t, sdktest.Options{Home: home})
}

// newSQLiteFixture starts a host on SQLite regardless of the suite's database, for tests of the file itself.
func newSQLiteFixture(t *testing.T) *threadFixture {
	t.Helper()
	return newFixtureOn(t, filepath.Join(t.TempDir(), "threads.sqlite"))
}

func (f *threadFixture) storeLocation() string { return getStoreLocation(f.t, f.Home) }

func (f *threadFixture) isSQLite() bool { return !store.IsURL(f.storeLocation()) }

func openStore(t *testing.T, home string) *sql.DB {
	t.Helper()
	return storetest.OpenDatabase(t, getStoreLocation(t, home))
}
