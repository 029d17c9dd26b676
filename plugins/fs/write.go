package fs

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/segmentio/asm/base64"

	"spindle/internal/tuning"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

func (w journaledWrites) writeFile(
	_ context.Context, _ *sdk.Call, params protocol.FsWriteFileParams,
) (response protocol.FsWriteFileResponse, err error) {
	data, err := base64.StdEncoding.DecodeString(params.DataBase64)
	if err != nil {
		return response, protocol.InvalidRequest("invalidBase64", "fs/writeFile requires valid base64 dataBase64: %v", err)
	}
	return response, toWireError(w.getJournal().Write(filepath.Clean(params.Path), data, 0o666))
}

func createDirectory(
	_ context.Context, _ *sdk.Call, params protocol.FsCreateDirectoryParams,
) (response protocol.FsCreateDirectoryResponse, err error) {
	path := filepath.Clean(params.Path)
	if !isTrueOrUnset(params.Recursive) {
		return response, toWireError(os.Mkdir(path, 0o777))
	}
	return response, toWireError(createDirectories(path))
}

// createDirectories is [os.MkdirAll], but returns EEXIST if path itself is a file.
func createDirectories(path string) error {
	if err := os.Mkdir(path, 0o777); err == nil { // the parent usually exists
		return nil
	}
	err := os.MkdirAll(path, 0o777)
	if errors.Is(err, syscall.ENOTDIR) {
		return os.Mkdir(path, 0o777)
	}
	return err
}

func removePath(_ context.Context, _ *sdk.Call, params protocol.FsRemoveParams) (response protocol.FsRemoveResponse, err error) {
	path := filepath.Clean(params.Path)
	if path == "/" { // a client that joins empty path components sends "/" by mistake
		return response, protocol.InvalidRequest("invalidPath", "fs/remove cannot remove the root directory")
	}
	info, err := os.Lstat(path)
	switch {
	case err != nil:
	case info.IsDir() && isTrueOrUnset(params.Recursive):
		err = removeTree(path, info)
	default:
		err = os.Remove(path)
	}
	if errors.Is(err, fs.ErrNotExist) && isTrueOrUnset(params.Force) {
		return response, nil
	}
	return response, toWireError(err)
}

// removeTree removes the subdirectories of path concurrently, since an unlink can block on disk I/O.
func removeTree(path string, info fs.FileInfo) error {
	// The directory stays open, so that replacing it with a symlink cannot redirect the removal.
	root, err := os.OpenRoot(path)
	if err == nil {
		defer root.Close()
		if rootInfo, err := root.Stat("."); err == nil && os.SameFile(rootInfo, info) {
			removeSubdirectories(root)
		}
	}
	return os.RemoveAll(path) // removes the rest, and reports any error that the workers ignored
}

func removeSubdirectories(root *os.Root) {
	entries, _ := os.ReadDir(root.Name()) // listing through root would stat each entry
	entries = slices.DeleteFunc(entries, func(entry fs.DirEntry) bool { return !entry.IsDir() })
	if len(entries) < 2 {
		return
	}
	_, restoreProcs := tuning.RaiseProcs()
	defer restoreProcs()
	removers := newWorkerGroup()
	for _, entry := range entries {
		removers.Go(func() error { return root.RemoveAll(entry.Name()) })
	}
	_ = removers.Wait()
}

func isTrueOrUnset(flag *bool) bool { return flag == nil || *flag }
