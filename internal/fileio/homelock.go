package fileio

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// homeLockTimeout exceeds the duration of any write; it expires only if the lock owner is suspended.
const homeLockTimeout = 45 * time.Second

// LockHome acquires the named lock in $CODEX_HOME, so that hosts that share that directory do not modify a file
// concurrently. It excludes other goroutines and other processes, and is released if its owner exits.
func LockHome(ctx context.Context, home, name string) (unlock func(), err error) {
	dir := filepath.Join(home, "spindle")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, homeLockTimeout)
	defer cancel()
	lock := flock.New(filepath.Join(dir, name+".lock"))
	if _, err := lock.TryLockContext(ctx, 2*time.Millisecond); err != nil {
		return nil, fmt.Errorf("cannot lock %s: %w", lock.Path(), err)
	}
	return func() { _ = lock.Close() }, nil // Close releases the lock even if it returns an error
}
