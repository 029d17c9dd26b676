package remote

import (
	"cmp"
	"context"
	"errors"
	"io/fs"

	"spindle/internal/fileio"
	"spindle/plugins/exec/patch"
	"spindle/sdk/protocol"
)

// fileSystem implements [fileio.FileSystem] on a server, which has no rename.
// Each call connects again if necessary, so that a rollback can follow a lost connection.
type fileSystem struct {
	ctx         context.Context
	environment *Environment
	sandbox     protocol.Raw // a *wireSandbox
}

type operationParams struct {
	Path            string       `json:"path,omitzero"`
	SourcePath      string       `json:"sourcePath,omitzero"`
	DestinationPath string       `json:"destinationPath,omitzero"`
	Data            []byte       `json:"dataBase64,omitzero"`
	Recursive       bool         `json:"recursive"`
	Force           bool         `json:"force"`
	Sandbox         protocol.Raw `json:"sandbox,omitzero"`
}

func (f *fileSystem) call(method string, params operationParams, response any) error {
	s, err := f.environment.connect(f.ctx)
	if err != nil {
		return err
	}
	if method != "fs/getMetadata" { // a sandboxed call costs the server a process
		params.Sandbox = f.sandbox
	}
	return s.call(f.ctx, method, params, response)
}

func ignoreNotExist(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (f *fileSystem) Exists(path string) (bool, error) {
	err := f.call("fs/getMetadata", operationParams{Path: FormatURI(path)}, nil)
	return err == nil, ignoreNotExist(err)
}

func (f *fileSystem) ReadDigest(path string) (string, error) {
	var response struct {
		IsFile bool   `json:"isFile"`
		Data   []byte `json:"dataBase64"`
	}
	if err := f.call("fs/getMetadata", operationParams{Path: FormatURI(path)}, &response); err != nil {
		return "", ignoreNotExist(err)
	}
	if !response.IsFile {
		return fileio.NotRegularDigest, nil
	}
	if err := f.call("fs/readFile", operationParams{Path: FormatURI(path)}, &response); err != nil {
		return "", err
	}
	return fileio.ComputeDigest(string(response.Data), 0), nil
}

func (f *fileSystem) CreateDirectory(path string) error {
	return f.call("fs/createDirectory", operationParams{Path: FormatURI(path)}, nil)
}

// Backup unlinks path in a sandbox. The server writes in place, which would also
// change the file's other hard links, and those may be outside the writable roots.
func (f *fileSystem) Backup(path, backup string) error {
	if protocol.IsNull(f.sandbox) {
		return f.copyFile(path, backup)
	}
	return f.Rename(path, backup)
}

func (f *fileSystem) Rename(from, to string) error {
	if err := f.copyFile(from, to); err != nil {
		return err
	}
	return f.Remove(from)
}

func (f *fileSystem) copyFile(from, to string) error {
	return f.call("fs/copy", operationParams{SourcePath: FormatURI(from), DestinationPath: FormatURI(to)}, nil)
}

func (f *fileSystem) Remove(path string) error {
	return f.call("fs/remove", operationParams{Path: FormatURI(path), Force: true}, nil)
}

func (f *fileSystem) RemoveDirectory(path string) error {
	digest, err := f.ReadDigest(path)
	if err != nil || digest != fileio.NotRegularDigest { // fs/remove would also remove a file
		return err
	}
	return f.Remove(path)
}

func (f *fileSystem) stageEdit(edit patch.Edit, path string) error {
	if edit.Before != nil || edit.MovedFrom != "" { // a copy is the only way to set a mode
		if err := f.copyFile(cmp.Or(edit.MovedFrom, edit.Path), path); err != nil {
			return err
		}
	}
	return f.call("fs/writeFile", operationParams{Path: FormatURI(path), Data: append([]byte{}, edit.After.Content...)}, nil)
}
