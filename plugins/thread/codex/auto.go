package codex

import (
	"slices"
	"sync"
	"time"

	"spindle/plugins/thread/store"
	"spindle/sdk"
)

// The pause after a scan is scanIntervalFactor times the scan's duration, within these limits.
// This bounds the CPU time that a client causes by listing threads often.
const (
	minScanInterval    = 250 * time.Millisecond
	maxScanInterval    = 10 * time.Second
	scanIntervalFactor = 20
)

// AutoImporter imports Codex threads for a running host: all of them in the background, and single ones on demand.
type AutoImporter struct {
	plugin  *sdk.Plugin
	durable *store.Lazy

	mu                 sync.Mutex
	running, requested bool

	loggedProblems []Problem // those of the previous scan; only the scan goroutine uses it
}

// NewAutoImporter returns an AutoImporter that writes to durable.
func NewAutoImporter(plugin *sdk.Plugin, durable *store.Lazy) *AutoImporter {
	return &AutoImporter{plugin: plugin, durable: durable}
}

func (a *AutoImporter) newImporter() (Importer, error) {
	db, err := a.durable.Get()
	return Importer{Home: a.plugin.Env().Home, Store: db}, err
}

// RequestScan schedules a scan of Codex's files. Requests that arrive during a scan cause one more.
func (a *AutoImporter) RequestScan() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.requested = true
	if !a.running {
		a.running = true
		go a.runScanLoop()
	}
}

func (a *AutoImporter) takeScanRequest() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.running, a.requested = a.requested, false
	return a.running
}

func (a *AutoImporter) runScanLoop() {
	for a.takeScanRequest() {
		startedAt := time.Now()
		a.scanHome()
		time.Sleep(min(max(minScanInterval, scanIntervalFactor*time.Since(startedAt)), maxScanInterval))
	}
}

func (a *AutoImporter) scanHome() {
	importer, err := a.newImporter()
	if err != nil { // each request reports why the store cannot be opened
		return
	}
	report, err := importer.ImportAll(a.plugin.Context(), nil)
	if err != nil && a.plugin.Context().Err() == nil {
		a.plugin.Log().Warn("cannot import Codex's threads", "error", err)
	}
	for _, problem := range report.Problems {
		if !slices.Contains(a.loggedProblems, problem) {
			a.plugin.Log().Warn("cannot import a Codex file", "path", problem.Path, "cause", problem.Cause)
		}
	}
	a.loggedProblems = report.Problems
}

// ImportThread imports a thread that a request needs before the scan reaches it, and reports whether Codex has it.
func (a *AutoImporter) ImportThread(id string) bool { return a.importThread(id, false) }

// Refresh imports what Codex has added to a thread since its last import.
func (a *AutoImporter) Refresh(id string) { a.importThread(id, true) }

func (a *AutoImporter) importThread(id string, onlyKnown bool) bool {
	importer, err := a.newImporter()
	if err != nil {
		return false
	}
	found, err := importer.ImportThread(id, onlyKnown)
	if err != nil {
		a.plugin.Log().Warn("cannot import a Codex thread", "thread", id, "error", err)
	}
	return found
}
