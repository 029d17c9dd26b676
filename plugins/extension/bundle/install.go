package bundle

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"spindle/plugins/extension/confine"
	"spindle/plugins/extension/staging"
)

// The maximum file count and total size of a bundle.
const (
	maxFiles = 100_000
	maxBytes = 2 << 30
)

// Install copies the bundle in dir into the store, replacing any other version, and reports whether the files changed. It
// validates the copy first, so an invalid bundle leaves the installed one intact.
func (s *Store) Install(area staging.Area, id ID, dir string) (changed bool, err error) {
	manifest, err := ReadManifest(nil, dir)
	if err != nil {
		return false, err
	}
	if manifest.Name != "" && manifest.Name != id.Name {
		return false, fmt.Errorf("plugin.json name `%s` does not match marketplace plugin name `%s`", manifest.Name, id.Name)
	}
	version := cmp.Or(manifest.Version, defaultVersion)
	if err := CheckName("plugin version", version); err != nil {
		return false, err
	}
	if _, err := s.Load(nil, id, dir); err != nil { // so that an error names the source path, not the staging path
		return false, err
	}
	stagedDir := filepath.Join(area.Path("versions"), version)
	if err := copyTree(manifest.Root, stagedDir); err != nil {
		return false, err
	}
	staged, err := s.Load(nil, id, stagedDir)
	if err != nil {
		return false, err
	}
	fingerprint, err := s.ComputeFingerprint(staged)
	if err != nil {
		return false, err
	}
	if err := os.MkdirAll(staged.DataDir, 0o700); err != nil {
		return false, err
	}
	if current, _ := s.LoadInstalled(id); current != nil { // an installed copy that fails to load is replaced
		if currentFingerprint, err := s.ComputeFingerprint(current); err == nil && currentFingerprint == fingerprint {
			return false, copyModes(staged.Root, current.Root)
		}
	}
	return true, area.Replace(s.GetDir(id), "versions")
}

// copyTree copies regular files, directories, and symbolic links whose targets are inside from.
func copyTree(from confine.Root, to string) error {
	source, err := os.OpenRoot(string(from))
	if err != nil {
		return err
	}
	defer source.Close()
	var fileCount, totalBytes int64
	return fs.WalkDir(source.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && (entry.Name() == ".git" || entry.Name() == bytecodeDir) {
			return fs.SkipDir
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		fileCount++
		totalBytes += info.Size()
		if fileCount > maxFiles || totalBytes > maxBytes {
			return fmt.Errorf("%s has more than %d files or %d GiB", from, maxFiles, maxBytes>>30)
		}
		target := filepath.Join(to, name)
		switch entry.Type() {
		case fs.ModeDir:
			return os.MkdirAll(target, 0o755)
		case fs.ModeSymlink:
			destination, err := from.ReadLink(name)
			if err != nil {
				return err
			}
			return os.Symlink(destination, target)
		case 0:
			return copyFile(source, name, target, info.Mode().Perm())
		}
		return fmt.Errorf("`%s` in %s is not a regular file, a directory or a symbolic link", name, from)
	})
}

func copyFile(source *os.Root, name, target string, mode fs.FileMode) error {
	sourceFile, err := source.Open(name)
	if err != nil {
		return err
	}
	defer sourceFile.Close()
	targetFile, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(targetFile, sourceFile)
	return errors.Join(err, targetFile.Close())
}

// copyModes copies the permission bits of regular files. The fingerprint excludes them, so it misses an upgrade whose only
// change is to make a script executable.
func copyModes(from, to confine.Root) error {
	return fs.WalkDir(os.DirFS(string(from)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		return os.Chmod(filepath.Join(string(to), name), info.Mode().Perm())
	})
}
