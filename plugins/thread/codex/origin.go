package codex

import (
	"errors"
	"os"

	"spindle/plugins/thread/store"
)

// In a fleet, several homes may have different versions of one Codex thread. The first home that imports the thread
// becomes its origin, and the other homes skip it.

var errOtherHome = errors.New("the thread is imported from another home")

func (im Importer) getOrigin() string {
	machine, _ := os.Hostname() // without a host name, the path alone identifies the home
	return machine + ":" + im.Home
}

func (im Importer) isForeign(entry importRecord) bool {
	return im.Store.IsShared() && entry.Origin != "" && entry.Origin != im.getOrigin()
}

// checkOrigin must run in the writing transaction, because the import lock does not exclude other homes.
func (im Importer) checkOrigin(tx *store.Tx, codexID string) error {
	if entry, _ := importRecords.Get(tx, store.GlobalOwner, codexID); im.isForeign(entry) {
		return errOtherHome
	}
	return nil
}
