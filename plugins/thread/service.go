package thread

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"spindle/plugins/thread/catalog"
	"spindle/plugins/thread/codex"
	"spindle/plugins/thread/live"
	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/plugins/thread/store/sqlite"
	"spindle/sdk"
)

// service holds the plugin's components. Its methods are the handlers that combine several of them.
type service struct {
	plugin  *sdk.Plugin
	durable *store.Lazy
	imports *codex.AutoImporter
	threads *live.Manager
	catalog *catalog.Catalog

	// startPlugin sets these fields.
	settings Settings
	owner    store.LeaseOwner
}

func newService(plugin *sdk.Plugin) *service {
	s := &service{plugin: plugin}
	s.durable = store.NewLazy(s.openDurable)
	s.imports = codex.NewAutoImporter(plugin, s.durable)
	s.threads = live.NewManager(plugin, s.durable, store.NewLazy(s.openEphemeral), s.imports)
	s.catalog = catalog.New(plugin, s.durable, s.threads)
	return s
}

func (s *service) startPlugin(ctx context.Context) error {
	if err := s.plugin.Settings(&s.settings); err != nil {
		return err
	}
	env := s.plugin.Env()
	s.owner = store.NewLeaseOwner(env.HostID, env.HostPID)
	s.threads.Restore(ctx, s.owner)
	go func() {
		if _, err := s.durable.Get(); err != nil {
			s.plugin.Log().Error("cannot open the thread store", "error", err)
			return
		}
		s.imports.RequestScan()
		time.AfterFunc(sweepDelay, s.sweepUnusedThreads)
	}()
	return nil
}

func (s *service) openDurable() (*store.Store, error) {
	db, err := s.settings.openStore(s.plugin.Env().Home, s.logMaintenanceError)
	if err != nil {
		return nil, err
	}
	if err := db.StartHeartbeat(s.plugin.Context(), s.owner); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

func (s *service) openEphemeral() (*store.Store, error) {
	path := filepath.Join(s.plugin.Env().RuntimeDir, "ephemeral-threads.sqlite")
	return sqlite.Open(sqlite.Options{Path: path, Temporary: true, ReportError: s.logMaintenanceError})
}

func (s *service) logMaintenanceError(err error) {
	request.LogFailure(s.plugin, "thread store maintenance failed", "", err)
}

func (s *service) flushStore() {
	if db := s.durable.GetIfOpen(); db != nil {
		request.LogFailure(s.plugin, "cannot flush the thread store", "", db.Flush())
	}
}
