package snapshot

import (
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// getDiskAllowance returns how many bytes one snapshot may add: a tenth of the free space.
func (s *Store) getDiskAllowance() int64 {
	var stat unix.Statfs_t
	if unix.Statfs(s.getDirectory(), &stat) != nil || stat.Blocks == 0 { // some file systems report no size
		return math.MaxInt64
	}
	return int64(stat.Bavail / 10 * uint64(stat.Bsize))
}

// pruneOccasionally prunes once for about every 1/64 of the store's limit that is written.
// The choice is random because a count would be lost with each short-lived host.
func (s *Store) pruneOccasionally(writtenBytes int64) {
	const blockBytes = 4096
	if rand.Uint64N(s.Settings.MaxStoreBytes/64+1) < uint64(writtenBytes+blockBytes) {
		s.pruneDirectories()
	}
}

type directoryUsage struct {
	path       string
	sizeBytes  uint64
	modifiedAt time.Time
}

// pruneDirectories deletes the caches and threads that were written least recently, until the store is within its limit.
// It is best effort, since other processes change the store meanwhile.
func (s *Store) pruneDirectories() {
	entries, _ := os.ReadDir(s.getDirectory())
	var usages []directoryUsage
	for _, entry := range entries {
		usages = append(usages, measureDirectory(filepath.Join(s.getDirectory(), entry.Name())))
	}
	slices.SortFunc(usages, func(a, b directoryUsage) int { return b.modifiedAt.Compare(a.modifiedAt) })
	var totalBytes uint64
	for _, usage := range usages {
		totalBytes += usage.sizeBytes
		if totalBytes > s.Settings.MaxStoreBytes && usage.sizeBytes > 0 {
			totalBytes -= usage.sizeBytes
			_ = os.RemoveAll(usage.path)
		}
	}
}

func measureDirectory(path string) directoryUsage {
	usage := directoryUsage{path: path}
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			continue
		}
		usage.sizeBytes += uint64(info.Size())
		if info.ModTime().After(usage.modifiedAt) {
			usage.modifiedAt = info.ModTime()
		}
	}
	return usage
}
