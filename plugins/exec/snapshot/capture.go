package snapshot

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"spindle/internal/filecache"
	"spindle/internal/fileio"
	"spindle/sdk/protocol"
)

const (
	// These timeouts bound a turn's delay on a slow file system. A later snapshot reads the files that remain.
	listingTimeout = 10 * time.Second
	readingTimeout = 5 * time.Second

	batchBytes = 1 << 20

	// A cache is rebuilt once it exceeds twice the workspace's size by this amount.
	maxObsoleteBytes = 32 << 20
)

var errListingTimeout = errors.New("listing the workspace timed out")

// captureTree takes a snapshot of the turn's workspace.
func (s *Store) captureTree(ctx context.Context, turn *activeTurn) (tree, error) {
	c := turn.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.listingErr != nil && turn.baseline == nil {
		return nil, c.listingErr
	}
	w, err := s.listWorkspace(ctx, turn)
	if turn.baseline == nil && (errors.Is(err, errTooManyEntries) || errors.Is(err, errListingTimeout)) {
		c.listingErr = err
	}
	if err != nil {
		return nil, err
	}
	var cachedBytes int64
	for _, v := range w.result {
		if v.hasContent() {
			cachedBytes += v.Size
		}
	}
	budget := int64(s.Settings.MaxWorkspaceBytes)
	if turn.baseline == nil { // the second snapshot reads only what the turn changed, and has its own budget
		budget -= cachedBytes
	}
	readBytes, err := s.readFiles(ctx, c, w, budget)
	if err != nil {
		c.discard()
		return nil, err
	}
	size, err := c.content.Seek(0, io.SeekEnd)
	if size > 2*(cachedBytes+readBytes)+maxObsoleteBytes {
		c.discard()
	}
	s.pruneOccasionally(readBytes)
	return w.result, cmp.Or(err, ctx.Err())
}

func (s *Store) listWorkspace(ctx context.Context, turn *activeTurn) (*walker, error) {
	if err := turn.cache.loadIndex(); err != nil {
		return nil, err
	}
	policy := turn.Sandbox
	if _, isWorkspaceWrite := policy.Policy.(*protocol.SandboxPolicyWorkspaceWrite); !isWorkspaceWrite {
		policy.Policy = &protocol.SandboxPolicyReadOnly{} // credentials stay hidden even if the turn has full access
	}
	layout, err := s.NewLayout(policy)
	if err != nil {
		return nil, err
	}
	w := &walker{
		getAccess: layout.Access, maxEntries: int(s.Settings.MaxEntries), cached: turn.cache.versions, baseline: turn.baseline,
		result: make(tree, len(turn.cache.versions)),
	}
	if len(policy.Paths.Deny) > 0 { // this check is slower, but also matches the deny patterns
		w.getAccess = layout.AccessIgnoringCase
	}
	ctx, cancel := context.WithTimeoutCause(ctx, listingTimeout, errListingTimeout)
	defer cancel()
	for _, root := range slices.Sorted(slices.Values(policy.Roots)) {
		if err := w.walkRoot(ctx, root); err != nil {
			return nil, err
		}
	}
	return w, nil
}

// readFiles adds the walker's unread files to the cache. It starts with the smallest, so that a limit omits the fewest.
func (s *Store) readFiles(ctx context.Context, c *cache, w *walker, budget int64) (readBytes int64, err error) {
	if len(w.unread) == 0 {
		return 0, nil
	}
	ctx, cancel := context.WithTimeout(ctx, readingTimeout)
	defer cancel()
	budget = min(budget, s.getDiskAllowance())
	slices.SortStableFunc(w.unread, func(a, b file) int { return cmp.Compare(a.version.Size, b.version.Size) })
	pending := batch{cache: c}
	for _, unread := range w.unread {
		v := unread.version
		switch {
		case v.Size > int64(s.Settings.MaxFileBytes):
			v.Omission = protocol.RestoreOmissionReasonFileTooLarge
		case readBytes+v.Size > budget || ctx.Err() != nil:
			v.Omission = protocol.RestoreOmissionReasonWorkspaceTooLarge
		default:
			pending.addFile(unread)
			readBytes += v.Size
		}
		if len(pending.content) < batchBytes {
			continue
		}
		if err := pending.flush(); err != nil {
			return 0, err
		}
	}
	return readBytes, pending.flush()
}

// file is an entry of a tree.
type file struct {
	path    string
	version *version
}

// batch collects files for one append to a cache.
type batch struct {
	cache   *cache
	content []byte
	files   []file
}

// addFile reads a file, and completes its version.
func (b *batch) addFile(f file) {
	v, start := f.version, len(b.content)
	buffer := slices.Grow(b.content, int(v.Size)+1)
	content := buffer[start : start+int(v.Size)+1] // the extra byte detects growth
	size, err := readWithoutFollowing(f.path, v.Mode, content)
	if err != nil || int64(size) != v.Size {
		v.Omission = protocol.RestoreOmissionReasonUnreadable
		return
	}
	v.Digest = fileio.ComputeDigest(string(content[:size]), v.Mode)
	if filecache.IsRecent(v.stamp.ctimeNanos) {
		v.stamp = stamp{} // the next snapshot reads the file again
	}
	v.Offset = int64(start)
	b.content = buffer[:start+size]
	b.files = append(b.files, f)
}

func (b *batch) flush() error {
	if len(b.files) == 0 {
		return nil
	}
	offset, err := b.cache.appendContent(b.content)
	if err != nil {
		return err
	}
	var index []byte
	for _, f := range b.files {
		f.version.Offset += offset
		b.cache.versions[f.path] = f.version
		index = appendIndexEntry(index, f.path, f.version)
	}
	b.content, b.files = b.content[:0], b.files[:0]
	_, err = b.cache.index.Write(index)
	return err
}

// readWithoutFollowing reads the start of a regular file, or the target of a symbolic link, into buffer.
func readWithoutFollowing(path string, mode fs.FileMode, buffer []byte) (size int, err error) {
	err = fileio.InDirectory(path, func(dir int, name string) error {
		if mode&fs.ModeSymlink != 0 {
			size, err = unix.Readlinkat(dir, name, buffer)
			return err
		}
		fd, err := unix.Openat(dir, name, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		size, err = unix.Read(fd, buffer)
		return errors.Join(err, unix.Close(fd))
	})
	return size, err
}
