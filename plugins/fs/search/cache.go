package search

import (
	"slices"
	"sync"
	"time"

	"spindle/internal/tuning"
	"spindle/plugins/fs/volume"

	"golang.org/x/sys/unix"
)

const (
	maxCacheBytes = 64 << 20

	// cacheIdleTimeout is longer than the usual interval between a user's keystrokes.
	cacheIdleTimeout = 20 * time.Second

	// mtimeGranularity is at least the timestamp resolution of any supported file system. A directory that changed more
	// recently can change again without a new timestamp.
	mtimeGranularity = 2 * time.Second
)

// listingCache lets consecutive searches skip reading unchanged directories. Each use checks the directory's timestamps, so
// results are never stale.
type listingCache struct {
	minAge time.Duration // a directory that changed more recently is not cached

	mu               sync.RWMutex
	listings         map[string]cachedListing // by real path
	sizeBytes        int
	isReliableDevice map[uint64]bool // by device id: whether directory timestamps reflect every change
}

type cachedListing struct {
	version dirVersion
	listing listing
}

// dirVersion changes whenever a directory's entries change.
type dirVersion struct {
	device, inode     uint64
	modified, changed unix.Timespec
}

func newDirVersion(stat *unix.Stat_t) dirVersion {
	return dirVersion{uint64(stat.Dev), stat.Ino, stat.Mtim, stat.Ctim} //nolint:unconvert // stat.Dev is narrower on macOS
}

var sharedCache struct {
	sync.Mutex
	listingCache *listingCache
	expiry       *time.Timer
}

// getListingCache returns the shared cache, and restarts its idle timeout.
func getListingCache() *listingCache {
	sharedCache.Lock()
	defer sharedCache.Unlock()
	isReusable := sharedCache.listingCache != nil && sharedCache.expiry.Stop()
	if !isReusable {
		sharedCache.listingCache = &listingCache{
			minAge: mtimeGranularity, listings: map[string]cachedListing{}, isReliableDevice: map[uint64]bool{},
		}
	}
	current := sharedCache.listingCache
	sharedCache.expiry = time.AfterFunc(cacheIdleTimeout, func() {
		sharedCache.Lock()
		defer sharedCache.Unlock()
		if sharedCache.listingCache == current {
			sharedCache.listingCache = nil
			tuning.ScheduleMemoryRelease()
		}
	})
	return current
}

// list returns the entries of dir, or those that were read before an error. The result may alias scratch.
func (c *listingCache) list(dir string, scratch *listing) listing {
	c.mu.RLock()
	cached, ok := c.listings[dir]
	c.mu.RUnlock()
	var stat unix.Stat_t
	isCurrent := ok && unix.Stat(dir, &stat) == nil && newDirVersion(&stat) == cached.version
	if isCurrent {
		return cached.listing
	}
	fd, err := openDir(dir)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	isStable := unix.Fstat(fd, &stat) == nil && time.Since(time.Unix(stat.Ctim.Unix())) > c.minAge
	*scratch, err = scratch.read(fd)
	if err == nil && isStable {
		c.store(dir, fd, cachedListing{newDirVersion(&stat), *scratch})
	}
	return *scratch
}

func (c *listingCache) store(dir string, fd int, entry cachedListing) {
	c.mu.Lock()
	defer c.mu.Unlock()
	isReliable, isKnownDevice := c.isReliableDevice[entry.version.device]
	if !isKnownDevice {
		isReliable = volume.IsLocal(fd)
		c.isReliableDevice[entry.version.device] = isReliable
	}
	const entryOverheadBytes = 128
	if size := len(dir) + len(entry.listing) + entryOverheadBytes; isReliable && c.sizeBytes+size <= maxCacheBytes {
		entry.listing = slices.Clone(entry.listing)
		c.listings[dir], c.sizeBytes = entry, c.sizeBytes+size
	}
}
