package sandbox

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	gitName          = ".git"
	gitStagingPrefix = ".git-placeholder-"
)

// createGitPlaceholder creates the placeholder for a missing .git. Inside another repository it is an empty directory, which
// git skips. Elsewhere `go build` would mistake that for a repository and fail, so .git is a dangling symlink into a staging
// directory that commands cannot write. `git init` outside the sandbox creates the repository there, and
// [placeholderDir.removeLink] moves it to .git. Inside the sandbox the symlink leads to an empty directory, because
// programs that follow symlinks fail on a dangling one. See [Layout.HasGitPlaceholder].
func (p *placeholderDir) createGitPlaceholder(l *Layout) error {
	var err error
	if isInsideRepository(p.path) {
		err = p.createDir(gitName)
	} else {
		// The name is random, so that no earlier command can have prepared a repository there.
		err = ignoreExist(unix.Symlinkat(gitStagingPrefix+rand.Text()[:12]+"/"+gitName, p.dir, gitName))
	}
	staging := parseGitTarget(readLinkAt(p.dir, gitName))
	if err != nil || staging == "" {
		return err
	}
	p.names = append(p.names, staging) // in case the user removes the link
	if err := p.createDir(staging); err != nil {
		return err
	}
	path := filepath.Join(p.path, staging)
	l.Rules[path] = Deny
	if _, err := os.Lstat(filepath.Join(path, gitName)); err == nil {
		l.Rules[path] = Read
	}
	return nil
}

func isInsideRepository(dir string) bool {
	for ancestor := range listAncestors(filepath.Dir(dir)) {
		_, err := os.Stat(filepath.Join(ancestor, gitName, "HEAD"))
		if err == nil || errors.Is(err, unix.ENOTDIR) { // a worktree's .git is a file
			return true
		}
	}
	return false
}

// removeLink replaces the link by the repository in its staging directory, or else removes it.
func (p *placeholderDir) removeLink(name string) {
	staging := parseGitTarget(readLinkAt(p.dir, name))
	if staging == "" {
		_ = unix.Unlinkat(p.dir, name, 0)
		return
	}
	// The staging directory is removed first. That fails if it contains a repository, so the symlink stays valid.
	err := unix.Unlinkat(p.dir, staging, unix.AT_REMOVEDIR)
	if err == nil || isMissing(err) {
		_ = unix.Unlinkat(p.dir, name, 0)
		return
	}
	stagingDir, err := openNoFollow(filepath.Join(p.path, staging), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return
	}
	defer closeFD(stagingDir)
	err = unix.Renameat2(stagingDir, gitName, p.dir, name, unix.RENAME_EXCHANGE)
	if errors.Is(err, unix.ENOENT) { // it holds other files only
		_ = unix.Unlinkat(p.dir, name, 0)
	}
	if err != nil { // without RENAME_EXCHANGE, the repository remains usable through the symlink
		return
	}
	_ = unix.Unlinkat(stagingDir, gitName, 0)
	_ = unix.Unlinkat(p.dir, staging, unix.AT_REMOVEDIR)
	_ = unsetWorktree(p.path) // the setting is correct until the directory is moved
}

// unsetWorktree removes the core.worktree line that `git init` writes if .git is a link.
func unsetWorktree(worktree string) error {
	root, err := os.OpenRoot(worktree)
	if err != nil {
		return err
	}
	defer root.Close()
	const configPath, lockPath = gitName + "/config", gitName + "/config.lock"
	info, err := root.Lstat(configPath)
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	// This is git's own protocol for an update of the file.
	lock, err := root.OpenFile(lockPath, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode()&fs.ModePerm)
	if err != nil {
		return err
	}
	config, err := root.ReadFile(configPath)
	if err == nil {
		_, err = lock.Write(bytes.Replace(config, []byte("\tworktree = "+worktree+"\n"), nil, 1))
	}
	if err := errors.Join(err, lock.Sync(), lock.Close()); err != nil {
		return errors.Join(err, root.Remove(lockPath))
	}
	return root.Rename(lockPath, configPath)
}

// parseGitTarget returns the staging directory's name, or "" if target is not that of a placeholder.
func parseGitTarget(target string) string {
	staging, rest, _ := strings.Cut(target, "/")
	if rest != gitName || !isGitStagingName(staging) {
		return ""
	}
	return staging
}

func isGitStagingName(name string) bool { return strings.HasPrefix(name, gitStagingPrefix) }

// dropGitStagingRules removes the rules that result from following another command's .git symlink, which may have been
// removed since.
func dropGitStagingRules(l *Layout) {
	maps.DeleteFunc(l.Rules, func(path string, _ Access) bool {
		worktree, rest, found := strings.Cut(path, "/"+gitStagingPrefix)
		if !found {
			return false
		}
		// Rules stay unless the placeholder of a protected .git replaces them.
		staging, _, _ := strings.Cut(gitStagingPrefix+rest, "/")
		_, err := os.Lstat(filepath.Join(worktree, staging))
		link := filepath.Join(worktree, gitName)
		return err != nil || l.Rules[link] == Read && parseGitTarget(readLinkAt(unix.AT_FDCWD, link)) == staging
	})
}

// readLinkAt returns "" if name is not a symlink. It truncates a target that is longer than any placeholder's.
func readLinkAt(dir int, name string) string {
	var target [64]byte
	size, err := unix.Readlinkat(dir, name, target[:])
	if err != nil {
		return ""
	}
	return string(target[:size])
}
