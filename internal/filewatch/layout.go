package filewatch

import (
	"cmp"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"spindle/internal/fileio"
)

const maxWatchedDirs = 4096

// layout is a snapshot of how a watched path resolves. Its paths contain no symbolic links.
type layout struct {
	target      string      // empty if a parent directory is missing
	info        fs.FileInfo // the target's file info; nil if it does not exist
	requiredDir string      // the deepest existing directory; failing to watch it is an error

	// dirs are the directories to watch. The value is the path under which a directory's entries are reported, or "" if
	// it is watched only for pathEntries.
	dirs map[string]string
	// pathEntries are the entries whose creation or removal changes how the path resolves.
	pathEntries map[string]bool
}

func scanLayout(path string, recursive bool) layout {
	l := layout{dirs: map[string]string{}, pathEntries: map[string]bool{}}
	l.resolveTarget(path)
	if l.info != nil && l.info.IsDir() {
		l.requiredDir, l.dirs[l.target] = l.target, path
		if recursive {
			l.addSubdirectories()
		}
	}
	return l
}

// resolveTarget resolves path, and records each symbolic link and the last entry reached in pathEntries.
func (l *layout) resolveTarget(path string) {
	target, err := fileio.WalkSymlinks(path, l.visitEntry)
	if err != nil { // visitEntry has recorded the entry at which the resolution stopped
		return
	}
	l.addPathEntry(target)
	l.target = target
	l.info, _ = os.Lstat(target) // nil if the target does not exist
}

// visitEntry is a [fileio.SymlinkReader] that stops at a parent that is missing or not a directory.
func (l *layout) visitEntry(entry string, isLast bool) (string, error) {
	info, err := os.Lstat(entry)
	switch {
	case err == nil && info.Mode()&fs.ModeSymlink != 0:
		l.addPathEntry(entry)
		target, _ := os.Readlink(entry) // if the link was just replaced, the next scan detects that
		return target, nil
	case isLast || err == nil && info.IsDir():
		return "", nil
	default:
		l.addPathEntry(entry)
		return "", cmp.Or[error](err, syscall.ENOTDIR)
	}
}

func (l *layout) addPathEntry(entry string) {
	l.requiredDir = filepath.Dir(entry)
	l.pathEntries[entry], l.dirs[l.requiredDir] = true, ""
}

func (l *layout) addSubdirectories() {
	for queue := []string{l.target}; len(queue) > 0; queue = queue[1:] {
		entries, _ := os.ReadDir(queue[0]) // an unreadable directory cannot be watched either
		for _, entry := range entries {
			dir, ok := resolveSubdirectory(queue[0], entry)
			if ok && l.dirs[dir] == "" && len(l.dirs) < maxWatchedDirs {
				l.dirs[dir] = filepath.Join(l.dirs[queue[0]], entry.Name())
				queue = append(queue, dir)
			}
		}
	}
}

func resolveSubdirectory(parent string, entry fs.DirEntry) (string, bool) {
	if strings.HasPrefix(entry.Name(), ".") {
		return "", false
	}
	path := filepath.Join(parent, entry.Name())
	if entry.Type()&fs.ModeSymlink == 0 {
		return path, entry.IsDir()
	}
	path, _ = filepath.EvalSymlinks(path)
	info, err := os.Stat(path)
	return path, err == nil && info.IsDir()
}

func (l layout) hasSameTarget(other layout) bool {
	return l.info == nil && other.info == nil || os.SameFile(l.info, other.info)
}

func (l layout) equal(other layout) bool {
	return l.hasSameTarget(other) && maps.Equal(l.dirs, other.dirs) && maps.Equal(l.pathEntries, other.pathEntries)
}
