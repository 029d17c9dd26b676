package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"spindle/internal/fileio"
	"spindle/internal/gitcmd"
)

// maxStateFileBytes limits the size of the index.
const maxStateFileBytes = 1 << 30

// gitDataDirs are the directories of a git directory that a commit writes.
var gitDataDirs = []string{"objects", "refs", "logs", "reftable", "lfs", "rr-cache"}

// gitStateFiles are the top-level files that a commit creates, replaces or removes. Git runs nothing that they name.
var gitStateFiles = []string{
	"index", "HEAD", "ORIG_HEAD", "COMMIT_EDITMSG", "AUTO_MERGE", "MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "MERGE_RR", "SQUASH_MSG",
	"CHERRY_PICK_HEAD", "REVERT_HEAD",
}

// CommitAccess lets one command commit. Git creates its lock files at the top of the git directory, where a new file such
// as commondir could redirect git to another config. So the command gets a temporary directory there, with the real entries
// mounted into it, and only the state files are copied back.
type CommitAccess struct {
	tempDir string
	shadows []*shadowDir
}

// shadowDir is the temporary directory that is mounted over gitDir.
type shadowDir struct {
	gitDir, path string
	isCommonDir  bool                 // of a linked worktree: its state files belong to the main worktree
	stateFiles   map[string]stateFile // as of the command's start
	mountPoints  []string
}

type stateFile struct {
	content []byte
	mode    fs.FileMode
	modTime time.Time // git compares that of the index with those of the working tree
}

// AllowCommits adds the rules for committing to repositories, with temporary directories in tempParent.
// Call [CommitAccess.Finish] once the command has exited or failed to start.
func (l *Layout) AllowCommits(repositories []gitcmd.Repository, tempParent string) (*CommitAccess, error) {
	if runtime.GOOS != "linux" {
		return nil, newUnavailableError("write access for a commit needs Linux's mount namespaces")
	}
	tempDir, err := os.MkdirTemp(tempParent, "commit-")
	if err != nil {
		return nil, err
	}
	access := &CommitAccess{tempDir: tempDir}
	l.MountSources = map[string]string{}
	for _, repository := range repositories {
		err = errors.Join(err, access.addShadow(l, repository.GitDir, false))
	}
	for _, repository := range repositories {
		err = errors.Join(err, access.addShadow(l, repository.CommonDir, true))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot open the repository for a commit: %w", err), os.RemoveAll(tempDir))
	}
	return access, nil
}

// addShadow does nothing if gitDir is denied, or already writable.
func (a *CommitAccess) addShadow(l *Layout, gitDir string, isCommonDir bool) error {
	if l.Access(gitDir) != Read {
		return nil
	}
	realPath, err := ResolvePath(gitDir)
	if err != nil || realPath != gitDir {
		return fmt.Errorf("%s has become a symlink", gitDir)
	}
	path, err := os.MkdirTemp(a.tempDir, "")
	if err != nil {
		return err
	}
	shadow := &shadowDir{gitDir: gitDir, path: path, isCommonDir: isCommonDir, stateFiles: map[string]stateFile{}}
	a.shadows = append(a.shadows, shadow)
	entries, err := prepareGitDir(gitDir)
	for _, entry := range entries {
		err = errors.Join(err, shadow.addEntry(l, entry))
	}
	l.Rules[gitDir] = Write
	l.MountSources[gitDir], _ = ResolvePath(path) // it was just created
	if alternatesDir := filepath.Join(gitDir, "objects", "info"); slices.Contains(shadow.mountPoints, "objects") {
		l.Rules[alternatesDir] = min(l.Access(alternatesDir), Read)
	}
	return err
}

