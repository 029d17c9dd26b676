package snapshot

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"spindle/internal/fileio"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const (
	cachePrefix = "cache-"

	// cacheIdleTimeout is how long an unused cache stays in memory.
	cacheIdleTimeout = 5 * time.Minute
)

// cache has the content of a workspace's files, in two append-only files that several processes may share.
// It can be deleted at any time: a running turn keeps its descriptors, and the next turn builds a new one.
// Its files are not fsynced, so a reader verifies the digest.
type cache struct {
	dir            string
	content, index *os.File

	// Guarded by the mutex of the Store.
	userCount int
	idleTimer *time.Timer

	mu         sync.Mutex // held for a whole snapshot
	versions   tree
	listingErr error // the workspace is too large to list, so later turns do not try
}

// getCacheName hashes the roots and the read rules, so that no thread uses a cache with a file that it may not read.
func getCacheName(policy services.Sandbox) string {
	paths := policy.Paths
	paths.Write, paths.ReadOnly, paths.Protected, paths.UnixSockets = nil, nil, nil, nil
	return cachePrefix + fileio.ComputeDigest(string(protocol.MustMarshal([]any{policy.Roots, paths})), 0)[:32]
}

func (s *Store) acquireCache(dir string) (*cache, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.caches[dir]
	if c == nil || c.isDeleted() {
		opened, err := openCache(dir)
		if err != nil {
			return nil, err
		}
		if s.caches == nil {
			s.caches = map[string]*cache{}
		}
		if c != nil && c.userCount == 0 {
			c.idleTimer.Reset(0)
		}
		c = opened
		c.idleTimer = time.AfterFunc(cacheIdleTimeout, func() { s.closeIfIdle(opened) })
		s.caches[dir] = c
	}
	c.userCount++
	return c, nil
}

func (s *Store) releaseCache(c *cache) {
	if c == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c.userCount--
	if s.caches[c.dir] == c {
		c.idleTimer.Reset(cacheIdleTimeout)
	} else {
		c.idleTimer.Reset(0)
	}
}

func (s *Store) closeIfIdle(c *cache) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.userCount > 0 {
		return
	}
	if s.caches[c.dir] == c {
		delete(s.caches, c.dir)
	}
	_, _ = c.content.Close(), c.index.Close() // every write has already reported its error
}

func openCache(dir string) (*cache, error) {
	const flags = os.O_RDWR | os.O_CREATE | os.O_APPEND
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	content, err := os.OpenFile(filepath.Join(dir, "content"), flags, 0o600)
	if err != nil {
		return nil, err
	}
	index, err := os.OpenFile(filepath.Join(dir, "index"), flags, 0o600)
	if err != nil {
		return nil, errors.Join(err, content.Close())
	}
	return &cache{dir: dir, content: content, index: index}, nil
}

func (c *cache) isDeleted() bool {
	var stat unix.Stat_t
	return unix.Fstat(int(c.content.Fd()), &stat) != nil || stat.Nlink == 0
}

// discard makes the next turn build a new cache.
func (c *cache) discard() {
	if !c.isDeleted() {
		_ = os.RemoveAll(c.dir) // a failure leaves a cache that is still verified on each read
	}
}

// An index entry is these 64-bit fields, followed by the digest and the path.
const (
	inodeField = iota
	mtimeField
	ctimeField
	modeField
	offsetField
	sizeField
	digestLengthField
	pathLengthField
	fieldCount
)

func appendIndexEntry(data []byte, path string, v *version) []byte {
	fields := [fieldCount]int64{
		inodeField: int64(v.stamp.inode), mtimeField: v.stamp.mtimeNanos, ctimeField: v.stamp.ctimeNanos, modeField: int64(v.Mode),
		offsetField: v.Offset, sizeField: v.Size, digestLengthField: int64(len(v.Digest)), pathLengthField: int64(len(path)),
	}
	for _, field := range fields {
		data = binary.LittleEndian.AppendUint64(data, uint64(field))
	}
	return append(append(data, v.Digest...), path...)
}

// loadIndex reads the index on first use. A later entry for a path replaces an earlier one.
func (c *cache) loadIndex() error {
	if c.versions != nil {
		return nil
	}
	data, err := io.ReadAll(c.index)
	if err != nil {
		return err
	}
	c.versions = tree{}
	for len(data) >= 8*fieldCount {
		getField := func(field int) int64 { return int64(binary.LittleEndian.Uint64(data[8*field:])) }
		rest, digestLength, pathLength := data[8*fieldCount:], getField(digestLengthField), getField(pathLengthField)
		if digestLength <= 0 || digestLength > int64(len(rest)) || pathLength <= 0 || pathLength > int64(len(rest))-digestLength {
			break
		}
		c.versions[string(rest[digestLength:][:pathLength])] = &version{
			Mode: fs.FileMode(getField(modeField)), Digest: string(rest[:digestLength]),
			Offset: getField(offsetField), Size: getField(sizeField),
			stamp: stamp{uint64(getField(inodeField)), getField(mtimeField), getField(ctimeField)},
		}
		data = rest[digestLength+pathLength:]
	}
	if len(data) > 0 { // a write was interrupted
		c.versions = tree{}
		c.discard()
	}
	return nil
}

// appendContent appends data and returns its offset, which is read after the write because other processes also append.
func (c *cache) appendContent(data []byte) (int64, error) {
	if _, err := c.content.Write(data); err != nil {
		return 0, err
	}
	end, err := c.content.Seek(0, io.SeekCurrent)
	return end - int64(len(data)), err
}

func (c *cache) readContent(item change) ([]byte, error) {
	content, err := readVerified(c.content, item.Before)
	if err != nil {
		c.discard()
	}
	return content, err
}

var errDamaged = errors.New("the stored content is damaged")

func readVerified(file *os.File, v *version) ([]byte, error) {
	content, err := io.ReadAll(io.NewSectionReader(file, v.Offset, v.Size))
	if err == nil && fileio.ComputeDigest(string(content), v.Mode) != v.Digest {
		err = errDamaged
	}
	return content, err
}
