package fs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"uuid"

	"golang.org/x/sys/unix"

	"spindle/sdk"
	"spindle/sdk/protocol"
)

const (
	maxNameBytes       = 255
	maxUniqueNameBytes = maxNameBytes - 37 // reserves a dash and a UUID
	maxNumberedSuffix  = 100
	maxSubdirectories  = 16
)

func createUniqueDirectory(
	_ context.Context, _ *sdk.Call, params protocol.FsCreateUniqueDirectoryParams,
) (response protocol.FsCreateUniqueDirectoryResponse, err error) {
	if problem := findUniqueDirectoryProblem(params); problem != "" {
		return response, protocol.InvalidRequest("invalidPath", "%s", problem)
	}
	path := filepath.Clean(params.Path)
	if params.ResolveSymlinksThrough != nil {
		prefixToResolve := filepath.Clean(*params.ResolveSymlinksThrough)
		resolved, err := resolveExisting(prefixToResolve)
		if err != nil {
			return response, toWireError(err)
		}
		path = filepath.Join(resolved, strings.TrimPrefix(path, prefixToResolve))
	}
	parentFD, err := openWithoutLinks(filepath.Dir(path))
	if err != nil {
		return response, toWireError(&fs.PathError{Op: "mkdir", Path: path, Err: err})
	}
	defer unix.Close(parentFD)
	name, err := createUniqueName(parentFD, filepath.Base(path))
	if err != nil {
		return response, toWireError(&fs.PathError{Op: "mkdir", Path: path, Err: err})
	}
	response.Path = filepath.Join(filepath.Dir(path), name)
	response.SubdirectoriesCreated = createSubdirectories(parentFD, name, params.Subdirectories)
	return response, nil
}

func findUniqueDirectoryProblem(params protocol.FsCreateUniqueDirectoryParams) string {
	prefixToResolve := "/"
	if params.ResolveSymlinksThrough != nil {
		prefixToResolve = *params.ResolveSymlinksThrough
	}
	for _, path := range []string{params.Path, prefixToResolve} {
		if !filepath.IsAbs(path) || slices.Contains(strings.Split(path, "/"), "..") {
			return "expected an absolute path without parent traversal"
		}
	}
	path, names := filepath.Clean(params.Path), params.Subdirectories
	distinctCount := len(slices.Compact(slices.Sorted(slices.Values(names))))
	switch {
	case path == "/":
		return "path must have a parent directory"
	case len(filepath.Base(path)) > maxUniqueNameBytes:
		return fmt.Sprintf("path must end in a directory name of up to %d bytes", maxUniqueNameBytes)
	case !strings.HasPrefix(path, strings.TrimSuffix(filepath.Clean(prefixToResolve), "/")+"/"):
		return "path must be below resolveSymlinksThrough"
	case len(names) > maxSubdirectories || slices.ContainsFunc(names, isInvalidName) || distinctCount < len(names):
		return fmt.Sprintf("subdirectories must contain at most %d distinct directory names of up to %d bytes", maxSubdirectories,
			maxNameBytes)
	}
	return ""
}

func isInvalidName(name string) bool {
	return name == "" || name == "." || name == ".." || len(name) > maxNameBytes || strings.ContainsAny(name, "/\x00")
}

// openWithoutLinks creates and opens a directory one component at a time, so that it follows no symlink, even one that is
// created concurrently.
func openWithoutLinks(path string) (int, error) {
	fd, err := openDirectory(unix.AT_FDCWD, "/")
	for _, name := range strings.FieldsFunc(path, func(r rune) bool { return r == '/' }) {
		if err != nil {
			break
		}
		parentFD := fd
		fd, err = openDirectory(parentFD, name)
		if errors.Is(err, fs.ErrNotExist) {
			err = unix.Mkdirat(parentFD, name, 0o777)
			if err == nil || os.IsExist(err) {
				fd, err = openDirectory(parentFD, name)
			}
		}
		_ = unix.Close(parentFD)
	}
	return fd, err
}

func openDirectory(parentFD int, name string) (int, error) {
	return unix.Openat(parentFD, name, traverseFlag|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

func createUniqueName(parentFD int, preferred string) (string, error) {
	name := preferred
	for suffix := 2; ; suffix++ {
		err := unix.Mkdirat(parentFD, name, 0o777)
		if !os.IsExist(err) {
			return name, err
		}
		name = fmt.Sprintf("%s-%d", preferred, suffix)
		if suffix > maxNumberedSuffix {
			name = preferred + "-" + uuid.New().String()
		}
	}
}

func createSubdirectories(parentFD int, name string, children []string) (allCreated bool) {
	directoryFD, err := openDirectory(parentFD, name)
	if err != nil {
		return len(children) == 0
	}
	defer unix.Close(directoryFD)
	for _, child := range children {
		err = errors.Join(err, unix.Mkdirat(directoryFD, child, 0o777))
	}
	return err == nil
}