// prepareGitDir creates the entries that must be mount points, and lists gitDir. Without a read-only packed-refs,
// `git pack-refs` would move the refs into the temporary directory.
func prepareGitDir(gitDir string) ([]fs.DirEntry, error) {
	if _, err := os.Lstat(filepath.Join(gitDir, "reftable")); err == nil {
		return os.ReadDir(gitDir)
	}
	err := os.Mkdir(filepath.Join(gitDir, "logs"), 0o777)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	if _, err := os.Lstat(filepath.Join(gitDir, "objects")); err == nil {
		file, err := os.OpenFile(filepath.Join(gitDir, "packed-refs"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if err == nil {
			err = file.Close()
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
	return os.ReadDir(gitDir)
}

func (s *shadowDir) isStateFile(name string) bool {
	return !s.isCommonDir && (slices.Contains(gitStateFiles, name) || strings.HasPrefix(name, "sharedindex."))
}

// addEntry copies a state file, and adds a mount point and a rule for any other entry.
func (s *shadowDir) addEntry(l *Layout, entry fs.DirEntry) error {
	name := entry.Name()
	source, target := filepath.Join(s.gitDir, name), filepath.Join(s.path, name)
	_, hasRule := l.Rules[source]
	if s.isStateFile(name) && entry.Type().IsRegular() && !hasRule {
		file, err := readStateFile(source)
		if err != nil {
			return err
		}
		s.stateFiles[name] = file
		return file.create(target)
	}
	s.mountPoints = append(s.mountPoints, name)
	if !hasRule {
		l.Rules[source] = Read
		if entry.IsDir() && slices.Contains(gitDataDirs, name) {
			l.Rules[source] = Write
		}
	}
	if entry.IsDir() {
		return os.Mkdir(target, 0o700)
	}
	return os.WriteFile(target, nil, 0o600)
}

// readStateFile does not follow a symlink, which the command could point at a denied file.
func readStateFile(path string) (stateFile, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return stateFile{}, err
	}
	if !info.Mode().IsRegular() {
		return stateFile{}, fmt.Errorf("%s: %w", filepath.Base(path), fileio.ErrNotRegular)
	}
	content, err := fileio.ReadRegular(path, maxStateFileBytes)
	return stateFile{content: content, mode: info.Mode().Perm() & 0o666, modTime: info.ModTime()}, err
}

// create fails if path exists.
func (f stateFile) create(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, f.mode|0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(f.content)
	err = errors.Join(err, file.Sync(), file.Close(), os.Chtimes(path, f.modTime, f.modTime))
	if err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// Finish copies the changed state files to the repositories. Its error names each change that was discarded.
func (a *CommitAccess) Finish() (err error) {
	for _, shadow := range a.shadows {
		err = errors.Join(err, shadow.publish())
	}
	return errors.Join(err, os.RemoveAll(a.tempDir))
}

func (s *shadowDir) publish() error {
	names, err := listNames(s.path, -1)
	if err != nil {
		return err
	}
	names = slices.AppendSeq(names, maps.Keys(s.stateFiles))
	slices.Sort(names)
	slices.Reverse(names) // a shared index precedes the index that refers to it
	for _, name := range slices.Compact(names) {
		var cause error
		if s.isStateFile(name) && !slices.Contains(s.mountPoints, name) {
			cause = s.publishFile(name)
		} else if !slices.Contains(s.mountPoints, name) {
			cause = errors.New("a commit does not write it")
		}
		if cause != nil {
			err = errors.Join(err, fmt.Errorf("the change to %s was discarded: %w", filepath.Join(s.gitDir, name), cause))
		}
	}
	return err
}

// publishFile follows git's lock protocol, and fails if another program has changed the file since the command started.
func (s *shadowDir) publishFile(name string) error {
	updated, err := readStateFile(filepath.Join(s.path, name))
	isRemoved := errors.Is(err, fs.ErrNotExist) && name != "HEAD"
	if err != nil && !isRemoved {
		return err
	}
	original, existed := s.stateFiles[name]
	if existed && !isRemoved && bytes.Equal(updated.content, original.content) {
		return nil
	}
	path := filepath.Join(s.gitDir, name)
	lockPath := path + ".lock"
	if err := updated.create(lockPath); err != nil {
		return err
	}
	current, _ := readStateFile(path) // a missing file has no content
	switch {
	case !bytes.Equal(current.content, original.content):
		err = errors.New("another program changed it while the command ran; check `git status`")
	case isRemoved:
		err = os.Remove(path)
	case name == "index":
		err = checkNoNewGitlinks(s.gitDir, path, lockPath)
	}
	if err == nil && !isRemoved {
		return os.Rename(lockPath, path)
	}
	return errors.Join(err, os.Remove(lockPath))
}

// isShadowed reports whether path is a git directory with a temporary directory mounted over it, or an entry of one.
func (l *Layout) isShadowed(path string) bool {
	return l.MountSources[path] != "" || l.MountSources[filepath.Dir(path)] != ""
}
