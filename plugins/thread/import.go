package thread

import (
	"context"
	"errors"

	"spindle/plugins/thread/codex"
)

// Import copies the Codex threads in home into its store. It is safe while a host runs in that home.
func Import(ctx context.Context, home string, settings Settings, progress func(done, total int)) (codex.Report, error) {
	db, err := settings.openStore(home, func(error) {}) // the final RunMaintenance returns the same errors
	if err != nil {
		return codex.Report{}, err
	}
	report, err := codex.Importer{Home: home, Store: db, Retry: true}.ImportAll(ctx, progress)
	return report, errors.Join(err, db.RunMaintenance())
}
