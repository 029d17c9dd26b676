// Package snapshot records what each turn changes in its workspace, and restores it.
//
// A cache per workspace has the content of its files, so that a snapshot reads only the files whose metadata changed.
// A turn's record has the difference between its two snapshots, with its own copy of the old content.
// Both are in $CODEX_HOME/spindle, which every sandbox denies.
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"spindle/plugins/exec/sandbox"
	"spindle/sdk/services"
)

// Settings is plugins.exec.settings.snapshots in config.yaml.
type Settings struct {
	Enabled           bool   `json:"enabled"`
	MaxFileBytes      uint32 `json:"maxFileBytes"`
	MaxWorkspaceBytes uint64 `json:"maxWorkspaceBytes"`
	MaxStoreBytes     uint64 `json:"maxStoreBytes"`
	MaxEntries        uint32 `json:"maxEntries"`
}

// NewDefaultSettings returns the settings that apply if config.yaml has none.
func NewDefaultSettings() Settings {
	return Settings{Enabled: true, MaxFileBytes: 16 << 20, MaxWorkspaceBytes: 512 << 20, MaxStoreBytes: 4 << 30, MaxEntries: 200_000}
}

// Store holds the snapshots of one $CODEX_HOME. It is safe for concurrent use.
type Store struct {
	Home      string
	Settings  Settings
	NewLayout func(services.Sandbox) (*sandbox.Layout, error)

	mu          sync.Mutex
	caches      map[string]*cache // by directory
	activeTurns sync.Map          // thread id to *activeTurn
}

// activeTurn is a turn between its two snapshots. If err is set, it has no baseline.
type activeTurn struct {
	services.BeginSnapshotParams
	cache    *cache
	baseline tree
	err      error
}

func (s *Store) getDirectory() string { return filepath.Join(s.Home, "spindle", "snapshots") }

// Begin takes the first snapshot of a turn. If that fails, the turn's record reports the cause.
func (s *Store) Begin(ctx context.Context, params services.BeginSnapshotParams) error {
	turn := &activeTurn{BeginSnapshotParams: params}
	cacheName := getCacheName(params.Sandbox)
	if err := os.MkdirAll(s.getThreadDirectory(params.ThreadID), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(s.getTurnPath(params.ThreadID, params.TurnID)+beginSuffix, []byte(cacheName), 0o600); err != nil {
		return err
	}
	turn.err = errors.New("snapshots are disabled in config.yaml")
	if s.Settings.Enabled {
		turn.cache, turn.err = s.acquireCache(filepath.Join(s.getDirectory(), cacheName))
	}
	if turn.err == nil {
		turn.baseline, turn.err = s.captureTree(ctx, turn)
	}
	previous, exists := s.activeTurns.Swap(params.ThreadID, turn)
	if exists { // the turn plugin exited during that turn
		s.releaseCache(previous.(*activeTurn).cache)
	}
	return nil
}

// End takes the second snapshot of a turn, and writes its record.
func (s *Store) End(ctx context.Context, params services.EndSnapshotParams) error {
	value, exists := s.activeTurns.LoadAndDelete(params.ThreadID)
	if !exists {
		return nil
	}
	turn := value.(*activeTurn)
	defer s.releaseCache(turn.cache)
	if turn.TurnID != params.TurnID {
		return nil
	}
	path := s.getTurnPath(params.ThreadID, params.TurnID)
	result := &record{Sandbox: turn.Sandbox, Omitted: params.Omitted}
	var final tree
	err := turn.err
	if err == nil {
		final, err = s.captureTree(ctx, turn)
	}
	if err == nil {
		result.Changes = diffTrees(turn.baseline, final)
		err = s.writeContents(path, result.Changes, turn.cache.readContent)
	}
	if err != nil {
		result.Changes = nil
		result.Omitted = append(result.Omitted, newSnapshotOmission(fmt.Sprintf("turn %s has no snapshot of %s: %v",
			params.TurnID, strings.Join(turn.Sandbox.Roots, ", "), err)))
	}
	return writeRecord(path, result)
}

// DeleteThread deletes a thread's records, and the caches that it used, which contain the files that it wrote.
func (s *Store) DeleteThread(threadID string) error {
	dir := s.getThreadDirectory(threadID)
	entries, err := os.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != beginSuffix {
			continue
		}
		cacheName, readErr := os.ReadFile(filepath.Join(dir, entry.Name()))
		err = errors.Join(err, readErr)
		if strings.HasPrefix(string(cacheName), cachePrefix) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.getDirectory(), filepath.Base(string(cacheName)))))
		}
	}
	return errors.Join(err, os.RemoveAll(dir))
}
