package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"spindle/internal/fileio"
	"spindle/internal/ignore"
	"spindle/plugins/exec/sandbox"
	"spindle/sdk/protocol"
)

var errTooManyEntries = errors.New("the workspace has too many files and directories")

// walker lists a workspace without reading content. It follows no symbolic link.
type walker struct {
	getAccess  func(path string) sandbox.Access
	maxEntries int
	cached     tree

	// baseline is nil for a turn's first snapshot. In the second it decides which of its paths are ignored, so that an edit
	// of .gitignore makes no file look created or deleted.
	baseline tree

	result tree
	unread []file // the files whose content is not cached
}

func (w *walker) walkRoot(ctx context.Context, path string) error {
	root, err := sandbox.ResolvePath(path)
	if err != nil {
		return err
	}
	if known := w.result[root]; known != nil && !known.isExcluded { // it is inside an earlier root
		return nil
	}
	if w.getAccess(root) == sandbox.Deny {
		return fmt.Errorf("the sandbox denies %s", path)
	}
	if root == "/" {
		return errTooManyEntries
	}
	filter, err := ignore.LoadAncestorFilter(ctx, root+"/")
	if err != nil {
		return err
	}
	err = fileio.InDirectory(root, func(parent int, name string) error {
		var stat unix.Stat_t
		if err := unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return err
		}
		w.result[root] = new(newVersion(&stat))
		return w.walkDirectory(ctx, parent, name, root, filter.EnableGitignore())
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (w *walker) walkDirectory(ctx context.Context, parent int, name, path string, filter ignore.Filter) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		w.result[path].Omission = protocol.RestoreOmissionReasonUnreadable
		return nil
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	names, err := dir.Readdirnames(w.maxEntries + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		w.result[path].Omission = protocol.RestoreOmissionReasonUnreadable
		return nil
	}
	if len(w.result)+len(names) > w.maxEntries {
		return fmt.Errorf("%w (the limit is %d)", errTooManyEntries, w.maxEntries)
	}
	var present ignore.RuleFiles
	for _, name := range names {
		present.Record([]byte(name))
	}
	prefix := path + "/"
	filter, err = filter.EnterDir(ctx, prefix, present)
	for _, name := range names {
		if err == nil && !strings.EqualFold(name, ".git") && !strings.HasPrefix(name, fileio.TemporaryPrefix) {
			err = w.visitEntry(ctx, fd, name, prefix+name, filter)
		}
	}
	return err
}

func (w *walker) visitEntry(ctx context.Context, dir int, name, path string, filter ignore.Filter) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			w.result[path] = &version{Omission: protocol.RestoreOmissionReasonUnreadable}
		}
		return nil
	}
	found, previous := newVersion(&stat), w.baseline[path]
	if previous != nil {
		found.isExcluded = found.isExcluded || previous.isExcluded
	} else {
		found.isExcluded = found.isExcluded || filter.IsIgnoredByGit(path, found.isDirectory())
	}
	if !found.isExcluded && !found.isDirectory() {
		if cached := w.cached[path]; found.hasSameMetadata(cached) {
			w.result[path] = cached
			return nil
		}
		if found.hasSameMetadata(previous) && previous.Omission != "" {
			w.result[path] = previous
			return nil
		}
	}
	found.isExcluded = found.isExcluded || w.getAccess(path) == sandbox.Deny
	w.result[path] = new(found)
	switch {
	case found.isExcluded:
	case found.isDirectory():
		return w.walkDirectory(ctx, dir, name, path, filter)
	default:
		w.unread = append(w.unread, file{path, w.result[path]})
	}
	return nil
}
