// Package filecache caches values computed from files for as long as those files are unchanged. It stats the files on
// every lookup, because a file watcher reports a change with a delay and would allow stale results.
package filecache

import "sync"

// maxEntries limits the size of a cache. A full cache is cleared.
const maxEntries = 1 << 15

// Cache holds one value for each key. The zero value is ready for use.
type Cache[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]*entry[V]
}

type entry[V any] struct {
	value V
	reads Reads
}

// Get returns the value for key, which is shared and must not be modified. It calls build unless every file that the
// last build read is unchanged. Those files are also recorded in outer, which may be nil.
func (c *Cache[K, V]) Get(outer *Reads, key K, build func(*Reads) V) V {
	c.mu.Lock()
	cached := c.entries[key]
	c.mu.Unlock()

	if cached == nil || !cached.reads.isCurrent() {
		cached = &entry[V]{}
		cached.value = build(&cached.reads)
		c.mu.Lock()
		if c.entries == nil || len(c.entries) >= maxEntries {
			c.entries = map[K]*entry[V]{}
		}
		c.entries[key] = cached
		c.mu.Unlock()
	}
	outer.add(cached.reads.uncacheable, cached.reads.dependencies...)
	return cached.value
}
